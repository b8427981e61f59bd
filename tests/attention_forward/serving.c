// The split-KV kernels on the calls that engines make.
#include <math.h>
#include <string.h>

#include "attention/forward.h"
#include "support/execution.h"

static bool is_split(const test_kernel *kernel) { return kernel_trait(kernel->info, "split", 0); }

// A chunk of prefill, decodes, drafts, a short turn, and an unused slot. Emulated GPUs have few SMs, so the longest
// sequences are split on any.
static attention_case mixed_batch(const test_kernel *kernel, int group) {
  const int n = tile_n(kernel);
  attention_case c = attention_case_for(kernel->info, 0, 0);
  c.name = "mixed batch";
  c.batch = 6;
  c.heads = group * (c.kv_heads = group > 4 ? 1 : 2);
  c.q = (attention_side){PACKED, {1, tile_m(kernel) / group + 9, 1, 0, 4, 2}, 3};
  c.k = (attention_side){DENSE_USED, {23 * n + 5, 5 * n + 70, 2 * n + 3, 0, 9 * n, 3}, 0};
  c.page_size = 16;
  c.causal = true;
  return c;
}

static mk_status launch(const void *call, mk_context *context, mk_stream stream) {
  return forward_launch(call, context, stream);
}

static void mixed_batches(const test_kernel *kernel) {
  static const int groups[] = {4, 1, 7};
  for (int i = 0; i < (kernel->thorough ? COUNT_OF(groups) : 1); i++) {
    attention_case c = mixed_batch(kernel, groups[i]);
    c.sinks = i != 1;
    c.deviation = i == 0 ? 2 : 1;
    c.page_size = i == 1 ? 0 : 16;
    c.window_left = i == 2 ? 6 * tile_n(kernel) + 1 : 0;
    forward_check(kernel, &c);
  }
}

// The same tokens, as one prompt and then as so many decodes.
static void a_graph_follows_the_mix(const test_kernel *kernel) {
  enum { TOKENS = 6 };
  attention_case c = attention_case_for(kernel->info, 0, 0);
  c.name = "changing mix";
  c.batch = TOKENS;
  c.heads = 4;
  c.q = (attention_side){PACKED, {1, 1, 1, 1, 1, 1}, 0};
  c.k = (attention_side){DENSE_USED, {9 * tile_n(kernel), 9, 200, 31, 7, 64}, 0};
  c.mask_axes &= ~MASK_QUERIES;
  c.causal = true;
  forward f;
  if (!forward_begin(&f, kernel, &c)) return;
  forward_upload(&f);
  const recording graph = record_call(launch, &f);
  for (int prompt = 1; prompt <= TOKENS; prompt += TOKENS / 2 - (prompt > 1)) {
    attention_sequence *sequences = (attention_sequence *)f.problem.sequences;
    int starts[TOKENS + 1] = {0};
    for (int b = 0; b < TOKENS; b++) {
      sequences[b].q_start = starts[b];
      sequences[b].q_length = b == 0 ? prompt : starts[b] < TOKENS;
      starts[b + 1] = starts[b] + sequences[b].q_length;
    }
    gpu_upload(f.buffers.cu_seqlens_q.data, starts, sizeof starts);
    tensor_poison(&f.buffers.out);
    tensor_poison(&f.buffers.lse);
    replay(&graph);
    forward_verify(&f);
  }
  recording_free(&graph);
  forward_end(&f);
}

static tensor device_int(int value) {
  double held = value;
  return tensor_input(&(array){{1, 1, 1, 1}, &held}, MK_I32, CONTIGUOUS);
}

// The reference sees the first sequence's keys in all that reach past the prefix. The device has them in the first
// sequence's pages alone, and NaN in the others', so only a kernel that shares them passes.
static void a_prefix_is_read_once(const test_kernel *kernel, storage queries, int tiles) {
  const int shared = tiles * tile_n(kernel);
  attention_case c = mixed_batch(kernel, 4);
  if (c.as_pattern) return; // which does not go with a shared prefix
  c.name = "shared prefix";
  c.q.storage = queries;
  c.q.lengths[1] = 11;
  c.sinks = true;
  c.alibi = NO_VALUES;
  c.mask_dtype = MK_NONE;
  c.k.lengths[0] = shared + 40, c.k.lengths[1] = shared + 11 + tile_n(kernel), c.k.lengths[4] = shared + 4;
  c.k.lengths[2] = 9;
  forward f;
  if (!forward_begin(&f, kernel, &c)) return;
  array *caches[] = {&f.problem.k, &f.problem.v};
  for (int pass = 0; pass < 2; pass++) {
    for (int i = 0; i < 4 * shared; i++) {
      const array *cache = caches[i % 2];
      const int sequence = i / 2 % 2 ? 1 : 4, key = i / 4;
      for (int64_t j = 0; j < cache->shape[2] * cache->shape[3]; j++)
        array_row(cache, sequence, key, 0)[j] = pass ? array_row(cache, 0, key, 0)[j] : NAN;
    }
    if (pass == 0) forward_upload(&f);
  }
  tensor prefix = device_int(shared ? shared + 1 : 0);
  f.buffers.desc.shared_prefix = tensor_describe(&prefix, 1);
  forward_replan(&f);
  if (EXPECT_OK(forward_launch(&f, kernel->context, NULL))) forward_verify(&f);
  tensor_free(&prefix);
  forward_end(&f);
}

// Runs `count` tokens of a prompt from `first`, beside `others` tokens of another sequence, and gives out and lse.
static void run_chunk(forward *f, int first, int count, int others, array results[2]) {
  const int starts[] = {first, f->spec.q.lengths[0], f->spec.q.lengths[0] + others}, queries[] = {count, others};
  const int keys[] = {f->spec.k.lengths[0] - f->spec.q.lengths[0] + first + count, f->spec.k.lengths[1]};
  gpu_upload(f->buffers.cu_seqlens_q.data, starts, sizeof starts);
  gpu_upload(f->buffers.seqlens_q.data, queries, sizeof queries);
  gpu_upload(f->buffers.seqlens_k.data, keys, sizeof keys);
  EXPECT_OK(forward_launch(f, f->kernel->context, NULL));
  gpu_finish();
  results[0] = tensor_download("out", &f->buffers.out);
  results[1] = tensor_download("lse", &f->buffers.lse);
}

static void bits_do_not_depend_on_the_batch(const test_kernel *kernel, int deviation, int window) {
  const int tokens = tile_m(kernel) / 2 + 30, cuts[] = {0, 1, 2, 37, tokens - 1, tokens};
  attention_case c = attention_case_for(kernel->info, 0, 0);
  c.name = "batch invariance";
  c.batch = c.heads = 2;
  c.q = (attention_side){PACKED_USED, {tokens, 5}, 0};
  c.k = (attention_side){DENSE_USED, {900 + tokens, 300}, 0};
  c.mask_axes &= ~MASK_QUERIES;
  c.causal = true;
  c.deviation = deviation;
  c.window_left = window;
  forward f;
  if (!forward_begin(&f, kernel, &c)) return;
  forward_upload(&f);
  f.buffers.desc.batch_invariant = true;
  forward_replan(&f);
  array whole[2], chunked[2] = {0};
  run_chunk(&f, 0, tokens, 5, whole);
  forward_verify(&f);
  tensor_poison(&f.buffers.out);
  tensor_poison(&f.buffers.lse);
  for (int i = 1; i < COUNT_OF(cuts); i++) {
    array_free(&chunked[0]), array_free(&chunked[1]);
    run_chunk(&f, cuts[i - 1], cuts[i] - cuts[i - 1], i % 2 * 5, chunked);
  }
  for (int i = 0; i < 2; i++) {
    case_expect(memcmp(whole[i].values, chunked[i].values, array_count(&whole[i]) * sizeof(double)) == 0,
                "%s differs when the prompt comes in chunks", i ? "lse" : "out");
    array_free(&whole[i]), array_free(&chunked[i]);
  }
  forward_end(&f);
}

FORWARD_TEST(serving) {
  if (!is_split(kernel)) return;
  mixed_batches(kernel);
  a_prefix_is_read_once(kernel, PACKED, 12);
  bits_do_not_depend_on_the_batch(kernel, 1, 0);
  if (!kernel->thorough) return;
  a_graph_follows_the_mix(kernel);
  a_prefix_is_read_once(kernel, DENSE_USED, 1);
  a_prefix_is_read_once(kernel, PACKED, 0);
  bits_do_not_depend_on_the_batch(kernel, 4, 333);
}

// Earlier releases asked for no workspace here.
Test(serving, a_call_with_no_workspace_runs_unsplit) {
  require_all_kernels();
  const test_kernel any = {.context = test_context()};
  attention_case c = {.batch = 1, .heads = 2, .kv_heads = 1, .head_dim = 128, .v_head_dim = 128, .page_size = 16};
  c.q_dtype = c.kv_dtype = c.out_dtype = MK_BF16;
  c.q.lengths[0] = 3, c.k.lengths[0] = 1000;
  forward f;
  if (!forward_begin(&f, &any, &c)) return;
  f.buffers = attention_buffers_new(&c, &f.problem);
  if (mk_device_of(any.context)->compute_capability == 100) f.buffers.desc.family = MK_FAMILY_MMA;
  mk_plan plan = mk_plan_init();
  EXPECT_OK(mk_attention_forward_plan(mk_device_of(any.context), &f.buffers.desc, &plan));
  cr_expect(strstr(plan.kernel, "_split_") && plan.workspace_bytes > 0, "%s", plan.kernel);
  if (EXPECT_OK(mk_attention_forward(any.context, &f.buffers.desc, NULL, 0, NULL))) forward_verify(&f);
  f.buffers.desc.batch_invariant = true;
  cr_expect_eq(mk_attention_forward(any.context, &f.buffers.desc, NULL, 0, NULL), MK_ERROR_WORKSPACE);
  forward_end(&f);
}

// An earlier release may have planned for the taller tile.
Test(serving, a_call_runs_in_the_workspace_of_another_tile) {
  require_all_kernels();
  const test_kernel any = {.context = test_context()};
  const mk_device *device = mk_device_of(any.context);
  if (device->compute_capability != 90) cr_skip_test("needs a Hopper GPU");
  attention_case c = {.batch = 64, .heads = 1, .kv_heads = 1, .head_dim = 128, .v_head_dim = 128, .q.storage = PACKED};
  c.q_dtype = c.kv_dtype = c.out_dtype = MK_BF16;
  for (int i = 0; i < MAX_LENGTHS; i++) c.q.lengths[i] = 128;
  c.k.lengths[0] = 128;
  forward f;
  if (!forward_begin(&f, &any, &c)) return;
  f.buffers = attention_buffers_new(&c, &f.problem);
  mk_attention_desc tall = f.buffers.desc;
  tall.kernel = "attention_forward_d128_bf16_192x80_wgmma_sm90a";
  mk_plan plan = mk_plan_init(), earlier = mk_plan_init();
  EXPECT_OK(mk_attention_forward_plan(device, &f.buffers.desc, &plan));
  EXPECT_OK(mk_attention_forward_plan(device, &tall, &earlier));
  cr_expect(!strstr(plan.kernel, "_split_") && earlier.workspace_bytes < plan.workspace_bytes, "%s", plan.kernel);
  tensor workspace = tensor_workspace(earlier.workspace_bytes);
  if (EXPECT_OK(mk_attention_forward(any.context, &f.buffers.desc, workspace.data, earlier.workspace_bytes, NULL)))
    forward_verify(&f);
  tensor_check_guards("the workspace", &workspace);
  cr_expect_eq(mk_attention_forward(any.context, &f.buffers.desc, NULL, 0, NULL), MK_ERROR_WORKSPACE);
  tensor_free(&workspace);
  forward_end(&f);
}

static void expect_refusal(mk_attention_desc d, mk_status status, const char *naming) {
  const mk_device device = mk_device_init(90);
  mk_plan plan = mk_plan_init();
  cr_expect_eq(mk_attention_forward_plan(&device, &d, &plan), status, "%s: %s", naming, mk_last_error());
  cr_expect(strstr(mk_last_error(), naming), "%s", mk_last_error());
}

Test(serving, refusals_name_the_field) {
  mk_attention_desc good = mk_attention_desc_init(), d;
  good.q = mk_tensor4(NULL, MK_BF16, 2, 1, 8, 128);
  good.k = good.v = mk_tensor4(NULL, MK_BF16, 2, 16, 2, 128);
  good.seqlens_k = mk_tensor1(NULL, MK_I32, 2);
  good.shared_prefix = mk_tensor1(NULL, MK_I32, 1);
  expect_refusal(good, MK_ERROR_INVALID, "shared_prefix needs page_table");
  good.page_table = mk_tensor2(NULL, MK_I32, 2, 4);
  d = good, d.shared_prefix = d.seqlens_k;
  expect_refusal(d, MK_ERROR_INVALID, "shared_prefix.shape[0]");
  d = good, d.batch_invariant = true;
  expect_refusal(d, MK_ERROR_INVALID, "batch_invariant");
  d = good, d.window_left = 5;
  expect_refusal(d, MK_ERROR_UNSUPPORTED, "window_left");
  d = good, d.alibi_slopes = mk_tensor1(NULL, MK_F32, 8);
  expect_refusal(d, MK_ERROR_UNSUPPORTED, "alibi_slopes");
}

#include <string.h>

#include "sparse.h"
#include "support/gpu.h"

static const char *const NAMES[RESULTS] = {"out",      "lse", "max_logits", "dq",    "dk",
                                           "dextra_k", "dv",  "dextra_v",   "dsinks"};

// The last `rank` axes of a copy on the device, which lasts as long as the call.
static mk_tensor input(sparse_call *call, const array *values, mk_dtype dtype, layout l, int rank) {
  call->inputs[call->input_count] = tensor_input(values, dtype, l);
  return tensor_describe(&call->inputs[call->input_count++], rank);
}

// For a packed q, joins the two leading axes.
static mk_tensor packed(mk_tensor t, const sparse_case *c) {
  if (!t.dtype || !is_packed(c)) return t;
  t.shape[1] *= t.shape[0];
  return mk_tensor_of(t.data, t.dtype, t.rank - 1, t.shape + 1, t.stride + 1);
}

// For an array [1, B, H, Sq]. If q is packed, each head's B * Sq values lie together.
static tensor lse_like(const array *values, const sparse_case *c) {
  return tensor_output(values, MK_F32, is_packed(c) ? HEADS_FIRST : c->layout);
}

static mk_tensor describe_lse(const tensor *t, const sparse_case *c) {
  if (!is_packed(c)) return tensor_describe(t, 3);
  return mk_tensor2_strided(t->data, MK_F32, t->shape[2], t->shape[1] * t->shape[3], t->strides[2], 1);
}

static mk_tensor keys_of(sparse_call *call, const sparse_data *data, const sparse_cache *cache, int rank) {
  if (!cache->stored.values) return input(call, &cache->k, data->dtype, data->c.layout, rank);
  const int64_t bytes = data->format == MK_CACHE_MLA_V32 ? 656 : data->format == MK_CACHE_MLA_V4 ? 584 : 528;
  const int64_t shape[] = {cache->k.shape[0], cache->k.shape[1], 1, bytes};
  const int64_t stride[] = {cache->stored.shape[3], bytes, bytes, 1};
  const void *stored = input(call, &cache->stored, MK_U8, CONTIGUOUS, 4).data;
  return mk_tensor_of(stored, MK_U8, rank, shape + 4 - rank, stride + 4 - rank);
}

static mk_tensor lists_of(sparse_call *call, const sparse_cache *cache, const sparse_case *c) {
  mk_tensor t = input(call, &cache->indices, MK_I32, is_packed(c) ? CONTIGUOUS : c->layout, 4);
  if (t.dtype && !c->lists_by_head) t.rank = 3, t.shape[2] = t.shape[3], t.stride[2] = 1;
  return packed(t, c);
}

static void describe_forward(sparse_call *call, const sparse_data *data, layout of_tokens, int cache_rank) {
  const sparse_case *c = &data->c;
  const sparse_cache *first = &data->caches[0], *extra = &data->caches[1];
  mk_sparse_attention_desc *d = &call->desc;
  *d = mk_sparse_attention_desc_init();
  d->q = packed(input(call, &data->q, data->dtype, of_tokens, 4), c);
  d->k = keys_of(call, data, first, cache_rank), d->extra_k = keys_of(call, data, extra, cache_rank);
  d->v = input(call, &first->v, data->dtype, CONTIGUOUS, cache_rank);
  d->extra_v = input(call, &extra->v, data->dtype, c->layout, cache_rank);
  d->indices = lists_of(call, first, c), d->extra_indices = lists_of(call, extra, c);
  d->lengths = packed(input(call, &first->lengths, MK_I32, of_tokens, 2), c);
  d->extra_lengths = packed(input(call, &extra->lengths, MK_I32, of_tokens, 2), c);
  d->positions = packed(input(call, &data->positions, MK_I32, of_tokens, 2), c);
  d->batch_idx = packed(input(call, &data->batch_idx, MK_I32, of_tokens, 2), c);
  d->page_table = input(call, &data->page_table, MK_I32, c->layout, 2);
  d->sinks = input(call, &data->sinks, MK_F32, CONTIGUOUS, 1);
  d->out = packed(tensor_describe(&call->results[OUT], 4), c);
  d->lse = describe_lse(&call->results[LSE], c), d->max_logits = describe_lse(&call->results[MAX_LOGITS], c);
  d->k_format = data->format, d->block_size = c->block_size, d->causal = c->visibility == CAUSAL;
  d->lse_without_sinks = c->lse_without_sinks, d->batch_invariant = c->unsplit;
}

static void describe_backward(sparse_call *call, const sparse_data *data, layout of_tokens, int cache_rank) {
  const tensor *results = call->results;
  tensor *dlse = &call->inputs[call->input_count++];
  *dlse = lse_like(&data->dlse, &data->c);
  tensor_upload(dlse, &data->dlse);
  tensor_upload(&results[OUT], &call->wanted[OUT].exact), tensor_upload(&results[LSE], &call->wanted[LSE].exact);
  for (int i = DK; i < RESULTS; i++) {
    if (!results[i].data) continue;
    array zeros = array_like(&call->wanted[i].exact);
    array_fill(&zeros, 0), tensor_upload(&results[i], &zeros), array_free(&zeros);
  }
  mk_sparse_attention_backward_desc *b = &call->backward;
  *b = mk_sparse_attention_backward_desc_init();
  b->forward = &call->desc;
  b->dout = packed(input(call, &data->dout, data->dtype, of_tokens, 4), &data->c);
  b->dlse = describe_lse(dlse, &data->c), b->dq = packed(tensor_describe(&results[DQ], 4), &data->c);
  b->dk = tensor_describe(&results[DK], cache_rank), b->dextra_k = tensor_describe(&results[DEXTRA_K], cache_rank);
  b->dv = tensor_describe(&results[DV], cache_rank), b->dextra_v = tensor_describe(&results[DEXTRA_V], cache_rank);
  b->dsinks = tensor_describe(&results[DSINKS], 1);
}

void sparse_call_open(sparse_call *call, const sparse_data *data, const test_kernel *kernel) {
  const sparse_case *c = &data->c;
  const layout of_tokens = is_packed(c) ? CONTIGUOUS : c->layout;
  const int cache_rank = c->addressing == FLAT ? 3 : 4;
  *call = (sparse_call){.is_backward = strstr(kernel->info->role, "backward")};
  sparse_reference(data, call->is_backward, call->wanted);
  for (int i = 0; i < RESULTS; i++) {
    const array *like = &call->wanted[i].exact;
    if (!like->values) continue;
    call->results[i] = i == LSE || i == MAX_LOGITS ? lse_like(like, c)
                       : i == OUT || i == DQ       ? tensor_output(like, data->dtype, of_tokens)
                                                   : tensor_output(like, MK_F32, c->layout);
  }
  describe_forward(call, data, of_tokens, cache_rank);
  if (call->is_backward) describe_backward(call, data, of_tokens, cache_rank);
  call->desc.kernel = call->backward.kernel = kernel->info->name;

  const mk_device *device = mk_device_of(kernel->context);
  mk_plan plan = mk_plan_init();
  EXPECT_OK(call->is_backward ? mk_sparse_attention_backward_plan(device, &call->backward, &plan)
                              : mk_sparse_attention_plan(device, &call->desc, &plan));
  call->workspace = tensor_workspace(plan.workspace_bytes);
  gpu_finish();
}

mk_status sparse_launch(const void *launched, mk_context *context, mk_stream stream) {
  const sparse_call *call = launched;
  if (call->is_backward) return mk_sparse_attention_backward(context, &call->backward, NULL, 0, stream);
  return mk_sparse_attention(context, &call->desc, call->workspace.data, call->workspace.shape[3], stream);
}

void sparse_verify(const sparse_call *call) {
  // With f32 scales, a few values may be rounded to the other side.
  const bool is_rough = call->desc.k_format == MK_CACHE_MLA_V32;
  gpu_finish();
  tensor_check_guards("the workspace", &call->workspace);
  for (int i = call->is_backward ? DQ : OUT; i < RESULTS; i++) {
    if (!call->results[i].data) continue;
    array got = tensor_download(NAMES[i], &call->results[i]);
    if (i == LSE || i == MAX_LOGITS)
      expect_close(NAMES[i], &got, &call->wanted[i].exact, is_rough ? 5e-3 : 1e-4, is_rough ? 1e-3 : 1e-5);
    else
      expect_within_bound(NAMES[i], &got, &call->wanted[i], (is_rough ? 4 : 1.1) * dtype_epsilon(call->desc.q.dtype));
    array_free(&got);
  }
}

void sparse_call_close(sparse_call *call) {
  for (int i = 0; i < RESULTS; i++) tensor_free(&call->results[i]), expected_free(&call->wanted[i]);
  for (int i = 0; i < call->input_count; i++) tensor_free(&call->inputs[i]);
  tensor_free(&call->workspace);
}

bool sparse_case_begin(const char *name, const sparse_case *c) {
  return case_begin("%s: addressing=%d tokens=%dx%d heads=%dx%d keys=%dx%d lists=%dx%d+%d visibility=%d %s", name,
                    (int)c->addressing, c->batch, c->tokens, c->kv_heads, c->group, c->pages, c->page_size, c->entries,
                    c->block_size, c->extra_entries, (int)c->visibility, layout_name(c->layout));
}

void check_sparse(const char *name, sparse_case c, const test_kernel *kernel) {
  if (!sparse_case_begin(name, &c)) return;
  sparse_data data = sparse_data_new(&c, kernel->info);
  sparse_call call;
  sparse_call_open(&call, &data, kernel);
  EXPECT_OK(mk_sparse_attention_check(kernel->context, &call.desc, NULL));
  if (EXPECT_OK(sparse_launch(&call, kernel->context, NULL))) sparse_verify(&call);
  sparse_call_close(&call);
  sparse_data_free(&data);
}

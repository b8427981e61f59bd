// What plans and the check accept, and how they refuse the rest.
#include "sparse.h"
#include "support/gpu.h"
#include "support/refusal.h"

static mk_sparse_attention_desc latent_call(void) {
  mk_sparse_attention_desc d = mk_sparse_attention_desc_init();
  d.q = mk_tensor3(NULL, MK_BF16, 4, 128, 576);
  d.k = mk_tensor4(NULL, MK_BF16, 10, 64, 1, 576);
  d.indices = mk_tensor2(NULL, MK_I32, 4, 2048);
  return d;
}

// That call, after the changes, is refused with this status and text.
#define REFUSED(status, text, ...)                                                                                     \
  do {                                                                                                                 \
    mk_sparse_attention_desc d = latent_call();                                                                        \
    __VA_ARGS__;                                                                                                       \
    EXPECT_REFUSAL(mk_sparse_attention_plan(&device, &d, &plan), MK_ERROR_##status, text);                             \
  } while (0)

Test(sparse_attention, refusals_name_the_field) {
  const mk_device device = mk_device_init(90);
  const mk_tensor coded = mk_tensor4(NULL, MK_U8, 10, 64, 1, 656);
  mk_plan plan = mk_plan_init();
  REFUSED(UNSUPPORTED, "q.dtype is f32", d.q.dtype = MK_F32);
  REFUSED(UNSUPPORTED, "are 584 and 512", d.q = mk_tensor3(NULL, MK_BF16, 4, 128, 584));
  REFUSED(INVALID, "the head dim of k is 512", d.k.shape[3] = 512);
  REFUSED(INVALID, "multiple of the 3 of k", d.k = mk_tensor4(NULL, MK_BF16, 10, 64, 3, 576));
  REFUSED(INVALID, "v.shape[1] is 32", d.v = mk_tensor4(NULL, MK_BF16, 10, 32, 1, 512));
  REFUSED(INVALID, "indices is absent", d.indices = (mk_tensor){0});
  REFUSED(INVALID, "indices.shape[0] is 5", d.indices.shape[0] = 5);
  REFUSED(INVALID, "indices.shape[1] is 2", d.indices = mk_tensor3(NULL, MK_I32, 4, 2, 16));
  REFUSED(INVALID, "lengths.rank is 2", d.lengths = d.indices);
  REFUSED(INVALID, "block_size is -1", d.block_size = -1);
  REFUSED(UNSUPPORTED, "the limit is 2^28 keys", d.block_size = 1 << 20);
  REFUSED(INVALID, "causal needs positions", d.causal = true);
  REFUSED(INVALID, "a packed q needs batch_idx", d.page_table = mk_tensor2(NULL, MK_I32, 4, 2));
  REFUSED(INVALID, "extra_k is absent", d.extra_indices = d.indices);
  REFUSED(INVALID, "extra_indices is absent", d.extra_k = d.k);
  REFUSED(INVALID, "sinks.shape[0] is 64", d.sinks = mk_tensor1(NULL, MK_F32, 64));
  REFUSED(INVALID, "max_logits.shape[0] is 4", d.max_logits = mk_tensor2(NULL, MK_F32, 4, 128));
  REFUSED(UNSUPPORTED, "k_format is q8_0", d.k_format = MK_CACHE_Q8_0);
  REFUSED(INVALID, "a row of mla_v4 has 584 bytes", d.k = coded, d.k_format = MK_CACHE_MLA_V4);
  REFUSED(UNSUPPORTED, "it must be bf16", d.k = coded, d.k_format = MK_CACHE_MLA_V32, d.q.dtype = MK_F16);
  REFUSED(NOT_IN_BUNDLE, "head_dim = 576, v_head_dim = 512, dtype = \"f16\", v_in_k = true",
          d.q.dtype = d.k.dtype = MK_F16);
}

Test(sparse_attention, only_few_tokens_are_split) {
  require_all_kernels();
  const mk_device device = mk_device_init(90);
  mk_sparse_attention_desc d = latent_call();
  mk_plan plan = mk_plan_init();
  cr_expect(mk_sparse_attention_plan(&device, &d, &plan) == MK_OK && plan.workspace_bytes > 0);
  d.batch_invariant = true;
  cr_expect(mk_sparse_attention_plan(&device, &d, &plan) == MK_OK && plan.workspace_bytes == 0);
  d.batch_invariant = false, d.q.shape[0] = d.indices.shape[0] = 64;
  cr_expect(mk_sparse_attention_plan(&device, &d, &plan) == MK_OK && plan.workspace_bytes == 0);
}

Test(sparse_attention_backward, refusals_name_the_field) {
  const mk_device device = mk_device_init(90);
  mk_sparse_attention_desc d = latent_call();
  mk_sparse_attention_backward_desc b = mk_sparse_attention_backward_desc_init();
  mk_plan plan = mk_plan_init();
  EXPECT_REFUSAL(mk_sparse_attention_backward_plan(&device, &b, &plan), MK_ERROR_INVALID, "forward is NULL");
  b.forward = &d;
  EXPECT_REFUSAL(mk_sparse_attention_backward_plan(&device, &b, &plan), MK_ERROR_INVALID, "dout is absent");
  b.dout = mk_tensor3(NULL, MK_BF16, 4, 128, 512), b.dv = d.k;
  EXPECT_REFUSAL(mk_sparse_attention_backward_plan(&device, &b, &plan), MK_ERROR_INVALID, "forward has no v");
  b.dk = d.k;
  EXPECT_REFUSAL(mk_sparse_attention_backward_plan(&device, &b, &plan), MK_ERROR_UNSUPPORTED, "dk.dtype is bf16");
  d.k = mk_tensor4(NULL, MK_U8, 10, 64, 1, 656), d.k_format = MK_CACHE_MLA_V32;
  EXPECT_REFUSAL(mk_sparse_attention_backward_plan(&device, &b, &plan), MK_ERROR_UNSUPPORTED, "only a plain cache");
}

// With one value of an index tensor changed, the check gives this text.
static void expect_named(const sparse_call *call, const mk_tensor *tensor, int at, int32_t value, const char *text) {
  int32_t *place = (int32_t *)tensor->data + at, before;
  gpu_download(&before, place, sizeof before);
  gpu_upload(place, &value, sizeof value);
  EXPECT_REFUSAL(mk_sparse_attention_check(test_context(), &call->desc, NULL), MK_ERROR_INVALID, text);
  gpu_upload(place, &before, sizeof before);
}

KERNEL_TEST(sparse_attention, the_check_names_the_first_bad_entry, "sparse_attention") {
  const sparse_case c = {PACKED_PAGED, 1, 3, 2, 1, 1, 20, 4, 8, 5, .lists_by_head = true, .full = true};
  if (!sparse_case_begin("check", &c)) return;
  sparse_data data = sparse_data_new(&c, kernel->info);
  sparse_call call;
  sparse_call_open(&call, &data, kernel);
  mk_sparse_attention_desc *d = &call.desc;
  expect_named(&call, &d->indices, 6, 3, "indices[1][0][2] is 3; it must be from -1 to 2");
  expect_named(&call, &d->extra_indices, 14, -2, "extra_indices[2][0][4] is -2; it must be from -1 to 19");
  expect_named(&call, &d->batch_idx, 2, 1, "batch_idx[2] is 1; page_table has 1 sequences");
  expect_named(&call, &d->page_table, 0, 1, "page_table[0][0] is 1; k has 1 pages");
  tensor lengths = tensor_indices((const int[]){4, 0, 1}, 3);
  d->lengths = tensor_describe(&lengths, 1);
  expect_named(&call, &d->lengths, 1, 5, "lengths[1] is 5; it must be from 0 to 4");
  tensor_free(&lengths);
  sparse_call_close(&call);
  sparse_data_free(&data);
}

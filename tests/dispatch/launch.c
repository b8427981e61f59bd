// What only a call on a device can get wrong: contexts, pointers, workspace and the contents of index tensors.
#include "attention/buffers.h"
#include "calls.h"
#include "support/gpu.h"

static attention_case small_case(storage q, storage k) {
  return (attention_case){.batch = 3,
                          .heads = 2,
                          .kv_heads = 1,
                          .head_dim = 64,
                          .v_head_dim = 64,
                          .q_dtype = MK_BF16,
                          .kv_dtype = MK_BF16,
                          .out_dtype = MK_BF16,
                          .q = {q, {5, 9, 2}, 0},
                          .k = {k, {20, 7, 33}, 0}};
}

static void *current_cuda_context(void) {
  void *current = NULL;
  gpu_check(((int (*)(void **))gpu_symbol("cuCtxGetCurrent"))(&current), "cuCtxGetCurrent");
  return current;
}

Test(launch, contexts) {
  const mk_device *device = mk_device_of(test_context());
  case_begin("contexts");
  cr_expect(device->compute_capability >= 80 && device->sm_count > 0 && device->shared_bytes_per_block >= 99 * 1024);
  cr_expect_eq(device->families_left_out, 0);

  mk_context *other = test_context();
  EXPECT_REFUSAL(mk_create(&other, 1000), MK_ERROR_INVALID, "device_ordinal is 1000");
  cr_expect_null(other);
  EXPECT_REFUSAL(mk_create(&other, -1), MK_ERROR_INVALID, "device_ordinal is -1");

  gpu_check(((int (*)(void *))gpu_symbol("cuCtxSetCurrent"))(NULL), "cuCtxSetCurrent");
  cr_assert_eq(mk_create(&other, 0), MK_OK);
  cr_expect_null(current_cuda_context(), "mk_create left its context current");
  mk_destroy(other);
  gpu_open();
  gpu_free(gpu_alloc(1)); // the primary context outlives one of its holders
}

// Applies `change` to a copy of the good descriptor.
#define LAUNCH_REFUSED(change, text)                                                                                   \
  do {                                                                                                                 \
    mk_attention_desc d = b.desc;                                                                                      \
    change;                                                                                                            \
    EXPECT_REFUSAL(mk_attention_forward(context, &d, workspace.data, bytes, NULL), MK_ERROR_INVALID, text);            \
  } while (0)

Test(launch, a_refused_launch_writes_nothing_and_spoils_nothing) {
  mk_context *context = test_context();
  attention_case c = small_case(PACKED, PACKED);
  attention_case_begin(&c);
  attention_problem p = attention_inputs(&c);
  attention_buffers b = attention_buffers_new(&c, &p);
  mk_plan plan = mk_plan_init();
  cr_assert(EXPECT_OK(mk_attention_forward_plan(mk_device_of(context), &b.desc, &plan)));
  size_t bytes = plan.workspace_bytes;
  cr_assert_gt(bytes, 0);
  tensor workspace = tensor_workspace(bytes + 16);

  LAUNCH_REFUSED(d.q.data = NULL, "q.data is NULL");
  LAUNCH_REFUSED(d.cu_seqlens_k.data = NULL, "cu_seqlens_k.data is NULL");
  LAUNCH_REFUSED(d.v.data = b.v.data + 8, "aligned to 16 bytes");
  LAUNCH_REFUSED(d.lse.data = b.lse.data + 2, "aligned to 4 bytes");
  LAUNCH_REFUSED(d.out = (mk_tensor){0}, "out is absent");
  EXPECT_REFUSAL(mk_attention_forward(context, &b.desc, NULL, bytes, NULL), MK_ERROR_WORKSPACE, "has 0 bytes");
  EXPECT_REFUSAL(mk_attention_forward(context, &b.desc, workspace.data, 255, NULL), MK_ERROR_WORKSPACE, "asks for");
  EXPECT_REFUSAL(mk_attention_forward(context, &b.desc, workspace.data + 16, bytes, NULL), MK_ERROR_INVALID,
                 "aligned to 256");
  array out = tensor_download("out", &b.out), untouched = array_like(&out);
  expect_equal("out", &out, &untouched);

  EXPECT_OK(mk_attention_forward(context, &b.desc, workspace.data, bytes, NULL));
  attention_buffers_check(&b, &p);
  array_free(&out);
  array_free(&untouched);
  attention_inputs_free(&p);
}

// Spoils one entry of an index tensor for one check, which must name it.
static void expect_named(const attention_buffers *b, const tensor *t, int entry, int32_t value, const char *text) {
  char *place = t->data + entry * sizeof value;
  int32_t good = 0;
  EXPECT_OK(mk_attention_check(test_context(), &b->desc, NULL));
  gpu_download(&good, place, sizeof good);
  gpu_upload(place, &value, sizeof value);
  EXPECT_REFUSAL(mk_attention_check(test_context(), &b->desc, NULL), MK_ERROR_INVALID, text);
  gpu_upload(place, &good, sizeof good);
}

static attention_buffers upload(const attention_case *c) {
  attention_case_begin(c);
  attention_problem p = attention_inputs(c);
  attention_buffers b = attention_buffers_new(c, &p);
  attention_inputs_free(&p);
  return b;
}

Test(launch, the_checking_call_names_the_first_bad_index) {
  test_context();
  attention_case c = small_case(PACKED, PACKED_USED);
  attention_buffers b = upload(&c);
  expect_named(&b, &b.cu_seqlens_q, 0, -1, "cu_seqlens_q[0] is -1");
  expect_named(&b, &b.cu_seqlens_q, 2, 4, "cu_seqlens_q[2] is 4");
  expect_named(&b, &b.cu_seqlens_q, 3, 17, "cu_seqlens_q[3] is 17");
  expect_named(&b, &b.cu_seqlens_k, 3, INT32_MAX, "cu_seqlens_k[3] is 2147483647");
  expect_named(&b, &b.seqlens_k, 1, 8, "seqlens_k[1] is 8; it must be from 0 to 7");

  c = small_case(DENSE_USED, DENSE_USED);
  c.remapped = true;
  b = upload(&c);
  expect_named(&b, &b.seqlens_q, 2, -3, "seqlens_q[2] is -3");
  expect_named(&b, &b.seqlens_k, 0, 34, "seqlens_k[0] is 34; it must be from 0 to 33");
  expect_named(&b, &b.batch_idx, 1, 4, "batch_idx[1] is 4");
  expect_named(&b, &b.batch_idx, 2, -1, "batch_idx[2] is -1");

  c = small_case(DENSE, DENSE_USED);
  c.page_size = 16; // the table is 3 wide, and its unused entries are -1
  b = upload(&c);
  expect_named(&b, &b.page_table, 1, -1, "page_table[0][1] is -1");
  expect_named(&b, &b.page_table, 8, 11, "page_table[2][2] is 11");
  expect_named(&b, &b.seqlens_k, 1, 17, "page_table[1][1] is -1");
  expect_named(&b, &b.seqlens_k, 2, 49, "seqlens_k[2] is 49");

  c = small_case(PACKED, PACKED);
  c.mask_dtype = MK_F32;
  c.mask_axes = MASK_QUERIES | MASK_KEYS;
  b = upload(&c);
  expect_named(&b, &b.cu_seqlens_k, 2, 20, "mask is too small for sequence 2");
}

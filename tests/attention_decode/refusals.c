// Bad descriptors get a status, and a message that names the field.
#include <string.h>

#include "decode.h"

static mk_attention_desc attention;
static mk_attention_decode_desc decode;
static mk_tensor outs[2], lses[2];
static mk_attention_merge_desc merge;
static mk_plan plan;

static void start_from_valid_calls(void) {
  attention = mk_attention_desc_init();
  attention.q = mk_tensor4(NULL, MK_BF16, 2, 1, 8, 128);
  attention.k = attention.v = mk_tensor4(NULL, MK_BF16, 2, 1000, 2, 128);
  decode = mk_attention_decode_desc_init();
  decode.attention = &attention;
  outs[0] = outs[1] = attention.q;
  lses[0] = lses[1] = mk_tensor3(NULL, MK_F32, 2, 8, 1);
  merge = mk_attention_merge_desc_init();
  merge.count = 2;
  merge.outs = outs;
  merge.lses = lses;
  plan = mk_plan_init();
}

static mk_status plan_decode(void) {
  const mk_device h100 = mk_device_init(90);
  return mk_attention_decode_plan(&h100, &decode, &plan);
}

static mk_status plan_merge(void) {
  const mk_device h100 = mk_device_init(90);
  return mk_attention_merge_plan(&h100, &merge, &plan);
}

static void expect_refusal(mk_status got, mk_status wanted, const char *words) {
  cr_expect(got == wanted && strstr(mk_last_error(), words), "expected %s with \"%s\"; got %s: %s",
            mk_status_name(wanted), words, mk_status_name(got), got ? mk_last_error() : "");
}

#define REFUSED(call, change, status, words)                                                                           \
  (start_from_valid_calls(), (void)(change), expect_refusal(call(), MK_ERROR_##status, words))

static void set_head_dim(int64_t dim) {
  attention.q = mk_tensor4(NULL, MK_BF16, 2, 1, 8, dim);
  attention.k = attention.v = mk_tensor4(NULL, MK_BF16, 2, 1000, 2, dim);
}

static void ask_for_splits(int64_t count) {
  decode.unmerged = true;
  decode.split_size = 256;
  decode.split_out = mk_tensor_of(NULL, MK_F32, 5, (int64_t[]){count, 2, 1, 8, 128}, NULL);
}

Test(attention_decode, decode_refusals) {
  REFUSED(plan_decode, decode.size = 0, INVALID, "desc.size");
  REFUSED(plan_decode, decode.attention = NULL, INVALID, "attention is NULL");
  REFUSED(plan_decode, decode.reserved[2] = true, UNSUPPORTED, "flag");
  REFUSED(plan_decode, decode.split_size = -1, INVALID, "split_size is -1");
  REFUSED(plan_decode, decode.max_seqlen_q = -1, INVALID, "max_seqlen_q is -1");
  REFUSED(plan_decode, decode.unmerged = true, INVALID, "needs a split_size");
  REFUSED(plan_decode, decode.split_lse = lses[0], INVALID, "need unmerged");
  REFUSED(plan_decode, ask_for_splits(3), INVALID, "split_out.shape[0] is 3; it must be 4");
  REFUSED(plan_decode, (ask_for_splits(4), decode.split_out.stride[0] = 0), INVALID, "split_out.stride[0]");
  REFUSED(plan_decode, (ask_for_splits(4), attention.out = attention.q), INVALID, "out and lse must be absent");
  REFUSED(plan_decode, attention.q.dtype = MK_F16, UNSUPPORTED, "q is f16 and k is bf16");
  REFUSED(plan_decode, attention.q.shape[2] = 7, INVALID, "q has 7 heads");
  REFUSED(plan_decode, attention.family = MK_FAMILY_WGMMA, UNSUPPORTED, "family is wgmma");
  REFUSED(plan_decode, attention.page_table = mk_tensor2(NULL, MK_I32, 2, 4), INVALID, "seqlens_k");
  REFUSED(plan_decode, set_head_dim(576), UNSUPPORTED, "at most 576 and 512");
  REFUSED(plan_decode, (set_head_dim(512), attention.k.dtype = attention.v.dtype = MK_E4M3), NOT_IN_BUNDLE,
          "op = \"attention_decode\", head_dim = 512, dtype = \"bf16\", kv_dtype = \"e4m3\"");
}

Test(attention_decode, merge_refusals) {
  REFUSED(plan_merge, merge.count = 0, INVALID, "count is 0");
  REFUSED(plan_merge, merge.count = 33, UNSUPPORTED, "at most 32");
  REFUSED(plan_merge, merge.lses = NULL, INVALID, "lses is NULL");
  REFUSED(plan_merge, lses[1] = (mk_tensor){0}, INVALID, "lses[1] is absent");
  REFUSED(plan_merge, outs[1].shape[2] = 4, INVALID, "outs[1].shape[2] is 4");
  REFUSED(plan_merge, outs[1].dtype = MK_E4M3, UNSUPPORTED, "outs[1].dtype");
  REFUSED(plan_merge, lses[0].dtype = MK_BF16, UNSUPPORTED, "lses[0].dtype");
  REFUSED(plan_merge, (merge.out = outs[0], merge.out.stride[0] = 0), INVALID, "out.stride[0]");
}

// These need data, so the plan cannot find them. None may touch the output.
DECODE_TEST(launch_refusals) {
  attention_case c = decode_case(kernel, "refused at launch", 0, 0);
  c.q = (attention_side){PACKED, {3}, 0};
  c.k.lengths[0] = 3 * tile_n(kernel);
  forward f;
  if (!forward_begin(&f, kernel, &c)) return;
  forward_upload(&f);
  mk_attention_decode_desc desc = forward_decode_desc(&f);
  expect_refusal(mk_attention_decode(kernel->context, &desc, NULL, 0, NULL), MK_ERROR_WORKSPACE, "workspace has 0");
  EXPECT_OK(mk_attention_decode_check(kernel->context, &desc, NULL));
  desc.max_seqlen_q = 2;
  expect_refusal(mk_attention_decode_check(kernel->context, &desc, NULL), MK_ERROR_INVALID, "max_seqlen_q is 2");
  f.buffers.desc.v.data = f.buffers.v.data;
  if (is_mla(kernel)) expect_refusal(forward_launch(&f, kernel->context, NULL), MK_ERROR_UNSUPPORTED, "first columns");
  f.buffers.desc.out = (mk_tensor){0};
  expect_refusal(forward_launch(&f, kernel->context, NULL), MK_ERROR_INVALID, "out is absent");

  array out = tensor_download("out", &f.buffers.out), untouched = array_like(&out);
  expect_equal("out", &out, &untouched);
  array_free(&out);
  array_free(&untouched);
  forward_end(&f);
}

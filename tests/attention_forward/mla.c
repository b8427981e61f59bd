// What is particular to multi-head latent attention: its three forms, its many heads, and who serves it.
#include <string.h>

#include "attention/forward.h"

static bool is_latent_kernel(const test_kernel *kernel) {
  return is_mla(kernel) && kernel->info->family == MK_FAMILY_WGMMA;
}

// Decodes and drafts, whose heads fill more than a tile.
static attention_case drafts(const test_kernel *kernel, const char *name) {
  attention_case c = attention_case_for(kernel->info, 0, 0);
  c.name = name;
  c.batch = 3;
  c.heads = 40;
  c.q = (attention_side){PACKED, {2, 1, 1}, 0};
  c.k = (attention_side){DENSE_USED, {7 * tile_n(kernel) + 3, 1, tile_n(kernel)}, 5};
  c.causal = true;
  return c;
}

// The columns of a 16-bit tensor from `first` to `end`.
static mk_tensor columns(mk_tensor whole, int first, int end) {
  whole.data = (char *)whole.data + 2 * first;
  whole.shape[whole.rank - 1] = end - first;
  return whole;
}

// The reference has one wide q and k. The call has their parts, with v in a buffer and a layout of its own.
static void check_qv(const test_kernel *kernel, int latent, int rope, int page_size) {
  attention_case c = drafts(kernel, "qv");
  c.head_dim = latent + rope, c.v_head_dim = latent;
  c.page_size = page_size;
  c.v_layout = SLICED;
  forward f;
  if (!forward_begin(&f, kernel, &c)) return;
  put_values_in_keys(&f.problem);
  f.buffers = attention_buffers_new(&c, &f.problem);
  mk_attention_desc *d = &f.buffers.desc;
  d->kernel = kernel->info->name;
  d->qv = columns(d->q, 0, latent);
  d->q = columns(d->q, latent, c.head_dim);
  d->k = columns(d->k, latent, c.head_dim);
  forward_replan(&f);
  if (EXPECT_OK(forward_launch(&f, kernel->context, NULL))) forward_verify(&f);
  forward_end(&f);
}

FORWARD_TEST(mla_forms) {
  if (!is_latent_kernel(kernel)) return;
  attention_case c = drafts(kernel, "one cache");
  c.page_size = 64;
  forward_check(kernel, &c);
  c.head_dim = 512;
  forward_check(kernel, &c);
  check_qv(kernel, 512, 64, 16);
  check_qv(kernel, 256, 32, 0);
}

static mk_attention_desc latent_call(int head_dim) {
  mk_attention_desc d = mk_attention_desc_init();
  d.q = mk_tensor4(NULL, MK_BF16, 2, 1, 128, head_dim);
  d.k = mk_tensor4(NULL, MK_BF16, 2, 4096, 1, head_dim);
  return d;
}

static void expect_plan(int capability, mk_attention_desc d, mk_status status, const char *text) {
  const mk_device device = mk_device_init(capability);
  mk_plan plan = mk_plan_init();
  cr_expect_eq(mk_attention_forward_plan(&device, &d, &plan), status, "%s: %s", text, mk_last_error());
  const char *said = status == MK_OK ? plan.kernel : mk_last_error();
  cr_expect(said && strstr(said, text), "%s", said);
}

Test(mla, only_a_shared_cache_gets_the_latent_kernel) {
  require_all_kernels();
  expect_plan(90, latent_call(576), MK_OK, "d576v512_bf16_split");
  expect_plan(80, latent_call(576), MK_OK, "d576v512_bf16_64x");
  mk_attention_desc d = latent_call(512);
  expect_plan(90, d, MK_OK, "d576v512_bf16_split");
  d.v = d.k;
  expect_plan(90, d, MK_OK, "d512_bf16");
}

Test(mla, refusals_name_the_field) {
  mk_attention_desc good = latent_call(64), d = latent_call(576);
  expect_plan(90, good, MK_ERROR_INVALID, "v.dtype is absent");
  expect_plan(90, latent_call(584), MK_ERROR_UNSUPPORTED, "at most 576 and 512");
  d.v = mk_tensor4(NULL, MK_BF16, 2, 4096, 1, 512);
  expect_plan(90, d, MK_ERROR_UNSUPPORTED, "their strides differ");
  good.v = d.v;
  d = latent_call(576), d.q.dtype = MK_F32;
  expect_plan(90, d, MK_ERROR_UNSUPPORTED, "q.dtype is f32");

  good.qv = mk_tensor4(NULL, MK_BF16, 2, 1, 128, 512);
  expect_plan(80, good, MK_ERROR_UNSUPPORTED, "qv needs sm_90");
  d = good, d.qv.shape[2] = 64;
  expect_plan(90, d, MK_ERROR_INVALID, "qv.shape[2] is 64");
  d = good, d.qv.shape[3] = 256;
  expect_plan(90, d, MK_ERROR_INVALID, "qv.shape[3] is 256");
  d = good, d.q.shape[3] = d.k.shape[3] = 128;
  expect_plan(90, d, MK_ERROR_UNSUPPORTED, "with qv, that of q may be at most 64");
  d = good, d.softcap = 30;
  expect_plan(90, d, MK_ERROR_NOT_IN_BUNDLE, "head_dim = 576, v_head_dim = 512, dtype = \"bf16\", softcap");
}

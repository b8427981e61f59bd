// What plans give, and how they refuse. None of this needs a GPU.
#include "support/refusal.h"

enum { G = 4, M = 24, N = 256, K = 2880, BLOCKS = 23 };

static mk_plan plan;

static mk_status plan_gemm(mk_grouped_gemm_desc d) {
  const mk_device device = mk_device_init(90);
  plan = mk_plan_init();
  return mk_grouped_gemm_plan(&device, &d, &plan);
}

static mk_status plan_pack(mk_pack_weights_desc d) {
  const mk_device device = mk_device_init(86);
  plan = mk_plan_init();
  return mk_pack_weights_plan(&device, &d, &plan);
}

static mk_status plan_quantize(mk_quantize_desc d) {
  const mk_device device = mk_device_init(80);
  plan = mk_plan_init();
  return mk_quantize_plan(&device, &d, &plan);
}

static mk_status plan_layer(mk_moe_desc d) {
  const mk_device device = mk_device_init(90);
  plan = mk_plan_init();
  return mk_moe_plan(&device, &d, &plan);
}

// Plans a copy of `d` after a change to it.
#define REFUSES(planner, change, status, text)                                                                         \
  do {                                                                                                                 \
    __typeof__(good) d = good;                                                                                         \
    change;                                                                                                            \
    EXPECT_REFUSAL(planner(d), MK_ERROR_##status, text);                                                               \
  } while (0)

static mk_pack_weights_desc awq_weights(void) {
  mk_pack_weights_desc d = mk_pack_weights_desc_init();
  d.format = MK_FORMAT_INT4;
  d.layout = MK_LAYOUT_AWQ;
  d.group_size = 128;
  d.codes = mk_tensor3(NULL, MK_I32, G, K, N / 8);
  d.scales = mk_tensor3(NULL, MK_F16, G, BLOCKS, N);
  d.zeros = mk_tensor3(NULL, MK_I32, G, BLOCKS, N / 8);
  return d;
}

static mk_grouped_gemm_desc product_of(mk_format format, mk_dtype dtype, mk_tensor w) {
  mk_grouped_gemm_desc d = mk_grouped_gemm_desc_init();
  d.format = format;
  d.x = mk_tensor2(NULL, dtype, M, K);
  d.w = w;
  d.sizes = mk_tensor1(NULL, MK_I32, G);
  return d;
}

Test(refusals, of_block_scales) {
  require_all_kernels();
  mk_grouped_gemm_desc good = product_of(MK_FORMAT_FP8_BLOCK, MK_E4M3, mk_tensor3(NULL, MK_E4M3, G, N, K));
  good.x_scale = mk_tensor2(NULL, MK_F32, M, BLOCKS);
  good.w_scale = mk_tensor3(NULL, MK_F32, G, N / 128, BLOCKS);
  cr_assert_eq(plan_gemm(good), MK_OK);
  cr_expect_str_eq(plan.kernel, "grouped_gemm_e4m3_fp8_block_64x128_wgmma_sm90a");
  REFUSES(plan_gemm, d.format = (mk_format)77, INVALID, "format is 77");
  REFUSES(plan_gemm, d.format = MK_FORMAT_PLAIN, INVALID, "x_scale.rank is 2");
  REFUSES(plan_gemm, d.form = MK_GEMM_DX, UNSUPPORTED, "only the forward form");
  REFUSES(plan_gemm, d.x.dtype = MK_BF16, INVALID, "which mk_quantize makes");
  REFUSES(plan_gemm, d.x_scale = (mk_tensor){0}, INVALID, "x_scale.dtype is absent");
  REFUSES(plan_gemm, d.x_scale.shape[1]--, INVALID, "x_scale.shape[1] is 22; it must be 23");
  REFUSES(plan_gemm, d.x_scale.stride[0] = 1LL << 32, UNSUPPORTED, "x_scale.stride");
  REFUSES(plan_gemm, d.w_scale.shape[1] = N, INVALID, "w_scale.shape[1] is 256; it must be 2");
  REFUSES(plan_gemm, d.w_scale.dtype = MK_BF16, UNSUPPORTED, "w_scale.dtype is bf16");
  REFUSES(plan_gemm, (d.w.stride[1] = 1, d.w.stride[2] = N), UNSUPPORTED, "w.stride[2]");
  REFUSES(plan_gemm, d.capacity = 5, INVALID, "capacity is 5");
  REFUSES(plan_gemm, (d.capacity = M / G, d.zero_rest = true), UNSUPPORTED, "capacity takes no zero_rest");
  REFUSES(plan_gemm, (d.capacity = M / G, d.offsets = d.sizes, d.sizes = (mk_tensor){0}), INVALID, "needs sizes");
}

Test(refusals, of_packed_weights) {
  require_all_kernels();
  cr_assert_eq(plan_pack(awq_weights()), MK_OK);
  mk_grouped_gemm_desc good = product_of(MK_FORMAT_INT4, MK_BF16, plan.outputs[0]);
  cr_assert_eq(plan_gemm(good), MK_OK);
  cr_expect(plan.outputs[0].dtype == MK_BF16 && plan.outputs[0].shape[0] == M && plan.outputs[0].shape[1] == N);
  REFUSES(plan_gemm, d.format = MK_FORMAT_MXFP4, INVALID, "packed mxfp4 with K = 2880");
  REFUSES(plan_gemm, d.x.shape[1] -= 64, INVALID, "packed int4 with K = 2816");
  REFUSES(plan_gemm, d.w.dtype = MK_I32, INVALID, "that mk_pack_weights makes");
  REFUSES(plan_gemm, d.w.stride[1] *= 2, UNSUPPORTED, "packed matrices are contiguous");
  REFUSES(plan_gemm, d.w_scale = mk_tensor2(NULL, MK_F32, G, N), INVALID, "w holds its scales");
  REFUSES(plan_gemm, d.x.dtype = MK_E4M3, UNSUPPORTED, "x.dtype is e4m3");
  REFUSES(plan_gemm, (d.x.dtype = MK_F16, d.family = MK_FAMILY_WGMMA), NOT_IN_BUNDLE, "format = \"int4\"");
}

Test(refusals, of_layers) {
  require_all_kernels();
  mk_moe_desc good = mk_moe_desc_init();
  good.format = MK_FORMAT_FP8_BLOCK;
  good.x = mk_tensor2(NULL, MK_BF16, M, K);
  good.experts = mk_tensor2(NULL, MK_I32, M, 2);
  good.weights = mk_tensor2(NULL, MK_F32, M, 2);
  good.w_up = mk_tensor3(NULL, MK_E4M3, G, N, K);
  good.w_down = mk_tensor3(NULL, MK_E4M3, G, K, N / 2);
  good.up_scale = mk_tensor3(NULL, MK_F32, G, 2, BLOCKS);
  good.down_scale = mk_tensor3(NULL, MK_U8, G, BLOCKS, 1);
  cr_assert_eq(plan_layer(good), MK_OK, "%s", mk_last_error());
  REFUSES(plan_layer, d.format = MK_FORMAT_MXFP4, INVALID, "go with format fp8_block, not mxfp4");
  REFUSES(plan_layer, d.x.dtype = MK_F16, UNSUPPORTED, "format fp8_block takes bf16");
  REFUSES(plan_layer, d.down_scale = d.up_scale, INVALID, "down_scale.shape[1] is 2; it must be 23");
  REFUSES(plan_layer, d.w_down.shape[2] = 64, UNSUPPORTED, "multiples of 16 and of 128");
  REFUSES(plan_layer, d.w_up.shape[2] -= 16, INVALID, "w_up.shape[2] is 2864");
  REFUSES(plan_layer, d.pre_activations = mk_tensor2(NULL, MK_BF16, 2 * M, N), UNSUPPORTED, "is for backward");
  REFUSES(plan_layer, d.activation = "geglu", NOT_IN_BUNDLE, "format = \"fp8_block\"");
}

Test(refusals, of_checkpoints) {
  mk_pack_weights_desc good = awq_weights();
  REFUSES(plan_pack, d.format = MK_FORMAT_FP8_BLOCK, INVALID, "take as it is stored");
  REFUSES(plan_pack, d.format = MK_FORMAT_NVFP4, INVALID, "layout is awq, which does not hold nvfp4");
  REFUSES(plan_pack, d.layout = (mk_layout)9, INVALID, "layout is 9");
  REFUSES(plan_pack, d.group_size = 0, INVALID, "group_size is 0");
  REFUSES(plan_pack, d.group_size = 32, UNSUPPORTED, "takes multiples of 64");
  REFUSES(plan_pack, d.group_size = 64, INVALID, "scales.shape[1] is 23; it must be 45");
  REFUSES(plan_pack, d.codes.shape[2] = 3, UNSUPPORTED, "N = 24");
  REFUSES(plan_pack, d.scales.dtype = MK_F32, UNSUPPORTED, "scales.dtype is f32");
  REFUSES(plan_pack, d.zeros.shape[2] = N, INVALID, "zeros.shape[2] is 256; it must be 32");
  REFUSES(plan_pack, d.global_scale = mk_tensor2(NULL, MK_F32, G, 3), INVALID, "must divide N");
  REFUSES(plan_pack, d.global_scale = d.global_divisor = mk_tensor2(NULL, MK_F32, G, 1), INVALID, "give one");
  REFUSES(plan_pack, d.packed = mk_tensor3(NULL, MK_U8, G, N, K / 2), INVALID, "packed.shape[2]");
}

Test(refusals, of_rows_to_quantize) {
  mk_quantize_desc good = mk_quantize_desc_init();
  good.x = mk_tensor2(NULL, MK_BF16, M, K);
  REFUSES(plan_quantize, d.x.dtype = MK_E4M3, UNSUPPORTED, "x.dtype is e4m3");
  REFUSES(plan_quantize, d.x.shape[1] = 100, UNSUPPORTED, "a multiple of 8");
  REFUSES(plan_quantize, d.scales = mk_tensor2(NULL, MK_F32, BLOCKS, M), INVALID, "scales.shape[0]");
  REFUSES(plan_quantize, d.scales = mk_tensor2_strided(NULL, MK_F32, M, BLOCKS, 1, 1), INVALID, "overlap");
}

// Planning, refusals and the opt-in check.
#include <stddef.h>
#include <string.h>

#include "gemm.h"

enum { G = 8, M = 4096, N = 512, K = 256 };

static mk_plan plan;

static mk_grouped_gemm_desc call(mk_dtype dtype, mk_gemm_form form, int m, int n, int k) {
  mk_grouped_gemm_desc d = mk_grouped_gemm_desc_init();
  d.form = form;
  d.sizes = mk_tensor1(NULL, MK_I32, G);
  if (form != MK_GEMM_DX) d.x = mk_tensor2(NULL, dtype, m, k);
  if (form != MK_GEMM_DW) d.w = mk_tensor3(NULL, dtype, G, n, k);
  if (form != MK_GEMM_FORWARD) d.y = mk_tensor2(NULL, dtype, m, n);
  return d;
}

static mk_status plan_on(int compute_capability, const mk_grouped_gemm_desc *d) {
  const mk_device device = mk_device_init(compute_capability);
  plan = mk_plan_init();
  return mk_grouped_gemm_plan(&device, d, &plan);
}

static void expect_kernel(int compute_capability, mk_grouped_gemm_desc d, const char *name) {
  bool in_bundle = false;
  for (int i = 0; i < mk_kernel_count(); i++) in_bundle |= strcmp(mk_kernel_at(i)->name, name) == 0;
  if (!in_bundle) cr_skip_test("this build lacks %s", name);
  cr_assert_eq(plan_on(compute_capability, &d), MK_OK, "%s", mk_last_error());
  cr_expect_str_eq(plan.kernel, name);
  cr_expect_eq(plan.workspace_bytes, 0);
}

static void expect_refusal(mk_status got, mk_status wanted, const char *words) {
  cr_expect_eq(got, wanted, "expected \"%s\", got: %s", words, got ? mk_last_error() : "no error");
  cr_expect(strstr(mk_last_error(), words), "\"%s\" lacks \"%s\"", mk_last_error(), words);
}

#define EXPECT_REFUSAL(form, change, status, words)                                                                    \
  do {                                                                                                                 \
    mk_grouped_gemm_desc d = call(MK_BF16, form, M, N, K);                                                             \
    change;                                                                                                            \
    expect_refusal(plan_on(90, &d), status, words);                                                                    \
  } while (0)
#define EXPECT_INVALID(change, words) EXPECT_REFUSAL(MK_GEMM_FORWARD, change, MK_ERROR_INVALID, words)

Test(grouped_gemm_api, the_abi_is_fixed) {
  cr_expect(MK_GEMM_FORWARD == 0 && MK_GEMM_DX == 1 && MK_GEMM_DW == 2);
  cr_expect(offsetof(mk_grouped_gemm_desc, x) == 16 && offsetof(mk_grouped_gemm_desc, y_rows) == 976);
  cr_expect(offsetof(mk_grouped_gemm_desc, form) == 1072 && offsetof(mk_grouped_gemm_desc, fast_accum) == 1077);
  cr_expect(offsetof(mk_route_desc, experts) == 8 && offsetof(mk_route_desc, token_weights) == 488);
}

Test(grouped_gemm_api, dispatch_follows_the_shapes) {
  mk_grouped_gemm_desc fast = call(MK_E4M3, MK_GEMM_FORWARD, M, N, K), flipped = call(MK_F16, MK_GEMM_FORWARD, M, N, K);
  fast.fast_accum = true;
  flipped.w = mk_tensor3_strided(NULL, MK_F16, G, N, K, (int64_t)N * K, 1, N);
  expect_kernel(90, call(MK_BF16, MK_GEMM_FORWARD, M, N, K), "grouped_gemm_bf16_256x128_wgmma_sm90a");
  expect_kernel(90, call(MK_BF16, MK_GEMM_FORWARD, 8 * G, N, K), "grouped_gemm_bf16_64x128_wgmma_sm90a");
  expect_kernel(90, call(MK_BF16, MK_GEMM_FORWARD, G, 264, 200), "grouped_gemm_bf16_n264_k200_64x128_wgmma_sm90a");
  expect_kernel(90, call(MK_E4M3, MK_GEMM_FORWARD, M, N, K), "grouped_gemm_e4m3_256x128_wgmma_sm90a");
  expect_kernel(90, fast, "grouped_gemm_e4m3_fast_256x128_wgmma_sm90a");
  expect_kernel(90, flipped, "grouped_gemm_dx_f16_256x128_wgmma_sm90a");
  expect_kernel(80, fast, "grouped_gemm_e4m3_128x128_mma_portable");
  expect_kernel(90, call(MK_BF16, MK_GEMM_FORWARD, M, 451, 257), "grouped_gemm_bf16_128x128_mma_portable");
  cr_expect_eq(plan.data_alignment, 2);
}

Test(grouped_gemm_api, blackwell_falls_back_where_tcgen05_does_not_fit) {
  mk_grouped_gemm_desc unaligned = call(MK_BF16, MK_GEMM_FORWARD, M, 451, 257);
  expect_kernel(100, call(MK_BF16, MK_GEMM_FORWARD, M, N, K), "grouped_gemm_bf16_256x128_tcgen05_sm100a");
  expect_kernel(100, call(MK_BF16, MK_GEMM_FORWARD, 8 * G, N, K), "grouped_gemm_bf16_64x128_tcgen05_sm100a");
  expect_kernel(103, call(MK_BF16, MK_GEMM_FORWARD, M, N, K), "grouped_gemm_bf16_128x128_mma_portable");
  expect_kernel(100, unaligned, "grouped_gemm_bf16_128x128_mma_portable");
  unaligned.family = MK_FAMILY_TCGEN05;
  expect_refusal(plan_on(100, &unaligned), MK_ERROR_UNSUPPORTED, "family is tcgen05, which needs the rows");
}

Test(grouped_gemm_api, the_plan_describes_the_output) {
  expect_kernel(90, call(MK_E4M3, MK_GEMM_FORWARD, M, N, K), "grouped_gemm_e4m3_256x128_wgmma_sm90a");
  cr_expect(plan.output_count == 1 && plan.outputs[0].dtype == MK_BF16);
  cr_expect(plan.outputs[0].shape[0] == M && plan.outputs[0].shape[1] == N);
  expect_kernel(90, call(MK_BF16, MK_GEMM_DX, M, N, K), "grouped_gemm_dx_bf16_256x128_wgmma_sm90a");
  cr_expect(plan.outputs[0].shape[0] == M && plan.outputs[0].shape[1] == K);
  expect_kernel(90, call(MK_BF16, MK_GEMM_DW, M, N, K), "grouped_gemm_dw_bf16_256x128_wgmma_sm90a");
  cr_expect(plan.outputs[0].shape[0] == G && plan.outputs[0].shape[1] == N && plan.outputs[0].shape[2] == K);
}

Test(grouped_gemm_api, contradictions_are_named) {
  const mk_tensor indices = mk_tensor1(NULL, MK_I32, M), floats = mk_tensor1(NULL, MK_F32, M);
  EXPECT_INVALID(d.form = (mk_gemm_form)3, "form is 3");
  EXPECT_REFUSAL(MK_GEMM_FORWARD, d.w.dtype = MK_F16, MK_ERROR_UNSUPPORTED, "w.dtype is f16; it must be bf16");
  EXPECT_INVALID(d.x.shape[1] = K + 8, "x.shape[1] is 264; it must be 256");
  EXPECT_INVALID(d.y = mk_tensor2(NULL, MK_BF16, M - 1, N), "y.shape[0] is 4095");
  EXPECT_INVALID(d.y = mk_tensor2_strided(NULL, MK_BF16, M, N, 8, 1), "overlap");
  EXPECT_INVALID(d.offsets = d.sizes, "both given");
  EXPECT_INVALID(d.sizes = (mk_tensor){0}, "sizes or offsets must be given");
  EXPECT_INVALID(d.sizes.shape[0] = G + 1, "sizes.shape[0] is 9");
  EXPECT_INVALID(d.x_scale = floats, "e4m3 inputs only");
  EXPECT_REFUSAL(MK_GEMM_FORWARD, d.bias = mk_tensor2(NULL, MK_F16, G, N), MK_ERROR_UNSUPPORTED, "bias.dtype is f16");
  EXPECT_INVALID(d.bias = mk_tensor2(NULL, MK_F32, G, K), "bias.shape[1] is 256");
  EXPECT_INVALID(d.token_weights = mk_tensor1(NULL, MK_F32, M + 1), "token_weights.shape[0] is 4097");
  EXPECT_INVALID(d.y_rows = indices, "y is absent");
  EXPECT_REFUSAL(MK_GEMM_DX, d.bias = mk_tensor2(NULL, MK_F32, G, N), MK_ERROR_INVALID, "takes no bias");
  EXPECT_REFUSAL(MK_GEMM_DW, d.w = mk_tensor3(NULL, MK_BF16, G, K, N), MK_ERROR_INVALID, "w.shape[1] is 256");
}

Test(grouped_gemm_api, limits_are_named) {
  const mk_status unsupported = MK_ERROR_UNSUPPORTED;
  EXPECT_REFUSAL(MK_GEMM_DX, d.w.dtype = MK_E4M3, unsupported, "not e4m3");
  EXPECT_REFUSAL(MK_GEMM_FORWARD, d.add = d.zero_rest = true, MK_ERROR_INVALID, "zero_rest is for rows");
  EXPECT_REFUSAL(MK_GEMM_DW, d.token_weights = mk_tensor1(NULL, MK_F32, M), unsupported, "takes no token_weights");
  EXPECT_REFUSAL(MK_GEMM_FORWARD, d.x.stride[1] = 2, unsupported, "x.stride[1] is 2");
  EXPECT_REFUSAL(MK_GEMM_FORWARD, d.w.stride[2] = 2, unsupported, "one of them must be 1");
  EXPECT_REFUSAL(MK_GEMM_FORWARD, (d.x.stride[0] = K + 1, d.family = MK_FAMILY_WGMMA), unsupported, "16 bytes");
  EXPECT_REFUSAL(MK_GEMM_FORWARD, d.x.shape[0] = INT32_MAX, unsupported, "at most 2^30");
}

Test(grouped_gemm_api, routing_refuses_what_does_not_match) {
  const mk_device device = mk_device_init(80);
  mk_route_desc d = mk_route_desc_init();
  plan = mk_plan_init();
  d.experts = mk_tensor2(NULL, MK_I32, 10, 2);
  expect_refusal(mk_route_plan(&device, &d, &plan), MK_ERROR_INVALID, "groups is 0");
  d.groups = G;
  cr_assert_eq(mk_route_plan(&device, &d, &plan), MK_OK, "%s", mk_last_error());
  cr_expect(plan.output_count == 4 && plan.outputs[0].shape[0] == G && plan.outputs[3].shape[0] == 20);
  d.token_weights = plan.outputs[3];
  expect_refusal(mk_route_plan(&device, &d, &plan), MK_ERROR_INVALID, "without weights");
  d.tokens = mk_tensor1(NULL, MK_I32, 10);
  expect_refusal(mk_route_plan(&device, &d, &plan), MK_ERROR_INVALID, "tokens.shape[0] is 10; it must be 20");
  d.experts.stride[0] = 3;
  expect_refusal(mk_route_plan(&device, &d, &plan), MK_ERROR_UNSUPPORTED, "experts.stride[0] is 3");
}

static void expect_bad_entry(mk_grouped_gemm_desc d, size_t field, const int values[3], const char *words) {
  tensor entries = tensor_indices(values, 3);
  *(mk_tensor *)((char *)&d + field) = tensor_describe(&entries, 1);
  expect_refusal(mk_grouped_gemm_check(test_context(), &d, NULL), MK_ERROR_INVALID, words);
  tensor_free(&entries);
}

Test(grouped_gemm_api, the_check_names_the_first_bad_entry) {
  mk_context *context = test_context();
  tensor data = tensor_workspace(1024), ones = tensor_indices((const int[]){1, 1, 1}, 3);
  mk_grouped_gemm_desc d = mk_grouped_gemm_desc_init();
  d.x = d.y = mk_tensor2(data.data, MK_BF16, 3, 8);
  d.w = mk_tensor3(data.data, MK_BF16, 3, 8, 8);
  expect_bad_entry(d, offsetof(mk_grouped_gemm_desc, sizes), (const int[]){1, -1, 1}, "sizes[1] is -1");
  expect_bad_entry(d, offsetof(mk_grouped_gemm_desc, sizes), (const int[]){2, 0, 2},
                   "sizes[2] is 2; it must be from 0 to 1");
  expect_bad_entry(d, offsetof(mk_grouped_gemm_desc, offsets), (const int[]){2, 1, 3},
                   "offsets[1] is 1; it must be from 2");
  expect_bad_entry(d, offsetof(mk_grouped_gemm_desc, offsets), (const int[]){0, 1, 4}, "offsets[2] is 4");
  d.sizes = tensor_describe(&ones, 1);
  expect_bad_entry(d, offsetof(mk_grouped_gemm_desc, x_rows), (const int[]){0, 0, 3}, "x_rows[2] is 3; x has 3 rows");
  expect_bad_entry(d, offsetof(mk_grouped_gemm_desc, y_rows), (const int[]){2, 2, 0},
                   "y_rows[1] is 2, like an earlier");
  d.x.data = data.data + 2;
  expect_refusal(mk_grouped_gemm_check(context, &d, NULL), MK_ERROR_INVALID, "aligned to 16 bytes");
  tensor_free(&data);
  tensor_free(&ones);
}

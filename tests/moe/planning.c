// What plans choose and refuse. None of this needs a GPU.
#include <string.h>

#include "layer.h"

enum { G = 128, D = 2048, I = 768, C = 8 };

static mk_moe_desc layer_of(int64_t tokens) {
  mk_moe_desc d = mk_moe_desc_init();
  d.x = mk_tensor2(NULL, MK_BF16, tokens, D);
  d.experts = mk_tensor2(NULL, MK_I32, tokens, C);
  d.weights = mk_tensor2(NULL, MK_F32, tokens, C);
  d.w_up = mk_tensor3(NULL, MK_BF16, G, 2L * I, D);
  d.w_down = mk_tensor3(NULL, MK_BF16, G, D, I);
  return d;
}

static mk_moe_backward_desc backward_of(const mk_moe_desc *forward) {
  mk_moe_backward_desc b = mk_moe_backward_desc_init();
  b.forward = forward;
  b.dy = forward->x;
  return b;
}

static mk_router_desc router_of(void) {
  mk_router_desc d = mk_router_desc_init();
  d.logits = mk_tensor2(NULL, MK_F32, 5, G);
  d.top = C;
  return d;
}

static mk_plan plan_of(int compute_capability, int64_t tokens, bool backward) {
  const mk_device device = mk_device_init(compute_capability);
  const mk_moe_desc d = layer_of(tokens);
  const mk_moe_backward_desc b = backward_of(&d);
  mk_plan plan = mk_plan_init();
  cr_assert_eq(backward ? mk_moe_backward_plan(&device, &b, &plan) : mk_moe_plan(&device, &d, &plan), MK_OK, "%s",
               mk_last_error());
  return plan;
}

Test(moe, the_tile_follows_the_rows_of_an_expert) {
  require_all_kernels();
  cr_expect_str_eq(plan_of(90, 1, false).kernel, "moe_swiglu_bf16_1x16_mma_portable");
  cr_expect_str_eq(plan_of(90, 4, false).kernel, "moe_swiglu_bf16_64x128_wgmma_sm90a");
  cr_expect_str_eq(plan_of(90, 16384, false).kernel, "moe_swiglu_bf16_192x256_wgmma_sm90a");
  cr_expect_str_eq(plan_of(89, 16384, false).kernel, "moe_swiglu_bf16_128x128_mma_portable");
  cr_expect_str_eq(plan_of(100, 16384, true).kernel, "moe_backward_swiglu_bf16_128x128_mma_portable");
}

Test(moe, a_workspace_serves_fewer_tokens) {
  require_all_kernels();
  for (int backward = 0; backward < 2; backward++)
    for (int64_t tokens = 1; tokens < 100000; tokens += 1 + tokens / 16)
      cr_assert_leq(plan_of(90, tokens - 1, backward).workspace_bytes, plan_of(90, tokens, backward).workspace_bytes);
  cr_expect_lt(plan_of(90, 16384, true).workspace_bytes, 610000000);
}

static void expect_refusal(mk_status got, mk_status wanted, const char *words) {
  cr_expect(got == wanted && strstr(mk_last_error(), words), "expected \"%s\", got %s: %s", words, mk_status_name(got),
            mk_last_error());
}

#define EXPECT_REFUSAL(planner, desc, change, status, words)                                                           \
  do {                                                                                                                 \
    const mk_device device = mk_device_init(90);                                                                       \
    mk_moe_desc d = layer_of(5);                                                                                       \
    mk_moe_backward_desc b = backward_of(&d);                                                                          \
    mk_router_desc r = router_of();                                                                                    \
    mk_plan plan = mk_plan_init();                                                                                     \
    (void)b, (void)r, change;                                                                                          \
    expect_refusal(planner(&device, &(desc), &plan), MK_ERROR_##status, words);                                        \
  } while (0)
#define FORWARD_REFUSES(...) EXPECT_REFUSAL(mk_moe_plan, d, __VA_ARGS__)
#define BACKWARD_REFUSES(...) EXPECT_REFUSAL(mk_moe_backward_plan, b, __VA_ARGS__)
#define ROUTER_REFUSES(...) EXPECT_REFUSAL(mk_router_plan, r, __VA_ARGS__)

Test(moe, refusals_name_their_field) {
  require_all_kernels();
  FORWARD_REFUSES(d.activation = "tanh", UNSUPPORTED, "activation is \"tanh\"; it must be one of capped_swiglu");
  FORWARD_REFUSES(d.activation = "oss_swiglu", INVALID, "limit is 0");
  FORWARD_REFUSES(d.activation = "relu2", INVALID, "w_up.shape[1] is 1536; it must be 768");
  FORWARD_REFUSES((d.activation = "relu2", d.interleaved = true), INVALID, "interleaved is set");
  FORWARD_REFUSES(d.activation = "geglu", NOT_IN_BUNDLE, "op = \"moe\", dtype = \"bf16\", activation = \"geglu\"");
  FORWARD_REFUSES(d.limit = 7, INVALID, "swiglu does not clamp");
  FORWARD_REFUSES(d.alpha = 1, INVALID, "swiglu takes none");
  FORWARD_REFUSES(d.first_expert = -1, INVALID, "first_expert is -1");
  FORWARD_REFUSES(d.family = MK_FAMILY_TCGEN05, UNSUPPORTED, "family is tcgen05");
  FORWARD_REFUSES(d.x.dtype = MK_F32, UNSUPPORTED, "x.dtype is f32");
  FORWARD_REFUSES(d.x.stride[0] = D + 1, UNSUPPORTED, "x.stride[0]");
  FORWARD_REFUSES(d.experts.shape[0] = 4, INVALID, "experts.shape[0] is 4");
  FORWARD_REFUSES(d.weights.shape[1] = 4, INVALID, "weights.shape[1] is 4");
  FORWARD_REFUSES(d.w_down.stride[2] = 2, UNSUPPORTED, "one of them must be 1");
  FORWARD_REFUSES((d.w_down.shape[2] = 4, d.w_up.shape[1] = 8), UNSUPPORTED, "multiple of 8");
  FORWARD_REFUSES((d.w_up.stride[1] = 1, d.w_up.stride[2] = 2L * I), NOT_IN_BUNDLE, "transposed = true");
  FORWARD_REFUSES(d.up_bias = mk_tensor2(NULL, MK_BF16, G, I), INVALID, "up_bias.shape[1]");
  FORWARD_REFUSES(d.y = mk_tensor2_strided(NULL, MK_BF16, 5, D, 0, 1), INVALID, "elements of this output overlap");
  FORWARD_REFUSES(d.reserved[2] = true, UNSUPPORTED, "does not know");
  BACKWARD_REFUSES(b.forward = NULL, INVALID, "forward is NULL");
  BACKWARD_REFUSES(b.dy = d.y, INVALID, "dy is absent");
  BACKWARD_REFUSES(b.dw_up = d.w_down, INVALID, "dw_up.shape[1]");
  BACKWARD_REFUSES(b.dup_bias = mk_tensor2(NULL, MK_BF16, G, 2L * I), INVALID, "without up_bias");
}

Test(router, refusals_name_their_field) {
  require_all_kernels();
  ROUTER_REFUSES(r.top = 0, INVALID, "top is 0");
  ROUTER_REFUSES(r.top = 33, UNSUPPORTED, "top is 33");
  ROUTER_REFUSES(r.logits = mk_tensor2(NULL, MK_F32, 5, 4096), UNSUPPORTED, "logits.shape[1] is 4096");
  ROUTER_REFUSES(r.top_groups = 2, INVALID, "groups is 0");
  ROUTER_REFUSES(r.groups = 7, INVALID, "groups is 7");
  ROUTER_REFUSES((r.groups = 32, r.top_groups = 1), INVALID, "top_groups is 1");
  ROUTER_REFUSES(r.scoring = 3, INVALID, "scoring is 3");
  ROUTER_REFUSES(r.bias = mk_tensor1(NULL, MK_F32, 3), INVALID, "bias.shape[0] is 3");
  ROUTER_REFUSES(r.experts = mk_tensor2_strided(NULL, MK_I32, 5, C, 9, 1), UNSUPPORTED, "experts.stride[0] is 9");
}

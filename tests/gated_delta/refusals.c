// What plans accept, and how they refuse the rest. None of this needs a GPU.
#include <math.h>

#include "rule.h"
#include "support/refusal.h"

static mk_gated_delta_desc usual_rule(void) {
  mk_gated_delta_desc d = mk_gated_delta_desc_init();
  d.q = d.k = mk_tensor4(NULL, MK_BF16, 2, 100, 2, 128);
  d.v = mk_tensor4(NULL, MK_BF16, 2, 100, 4, 256);
  d.g = d.beta = mk_tensor3(NULL, MK_F32, 2, 100, 4);
  return d;
}

// The usual call, after `change`, is refused with this status and text.
#define REFUSED(status, text, ...)                                                                                     \
  do {                                                                                                                 \
    mk_gated_delta_desc d = usual_rule();                                                                              \
    __VA_ARGS__;                                                                                                       \
    EXPECT_REFUSAL(mk_gated_delta_plan(&device, &d, &plan), MK_ERROR_##status, text);                                  \
  } while (0)

Test(gated_delta, the_rule_is_refused_by_name) {
  const mk_device device = mk_device_init(90);
  const mk_tensor pool = mk_tensor4(NULL, MK_F32, 9, 4, 128, 256), slots = mk_tensor1(NULL, MK_I32, 2);
  mk_plan plan = mk_plan_init();
  REFUSED(UNSUPPORTED, "q.dtype is f32", d.q.dtype = MK_F32);
  REFUSED(UNSUPPORTED, "q.shape[3] is 96", d.q.shape[3] = d.k.shape[3] = 96);
  REFUSED(UNSUPPORTED, "v.shape[3] is 96", d.v.shape[3] = 96);
  REFUSED(UNSUPPORTED, "v.stride[3] is 2", d.v.stride[3] = 2);
  REFUSED(UNSUPPORTED, "family is tcgen05", d.family = MK_FAMILY_TCGEN05);
  REFUSED(UNSUPPORTED, "only decode", d.final_state = pool, d.final_slots = mk_tensor2(NULL, MK_I32, 2, 3));
  REFUSED(INVALID, "k.dtype is absent", d.k = (mk_tensor){0});
  REFUSED(INVALID, "v.shape[2] is 3", d.v.shape[2] = 3);
  REFUSED(INVALID, "g.shape[3] is 64", d.g = mk_tensor4(NULL, MK_F32, 2, 100, 4, 64));
  REFUSED(INVALID, "beta.shape[2] is 2", d.beta.shape[2] = 2);
  REFUSED(INVALID, "q.rank is 4", d.cu_seqlens = slots);
  REFUSED(INVALID, "state.shape[0] is 9", d.state = pool);
  REFUSED(INVALID, "slots is given without state", d.slots = slots);
  REFUSED(INVALID, "final_slots is given without final_state", d.final_slots = slots);
  REFUSED(INVALID, "dt_bias is given without a_log", d.dt_bias = mk_tensor1(NULL, MK_F32, 4));
  REFUSED(INVALID, "lower_bound is given without a_log", d.lower_bound = -5);
  REFUSED(INVALID, "beta_limit is -1", d.beta_limit = -1);
  REFUSED(INVALID, "scale is inf", d.scale = INFINITY);
  REFUSED(INVALID, "overlap", d.out = d.v, d.out.stride[1] = 0);
  REFUSED(NOT_IN_BUNDLE, "head_dim = 128, dtype = \"f16\", form = \"forward\"",
          d.q.dtype = d.k.dtype = d.v.dtype = MK_F16);

  mk_gated_delta_desc forward = usual_rule();
  mk_gated_delta_backward_desc backward = mk_gated_delta_backward_desc_init();
  EXPECT_REFUSAL(mk_gated_delta_backward_plan(&device, &backward, &plan), MK_ERROR_INVALID, "desc.forward is NULL");
  backward.forward = &forward;
  EXPECT_REFUSAL(mk_gated_delta_backward_plan(&device, &backward, &plan), MK_ERROR_INVALID, "dout.dtype is absent");
  forward.state = pool, forward.slots = slots;
  EXPECT_REFUSAL(mk_gated_delta_backward_plan(&device, &backward, &plan), MK_ERROR_UNSUPPORTED, "take no slots");
}

Test(gated_delta, the_convolution_is_refused_by_name) {
  const mk_device device = mk_device_init(90);
  mk_plan plan = mk_plan_init();
  mk_causal_conv_desc d = mk_causal_conv_desc_init();
  d.x = mk_tensor3(NULL, MK_BF16, 2, 9, 16), d.weight = mk_tensor2(NULL, MK_F32, 16, 5);
  EXPECT_REFUSAL(mk_causal_conv_plan(&device, &d, &plan), MK_ERROR_UNSUPPORTED, "weight.shape[1] is 5");
  d.weight.shape[1] = 4, d.state = mk_tensor3(NULL, MK_BF16, 2, 16, 2);
  EXPECT_REFUSAL(mk_causal_conv_plan(&device, &d, &plan), MK_ERROR_INVALID, "4 taps need 3");
  d.x.shape[2] = 12;
  EXPECT_REFUSAL(mk_causal_conv_plan(&device, &d, &plan), MK_ERROR_UNSUPPORTED, "x.shape[2] is 12");
}

Test(gated_delta, each_gpu_gets_its_family) {
  require_all_kernels();
  const mk_gated_delta_desc d = usual_rule();
  for (int capability = 86; capability <= 90; capability += 4) {
    const mk_device device = mk_device_init(capability);
    mk_plan plan = mk_plan_init();
    cr_assert_eq(mk_gated_delta_plan(&device, &d, &plan), MK_OK);
    cr_expect(strstr(plan.kernel, capability == 90 ? "forward_d128_bf16_wgmma" : "forward_d128_bf16_mma"));
    cr_expect(plan.outputs[1].shape[0] == 2 && plan.outputs[1].shape[2] == 128 && plan.outputs[1].shape[3] == 256);
    cr_assert_eq(mk_gated_delta_decode_plan(&device, &d, &plan), MK_OK);
    cr_expect_eq(plan.workspace_bytes, 0);
  }
}

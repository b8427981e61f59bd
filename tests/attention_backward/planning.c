// Planning needs no device: what it refuses, what it chooses, and how much workspace it asks for.
#include <string.h>

#include "dispatch/calls.h"

typedef struct {
  mk_attention_desc forward;
  mk_attention_backward_desc desc;
} call;

// 2 sequences, 8 heads over 2, in bf16 and with no data.
static call call_of(int64_t tokens, int head_dim) {
  call c = {mk_attention_desc_init(), mk_attention_backward_desc_init()};
  c.forward.q = c.forward.out = c.desc.dout = c.desc.dq = mk_tensor4(NULL, MK_BF16, 2, tokens, 8, head_dim);
  c.forward.k = c.forward.v = c.desc.dk = c.desc.dv = mk_tensor4(NULL, MK_BF16, 2, tokens, 2, head_dim);
  c.forward.lse = mk_tensor3(NULL, MK_F32, 2, 8, tokens);
  return c;
}

static mk_status plan_for(int compute_capability, call *c, mk_plan *plan) {
  mk_device device = mk_device_init(compute_capability);
  *plan = mk_plan_init();
  c->desc.forward = &c->forward;
  return mk_attention_backward_plan(&device, &c->desc, plan);
}

static mk_plan plan_of(int compute_capability, call c) {
  require_all_kernels();
  mk_plan plan;
  cr_assert_eq(plan_for(compute_capability, &c, &plan), MK_OK, "%s", mk_last_error());
  return plan;
}

// Applies `change` to a fresh `c`.
#define REFUSED(change, status, text)                                                                                  \
  do {                                                                                                                 \
    call c = call_of(1000, 128);                                                                                       \
    mk_plan plan;                                                                                                      \
    change;                                                                                                            \
    EXPECT_REFUSAL(plan_for(90, &c, &plan), status, text);                                                             \
  } while (0)

Test(planning, refuses_wrong_tensors) {
  REFUSED(c.desc.dout.shape[1] = 999, MK_ERROR_INVALID, "dout.shape[1] is 999; it must be 1000");
  REFUSED(c.desc.dout.dtype = MK_F16, MK_ERROR_UNSUPPORTED, "dout.dtype is f16");
  REFUSED(c.desc.dout.stride[3] = 0, MK_ERROR_UNSUPPORTED, "dout.stride[3] is 0");
  REFUSED(c.desc.dq.stride[1] = 1028, MK_ERROR_UNSUPPORTED, "dq.stride[1] is 1028");
  REFUSED(c.desc.dq.stride[2] = 0, MK_ERROR_INVALID, "dq.stride[2] is 0");
  REFUSED(c.desc.dk = c.desc.dq, MK_ERROR_INVALID, "dk.shape[2] is 8; it must be 2");
  REFUSED(c.desc.dv.dtype = MK_F32, MK_ERROR_UNSUPPORTED, "dv.dtype is f32");
  REFUSED(c.desc.dlse = mk_tensor3(NULL, MK_F32, 2, 1000, 8), MK_ERROR_INVALID, "dlse.shape[1] is 1000");
  REFUSED(c.forward.lse.shape[2] = 7, MK_ERROR_INVALID, "lse.shape[2] is 7");
  REFUSED(c.desc.dsinks = mk_tensor1(NULL, MK_F32, 8), MK_ERROR_INVALID, "forward has no sinks");
  REFUSED(c.desc.dsinks = c.forward.sinks = mk_tensor1(NULL, MK_F32, 1), MK_ERROR_INVALID, "dsinks.shape[0] is 1");
}

Test(planning, refuses_what_backward_lacks_by_name) {
  mk_tensor two = mk_tensor1(NULL, MK_I32, 2), table = mk_tensor2(NULL, MK_I32, 2, 1);
  REFUSED(c.forward.fold = true, MK_ERROR_UNSUPPORTED, "takes no fold");
  REFUSED(c.forward.batch_idx = two, MK_ERROR_UNSUPPORTED, "batch_idx");
  REFUSED((c.forward.page_table = table, c.forward.seqlens_k = two), MK_ERROR_UNSUPPORTED, "page_table");
  REFUSED(c.forward.alibi_slopes = mk_tensor1(NULL, MK_F32, 8), MK_ERROR_NOT_IN_BUNDLE, "\"bf16\", alibi = true, arch");
  REFUSED((c.forward.mask = mk_tensor4(NULL, MK_F32, 1, 1, 1, 1000), c.forward.softcap = 30), MK_ERROR_NOT_IN_BUNDLE,
          "softcap = true, mask = true");
  REFUSED(c.forward.k.dtype = c.forward.v.dtype = MK_E4M3, MK_ERROR_UNSUPPORTED, "e4m3");
  REFUSED(c = call_of(1000, 520), MK_ERROR_UNSUPPORTED, "at most 512");
  REFUSED(c.desc.reserved[6] = true, MK_ERROR_UNSUPPORTED, "does not know");
  REFUSED(c.forward.softcap = 30, MK_ERROR_NOT_IN_BUNDLE,
          "{ op = \"attention_backward\", head_dim = 128, dtype = \"bf16\", softcap = true, arch = \"sm_90a\" }");
}

typedef struct {
  mk_pattern_argument arguments[4], gradients[2];
} twin_arrays;

static void ask_for_dslopes(call *c, twin_arrays *t) {
  *c = call_of(1000, 64);
  *t = (twin_arrays){{{.name = "slopes", .tensor = mk_tensor2(NULL, MK_F32, 2, 8)},
                      {.name = "mask", .tensor = mk_tensor4(NULL, MK_F32, 1, 1, 1, 1000)},
                      {.name = "cap", .scalar = 2},
                      {.name = "top_left"}},
                     {{0}}};
  t->gradients[0] = t->gradients[1] = t->arguments[0];
  c->forward.pattern = "twin";
  c->forward.pattern_arguments = t->arguments, c->forward.pattern_argument_count = 4;
  c->desc.pattern_gradients = t->gradients, c->desc.pattern_gradient_count = 1;
}

#define GRADIENT_REFUSED(change, status, text) REFUSED((ask_for_dslopes(&c, &t), change), status, text)

Test(planning, refuses_wrong_gradients_of_a_pattern) {
  require_all_kernels();
  twin_arrays t;
  GRADIENT_REFUSED(c.desc.deterministic = true, MK_ERROR_UNSUPPORTED, "does not go with deterministic");
  GRADIENT_REFUSED(c.desc.pattern_gradients = NULL, MK_ERROR_INVALID, "pattern_gradients is NULL");
  GRADIENT_REFUSED(c.desc.pattern_gradient_count = 2, MK_ERROR_INVALID, "has slopes twice");
  GRADIENT_REFUSED(c.desc.pattern_gradient_count = 7, MK_ERROR_INVALID, "at most 6");
  GRADIENT_REFUSED((c.forward.pattern = NULL, c.forward.pattern_argument_count = 0), MK_ERROR_INVALID, "no pattern");
  GRADIENT_REFUSED(t.gradients[0].name = NULL, MK_ERROR_INVALID, "pattern_gradients[0].name is NULL");
  GRADIENT_REFUSED(t.gradients[0].name = "cap", MK_ERROR_INVALID, "has no cap among its gradients");
  GRADIENT_REFUSED(t.gradients[0].tensor = (mk_tensor){0}, MK_ERROR_INVALID, "has no tensor");
  GRADIENT_REFUSED(t.gradients[0].tensor.dtype = MK_BF16, MK_ERROR_UNSUPPORTED, "dslopes.dtype is bf16");
  GRADIENT_REFUSED(t.gradients[0].tensor.shape[1] = 4, MK_ERROR_INVALID, "dslopes.shape[1] is 4");
  GRADIENT_REFUSED(t.gradients[0].tensor.stride[0] = 0, MK_ERROR_INVALID, "dslopes.stride[0] is 0");
}

Test(planning, needs_the_forward_call) {
  mk_device device = mk_device_init(90);
  mk_plan plan = mk_plan_init();
  mk_attention_backward_desc desc = mk_attention_backward_desc_init();
  EXPECT_REFUSAL(mk_attention_backward_plan(&device, &desc, &plan), MK_ERROR_INVALID, "forward is NULL");
}

Test(planning, gives_the_shapes_of_absent_gradients) {
  call c = call_of(1000, 128);
  c.desc = mk_attention_backward_desc_init();
  c.forward.out = c.forward.lse = (mk_tensor){0};
  cr_expect_eq(plan_of(90, c).output_count, 3);
  c.forward.sinks = mk_tensor1(NULL, MK_F32, 1);
  mk_plan plan = plan_of(90, c);
  mk_tensor wanted[] = {c.forward.q, c.forward.k, c.forward.v, mk_tensor1(NULL, MK_F32, 8)};
  cr_assert_eq(plan.output_count, 4);
  for (int i = 0; i < 4; i++) cr_expect_arr_eq(&plan.outputs[i], &wanted[i], sizeof(mk_tensor), "output %d", i);
}

Test(planning, chooses_by_device_and_head_dim) {
  const struct {
    int compute_capability, head_dim;
    const char *dim, *suffix;
  } choices[] = {
      {90, 128, "_d128_", "_wgmma_sm90a"}, {90, 72, "_d80_", "_wgmma_sm90a"}, {90, 136, "_d256_", "_wgmma_"},
      {80, 128, "_d128_", "_mma_sm80"},    {86, 256, "_d256_", "_portable"},  {120, 32, "_d64_", "_portable"},
      {100, 72, "_d128_", "_tcgen05_"},    {100, 136, "_d256_", "_portable"}, {103, 128, "_d128_", "_portable"}};
  for (size_t i = 0; i < sizeof choices / sizeof *choices; i++) {
    const char *kernel = plan_of(choices[i].compute_capability, call_of(1000, choices[i].head_dim)).kernel;
    cr_expect(strstr(kernel, choices[i].dim) && strstr(kernel, choices[i].suffix), "choice %zu is %s", i, kernel);
  }
}

// It never needs much more than the three gradients would in f32, deterministic or not.
Test(planning, workspace_grows_linearly_with_tokens) {
  for (int64_t tokens = 1024; tokens <= 1 << 24; tokens *= 2) {
    call c = call_of(tokens, 128);
    double gradient_bytes = 2.0 * (double)tokens * (8 + 2 + 2) * 128 * sizeof(float);
    c.desc.deterministic = tokens % 3 == 1;
    cr_expect_lt((double)plan_of(90, c).workspace_bytes, 1.02 * gradient_bytes);
    cr_expect_lt((double)plan_of(86, c).workspace_bytes, 1.02 * gradient_bytes);
  }
}

Test(planning, a_launch_needs_what_a_plan_does_not) {
  require_all_kernels();
  mk_context *context = test_context();
  static _Alignas(256) char never_touched[256];
  call c = call_of(1000, 128);
  mk_tensor *tensors[] = {&c.forward.q, &c.forward.k, &c.forward.v, &c.forward.out, &c.forward.lse,
                          &c.desc.dout, &c.desc.dq,   &c.desc.dk,   &c.desc.dv};
  for (size_t i = 0; i < sizeof tensors / sizeof(mk_tensor *); i++) tensors[i]->data = never_touched;
  c.desc.forward = &c.forward;
  EXPECT_REFUSAL(mk_attention_backward(context, &c.desc, never_touched, 256, NULL), MK_ERROR_WORKSPACE,
                 "has 256 bytes");
  c.desc.dv.data = never_touched + 8;
  EXPECT_REFUSAL(mk_attention_backward(context, &c.desc, NULL, 0, NULL), MK_ERROR_INVALID, "dv.data");
  c.forward.lse = (mk_tensor){0};
  EXPECT_REFUSAL(mk_attention_backward(context, &c.desc, NULL, 0, NULL), MK_ERROR_INVALID, "lse is absent");
}

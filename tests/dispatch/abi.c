// What other languages bind by hand must never change, and structs must be able to grow.
#include <stddef.h>

#include "calls.h"
#include "support/random.h"

Test(abi, enum_values_are_fixed) {
  const int statuses[] = {MK_OK,
                          MK_ERROR_INVALID,
                          MK_ERROR_UNSUPPORTED,
                          MK_ERROR_NOT_IN_BUNDLE,
                          MK_ERROR_WORKSPACE,
                          MK_ERROR_NO_DRIVER,
                          MK_ERROR_CUDA};
  const int dtypes[] = {MK_NONE, MK_F32, MK_F16, MK_BF16, MK_E4M3, MK_I32};
  const int families[] = {MK_FAMILY_ANY, MK_FAMILY_MMA, MK_FAMILY_WGMMA, MK_FAMILY_TCGEN05};
  for (int i = 0; i < COUNT_OF(statuses); i++) cr_expect_eq(statuses[i], i);
  for (int i = 0; i < COUNT_OF(dtypes); i++) cr_expect_eq(dtypes[i], i);
  for (int i = 0; i < COUNT_OF(families); i++) cr_expect_eq(families[i], i);
  cr_expect_eq(mk_abi_version(), 1);
}

Test(abi, fields_keep_their_offsets) {
  cr_expect(sizeof(mk_tensor) == 96 && offsetof(mk_tensor, shape) == 16 && offsetof(mk_tensor, stride) == 56);
  cr_expect(offsetof(mk_device, compute_capability) == 4 && offsetof(mk_device, families_left_out) == 20);
  cr_expect(offsetof(mk_plan, workspace_bytes) == 24 && offsetof(mk_plan, outputs) == 48);
  cr_expect(offsetof(mk_plan, missing) == 624);
  cr_expect(offsetof(mk_options, sm_margin) == 4 && offsetof(mk_options, no_dependent_launch) == 9);
  cr_expect(offsetof(mk_kernel_info, family) == 40 && offsetof(mk_kernel_info, shared_bytes) == 48);
  cr_expect(offsetof(mk_attention_desc, q) == 16 && offsetof(mk_attention_desc, cu_seqlens_q) == 496);
  cr_expect(offsetof(mk_attention_desc, scale) == 1648 && offsetof(mk_attention_desc, has_scale) == 1668);
}

Test(abi, names_exist_for_any_value) {
  for (int a = MK_OK; a <= MK_ERROR_CUDA; a++)
    for (int b = -1; b < a; b++) cr_expect_str_neq(mk_status_name((mk_status)a), mk_status_name((mk_status)b));
  cr_expect_str_eq(mk_dtype_name((mk_dtype)-1), "unknown");
  cr_expect_eq(mk_dtype_bytes((mk_dtype)99), 0);
  cr_expect(!mk_kernel_at(-1) && !mk_kernel_at(mk_kernel_count()));
}

// The copy is exactly as long as it claims, so that the sanitizer sees any read past it.
Test(abi, an_older_callers_shorter_descriptor_gets_the_defaults) {
  mk_attention_desc d = dense_call(128);
  d.size = offsetof(mk_attention_desc, scale);
  void *shorter = memcpy(malloc(d.size), &d, d.size);
  cr_expect_eq(plan_on(90, shorter, NULL), MK_OK, "%s", mk_last_error());
  free(shorter);
  d.softcap = -1;
  cr_expect_eq(plan_on(90, &d, NULL), MK_OK, "a field past the size was read");
}

Test(abi, a_newer_callers_fields_must_be_zero) {
  struct {
    mk_attention_desc known;
    char added[24];
  } newer = {dense_call(128), {0}};
  newer.known.size = sizeof newer;
  cr_expect_eq(plan_on(90, &newer.known, NULL), MK_OK, "%s", mk_last_error());
  newer.added[23] = 1;
  EXPECT_REFUSAL(plan_on(90, &newer.known, NULL), MK_ERROR_UNSUPPORTED, "older bundle");
}

Test(abi, a_plan_is_filled_as_far_as_its_size) {
  mk_attention_desc d = dense_call(128);
  struct {
    mk_plan known;
    int64_t added;
  } plan;
  memset(&plan, 0xff, sizeof plan);
  plan.known.size = offsetof(mk_plan, outputs);
  cr_assert_eq(plan_on(90, &d, &plan.known), MK_OK);
  cr_expect(plan.known.size == offsetof(mk_plan, outputs) && plan.known.data_alignment == 16);
  cr_expect_eq(plan.known.outputs[0].rank, -1);

  plan.known.size = sizeof plan;
  cr_assert_eq(plan_on(90, &d, &plan.known), MK_OK);
  cr_expect(plan.known.size == sizeof plan && plan.known.outputs[0].rank == 4 && plan.added == 0);
}

Test(abi, a_struct_that_was_never_initialised_is_refused) {
  mk_attention_desc d = dense_call(128), blank = {0};
  mk_device device = {0};
  mk_plan plan = {0};
  EXPECT_REFUSAL(plan_on(90, &blank, NULL), MK_ERROR_INVALID, "desc.size is 0");
  EXPECT_REFUSAL(plan_on(90, &d, &plan), MK_ERROR_INVALID, "plan.size is 0");
  EXPECT_REFUSAL(mk_attention_forward_plan(&device, &d, &plan), MK_ERROR_INVALID, "device.size is 0");
  device.size = sizeof device;
  EXPECT_REFUSAL(mk_attention_forward_plan(&device, &d, &plan), MK_ERROR_INVALID, "device.sm_count is 0");
}

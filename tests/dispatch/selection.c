// Which kernel a call gets on which device, and what the plan says. None of it needs a GPU.
#include "calls.h"
#include "support/random.h"

static void expect_choice(const mk_kernel_info *info, mk_family family, const char *arch, int head_dim) {
  cr_expect(info->family == family && strcmp(info->arch, arch) == 0 && kernel_trait(info, "head_dim", 0) == head_dim,
            "expected the %s kernel for head dim %d, but got %s", arch, head_dim, info->name);
}

Test(selection, hopper_gets_wgmma_and_every_other_gpu_mma) {
  static const int others[] = {80, 86, 87, 89, 100, 103, 120, 121, 130};
  mk_attention_desc d = dense_call(128);
  expect_choice(chosen_on(mk_device_init(90), &d), MK_FAMILY_WGMMA, "sm_90a", 128);
  for (int i = 0; i < COUNT_OF(others); i++)
    expect_choice(chosen_on(mk_device_init(others[i]), &d), MK_FAMILY_MMA, "portable", 128);
  EXPECT_REFUSAL(plan_on(75, &d, NULL), MK_ERROR_UNSUPPORTED, "compute_capability is 75");
}

Test(selection, a_head_dim_runs_on_the_next_larger_kernel) {
  for (int head_dim = 8; head_dim <= 128; head_dim += 8) {
    mk_attention_desc d = dense_call(head_dim);
    expect_choice(chosen_on(mk_device_init(90), &d), MK_FAMILY_WGMMA, "sm_90a", head_dim <= 64 ? 64 : 128);
    expect_choice(chosen_on(mk_device_init(89), &d), MK_FAMILY_MMA, "portable", head_dim <= 64 ? 64 : 128);
  }
}

Test(selection, tiles_must_fit_the_shared_memory) {
  mk_attention_desc d = dense_call(256);
  expect_choice(chosen_on(mk_device_init(80), &d), MK_FAMILY_MMA, "sm_80", 256);
  expect_choice(chosen_on(mk_device_init(90), &d), MK_FAMILY_MMA, "sm_80", 256);
  EXPECT_REFUSAL(plan_on(86, &d, NULL), MK_ERROR_NOT_IN_BUNDLE, "sm_86");
}

Test(selection, a_missing_kernel_comes_with_its_manifest_line) {
  mk_attention_desc d = dense_call(192);
  d.q.dtype = d.k.dtype = d.v.dtype = d.out.dtype = MK_F16;
  EXPECT_REFUSAL(plan_on(90, &d, NULL), MK_ERROR_NOT_IN_BUNDLE,
                 "{ op = \"attention_forward\", head_dim = 192, dtype = \"f16\", arch = \"sm_90a\" }");
  EXPECT_REFUSAL(plan_on(120, &d, NULL), MK_ERROR_NOT_IN_BUNDLE, "arch = \"portable\" }");
  d.family = MK_FAMILY_MMA;
  EXPECT_REFUSAL(plan_on(90, &d, NULL), MK_ERROR_NOT_IN_BUNDLE, "family = \"mma\"");
}

Test(selection, a_family_can_be_forced) {
  mk_attention_desc d = dense_call(128);
  d.family = MK_FAMILY_MMA;
  expect_choice(chosen_on(mk_device_init(90), &d), MK_FAMILY_MMA, "portable", 128);
  d.family = MK_FAMILY_WGMMA;
  expect_choice(chosen_on(mk_device_init(90), &d), MK_FAMILY_WGMMA, "sm_90a", 128);
  EXPECT_REFUSAL(plan_on(100, &d, NULL), MK_ERROR_UNSUPPORTED, "needs sm_90");
  d.family = MK_FAMILY_TCGEN05;
  EXPECT_REFUSAL(plan_on(103, &d, NULL), MK_ERROR_UNSUPPORTED, "needs sm_100");
  EXPECT_REFUSAL(plan_on(100, &d, NULL), MK_ERROR_NOT_IN_BUNDLE, "arch = \"sm_100a\", family = \"tcgen05\" }");
}

Test(selection, a_kernel_can_be_forced_only_where_it_fits) {
  for (int index = 0; index < mk_kernel_count(); index++) {
    const mk_kernel_info *info = mk_kernel_at(index);
    mk_attention_desc d = dense_call(72);
    d.kernel = info->name;
    if (kernel_trait(info, "head_dim", 0) >= 72 && kernel_dtype(info, "dtype", MK_NONE) == MK_BF16)
      cr_expect_eq(chosen_on(mk_device_init(90), &d), info, "%s", info->name);
    else
      EXPECT_REFUSAL(plan_on(90, &d, NULL), MK_ERROR_NOT_IN_BUNDLE, info->name);
  }
}

Test(selection, a_family_that_the_compiler_left_out_is_passed_over_and_named) {
  mk_attention_desc d = dense_call(128);
  mk_device device = mk_device_init(90);
  mk_plan plan = mk_plan_init();
  const char *best = chosen_on(device, &d)->name;
  cr_assert_eq(mk_attention_forward_plan(&device, &d, &plan), MK_OK);
  cr_expect_null(plan.left_out);

  device.families_left_out = 1u << MK_FAMILY_WGMMA;
  expect_choice(chosen_on(device, &d), MK_FAMILY_MMA, "portable", 128);
  cr_assert_eq(mk_attention_forward_plan(&device, &d, &plan), MK_OK);
  cr_expect_str_eq(plan.left_out, best);

  d.q.dtype = d.k.dtype = d.v.dtype = d.out.dtype = MK_F16;
  EXPECT_REFUSAL(mk_attention_forward_plan(&device, &d, &plan), MK_ERROR_NOT_IN_BUNDLE,
                 "-gencode arch=compute_90a,code=sm_90a");
}

static void expect_same_tensor(mk_tensor got, mk_tensor wanted) { cr_expect_arr_eq(&got, &wanted, sizeof got); }

Test(selection, the_plan_gives_the_outputs_shapes) {
  mk_attention_desc dense = dense_call(80), packed = packed_call(64);
  mk_plan plan = mk_plan_init();
  dense.out = packed.out = (mk_tensor){0};
  cr_assert_eq(plan_on(90, &dense, &plan), MK_OK);
  cr_expect(plan.output_count == 2 && plan.data_alignment == 16 && plan.workspace_alignment == 256);
  expect_same_tensor(plan.outputs[0], mk_tensor4(NULL, MK_BF16, 2, 1000, 8, 80));
  expect_same_tensor(plan.outputs[1], mk_tensor3(NULL, MK_F32, 2, 8, 1000));
  cr_assert_eq(plan_on(90, &packed, &plan), MK_OK);
  expect_same_tensor(plan.outputs[0], mk_tensor3(NULL, MK_BF16, 500, 8, 64));
  expect_same_tensor(plan.outputs[1], mk_tensor2(NULL, MK_F32, 8, 500));
}

Test(selection, the_plan_does_not_depend_on_pointers_or_outputs) {
  mk_attention_desc d = packed_call(128);
  mk_plan before = mk_plan_init(), after = mk_plan_init();
  d.out = (mk_tensor){0};
  cr_assert_eq(plan_on(90, &d, &before), MK_OK);
  d.out = before.outputs[0];
  d.lse = before.outputs[1];
  d.q.data = d.k.data = d.cu_seqlens_q.data = (void *)1;
  cr_assert_eq(plan_on(90, &d, &after), MK_OK);
  cr_expect_arr_eq(&before, &after, sizeof before);
}

// Calls whose plan and launch could easily disagree.
#include <stdio.h>
#include <stdlib.h>

#include "operations.h"
#include "support/gpu.h"
#include "support/refusal.h"

static call decoding(int queries, int heads, int kv_heads, int keys, int head_dim) {
  call c = {.attention = mk_attention_desc_init(), .decode = mk_attention_decode_desc_init()};
  c.attention.q = c.attention.out = mk_tensor4(NULL, MK_BF16, 1, queries, heads, head_dim);
  c.attention.k = c.attention.v = mk_tensor4(NULL, MK_BF16, 1, keys, kv_heads, head_dim);
  return c;
}

static mk_status plan_on_hopper(int op, call *c, mk_plan *plan) {
  const mk_device device = mk_device_init(90);
  return operations[op].plan(&device, c, plan);
}

// Version 0.1 planned less for this call without pointers than with them.
Test(plans, small_pages_run_in_the_workspace_that_the_first_release_planned) {
  enum { PAGES = 6781, FIRST_RELEASE_BYTES = 70144 };
  setenv("MOONKILN_EMULATE_SMS", "132", 1);
  mk_context *context = test_context();
  if (mk_device_of(context)->sm_count != 132) cr_skip_test("the figure is for 132 SMs");
  case_begin("small pages");
  call c = decoding(1, 3, 3, 0, 64);
  mk_plan without = mk_plan_init(), with = mk_plan_init();
  c.attention.k = c.attention.v = mk_tensor4(NULL, MK_BF16, PAGES, 1, 3, 64);
  c.attention.page_table = mk_tensor2(NULL, MK_I32, 1, PAGES);
  c.attention.seqlens_k = mk_tensor1(NULL, MK_I32, 1);
  cr_assert_eq(plan_on_hopper(DECODE, &c, &without), MK_OK);
  call_allocate(&c);
  cr_assert_eq(plan_on_hopper(DECODE, &c, &with), MK_OK);
  cr_expect_eq(without.workspace_bytes, with.workspace_bytes);

  void *workspace = gpu_alloc(FIRST_RELEASE_BYTES);
  gpu_upload(c.attention.seqlens_k.data, &(int32_t){PAGES}, sizeof(int32_t));
  EXPECT_OK(operations[DECODE].launch(context, &c, workspace, FIRST_RELEASE_BYTES, NULL));
  gpu_finish();
  char asked[64];
  snprintf(asked, sizeof asked, "the plan asks for %zu", with.workspace_bytes);
  EXPECT_REFUSAL(operations[DECODE].launch(context, &c, workspace, 256, NULL), MK_ERROR_WORKSPACE, asked);
}

Test(plans, values_apart_from_wide_keys_are_refused_by_the_plan_too) {
  call c = decoding(1, 16, 1, 100, 576);
  mk_plan plan = mk_plan_init();
  c.attention.out = mk_tensor4(NULL, MK_BF16, 1, 1, 16, 512);
  c.attention.v.shape[3] = 512;
  cr_expect_eq(plan_on_hopper(DECODE, &c, &plan), MK_OK, "%s", mk_last_error());
  c.attention.v = mk_tensor4(NULL, MK_BF16, 1, 100, 1, 512);
  EXPECT_REFUSAL(plan_on_hopper(DECODE, &c, &plan), MK_ERROR_UNSUPPORTED, "first columns");
  call_point(&c);
  EXPECT_REFUSAL(operations[DECODE].launch(test_context(), &c, NULL, 0, NULL), MK_ERROR_UNSUPPORTED, "first columns");
}

Test(plans, data_in_an_absent_tensor_is_refused_by_the_launch) {
  call c = decoding(1, 1, 1, 1, 64);
  call_point(&c);
  c.attention.mask.data = c.attention.q.data;
  EXPECT_REFUSAL(operations[FORWARD].launch(test_context(), &c, NULL, 0, NULL), MK_ERROR_INVALID,
                 "mask.dtype is absent");
}

Test(plans, the_bound_is_near_what_the_hungriest_smaller_call_takes) {
  const mk_device device = mk_device_init(90);
  call largest = decoding(512, 32, 8, 8192, 128);
  size_t bound = 0, most = 0;
  cr_assert_eq(operations[DECODE].bound(&device, &largest, &bound), MK_OK);
  for (int queries = 1; queries <= 512; queries++) {
    call c = decoding(queries, 32, 8, 8192, 128);
    mk_plan plan = mk_plan_init();
    cr_assert_eq(plan_on_hopper(DECODE, &c, &plan), MK_OK);
    if (plan.workspace_bytes > most) most = plan.workspace_bytes;
  }
  cr_expect(most <= bound && bound <= most + most / 8, "the most is %zu, and the bound %zu", most, bound);
  EXPECT_REFUSAL(operations[DECODE].bound(&device, &largest, NULL), MK_ERROR_INVALID, "bytes is NULL");
}

// Changes the dtype of each tensor of accepted calls in turn.
Test(plans, another_precision_is_unsupported_and_another_kind_of_number_invalid) {
  const mk_device device = mk_device_init(90);
  rng r = rng_named("dtypes");
  int unsupported = 0;
  for (int round = 0; round < 40 * OPERATION_COUNT; round++) {
    const operation *op = &operations[round % OPERATION_COUNT];
    call c = {0};
    mk_tensor *list[MOST_TENSORS];
    mk_plan plan = mk_plan_init();
    op->draw(&c, &r, (sizes){2, 8, 64});
    if (op->plan(&device, &c, &plan) != MK_OK) continue;
    for (int i = tensors_of(&c, list) - 1; i >= 0; i--) {
      const mk_dtype drawn = list[i]->dtype;
      for (mk_dtype other = MK_F32; drawn && other <= MK_I32; other++) {
        list[i]->dtype = other;
        const mk_status status = op->plan(&device, &c, &plan);
        const bool is_another_kind = drawn == MK_U8 || (drawn == MK_I32) != (other == MK_I32);
        cr_expect_eq(status == MK_ERROR_INVALID, is_another_kind, "%s: %s: %s", op->name, mk_status_name(status),
                     mk_last_error());
        unsupported += status == MK_ERROR_UNSUPPORTED;
      }
      list[i]->dtype = drawn;
    }
  }
  cr_expect_gt(unsupported, 1000);
}

// What a context asks of the driver. This file has an implementation of its own, so that it can listen in.
#define MOONKILN_IMPLEMENTATION
#define MOONKILN_STATIC
#ifndef MOONKILN_SEPARATE_KERNELS
#define MOONKILN_SEPARATE_KERNELS
#endif
#define MKI_TOOLKIT_VERSION toolkit_version
static int toolkit_version;

#include "operations.h"
#include "support/gpu.h"
#include "support/refusal.h"

static struct {
  int launches, overlapping, functions;
  unsigned blocks;
  mk_stream stream;
} heard;

static int hear_launch(const mki_cu_launch *launch, void *kernel, void **params, void **extra) {
  (void)kernel, (void)params, (void)extra;
  heard.launches++;
  heard.blocks = launch->grid[0];
  heard.stream = launch->stream;
  for (uint32_t i = 0; i < launch->attribute_count; i++)
    heard.overlapping += launch->attributes[i].id == MKI_CU_LAUNCH_OVERLAP;
  return 0;
}

static int hear_function(void **function, void *kernel) {
  *function = kernel;
  heard.functions++;
  return 0;
}

static mk_context *listening_context(mk_options options) {
  mk_context *context = NULL;
  gpu_open();
  options.size = sizeof options;
  cr_assert_eq(mk_create_with_options(&context, 0, &options), MK_OK, "%s", mk_last_error());
  context->driver.LaunchKernelEx = hear_launch;
  context->driver.KernelGetFunction = hear_function;
  return context;
}

// A call of two launches, the second of them persistent. Returns its main kernel.
static const char *launch_with(mk_options options, mk_stream stream) {
  mk_context *context = listening_context(options);
  if (context->device.compute_capability != 90) cr_skip_test("needs Hopper");
  call c = {.attention = mk_attention_desc_init()};
  mk_plan plan = mk_plan_init();
  c.attention.q = c.attention.k = c.attention.v = c.attention.out = mk_tensor4(NULL, MK_BF16, 8, 4096, 8, 64);
  c.attention.causal = true;
  call_point(&c);
  memset(&heard, 0, sizeof heard);
  cr_assert_eq(mk_attention_forward_plan(mk_device_of(context), &c.attention, &plan), MK_OK);
  cr_assert_eq(mk_attention_forward(context, &c.attention, (void *)0x1000, plan.workspace_bytes, stream), MK_OK);
  mk_destroy(context);
  return plan.kernel;
}

Test(driver_calls, a_margin_leaves_sms_free) {
  launch_with((mk_options){0}, NULL);
  const unsigned all = heard.blocks;
  launch_with((mk_options){.sm_margin = 1}, NULL);
  cr_expect_eq(heard.blocks, all - 1);
}

Test(driver_calls, dependent_launch_can_be_turned_off) {
  launch_with((mk_options){0}, NULL);
  cr_expect(heard.launches > 0 && heard.overlapping == heard.launches);
  launch_with((mk_options){.no_dependent_launch = true}, NULL);
  cr_expect(heard.launches > 0 && heard.overlapping == 0);
}

Test(driver_calls, null_can_mean_the_per_thread_stream) {
  launch_with((mk_options){0}, NULL);
  cr_expect_null(heard.stream);
  launch_with((mk_options){.per_thread_stream = true}, NULL);
  cr_expect_eq(heard.stream, (void *)2);
  launch_with((mk_options){.per_thread_stream = true}, (void *)1);
  cr_expect_eq(heard.stream, (void *)1);
}

Test(driver_calls, bad_options_are_refused) {
  mk_context *context = listening_context((mk_options){0});
  mk_options options = mk_options_init();
  options.sm_margin = context->device.sm_count;
  mk_destroy(context);
  EXPECT_REFUSAL(mk_create_with_options(&context, 0, &options), MK_ERROR_INVALID, "must leave some");
  cr_expect_null(context);
  options.sm_margin = -1;
  EXPECT_REFUSAL(mk_create_with_options(&context, 0, &options), MK_ERROR_INVALID, "options.sm_margin is -1");
  options = mk_options_init();
  options.reserved[sizeof options.reserved - 1] = true;
  EXPECT_REFUSAL(mk_create_with_options(&context, 0, &options), MK_ERROR_UNSUPPORTED, "does not know");
  EXPECT_REFUSAL(mk_create_with_options(&context, 0, &(mk_options){0}), MK_ERROR_INVALID, "options.size is 0");
  EXPECT_REFUSAL(mk_create_with_options(&context, 0, NULL), MK_ERROR_INVALID, "options is NULL");
}

static int loaded_count(const mk_context *context, const char *role) {
  int count = 0;
  for (int i = 0; i < mk_kernel_count(); i++) count += context->loaded[i] && strcmp(mk_kernel_at(i)->role, role) == 0;
  return count;
}

Test(driver_calls, preloading_takes_one_kernel_with_its_helpers_or_all) {
  const char *kernel = launch_with((mk_options){0}, NULL);
  mk_context *context = listening_context((mk_options){0});
  cr_assert_eq(mk_preload(context, kernel), MK_OK, "%s", mk_last_error());
  cr_expect(loaded_count(context, "attention_forward") == 1 && loaded_count(context, "tile_table") > 0);
  cr_expect_eq(loaded_count(context, "attention_backward"), 0);
  heard.functions = 0;
  cr_assert_eq(mk_preload(context, NULL), MK_OK, "%s", mk_last_error());
  cr_expect_eq(heard.functions, mk_kernel_count());
  EXPECT_REFUSAL(mk_preload(context, "softmax"), MK_ERROR_NOT_IN_BUNDLE, "kernel is \"softmax\"");
  EXPECT_REFUSAL(mk_preload(NULL, NULL), MK_ERROR_INVALID, "context is NULL");

  context->device = mk_device_init(86);
  EXPECT_REFUSAL(mk_preload(context, kernel), MK_ERROR_NOT_IN_BUNDLE, "runs on sm_86");
  mk_destroy(context);
}

Test(driver_calls, a_driver_of_an_earlier_major_version_than_the_toolkit_is_named) {
  mk_context *context = listening_context((mk_options){0});
  int driver_version = 0;
  context->driver.DriverGetVersion(&driver_version);
  EXPECT_REFUSAL(mki_cuda_status(&context->driver, "cuKernelGetAttribute", 222), MK_ERROR_NO_DRIVER, "its PTX");
  mk_destroy(context);
  toolkit_version = driver_version / 1000 * 1000 + 990;
  cr_expect_eq(mk_create(&context, 0), MK_OK, "%s", mk_last_error());
  mk_destroy(context);
  toolkit_version = 99010;
  EXPECT_REFUSAL(mk_create(&context, 0), MK_ERROR_NO_DRIVER, "compiled with CUDA 99.1; update the driver");
  cr_expect_null(context);
}

static int encode_all_ones(void *map, int type, uint32_t rank, void *address, const uint64_t *shape,
                           const uint64_t *stride, const uint32_t *box, const uint32_t *steps, int interleave,
                           int swizzle, int promotion, int fill) {
  (void)type, (void)rank, (void)address, (void)shape, (void)stride, (void)box, (void)steps;
  (void)interleave, (void)swizzle, (void)promotion, (void)fill;
  memset(map, 0xff, sizeof(mk_tensor_map));
  return 0;
}

Test(driver_calls, a_tensor_map_loses_one_bit_on_10_x_alone) {
  static const int capabilities[] = {90, 100, 103, 110, 120};
  const mk_tensor tensor = mk_tensor4(NULL, MK_BF16, 1, 8, 1, 64);
  mk_context context = {.driver.TensorMapEncodeTiled = encode_all_ones};
  for (int i = 0; i < COUNT_OF(capabilities); i++) {
    mk_tensor_map map;
    context.device = mk_device_init(capabilities[i]);
    cr_assert_eq(mki_sequence_map(&context, &tensor, 8, &map), MK_OK);
    for (int word = 0; word < COUNT_OF(map.opaque); word++)
      cr_expect_eq(~map.opaque[word], word == 1 && capabilities[i] / 10 == 10 ? 1 << 21 : 0);
  }
}

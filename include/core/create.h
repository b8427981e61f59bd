/* Creating and destroying a context. */
#pragma once

#include "load.h"

/* The toolkit that compiled the kernels, counted as the driver counts its own version, or 0 if this file cannot tell.
 * A bundle that embeds its kernels has recorded it. */
#ifndef MKI_TOOLKIT_VERSION
#if defined(__CUDACC_VER_MAJOR__) && !defined(MOONKILN_SEPARATE_KERNELS)
#define MKI_TOOLKIT_VERSION (1000 * __CUDACC_VER_MAJOR__ + 10 * __CUDACC_VER_MINOR__)
#else
#define MKI_TOOLKIT_VERSION 0
#endif
#endif

MK_API mk_options mk_options_init(void) {
  mk_options options;
  memset(&options, 0, sizeof options);
  options.size = sizeof options;
  return options;
}

static inline mk_status mki_import_options(const mk_options *theirs, mk_options *options) {
  MKI_TRY(mki_import("options", theirs, options, sizeof *options));
  MKI_REQUIRE(options->sm_margin >= 0, "options.sm_margin is %d; it must not be negative", options->sm_margin);
  return mki_check_reserved("options", options->reserved, sizeof options->reserved);
}

/* A driver runs the machine code of any toolkit up to its own major version. Where the kernels are compiled apart, only
 * the CUDA runtime that they are linked with knows theirs. */
static inline mk_status mki_check_driver_version(const mki_driver *driver, int toolkit) {
  const mki_row *first = mki_rows();
  void *kernel = NULL;
  int version = 0;
  char compiler[32] = "a later CUDA";
  MKI_TRY(MKI_CUDA(driver, DriverGetVersion, &version));
  if (toolkit ? version / 1000 >= toolkit / 1000 : !first->find || first->find(&kernel) != MKI_CU_INSUFFICIENT_DRIVER)
    return MK_OK;
  if (toolkit) (void)snprintf(compiler, sizeof compiler, "CUDA %d.%d", toolkit / 1000, toolkit % 1000 / 10);
  return MKI_FAIL(MK_ERROR_NO_DRIVER,
                  "the NVIDIA driver supports CUDA %d.%d, but the kernels were compiled with %s; update the driver, or "
                  "compile them with CUDA %d",
                  version / 1000, version % 1000 / 10, compiler, version / 1000);
}

static inline uint32_t mki_families_left_out(const mk_context *context) {
  uint32_t seen = 0, left_out = 0;
  for (int32_t index = 0; index < mk_kernel_count(); index++) {
    const mki_row *row = &mki_rows()[index];
    const uint32_t family = 1u << row->info.family;
    void *kernel = NULL;
    if (row->image || (seen & family) || !mki_family_runs(row->info.family, &context->device)) continue;
    seen |= family;
    if (!mki_find_compiled(context, row, &kernel)) left_out |= family;
  }
  return left_out;
}

static inline mk_status mki_describe_device(mk_context *context) {
  const mki_driver *driver = &context->driver;
  const int id = context->cuda_device;
  mk_device *device = &context->device;
  int major = 0, minor = 0;
  MKI_TRY(MKI_CUDA(driver, DeviceGetAttribute, &major, MKI_CU_MAJOR, id));
  MKI_TRY(MKI_CUDA(driver, DeviceGetAttribute, &minor, MKI_CU_MINOR, id));
  *device = mk_device_init(major * 10 + minor);
  MKI_TRY(MKI_CUDA(driver, DeviceGetAttribute, &device->sm_count, MKI_CU_SM_COUNT, id));
  MKI_TRY(MKI_CUDA(driver, DeviceGetAttribute, &device->shared_bytes_per_block, MKI_CU_SHARED_PER_BLOCK, id));
  return MKI_CUDA(driver, DeviceGetAttribute, &device->shared_bytes_per_sm, MKI_CU_SHARED_PER_SM, id);
}

static inline mk_status mki_leave_margin(mk_device *device, int32_t margin) {
  MKI_REQUIRE(margin < device->sm_count, "options.sm_margin is %d; it must leave some of the GPU's %d SMs", margin,
              device->sm_count);
  device->sm_count -= margin;
  return MK_OK;
}

static inline mk_status mki_open_device(mk_context *context, int32_t ordinal, const mk_options *options) {
  const mki_driver *driver = &context->driver;
  int count = 0;
  bool pushed = false;
  MKI_TRY(mki_import_options(options, &context->options));
  MKI_TRY(mki_open_driver(&context->driver));
  MKI_TRY(MKI_CUDA(driver, DeviceGetCount, &count));
  MKI_REQUIRE(ordinal >= 0 && ordinal < count, "device_ordinal is %d; there are %d devices", ordinal, count);
  MKI_TRY(MKI_CUDA(driver, DeviceGet, &context->cuda_device, ordinal));
  MKI_TRY(mki_describe_device(context));
  MKI_TRY(mki_leave_margin(&context->device, context->options.sm_margin));
  MKI_TRY(MKI_CUDA(driver, DevicePrimaryCtxRetain, &context->primary_context, context->cuda_device));
  MKI_TRY(mki_enter(context, &pushed));
  const mk_status status = mki_check_driver_version(driver, MKI_TOOLKIT_VERSION);
  if (status == MK_OK) context->device.families_left_out = mki_families_left_out(context);
  return mki_leave(context, pushed, status);
}

MK_API void mk_destroy(mk_context *context) {
  if (!context) return;
  for (int32_t index = 0; context->loaded && index < mk_kernel_count(); index++)
    mki_unload(context, context->loaded[index]);
  if (context->primary_context) context->driver.DevicePrimaryCtxRelease_v2(context->cuda_device);
  free((void *)context->loaded);
  free(context);
}

MK_API mk_status mk_create_with_options(mk_context **context, int32_t device_ordinal, const mk_options *options) {
  MKI_REQUIRE(context, "context is NULL");
  mk_context *created = (mk_context *)calloc(1, sizeof *created);
  if (created) created->loaded = (mki_loaded **)calloc((size_t)mk_kernel_count() + 1, sizeof(mki_loaded *));
  const mk_status status = created && created->loaded ? mki_open_device(created, device_ordinal, options)
                                                      : MKI_FAIL(MK_ERROR_CUDA, "no host memory for a context");
  if (status != MK_OK) mk_destroy(created);
  *context = status == MK_OK ? created : NULL;
  return status;
}

MK_API mk_status mk_create(mk_context **context, int32_t device_ordinal) {
  const mk_options options = mk_options_init();
  return mk_create_with_options(context, device_ordinal, &options);
}

MK_API const mk_device *mk_device_of(const mk_context *context) { return context ? &context->device : NULL; }

/* A context: one GPU, and the kernels loaded on it so far. */
#pragma once

#include "dispatch.h"
#include "driver.h"

#include <stdlib.h>

typedef struct mki_loaded {
  void *library; /* in the embedded form */
  void *kernel;
  bool can_overlap; /* compiled with the instructions that let it start during the previous launch */
} mki_loaded;

struct mk_context {
  mki_driver driver;
  int cuda_device;
  void *cuda_context;
  mk_device device;
  mki_loaded **loaded; /* by row; each is set once, atomically */
};

/* Makes the context's GPU current, unless it is already. mki_leave undoes that. */
static inline mk_status mki_enter(const mk_context *context, bool *pushed) {
  void *current = NULL;
  MKI_TRY(MKI_CUDA(&context->driver, CtxGetCurrent, &current));
  *pushed = current != context->cuda_context;
  return *pushed ? MKI_CUDA(&context->driver, CtxPushCurrent_v2, context->cuda_context) : MK_OK;
}

static inline mk_status mki_leave(const mk_context *context, bool pushed, mk_status status) {
  void *popped = NULL;
  if (pushed) context->driver.CtxPopCurrent_v2(&popped);
  return status;
}

static inline mk_status mki_load_image(const mki_driver *driver, const mki_row *row, mki_loaded *loaded) {
  char *image = (char *)malloc(row->image_bytes);
  if (!image) return MKI_FAIL(MK_ERROR_CUDA, "no host memory for the image of %s", row->info.name);
  for (size_t done = 0; done < row->image_bytes; done += MKI_IMAGE_PIECE)
    memcpy(image + done, row->image[done / MKI_IMAGE_PIECE],
           (size_t)mki_min(MKI_IMAGE_PIECE, (int64_t)(row->image_bytes - done)));
  const mk_status status = MKI_CUDA(driver, LibraryLoadData, &loaded->library, image, NULL, NULL, 0, NULL, NULL, 0);
  free(image);
  return status == MK_OK ? MKI_CUDA(driver, LibraryGetKernel, &loaded->kernel, loaded->library, row->symbol) : status;
}

/* Where the compiler's flags left a kernel out, there is either no code for this GPU or a stand-in for one thread. */
static inline bool mki_find_compiled(const mk_context *context, const mki_row *row, void **kernel) {
  int threads = 0;
  return row->find(kernel) == 0 &&
         context->driver.KernelGetAttribute(&threads, MKI_CU_KERNEL_MAX_THREADS, *kernel, context->cuda_device) == 0 &&
         threads >= row->info.threads;
}

/* With the bytes that the driver adds to each block, two of this size overflow an SM. */
static inline int32_t mki_shared_bytes_alone(const mk_device *device, const mki_row *row) {
  const int32_t half = device->shared_bytes_per_sm / 2;
  return row->info.shared_bytes > half ? row->info.shared_bytes : half;
}

static inline mk_status mki_load_kernel(const mk_context *context, const mki_row *row, mki_loaded *loaded) {
  const mki_driver *driver = &context->driver;
  int ptx_version = 0;
  if (row->image)
    MKI_TRY(mki_load_image(driver, row, loaded));
  else if (!mki_find_compiled(context, row, &loaded->kernel))
    return MKI_FAIL(MK_ERROR_NOT_IN_BUNDLE, "%s was not compiled for sm_%d; give all kernels the same -gencode flags",
                    row->info.name, context->device.compute_capability);
  MKI_TRY(MKI_CUDA(driver, KernelGetAttribute, &ptx_version, MKI_CU_KERNEL_PTX_VERSION, loaded->kernel,
                   context->cuda_device));
  loaded->can_overlap = ptx_version >= 90;
  return MKI_CUDA(driver, KernelSetAttribute, MKI_CU_KERNEL_MAX_SHARED, mki_shared_bytes_alone(&context->device, row),
                  loaded->kernel, context->cuda_device);
}

static inline void mki_unload(const mk_context *context, mki_loaded *loaded) {
  if (loaded && loaded->library) context->driver.LibraryUnload(loaded->library);
  free(loaded);
}

/* Loads a kernel at its first use. Of threads that race to do so, one wins and the others drop their copy. */
static inline mk_status mki_loaded_kernel(mk_context *context, const mki_row *row, const mki_loaded **result) {
  mki_loaded **slot = &context->loaded[row - mki_rows()];
  mki_loaded *winner = __atomic_load_n(slot, __ATOMIC_ACQUIRE);
  mk_status status = MK_OK;
  if (!winner) {
    mki_loaded *loaded = (mki_loaded *)calloc(1, sizeof *loaded);
    if (!loaded) return MKI_FAIL(MK_ERROR_CUDA, "no host memory to load %s", row->info.name);
    status = mki_load_kernel(context, row, loaded);
    if (status == MK_OK &&
        __atomic_compare_exchange_n(slot, &winner, loaded, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE))
      winner = loaded;
    else
      mki_unload(context, loaded);
  }
  *result = winner;
  return status;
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

static inline mk_status mki_open_device(mk_context *context, int32_t ordinal) {
  const mki_driver *driver = &context->driver;
  int count = 0;
  bool pushed = false;
  MKI_TRY(mki_open_driver(&context->driver));
  MKI_TRY(MKI_CUDA(driver, DeviceGetCount, &count));
  MKI_REQUIRE(ordinal >= 0 && ordinal < count, "device_ordinal is %d; there are %d devices", ordinal, count);
  MKI_TRY(MKI_CUDA(driver, DeviceGet, &context->cuda_device, ordinal));
  MKI_TRY(mki_describe_device(context));
  MKI_TRY(MKI_CUDA(driver, DevicePrimaryCtxRetain, &context->cuda_context, context->cuda_device));
  MKI_TRY(mki_enter(context, &pushed));
  context->device.families_left_out = mki_families_left_out(context);
  return mki_leave(context, pushed, MK_OK);
}

MK_API void mk_destroy(mk_context *context) {
  if (!context) return;
  for (int32_t index = 0; context->loaded && index < mk_kernel_count(); index++)
    mki_unload(context, context->loaded[index]);
  if (context->cuda_context) context->driver.DevicePrimaryCtxRelease_v2(context->cuda_device);
  free((void *)context->loaded);
  free(context);
}

MK_API mk_status mk_create(mk_context **context, int32_t device_ordinal) {
  MKI_REQUIRE(context, "context is NULL");
  mk_context *created = (mk_context *)calloc(1, sizeof *created);
  if (created) created->loaded = (mki_loaded **)calloc((size_t)mk_kernel_count() + 1, sizeof(mki_loaded *));
  const mk_status status = created && created->loaded ? mki_open_device(created, device_ordinal)
                                                      : MKI_FAIL(MK_ERROR_CUDA, "no host memory for a context");
  if (status != MK_OK) mk_destroy(created);
  *context = status == MK_OK ? created : NULL;
  return status;
}

MK_API const mk_device *mk_device_of(const mk_context *context) { return context ? &context->device : NULL; }

/* Loading kernels, at their first launch or ahead of it. */
#pragma once

#include "context.h"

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

static inline bool mki_can_load(const mk_device *device, const mki_row *row) {
  return mki_family_runs(row->info.family, device) && row->info.shared_bytes <= device->shared_bytes_per_block &&
         !((device->families_left_out >> row->info.family) & 1);
}

/* Asking for a kernel's function makes the driver finish loading it into the current CUDA context. */
static inline mk_status mki_preload_row(mk_context *context, const mki_row *row) {
  const mki_loaded *loaded = NULL;
  void *function = NULL;
  MKI_TRY(mki_loaded_kernel(context, row, &loaded));
  return MKI_CUDA(&context->driver, KernelGetFunction, &function, loaded->kernel);
}

/* Operations share helpers, and those are few and small, so all of them come along. */
static inline mk_status mki_preload_rows(mk_context *context, const char *kernel) {
  bool found = !kernel;
  for (int32_t index = 0; index < mk_kernel_count(); index++) {
    const mki_row *row = &mki_rows()[index];
    const bool is_named = !kernel || strcmp(kernel, row->info.name) == 0;
    const bool is_helper = strcmp(row->info.role, row->info.op) != 0;
    if (!(is_named || is_helper) || !mki_can_load(&context->device, row)) continue;
    MKI_TRY(mki_preload_row(context, row));
    found |= is_named;
  }
  if (found) return MK_OK;
  return MKI_FAIL(MK_ERROR_NOT_IN_BUNDLE, "kernel is \"%.200s\"; this program has none of that name that runs on sm_%d",
                  kernel, context->device.compute_capability);
}

MK_API mk_status mk_preload(mk_context *context, const char *kernel) {
  bool pushed = false;
  MKI_REQUIRE(context, "context is NULL");
  MKI_TRY(mki_enter(context, &pushed));
  return mki_leave(context, pushed, mki_preload_rows(context, kernel));
}

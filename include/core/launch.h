/* Putting work on a stream. Call these between mki_enter and mki_leave. */
#pragma once

#include "load.h"

static inline mk_status mki_launch_sized(mk_context *context, const mki_row *row, void *params, int64_t blocks,
                                         int32_t cluster, int32_t shared_bytes, mk_stream stream) {
  const mki_loaded *loaded = NULL;
  mki_cu_launch_attribute attributes[2];
  mki_cu_launch launch = {{(uint32_t)blocks, 1, 1},
                          {(uint32_t)row->info.threads, 1, 1},
                          (uint32_t)shared_bytes,
                          mki_stream(context, stream),
                          attributes,
                          0};
  MKI_TRY(mki_loaded_kernel(context, row, &loaded));
  memset(attributes, 0, sizeof attributes);
  if (loaded->can_overlap && !context->options.no_dependent_launch) {
    mki_cu_launch_attribute *overlap = &attributes[launch.attribute_count++];
    overlap->id = MKI_CU_LAUNCH_OVERLAP;
    overlap->value[0] = 1;
  }
  if (cluster > 1) {
    mki_cu_launch_attribute *shape = &attributes[launch.attribute_count++];
    shape->id = MKI_CU_LAUNCH_CLUSTER;
    shape->value[0] = (uint32_t)cluster;
    shape->value[1] = shape->value[2] = 1;
  }
  return MKI_CUDA(&context->driver, LaunchKernelEx, &launch, loaded->kernel, &params, NULL);
}

/* Launches `blocks` blocks in clusters of `cluster`. The launch may start during the one before it, so every kernel
 * calls ptx_wait_for_previous_grid before it writes global memory or relies on what it reads there. Fewer blocks may
 * run at once than the plan counted on, as in a green context, so none may wait for one that has not started. */
static inline mk_status mki_launch(mk_context *context, const mki_row *row, void *params, int64_t blocks,
                                   int32_t cluster, mk_stream stream) {
  return mki_launch_sized(context, row, params, blocks, cluster, row->info.shared_bytes, stream);
}

/* The same, with so much shared memory that no two blocks share an SM. They would, if placed as an earlier grid ends.
 */
static inline mk_status mki_launch_alone(mk_context *context, const mki_row *row, void *params, int64_t blocks,
                                         mk_stream stream) {
  return mki_launch_sized(context, row, params, blocks, 1, mki_shared_bytes_alone(&context->device, row), stream);
}

/* For the checking calls alone: waits for the stream, and copies out an i32 tensor of rank 1 or 2, with its strides.
 * The caller frees *values, which stays NULL for an absent or empty tensor. */
static inline mk_status mki_read_back(const mk_context *context, const mk_tensor *tensor, mk_stream stream,
                                      int32_t **values) {
  size_t bytes = sizeof **values;
  if (!mki_present(tensor) || mki_is_empty(tensor)) return MK_OK;
  for (int32_t axis = 0; axis < tensor->rank; axis++)
    bytes += (size_t)(mki_stride(tensor, axis) * (tensor->shape[axis] - 1));
  *values = (int32_t *)calloc(1, bytes);
  if (!*values) return MKI_FAIL(MK_ERROR_CUDA, "no host memory for %zu bytes of indices", bytes);
  stream = mki_stream(context, stream);
  MKI_TRY(MKI_CUDA(&context->driver, MemcpyDtoHAsync_v2, *values, (uintptr_t)tensor->data, bytes, stream));
  return MKI_CUDA(&context->driver, StreamSynchronize, stream);
}

// Allocation, copies and fills. Device memory is host memory that the emulator knows of.
#include "../core/device.h"
#include "driver.h"

#include <algorithm>
#include <cstring>

using namespace emu;

namespace {

void *host_view(CUdeviceptr pointer) { return reinterpret_cast<void *>(pointer); }

CUresult check_range(CUdeviceptr pointer, size_t bytes) {
  if (!bytes || is_global(host_view(pointer), bytes)) return CUDA_SUCCESS;
  return refuse(CUDA_ERROR_INVALID_VALUE, "%zu bytes at %#llx are not inside one device allocation", bytes, pointer);
}

CUresult copy(void *to, const void *from, size_t bytes, CUstream stream) {
  EMU_TRY(check_stream(stream));
  if (bytes) submit(stream, [=] { memmove(to, from, bytes); });
  return CUDA_SUCCESS;
}

template <class T> CUresult fill(CUdeviceptr to, T value, size_t count, CUstream stream) {
  EMU_API(check_stream(stream));
  EMU_TRY(check_range(to, count * sizeof value));
  if (to % sizeof value) return refuse(CUDA_ERROR_INVALID_VALUE, "a memset at %#llx is misaligned", to);
  submit(stream, [=] { std::fill_n(static_cast<T *>(host_view(to)), count, value); });
  return CUDA_SUCCESS;
}

// For the copies that return only once they are done.
CUresult waited(CUresult submitted) { return submitted ? submitted : cuStreamSynchronize({}); }

} // namespace

CUresult cuMemAlloc(CUdeviceptr *pointer, size_t bytes) {
  EMU_API(check_context());
  EMU_TRY(check_no_capture());
  if (!bytes) return CUDA_ERROR_INVALID_VALUE;
  *pointer = reinterpret_cast<CUdeviceptr>(allocate_global(bytes));
  return *pointer ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemFree(CUdeviceptr pointer) {
  EMU_API(check_context());
  EMU_TRY(check_no_capture());
  finish(current_context());
  return !pointer || free_global(host_view(pointer)) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
  EMU_API(check_range(to, bytes));
  return copy(host_view(to), from, bytes, stream);
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
  EMU_API(check_range(from, bytes));
  return copy(to, host_view(from), bytes, stream);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  EMU_API(check_range(from, bytes));
  return cuMemcpyHtoDAsync(to, host_view(from), bytes, stream);
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream stream) {
  return fill(to, value, count, stream);
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream) {
  return fill(to, value, count, stream);
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t bytes) {
  return waited(cuMemcpyHtoDAsync(to, from, bytes, {}));
}
CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t bytes) {
  return waited(cuMemcpyDtoHAsync(to, from, bytes, {}));
}
CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t bytes) { return cuMemcpyDtoDAsync(to, from, bytes, {}); }
CUresult cuMemsetD8(CUdeviceptr to, unsigned char value, size_t count) { return fill(to, value, count, {}); }
CUresult cuMemsetD32(CUdeviceptr to, unsigned value, size_t count) { return fill(to, value, count, {}); }

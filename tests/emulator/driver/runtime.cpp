// The runtime API: the driver's calls, made in the primary context.
#include "../core/device.h"
#include "../cuda_runtime.h"
#include "driver.h"

#include <cstring>
#include <utility>

namespace {

thread_local cudaError_t last_error;

CUresult use_primary_context() {
  static CUcontext primary;
  EMU_API(cuInit(0));
  if (!primary) EMU_TRY(cuDevicePrimaryCtxRetain(&primary, 0));
  return cuCtxSetCurrent(primary);
}

template <class Function, class... Arguments> cudaError_t call(Function function, Arguments... arguments) {
  CUresult result = use_primary_context();
  if (result == CUDA_SUCCESS) result = function(arguments...);
  if (result != CUDA_SUCCESS) last_error = result;
  return result;
}

CUdeviceptr on_device(const void *pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

CUresult copy(void *to, const void *from, size_t bytes, cudaMemcpyKind kind, CUstream stream) {
  EMU_API(emu::check_stream(stream));
  const bool infer = kind == cudaMemcpyDefault;
  const bool to_device = infer ? emu::is_global(to, 1) : (kind & cudaMemcpyHostToDevice) != 0;
  const bool from_device = infer ? emu::is_global(from, 1) : (kind & cudaMemcpyDeviceToHost) != 0;
  if (to_device && from_device) return cuMemcpyDtoDAsync(on_device(to), on_device(from), bytes, stream);
  if (to_device) return cuMemcpyHtoDAsync(on_device(to), from, bytes, stream);
  if (from_device) return cuMemcpyDtoHAsync(to, on_device(from), bytes, stream);
  emu::submit(stream, [=] { memmove(to, from, bytes); });
  return CUDA_SUCCESS;
}

} // namespace

const char *cudaGetErrorString(cudaError_t error) {
  const char *text = nullptr;
  return cuGetErrorString(error, &text) == CUDA_SUCCESS ? text : "unknown error";
}

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
cudaError_t cudaGetDeviceCount(int *count) { return call(cuDeviceGetCount, count); }
cudaError_t cudaSetDevice(int ordinal) { return call(emu::check_device, ordinal); }
cudaError_t cudaDeviceSynchronize() { return call(cuCtxSynchronize); }

cudaError_t cudaMalloc(void **pointer, size_t bytes) {
  *pointer = nullptr;
  return bytes ? call(cuMemAlloc, reinterpret_cast<CUdeviceptr *>(pointer), bytes) : cudaSuccess;
}

cudaError_t cudaFree(void *pointer) { return call(cuMemFree, on_device(pointer)); }

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  return call(copy, to, from, bytes, kind, stream);
}

cudaError_t cudaMemcpy(void *to, const void *from, size_t bytes, cudaMemcpyKind kind) {
  return cudaMemcpyAsync(to, from, bytes, kind, nullptr);
}

cudaError_t cudaMemsetAsync(void *to, int value, size_t bytes, cudaStream_t stream) {
  return call(cuMemsetD8Async, on_device(to), static_cast<unsigned char>(value), bytes, stream);
}

cudaError_t cudaMemset(void *to, int value, size_t bytes) { return cudaMemsetAsync(to, value, bytes, nullptr); }
cudaError_t cudaStreamCreate(cudaStream_t *stream) { return call(cuStreamCreate, stream, 0u); }
cudaError_t cudaStreamDestroy(cudaStream_t stream) { return call(cuStreamDestroy, stream); }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return call(cuStreamSynchronize, stream); }

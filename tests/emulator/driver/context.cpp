// The one device, its primary context and those that users make.
#include "../core/device.h"
#include "driver.h"

#include <cstdarg>
#include <cstdio>
#include <set>
#include <utility>

namespace {
CUctx_st primary;
std::set<CUcontext> created;
bool initialised;
thread_local std::vector<CUcontext> context_stack;

bool exists(CUcontext context) { return context == &primary || created.count(context); }
} // namespace

namespace emu {

std::recursive_mutex driver_mutex;

CUresult refuse(CUresult error, const char *pattern, ...) {
  fputs("moonkiln emulator: ", stderr);
  va_list values;
  va_start(values, pattern);
  vfprintf(stderr, pattern, values);
  va_end(values);
  fputc('\n', stderr);
  return error;
}

CUresult check_initialised() { return initialised ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED; }

CUresult check_device(CUdevice handle) {
  EMU_TRY(check_initialised());
  return handle == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult check_context() {
  EMU_TRY(check_initialised());
  const CUcontext context = current_context();
  if (!exists(context) || !context->references) return CUDA_ERROR_INVALID_CONTEXT;
  return context->poisoned ? CUDA_ERROR_LAUNCH_FAILED : CUDA_SUCCESS;
}

CUcontext current_context() { return context_stack.empty() ? nullptr : context_stack.back(); }

CUcontext create_context(int sm_count) { return *created.insert(new CUctx_st{1, false, sm_count, {}}).first; }

void enqueue(CUcontext context, std::function<void()> work) {
  context->pending.push_back(std::move(work));
  if (context == &primary) finish(context);
}

void finish(CUcontext context) {
  const int all_sms = std::exchange(device.sm_count, context->sm_count ? context->sm_count : device.sm_count);
  context_stack.push_back(context);
  for (const auto &work : std::exchange(context->pending, {}))
    if (!context->poisoned) work();
  context_stack.pop_back();
  device.sm_count = all_sms;
}

void poison_context() { current_context()->poisoned = true; }

} // namespace emu

using namespace emu;

CUresult cuInit(unsigned flags) {
  EMU_API(flags ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS);
  initialised = initialised || configure_device();
  return initialised ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDriverGetVersion(int *version) {
  *version = 13000;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **text) {
  static const struct {
    CUresult error;
    const char *text;
  } texts[] = {
      {CUDA_SUCCESS, "no error"},
      {CUDA_ERROR_INVALID_VALUE, "invalid argument"},
      {CUDA_ERROR_OUT_OF_MEMORY, "out of memory"},
      {CUDA_ERROR_NOT_INITIALIZED, "cuInit has not succeeded"},
      {CUDA_ERROR_INVALID_DEVICE, "invalid device ordinal"},
      {CUDA_ERROR_INVALID_CONTEXT, "no context is current"},
      {CUDA_ERROR_INVALID_HANDLE, "invalid handle"},
      {CUDA_ERROR_ILLEGAL_STATE, "not allowed in the present state"},
      {CUDA_ERROR_LAUNCH_FAILED, "an emulated kernel failed; the reason is on stderr"},
      {CUDA_ERROR_NOT_SUPPORTED, "not supported by the emulator"},
      {CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "not allowed during stream capture"},
      {CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "an earlier error invalidated the capture"},
      {CUDA_ERROR_INVALID_CLUSTER_SIZE, "invalid cluster size"},
  };
  *text = nullptr;
  for (const auto &entry : texts)
    if (entry.error == error) *text = entry.text;
  return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGet(CUdevice *handle, int ordinal) {
  EMU_API(check_device(ordinal));
  *handle = ordinal;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
  EMU_API(check_initialised());
  *count = 1;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int capacity, CUdevice handle) {
  EMU_API(check_device(handle));
  if (capacity <= 0) return CUDA_ERROR_INVALID_VALUE;
  snprintf(name, capacity, "Moonkiln emulator (sm_%d)", device.arch);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice handle) {
  EMU_API(check_device(handle));
  const struct {
    CUdevice_attribute attribute;
    int value;
  } values[] = {
      {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1024},
      {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device.sm_count},
      {CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, device.sm_count * 384 * 1024}, // about an H100's share for each SM
      {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, device.threads_per_sm},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device.arch / 10},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device.arch % 10},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, device.shared_per_sm},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, device.shared_per_block()},
  };
  for (const auto &entry : values) {
    if (entry.attribute != attribute) continue;
    *value = entry.value;
    return CUDA_SUCCESS;
  }
  return refuse(CUDA_ERROR_NOT_SUPPORTED, "device attribute %d is not emulated", attribute);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice handle) {
  EMU_API(check_device(handle));
  primary.references++;
  *context = &primary;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice handle) {
  EMU_API(check_device(handle));
  if (!primary.references) return CUDA_ERROR_INVALID_CONTEXT;
  if (--primary.references == 0) primary.poisoned = false;
  return CUDA_SUCCESS;
}

CUresult cuCtxCreate_v2(CUcontext *context, unsigned, CUdevice handle) {
  EMU_API(check_device(handle));
  *context = create_context(0);
  return cuCtxPushCurrent(*context);
}

CUresult cuCtxDestroy_v2(CUcontext context) {
  EMU_API(created.erase(context) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT);
  if (current_context() == context) context_stack.pop_back();
  delete context;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
  EMU_API(check_initialised());
  *context = current_context();
  return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *handle) {
  EMU_API(check_initialised());
  if (!exists(current_context())) return CUDA_ERROR_INVALID_CONTEXT;
  *handle = 0;
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  EMU_API(check_initialised());
  if (context && !exists(context)) return CUDA_ERROR_INVALID_CONTEXT;
  if (!context_stack.empty()) context_stack.pop_back();
  if (context) context_stack.push_back(context);
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  EMU_API(check_initialised());
  if (!exists(context)) return CUDA_ERROR_INVALID_CONTEXT;
  context_stack.push_back(context);
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
  EMU_API(check_initialised());
  if (context_stack.empty()) return CUDA_ERROR_INVALID_CONTEXT;
  if (context) *context = context_stack.back();
  context_stack.pop_back();
  return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize() {
  EMU_API(check_context());
  EMU_TRY(check_no_capture());
  finish(current_context());
  return check_context();
}

// Green contexts, which run their kernels on some of the SMs. Unlike a GPU's, they can have any number.
#include "../core/device.h"
#include "driver.h"

#include <algorithm>

using namespace emu;

struct CUdevResource {
  int type;
  char internal[92];
  unsigned sm_count;
  char spare[44];
};

namespace {
constexpr int RESOURCE_TYPE_SM = 1;
CUdevResource sms(unsigned count) { return {RESOURCE_TYPE_SM, {}, count, {}}; }
} // namespace

// A green context's handle is its context, and a description's is its number of SMs.
extern "C" {

CUresult cuDeviceGetDevResource(CUdevice handle, CUdevResource *resource, int type) {
  EMU_API(type == RESOURCE_TYPE_SM ? check_device(handle) : CUDA_ERROR_INVALID_VALUE);
  *resource = sms(device.sm_count);
  return CUDA_SUCCESS;
}

CUresult cuDevSmResourceSplitByCount(CUdevResource *groups, unsigned *count, const CUdevResource *all,
                                     CUdevResource *rest, unsigned, unsigned each) {
  EMU_API(each && each <= all->sm_count ? check_initialised() : CUDA_ERROR_INVALID_VALUE);
  *count = std::min(groups ? *count : all->sm_count, all->sm_count / each);
  if (rest) *rest = sms(all->sm_count - *count * each);
  if (groups) std::fill_n(groups, *count, sms(each));
  return CUDA_SUCCESS;
}

CUresult cuDevResourceGenerateDesc(uintptr_t *description, const CUdevResource *resources, unsigned count) {
  EMU_API(check_initialised());
  *description = 0;
  for (unsigned i = 0; i < count; i++) *description += resources[i].sm_count;
  return CUDA_SUCCESS;
}

CUresult cuGreenCtxCreate(CUcontext *green, uintptr_t description, CUdevice handle, unsigned) {
  EMU_API(check_device(handle));
  *green = create_context(static_cast<int>(description));
  return CUDA_SUCCESS;
}

CUresult cuCtxFromGreenCtx(CUcontext *context, CUcontext green) {
  *context = green;
  return CUDA_SUCCESS;
}

CUresult cuGreenCtxStreamCreate(CUstream *stream, CUcontext green, unsigned, int) {
  EMU_API(check_initialised());
  *stream = create_stream(green);
  return CUDA_SUCCESS;
}

CUresult cuGreenCtxDestroy(CUcontext green) { return cuCtxDestroy_v2(green); }
}

// Kernels' attributes and the rules for launching them.
#include "../core/machine.h"
#include "driver.h"

#include <cstring>

using namespace emu;

namespace {

struct alignas(128) ParamBlock {
  char bytes[4096];
};

bool within(uint3 size, uint3 limit) {
  return size.x && size.y && size.z && size.x <= limit.x && size.y <= limit.y && size.z <= limit.z;
}

CUresult read_attributes(const CUlaunchConfig &config, Launch &what) {
  for (unsigned i = 0; i < config.numAttrs; i++) {
    const CUlaunchAttribute &attribute = config.attrs[i];
    const auto &value = attribute.value;
    if (attribute.id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
      what.cluster = {value.clusterDim.x, value.clusterDim.y, value.clusterDim.z};
    else if (attribute.id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
      what.overlaps_previous = value.programmaticStreamSerializationAllowed && device.arch >= 90;
    else if (attribute.id != CU_LAUNCH_ATTRIBUTE_IGNORE)
      return refuse(CUDA_ERROR_NOT_SUPPORTED, "launch attribute %d is not emulated", attribute.id);
  }
  return CUDA_SUCCESS;
}

CUresult describe(const CUlaunchConfig *config, CUfunction function, Launch &what) {
  if (!config) return CUDA_ERROR_INVALID_VALUE;
  if (!function) return CUDA_ERROR_INVALID_HANDLE;
  const Kernel &kernel = *reinterpret_cast<Kernel *>(function);
  const uint3 grid = {config->gridDimX, config->gridDimY, config->gridDimZ};
  const uint3 block = {config->blockDimX, config->blockDimY, config->blockDimZ};
  what = {&kernel, grid, block, {1, 1, 1}, config->sharedMemBytes, nullptr, false};
  EMU_TRY(read_attributes(*config, what));
  const uint3 cluster = what.cluster;

  if (!within(grid, {INT32_MAX, 65535, 65535}))
    return refuse(CUDA_ERROR_INVALID_VALUE, "%s: a grid of %u x %u x %u is empty or too large", kernel.name, grid.x,
                  grid.y, grid.z);
  if (!within(block, {1024, 1024, 64}) || volume(block) > static_cast<unsigned>(kernel.max_threads))
    return refuse(CUDA_ERROR_INVALID_VALUE, "%s: a block of %u x %u x %u breaks the launch bound of %d", kernel.name,
                  block.x, block.y, block.z, kernel.max_threads);
  if (what.shared_bytes > static_cast<unsigned>(kernel.max_dynamic_shared))
    return refuse(CUDA_ERROR_INVALID_VALUE, "%s: %u bytes of shared memory exceed the kernel's limit of %d",
                  kernel.name, what.shared_bytes, kernel.max_dynamic_shared);
  const unsigned largest = device.arch >= 90 ? 8 : 1;
  if (!within(cluster, {largest, largest, largest}) || volume(cluster) > largest || grid.x % cluster.x ||
      grid.y % cluster.y || grid.z % cluster.z)
    return refuse(CUDA_ERROR_INVALID_CLUSTER_SIZE, "%s: a cluster must divide the grid and hold at most %u blocks",
                  kernel.name, largest);
  return CUDA_SUCCESS;
}

CUresult refuse_images() {
  return refuse(CUDA_ERROR_NOT_SUPPORTED, "compiled kernels cannot be emulated: generate the bundle without --embed");
}

} // namespace

CUresult cuLibraryLoadData(CUlibrary *, const void *, void *, void **, unsigned, void *, void **, unsigned) {
  return refuse_images();
}
CUresult cuLibraryUnload(CUlibrary) { return refuse_images(); }
CUresult cuLibraryGetKernel(CUkernel *, CUlibrary, const char *) { return refuse_images(); }

CUresult cuKernelGetFunction(CUfunction *function, CUkernel kernel) {
  EMU_API(kernel ? check_context() : CUDA_ERROR_INVALID_HANDLE);
  *function = reinterpret_cast<CUfunction>(kernel);
  return CUDA_SUCCESS;
}

CUresult cuKernelGetAttribute(int *value, CUfunction_attribute attribute, CUkernel kernel, CUdevice handle) {
  EMU_API(kernel ? check_device(handle) : CUDA_ERROR_INVALID_HANDLE);
  const Kernel &state = *reinterpret_cast<Kernel *>(kernel);
  if (attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)
    *value = state.max_threads;
  else if (attribute == CU_FUNC_ATTRIBUTE_PTX_VERSION)
    *value = device.arch;
  else if (attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)
    *value = state.max_dynamic_shared;
  else
    return refuse(CUDA_ERROR_NOT_SUPPORTED, "kernel attribute %d is not emulated", attribute);
  return CUDA_SUCCESS;
}

CUresult cuKernelSetAttribute(CUfunction_attribute attribute, int value, CUkernel kernel, CUdevice handle) {
  EMU_API(kernel ? check_device(handle) : CUDA_ERROR_INVALID_HANDLE);
  Kernel &state = *reinterpret_cast<Kernel *>(kernel);
  if (attribute == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT) return CUDA_SUCCESS; // only a hint
  if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)
    return refuse(CUDA_ERROR_NOT_SUPPORTED, "kernel attribute %d is not emulated", attribute);
  if (value < 0 || value > device.shared_per_block())
    return refuse(CUDA_ERROR_INVALID_VALUE, "%s: asks for %d bytes of shared memory, and sm_%d has %d", state.name,
                  value, device.arch, device.shared_per_block());
  state.max_dynamic_shared = value;
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction kernel, void **params, void **extra) {
  EMU_API(check_context());
  Launch what{};
  EMU_TRY(describe(config, kernel, what));
  EMU_TRY(check_stream(config->hStream));
  if (!params || extra || what.kernel->params_bytes > sizeof(ParamBlock))
    return refuse(CUDA_ERROR_INVALID_VALUE, "%s: expected one parameter of at most 4096 bytes", what.kernel->name);
  const auto copy = std::make_shared<ParamBlock>();
  memcpy(copy->bytes, params[0], what.kernel->params_bytes);
  what.params = copy->bytes;
  submit(config->hStream, [what, copy] {
    if (!run_grid(what)) poison_context();
  });
  return CUDA_SUCCESS;
}

CUresult cuOccupancyMaxActiveClusters(int *count, CUfunction kernel, const CUlaunchConfig *config) {
  EMU_API(check_context());
  Launch what{};
  EMU_TRY(describe(config, kernel, what));
  *count = resident_clusters(what);
  return CUDA_SUCCESS;
}

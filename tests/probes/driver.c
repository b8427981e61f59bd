// The driver's rules. These too run on both back ends, so the emulator refuses what a real driver refuses.
#include <criterion/criterion.h>

#include "probes/run.h"

#define OK(call) cr_assert_eq(call, CUDA_SUCCESS, "%s failed", #call)
#define GIVES(error, call)                                                                                             \
  do {                                                                                                                 \
    const CUresult result = (call);                                                                                    \
    cr_expect_eq(result, error, "%s gave %d", #call, result);                                                          \
  } while (0)

int probe_integers_find(void **);

TestSuite(driver, .init = probe_open, .timeout = 60);

static CUresult encode(probe_tensor tensor) {
  CUtensorMap map;
  CUdeviceptr memory;
  OK(cuMemAlloc(&memory, 256));
  const CUresult result = probe_encode(&tensor, memory, &map);
  OK(cuMemFree(memory));
  return result;
}
#define ENCODE(dimensions, size, stride, columns, rows, ...)                                                           \
  encode((probe_tensor){dimensions, {64, size}, {stride}, {columns, rows}, .over_output = false, __VA_ARGS__})

Test(driver, tensor_maps) {
  GIVES(CUDA_SUCCESS, ENCODE(2, 1ull << 32, (1ull << 40) - 16, 256, 1));
  GIVES(CUDA_SUCCESS, ENCODE(2, 1, 0, 8, 256));
  GIVES(CUDA_ERROR_INVALID_VALUE, ENCODE(0, 8, 128, 8, 8));
  GIVES(CUDA_ERROR_INVALID_VALUE, ENCODE(2, 0, 128, 8, 8));
  GIVES(CUDA_ERROR_INVALID_VALUE, ENCODE(2, (1ull << 32) + 1, 128, 8, 8));
  GIVES(CUDA_ERROR_INVALID_VALUE, ENCODE(2, 8, 136, 8, 8));
  GIVES(CUDA_ERROR_INVALID_VALUE, ENCODE(2, 8, 1ull << 40, 8, 8));
  GIVES(CUDA_ERROR_INVALID_VALUE, ENCODE(2, 8, 128, 4, 8));
  GIVES(CUDA_ERROR_INVALID_VALUE, ENCODE(2, 8, 128, 8, 257));
  GIVES(CUDA_ERROR_INVALID_VALUE, ENCODE(2, 8, 128, 8, 8, .offset = 8));
  GIVES(CUDA_ERROR_INVALID_VALUE, ENCODE(2, 8, 128, 64, 8, .swizzle = CU_TENSOR_MAP_SWIZZLE_64B));
}

static CUresult launch(unsigned x, unsigned y, unsigned threads, unsigned shared_bytes, unsigned cluster) {
  void *kernel;
  CUdeviceptr memory;
  cr_assert_eq(probe_integers_find(&kernel), 0);
  OK(cuMemAlloc(&memory, sizeof(uint32_t[PROBE_WORDS])));
  uint32_t *words = (uint32_t *)memory;
  probe_params params = {.in = words, .out = words};
  CUlaunchAttribute attribute = {.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, .value.clusterDim = {cluster, 1, 1}};
  const CUlaunchConfig config = {x, y, 1, threads, 1, 1, shared_bytes, NULL, &attribute, cluster > 1};
  const CUresult result = cuLaunchKernelEx(&config, kernel, (void *[]){&params}, NULL);
  OK(cuCtxSynchronize());
  OK(cuMemFree(memory));
  return result;
}

Test(driver, launches) {
  GIVES(CUDA_SUCCESS, launch(8, 1, 256, 48 * 1024, 8));
  GIVES(CUDA_ERROR_INVALID_VALUE, launch(0, 1, 256, 0, 1));
  GIVES(CUDA_ERROR_INVALID_VALUE, launch(1, 65536, 256, 0, 1));
  GIVES(CUDA_ERROR_INVALID_VALUE, launch(1, 1, 288, 0, 1));
  GIVES(CUDA_ERROR_INVALID_VALUE, launch(1, 1, 256, 48 * 1024 + 1, 1));
  GIVES(CUDA_ERROR_INVALID_CLUSTER_SIZE, launch(3, 1, 256, 0, 2));
  GIVES(CUDA_ERROR_INVALID_CLUSTER_SIZE, launch(16, 1, 256, 0, 16));

  void *kernel;
  const CUfunction_attribute limit = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
  cr_assert_eq(probe_integers_find(&kernel), 0);
  GIVES(CUDA_ERROR_INVALID_VALUE, cuKernelSetAttribute(limit, 227 * 1024 + 1, kernel, 0));
  GIVES(CUDA_SUCCESS, cuKernelSetAttribute(limit, 227 * 1024, kernel, 0));
  GIVES(CUDA_SUCCESS, launch(1, 1, 256, 227 * 1024, 1));
}

Test(driver, captures) {
  CUstream stream;
  CUgraph graph;
  CUgraphExec executable;
  CUdeviceptr memory;
  uint32_t word;
  OK(cuStreamCreate(&stream, CU_STREAM_DEFAULT));
  OK(cuMemAlloc(&memory, 4));
  OK(cuMemsetD32(memory, 1, 1));

  OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  OK(cuMemsetD32Async(memory, 2, 1, stream));
  OK(cuStreamEndCapture(stream, &graph));
  OK(cuMemcpyDtoH(&word, memory, 4));
  cr_expect_eq(word, 1, "captured work ran before its graph was launched");
  OK(cuGraphInstantiate(&executable, graph, 0));
  OK(cuGraphDestroy(graph));
  OK(cuGraphLaunch(executable, stream));
  OK(cuMemcpyDtoH(&word, memory, 4));
  cr_expect_eq(word, 2);
  OK(cuGraphExecDestroy(executable));

  OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  GIVES(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, cuStreamSynchronize(stream));
  GIVES(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, cuStreamEndCapture(stream, &graph));
  OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  GIVES(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, cuMemAlloc(&memory, 4));
  GIVES(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, cuStreamEndCapture(stream, &graph));
}

Test(driver, memory_needs_a_context_and_a_range) {
  CUdeviceptr memory;
  char bytes[512] = {0};
  OK(cuMemAlloc(&memory, 256));
  GIVES(CUDA_ERROR_INVALID_VALUE, cuMemcpyHtoD(memory, bytes, sizeof bytes));
  GIVES(CUDA_ERROR_INVALID_VALUE, cuMemsetD32(memory + 2, 0, 1));
  OK(cuCtxPopCurrent(NULL));
  GIVES(CUDA_ERROR_INVALID_CONTEXT, cuMemAlloc(&memory, 256));
}

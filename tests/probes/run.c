#include "probes/run.h"

#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

#define MUST(call) cr_assert_eq(call, CUDA_SUCCESS, "%s failed", #call)

static void open_device(const char *arch, int compute_capability) {
  int major = 0, minor = 0;
  CUcontext context;
  setenv("MOONKILN_EMULATE", arch, 1);
  if (cuInit(0) == CUDA_SUCCESS) {
    MUST(cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 0));
    MUST(cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 0));
  }
  if (10 * major + minor != compute_capability) cr_skip_test("needs an %s device, real or emulated", arch);
  MUST(cuDevicePrimaryCtxRetain(&context, 0));
  MUST(cuCtxSetCurrent(context));
}

void probe_open(void) { open_device("sm_90a", 90); }
void probe_open_blackwell(void) { open_device("sm_100a", 100); }

static const struct {
  unsigned bits;
  uint32_t magnitudes[4]; // 0, 1, 2 and 3
} formats[] = {
    [SMALL_BF16] = {16, {0, 0x3F80, 0x4000, 0x4040}},
    [SMALL_F16] = {16, {0, 0x3C00, 0x4000, 0x4200}},
    [SMALL_E4M3] = {8, {0, 0x38, 0x40, 0x44}},
    [SMALL_E5M2] = {8, {0, 0x3C, 0x40, 0x42}},
};

const uint32_t *probe_input_words(probe_input input) {
  static uint32_t words[PROBE_WORDS];
  const unsigned bits = formats[input].bits;
  uint64_t state = 1;
  for (int i = 0; i < PROBE_WORDS; i++) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    const uint32_t random = state >> 32;
    words[i] = input == RANDOM_BITS ? random : 0;
    for (unsigned at = 0; input != RANDOM_BITS && at < 32; at += bits)
      words[i] |= (formats[input].magnitudes[random >> at & 3] | (random >> at >> 2 & 1) << (bits - 1)) << at;
  }
  return words;
}

int probe_small_value(const uint32_t *words, probe_input input, unsigned byte) {
  const uint32_t sign = 1u << (formats[input].bits - 1), element = words[byte / 4] >> byte % 4 * 8;
  int magnitude = 0;
  while (formats[input].magnitudes[magnitude] != (element & (sign - 1))) magnitude++;
  return element & sign ? -magnitude : magnitude;
}

CUresult probe_encode(const probe_tensor *tensor, CUdeviceptr memory, void *map) {
  static const uint32_t steps[] = {1, 1, 1, 1, 1};
  void *base = (void *)(memory + tensor->offset);
  return cuTensorMapEncodeTiled(map, CU_TENSOR_MAP_DATA_TYPE_UINT16, tensor->rank, base, tensor->sizes, tensor->strides,
                                tensor->box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, tensor->swizzle,
                                CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

static CUresult launch(const probe *what, probe_params *params) {
  void *kernel;
  int threads;
  cr_assert_eq(what->find(&kernel), 0);
  MUST(cuKernelGetAttribute(&threads, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, kernel, 0));
  MUST(cuKernelSetAttribute(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, PROBE_SHARED_BYTES, kernel, 0));
  CUlaunchAttribute attributes[] = {
      {.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, .value.clusterDim = {what->cluster ? what->cluster : 1, 1, 1}},
      {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
       .value.programmaticStreamSerializationAllowed = what->overlaps_previous},
  };
  const CUlaunchConfig config = {
      what->blocks ? what->blocks : 1, 1, 1, threads, 1, 1, PROBE_SHARED_BYTES, NULL, attributes, 2};
  const CUresult result = cuLaunchKernelEx(&config, kernel, (void *[]){params}, NULL);
  return result != CUDA_SUCCESS ? result : cuCtxSynchronize();
}

CUresult probe_run(const probe *what, const uint32_t **output) {
  static uint32_t words[PROBE_WORDS];
  CUdeviceptr in, out;
  MUST(cuMemAlloc(&in, sizeof words));
  MUST(cuMemAlloc(&out, sizeof words));
  MUST(cuMemcpyHtoD(in, probe_input_words(what->input), sizeof words));
  MUST(cuMemsetD32(out, 0, PROBE_WORDS));

  probe_params params = {.in = (const uint32_t *)in, .out = (uint32_t *)out, .product = what->product};
  memcpy(params.arguments, what->arguments, sizeof params.arguments);
  if (what->tensor.rank) MUST(probe_encode(&what->tensor, what->tensor.over_output ? out : in, &params.map));
  const CUresult result = launch(what, &params);
  if (result != CUDA_SUCCESS) return result;

  MUST(cuMemcpyDtoH(words, out, sizeof words));
  MUST(cuMemFree(in));
  MUST(cuMemFree(out));
  *output = words;
  return CUDA_SUCCESS;
}

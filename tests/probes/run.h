// Launches a probe kernel through the driver API, on whichever device libcuda.so.1 offers.
#pragma once
#include <cuda.h>
#include <stdbool.h>

#include "probe.h"

typedef enum { RANDOM_BITS, SMALL_BF16, SMALL_F16, SMALL_E4M3, SMALL_E5M2 } probe_input;

// A tensor of 16-bit elements, over the input or, for stores, the output.
typedef struct {
  unsigned rank;
  uint64_t sizes[5], strides[4];
  uint32_t box[5];
  CUtensorMapSwizzle swizzle;
  int64_t offset; // of its base, in bytes
  bool over_output;
} probe_tensor;

typedef struct {
  int (*find)(void **kernel);
  unsigned blocks, cluster; // 0 means 1
  bool overlaps_previous;
  probe_input input;
  int arguments[6];
  probe_tensor tensor;
  probe_product product;
} probe;

// These skip the test unless the device, real or emulated, is an sm_90 or an sm_100.
void probe_open(void);
void probe_open_blackwell(void);
// PROBE_WORDS of input, which last until the next call, and the integer that starts at one of their bytes.
const uint32_t *probe_input_words(probe_input input);
int probe_small_value(const uint32_t *words, probe_input input, unsigned byte);
CUresult probe_encode(const probe_tensor *tensor, CUdeviceptr memory, void *map);
// Returns the driver's first complaint about the launch, or PROBE_WORDS of output that last until the next call.
CUresult probe_run(const probe *what, const uint32_t **output);

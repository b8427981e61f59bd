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
} probe;

// Skips the test unless the device is an sm_90, real or emulated.
void probe_open(void);
CUresult probe_encode(const probe_tensor *tensor, CUdeviceptr memory, void *map);
// Returns the driver's first complaint about the launch, or PROBE_WORDS of output that last until the next call.
CUresult probe_run(const probe *what, const uint32_t **output);

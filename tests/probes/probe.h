// What the probe kernels and their host share.
#pragma once
#include "kernels/params.h"

enum { PROBE_WORDS = 1 << 16, PROBE_SHARED_BYTES = 80 * 1024 };

typedef struct {
  mk_tensor_map map;
  const uint32_t *in; // PROBE_WORDS of seeded random values
  uint32_t *out;      // as many, zero at launch
  int arguments[6];
} probe_params;

// What the probe kernels and their host share.
#pragma once
#include "kernels/params.h"

enum { PROBE_WORDS = 1 << 16, PROBE_SHARED_BYTES = 80 * 1024 };
enum { TENSOR_PROBE_COLUMNS = 128, TENSOR_PROBE_TILE_BYTES = 16 * 1024 };

typedef struct {
  uint64_t a[2], b[2]; // the descriptors of two steps, for tiles at address 0
  uint32_t instruction, lane;
  int is_8_bit, a_in_tensor;
} probe_product;

typedef struct {
  mk_tensor_map map;
  const uint32_t *in; // PROBE_WORDS of seeded random values
  uint32_t *out;      // as many, zero at launch
  int arguments[6];
  probe_product product;
} probe_params;

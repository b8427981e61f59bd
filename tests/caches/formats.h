// Quantised caches on the host. Written from the formats' definitions, and shared with no kernel.
#pragma once

#include "support/tensor.h"

typedef struct {
  const char *name;
  mk_cache_format id;
  enum { INT8, INT4, E4M3 } codes;
  int scale_bytes;      // 4 for f32, 2 for f16, 1 for e8m0
  int group;            // the columns that share a scale; 0 for a whole row
  int columns, rotary;  // of an MLA form, the last of which are bf16
  int page_scale_bytes; // for each row, if a page keeps its scales at its end
} cache_format;

// That which a kernel's trait names, or NULL for a plain cache.
const cache_format *cache_format_of(const mk_kernel_info *info, const char *trait);
// A head dim is a multiple of this.
int cache_format_step(const cache_format *f);

// The dtypes that a kernel rounds to as it unpacks.
typedef struct {
  mk_dtype scales, values;
} cache_rounding;

// Quantises each row, and puts in its place what such a kernel reads back. Gives the bytes, in the same shape but for
// the last axis. Rows of NaN become bytes of 0xff.
array cache_quantize(const cache_format *f, array *values, cache_rounding rounding);

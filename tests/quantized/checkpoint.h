// Quantised weights on the host: what they mean, and how checkpoints store them. Written from the formats' definitions.
#pragma once

#include "support/gpu.h"
#include "support/kernels.h"
#include "support/tensor.h"

typedef struct {
  mk_format format;
  mk_layout layout;
  int groups, n, k;
  int scale_rows, scale_depth; // that share a scale
  mk_dtype scale_dtype;
  bool has_zeros, words; // words: 4-bit rows are described as i32
  int global_runs;       // 0: no global scale
  bool global_divides;
} weight_spec;

// Each array is [1, G, rows, columns]. Codes are bits, and scales values.
typedef struct {
  weight_spec spec;
  array codes, scales, zeros, global;
  struct {
    tensor codes, scales, zeros, global, packed;
  } device;
} checkpoint;

mk_format format_of(const mk_kernel_info *kernel);
static inline bool is_int4(mk_format format) { return format == MK_FORMAT_INT4 || format == MK_FORMAT_INT4_G32; }

// The format as it is most often stored.
weight_spec usual_weights(mk_format format, int groups, int n, int k);
// Any of its layouts, block sizes and scale dtypes.
weight_spec random_weights(mk_format format, int groups, int n, int k, rng *r);

// With random values, which the caller may change before the upload.
checkpoint checkpoint_new(weight_spec spec, rng *r);
void checkpoint_free(checkpoint *c);

// [1, G, N, K]: code times scale, rounded to `dtype` as a framework's dequantising does. Without the global scale.
array checkpoint_dequantize(const checkpoint *c, mk_dtype dtype);
double checkpoint_global(const checkpoint *c, int group, int row);

// Uploads it, packs it if its format asks for that, and fills the descriptor's format, w and w_scale.
bool checkpoint_load(checkpoint *c, mk_context *context, mk_grouped_gemm_desc *d);

// One block of a row of x, as mk_quantize defines it. Gives the scale.
double quantize_block(const double *x, int count, bool power_of_two, double *codes);

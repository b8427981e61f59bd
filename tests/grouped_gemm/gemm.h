// Running one case on one grouped GEMM kernel, against an fp64 reference.
#pragma once

#include "support/expected.h"
#include "support/gpu.h"
#include "support/kernels.h"
#include "support/tensor.h"

#define GEMM_TEST(name) KERNEL_TEST(grouped_gemm, name, "grouped_gemm")

enum { MOST_GROUPS = 1200 };

typedef enum { SIZES, OFFSETS, NO_GROUPS } grouping;

typedef struct {
  const char *name;
  mk_gemm_form form;
  mk_dtype dtype;
  int n, k;
  int groups, sizes[MOST_GROUPS];
  int spare_rows; // past the last group, and NaN
  grouping grouping;
  layout rows_layout, w_layout;
  bool flipped;  // w is stored as [G, K, N]
  bool integers; // inputs so small and whole that no sum rounds
  bool x_scale, w_scale, token_weights, add;
  bool one_w_scale, zero_rest, f32_in, f32_out;
  bool gather, scatter; // in dw, they gather x and y
  mk_dtype bias;
} gemm_case;

typedef struct {
  const test_kernel *kernel;
  gemm_case spec;
  int m;
  int *gather, *scatter;
  // x and y are [1, 1, rows, width], and w is [1, G, N, K]. The output's array is what it holds before the call.
  array x, w, y, x_scale, w_scale, bias, token_weights;
  struct {
    tensor x, w, y, x_scale, w_scale, bias, token_weights, groups, gather, scatter, workspace;
  } device;
  mk_grouped_gemm_desc desc;
  size_t workspace_bytes;
} gemm;

static inline bool takes_any_alignment(const test_kernel *kernel) {
  return kernel->info->family == MK_FAMILY_MMA && tile_m(kernel) > 8;
}
static inline bool has_fixed_sizes(const test_kernel *kernel) { return kernel_trait(kernel->info, "n", 0); }

// A plain case in the kernel's form and dtype, and with its N and K if it has any. The sizes end in a negative number.
gemm_case gemm_case_for(const test_kernel *kernel, const char *name, int n, int k, const int *sizes);
#define GROUPS(...) ((const int[]){__VA_ARGS__, -1})
// Asks the same of the kernel through a w that is stored as [G, K, N].
void gemm_case_flip(gemm_case *c);
mk_dtype gemm_narrow_dtype(const gemm_case *c);
mk_dtype gemm_out_dtype(const gemm_case *c);

// All the steps below in one.
void gemm_check(const test_kernel *kernel, const gemm_case *c);

// Begins the case and makes its host data, which the caller may then change. False: the case is left out.
bool gemm_begin(gemm *g, const test_kernel *kernel, const gemm_case *c);
void gemm_upload(gemm *g);
// Uploads spec.sizes again, and puts the output back as it was before any call.
void gemm_reset(const gemm *g);
mk_status gemm_launch(const gemm *g, mk_context *context, mk_stream stream);
// Waits for all streams.
array gemm_download(const gemm *g);
// Its magnitude is the whole error allowed.
expected gemm_reference(const gemm *g);
void gemm_verify(const gemm *g);
// Upload, launch and verify.
void gemm_run(gemm *g);
void gemm_end(gemm *g);

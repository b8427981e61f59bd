// Running one product of quantised weights on one kernel, against an fp64 reference.
#pragma once

#include "checkpoint.h"
#include "support/expected.h"

#define QUANTIZED_TEST(name) KERNEL_TEST(quantized, name, "grouped_gemm")

enum { MOST_GROUPS = 8 };

typedef struct {
  const char *name;
  weight_spec weights;
  int sizes[MOST_GROUPS];
  bool gather, bias, token_weights;
  bool scatter;         // in reverse order
  bool scales_by_block; // x_scale is stored as [blocks, rows]
} product_case;

typedef struct {
  const test_kernel *kernel;
  product_case spec;
  mk_dtype dtype, out_dtype;
  int m, *gather;
  checkpoint w;
  array x, x_scale, bias, token_weights;
} product;

// Begins the case and makes its host data, which the caller may then change. False: the case is left out.
bool product_begin(product *p, const test_kernel *kernel, const product_case *c);
// y, or all NaN if a call failed.
array product_run(product *p);
// Its magnitude is the whole error allowed.
expected product_reference(const product *p);
void product_end(product *p);

// All the steps above in one.
void product_check(const test_kernel *kernel, const product_case *c);

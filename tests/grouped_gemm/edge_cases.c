// Inputs that broke other libraries' grouped GEMMs.
#include <math.h>

#include "gemm.h"

static void check_groups(const test_kernel *kernel, const char *name, const int *sizes, int spare_rows) {
  gemm_case c = gemm_case_for(kernel, name, 48, 32, sizes);
  c.spare_rows = spare_rows;
  c.grouping = OFFSETS;
  gemm_check(kernel, &c);
  if (c.form == MK_GEMM_DW || spare_rows == 0) return;
  c.name = "the rest is cleared";
  c.zero_rest = true;
  c.grouping = spare_rows < 50 ? SIZES : OFFSETS;
  gemm_check(kernel, &c);
}

static void one_group_of_64_rows(const test_kernel *kernel) {
  gemm_case c = gemm_case_for(kernel, "one group", 256, 256, GROUPS(64));
  gemm_check(kernel, &c);
  c.grouping = NO_GROUPS;
  c.name = "one group, unsaid";
  gemm_check(kernel, &c);
}

// A tile that loads past its group sees NaN there.
static void a_neighbour_is_nan(const test_kernel *kernel) {
  const gemm_case c = gemm_case_for(kernel, "a neighbour is NaN", 48, 32, GROUPS(1, 33, 5));
  gemm g;
  if (c.dtype == MK_E4M3 && takes_any_alignment(kernel)) return; // widening turns its NaN into a number
  if (!gemm_begin(&g, kernel, &c)) return;
  array *input = c.form == MK_GEMM_DX ? &g.y : &g.x;
  for (int64_t i = input->shape[3]; i < 34 * input->shape[3]; i++) input->values[i] = NAN;
  gemm_run(&g);
  gemm_end(&g);
}

static void many_groups(const test_kernel *kernel) {
  gemm_case c = gemm_case_for(kernel, "many groups", 16, 16, NULL);
  if (has_fixed_sizes(kernel)) return;
  c.groups = c.form == MK_GEMM_DW && kernel->emulated ? 70 : 1100;
  for (int group = 0; group < c.groups; group++)
    c.sizes[group] = group % 31 == 0 && group % 400 < 200 ? group % 7 + 1 : 0;
  c.sizes[c.groups - 1] = 3;
  for (c.grouping = SIZES; c.grouping <= OFFSETS; c.grouping++) gemm_check(kernel, &c);
}

static void empty_tensors(const test_kernel *kernel) {
  const int shapes[][2] = {{0, 32}, {48, 0}};
  check_groups(kernel, "no rows", GROUPS(0, 0), 0);
  check_groups(kernel, "no groups", NULL, 5);
  for (int i = 0; i < COUNT_OF(shapes) && !has_fixed_sizes(kernel); i++) {
    gemm_case c = gemm_case_for(kernel, "N or K is 0", shapes[i][0], shapes[i][1], GROUPS(3, 20));
    c.bias = c.form == MK_GEMM_FORWARD ? MK_F32 : MK_NONE;
    gemm_check(kernel, &c);
  }
}

static void unaligned_rows(const test_kernel *kernel) {
  const int shapes[][2] = {{451, 257}, {256, 100}, {1, 1}};
  for (int i = 0; i < COUNT_OF(shapes) && takes_any_alignment(kernel) && !has_fixed_sizes(kernel); i++) {
    gemm_case c = gemm_case_for(kernel, "unaligned", shapes[i][0], shapes[i][1], GROUPS(37, 0, 6));
    c.add = i == 1;
    c.spare_rows = 3;
    c.zero_rest = !c.add && c.form != MK_GEMM_DW;
    c.gather = c.scatter = c.add;
    gemm_check(kernel, &c);
  }
}

// Elements lie 2^32 and more from their tensor's start. Only the rows are ever touched.
static void far_offsets(const test_kernel *kernel) {
  gemm_case c = gemm_case_for(kernel, "far offsets", 48, 32, GROUPS(2, 0, 19));
  if (has_fixed_sizes(kernel)) return;
  c.w_layout = FAR_TOKENS;
  gemm_check(kernel, &c);
  c.w_layout = CONTIGUOUS;
  c.rows_layout = FAR_HEADS;
  gemm_check(kernel, &c);
  c.gather = c.scatter = true;
  gemm_check(kernel, &c);
}

// Once a 14-bit sum is large, small products no longer change it. Here those make up an eighth of the result.
static void small_products_after_large(const test_kernel *kernel) {
  enum { LARGE = 128, DEPTH = LARGE + 8192 };
  gemm_case c = gemm_case_for(kernel, "small products after large", 8, DEPTH, GROUPS(2));
  gemm g;
  c.x_scale = c.w_scale = false;
  if (c.dtype != MK_E4M3 || kernel_trait(kernel->info, "fast_accum", 0) || !gemm_begin(&g, kernel, &c)) return;
  array_fill(&g.x, 1);
  for (int64_t i = 0; i < array_count(&g.w); i++) g.w.values[i] = i % DEPTH < LARGE ? 256 : 0.5;
  gemm_run(&g);
  gemm_end(&g);
}

GEMM_TEST(edge_cases) {
  one_group_of_64_rows(kernel);
  check_groups(kernel, "rows past the last group", GROUPS(60, 40), 28);
  check_groups(kernel, "padding is NaN", GROUPS(1, 33, 5), 100);
  if (!kernel->thorough) return;
  if (!has_fixed_sizes(kernel)) check_groups(kernel, "empty groups", GROUPS(162, 0, 2577, 446, 0, 83), 0);
  check_groups(kernel, "all groups empty", GROUPS(0, 0, 0), 20);
  a_neighbour_is_nan(kernel);
  many_groups(kernel);
  empty_tensors(kernel);
  unaligned_rows(kernel);
  far_offsets(kernel);
  small_products_after_large(kernel);
}

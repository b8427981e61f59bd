// Cases too large to emulate. Their inputs are one repeated byte, so the host never holds them.
// In e4m3 it stands for 1, so that even fast accumulation is exact.
#include <math.h>

#include "gemm.h"

enum { FILL = 0x38, POISON = 0xff, WIDEST_ROW = 14336 };

static mk_tensor filled(mk_dtype dtype, int64_t groups, int64_t rows, int64_t width, unsigned char byte) {
  const size_t bytes = (size_t)(groups ? groups : 1) * rows * width * mk_dtype_bytes(dtype);
  void *data = gpu_alloc(bytes);
  gpu_fill(data, byte, bytes);
  return groups ? mk_tensor3(data, dtype, groups, rows, width) : mk_tensor2(data, dtype, rows, width);
}

static void expect_row(const mk_tensor *y, int64_t row, double wanted) {
  static uint16_t got[WIDEST_ROW];
  int wrong = 0;
  gpu_download(got, (uint16_t *)y->data + row * y->shape[1], y->shape[1] * sizeof *got);
  for (int64_t i = 0; i < y->shape[1]; i++)
    wrong += !(fabs(dtype_load(y->dtype, &got[i]) - wanted) <= wanted * dtype_epsilon(y->dtype));
  case_expect(wrong == 0, "%d elements of row %lld are not %g", wrong, (long long)row, wanted);
}

// All rows are in the last group, and every other group's weights are NaN.
static void check_constant(const test_kernel *kernel, int groups, int m, int n, int k) {
  gemm_case c = gemm_case_for(kernel, "", n, k, NULL);
  if (!case_begin("large: G %d, M %d, N %d, K %d", groups, m, n, k)) return;
  const uint16_t element = FILL << 8 | FILL;
  const size_t matrix_bytes = (size_t)n * k * mk_dtype_bytes(c.dtype);
  c.sizes[groups - 1] = m;
  tensor sizes = tensor_indices(c.sizes, groups);
  mk_grouped_gemm_desc d = mk_grouped_gemm_desc_init();
  d.kernel = kernel->info->name;
  d.fast_accum = true;
  d.sizes = tensor_describe(&sizes, 1);
  d.x = filled(c.dtype, 0, m, k, FILL);
  d.w = filled(c.dtype, groups, n, k, POISON);
  d.y = filled(gemm_out_dtype(&c), 0, m, n, POISON);
  gpu_fill((char *)d.w.data + (groups - 1) * matrix_bytes, FILL, matrix_bytes);
  if (EXPECT_OK(mk_grouped_gemm(kernel->context, &d, NULL, 0, NULL)))
    for (int64_t row = m - 1; row >= 0; row -= m / 16) expect_row(&d.y, row, k * pow(dtype_load(c.dtype, &element), 2));
  gpu_free(d.x.data);
  gpu_free(d.w.data);
  gpu_free(d.y.data);
  tensor_free(&sizes);
}

GEMM_TEST(large) {
  gpu_require_hardware("tensors of several gigabytes");
  if (!kernel->thorough || has_fixed_sizes(kernel) || gemm_case_for(kernel, "", 0, 0, NULL).form != MK_GEMM_FORWARD)
    return;
  check_constant(kernel, 64, 40, WIDEST_ROW, 4096);
  check_constant(kernel, 2, 600000, 4096, 64);
}

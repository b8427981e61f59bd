// Bit for bit: an identity matrix for x makes y the weights themselves.
#include <math.h>

#include "product.h"

static bool begin_identity(product *p, const test_kernel *kernel, const char *name, weight_spec w) {
  if (!product_begin(p, kernel, &(product_case){name, w, {w.k}})) return false;
  array_fill_used(&p->x, 0);
  if (p->x_scale.values) array_fill_used(&p->x_scale, 1);
  for (int k = 0; k < w.k; k++) array_row(&p->x, 0, 0, k)[k] = 1;
  return true;
}

static void expect_exact(product *p) {
  array got = product_run(p);
  expected wanted = product_reference(p);
  array_round(&wanted.exact, MK_F32);
  array_round(&wanted.exact, p->out_dtype);
  expect_equal("the weights", &got, &wanted.exact);
  expected_free(&wanted);
  array_free(&got);
  product_end(p);
}

QUANTIZED_TEST(weights_in_every_layout) {
  rng r = rng_named(kernel->info->name);
  product p;
  for (int i = 0; i < (is_int4(format_of(kernel->info)) ? 10 : 4); i++)
    if (begin_identity(&p, kernel, "identity", random_weights(format_of(kernel->info), 1, 144, 160, &r)))
      expect_exact(&p);
}

// Each row has one byte for its scales. A NaN spoils its row alone.
QUANTIZED_TEST(every_scale_of_e2m1) {
  const mk_format format = format_of(kernel->info);
  product p;
  if (format != MK_FORMAT_MXFP4 && format != MK_FORMAT_NVFP4) return;
  if (!begin_identity(&p, kernel, "scales", usual_weights(format, 1, 256, 32))) return;
  const int least = p.dtype == MK_F16 ? -23 : -77, most = p.dtype == MK_F16 ? 13 : 48;
  for (int row = 0; row < 256; row++) {
    const uint8_t byte = (uint8_t)row;
    const double scale = format == MK_FORMAT_NVFP4 ? dtype_load(MK_E4M3, &byte)
                         : row == 255              ? NAN
                                                   : ldexp(1, least + row % (most - least + 1));
    for (int block = 0; block < p.w.scales.shape[3]; block++) array_row(&p.w.scales, 0, 0, row)[block] = scale;
  }
  expect_exact(&p);
}

static void expect_first_weights(product *p, double first, double second) {
  array got = product_run(p);
  const double y[] = {array_row(&got, 0, 0, 0)[0], array_row(&got, 0, 0, 1)[0]};
  case_expect(y[0] == first && y[1] == second, "got %g and %g, not %g and %g", y[0], y[1], first, second);
  array_free(&got);
  product_end(p);
}

// The byte 0x2f, with the given scales.
static void check_e2m1(const test_kernel *kernel, double scale, double global, bool divides, double first,
                       double second) {
  weight_spec w = usual_weights(format_of(kernel->info), 1, 16, 32);
  product p;
  w.global_runs = 1, w.global_divides = divides;
  if (!begin_identity(&p, kernel, divides ? "0x2f over a scale" : "0x2f", w)) return;
  p.w.codes.values[0] = 0xf, p.w.codes.values[1] = 0x2;
  p.w.scales.values[0] = scale, p.w.global.values[0] = global;
  expect_first_weights(&p, first, second);
}

static void check_blocks(const test_kernel *kernel) {
  enum { ONE = 0x38 };
  product p;
  if (!product_begin(&p, kernel, &(product_case){"ones", usual_weights(MK_FORMAT_FP8_BLOCK, 1, 16, 256), {2}})) return;
  array_fill_used(&p.x, 1);
  array_fill(&p.w.codes, ONE);
  p.w.scales.values[0] = 3, p.w.scales.values[1] = 0.25;
  p.x_scale.values[0] = p.x_scale.values[3] = 0.5;
  p.x_scale.values[1] = p.x_scale.values[2] = 2;
  expect_first_weights(&p, 256, 784);
}

QUANTIZED_TEST(worked_examples) {
  const mk_format format = format_of(kernel->info);
  if (format == MK_FORMAT_FP8_BLOCK) check_blocks(kernel);
  if (format == MK_FORMAT_MXFP4) check_e2m1(kernel, 2, 1, false, -12, 2);
  if (format == MK_FORMAT_NVFP4) check_e2m1(kernel, 2, 0.25, false, -3, 0.5);
  if (format == MK_FORMAT_NVFP4) check_e2m1(kernel, 2, 4, true, -3, 0.5);
}

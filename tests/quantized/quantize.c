// mk_quantize, bit for bit against its definition.
#include <math.h>

#include "checkpoint.h"
#include "support/expected.h"

// Rows of every size, and one each of zeros, with a NaN, and whose scale is a power of two already.
static array awkward_rows(int m, int k, mk_dtype dtype) {
  rng r = rng_named(case_label());
  array x = array_new(1, 1, m, k);
  for (int64_t i = 0; i < array_count(&x); i++)
    x.values[i] = i / k == 1 ? 0 : ldexp(rng_normal(&r), rng_between(&r, -16, 0) + (int)(i / k % 8) - 4);
  array_row(&x, 0, 0, 2)[k - 1] = NAN;
  array_row(&x, 0, 0, 3)[0] = -448;
  array_round(&x, dtype);
  return x;
}

static void check(const test_kernel *kernel, mk_dtype dtype, int m, int k, bool power_of_two) {
  if (!case_begin("%s, M %d, K %d%s", mk_dtype_name(dtype), m, k, power_of_two ? ", powers of two" : "")) return;
  const int blocks = (k + 127) / 128;
  array x = awkward_rows(m, k, dtype), codes = array_like(&x), scales = array_new(1, 1, m, blocks);
  for (int row = 0; row < m; row++)
    for (int at = 0; at < k; at += 128)
      array_row(&scales, 0, 0, row)[at / 128] = quantize_block(
          array_row(&x, 0, 0, row) + at, k - at < 128 ? k - at : 128, power_of_two, array_row(&codes, 0, 0, row) + at);
  array by_block = array_transposed(&scales);
  tensor in = tensor_input(&x, dtype, SLICED), out = tensor_output(&codes, MK_E4M3, SLICED);
  tensor out_scales = tensor_output(&by_block, MK_F32, CONTIGUOUS);
  mk_quantize_desc d = mk_quantize_desc_init();
  d.power_of_two = power_of_two;
  d.x = tensor_describe(&in, 2);
  d.codes = tensor_describe(&out, 2);
  d.scales = mk_tensor2_strided(out_scales.data, MK_F32, m, blocks, 1, m);
  EXPECT_OK(mk_quantize(kernel->context, &d, NULL, 0, NULL));
  gpu_finish();
  array got_codes = tensor_download("codes", &out), got_scales = tensor_download("scales", &out_scales);
  expect_equal("codes", &got_codes, &codes);
  expect_equal("scales", &got_scales, &by_block);
  array *arrays[] = {&x, &codes, &scales, &by_block, &got_codes, &got_scales};
  for (int i = 0; i < COUNT_OF(arrays); i++) array_free(arrays[i]);
  tensor_free(&in), tensor_free(&out), tensor_free(&out_scales);
}

KERNEL_TEST(quantized, rows, "quantize") {
  static const mk_dtype dtypes[] = {MK_BF16, MK_F16, MK_F32};
  for (int i = 0; i < COUNT_OF(dtypes); i++) {
    check(kernel, dtypes[i], 5, 8, false);
    check(kernel, dtypes[i], 19, 2880, false);
    check(kernel, dtypes[i], 33, 256, true);
  }
}

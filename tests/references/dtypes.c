// The host's conversions, which every comparison rests on.
#include <criterion/criterion.h>
#include <math.h>

#include "support/dtype.h"
#include "support/random.h"

static unsigned bits_of(mk_dtype dtype, double value) {
  unsigned bits = 0;
  dtype_store(dtype, &bits, value);
  return bits;
}

Test(dtypes, known_encodings) {
  cr_expect(bits_of(MK_BF16, 1) == 0x3f80 && bits_of(MK_BF16, -2) == 0xc000 && bits_of(MK_BF16, 1e39) == 0x7f80);
  cr_expect(bits_of(MK_F16, 65504) == 0x7bff && bits_of(MK_F16, 65520) == 0x7c00 && bits_of(MK_F16, 0x1p-24) == 1);
  cr_expect(bits_of(MK_E4M3, 448) == 0x7e && bits_of(MK_E4M3, -1e9) == 0xfe && bits_of(MK_E4M3, 0x1p-9) == 1);
  cr_expect_eq(bits_of(MK_I32, -1), 0xffffffff);
  for (mk_dtype dtype = MK_F32; dtype <= MK_E4M3; dtype++) cr_expect(isnan(dtype_load(dtype, "\xff\xff\xff\xff")));
}

Test(dtypes, every_value_survives_and_ties_go_to_the_even_one) {
  static const mk_dtype narrow[] = {MK_BF16, MK_F16, MK_E4M3};
  int wrong = 0;
  for (int i = 0; i < COUNT_OF(narrow); i++)
    for (unsigned bits = 0, next = 1; isfinite(dtype_load(narrow[i], &next)); bits++, next++) {
      double low = dtype_load(narrow[i], &bits), tie = (low + dtype_load(narrow[i], &next)) / 2;
      wrong += bits_of(narrow[i], low) != bits || bits_of(narrow[i], tie) != (bits % 2 ? next : bits);
      wrong += bits_of(narrow[i], nextafter(tie, 0)) != bits || bits_of(narrow[i], nextafter(tie, 1e99)) != next;
    }
  cr_expect_eq(wrong, 0);
}

Test(dtypes, f32_agrees_with_the_processor) {
  rng r = rng_named("f32");
  int wrong = 0;
  for (int i = 0; i < 100000; i++) {
    double value = ldexp(rng_uniform(&r) - 0.5, rng_between(&r, -155, 128));
    float stored = 0;
    dtype_store(MK_F32, &stored, value);
    wrong += stored != (float)value || dtype_load(MK_F32, &stored) != stored;
  }
  cr_expect_eq(wrong, 0);
}

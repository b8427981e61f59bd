#include "support/dtype.h"

#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
  const char *name;
  int bytes, fraction_bits, bias;
  double largest;
  bool has_infinity;
} format;

static const format formats[] = {
    [MK_BF16] = {"bf16", 2, 7, 127, 0x1.fep127, true},    [MK_F16] = {"f16", 2, 10, 15, 65504, true},
    [MK_F32] = {"f32", 4, 23, 127, 0x1.fffffep127, true}, [MK_E4M3] = {"e4m3", 1, 3, 7, 448, false},
    [MK_I32] = {"i32", 4, 0, 0, INT32_MAX, false},        [MK_U8] = {"u8", 1, 0, 0, UINT8_MAX, false},
};

static bool is_integer(mk_dtype dtype) { return dtype == MK_I32 || dtype == MK_U8; }

typedef union {
  double value;
  uint64_t bits;
} double_bits;

static double power_of_two(int exponent) { return (double_bits){.bits = (uint64_t)(exponent + 1023) << 52}.value; }

// The exponent that `value` is stored with: subnormals share that of the smallest normal number.
static int stored_exponent(const format *f, double value) {
  int exponent = (int)((double_bits){value}.bits >> 52 & 0x7ff) - 1023;
  return exponent < 1 - f->bias ? 1 - f->bias : exponent;
}

static uint32_t sign_bit(const format *f) { return 1u << (8 * f->bytes - 1); }
static uint32_t infinity_bits(const format *f) { return (sign_bit(f) - 1) >> f->fraction_bits << f->fraction_bits; }

mk_dtype dtype_named(const char *name) {
  for (size_t i = 0; i < sizeof formats / sizeof *formats; i++)
    if (formats[i].name && strcmp(formats[i].name, name) == 0) return (mk_dtype)i;
  abort();
}

double dtype_epsilon(mk_dtype dtype) { return power_of_two(-formats[dtype].fraction_bits); }

double dtype_round(mk_dtype dtype, double value) {
  const format *f = &formats[dtype];
  if (is_integer(dtype) || isnan(value)) return value;
  double size = fabs(value);
  if (size < 2 * f->largest) {
    // Adding a number whose last bit is worth one step of the format makes the processor do the rounding.
    double shifter = power_of_two(stored_exponent(f, size) - f->fraction_bits + 52);
    size = size + shifter - shifter;
  }
  if (size > f->largest) size = f->has_infinity ? INFINITY : f->largest;
  return copysign(size, value);
}

static uint32_t encode(const format *f, double rounded) {
  uint32_t sign = signbit(rounded) ? sign_bit(f) : 0;
  if (isnan(rounded)) return sign_bit(f) - 1;
  if (isinf(rounded)) return sign | infinity_bits(f);
  int exponent = stored_exponent(f, rounded);
  // The leading bit of a normal number's significand carries into the exponent field.
  uint32_t significand = (uint32_t)(fabs(rounded) * power_of_two(f->fraction_bits - exponent));
  return sign | (((uint32_t)(exponent + f->bias - 1) << f->fraction_bits) + significand);
}

void dtype_store(mk_dtype dtype, void *element, double value) {
  uint32_t bits = is_integer(dtype) ? (uint32_t)(int32_t)value : encode(&formats[dtype], dtype_round(dtype, value));
  for (int i = 0; i < formats[dtype].bytes; i++) ((unsigned char *)element)[i] = bits >> 8 * i;
}

double dtype_load(mk_dtype dtype, const void *element) {
  const format *f = &formats[dtype];
  uint32_t bits = 0;
  for (int i = 0; i < f->bytes; i++) bits |= (uint32_t)((const unsigned char *)element)[i] << 8 * i;
  if (is_integer(dtype)) return (int32_t)bits;

  uint32_t size = bits & (sign_bit(f) - 1), leading_bit = 1u << f->fraction_bits;
  double sign = bits & sign_bit(f) ? -1 : 1;
  if (f->has_infinity && size == infinity_bits(f)) return sign * INFINITY;
  if (f->has_infinity ? size > infinity_bits(f) : size == sign_bit(f) - 1) return NAN;
  int field = (int)(size >> f->fraction_bits);
  uint32_t significand = (size & (leading_bit - 1)) | (field ? leading_bit : 0);
  return sign * significand * power_of_two((field ? field : 1) - f->bias - f->fraction_bits);
}

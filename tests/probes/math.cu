// Probes of arithmetic and conversions.
#include "probe.cuh"

// Exponents near 2^centre, and few mantissa bits, so that ties, subnormal results and overflow are all common.
MK_DEVICE float awkward_float(uint32_t bits, int centre, int spread) {
  const uint32_t exponent = min(max(127 + centre - spread + (int)((bits >> 23 & 255) % (2 * spread + 1)), 0), 255);
  return ptx_bits_float((bits & 0x80000000) | exponent << 23 | (bits & 0x7FFFFF & ~0u << bits % 24));
}

PROBE(pack_16_bit, 256) {
  for (int i = 0; i < 64; i++) {
    put(p, i, ptx_pack_bf16(awkward_float(get(p, i), -124, 4), awkward_float(get(p, 64 + i), 125, 4)));
    put(p, 64 + i, ptx_pack_f16(awkward_float(get(p, i), -5, 23), awkward_float(get(p, 64 + i), 0, 128)));
  }
}

PROBE(pack_e4m3, 256) {
  for (int i = 0; i < 64; i++)
    put(p, i,
        ptx_pack_e4m3(awkward_float(get(p, i), -1, 11), awkward_float(get(p, 64 + i), 8, 1),
                      awkward_float(get(p, 128 + i), -8, 3), awkward_float(get(p, 192 + i), 126, 2)));
}

// Which NaN comes out of arithmetic is not modelled.
MK_DEVICE void put_number(const probe_params *p, int i, float x) { put(p, i, x == x ? ptx_float_bits(x) : 1); }

PROBE(unpack, 256) {
  for (int i = 0; i < 64; i++) {
    const float2 brain = ptx_unpack_bf16(get(p, i)), half = ptx_unpack_f16(get(p, i));
    put_number(p, 4 * i, brain.x), put_number(p, 4 * i + 1, brain.y);
    put_number(p, 4 * i + 2, half.x), put_number(p, 4 * i + 3, half.y);
  }
}

PROBE(integers, 256) {
  const uint32_t a = get(p, 0), b = get(p, 1), c = get(p, 2);
  put(p, 0, ptx_leading_zeros(a >> 1 >> b % 32));
  put(p, 1, ptx_multiply_high(a, b));
  put(p, 2, ptx_permute(a, b, c));
}

// Where the approximate functions are exact: zeros, infinities, NaN, subnormals and the ends of their range.
PROBE(special_values, 32) {
  const uint32_t sign = threadIdx.x << 31;
  const uint32_t specials[] = {0, 0x7F800000, 0x7FC00000, 0x00000100};
#pragma unroll
  for (int i = 0; i < 4; i++) {
    const float x = ptx_bits_float(specials[i] | sign);
    put_number(p, 4 * i, ptx_ex2(x)), put_number(p, 4 * i + 1, ptx_lg2(x));
    put_number(p, 4 * i + 2, ptx_rcp(x)), put_number(p, 4 * i + 3, ptx_tanh(x));
  }
  put_number(p, 16, ptx_ex2(threadIdx.x + 112.0f));
  put_number(p, 17, ptx_ex2(-112.0f - threadIdx.x));
  put_number(p, 18, ptx_rcp(ptx_bits_float((254 - threadIdx.x) << 23)));
}

// Not digested: the host bounds the error of each result.
PROBE(approximations, 1024) {
  const float x = (get(p, 0) % 65536 + 1) / 4096.0f;
  put_float(p, 0, x);
  put_float(p, 1, ptx_ex2(-x)), put_float(p, 2, ptx_lg2(x)), put_float(p, 3, ptx_rcp(x)), put_float(p, 4, ptx_tanh(x));
}

PROBE(narrow_arithmetic, 256) {
  for (int i = 0; i < 16; i++) {
    const uint32_t a = get(p, i), b = get(p, 16 + i);
    const uint2 widened = ptx_widen_e4m3(a);
    put(p, i, ptx_multiply_bf16(a, b)), put(p, 16 + i, ptx_multiply_f16(a, b));
    put(p, 32 + i, widened.x), put(p, 48 + i, widened.y);
    put(p, 64 + i, ptx_extend_bytes(a, i % 4, i / 4));
  }
}

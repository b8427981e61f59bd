// Probes of the tensor cores. Operands are small integers, so sums are exact in any order.
#include "probe.cuh"

#define MMA_PROBE(name, product)                                                                                       \
  PROBE(name, 32) {                                                                                                    \
    const uint32_t a[4] = {get(p, 0), get(p, 1), get(p, 2), get(p, 3)}, b[2] = {get(p, 4), get(p, 5)};                 \
    float d[4] = {1000.0f * threadIdx.x, 0.25f, 0.5f, 0.75f};                                                          \
    product(d, a, b);                                                                                                  \
    for (int i = 0; i < 4; i++) put_float(p, i, d[i]);                                                                 \
  }
MMA_PROBE(mma_bf16, ptx_mma_m16n8k16_bf16)
MMA_PROBE(mma_f16, ptx_mma_m16n8k16_f16)

// Shared memory is random throughout, so the result pins down which bytes a descriptor names, whatever its fields.
// The arguments are the swizzle code, the leading and stride offsets, and the step to the second product.
MK_DEVICE uint64_t descriptor(const probe_params *p, uint32_t address) {
  const uint64_t mode = p->arguments[0], leading = p->arguments[1], stride = p->arguments[2];
  return mode << 62 | stride / 16 << 32 | leading / 16 << 16 | (address & 0x3FFFF) / 16;
}

#define IN_REGISTERS(step) held[step]
#define IN_SHARED(step) descriptor(p, smem + 1024 + (step)*p->arguments[3])

#define WGMMA_PROBE(name, product, n, a)                                                                               \
  PROBE(name, 128) {                                                                                                   \
    const uint32_t smem = fill_shared(p, PROBE_SHARED_BYTES);                                                          \
    uint32_t held[2][4];                                                                                               \
    float d[(n) / 2];                                                                                                  \
    const uint64_t b0 = descriptor(p, smem + 8192), b1 = descriptor(p, smem + 8192 + p->arguments[3]);                 \
    _Pragma("unroll") for (int i = 0; i < 8; i++) held[i / 4][i % 4] = get(p, i);                                      \
    _Pragma("unroll") for (int i = 0; i < (n) / 2; i++) d[i] = i + threadIdx.x % 7;                                    \
    ptx_pin(d, (n) / 2), ptx_pin_packed(held[0], 4), ptx_pin_packed(held[1], 4);                                       \
    ptx_wgmma_fence();                                                                                                 \
    product(d, a(0), b0, p->arguments[0] % 2);                                                                         \
    product(d, a(1), b1, true);                                                                                        \
    ptx_wgmma_commit();                                                                                                \
    ptx_wgmma_wait_0();                                                                                                \
    ptx_pin(d, (n) / 2);                                                                                               \
    _Pragma("unroll") for (int i = 0; i < (n) / 2; i++) put_float(p, i, d[i]);                                         \
  }
WGMMA_PROBE(wgmma_bf16_ss, ptx_wgmma_m64n80k16_bf16_ss, 80, IN_SHARED)
WGMMA_PROBE(wgmma_bf16_rt, ptx_wgmma_m64n80k16_bf16_rt, 80, IN_REGISTERS)
WGMMA_PROBE(wgmma_bf16_tt, ptx_wgmma_m64n256k16_bf16_tt, 256, IN_SHARED)
WGMMA_PROBE(wgmma_f16_rs, ptx_wgmma_m64n8k16_f16_rs, 8, IN_REGISTERS)
WGMMA_PROBE(wgmma_f16_st, ptx_wgmma_m64n24k16_f16_st, 24, IN_SHARED)
WGMMA_PROBE(wgmma_f16_ts, ptx_wgmma_m64n32k16_f16_ts, 32, IN_SHARED)
WGMMA_PROBE(wgmma_e4m3_ss, ptx_wgmma_m64n48k32_e4m3_ss, 48, IN_SHARED)
WGMMA_PROBE(wgmma_e4m3_rs, ptx_wgmma_m64n16k32_e4m3_rs, 16, IN_REGISTERS)
WGMMA_PROBE(wgmma_e5m2_ss, ptx_wgmma_m64n16k32_e5m2_ss, 16, IN_SHARED)

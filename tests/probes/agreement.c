// Each probe's output must have the same, recorded digest on a GPU and on the emulator.
// With MOONKILN_PROBE_OUTPUT=DIR a probe also leaves its output in DIR/NAME.bin, and its record in DIR/NAME.txt.
#include <criterion/criterion.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "probes/run.h"

static const struct {
  const char *name;
  uint64_t digest;
} RECORD[] = {
#include "probes/digests.inc"
};

static uint64_t digest_of(const uint32_t *words) {
  uint64_t digest = 0;
  for (int i = 0; i < PROBE_WORDS; i++) {
    digest = (digest + words[i]) * 0x9E3779B97F4A7C15u;
    digest ^= digest >> 29;
  }
  return digest;
}

static void keep(const char *name, const char *extension, const void *data, size_t bytes) {
  const char *folder = getenv("MOONKILN_PROBE_OUTPUT");
  if (!folder) return;
  char path[4096];
  snprintf(path, sizeof path, "%s/%s.%s", folder, name, extension);
  FILE *file = fopen(path, "wb");
  cr_assert(file && fwrite(data, 1, bytes, file) == bytes && fclose(file) == 0, "cannot write %s", path);
}

static void check(const char *name, const probe *what) {
  const uint32_t *output;
  cr_assert_eq(probe_run(what, &output), CUDA_SUCCESS, "%s did not run", name);
  const uint64_t digest = digest_of(output);
  cr_assert_neq(digest, 0, "%s wrote nothing", name);

  char line[128];
  keep(name, "txt", line, snprintf(line, sizeof line, "{\"%s\", 0x%016" PRIx64 "},\n", name, digest));
  size_t used = PROBE_WORDS;
  while (!output[used - 1]) used--;
  keep(name, "bin", output, used * sizeof *output);

  uint64_t recorded = 0;
  for (size_t i = 0; i < sizeof RECORD / sizeof *RECORD; i++)
    if (strcmp(RECORD[i].name, name) == 0) recorded = RECORD[i].digest;
  cr_expect_eq(digest, recorded, "digests.inc does not hold %s", line);
}

TestSuite(agreement, .init = probe_open, .timeout = 60);

#define CASE(name, kernel, ...)                                                                                        \
  int probe_##kernel##_find(void **);                                                                                  \
  check(#name, &(probe){.find = probe_##kernel##_find, __VA_ARGS__})
#define PROBE(name, ...) CASE(name, name, __VA_ARGS__)

Test(agreement, threads) {
  PROBE(shuffles);
  PROBE(votes);
  PROBE(named_barriers);
  PROBE(barrier_votes);
  PROBE(mbarrier_phases);
  PROBE(clusters, .blocks = 8, .cluster = 4);
  PROBE(atomics, .blocks = 4, .overlaps_previous = true);
  PROBE(float_atomics, .blocks = 2);
  PROBE(half_atomics);
  PROBE(registers);
}

Test(agreement, math) {
  PROBE(pack_16_bit);
  PROBE(pack_e4m3);
  PROBE(unpack);
  PROBE(integers);
  PROBE(narrow_arithmetic);
  PROBE(special_values);
}

Test(agreement, shared_memory) {
  PROBE(shared_words);
  PROBE(load_matrices);
  PROBE(store_matrices);
  PROBE(copy_groups);
  PROBE(copy_to_mbarrier);
  PROBE(bulk_load);
  PROBE(bulk_store);
  PROBE(bulk_send, .blocks = 2, .cluster = 2);
  PROBE(bulk_add, .blocks = 3);
}

// A tensor of 30 rows, moved in boxes of 16 rows.
#define MATRIX(width, columns, swizzle, ...)                                                                           \
  .tensor = {2, {width, 30}, {400}, {columns, 16}, CU_TENSOR_MAP_SWIZZLE_##swizzle, __VA_ARGS__}
#define SWIZZLE(swizzle, columns)                                                                                      \
  CASE(tma_load_##swizzle, tma_load_2d, MATRIX(72, columns, swizzle), .arguments = {32 * (columns), 8, 3});            \
  CASE(tma_store_##swizzle, tma_store_2d, MATRIX(72, columns, swizzle, .over_output = true), .arguments = {0, 8, 3})

Test(agreement, tma_layouts) {
  SWIZZLE(NONE, 24);
  SWIZZLE(32B, 16);
  SWIZZLE(64B, 32);
  SWIZZLE(128B, 64);
  PROBE(tma_multicast, MATRIX(72, 64, 128B), .arguments = {2048}, .blocks = 2, .cluster = 2);
  PROBE(tma_load_1d, .tensor = {1, {100}, {0}, {64}}, .arguments = {128, 48});
  PROBE(tma_load_3d, .tensor = {3, {16, 5, 7}, {512, 32}, {16, 4, 4}}, .arguments = {512, 0, 2, 4});
  PROBE(tma_load_5d, .tensor = {5, {8, 3, 3, 3, 3}, {16, 48, 144, 432}, {8, 2, 2, 2, 2}},
        .arguments = {256, 0, 1, 2, 0, 1});
  PROBE(tma_load_4d, .tensor = {4, {16, 5, 3, 4}, {32, 0, 1024}, {16, 3, 2, 2}}, .arguments = {384, 0, 1, 2, 1});
}

// Rows 7 to 17 of a longer tensor, clipped by placing their end at the end of a dimension of 2^30.
#define RAGGED(...)                                                                                                    \
  .tensor = {3,          {64, 1 << 30, 1u << 31}, {128, 128}, {64, 16, 1}, CU_TENSOR_MAP_SWIZZLE_128B, -(128ll << 30), \
             __VA_ARGS__},                                                                                             \
  .arguments = {2048, 0, (1 << 30) - 11, 18}

Test(agreement, tma_edges) {
  CASE(tma_load_past_end, tma_load_2d, MATRIX(72, 64, 128B), .arguments = {2048, 32, 20});
  CASE(tma_store_past_end, tma_store_2d, MATRIX(72, 64, 128B, .over_output = true), .arguments = {0, 32, 20});
  CASE(tma_load_before_start, tma_load_2d, MATRIX(72, 64, 128B), .arguments = {2048, -8, -5});
  CASE(tma_load_odd_width, tma_load_2d, MATRIX(43, 64, 128B), .arguments = {2048});
  CASE(tma_store_odd_width, tma_store_2d, MATRIX(43, 64, 128B, .over_output = true));
  CASE(tma_load_ragged, tma_load_3d, RAGGED());
  CASE(tma_store_ragged, tma_store_3d, RAGGED(.over_output = true));
}

// The offsets are not those of a dense tile, so that no field can be taken for another.
#define WGMMA(kernel, format, step_32, step_64, step_128)                                                              \
  CASE(kernel##_NONE, kernel, .input = (format), .arguments = {0, 384, 896, 128});                                     \
  CASE(kernel##_32B, kernel, .input = (format), .arguments = {3, 1280, 512, step_32});                                 \
  CASE(kernel##_64B, kernel, .input = (format), .arguments = {2, 2560, 1024, step_64});                                \
  CASE(kernel##_128B, kernel, .input = (format), .arguments = {1, 5120, 2048, step_128})
#define K_MAJOR(kernel, format) WGMMA(kernel, format, 256, 32, 96)
#define MN_MAJOR(kernel, format) WGMMA(kernel, format, 512, 1024, 2048)

Test(agreement, products) {
  PROBE(mma_bf16, .input = SMALL_BF16);
  PROBE(mma_f16, .input = SMALL_F16);
  K_MAJOR(wgmma_bf16_ss, SMALL_BF16);
  K_MAJOR(wgmma_f16_rs, SMALL_F16);
  K_MAJOR(wgmma_e4m3_ss, SMALL_E4M3);
  K_MAJOR(wgmma_e4m3_rs, SMALL_E4M3);
  K_MAJOR(wgmma_e5m2_ss, SMALL_E5M2);
  MN_MAJOR(wgmma_bf16_rt, SMALL_BF16);
  MN_MAJOR(wgmma_bf16_tt, SMALL_BF16);
  MN_MAJOR(wgmma_f16_st, SMALL_F16);
  MN_MAJOR(wgmma_f16_ts, SMALL_F16);
}

// The bounds are the PTX manual's, rounded up to a power of two.
int probe_approximations_find(void **);
Test(agreement, approximations) {
  enum { THREADS = 1024 };
  const uint32_t *output;
  cr_assert_eq(probe_run(&(probe){.find = probe_approximations_find}, &output), CUDA_SUCCESS);
  float results[5][THREADS];
  memcpy(results, output, sizeof results);
  for (int i = 0; i < THREADS; i++) {
    const double x = results[0][i];
    cr_assert_gt(x, 0);
    cr_assert_leq(fabs(results[1][i] / exp2(-x) - 1), 0x1p-22, "ex2(-%a)", x);
    cr_assert_leq(fabs(results[2][i] - log2(x)), 0x1p-22 * fmax(1, fabs(log2(x))), "lg2(%a)", x);
    cr_assert_leq(fabs(results[3][i] * x - 1), 0x1p-23, "rcp(%a)", x);
    cr_assert_leq(fabs(results[4][i] / tanh(x) - 1), 0x1p-11, "tanh(%a)", x);
  }
}

// Every format against an fp64 reference, over its layouts and the edges of tiles, strips and blocks.
#include "product.h"

static void check_random(const test_kernel *kernel, rng *r) {
  const mk_format format = format_of(kernel->info);
  const int groups = rng_between(r, 1, 4), n = 16 * rng_between(r, 1, 18);
  const int k = (format == MK_FORMAT_FP8_BLOCK ? 16 : rng_one_in(r, 3) ? 8 : 32) * rng_between(r, 1, 12);
  product_case c = {"random", random_weights(format, groups, n, k, r), .gather = rng_one_in(r, 3)};
  for (int group = 0; group < groups; group++) c.sizes[group] = rng_between(r, 0, group ? 20 : tile_m(kernel) + 9);
  c.scatter = rng_one_in(r, 3);
  c.bias = rng_one_in(r, 2);
  c.token_weights = rng_one_in(r, 2);
  c.scales_by_block = rng_one_in(r, 2);
  product_check(kernel, &c);
}

QUANTIZED_TEST(sweep) {
  const mk_format format = format_of(kernel->info);
  const bool is_full = kernel->thorough && !tests_are_quick();
  const int tile = tile_m(kernel);
  rng r = rng_named(kernel->info->name);
  product_check(kernel, &(product_case){"gpt-oss's K", usual_weights(format, 3, 80, 2880), {3, 0, 18}});
  product_check(kernel,
                &(product_case){"pairs", usual_weights(format, 2, 256, 320), {tile, 5}, .scales_by_block = true});
  product_check(
      kernel, &(product_case){"every option", usual_weights(format, 1, 144, 160), {tile - 50}, true, true, true, true});
  for (int i = 0; i < (!kernel->emulated ? 24 : is_full ? 10 : 3); i++) check_random(kernel, &r);
  if (!is_full) return;
  for (int rows = 9; rows < tile; rows += 32) // each height has a main loop of its own
    product_check(kernel, &(product_case){"heights", usual_weights(format, 2, 128 * 9, 160), {rows, rows + 16}});
  if (format == MK_FORMAT_FP8_BLOCK && kernel->info->family == MK_FAMILY_MMA)
    product_check(kernel, &(product_case){"unaligned", usual_weights(format, 2, 131, 257), {7, 33}});
  if (!kernel->emulated)
    product_check(kernel, &(product_case){"several waves",
                                          usual_weights(format, 8, 4096 + 64, 160),
                                          {300, 1, 0, 77, 16, 2, 3, 40},
                                          .gather = true});
}

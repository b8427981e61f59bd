// Every kernel against the fp64 reference: at the edges of its tiles, then on random cases. The simplest come first.
#include <string.h>

#include "gemm.h"

enum { FULL_RANDOM_CASES = 40, EMULATED_RANDOM_CASES = 12, SHORT_RANDOM_CASES = 4 };

static int chunk_of(const test_kernel *kernel) {
  return kernel_dtype(kernel->info, "dtype", MK_NONE) == MK_E4M3 ? 16 : 8;
}

static void sweep_tile_edges(const test_kernel *kernel) {
  const int m = tile_m(kernel), chunk = chunk_of(kernel);
  const int shapes[][2] = {{128, 128}, {256 + 8, 128 + chunk}, {8, chunk}, {256 - 8, 256 - chunk}};
  for (int i = 0; i < (kernel->thorough ? COUNT_OF(shapes) : 2); i++) {
    gemm_case c = gemm_case_for(kernel, "tile edges", shapes[i][0], shapes[i][1], GROUPS(m, 1, m + 1, 0, m - 1));
    c.grouping = i % 2 ? OFFSETS : SIZES;
    c.integers = i == 1;
    gemm_check(kernel, &c);
  }
}

// A tile's main loop depends on its rows, to the next 16; in dw those are rows of w, to the next 64.
static void sweep_every_height(const test_kernel *kernel) {
  gemm_case c = gemm_case_for(kernel, "every height", 9 * chunk_of(kernel), 9 * chunk_of(kernel), GROUPS(70, 3));
  c.integers = true;
  if (c.form == MK_GEMM_DW) {
    c.groups = mk_device_of(kernel->context)->sm_count; // or dispatch would cut the tiles to spread the work
    for (c.n = 56; !has_fixed_sizes(kernel) && c.n < tile_m(kernel); c.n += 64) gemm_check(kernel, &c);
    return;
  }
  if (tile_m(kernel) < 16) return;
  for (c.groups = 0; c.groups < tile_m(kernel) / 16; c.groups++) c.sizes[c.groups] = 16 * (c.groups + 1) - c.groups % 3;
  c.groups *= 4; // empty ones, so that dispatch expects small groups and leaves the tiles whole
  gemm_check(kernel, &c);
}

// Several bands of row tiles, and more tiles than the device runs at once.
static void sweep_crowd(const test_kernel *kernel) {
  const int columns = kernel->emulated ? 512 : 2048, depth = 2 * chunk_of(kernel);
  gemm_case c = gemm_case_for(kernel, "crowd", columns, depth, GROUPS(5, 9 * tile_m(kernel) + 7, 40));
  if (has_fixed_sizes(kernel)) return;
  if (c.form != MK_GEMM_FORWARD) {
    c.n = c.form == MK_GEMM_DX ? depth : 9 * tile_m(kernel) + 8;
    c.k = columns;
  }
  if (c.form == MK_GEMM_DW) {
    c.sizes[1] = 9;
    c.groups = 2;
  }
  gemm_check(kernel, &c);
}

static void sweep_fusions(const test_kernel *kernel) {
  for (int i = 0; i < 2; i++) {
    gemm_case c = gemm_case_for(kernel, "fusions", 256, 256, GROUPS(17, 0, tile_m(kernel) - 3));
    c.add = c.one_w_scale = i;
    c.bias = c.form != MK_GEMM_FORWARD ? MK_NONE : i ? MK_F32 : gemm_narrow_dtype(&c);
    c.token_weights = c.form != MK_GEMM_DW;
    c.scatter = c.form != MK_GEMM_DW || i == 1;
    c.gather = i == 0;
    gemm_check(kernel, &c);
  }
}

static bool has_rounding_kernel(void) {
  for (int index = 0; index < mk_kernel_count(); index++)
    if (strcmp(mk_kernel_at(index)->role, "gemm_round") == 0) return true;
  return false;
}

static void sweep_f32_input(const test_kernel *kernel) {
  gemm_case c = gemm_case_for(kernel, "f32 input", 8, takes_any_alignment(kernel) ? 2051 : 72, GROUPS(3, 0, 6));
  if (c.form == MK_GEMM_DW || c.dtype == MK_E4M3 || !has_rounding_kernel()) return;
  c.f32_in = c.gather = true;
  c.rows_layout = SLICED;
  gemm_check(kernel, &c);
}

static int random_width(const test_kernel *kernel, rng *r, int most) {
  const int step = takes_any_alignment(kernel) && rng_one_in(r, 3) ? 1 : chunk_of(kernel);
  return step * rng_between(r, 1, most / step);
}

static void choose_options(gemm_case *c, rng *r) {
  c->grouping = c->groups == 1 && rng_one_in(r, 2) ? NO_GROUPS : rng_one_in(r, 2) ? SIZES : OFFSETS;
  c->spare_rows = c->grouping != NO_GROUPS && rng_one_in(r, 2) ? rng_between(r, 1, 70) : 0;
  c->rows_layout = rng_one_in(r, 3) ? SLICED : CONTIGUOUS;
  c->w_layout = rng_one_in(r, 3) ? SLICED : rng_one_in(r, 4) ? HEADS_FIRST : CONTIGUOUS;
  c->integers = rng_one_in(r, 4);
  c->add = rng_one_in(r, 4);
  if (c->dtype != MK_E4M3 && rng_one_in(r, 4)) gemm_case_flip(c);
  c->gather = rng_one_in(r, 3);
  c->scatter = rng_one_in(r, 3);
  if (c->form == MK_GEMM_DW) return;
  c->x_scale = c->x_scale && !rng_one_in(r, 5);
  c->w_scale = c->w_scale && !rng_one_in(r, 5);
  c->one_w_scale = rng_one_in(r, 3);
  c->token_weights = rng_one_in(r, 3);
  c->zero_rest = !c->add && !c->scatter && rng_one_in(r, 2);
  if (c->form == MK_GEMM_FORWARD && rng_one_in(r, 2)) c->bias = rng_one_in(r, 2) ? MK_F32 : gemm_narrow_dtype(c);
}

static void sweep_random(const test_kernel *kernel) {
  const int cases = !kernel->thorough  ? SHORT_RANDOM_CASES
                    : kernel->emulated ? EMULATED_RANDOM_CASES
                                       : FULL_RANDOM_CASES;
  rng r = rng_named(kernel->info->name);
  for (int i = 0; i < cases; i++) {
    const bool deep = i % 4 == 3; // enough to go round the deepest ring
    gemm_case c = gemm_case_for(kernel, "random", 0, 0, NULL);
    if (!has_fixed_sizes(kernel)) {
      c.n = random_width(kernel, &r, deep && c.form == MK_GEMM_DX ? 1300 : deep ? 100 : 300);
      c.k = random_width(kernel, &r, deep && c.form == MK_GEMM_FORWARD ? 1300 : deep ? 100 : 300);
    }
    c.groups = rng_between(&r, 1, 4);
    for (int group = 0; group < c.groups; group++) {
      const int most = deep && c.form == MK_GEMM_DW ? 700 : rng_one_in(&r, 2) ? 20 : tile_m(kernel) + 40;
      c.sizes[group] = rng_one_in(&r, 6) ? 0 : rng_between(&r, 1, most);
    }
    choose_options(&c, &r);
    gemm_check(kernel, &c);
  }
}

GEMM_TEST(sweep) {
  sweep_tile_edges(kernel);
  sweep_every_height(kernel);
  sweep_fusions(kernel);
  sweep_f32_input(kernel);
  if (kernel->thorough) sweep_crowd(kernel);
  sweep_random(kernel);
}

// Every fused kernel, in a whole layer, against the fp64 reference: at the edges of its tiles, then on random cases.
#include <math.h>
#include <string.h>

#include "layer.h"
#include "support/execution.h"

enum { FULL_RANDOM_CASES = 12, SHORT_RANDOM_CASES = 2 };

static bool is_thin(const test_kernel *kernel) { return tile_m(kernel) == 1; }

static void run(layer *l) {
  layer_upload(l);
  if (EXPECT_OK(layer_launch(l, l->kernel->context, NULL))) layer_verify(l);
  layer_end(l);
}

// Each token makes one choice, so that the experts have exactly these numbers of rows.
static void check_sizes(const test_kernel *kernel, const char *name, const int *sizes, int groups, int units) {
  int tokens = 0;
  for (int group = 0; group < groups; group++) tokens += sizes[group];
  const layer_case c = layer_case_for(kernel, name, tokens, 1, groups, 16, units);
  layer l;
  if (!layer_begin(&l, kernel, &c)) return;
  for (int group = 0; group < groups; group++)
    for (int row = 0; row < sizes[group]; row++) l.experts.values[--tokens] = group;
  run(&l);
}

static void sweep_tile_edges(const test_kernel *kernel) {
  const int m = tile_m(kernel), alone[] = {m, 1, 0, m + 1, m / 2 + 1},
            in_pairs[] = {2 * m, 1, 2 * m + 1, 17, 2 * m - 1};
  check_sizes(kernel, "blocks alone", alone, COUNT_OF(alone), 24);
  check_sizes(kernel, "blocks in pairs", in_pairs, COUNT_OF(in_pairs), 24);
  for (int i = 0; i < 2; i++) {
    layer_case c = layer_case_for(kernel, "columns", i ? m + 9 : 9, 2, 2, i ? 24 : 264, tile_n(kernel) + 8 + 64 * i);
    c.has_biases = true;
    c.interleaved = i == c.transposed && c.activation.is_gated;
    layer_check(kernel, &c);
  }
}

// On Hopper, a tile's main loop depends on its rows, to the next 16.
static void sweep_every_height(const test_kernel *kernel) {
  int sizes[16], groups = 0;
  for (; groups < tile_m(kernel) / 16; groups++) sizes[groups] = 16 * (groups + 1) - groups % 3;
  check_sizes(kernel, "every height", sizes, groups, 8);
}

// Each warp of the thin kernels takes several runs of the depth, and the last run is short.
static void sweep_depths(const test_kernel *kernel) {
  const layer_case wide = layer_case_for(kernel, "wide", 1, 1, 2, 1160, 8);
  const layer_case many_units = layer_case_for(kernel, "many units", 1, 6, 2, 8, 296);
  layer_check(kernel, &wide);
  layer_check(kernel, &many_units);
}

static void sweep_extremes(const test_kernel *kernel) {
  const int shapes[][2] = {{0, 2}, {3, 0}, {1, 19}, {2100, 2}}; // the last is sorted in several chunks
  for (int i = 0; i < COUNT_OF(shapes); i++) {
    if (is_thin(kernel) && shapes[i][0] > 100) continue;
    layer_case c = layer_case_for(kernel, "few or many", shapes[i][0], shapes[i][1], 3, 8, 8);
    c.has_biases = true;
    c.strangers = shapes[i][0] > 100 ? 20 : 0;
    layer_check(kernel, &c);
  }
  layer_case c = layer_case_for(kernel, "saturated", 9, 2, 2, 32, 16);
  c.saturated = true;
  layer_check(kernel, &c);
}

// A token that chose only other ranks' experts adds nothing anywhere, whatever it holds.
static void dropped_choices_are_not_read(const test_kernel *kernel) {
  const layer_case c = layer_case_for(kernel, "dropped choices hold NaN", 20, 2, 2, 16, 16);
  layer l;
  if (!layer_begin(&l, kernel, &c)) return;
  l.experts.values[0] = INT32_MIN;
  l.experts.values[1] = INT32_MAX;
  l.inputs[WEIGHTS].values[0] = l.inputs[WEIGHTS].values[1] = l.inputs[X].values[0] = l.dy.values[0] = NAN;
  run(&l);
}

static void choices_change_under_a_graph(const test_kernel *kernel) {
  const layer_case c = layer_case_for(kernel, "graph replay", 30, 4, 4, 16, 16);
  layer l;
  if (!layer_begin(&l, kernel, &c)) return;
  layer_upload(&l);
  const recording graph = record_call(layer_launch, &l);
  for (int64_t i = 0; i < array_count(&l.experts); i++) l.experts.values[i] = (double)(i % 7 % 3);
  tensor_upload(&l.device.experts, &l.experts);
  replay(&graph);
  layer_verify(&l);
  recording_free(&graph);
  const tensor *outputs[] = {&l.device.y, l.device.gradients[X].data ? &l.device.gradients[X] : NULL,
                             &l.device.gradients[WEIGHTS], &l.device.gradients[W_UP], NULL};
  expect_same_bits(layer_launch, &l, outputs, kernel->emulated ? 1 : 20);
  layer_end(&l);
}

static void sweep_random(const test_kernel *kernel) {
  rng r = rng_named(kernel->info->name);
  for (int i = 0; i < (kernel->thorough && !kernel->emulated ? FULL_RANDOM_CASES : SHORT_RANDOM_CASES); i++) {
    const bool deep = i % 2; // enough to go round the deepest ring
    const int most_tokens = is_thin(kernel) ? 3 : deep ? 40 : 150;
    layer_case c = layer_case_for(kernel, "random", rng_between(&r, 1, most_tokens), rng_between(&r, 1, 4),
                                  rng_between(&r, 1, 3), 8, 8);
    c.width = 8 * (deep ? rng_between(&r, 66, 80) : rng_between(&r, 1, 12));
    c.units = 8 * rng_between(&r, 1, deep ? 4 : 20);
    c.first_expert = rng_one_in(&r, 2) ? rng_between(&r, 1, 100) : 0;
    c.strangers = rng_one_in(&r, 3);
    c.has_biases = rng_one_in(&r, 2);
    c.interleaved = c.activation.is_gated && rng_one_in(&r, 2);
    c.without = rng_one_in(&r, 3) ? rng_between(&r, 1, 63) : 0;
    c.layout = rng_one_in(&r, 2) ? SLICED : CONTIGUOUS;
    layer_check(kernel, &c);
  }
}

static void sweep(const test_kernel *kernel) {
  sweep_tile_edges(kernel);
  sweep_random(kernel);
  if (!kernel->thorough) return;
  (is_thin(kernel) ? sweep_depths : sweep_every_height)(kernel);
  if (!strstr(kernel->info->traits, "activation=swiglu")) return; // the rest is the same code for all
  sweep_extremes(kernel);
  dropped_choices_are_not_read(kernel);
  choices_change_under_a_graph(kernel);
}

KERNEL_TEST(moe, sweep, "moe") { sweep(kernel); }
KERNEL_TEST(moe_backward, sweep, "moe_backward") { sweep(kernel); }

// Every kernel against the fp64 reference: at the edges of its tiles, then on random cases. The simplest come first.
#include "backward.h"

enum { GPU_RANDOM_CASES = 30, EMULATED_RANDOM_CASES = 12, SHORT_RANDOM_CASES = 4 };

static void sweep_tile_edges(const test_kernel *kernel) {
  for (int i = 0; i < TILE_EDGE_CASES; i++) {
    backward_case c = {.deterministic = i / EDGE_SIZES % EDGE_SIZES % 2};
    if (kernel->emulated && i % (EDGE_SIZES * EDGE_SIZES) % 2) continue;
    if (attention_case_at_tile_edges(kernel, i, &c.forward)) backward_check(kernel, &c);
  }
}

// Windows that end just inside, on and just past a tile's edge, which decides the first and last tile of a dQ.
static void sweep_windows(const test_kernel *kernel) {
  for (int i = 0; i < (kernel->thorough ? 2 * EDGE_SIZES : 2); i++) {
    backward_case c = backward_case_for(kernel, 2 * tile_n(kernel) + 7, 3 * tile_n(kernel) + 7);
    c.forward.causal = i % 2;
    c.forward.top_left = i % 3 == 2;
    c.forward.window_left = size_around(tile_n(kernel), i / 2);
    c.forward.window_right = size_around(tile_m(kernel), (i / 2 + 1) % EDGE_SIZES) - 1;
    c.forward.has_window_right = true;
    backward_check(kernel, &c);
  }
}

// Under a narrow window, a tile takes the heads of its group one after another.
static void sweep_narrow_windows(const test_kernel *kernel) {
  for (int i = 0; i < (kernel->thorough ? 3 : 1); i++) {
    backward_case c = backward_case_for(kernel, 2 * tile_n(kernel) + 30, 2 * tile_n(kernel) + 30 - 9 * i);
    c.forward.name = "narrow window";
    c.forward.heads = 3;
    c.forward.causal = i != 1;
    c.forward.window_left = tile_n(kernel) / 2 - i;
    c.forward.window_right = 7;
    c.deterministic = i == 1;
    if (i == 2) c.forward.q.storage = c.forward.k.storage = PACKED;
    backward_check(kernel, &c);
  }
}

// More tiles than the device runs at once, so that blocks go from one tile to the next, and wait for each other.
static void sweep_crowds(const test_kernel *kernel) {
  static const storage storages[] = {PACKED, DENSE, DENSE};
  int n = tile_n(kernel);
  for (int i = 0; i < (kernel->thorough ? COUNT_OF(storages) : 1); i++) {
    backward_case c = backward_case_for(kernel, 0, 0);
    c.forward.name = "crowd";
    c.forward.q = (attention_side){storages[i], {9, 1, 0, 17, 3, tile_m(kernel) + 1, 40, 2}, 0};
    c.forward.k = (attention_side){storages[i], {3 * n + 5, 2 * n, 9, 0, 2 * n + 1, 30, n, 1}, 0};
    c.forward.batch = storages[i] == PACKED ? 8 : 3;
    c.forward.kv_heads = mk_device_of(kernel->context)->sm_count / 11 + 1;
    c.forward.heads = 2 * c.forward.kv_heads;
    c.forward.causal = i != 1;
    c.deterministic = i == 2;
    backward_check(kernel, &c);
  }
}

// So few tiles of keys, with so many steps, that they are cut into parts.
static void sweep_few_keys(const test_kernel *kernel) {
  for (int i = 0; i < (kernel->thorough ? 3 : 1); i++) {
    backward_case c = backward_case_for(kernel, 8 * tile_m(kernel) + 9, i == 1 ? 20 : tile_n(kernel) + 9);
    c.forward.name = "few keys";
    c.forward.heads = 4;
    c.forward.causal = c.forward.top_left = i != 1;
    if (i == 2) c.forward.q.storage = c.forward.k.storage = PACKED;
    backward_check(kernel, &c);
  }
}

// So many tiles to a head that the last heads take turns in bands, which must keep each head's tiles in order.
static void sweep_bands(const test_kernel *kernel) {
  backward_case c = backward_case_for(kernel, 9, 16 * tile_n(kernel) + 5);
  c.forward.name = "bands";
  c.forward.batch = 1, c.forward.heads = c.forward.kv_heads = 3;
  c.forward.causal = c.deterministic = true;
  if (kernel->thorough && c.forward.head_dim <= 64) backward_check(kernel, &c);
}

// The mask hides every third block, which leaves so many runs of tiles that partials go by tickets, if they may.
static void sweep_scattered(const test_kernel *kernel) {
  for (int i = 0; kernel_trait(kernel->info, "walks", 0) && i < 2; i++) {
    backward_case c = backward_case_for(kernel, 140, 9 * 128 + 5);
    c.forward.name = "scattered";
    c.forward.head_dim = c.forward.v_head_dim = 8;
    c.forward.heads = c.forward.kv_heads = kernel->emulated ? 1 : 13;
    c.deterministic = i;
    if (c.forward.as_sieve || !kernel->emulated) backward_check(kernel, &c);
  }
}

// A backward kernel serves only the calls that use all of its features.
static void restore_features(const test_kernel *kernel, attention_case *c) {
  const attention_case all = attention_case_for(kernel->info, 1, 1);
  if (c->softcap == 0) c->softcap = all.softcap;
  if (!c->alibi) c->alibi = all.alibi;
  if (!c->mask_dtype) c->mask_dtype = all.mask_dtype;
}

static backward_case random_case(const test_kernel *kernel, rng *r, int most_queries, int most_keys) {
  backward_case c = {.forward = attention_case_random(kernel->info, r, most_queries, most_keys)};
  restore_features(kernel, &c.forward);
  c.forward.remapped = c.forward.no_lse = false;
  c.deterministic = rng_one_in(r, 2);
  c.has_dlse = rng_one_in(r, 3);
  layout *layouts[] = {&c.dout_layout, &c.dq_layout, &c.dk_layout, &c.dv_layout};
  for (int i = 0; i < COUNT_OF(layouts); i++) *layouts[i] = (layout)rng_between(r, CONTIGUOUS, SLICED);
  return c;
}

static void sweep_random(const test_kernel *kernel) {
  rng r = rng_named(kernel->info->name);
  int count = !kernel->thorough ? SHORT_RANDOM_CASES : kernel->emulated ? EMULATED_RANDOM_CASES : GPU_RANDOM_CASES;
  for (int i = 0; i < count; i++) {
    backward_case c = random_case(kernel, &r, 2 * tile_m(kernel) + 40, 3 * tile_n(kernel));
    backward_check(kernel, &c);
  }
}

// The mask's gradient, with every choice of axes to sum over.
BACKWARD_TEST(dmask) {
  rng r = rng_named(kernel->info->name);
  const bool by_pattern = kernel_trait(kernel->info, "gradients", 0);
  for (int axes = 0; (by_pattern || kernel_trait(kernel->info, "mask", 0)) && axes < 16; axes++) {
    backward_case c = random_case(kernel, &r, 70, 150);
    c.forward.mask_axes = axes;
    c.has_dmask = true;
    if (by_pattern) c.deterministic = false;
    backward_check(kernel, &c);
  }
}

BACKWARD_TEST(sweep) {
  sweep_tile_edges(kernel);
  sweep_windows(kernel);
  sweep_narrow_windows(kernel);
  sweep_crowds(kernel);
  sweep_few_keys(kernel);
  sweep_bands(kernel);
  sweep_scattered(kernel);
  sweep_random(kernel);
}

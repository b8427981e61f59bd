// Every kernel against the fp64 reference: at the edges of its tiles, then on random cases. The simplest come first.
#include "attention/forward.h"

enum { FULL_RANDOM_CASES = 40, SHORT_RANDOM_CASES = 8 };

static void sweep_tile_edges(const test_kernel *kernel) {
  attention_case c;
  for (int i = 0; i < TILE_EDGE_CASES; i++)
    if (attention_case_at_tile_edges(kernel, i, &c)) forward_check(kernel, &c);
}

// Windows that end just inside, on and just past a tile's edge, on either side.
static void sweep_windows(const test_kernel *kernel) {
  for (int i = 0; i < (kernel->thorough ? 2 * EDGE_SIZES : 2); i++) {
    attention_case c = attention_case_for(kernel->info, 2 * tile_m(kernel) + 3, 3 * tile_n(kernel) + 7);
    c.count_keys = true;
    c.causal = i % 2;
    c.top_left = i % 3 == 2;
    c.window_left = size_around(tile_n(kernel), i / 2) - 1;
    c.window_right = size_around(tile_n(kernel), (i / 2 + 1) % EDGE_SIZES) - 1;
    c.has_window_left = c.has_window_right = true;
    forward_check(kernel, &c);
  }
}

// More tiles than the device runs at once, so that persistent blocks go from one tile to the next.
static void sweep_crowds(const test_kernel *kernel) {
  static const storage storages[] = {PACKED, DENSE, DENSE};
  int m = tile_m(kernel), n = tile_n(kernel);
  for (int i = 0; i < (kernel->thorough ? COUNT_OF(storages) : 1); i++) {
    attention_case c = attention_case_for(kernel->info, 0, 0);
    c.name = "crowd";
    c.q = (attention_side){storages[i], {m + 9, 1, 0, 17, 3, m, 40, 2}, 0};
    c.k = (attention_side){storages[i], {n + 5, 3 * n, 9, 0, 2 * n + 1, 30, n, 1}, 0};
    c.batch = storages[i] == PACKED ? 8 : 3;
    c.kv_heads = mk_device_of(kernel->context)->sm_count / 12 + 1;
    c.heads = 4 * c.kv_heads;
    c.causal = i != 1;
    forward_check(kernel, &c);
  }
}

// So many tiles to a head that the last heads take turns in bands, the last of which is short.
static void sweep_bands(const test_kernel *kernel) {
  attention_case c = attention_case_for(kernel->info, 16 * tile_m(kernel) + 5, 9);
  c.name = "bands";
  c.heads = c.kv_heads = 3;
  c.causal = c.top_left = true;
  if (kernel->thorough && c.head_dim <= 128) forward_check(kernel, &c);
}

// Sequences that leave one or two consumers without rows, over enough keys for those to pass on their turns.
static void sweep_short_tiles(const test_kernel *kernel) {
  const int m = tile_m(kernel), n = tile_n(kernel);
  if (kernel->info->family != MK_FAMILY_WGMMA || m % n == 0) return;
  for (int i = 0; i < (kernel->thorough ? 2 : 1); i++) {
    attention_case c = attention_case_for(kernel->info, 0, 0);
    c.name = "short tiles";
    c.q = (attention_side){PACKED, {m + 64, m + 1, 65}, 0};
    c.k = (attention_side){PACKED, {m + 64, m + 3 * n, 5 * n}, 0};
    c.batch = 3;
    c.causal = i == 0;
    forward_check(kernel, &c);
  }
}

// With 8 columns fewer, every other head starts in the middle of a 32-byte sector.
static void sweep_heads_between_sectors(const test_kernel *kernel) {
  if (kernel->info->family != MK_FAMILY_WGMMA || is_mla(kernel)) return;
  for (int i = 0; i < (kernel->thorough ? 3 : 1); i++) {
    attention_case c = attention_case_for(kernel->info, 70, tile_n(kernel) + 3);
    c.name = "heads between sectors";
    c.heads = c.kv_heads = 2;
    c.head_dim -= i == 1 ? 0 : 8;
    c.v_head_dim -= i == 2 ? 0 : 8;
    if (c.kv_dtype != MK_E4M3) forward_check(kernel, &c);
  }
}

// Where no LSE is wanted, fast_fp8 sums the rows on the tensor cores, in the steps between a tile's first and last.
static void sweep_long_rows_without_lse(const test_kernel *kernel) {
  for (int i = 0; i < (kernel_trait(kernel->info, "fast_fp8", 0) ? 4 : 0); i++) {
    attention_case c = attention_case_for(kernel->info, tile_m(kernel) + 9, 7 * tile_n(kernel) + 5);
    c.name = "long rows";
    c.no_lse = true;
    c.count_keys = i == 0, c.deviation = i == 1 ? 2 : 0, c.drifting = i == 2, c.causal = c.sinks = i == 3;
    forward_check(kernel, &c);
  }
}

static void sweep_random(const test_kernel *kernel) {
  rng r = rng_named(kernel->info->name);
  for (int i = 0; i < (kernel->thorough ? FULL_RANDOM_CASES : SHORT_RANDOM_CASES); i++) {
    // Now and then enough keys to go round the deepest pipeline several times.
    bool long_keys = i % 8 == 7;
    int most_queries = (long_keys ? 1 : 2) * tile_m(kernel) + 40, most_keys = (long_keys ? 10 : 3) * tile_n(kernel);
    attention_case c = attention_case_random(kernel->info, &r, most_queries, most_keys);
    if (is_mla(kernel) && c.head_dim <= 512) c.head_dim = 528;
    forward_check(kernel, &c);
  }
}

FORWARD_TEST(sweep) {
  sweep_tile_edges(kernel);
  sweep_windows(kernel);
  sweep_crowds(kernel);
  sweep_bands(kernel);
  sweep_short_tiles(kernel);
  sweep_heads_between_sectors(kernel);
  sweep_long_rows_without_lse(kernel);
  sweep_random(kernel);
}

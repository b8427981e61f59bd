// Every scoring kernel, with the selection after it: at the edges of its tiles, then on random cases.
#include <math.h>

#include "call.h"
#include "support/execution.h"

enum { FULL_RANDOM_CASES = 40, SHORT_RANDOM_CASES = 6 };

static void sweep_tile_edges(const test_kernel *kernel) {
  for (int i = 0; i < 4; i++) {
    indexer_case c =
        indexer_case_for(kernel, "tile edges", size_around(tile_m(kernel), i), size_around(tile_n(kernel), 3 - i), 9);
    c.integers = i % 2;
    indexer_check(kernel, &c);
  }
}

static void sweep_extremes(const test_kernel *kernel) {
  const int shapes[][3] = {{0, 5, 2}, {2, 0, 2}, {2, 5, 0}, {2, 5, 600}};
  for (int i = 0; i < COUNT_OF(shapes); i++) {
    const indexer_case c = indexer_case_for(kernel, "few or none", shapes[i][0], shapes[i][1], shapes[i][2]);
    indexer_check(kernel, &c);
  }
}

// Enough keys for several blocks, each of which goes round its stages.
static void keys_are_split(const test_kernel *kernel) {
  indexer_case c = indexer_case_for(kernel, "split", 2, 1500, 100);
  c.heads = 3, c.columns = 32, c.spare_scores = 70;
  indexer_call call;
  c.has_ranges = true;
  if (!indexer_begin(&call, kernel, &c)) return;
  call.inputs[START].values[0] = 75, call.inputs[END].values[0] = 1200;
  call.inputs[START].values[1] = 900, call.inputs[END].values[1] = 1403;
  indexer_finish(&call);
}

static void data_outside_the_ranges_do_not_matter(const test_kernel *kernel) {
  indexer_case c = indexer_case_for(kernel, "NaN outside", 2, 96, 7);
  c.keeping = PAGED, c.page_size = 16, c.has_ranges = c.physical = true;
  indexer_call call;
  if (!indexer_begin(&call, kernel, &c)) return;
  call.inputs[START].values[0] = 3, call.inputs[END].values[0] = 20;
  call.inputs[START].values[1] = 50, call.inputs[END].values[1] = 70;
  for (int key = 0; key < c.keys; key++) {
    if ((key >= 3 && key < 20) || (key >= 50 && key < 70)) continue;
    const int64_t row = row_of(&call, 0, key);
    call.inputs[K].values[row * c.columns] = call.inputs[K_SCALE].values[row] = NAN;
  }
  call.inputs[PAGE_TABLE].values[2] = INT32_MAX;
  call.inputs[PAGE_TABLE].values[5] = INT32_MIN;
  indexer_finish(&call);
}

static void ranges_change_under_a_graph(const test_kernel *kernel) {
  indexer_case c = indexer_case_for(kernel, "graph replay", tile_m(kernel) + 1, 70, 8);
  c.has_ranges = c.integers = true, c.slab_queries = 1, c.columns = 16;
  indexer_call call;
  if (!indexer_begin(&call, kernel, &c)) return;
  indexer_upload(&call);
  const recording graph = record_call(indexer_launch, &call);
  for (int query = 0; query < c.queries; query++) call.inputs[END].values[query] = 50 + query;
  tensor_upload(&call.device.inputs[END], &call.inputs[END]);
  replay(&graph);
  indexer_verify(&call);
  recording_free(&graph);
  const tensor *outputs[] = {&call.device.scores, &call.device.indices, NULL};
  expect_same_bits(indexer_launch, &call, outputs, kernel->emulated ? 1 : 20);
  indexer_end(&call);
}

static void sweep_random(const test_kernel *kernel) {
  const int page_sizes[] = {1, 7, 16, 64};
  const bool is_full = kernel->thorough && !kernel->emulated;
  rng r = rng_named(kernel->info->name);
  for (int i = 0; i < (is_full ? FULL_RANDOM_CASES : SHORT_RANDOM_CASES); i++) {
    indexer_case c = indexer_case_for(kernel, "random", rng_between(&r, 1, tile_m(kernel) + 3),
                                      rng_between(&r, 1, is_full ? 3000 : 150), rng_between(&r, 1, 60));
    c.keeping = (keeping)(i % 3);
    c.sequences = c.keeping == SHARED_KEYS ? 1 : 2;
    c.page_size = c.keeping == PAGED ? RNG_PICK(&r, page_sizes) : 1;
    c.keys += -c.keys % c.page_size + c.page_size;
    c.heads = rng_between(&r, 1, c.heads);
    c.columns = 16 * rng_between(&r, 1, 8);
    c.spare_scores = rng_one_in(&r, 3) ? rng_between(&r, -c.keys / 2, 9) : 0;
    c.slab_queries = i % 2 * rng_between(&r, 1, 2 * c.queries);
    c.has_ranges = !rng_one_in(&r, 4);
    c.integers = rng_one_in(&r, 3);
    c.no_scales = rng_one_in(&r, 4);
    c.physical = rng_one_in(&r, 2);
    c.layout = rng_one_in(&r, 2) ? SLICED : CONTIGUOUS;
    indexer_check(kernel, &c);
  }
}

KERNEL_TEST(indexer, sweep, "indexer") {
  sweep_tile_edges(kernel);
  keys_are_split(kernel);
  sweep_random(kernel);
  sweep_extremes(kernel);
  data_outside_the_ranges_do_not_matter(kernel);
  ranges_change_under_a_graph(kernel);
}

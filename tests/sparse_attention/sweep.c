// Every kernel against the reference.
#include "sparse.h"

static void check_edge_cases(const test_kernel *kernel) {
  const int m = tile_m(kernel), n = tile_n(kernel);
  check_sparse("whole tiles", (sparse_case){FLAT, 1, 1, m, 1, 1, 300, 4 * n, .full = true, .unsplit = true}, kernel);
  check_sparse("two caches", (sparse_case){POOL, 1, 3, 5, 1, 7, 9, n + 1, 1, n - 3, .lengths = true, .sinks = true},
               kernel);
  check_sparse("causal blocks", (sparse_case){DENSE, 2, 2, 3, 2, 1, 23, 3, 5, 0, CAUSAL, .lists_by_head = true},
               kernel);
  check_sparse("peaked", (sparse_case){PAGED, 1, 1, m + 1, 1, 5, 16, 2 * n - 1, .logit_std = 12}, kernel);
  check_sparse("no entries", (sparse_case){DENSE, 1, 1, 2, 1, 1, 8, 0, .sinks = true}, kernel);
  check_sparse("no tokens", (sparse_case){FLAT, 1, 0, 2, 1, 1, 8, 4}, kernel);
  if (kernel->info->family == MK_FAMILY_WGMMA) // each block takes more tiles than are announced at first
    check_sparse("short tiles", (sparse_case){FLAT, 1, 5 * mk_device_of(kernel->context)->sm_count + 1, 1, 1, 1, 9, 2},
                 kernel);
  if (kernel->emulated) return;
  check_sparse("many tiles", (sparse_case){POOL, 1, 300, 2, 1, 40, 64, 200, 1, 70, .lengths = true}, kernel);
  check_sparse("long lists", (sparse_case){FLAT, 1, 1, m + 2, 1, 1, 5000, 2048, .full = true, .unsplit = true}, kernel);
}

static void check_random_cases(const test_kernel *kernel) {
  static const layout layouts[] = {CONTIGUOUS, HEADS_FIRST, TOKENS_FIRST, SLICED};
  static const int block_sizes[] = {0, 1, 3, 16, 70};
  rng r = rng_named(kernel->info->name);
  for (int round = 0; round < (tests_are_quick() ? 1 : kernel->emulated ? 1 : 5) * ADDRESSINGS; round++) {
    sparse_case c = {round % ADDRESSINGS, rng_between(&r, 1, 2), rng_between(&r, 1, kernel->emulated ? 1 : 9)};
    c.group = rng_between(&r, 1, kernel->emulated ? 9 : 80), c.kv_heads = rng_between(&r, 1, 2);
    c.pages = rng_between(&r, 1, 6), c.page_size = rng_between(&r, 1, 40), c.block_size = RNG_PICK(&r, block_sizes);
    c.entries = rng_between(&r, 1, (kernel->emulated ? 1 : 9) * tile_n(kernel) / (c.block_size + 1) + 2);
    c.extra_entries = rng_one_in(&r, 3) ? rng_between(&r, 1, 20) : 0;
    c.visibility = rng_one_in(&r, 2) ? SEES_ALL : c.addressing == DENSE && rng_one_in(&r, 2) ? CAUSAL : BY_POSITIONS;
    c.lists_by_head = rng_one_in(&r, 2), c.lengths = rng_one_in(&r, 3), c.sinks = rng_one_in(&r, 2);
    c.logit_std = rng_one_in(&r, 3) ? 6 : 1, c.layout = RNG_PICK(&r, layouts);
    check_sparse("random", c, kernel);
  }
}

KERNEL_TEST(sparse_attention, edge_cases, "sparse_attention") { check_edge_cases(kernel); }

KERNEL_TEST(sparse_attention, sweep, "sparse_attention") { check_random_cases(kernel); }

KERNEL_TEST(sparse_attention_backward, edge_cases, "sparse_attention_backward") { check_edge_cases(kernel); }

KERNEL_TEST(sparse_attention_backward, sweep, "sparse_attention_backward") { check_random_cases(kernel); }

KERNEL_TEST(sparse_attention, split_lists, "sparse_attention") {
  const sparse_case c = {FLAT, 1, 1, 3, 1, 1, 90, 200, 1, 60, .sinks = true, .lse_without_sinks = true, .logit_std = 3};
  if (!sparse_case_begin("from a graph, and then with no workspace", &c)) return;
  sparse_data data = sparse_data_new(&c, kernel->info);
  sparse_call call;
  sparse_call_open(&call, &data, kernel);
  case_expect(call.workspace.shape[3] > 0, "the list was not split");
  recording graph = record_call(sparse_launch, &call);
  replay(&graph);
  sparse_verify(&call);
  if (!kernel->emulated) expect_same_bits(sparse_launch, &call, (const tensor *[]){&call.results[OUT], NULL}, 10);
  tensor_poison(&call.results[OUT]);
  if (EXPECT_OK(mk_sparse_attention(kernel->context, &call.desc, NULL, 0, NULL))) sparse_verify(&call);
  recording_free(&graph);
  sparse_call_close(&call);
  sparse_data_free(&data);
}

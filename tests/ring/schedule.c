// The schedule alone, with no device: blocks arrive where they are used, and the steps cover the mask exactly once.
#include <string.h>

#include "support/kernels.h"

enum { MOST_RANKS = 9 };

static mk_ring_step step_of(int ranks, int rank, bool causal, bool backward, int index) {
  mk_ring_desc desc = {.size = sizeof desc, .ranks = ranks, .rank = rank, .causal = causal};
  mk_ring_step step = mk_ring_step_init();
  cr_assert((backward ? mk_ring_backward_step : mk_ring_forward_step)(&desc, index, &step) == MK_OK, "%s",
            mk_last_error());
  return step;
}

// With one token in each chunk, counts how often each query meets each key.
static void count_pairs(int ranks, int rank, const mk_ring_step *step, int met[][2 * MOST_RANKS]) {
  for (int q = 0; q < 2; q++)
    for (int k = 0; k < 2; k++) {
      bool attends = (!step->queries || (int)step->queries == q + 1) && (!step->keys || (int)step->keys == k + 1);
      met[q ? 2 * ranks - 1 - rank : rank][k ? 2 * ranks - 1 - step->kv_rank : step->kv_rank] +=
          attends && !(step->causal && k > q);
    }
}

static void check_transfers(int ranks, int rank, bool backward, int index, const mk_ring_step *step) {
  cr_assert((step->send_kv_to == MK_NO_RANK) == (index == ranks - 1));
  cr_assert((step->send_dkv_to == MK_NO_RANK) == (!backward || index == 0));
  cr_assert((step->send_kv_to == MK_NO_RANK) == (step->receive_kv_from == MK_NO_RANK));
  cr_assert((step->send_dkv_to == MK_NO_RANK) == (step->receive_dkv_from == MK_NO_RANK));
  if (step->send_kv_to != MK_NO_RANK) {
    cr_assert(step_of(ranks, step->send_kv_to, true, backward, index).receive_kv_from == rank);
    cr_assert(step_of(ranks, step->send_kv_to, true, backward, index + 1).kv_rank == step->kv_rank);
  }
  if (step->send_dkv_to != MK_NO_RANK) {
    mk_ring_step theirs = step_of(ranks, step->send_dkv_to, true, true, index);
    cr_assert(theirs.receive_dkv_from == rank && theirs.kv_rank == step_of(ranks, rank, true, true, index - 1).kv_rank);
  }
}

static void check_pass(int ranks, bool causal, bool backward) {
  int met[2 * MOST_RANKS][2 * MOST_RANKS] = {{0}};
  for (int rank = 0; rank < ranks; rank++)
    for (int index = 0; index < ranks; index++) {
      mk_ring_step step = step_of(ranks, rank, causal, backward, index);
      cr_assert(step.kv_rank == (rank + ranks + (backward ? index + 1 : -index)) % ranks);
      count_pairs(ranks, rank, &step, met);
      check_transfers(ranks, rank, backward, index, &step);
    }
  for (int q = 0; q < 2 * ranks; q++)
    for (int k = 0; k < 2 * ranks; k++)
      cr_assert(met[q][k] == (!causal || k <= q), "%d ranks: chunk %d meets chunk %d %d times", ranks, q, k, met[q][k]);
}

Test(schedule, covers_the_mask_once_and_delivers_every_block) {
  for (int ranks = 1; ranks <= MOST_RANKS; ranks++)
    for (int mode = 0; mode < 4; mode++) check_pass(ranks, mode % 2, mode / 2);
}

static void expect_refusal(mk_ring_desc desc, int index, const char *reason) {
  mk_ring_step step = mk_ring_step_init();
  desc.size = sizeof desc;
  cr_expect(mk_ring_forward_step(&desc, index, &step) == MK_ERROR_INVALID && strstr(mk_last_error(), reason), "%s",
            reason);
  cr_expect(mk_ring_backward_step(&desc, index, &step) == MK_ERROR_INVALID && strstr(mk_last_error(), reason), "%s",
            reason);
}

Test(schedule, refusals) {
  expect_refusal((mk_ring_desc){.ranks = 0}, 0, "ranks is 0");
  expect_refusal((mk_ring_desc){.ranks = 2, .rank = 2}, 0, "rank is 2");
  expect_refusal((mk_ring_desc){.ranks = 2}, 2, "index is 2");
  expect_refusal((mk_ring_desc){.ranks = 2}, -1, "index is -1");
  expect_refusal((mk_ring_desc){.ranks = 2, .spans = mk_tensor4(NULL, MK_I32, 4, 3, 2, 5)}, 0, "spans.shape[0] is 4");
}

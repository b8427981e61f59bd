/* Sequences and their pools of states, which the rule and the convolution describe alike. */
#pragma once

#include "../core/tensor.h"
#include "api.h"
#include "params.h"

/* `tokens` has the rank `dense_rank` unless it is packed. */
static inline mk_status mki_delta_read_batch(const char *name, const mk_tensor *tokens, int32_t dense_rank,
                                             const mk_tensor *cu_seqlens, mk_delta_batch *batch) {
  const bool packed = mki_present(cu_seqlens);
  MKI_TRY(mki_check_optional("cu_seqlens", cu_seqlens, MKI_DTYPE(MK_I32), 1, 1));
  MKI_TRY(mki_check_unit_stride("cu_seqlens", cu_seqlens));
  MKI_REQUIRE(tokens->rank == dense_rank - packed, "%s.rank is %d; it must be %d with cu_seqlens, and %d without", name,
              tokens->rank, dense_rank - 1, dense_rank);
  MKI_REQUIRE(!packed || cu_seqlens->shape[0] > 0,
              "cu_seqlens.shape[0] is 0; it must be one more than the number of sequences");
  const int64_t rows = tokens->shape[!packed];
  MKI_SUPPORT(rows <= MK_MAX_ROWS, "%s.shape[%d] is %lld; it may be at most 2^28", name, !packed, (long long)rows);
  batch->sequences.starts = packed ? (const int32_t *)cu_seqlens->data : NULL;
  batch->sequences.lengths = NULL;
  batch->sequences.rows = (int32_t)rows;
  batch->count = (int32_t)(packed ? cu_seqlens->shape[0] - 1 : tokens->shape[0]);
  batch->chunks_each = packed ? 0 : (int32_t)mki_max(mki_ceil_div(rows, MK_DELTA_CHUNK), 1);
  return MK_OK;
}

/* How many numbers its chunks may take. Even an empty sequence has one. */
static inline int64_t mki_delta_chunks(const mk_delta_batch *batch) {
  if (batch->chunks_each || !batch->count) return (int64_t)batch->count * batch->chunks_each;
  return batch->sequences.rows / MK_DELTA_CHUNK + (int64_t)batch->count;
}

static inline mk_status mki_delta_check_grid(const mk_delta_batch *batch, double blocks_per_chunk) {
  const double blocks = (double)mki_delta_chunks(batch) * blocks_per_chunk;
  MKI_SUPPORT(blocks < 0x1p31, "the call has %.0f tiles; it must have fewer than 2^31", blocks);
  return MK_OK;
}

/* A view of a tensor whose axes are (batch,) row and head, and then any others. */
static inline mk_view mki_delta_view(const mk_tensor *tensor, const mk_delta_batch *batch) {
  const int32_t row = batch->chunks_each > 0;
  const mk_view view = {(char *)tensor->data, row ? mki_stride(tensor, 0) : 0, mki_stride(tensor, row),
                        mki_stride(tensor, row + 1)};
  return view;
}

static inline mk_delta_values mki_delta_values(mk_view view, mk_dtype dtype) {
  const mk_delta_values values = {view, dtype == MK_F32   ? MK_DELTA_F32
                                        : dtype == MK_F16 ? MK_DELTA_F16
                                                          : MK_DELTA_BF16};
  return values;
}

/* `each` is a state for each sequence. With slots, which have been checked, there may be any number. */
static inline mk_status mki_delta_read_pool(const char *name, const mk_tensor *states, const mk_tensor *each,
                                            const mk_tensor *slots, mk_delta_pool *pool) {
  mk_tensor expected = *each;
  memset(pool, 0, sizeof *pool);
  if (mki_present(slots)) expected.shape[0] = states->shape[0];
  MKI_TRY(mki_check_like(name, states, &expected));
  if (!mki_present(states) || mki_is_empty(states)) return MK_OK;
  const mk_view view = {(char *)states->data, mki_stride(states, 0), mki_stride(states, 2), mki_stride(states, 1)};
  pool->view = view;
  pool->size = (int32_t)states->shape[0];
  if (!mki_present(slots)) return MK_OK;
  pool->slots = (const int32_t *)slots->data;
  pool->slots_stride = slots->shape[0] > 1 ? slots->stride[0] : 0;
  pool->token_slots = slots->rank == 2 ? (int32_t)slots->shape[1] : 0;
  return MK_OK;
}

/* Both descriptors have these four, in this order. */
typedef struct mki_delta_states {
  const mk_tensor *state, *final_state, *slots, *final_slots;
} mki_delta_states;

static inline mk_status mki_delta_read_pools(mki_delta_states s, const mk_tensor *each, mk_delta_pool *state,
                                             mk_delta_pool *final_state) {
  const bool has_slots = mki_present(s.slots), has_final_slots = mki_present(s.final_slots);
  MKI_TRY(mki_check_optional("slots", s.slots, MKI_DTYPE(MK_I32), 1, 1));
  MKI_TRY(mki_check_optional("final_slots", s.final_slots, MKI_DTYPE(MK_I32), 1, 2));
  if (has_slots) MKI_TRY(mki_check_size("slots", s.slots, 0, each->shape[0], "the number of sequences"));
  if (has_final_slots)
    MKI_TRY(mki_check_size("final_slots", s.final_slots, 0, each->shape[0], "the number of sequences"));
  if (s.final_slots->rank == 2) {
    MKI_REQUIRE(s.final_slots->shape[1] > 0, "final_slots.shape[1] is 0; it must be positive");
    MKI_TRY(mki_check_unit_stride("final_slots", s.final_slots));
  }
  MKI_REQUIRE(!has_final_slots || mki_present(s.final_state), "final_slots is given without final_state");
  MKI_REQUIRE(!has_slots || mki_present(s.state) || (mki_present(s.final_state) && !has_final_slots),
              "slots is given without state");
  MKI_TRY(mki_delta_read_pool("state", s.state, each, s.slots, state));
  MKI_TRY(
      mki_delta_read_pool("final_state", s.final_state, each, has_final_slots ? s.final_slots : s.slots, final_state));
  return mki_check_writable("final_state", s.final_state);
}

static inline mk_status mki_delta_check_pool_data(mki_delta_states s, size_t alignment) {
  MKI_TRY(mki_check_data("state", s.state, alignment));
  MKI_TRY(mki_check_data("final_state", s.final_state, alignment));
  MKI_TRY(mki_check_data("slots", s.slots, 0));
  return mki_check_data("final_slots", s.final_slots, 0);
}

/* Contiguous, and with no data. */
static inline mk_tensor mki_delta_output(const mk_tensor *like, mk_dtype dtype) {
  return mk_tensor_of(NULL, dtype, like->rank, like->shape, NULL);
}

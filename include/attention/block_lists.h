/* Checking a call's lists of blocks. */
#pragma once

#include "../core/tensor.h"
#include "api.h"
#include "params.h"

#define MKI_LIST_BLOCK 128 /* a multiple of every tile that walks lists */

static inline int32_t mki_block_size(int32_t given) { return given ? given : MKI_LIST_BLOCK; }

static inline mk_status mki_check_block_size(const char *name, int32_t size) {
  MKI_REQUIRE(size >= 0, "%s is %d; it must not be negative", name, size);
  MKI_SUPPORT(size % MKI_LIST_BLOCK == 0 && size <= MK_MAX_ROWS, "%s is %d; it must be a multiple of %d, up to 2^28",
              name, size, MKI_LIST_BLOCK);
  return MK_OK;
}

/* One list for each of the kv_num_blocks. */
static inline mk_status mki_check_block_indices(const char *name, const mk_tensor *indices, const mk_tensor *counts) {
  MKI_TRY(mki_check_tensor(name, indices, MKI_DTYPE(MK_I32), 4, 4));
  for (int32_t axis = 0; axis < 3; axis++)
    MKI_TRY(mki_check_size(name, indices, axis, counts->shape[axis], "as in kv_num_blocks"));
  return mki_check_unit_stride(name, indices);
}

static inline mk_status mki_check_block_lists(const mk_attention_desc *d, const mk_attention_problem *p) {
  const mk_tensor *counts = &d->kv_num_blocks;
  const bool has_full = !mki_absent(&d->full_kv_num_blocks) || !mki_absent(&d->full_kv_indices);
  MKI_TRY(mki_check_block_size("block_q", d->block_q));
  MKI_TRY(mki_check_block_size("block_k", d->block_k));
  if (mki_absent(counts) && mki_absent(&d->kv_indices) && !has_full) return MK_OK;
  MKI_TRY(mki_check_tensor("kv_num_blocks", counts, MKI_DTYPE(MK_I32), 3, 3));
  if (counts->shape[0] != 1)
    MKI_TRY(mki_check_size("kv_num_blocks", counts, 0, p->batch, "the number of sequences, or 1"));
  if (counts->shape[1] != 1) MKI_TRY(mki_check_size("kv_num_blocks", counts, 1, p->heads, "the number of heads, or 1"));
  const int64_t blocks = mki_ceil_div(p->queries.rows, mki_block_size(d->block_q));
  if (d->q.rank == 4 && !mki_present(&d->seqlens_q) && counts->shape[2] < blocks)
    return mki_check_size("kv_num_blocks", counts, 2, blocks, "the number of blocks of queries, or more");
  MKI_TRY(mki_check_block_indices("kv_indices", &d->kv_indices, counts));
  if (!has_full) return MK_OK;
  MKI_TRY(mki_check_tensor("full_kv_num_blocks", &d->full_kv_num_blocks, MKI_DTYPE(MK_I32), 3, 3));
  MKI_TRY(mki_check_like("full_kv_num_blocks", &d->full_kv_num_blocks, counts));
  return mki_check_block_indices("full_kv_indices", &d->full_kv_indices, counts);
}

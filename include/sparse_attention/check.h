/* The opt-in check of the promises that the index tensors of sparse attention make. */
#pragma once

#include "../core/launch.h"
#include "desc.h"

/* One token of a call whose index tensors are copies on the host. */
typedef struct mki_sparse_token {
  const mki_sparse *call;
  int32_t batch, token, sequence;
  char subscripts[32]; /* such as "[1][7]" */
} mki_sparse_token;

static inline const int32_t *mki_token_values(const mki_sparse_token *t, const mk_view *view, int32_t head) {
  const int64_t offset = t->batch * view->batch_stride + t->token * view->row_stride + head * view->head_stride;
  return (const int32_t *)(const void *)(view->data + offset);
}

/* The pages of those keys of a block that the token sees. */
static inline mk_status mki_check_listed_pages(const mki_sparse_token *t, const mk_sparse_cache *cache, int64_t block) {
  const mk_pages *pages = &cache->pages;
  const mk_view *positions = &t->call->problem.positions;
  const long long count = t->call->desc.k.shape[0];
  int64_t first = block * cache->block_size, end = mki_min(first + cache->block_size, cache->keys);
  if (positions->data) end = mki_min(end, (int64_t)*mki_token_values(t, positions, 0) + 1);
  for (int64_t column = first / pages->page_size; first < end && column * pages->page_size < end; column++) {
    const int32_t page = pages->table[t->sequence * pages->table_stride + column];
    MKI_REQUIRE(page >= 0 && page < count, "page_table[%d][%lld] is %d; k has %lld pages", t->sequence,
                (long long)column, page, count);
  }
  return MK_OK;
}

static inline mk_status mki_check_token_lists(const mki_sparse_token *t, int32_t index) {
  const mk_sparse_attention_desc *d = &t->call->desc;
  const mki_sparse_side side = mki_sparse_side_of(d, index);
  const mk_sparse_cache *cache = &t->call->problem.caches[index];
  const bool is_paged = index == 0 && mki_present(&d->page_table), by_head = side.indices->rank == d->q.rank;
  const long long sequences = (is_paged ? &d->page_table : side.k)->shape[0];
  MKI_REQUIRE(cache->is_shared || (t->sequence >= 0 && t->sequence < sequences),
              "batch_idx%s is %d; %s has %lld sequences", t->subscripts, t->sequence,
              is_paged ? "page_table" : side.k_name, sequences);
  const int32_t length = cache->lengths.data ? *mki_token_values(t, &cache->lengths, 0) : cache->entries;
  MKI_REQUIRE(length >= 0 && length <= cache->entries, "%s%s is %d; it must be from 0 to %d", side.lengths_name,
              t->subscripts, length, cache->entries);
  for (int32_t head = 0; head < (by_head ? mki_size_from_end(side.indices, 2) : 1); head++) {
    char head_subscript[16] = "";
    if (by_head) (void)snprintf(head_subscript, sizeof head_subscript, "[%d]", head);
    for (int32_t place = 0; place < length; place++) {
      const int32_t entry = mki_token_values(t, &cache->indices, head)[place];
      MKI_REQUIRE(entry >= -1 && entry < cache->blocks, "%s%s%s[%d] is %d; it must be from -1 to %d", side.indices_name,
                  t->subscripts, head_subscript, place, entry, cache->blocks - 1);
      if (cache->pages.table && entry >= 0) MKI_TRY(mki_check_listed_pages(t, cache, entry));
    }
  }
  return MK_OK;
}

static inline mk_status mki_check_sparse_tokens(const mk_sparse_attention_desc *on_host) {
  mki_sparse call;
  MKI_TRY(mki_sparse_validate("desc", on_host, &call));
  const mk_sparse_problem *p = &call.problem;
  for (int32_t index = 0; index < p->batch * p->tokens; index++) {
    mki_sparse_token t = {&call, index / p->tokens, index % p->tokens, index / p->tokens, ""};
    if (on_host->q.rank == 4)
      (void)snprintf(t.subscripts, sizeof t.subscripts, "[%d][%d]", t.batch, t.token);
    else
      (void)snprintf(t.subscripts, sizeof t.subscripts, "[%d]", t.token);
    if (p->batch_idx.data) t.sequence = *mki_token_values(&t, &p->batch_idx, 0);
    MKI_TRY(mki_check_token_lists(&t, 0));
    if (mki_present(&on_host->extra_k)) MKI_TRY(mki_check_token_lists(&t, 1));
  }
  return MK_OK;
}

MK_API mk_status mk_sparse_attention_check(mk_context *context, const mk_sparse_attention_desc *desc,
                                           mk_stream stream) {
  enum { TENSORS = 7 };
  mki_sparse call;
  mk_sparse_attention_desc *d = &call.desc;
  mk_tensor *const tensors[TENSORS] = {&d->indices,    &d->lengths,       &d->positions,    &d->batch_idx,
                                       &d->page_table, &d->extra_indices, &d->extra_lengths};
  int32_t *copies[TENSORS] = {NULL};
  bool pushed = false;
  MKI_REQUIRE(context, "context is NULL");
  MKI_TRY(mki_sparse_validate("desc", desc, &call));
  MKI_TRY(mki_sparse_data(d));
  MKI_TRY(mki_enter(context, &pushed));
  mk_status status = MK_OK;
  for (int32_t index = 0; index < TENSORS && status == MK_OK; index++) {
    status = mki_read_back(context, tensors[index], stream, &copies[index]);
    tensors[index]->data = copies[index];
  }
  if (status == MK_OK) status = mki_check_sparse_tokens(d);
  for (int32_t index = 0; index < TENSORS; index++) free(copies[index]);
  return mki_leave(context, pushed, status);
}

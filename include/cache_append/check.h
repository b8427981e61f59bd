/* The opt-in check of the promises that an append's index tensors make. */
#pragma once

#include "../core/launch.h"
#include "desc.h"

/* Host copies; NULL where absent. */
typedef struct mki_append_indices {
  int32_t *positions, *cu_seqlens, *seqlens, *page_table, *batch_idx, *cu_seqlens_q, *rotary_positions;
} mki_append_indices;

/* Gives the rows that a sequence has, in a tensor of `rows` rows that `starts` may divide. */
static inline mk_status mki_append_check_span(const char *name, const int32_t *starts, int32_t sequence, int32_t rows,
                                              int32_t *length) {
  const int32_t start = starts ? starts[sequence] : 0, end = starts ? starts[sequence + 1] : rows;
  MKI_REQUIRE(start >= 0, "%s[%d] is %d; it must not be negative", name, sequence, start);
  MKI_REQUIRE(end >= start && end <= rows, "%s[%d] is %d; it must be from %d, the entry before it, to the %d rows",
              name, sequence + 1, end, start, rows);
  *length = end - start;
  return MK_OK;
}

static inline mk_status mki_append_check_room(const mk_cache_append_params *p, const mki_append_indices *host,
                                              int32_t sequence, int32_t keys) {
  const int32_t first = host->positions[sequence], slot = host->batch_idx ? host->batch_idx[sequence] : sequence;
  MKI_REQUIRE(slot >= 0 && slot < p->slots, "batch_idx[%d] is %d; %s has %d rows", sequence, slot,
              p->pages.page_size ? "page_table" : "k_cache", p->slots);
  MKI_REQUIRE(first <= p->capacity - keys, "positions[%d] is %d; with %d new tokens, that is past the cache's %d rows",
              sequence, first, keys, p->capacity);
  if (!host->page_table) return MK_OK;
  for (int32_t column = first / p->pages.page_size; column <= (first + keys - 1) / p->pages.page_size; column++) {
    const int32_t page = host->page_table[slot * p->pages.table_stride + column];
    MKI_REQUIRE(page >= 0 && page < p->page_count, "page_table[%d][%d] is %d; k_cache has %d pages", slot, column, page,
                p->page_count);
  }
  return MK_OK;
}

static inline mk_status mki_append_check_sequence(const mk_cache_append_params *p, const mki_append_indices *host,
                                                  int32_t sequence) {
  const mk_sequences *k = &p->parts[MK_APPEND_K].tokens, *q = &p->parts[MK_APPEND_Q].tokens;
  int32_t keys = 0, queries = 0;
  MKI_TRY(mki_append_check_span("cu_seqlens", host->cu_seqlens, sequence, k->rows, &keys));
  MKI_TRY(mki_append_check_span("cu_seqlens_q", host->cu_seqlens_q, sequence, q->rows, &queries));
  if (q->starts && !host->cu_seqlens_q) queries = keys;
  if (host->seqlens) {
    MKI_REQUIRE(host->seqlens[sequence] >= 0 && host->seqlens[sequence] <= keys,
                "seqlens[%d] is %d; it must be from 0 to %d", sequence, host->seqlens[sequence], keys);
    keys = host->seqlens[sequence];
  }
  if (host->positions[sequence] < 0) return MK_OK;
  if (keys > 0) MKI_TRY(mki_append_check_room(p, host, sequence, keys));

  const int32_t first = (host->rotary_positions ? host->rotary_positions : host->positions)[sequence];
  const int32_t rotated = (int32_t)mki_max(keys, p->one_query_position ? queries > 0 : queries);
  MKI_REQUIRE(!p->rotary_rows || !rotated || (first >= 0 && first <= p->rotary_rows - rotated),
              "%s[%d] is %d; with %d tokens, that is outside the %d rows of cos and sin",
              host->rotary_positions ? "rotary_positions" : "positions", sequence, first, rotated, p->rotary_rows);
  return MK_OK;
}

static inline mk_status mki_append_read_and_check(const mk_context *context, const mk_cache_append_desc *d,
                                                  const mk_cache_append_params *p, mk_stream stream,
                                                  mki_append_indices *host) {
  MKI_TRY(mki_read_back(context, &d->positions, stream, &host->positions));
  MKI_TRY(mki_read_back(context, &d->cu_seqlens, stream, &host->cu_seqlens));
  MKI_TRY(mki_read_back(context, &d->seqlens, stream, &host->seqlens));
  MKI_TRY(mki_read_back(context, &d->page_table, stream, &host->page_table));
  MKI_TRY(mki_read_back(context, &d->batch_idx, stream, &host->batch_idx));
  MKI_TRY(mki_read_back(context, &d->cu_seqlens_q, stream, &host->cu_seqlens_q));
  MKI_TRY(mki_read_back(context, &d->rotary_positions, stream, &host->rotary_positions));
  for (int32_t sequence = 0; sequence < p->batch; sequence++) MKI_TRY(mki_append_check_sequence(p, host, sequence));
  return MK_OK;
}

MK_API mk_status mk_cache_append_check(mk_context *context, const mk_cache_append_desc *desc, mk_stream stream) {
  mk_cache_append_desc d;
  mk_cache_append_params params;
  mki_append_indices host = {NULL, NULL, NULL, NULL, NULL, NULL, NULL};
  bool pushed = false;
  MKI_REQUIRE(context, "context is NULL");
  MKI_TRY(mki_append_validate(desc, &d, &params));
  MKI_TRY(mki_append_index_data(&d));
  MKI_TRY(mki_enter(context, &pushed));
  const mk_status status = mki_append_read_and_check(context, &d, &params, stream, &host);
  free(host.positions);
  free(host.cu_seqlens);
  free(host.seqlens);
  free(host.page_table);
  free(host.batch_idx);
  free(host.cu_seqlens_q);
  free(host.rotary_positions);
  return mki_leave(context, pushed, status);
}

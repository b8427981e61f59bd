/* The opt-in check of the promises that an attention descriptor's index tensors make. */
#pragma once

#include "../core/launch.h"
#include "desc.h"

/* Host copies; NULL where absent. */
typedef struct mki_attention_indices {
  int32_t *cu_seqlens_q, *cu_seqlens_k, *seqlens_q, *seqlens_k, *page_table, *batch_idx, *leftpad_k;
  int32_t *block_counts[2], *block_indices[2]; /* partial, then full */
  int32_t max_queries;
} mki_attention_indices;

/* Checks one sequence of one side ('q' or 'k') and gives its length. Paged keys have lengths but no place. */
static inline mk_status mki_check_sequence(char side, const int32_t *starts, const int32_t *lengths, int32_t sequence,
                                           int32_t rows, bool paged, int32_t *length) {
  *length = rows;
  if (starts) {
    const int32_t start = starts[sequence], end = starts[sequence + 1];
    MKI_REQUIRE(start >= 0, "cu_seqlens_%c[%d] is %d; it must not be negative", side, sequence, start);
    MKI_REQUIRE(end >= start, "cu_seqlens_%c[%d] is %d; it must not be below the entry before it, %d", side,
                sequence + 1, end, start);
    MKI_REQUIRE((paged ? end - start : end) <= rows, "cu_seqlens_%c[%d] is %d, which is past the %d rows of %c", side,
                sequence + 1, end, rows, side);
    *length = end - start;
  }
  if (lengths) {
    MKI_REQUIRE(lengths[sequence] >= 0 && lengths[sequence] <= *length, "seqlens_%c[%d] is %d; it must be from 0 to %d",
                side, sequence, lengths[sequence], *length);
    *length = lengths[sequence];
  }
  return MK_OK;
}

static inline mk_status mki_check_pages(const mki_attention *a, const int32_t *table, int32_t row, int32_t keys) {
  const mk_pages *pages = &a->problem.pages;
  for (int32_t column = 0; column < mki_ceil_div(keys, pages->page_size); column++) {
    const int32_t page = table[row * pages->table_stride + column];
    MKI_REQUIRE(page >= 0 && page < a->desc.k.shape[0], "page_table[%d][%d] is %d; k has %lld pages", row, column, page,
                (long long)a->desc.k.shape[0]);
  }
  return MK_OK;
}

static inline int64_t mki_list_offset(const mk_tensor *t, int32_t sequence, int32_t head, int32_t row) {
  return (sequence * mki_stride(t, 0) + head * mki_stride(t, 1) + row * mki_stride(t, 2)) / (int64_t)sizeof(int32_t);
}

/* Kernels pass over what is wrong here, which hides keys. Lists that sequences share may reach past a short one. */
static inline mk_status mki_check_lists(const mki_attention *a, const mki_attention_indices *host, bool full,
                                        int32_t sequence, int32_t queries) {
  const mk_attention_desc *d = &a->desc;
  const mk_tensor *counts = full ? &d->full_kv_num_blocks : &d->kv_num_blocks;
  const mk_tensor *indices = full ? &d->full_kv_indices : &d->kv_indices;
  const char *prefix = full ? "full_" : "";
  const long long rows = mki_ceil_div(queries, mki_block_size(d->block_q)), capacity = indices->shape[3];
  const long long blocks = mki_ceil_div(a->problem.keys.rows, mki_block_size(d->block_k));
  if (!mki_present(counts)) return MK_OK;
  MKI_REQUIRE(rows <= counts->shape[2], "kv_num_blocks is too small for sequence %d, which has %d queries", sequence,
              queries);
  for (int32_t head = 0; head < counts->shape[1]; head++)
    for (int32_t row = 0; row < rows; row++) {
      const int32_t count = host->block_counts[full][mki_list_offset(counts, sequence, head, row)];
      MKI_REQUIRE(count >= 0 && count <= capacity, "%skv_num_blocks[%d][%d][%d] is %d; it must be from 0 to %lld",
                  prefix, sequence, head, row, count, capacity);
      for (int32_t entry = 0; entry < count; entry++) {
        const int32_t block = host->block_indices[full][mki_list_offset(indices, sequence, head, row) + entry];
        MKI_REQUIRE(block >= 0 && block < blocks, "%skv_indices[%d][%d][%d][%d] is %d; k has %lld blocks", prefix,
                    sequence, head, row, entry, block, blocks);
      }
    }
  return MK_OK;
}

static inline mk_status mki_check_attention_indices(const mki_attention *a, const mki_attention_indices *host) {
  const mk_attention_desc *d = &a->desc;
  const bool paged = mki_present(&d->page_table);
  const long long cache_rows = paged ? d->page_table.shape[0] : d->k.shape[0];
  for (int32_t sequence = 0; sequence < a->problem.batch; sequence++) {
    int32_t queries = 0, keys = 0;
    const int32_t row = host->batch_idx ? host->batch_idx[sequence] : sequence;
    MKI_TRY(mki_check_sequence('q', host->cu_seqlens_q, host->seqlens_q, sequence, a->problem.queries.rows, false,
                               &queries));
    MKI_REQUIRE(queries <= host->max_queries, "sequence %d has %d queries; max_seqlen_q is %d", sequence, queries,
                host->max_queries);
    MKI_TRY(mki_check_sequence('k', host->cu_seqlens_k, host->seqlens_k, sequence, a->problem.keys.rows, paged, &keys));
    MKI_REQUIRE(!host->batch_idx || (row >= 0 && row < cache_rows), "batch_idx[%d] is %d; %s has %lld rows", sequence,
                row, paged ? "page_table" : "k", cache_rows);
    const int32_t padding = host->leftpad_k ? host->leftpad_k[sequence] : 0, spare = a->problem.keys.rows - keys;
    MKI_REQUIRE(padding >= 0 && padding <= spare, "leftpad_k[%d] is %d; with %d keys it must be from 0 to %d", sequence,
                padding, keys, spare);
    if (host->page_table) MKI_TRY(mki_check_pages(a, host->page_table, row, keys));
    MKI_REQUIRE(!mki_present(&d->mask) || ((d->mask.shape[2] == 1 || d->mask.shape[2] >= queries) &&
                                           (d->mask.shape[3] == 1 || d->mask.shape[3] >= keys)),
                "mask is too small for sequence %d, which has %d queries and %d keys", sequence, queries, keys);
    MKI_TRY(mki_check_lists(a, host, false, sequence, queries));
    MKI_TRY(mki_check_lists(a, host, true, sequence, queries));
  }
  return MK_OK;
}

static inline mk_status mki_read_and_check(const mk_context *context, const mki_attention *a, mk_stream stream,
                                           mki_attention_indices *host) {
  MKI_TRY(mki_read_back(context, &a->desc.cu_seqlens_q, stream, &host->cu_seqlens_q));
  MKI_TRY(mki_read_back(context, &a->desc.cu_seqlens_k, stream, &host->cu_seqlens_k));
  MKI_TRY(mki_read_back(context, &a->desc.seqlens_q, stream, &host->seqlens_q));
  MKI_TRY(mki_read_back(context, &a->desc.seqlens_k, stream, &host->seqlens_k));
  MKI_TRY(mki_read_back(context, &a->desc.page_table, stream, &host->page_table));
  MKI_TRY(mki_read_back(context, &a->desc.batch_idx, stream, &host->batch_idx));
  MKI_TRY(mki_read_back(context, &a->desc.leftpad_k, stream, &host->leftpad_k));
  MKI_TRY(mki_read_back(context, &a->desc.kv_num_blocks, stream, &host->block_counts[0]));
  MKI_TRY(mki_read_back(context, &a->desc.kv_indices, stream, &host->block_indices[0]));
  MKI_TRY(mki_read_back(context, &a->desc.full_kv_num_blocks, stream, &host->block_counts[1]));
  MKI_TRY(mki_read_back(context, &a->desc.full_kv_indices, stream, &host->block_indices[1]));
  return mki_check_attention_indices(a, host);
}

static inline mk_status mki_attention_check(mk_context *context, const mk_attention_desc *desc, int32_t max_queries,
                                            mk_stream stream) {
  mki_attention attention;
  mki_attention_indices host = {NULL, NULL, NULL, NULL, NULL, NULL, NULL, {NULL, NULL}, {NULL, NULL}, max_queries};
  bool pushed = false;
  MKI_REQUIRE(context, "context is NULL");
  MKI_TRY(mki_attention_inputs_with_qv(desc, &attention));
  MKI_TRY(mki_attention_data(&attention.desc));
  MKI_TRY(mki_enter(context, &pushed));
  const mk_status status = mki_read_and_check(context, &attention, stream, &host);
  free(host.cu_seqlens_q);
  free(host.cu_seqlens_k);
  free(host.seqlens_q);
  free(host.seqlens_k);
  free(host.page_table);
  free(host.batch_idx);
  free(host.leftpad_k);
  for (int32_t list = 0; list < 2; list++) free(host.block_counts[list]), free(host.block_indices[list]);
  return mki_leave(context, pushed, status);
}

MK_API mk_status mk_attention_check(mk_context *context, const mk_attention_desc *desc, mk_stream stream) {
  return mki_attention_check(context, desc, MK_MAX_ROWS, stream);
}

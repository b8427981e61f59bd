/* The opt-in check of the indexer's ranges and pages. */
#pragma once

#include "../core/launch.h"
#include "desc.h"

/* Host copies; NULL where absent. */
typedef struct mki_indexer_lists {
  int32_t *start, *end, *page_table;
} mki_indexer_lists;

/* Checks a query's entry of start or end. `value` keeps its default if there is none. */
static inline mk_status mki_indexer_check_bound(const mki_indexer *x, const char *name, const mk_tensor *tensor,
                                                const int32_t *host, int64_t sequence, int64_t query, int64_t *value) {
  const mk_view view = mki_indexer_view(x, tensor);
  char place[48];
  if (host) *value = host[(sequence * view.batch_stride + query * view.row_stride) / (int64_t)sizeof *host];
  if (*value >= 0 && *value <= x->keys) return MK_OK;
  const int used = x->query_axes == 2 ? snprintf(place, sizeof place, "[%d]", (int)sequence) : 0;
  (void)snprintf(place + used, sizeof place - (size_t)used, "[%d]", (int)query);
  return MKI_FAIL(MK_ERROR_INVALID, "%s%s is %lld; it must be from 0 to %lld", name, place, (long long)*value,
                  (long long)x->keys);
}

static inline mk_status mki_indexer_check_query(const mki_indexer *x, const mki_indexer_lists *host, int64_t sequence,
                                                int64_t query) {
  const mk_indexer_desc *d = &x->desc;
  int64_t start = 0, end = x->keys;
  MKI_TRY(mki_indexer_check_bound(x, "start", &d->start, host->start, sequence, query, &start));
  MKI_TRY(mki_indexer_check_bound(x, "end", &d->end, host->end, sequence, query, &end));
  if (!host->page_table || start >= end) return MK_OK;
  const int32_t *pages = host->page_table + sequence * mki_stride(&d->page_table, 0) / (int64_t)sizeof *pages;
  for (int64_t column = start / x->page_size; column * x->page_size < end; column++)
    MKI_REQUIRE(pages[column] >= 0 && pages[column] < x->pages, "page_table[%lld][%lld] is %d; k has %lld pages",
                (long long)sequence, (long long)column, pages[column], (long long)x->pages);
  return MK_OK;
}

static inline mk_status mki_indexer_read_and_check(const mk_context *context, const mki_indexer *x, mk_stream stream,
                                                   mki_indexer_lists *host) {
  MKI_TRY(mki_read_back(context, &x->desc.start, stream, &host->start));
  MKI_TRY(mki_read_back(context, &x->desc.end, stream, &host->end));
  MKI_TRY(mki_read_back(context, &x->desc.page_table, stream, &host->page_table));
  for (int64_t each = 0; each < x->sequences * x->queries; each++)
    MKI_TRY(mki_indexer_check_query(x, host, each / x->queries, each % x->queries));
  return MK_OK;
}

MK_API mk_status mk_indexer_check(mk_context *context, const mk_indexer_desc *desc, mk_stream stream) {
  mki_indexer indexer;
  mki_indexer_lists host = {NULL, NULL, NULL};
  bool pushed = false;
  MKI_REQUIRE(context, "context is NULL");
  MKI_TRY(mki_indexer_validate(desc, &indexer));
  MKI_TRY(mki_indexer_check_data(&indexer.desc));
  MKI_TRY(mki_enter(context, &pushed));
  const mk_status status = mki_indexer_read_and_check(context, &indexer, stream, &host);
  free(host.start);
  free(host.end);
  free(host.page_table);
  return mki_leave(context, pushed, status);
}

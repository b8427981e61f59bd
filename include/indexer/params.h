/* The indexer as kernels see it. Queries that share their keys are one sequence; dense keys have a page for each. */
#pragma once

#include "../core/params.h"

#define MK_INDEXER_RUN 16 /* neighbouring scores that a thread of the selection loads together */

/* Which keys each query has, and where they are. */
typedef struct mk_indexer_keys {
  mk_view start, end;
  const int32_t *table; /* NULL if a sequence's page has its own number */
  int64_t table_stride;
  int32_t count, pages, page_size;
  mk_divisor by_page_size;
} mk_indexer_keys;

/* A tile is some neighbouring queries of one sequence. Its keys are dealt to `splits` blocks. */
typedef struct mk_indexer_params {
  mk_view q, weights, k, k_scale, scores;
  mk_indexer_keys keys;
  int64_t scores_origin; /* the bytes of all queries' scores that come before scores.data */
  int32_t queries, heads, row_chunks;
  int32_t first_tile, tiles, tiles_per_sequence, splits;
  int32_t width, fills; /* how many keys have a score, and whether those outside a query's range must be -inf */
} mk_indexer_params;

typedef struct mk_indexer_select_params {
  const float *slab;
  mk_view indices;
  mk_indexer_keys keys;
  int32_t slab_stride, first_query, queries, top, physical;
} mk_indexer_select_params;

/* An append as its kernel sees it. */
#pragma once

#include "../attention/params.h"

/* A few neighbouring lanes share a head. Each has up to MK_APPEND_RUNS runs of 8 columns. */
enum { MK_APPEND_RUNS = 4, MK_APPEND_WIDEST = 32 * 8 * MK_APPEND_RUNS };
enum { MK_APPEND_K, MK_APPEND_V, MK_APPEND_Q, MK_APPEND_PARTS };

/* Rows of f32, bf16 or f16 values. Absent if data is NULL. */
typedef struct mk_append_table {
  const char *data;
  int64_t row_stride; /* in bytes */
  int32_t element, columns;
} mk_append_table;

/* One of k, v and q. Each has blocks of its own, which count through its heads, token by token. */
typedef struct mk_append_part {
  mk_view from, to, to_scales;
  mk_sequences tokens;
  mk_append_table norm;
  mk_head_values scale;
  mk_divisor by_heads, by_rows;
  int32_t first_block, all_heads;
  int32_t heads, dim, log2_lanes, runs;
  int32_t from_element, to_element;
  int32_t format; /* its place among the formats, in the order of their names; 0 for a plain cache */
} mk_append_part;

typedef struct mk_cache_append_params {
  mk_append_part parts[MK_APPEND_PARTS];
  const int32_t *positions, *rotary_positions, *batch_idx;
  mk_pages pages;
  int32_t batch;
  int32_t slots, capacity; /* the sequences that the cache or its page table has room for, and the rows of each */
  int32_t page_count;
  mk_append_table cos, sin;
  int32_t rotary_rows, rotary_offset, interleaved, one_query_position;
  float epsilon;
  int32_t is_short; /* the call is bound by latency rather than by memory */
} mk_cache_append_params;

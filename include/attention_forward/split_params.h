/* The schedule of the split-KV forward kernel, which a kernel works out from lengths that only the device knows. */
#pragma once

#include "../attention/params.h"
#include "../attention/schedule_params.h"

/* What a sequence asks of each key head. A step is one tile of its packed rows by one tile of keys. */
typedef struct MK_ALIGNED(16) mk_sequence_load {
  int32_t query_start, queries, key_start, keys;
  int32_t first_key; /* those before it are the shared prefix's */
  int32_t tiles;
  int32_t steps, most_steps; /* of a typical tile, and of the longest */
} mk_sequence_load;

/* One tile of a sequence's packed rows, over one split of its keys, for all key heads. A sequence's slots are
 * consecutive, and alike. */
typedef struct MK_ALIGNED(16) mk_split_slot {
  int32_t sequence; /* -1 for all tokens over the shared prefix */
  int32_t first_slot;
  int32_t query_start, queries, key_start, keys;
  int32_t first_key; /* those before it are the shared prefix's */
  int32_t splits;
  int32_t first_partial; /* where its results go, [split, token], or -1 if they are whole */
  int32_t heads_together;
} mk_split_slot;

/* A token whose partial results are to be merged. */
typedef struct MK_ALIGNED(8) mk_merge_job {
  int32_t sequence, row;
  int32_t first_partial, stride, splits;
  int32_t shared_token; /* its place among the tokens over the shared prefix, or -1 */
} mk_merge_job;

/* Tiles are claimed from two queues. Heavy tiles share their keys with others, so arithmetic bounds them; memory bounds
 * the light ones. The queues are interleaved, so that both run at once, and the one with shorter tiles ends alone. */
typedef struct mk_split_table {
  uint32_t tiles_claimed;
  uint32_t heavy, light;
  uint32_t interleaved;
  uint32_t light_share; /* of the interleaved tiles, in 2^-31 */
  uint32_t ends_light;
  int32_t jobs;
  int32_t prefix_partial, prefix_splits;
} mk_split_table;

typedef struct mk_split_schedule {
  mk_split_table *table;
  mk_sequence_load *loads;
  mk_split_slot *slots;
  mk_merge_job *jobs;
  float *partial_out;   /* [partial, head, column] */
  float *partial_stats; /* [partial, head], each an offset and a sum */
  const int32_t *shared_prefix;
  int32_t tokens;                /* all that q has room for */
  int32_t spare_slots, partials; /* what the workspace has for splitting */
  int32_t tile_m, tile_n, step_bytes;
  mk_divisor by_tile_m, by_tile_n;
  int32_t workers; /* blocks that run at once */
  int32_t batch_invariant;
  int32_t out_element;
  int32_t sharers; /* lanes that take turns at the splits of the same columns, when merging */
} mk_split_schedule;

typedef struct mk_split_params {
  mk_attention_problem problem;
  mk_split_schedule schedule;
  mk_gaps gaps;
} mk_split_params;

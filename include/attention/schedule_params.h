/* How the tiles of a batch of sequences are dealt to blocks. */
#pragma once

#include "../core/params.h"

/* One slot is one tile of rows, for all heads. A sequence's slots are consecutive. */
typedef struct mk_slot {
  int32_t sequence, first_slot;
} mk_slot;

/* The head of the workspace; the slots follow it. */
typedef struct mk_tile_table {
  uint32_t tiles_claimed;
  int32_t slot_count;
} mk_tile_table;

typedef struct mk_schedule {
  mk_tile_table *table; /* NULL if nothing needs one */
  int32_t ragged;       /* the table has slots, because the tiled sequences differ in length */
  int32_t dynamic;      /* persistent blocks claim tiles from the table, because tiles differ in work */
  int32_t batch, heads;
  int32_t group;      /* heads that read the same data, and so should run together */
  int32_t tail_tiles; /* how many of the last tiles to order by work alone, so that all blocks finish together */
} mk_schedule;

/* The rows of forward's results that lie outside every sequence. */
typedef struct mk_gaps {
  mk_view out, lse;
  mk_sequences queries;
  int32_t batch, heads;
  int32_t head_chunks; /* of 16 bytes, in one head of a row of out */
  int32_t blocks;      /* that clear them */
} mk_gaps;

typedef struct mk_tile_table_params {
  mk_schedule schedule;
  mk_sequences tiled;    /* the side that is cut into tiles */
  mk_sequences streamed; /* the side that each tile runs over */
  int32_t tile_rows;
  mk_gaps gaps;
} mk_tile_table_params;

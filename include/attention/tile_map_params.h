/* Which tiles of the logits a kernel walks. Lists, a pattern's `visible` and a mask tensor all become one such map. */
#pragma once

#include "params.h"

/* Each has a bit for 32 tiles of keys. */
typedef struct MK_ALIGNED(16) mk_tile_word {
  uint32_t shown;   /* some query may see some key */
  uint32_t partial; /* `visible` has a say */
  uint32_t biased;  /* the mask tensor has */
  uint32_t cached;  /* what `visible` says is in the map's bits */
} mk_tile_word;

/* Numbers the tiles along one side of the logits. A stride of 0 makes sequences or heads share theirs. A packed
 * sequence's start at (its first row) / tile + its index, so that no two have the same. */
typedef struct mk_tile_side {
  int32_t batch_stride, head_stride;
  int32_t words; /* for each, with a bit for the tiles along the other side */
} mk_tile_side;

/* A line is a tile of queries with all keys, and a column a tile of keys with all queries. */
typedef struct mk_tile_map {
  mk_tile_word *lines; /* NULL if there is no map; every tile is then shown, partial and biased */
  uint32_t *columns;   /* for backward: `shown`, transposed */
  int32_t *order;      /* for forward: each sequence's tiles of queries, from the fewest shown tiles up */
  /* A bit for each logit of a line's first partial tile at each place in a word. NULL if no heads would share them. */
  uint32_t *bits;
  mk_tile_side line, column;
  int32_t slots; /* for tiles, in a line's bits */
} mk_tile_map;

/* FlexAttention's lists; strides count bytes. Absent if counts.data is NULL. */
typedef struct mk_block_lists {
  mk_view counts, indices;
  int32_t capacity; /* of each list */
} mk_block_lists;

/* The block_mask kernel's passes. Each needs all of the one before it; only one of the last two runs. */
enum { MK_SCAN_TILES, MK_CLASSIFY_TILES, MK_INDEX_TILES, MK_LIST_TILES };

enum { MK_MOST_ORDERED_LINES = 2048 }; /* with more, the order matters little */

typedef struct mk_block_mask_params {
  mk_attention_problem problem;
  mk_tile_map map;
  uint8_t *findings; /* the scan's, for each tile of each line; NULL without one */
  int32_t pass;
  int32_t batch, heads; /* that have lines of their own */
  int32_t tile_m, tile_n;
  mk_block_lists partial, full;
  int32_t list_batch, list_heads, list_rows; /* their shape */
  int32_t block_q, block_k;
  int32_t reads_lists;
} mk_block_mask_params;

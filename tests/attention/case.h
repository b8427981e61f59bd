// One attention call, described by shapes and options alone. Zero means absent or default.
#pragma once

#include "support/kernels.h"
#include "support/tensor.h"

enum { MAX_LENGTHS = 8 };

typedef enum {
  DENSE,       // every sequence has lengths[0] rows
  DENSE_USED,  // with seqlens; the buffer has `spare` more rows than the longest needs
  PACKED,      // with cu_seqlens; `spare` rows follow the last sequence
  PACKED_USED, // with both; `spare` rows follow each sequence
} storage;

// The queries, or the keys and values. Rows that are not in use hold NaN.
typedef struct {
  storage storage;
  int lengths[MAX_LENGTHS]; // a larger batch repeats them
  int spare;
} attention_side;

// How many values an optional per-head tensor has.
typedef enum { NO_VALUES, PER_TENSOR, PER_HEAD, PER_SEQUENCE_AND_HEAD } granularity;

// The axes along which a mask tensor varies; it broadcasts along the others.
enum { MASK_BATCH = 1, MASK_HEADS = 2, MASK_QUERIES = 4, MASK_KEYS = 8 };

typedef struct {
  const char *name;
  int batch, heads, kv_heads, head_dim, v_head_dim;
  mk_dtype q_dtype, kv_dtype, out_dtype;
  attention_side q, k;
  int leftpad;   // sequence b has b times as many rows before its keys, which are DENSE_USED
  bool remapped; // through batch_idx; needs keys that are not packed
  int page_size; // keys are paged, whatever k.storage says; k.spare widens the table

  bool causal, top_left, has_window_left, has_window_right, has_scale;
  int window_left, window_right;
  float scale, softcap;
  granularity alibi, descales;
  mk_dtype mask_dtype;
  int mask_axes;
  bool as_pattern;      // the cap, the slopes and an f32 mask go to the pattern `twin`, which does the same with them
  bool as_sieve;        // an f32 mask of 0 and -inf, which heads share, goes to the pattern `sieve` as its `visible`
  int block_q, block_k; // of random lists of blocks
  int list_axes;        // MASK_BATCH and MASK_HEADS, as for the mask
  float dropout;
  bool sinks, no_lse;
  int split_size; // for decode

  // Of q, k and v, which are normal: a power of two, or 0 for 1. At 2 a few keys hold most of a row's weight.
  int deviation;
  bool drifting; // the logits rise along some rows and fall along the others
  // Random inputs blur which keys a row saw. With this set q is 0 and v one-hot, so that out counts them.
  bool count_keys;
  layout q_layout, k_layout, v_layout, out_layout, lse_layout;
} attention_case;

// One dense sequence and one head, in the kernel's own dims and dtypes and with every feature that it was made for.
attention_case attention_case_for(const mk_kernel_info *info, int queries, int keys);
// True if no such feature changes the mathematics.
bool attention_case_is_plain(const attention_case *c);
// Item `index` of TILE_EDGE_CASES: queries and keys around the edges of the kernel's tiles, first with no mask and
// then causal. Returns false if a short sweep leaves it out.
enum { TILE_EDGE_CASES = 2 * EDGE_SIZES * EDGE_SIZES };
bool attention_case_at_tile_edges(const test_kernel *kernel, int index, attention_case *c);
// Item `index` of PEAKED_CASES: data like a trained model's, and enough of it to measure an RMS error. Returns false
// if a short sweep leaves it out.
enum { PEAKED_CASES = 4 };
bool attention_case_peaked(const test_kernel *kernel, int index, attention_case *c);
// Draws everything else that the kernel serves. Lengths reach `most_queries` and `most_keys`, and favour tile edges.
attention_case attention_case_random(const mk_kernel_info *info, rng *r, int most_queries, int most_keys);

int attention_length(const attention_side *side, int sequence);
static inline bool is_packed(const attention_side *side) { return side->storage >= PACKED; }

// As case_begin, with the whole case as the label.
bool attention_case_begin(const attention_case *c);
const char *attention_case_text(const attention_case *c);

// Attention in fp64, row by row from its definition, beside its low-precision twin.
#pragma once

#include "support/expected.h"

// One sequence: where its queries and keys lie. Packed tensors have a batch of 1; a cache row may be shared.
typedef struct {
  int q_batch, q_start, q_length;
  int k_batch, k_start, k_length;
} attention_sequence;

typedef enum { HIDDEN_BLOCK, PARTIAL_BLOCK, FULL_BLOCK } block_kind;

typedef struct {
  array q, k, v; // [batch, tokens, heads, dim]; v's dim may differ
  const attention_sequence *sequences;
  int sequence_count;
  mk_dtype dtype;                  // what the twin rounds to
  mk_dtype weight_dtype;           // optional: a narrower type in which the kernel may hold the probabilities
  array q_scale, k_scale, v_scale; // optional multipliers of the stored values: [1, 1, sequences or 1, KV heads or 1]

  double scale;
  bool top_left;
  int64_t window_left, window_right; // negative: unbounded. Causal is window_right = 0.
  double softcap;                    // 0: none
  array slopes;                      // optional ALiBi: [1, 1, sequences or 1, heads]
  array mask;                        // optional, added: [sequences, heads, queries, keys]; any axis may be 1
  array sinks;                       // optional: [1, 1, 1, heads]

  array blocks; // optional: [sequences, heads, blocks of queries, blocks of keys], each a block_kind; 1s broadcast
  int block_q, block_k;
  bool mask_is_visible; // the mask stands for a pattern's `visible`, so full blocks go without it
  double dropout;
  uint64_t seed, offset;
  bool products_share_sign; // in each row's largest logit
} attention_problem;

// Rows that belong to no sequence stay NaN.
typedef struct {
  expected out; // [batch, tokens, heads, v's dim]
  array lse;    // [1, batch, heads, tokens]
} attention_result;

attention_result attention_reference(const attention_problem *p);
void attention_result_free(attention_result *result);
// Compares out, and lse unless it is absent.
bool expect_attention(const attention_problem *p, const attention_result *wanted, const array *out, const array *lse);

// The pieces, for references that build on this one.

typedef struct {
  int sequence, head, kv_head, query;
  int first_key, end_key; // the keys that the window leaves, counted from the sequence's start
  double scale, v_scale;  // with the stored values' multipliers folded in
} attention_row;

attention_row attention_row_at(const attention_problem *p, int sequence, int head, int query);
const double *attention_query(const attention_problem *p, attention_row row);
const double *attention_key(const attention_problem *p, attention_row row, int key);
const double *attention_value(const attention_problem *p, attention_row row, int key);
// The logit of a key whose product with the query is `dot`: scaled, capped and biased.
double attention_logit(const attention_problem *p, attention_row row, int key, double dot);
// What dropout multiplies a weight by.
double attention_dropout_factor(const attention_problem *p, attention_row row, int key);

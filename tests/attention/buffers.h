// An attention problem on the device, with the descriptor that points at it.
#pragma once

#include "attention/inputs.h"

typedef struct {
  mk_pattern_argument *pattern_arguments;
  mk_attention_desc desc;
  tensor q, k, v, out, lse;
  tensor cu_seqlens_q, cu_seqlens_k, seqlens_q, seqlens_k, page_table, batch_idx;
  tensor q_scale, k_scale, v_scale, slopes, mask, sinks;
  tensor leftpad_k, dropout_seed;
  tensor block_counts[2], block_indices[2]; // partial, then full
} attention_buffers;

// Uploads the inputs; out and lse start as NaN.
attention_buffers attention_buffers_new(const attention_case *c, const attention_problem *p);
void attention_buffers_free(attention_buffers *b);
// Changes how many rows a batch of one sequence uses, on the device and in the problem.
void attention_buffers_use(const attention_buffers *b, const attention_problem *p, int queries, int keys);
// Downloads out and lse, and compares them with the reference.
bool attention_buffers_check(const attention_buffers *b, const attention_problem *p);

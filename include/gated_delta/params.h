/* What the kernels of the gated delta rule receive. */
#pragma once

#include "../core/params.h"

#define MK_DELTA_CHUNK 64       /* tokens */
#define MK_DELTA_COLUMNS 64     /* of v, that a block takes */
#define MK_DELTA_SHARED_HEADS 4 /* the most value heads that one block prepares, when gates are by head */

enum { MK_DELTA_F32, MK_DELTA_F16, MK_DELTA_BF16 };

/* Values that are read one at a time, and so may have any float type. */
typedef struct mk_delta_values {
  mk_view view;
  int32_t type;
} mk_delta_values;

/* States by slot. The view's batch is the slot. */
typedef struct mk_delta_pool {
  mk_view view;
  const int32_t *slots; /* NULL: a sequence's slot is its index */
  int64_t slots_stride; /* from one sequence to the next */
  int32_t size;         /* 0 if there is no pool */
  int32_t token_slots;  /* how many tokens of a sequence have a slot each; 0 if it has one, for its end */
} mk_delta_pool;

/* Chunks have numbers that need no table. Those of a packed sequence start at its first row / 64 + its index. */
typedef struct mk_delta_batch {
  mk_sequences sequences;
  int32_t count;
  int32_t chunks_each; /* unless packed */
} mk_delta_batch;

typedef struct mk_gated_delta_params {
  mk_tensor_map q_map, k_map;
  mk_view q, k, v, out;
  mk_delta_values g, beta;
  const float *a_log, *dt_bias;
  mk_delta_pool state, final_state;
  mk_delta_batch batch;
  int32_t key_heads, heads, group, v_dim;
  float scale, lower_bound, beta_limit;
  int32_t normalize;
  char *records; /* what the prepare kernel leaves for each chunk and head */
  int32_t record_bytes;

  /* For the backward pass. Each chunk and head has its state, the gradient of the next, and its residuals. */
  mk_view dout, dq, dk, dv, dg, dbeta;
  mk_delta_pool dstate, dfinal_state;
  char *states, *dstates, *residuals;
} mk_gated_delta_params;

#define MK_CONV_WIDTH 4      /* the most taps, and the most inputs in a state */
#define MK_CONV_CHANNELS 256 /* that a block takes */

/* In each view, a head is a channel. */
typedef struct mk_causal_conv_params {
  mk_view x, out;
  mk_delta_values weight, bias;
  mk_delta_pool state, final_state;
  mk_delta_batch batch;
  int32_t channels, width, state_rows, silu;
} mk_causal_conv_params;

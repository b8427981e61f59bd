#pragma once

#include "../attention/params.h"
#include "../attention/schedule_params.h"
#include "../attention/tile_map_params.h"

/* Beyond this a base-2 LSE is too coarse to give P directly; see templates/attention_backward/huge_lse.cu.in. */
#define MK_HUGE_LSE 4096.0f
/* A call that has such a row counts its tiles from here, so that each block learns of it with its claim. */
#define MK_HUGE_LSE_BIT 0x80000000u

typedef struct mk_attention_backward_params {
  mk_tensor_map q_map, k_map, v_map, dout_map, dk_map, dv_map; /* for the kernels that use TMA */
  mk_attention_problem problem;
  mk_schedule schedule; /* of the tiles of keys */
  mk_view dout, dlse, dq, dk, dv, dsinks;

  /* Queries are cut into slots of slot_rows rows. These arrays have an entry for each slot and head. */
  float *lse_delta;      /* each row's base-2 LSE, then each row's delta */
  uint32_t *dq_arrivals; /* how many partials are in dq_accum; and a second count, of tickets or the other half */
  float *dq_accum;       /* dQ so far, in the order that the kernel's threads hold it */
  int32_t slots, slot_rows;

  /* If tiles of keys are cut into parts, these arrays have an entry for every 16 of their keys and each head. */
  uint32_t *dkv_arrivals; /* for each warp's columns of dK and of dV: how many parts have added to it */
  float *dkv_accum;       /* dK, then dV, so far */
  mk_sequences key_slots; /* the keys, less any left padding, which takes no slots */
  int32_t parts, part_bits, dkv_counters;

  float to_logit; /* from a score to a base-2 logit */
  int32_t is_bf16, deterministic;
  int32_t head_by_head; /* a tile finishes one head of its group before it starts the next */
  int32_t tile_keys;
  mk_tile_map map;
  /* If not NULL, where prepare says whether partials of dQ are ordered as they come, and not by their keys. */
  uint32_t *by_tickets;
} mk_attention_backward_params;

enum { MK_DMASK_TILE_M = 16, MK_DMASK_TILE_N = 64 };

/* What a helper needs to recompute the gradient of the logits. */
typedef struct mk_backward_logits {
  mk_attention_problem problem;
  mk_view dout, dlse;
  mk_tile_map map;
  int32_t tile_m, tile_n; /* of the map */
} mk_backward_logits;

typedef struct mk_backward_dmask_params {
  mk_backward_logits logits;
  mk_view dmask;
  int64_t key_stride;
  int32_t batch, heads, rows, keys; /* the mask's own shape */
} mk_backward_dmask_params;

typedef struct mk_backward_dpattern_params {
  mk_backward_logits logits;
  mk_pattern_tensor gradients[MK_PATTERN_SLOTS]; /* f32, in the order of the pattern's tensors; NULL if not wanted */
  int32_t clears;                                /* this launch does nothing else */
} mk_backward_dpattern_params;

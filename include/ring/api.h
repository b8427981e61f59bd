/* The schedule of ring attention: what a rank computes, sends and receives at each step. Queries stay where they are,
 * and blocks of keys and values go round. These functions need no GPU, and the transport is the caller's. */
#pragma once

#include "../thd/api.h"

#define MK_NO_RANK (-1) /* in a step: there is no such transfer */

/* One rank's place in a ring. */
typedef struct mk_ring_desc {
  uint32_t size;    /* of this struct */
  int32_t ranks;    /* how many there are, and so steps */
  int32_t rank;     /* this one, from 0 */
  bool causal;      /* the whole attention is */
  bool reserved[3]; /* must be false */
  mk_tensor spans;  /* optional; from MK_THD_RING_SPANS */
} mk_ring_desc;

/* What a rank computes and transfers at one step. */
typedef struct mk_ring_step {
  uint32_t size; /* of this struct */

  int32_t kv_rank;     /* the owner of the block of keys and values at hand */
  mk_thd_part queries; /* the part of the rank's own queries that attends */
  mk_thd_part keys;    /* the part of that block that they attend to */
  bool causal;         /* for mk_attention_desc */
  bool reserved[7];    /* must be false */

  /* With spans: the fields of mk_attention_desc that select those parts in place, and leave the padding out. */
  mk_tensor cu_seqlens_q; /* i32 [B + 1]: where that part of the queries starts */
  mk_tensor cu_seqlens_k; /* the same for the keys */
  mk_tensor seqlens_q;    /* i32 [B]: how many of its rows are real tokens */
  mk_tensor seqlens_k;    /* the same for the keys */

  /* The transfers to run meanwhile. Each is a rank, or MK_NO_RANK. */
  int32_t send_kv_to;       /* gets the block at hand */
  int32_t receive_kv_from;  /* gives the next step's block */
  int32_t send_dkv_to;      /* backward: gets the sum of dK and dV that the step before made */
  int32_t receive_dkv_from; /* backward: gives the sum that this step adds to */
} mk_ring_step;

/* A descriptor with its size set and all else absent. */
MK_API mk_ring_desc mk_ring_desc_init(void);

/* A step with its size set and no transfers, to be filled. */
MK_API mk_ring_step mk_ring_step_init(void);

/* Describes step `index`, from 0 to ranks - 1. The forward ring starts with the rank's own block. */
MK_API mk_status mk_ring_forward_step(const mk_ring_desc *desc, int32_t index, mk_ring_step *step);

/* Likewise. The backward ring starts with the block that the forward one ended with, and ends with the rank's own. */
MK_API mk_status mk_ring_backward_step(const mk_ring_desc *desc, int32_t index, mk_ring_step *step);

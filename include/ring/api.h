/* The schedule of ring attention: what a rank computes, sends and receives at each step. Queries stay where they are,
 * and blocks of keys and values go round. These functions need no GPU, and the transport is the caller's. */
#pragma once

#include "../thd/api.h"

#define MK_NO_RANK (-1)

typedef struct mk_ring_desc {
  uint32_t size;
  int32_t ranks; /* and so steps */
  int32_t rank;
  bool causal;
  bool reserved[3];
  mk_tensor spans; /* optional; from MK_THD_RING_SPANS */
} mk_ring_desc;

typedef struct mk_ring_step {
  uint32_t size;

  /* Attend from this part of the rank's own queries to this part of the block that kv_rank owns. */
  int32_t kv_rank;
  mk_thd_part queries;
  mk_thd_part keys;
  bool causal;
  bool reserved[7];

  /* With spans: the fields of mk_attention_desc that select those parts in place, and leave the padding out. */
  mk_tensor cu_seqlens_q;
  mk_tensor cu_seqlens_k;
  mk_tensor seqlens_q;
  mk_tensor seqlens_k;

  /* Meanwhile, pass this block on and receive the next step's. MK_NO_RANK: there is no such transfer. */
  int32_t send_kv_to;
  int32_t receive_kv_from;
  /* Backward: also pass on the sum of dK and dV that the step before made, and receive the one that this step adds to.
   */
  int32_t send_dkv_to;
  int32_t receive_dkv_from;
} mk_ring_step;

MK_API mk_ring_desc mk_ring_desc_init(void);
MK_API mk_ring_step mk_ring_step_init(void);

/* Steps count from 0. The forward ring starts with the rank's own block. */
MK_API mk_status mk_ring_forward_step(const mk_ring_desc *desc, int32_t index, mk_ring_step *step);

/* The backward ring starts with the block that the forward one ended with, and ends with the rank's own. */
MK_API mk_status mk_ring_backward_step(const mk_ring_desc *desc, int32_t index, mk_ring_step *step);

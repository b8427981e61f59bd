/* One rank's share of ring attention: its buffers, and for each step the transfers and the launches.
 * It knows no transport. A step is: start the transfers, attend meanwhile, wait for the transfers, combine. */
#ifndef EXAMPLES_RING_RANK_H
#define EXAMPLES_RING_RANK_H

#include "moonkiln.h"

typedef enum { RING_FORWARD, RING_BACKWARD } ring_pass;

typedef struct {
  /* The caller sets these. Tensors are contiguous, and hold this rank's T tokens. */
  mk_context *context;
  mk_ring_desc ring;
  mk_tensor q, out, dout, dq; /* [T, H, D] */
  mk_tensor kv, dkv;          /* [2, T, Hk, D] */
  mk_tensor lse;              /* [H, T] */
  mk_tensor sinks;            /* optional; [H] */

  /* ring_prepare sets these. */
  mk_tensor step_dq, step_dkv;
  mk_tensor row_sum;                    /* f32: out or dq so far */
  mk_tensor visiting_kv[2], dkv_sum[2]; /* one in use, and one under way */
  void *workspace;
  size_t workspace_bytes;
} ring_rank;

typedef struct {
  const void *send;
  void *receive;
  size_t bytes;
  int32_t to, from;
} ring_transfer;

/* `allocate` gives device memory, which the caller frees in its own way. */
mk_status ring_prepare(ring_rank *r, void *(*allocate)(size_t bytes));

/* Lists a step's transfers, at most two. They may start once the step before has been combined. */
mk_status ring_transfers(const ring_rank *r, ring_pass pass, int32_t index, ring_transfer transfers[2], int *count);
mk_status ring_attend(const ring_rank *r, ring_pass pass, int32_t index, mk_stream stream);
mk_status ring_combine(const ring_rank *r, ring_pass pass, int32_t index, mk_stream stream);

#endif

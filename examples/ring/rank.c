#include "rank.h"

#define TRY(call)                                                                                                      \
  do {                                                                                                                 \
    const mk_status status = (call);                                                                                   \
    if (status != MK_OK) return status;                                                                                \
  } while (0)

static size_t bytes_of(const mk_tensor *t) { return (size_t)(t->shape[0] * t->stride[0]) * mk_dtype_bytes(t->dtype); }

/* K or V, of a tensor that holds both. */
static mk_tensor slice(const mk_tensor *both, size_t which) {
  return mk_tensor_of((char *)both->data + which * bytes_of(both) / 2, both->dtype, 3, both->shape + 1, NULL);
}

static mk_status step_at(const ring_rank *r, ring_pass pass, int32_t index, mk_ring_step *step) {
  *step = mk_ring_step_init();
  return (pass == RING_FORWARD ? mk_ring_forward_step : mk_ring_backward_step)(&r->ring, index, step);
}

/* The backward pass goes on from where the forward one left the blocks. */
static const mk_tensor *block_at(const ring_rank *r, ring_pass pass, int32_t index) {
  const int32_t hops = index + (pass == RING_BACKWARD ? r->ring.ranks - 1 : 0);
  return hops == 0 ? &r->kv : &r->visiting_kv[hops % 2];
}

/* Forward, a step folds its result into that of the steps before it. A sink counts in one step only. */
static mk_status describe(const ring_rank *r, ring_pass pass, int32_t index, mk_attention_desc *forward,
                          mk_attention_backward_desc *backward) {
  mk_ring_step step;
  TRY(step_at(r, pass, index, &step));
  *forward = mk_attention_desc_init();
  forward->q = r->q;
  forward->k = slice(block_at(r, pass, index), 0);
  forward->v = slice(block_at(r, pass, index), 1);
  forward->out = pass == RING_FORWARD ? r->row_sum : r->out;
  forward->lse = r->lse;
  forward->zero_rest = pass == RING_FORWARD && index == 0;
  forward->fold = pass == RING_FORWARD && index > 0;
  forward->causal = step.causal;
  forward->cu_seqlens_q = step.cu_seqlens_q;
  forward->cu_seqlens_k = step.cu_seqlens_k;
  forward->seqlens_q = step.seqlens_q;
  forward->seqlens_k = step.seqlens_k;
  if (step.kv_rank == r->ring.rank) forward->sinks = r->sinks;

  *backward = mk_attention_backward_desc_init();
  backward->forward = forward;
  backward->dout = r->dout;
  backward->dq = r->step_dq;
  backward->dk = slice(&r->step_dkv, 0);
  backward->dv = slice(&r->step_dkv, 1);
  return MK_OK;
}

static mk_tensor new_like(const mk_tensor *like, mk_dtype dtype, void *(*allocate)(size_t bytes)) {
  mk_tensor t = mk_tensor_of(NULL, dtype, like->rank, like->shape, NULL);
  t.data = allocate(bytes_of(&t));
  return t;
}

static mk_status reserve_workspace(ring_rank *r, ring_pass pass, int32_t index) {
  mk_attention_desc forward;
  mk_attention_backward_desc backward;
  mk_plan plan = mk_plan_init();
  TRY(describe(r, pass, index, &forward, &backward));
  TRY(pass == RING_FORWARD ? mk_attention_forward_plan(mk_device_of(r->context), &forward, &plan)
                           : mk_attention_backward_plan(mk_device_of(r->context), &backward, &plan));
  if (plan.workspace_bytes > r->workspace_bytes) r->workspace_bytes = plan.workspace_bytes;
  return MK_OK;
}

mk_status ring_prepare(ring_rank *r, void *(*allocate)(size_t bytes)) {
  r->step_dq = new_like(&r->q, r->q.dtype, allocate);
  r->step_dkv = new_like(&r->kv, r->kv.dtype, allocate);
  r->row_sum = new_like(&r->q, MK_F32, allocate);
  for (int i = 0; i < 2; i++) {
    r->visiting_kv[i] = new_like(&r->kv, r->kv.dtype, allocate);
    r->dkv_sum[i] = new_like(&r->kv, MK_F32, allocate);
  }
  r->workspace_bytes = 0;
  for (int32_t index = 0; index < r->ring.ranks; index++) {
    TRY(reserve_workspace(r, RING_FORWARD, index));
    TRY(reserve_workspace(r, RING_BACKWARD, index));
  }
  r->workspace = allocate(r->workspace_bytes);
  return MK_OK;
}

mk_status ring_transfers(const ring_rank *r, ring_pass pass, int32_t index, ring_transfer transfers[2], int *count) {
  mk_ring_step step;
  TRY(step_at(r, pass, index, &step));
  *count = 0;
  if (step.send_kv_to != MK_NO_RANK)
    transfers[(*count)++] = (ring_transfer){block_at(r, pass, index)->data, block_at(r, pass, index + 1)->data,
                                            bytes_of(&r->kv), step.send_kv_to, step.receive_kv_from};
  if (step.send_dkv_to != MK_NO_RANK)
    transfers[(*count)++] = (ring_transfer){r->dkv_sum[(index - 1) % 2].data, r->dkv_sum[index % 2].data,
                                            bytes_of(&r->dkv_sum[0]), step.send_dkv_to, step.receive_dkv_from};
  return MK_OK;
}

mk_status ring_attend(const ring_rank *r, ring_pass pass, int32_t index, mk_stream stream) {
  mk_attention_desc forward;
  mk_attention_backward_desc backward;
  TRY(describe(r, pass, index, &forward, &backward));
  return pass == RING_FORWARD ? mk_attention_forward(r->context, &forward, r->workspace, r->workspace_bytes, stream)
                              : mk_attention_backward(r->context, &backward, r->workspace, r->workspace_bytes, stream);
}

/* The first step has no prior, so nothing needs clearing, and the last one writes the result in its own dtype. */
static mk_thd_desc combination(const ring_rank *r, int32_t index, mk_tensor result, mk_tensor sum, mk_tensor term) {
  mk_thd_desc d = mk_thd_desc_init();
  d.op = MK_THD_ACCUMULATE;
  d.out = index == r->ring.ranks - 1 ? result : sum;
  d.input = term;
  if (index > 0) d.prior = sum;
  return d;
}

/* All that attention leaves of the forward pass is to round out. */
static mk_status round_out(const ring_rank *r, mk_stream stream) {
  mk_thd_desc d = mk_thd_desc_init();
  d.op = MK_THD_ACCUMULATE;
  d.out = r->out;
  d.input = r->row_sum;
  return mk_thd(r->context, &d, NULL, 0, stream);
}

mk_status ring_combine(const ring_rank *r, ring_pass pass, int32_t index, mk_stream stream) {
  if (pass == RING_FORWARD) return index == r->ring.ranks - 1 ? round_out(r, stream) : MK_OK;
  mk_ring_step step;
  TRY(step_at(r, pass, index, &step));
  mk_thd_desc rows = combination(r, index, r->dq, r->row_sum, r->step_dq);
  rows.cu_seqlens = step.cu_seqlens_q;
  rows.seqlens = step.seqlens_q;
  mk_thd_desc keys = combination(r, index, r->dkv, r->dkv_sum[index % 2], r->step_dkv);
  keys.cu_seqlens = step.cu_seqlens_k;
  keys.seqlens = step.seqlens_k;
  TRY(mk_thd(r->context, &keys, NULL, 0, stream));
  return mk_thd(r->context, &rows, NULL, 0, stream);
}

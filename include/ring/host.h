/* The schedule of ring attention. */
#pragma once

#include "../thd/desc.h"
#include "api.h"

MK_API mk_ring_desc mk_ring_desc_init(void) {
  mk_ring_desc desc;
  memset(&desc, 0, sizeof desc);
  desc.size = sizeof desc;
  return desc;
}

MK_API mk_ring_step mk_ring_step_init(void) {
  mk_ring_step step;
  memset(&step, 0, sizeof step);
  step.size = sizeof step;
  step.send_kv_to = step.receive_kv_from = step.send_dkv_to = step.receive_dkv_from = MK_NO_RANK;
  return step;
}

static inline mk_status mki_ring_import(const mk_ring_desc *theirs, int32_t index, mk_ring_desc *d) {
  MKI_TRY(mki_import("desc", theirs, d, sizeof *d));
  MKI_TRY(mki_check_reserved("desc", d->reserved, sizeof d->reserved));
  MKI_TRY(mki_check_ranks(d->ranks, d->rank));
  MKI_REQUIRE(index >= 0 && index < d->ranks, "index is %d; it must be from 0 to %d", index, d->ranks - 1);
  MKI_TRY(mki_check_optional("spans", &d->spans, MKI_DTYPE(MK_I32), 4, 4));
  if (!mki_present(&d->spans)) return mki_check_data("spans", &d->spans, 0);
  return mki_check_spans("spans", &d->spans, d->ranks, mki_max(d->spans.shape[3], 1));
}

static inline void mki_ring_span(const mk_tensor *spans, int64_t rank, mk_thd_part part, mk_tensor *cu_seqlens,
                                 mk_tensor *seqlens) {
  const int64_t entries = spans->shape[3];
  const int32_t *starts = spans->data ? mki_indices(spans) + (rank * 3 + part) * 2 * entries : NULL;
  *cu_seqlens = mk_tensor1(starts, MK_I32, entries);
  *seqlens = mk_tensor1(starts ? starts + entries : NULL, MK_I32, entries - 1);
}

/* Under a causal mask, an earlier rank's first chunk precedes both of ours and its second follows both; both chunks of
 * a later rank lie between ours. */
static inline mk_ring_step mki_ring_work(const mk_ring_desc *d, int32_t kv_rank) {
  mk_ring_step step = mk_ring_step_init();
  step.kv_rank = kv_rank;
  step.causal = d->causal && kv_rank == d->rank;
  step.queries = d->causal && kv_rank > d->rank ? MK_THD_SECOND_HALF : MK_THD_WHOLE;
  step.keys = d->causal && kv_rank < d->rank ? MK_THD_FIRST_HALF : MK_THD_WHOLE;
  if (mki_present(&d->spans)) {
    mki_ring_span(&d->spans, d->rank, step.queries, &step.cu_seqlens_q, &step.seqlens_q);
    mki_ring_span(&d->spans, kv_rank, step.keys, &step.cu_seqlens_k, &step.seqlens_k);
  }
  return step;
}

static inline int32_t mki_ring_neighbour(const mk_ring_desc *d, int32_t ahead) {
  return (d->rank + d->ranks + ahead) % d->ranks;
}

MK_API mk_status mk_ring_forward_step(const mk_ring_desc *desc, int32_t index, mk_ring_step *step) {
  mk_ring_desc d;
  MKI_TRY(mki_ring_import(desc, index, &d));
  mk_ring_step ours = mki_ring_work(&d, mki_ring_neighbour(&d, -index));
  if (index < d.ranks - 1) {
    ours.send_kv_to = mki_ring_neighbour(&d, 1);
    ours.receive_kv_from = mki_ring_neighbour(&d, -1);
  }
  return mki_export("step", step, &ours, sizeof ours);
}

MK_API mk_status mk_ring_backward_step(const mk_ring_desc *desc, int32_t index, mk_ring_step *step) {
  mk_ring_desc d;
  MKI_TRY(mki_ring_import(desc, index, &d));
  mk_ring_step ours = mki_ring_work(&d, mki_ring_neighbour(&d, index + 1));
  if (index < d.ranks - 1) {
    ours.send_kv_to = mki_ring_neighbour(&d, -1);
    ours.receive_kv_from = mki_ring_neighbour(&d, 1);
  }
  if (index > 0) {
    ours.send_dkv_to = mki_ring_neighbour(&d, -1);
    ours.receive_dkv_from = mki_ring_neighbour(&d, 1);
  }
  return mki_export("step", step, &ours, sizeof ours);
}

/* The host's half of zero_rest; templates/attention/gaps.cu.in is the other. */
#pragma once

#include "../attention/desc.h"
#include "../attention/schedule_params.h"

static inline mk_status mki_gaps_supported(const mki_attention *a) {
  MKI_SUPPORT(!a->desc.zero_rest || a->problem.batch > 0 || mki_is_empty(&a->out),
              "zero_rest needs at least one sequence");
  return MK_OK;
}

/* It has no blocks if there is nothing to clear. Most SMs stay free, so that the main kernel can start there. */
static inline mk_gaps mki_gaps_of(const mki_attention *a, const mk_device *device) {
  enum { CHUNK_BYTES = 16, ROWS_PER_BLOCK = 8 };
  const mk_attention_problem *p = &a->problem;
  mk_gaps gaps;
  memset(&gaps, 0, sizeof gaps);
  if (!a->desc.zero_rest || (a->desc.q.rank == 4 && !mki_present(&a->desc.seqlens_q))) return gaps;
  gaps.out = p->out;
  gaps.lse = p->lse;
  gaps.queries = p->queries;
  gaps.batch = p->batch;
  gaps.heads = p->heads;
  gaps.head_chunks = p->v_head_dim * (int32_t)mk_dtype_bytes(a->out.dtype) / CHUNK_BYTES;
  gaps.blocks = (int32_t)mki_min(mki_ceil_div(p->queries.rows, ROWS_PER_BLOCK), mki_ceil_div(device->sm_count, 4));
  return gaps;
}

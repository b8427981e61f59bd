/* Planning and launching an append. */
#pragma once

#include "../core/launch.h"
#include "desc.h"

typedef struct mki_cache_append {
  mk_cache_append_desc desc;
  mk_cache_append_params params;
  const mki_row *row;
  mk_plan plan;
} mki_cache_append;

typedef struct mki_cache_append_traits {
  bool quantized;
} mki_cache_append_traits;

static inline bool mki_append_is_quantized(const void *call) {
  const mk_cache_append_desc *d = &((const mki_cache_append *)call)->desc;
  return d->k_format != MK_CACHE_PLAIN || d->v_format != MK_CACHE_PLAIN;
}

static inline double mki_append_cost(const mki_row *row, const mk_device *device, const void *call) {
  (void)device;
  if (((const mki_cache_append_traits *)row->traits)->quantized) return 2;
  return mki_append_is_quantized(call) ? MKI_NO_FIT : 1;
}

static inline void mki_append_describe(const void *call, char *text, size_t size) {
  snprintf(text, size, "%s", mki_append_is_quantized(call) ? "quantized = true" : "");
}

static inline mk_status mki_append_prepare(const mk_device *their_device, const mk_cache_append_desc *desc,
                                           mki_cache_append *a) {
  const mki_request request = {"cache_append",  "cache_append",     MK_FAMILY_ANY, NULL, a,
                               mki_append_cost, mki_append_describe};
  const mk_tensor *q = &a->desc.q;
  mk_device device;
  a->plan = mk_plan_init();
  MKI_TRY(mki_append_validate(desc, &a->desc, &a->params));
  MKI_TRY(mki_import_device(their_device, &device));
  if (mki_present(q)) a->plan.outputs[a->plan.output_count++] = mk_tensor_of(NULL, q->dtype, q->rank, q->shape, NULL);
  return mki_select(&device, &request, &a->plan, &a->row);
}

/* Deals heads to lanes, each with at most this many runs if a warp allows that. Gives the number of blocks. */
static inline int64_t mki_append_deal(mki_cache_append *a, int32_t runs) {
  int64_t blocks = 0;
  for (mk_append_part *part = a->params.parts; part < a->params.parts + MK_APPEND_PARTS; part++) {
    part->log2_lanes = 2; /* for ggml's groups of 32 columns */
    while (part->log2_lanes < 5 && 8 * runs << part->log2_lanes < part->dim) part->log2_lanes++;
    part->runs = (int32_t)mki_ceil_div(part->dim, 8 << part->log2_lanes);
    part->first_block = (int32_t)blocks;
    blocks += mki_ceil_div(part->all_heads, a->row->info.threads >> part->log2_lanes);
  }
  return blocks;
}

MK_API mk_status mk_cache_append_plan(const mk_device *device, const mk_cache_append_desc *desc, mk_plan *plan) {
  mki_cache_append append;
  return mki_export_plan(mki_append_prepare(device, desc, &append), &append.plan, plan);
}

MK_API mk_status mk_cache_append(mk_context *context, const mk_cache_append_desc *desc, void *workspace,
                                 size_t workspace_bytes, mk_stream stream) {
  mki_cache_append append;
  bool pushed = false;
  MKI_REQUIRE(context, "context is NULL");
  MKI_TRY(mki_append_prepare(&context->device, desc, &append));
  MKI_TRY(mki_append_data(&append.desc));
  MKI_TRY(mki_check_workspace(&append.plan, workspace, workspace_bytes));
  /* A lane has one run if all blocks then run at once, which shortens the call, and otherwise as many as it can. */
  append.params.is_short = mki_append_deal(&append, 1) <= context->device.sm_count * append.row->blocks_per_sm;
  const int64_t blocks = mki_append_deal(&append, append.params.is_short ? 1 : MK_APPEND_RUNS);
  if (blocks == 0) return MK_OK;
  MKI_TRY(mki_enter(context, &pushed));
  return mki_leave(context, pushed, mki_launch(context, append.row, &append.params, blocks, 1, stream));
}

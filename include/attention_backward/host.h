/* Launching attention_backward. */
#pragma once

#include "../core/tensor_map.h"
#include "dz.h"
#include "params.h"
#include "plan.h"

static inline mk_status mki_backward_maps(const mk_context *context, const mki_backward *b,
                                          mk_attention_backward_params *params) {
  enum { WARP_ROWS = 16 };
  const mk_attention_backward_desc *d = &b->gradients.desc;
  const mk_attention_desc *forward = &b->gradients.forward.desc;
  MKI_TRY(mki_sequence_map(context, &forward->k, b->traits->tile_n, &params->k_map));
  MKI_TRY(mki_sequence_map(context, &forward->v, b->traits->tile_n, &params->v_map));
  MKI_TRY(mki_sequence_map(context, &d->dk, WARP_ROWS, &params->dk_map));
  MKI_TRY(mki_sequence_map(context, &d->dv, WARP_ROWS, &params->dv_map));
  if (b->slots == 0) return MK_OK;
  MKI_TRY(mki_sequence_map(context, &forward->q, b->traits->tile_m, &params->q_map));
  return mki_sequence_map(context, &d->dout, b->traits->tile_m, &params->dout_map);
}

static inline void mki_backward_params(const mki_backward *b, char *workspace, mk_attention_backward_params *params) {
  const float log2_e = 1.44269504f;
  const mk_attention_backward_desc *d = &b->gradients.desc;
  const mk_attention_problem *p = &b->gradients.forward.problem;
  memset(params, 0, sizeof *params);
  params->problem = *p;
  params->schedule = b->schedule.params.schedule;
  params->dout = mki_view_of(&d->dout);
  params->dlse = mki_lse_view(&d->dlse);
  params->dq = mki_view_of(&d->dq);
  params->dk = mki_view_of(&d->dk);
  params->dv = mki_view_of(&d->dv);
  params->dsinks.data = (char *)d->dsinks.data;
  params->dsinks.head_stride = mki_stride(&d->dsinks, 0);
  if (b->slots) {
    params->lse_delta = (float *)(void *)(workspace + b->lse_delta_at);
    params->dq_arrivals = (uint32_t *)(void *)(workspace + b->dq_arrivals_at);
    params->dq_accum = (float *)(void *)(workspace + b->dq_accum_at);
    params->dkv_arrivals = (uint32_t *)(void *)(workspace + b->dkv_arrivals_at);
    params->dkv_accum = (float *)(void *)(workspace + b->dkv_accum_at);
  }
  params->slots = (int32_t)b->slots;
  params->slot_rows = b->traits->tile_m;
  params->key_slots = p->keys;
  if (mki_present(&b->gradients.forward.desc.leftpad_k)) params->key_slots.starts = NULL;
  params->parts = 1 << b->part_bits;
  params->part_bits = b->part_bits;
  params->dkv_counters = (int32_t)b->dkv_counters;
  params->to_logit = p->scale * log2_e;
  params->is_bf16 = b->traits->dtype == MK_BF16;
  params->deterministic = d->deterministic;
  params->head_by_head = b->head_by_head;
  /* A part waits for another's dK, which must not in turn wait for a ticket that the first one's block holds. */
  if (b->map.row && b->slots && !d->deterministic && b->part_bits == 0)
    params->by_tickets = (uint32_t *)(void *)(workspace + b->by_tickets_at);
  params->tile_keys = b->tile_keys;
}

static inline mk_status mki_backward_launch(mk_context *context, mki_backward *b, void *workspace, mk_stream stream) {
  const int64_t heads = b->gradients.forward.problem.heads, blocks = b->schedule.blocks;
  mk_attention_backward_params params;
  if (blocks) MKI_TRY(mki_launch_schedule(context, b->row, &b->schedule, workspace, stream));
  mki_backward_params(b, (char *)workspace, &params);
  MKI_TRY(mki_launch_tile_map(context, &b->map, workspace, stream, &params.map));
  if (mki_present(&b->gradients.desc.dmask)) MKI_TRY(mki_launch_dmask(context, b, &params, stream));
  if (b->gradients.desc.pattern_gradient_count) MKI_TRY(mki_launch_dpattern(context, b, &params, stream));
  if (blocks && b->row->info.family != MK_FAMILY_MMA) MKI_TRY(mki_backward_maps(context, b, &params));
  if (b->slots)
    MKI_TRY(mki_launch(context, mki_helper(b->row, "backward_prepare", NULL), &params, b->slots * heads, 1, stream));
  if (mki_present(&b->gradients.desc.dsinks))
    MKI_TRY(mki_launch(context, mki_helper(b->row, "backward_sinks", NULL), &params, heads, 1, stream));
  return blocks ? mki_launch(context, b->row, &params, blocks * b->traits->cluster, b->traits->cluster, stream) : MK_OK;
}

MK_API mk_status mk_attention_backward_plan(const mk_device *device, const mk_attention_backward_desc *desc,
                                            mk_plan *plan) {
  mki_backward backward;
  return mki_export_plan(mki_backward_prepare(device, desc, false, &backward), &backward.plan, plan);
}

MK_API mk_status mk_attention_backward_workspace_bound(const mk_device *device,
                                                       const mk_attention_backward_desc *largest, size_t *bytes) {
  mki_backward backward;
  MKI_TRY(mki_backward_prepare(device, largest, false, &backward));
  const mki_request request = mki_backward_request(&backward);
  return mki_bound_workspace(&backward.device, &request, mki_backward_reserve_most, &backward, bytes);
}

MK_API mk_status mk_attention_backward(mk_context *context, const mk_attention_backward_desc *desc, void *workspace,
                                       size_t workspace_bytes, mk_stream stream) {
  mki_backward backward;
  bool pushed = false;
  MKI_REQUIRE(context, "context is NULL");
  MKI_TRY(mki_backward_prepare(&context->device, desc, false, &backward));
  MKI_TRY(mki_backward_data(&backward.gradients));
  const mk_plan planned = backward.plan;
  if (workspace_bytes < planned.workspace_bytes) MKI_TRY(mki_backward_prepare(&context->device, desc, true, &backward));
  MKI_TRY(mki_check_frugal_workspace(&planned, &backward.plan, workspace, workspace_bytes));
  MKI_TRY(mki_enter(context, &pushed));
  return mki_leave(context, pushed, mki_backward_launch(context, &backward, workspace, stream));
}

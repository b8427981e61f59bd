/* Launching attention_decode. */
#pragma once

#include "../attention/check.h"
#include "../attention/maps.h"
#include "plan.h"

/* What only a launch needs: the pointers. */
static inline mk_status mki_decode_data(const mki_decode *c) {
  const mk_attention_decode_desc *d = &c->desc;
  MKI_REQUIRE(mki_present(d->unmerged ? &d->split_out : &c->attention.desc.out),
              "%s is absent; only a plan can do without it", d->unmerged ? "split_out" : "out");
  MKI_TRY(mki_attention_data(&c->attention.desc));
  MKI_TRY(mki_check_data("split_out", &d->split_out, MKI_DATA_ALIGNMENT));
  return mki_check_data("split_lse", &d->split_lse, 0);
}

static inline mk_status mki_decode_launch_main(mk_context *context, mki_decode *c, mk_stream stream) {
  const mki_attention_decode_traits *traits = (const mki_attention_decode_traits *)c->row->traits;
  mk_attention_decode_tma_params params;
  if (c->alone) return mki_launch_alone(context, c->row, &c->params, c->blocks, stream);
  if (c->row->info.family == MK_FAMILY_MMA) return mki_launch(context, c->row, &c->params, c->blocks, 1, stream);
  memset(&params, 0, sizeof params);
  params.common = c->params;
  params.page_run = mki_page_run(c->params.problem.pages.page_size, traits->tile_n);
  MKI_TRY(mki_cache_maps(context, &c->attention.desc, params.page_run, &params.k_map, &params.v_map));
  return mki_launch(context, c->row, &params, c->blocks, 1, stream);
}

static inline mk_status mki_decode_launch(mk_context *context, mki_decode *c, char *workspace, mk_stream stream) {
  if (c->combine_blocks) {
    c->params.jobs = (mk_split_job *)(void *)(workspace + c->jobs_offset);
    c->params.partial_stats = (float *)(void *)(workspace + c->stats_offset);
    c->params.partial_out = (float *)(void *)(workspace + c->out_offset);
  }
  MKI_TRY(mki_decode_launch_main(context, c, stream));
  return c->combine_blocks ? mki_launch(context, c->combine_row, &c->params, c->combine_blocks, 1, stream) : MK_OK;
}

/* Past a few tokens, arithmetic bounds the decode kernel, and forward serves better if this bundle has it. */
static inline bool mki_decode_defers(const mki_decode *c, mk_plan *forward) {
  enum { MOST_TOKENS = 16, MOST_ROWS = 32, MANY_KEYS = 1 << 17 };
  const mk_attention_desc *d = &c->attention.desc;
  const mk_attention_problem *p = &c->attention.problem;
  const int64_t rows = mki_typical_length(&d->q, &p->queries, p->batch) * p->group;
  if (c->desc.split_size || d->kernel || d->family != MK_FAMILY_ANY || mki_present(&d->mask)) return false;
  const bool is_large_mla = c->attention.v_in_k && p->batch * c->max_keys >= MANY_KEYS; /* forward streams it faster */
  if (c->params.max_queries <= MOST_TOKENS && rows <= MOST_ROWS && !is_large_mla) return false;
  *forward = mk_plan_init();
  if (mk_attention_forward_plan(&c->device, c->desc.attention, forward) != MK_OK) return false;
  return c->params.max_queries > MOST_TOKENS || strstr(forward->kernel, "_split_"); /* no other kernel packs heads */
}

MK_API mk_status mk_attention_decode_plan(const mk_device *device, const mk_attention_decode_desc *desc,
                                          mk_plan *plan) {
  mki_decode decode;
  mk_plan forward;
  const mk_status status = mki_decode_prepare(device, desc, false, &decode);
  if (status == MK_OK && mki_needs_forward(&decode.attention.desc))
    return mk_attention_forward_plan(device, desc->attention, plan);
  const bool defers = status == MK_OK && mki_decode_defers(&decode, &forward);
  return mki_export_plan(status, defers ? &forward : &decode.plan, plan);
}

MK_API mk_status mk_attention_decode_workspace_bound(const mk_device *device, const mk_attention_decode_desc *largest,
                                                     size_t *bytes) {
  mki_decode decode;
  size_t forward = 0;
  MKI_TRY(mki_decode_prepare(device, largest, false, &decode));
  if (mki_needs_forward(&decode.attention.desc))
    return mk_attention_forward_workspace_bound(device, largest->attention, bytes);
  const mki_request request = mki_decode_request(&decode);
  MKI_TRY(mki_bound_workspace(&decode.device, &request, mki_decode_reserve_most, &decode, bytes));
  if (!decode.desc.split_size && mk_attention_forward_workspace_bound(device, largest->attention, &forward) == MK_OK &&
      forward > *bytes)
    *bytes = forward;
  return MK_OK;
}

MK_API mk_status mk_attention_decode(mk_context *context, const mk_attention_decode_desc *desc, void *workspace,
                                     size_t workspace_bytes, mk_stream stream) {
  mki_decode decode;
  mk_plan forward;
  bool pushed = false;
  MKI_REQUIRE(context, "context is NULL");
  MKI_TRY(mki_decode_prepare(&context->device, desc, false, &decode));
  MKI_TRY(mki_decode_data(&decode));
  if (mki_needs_forward(&decode.attention.desc))
    return mk_attention_forward(context, desc->attention, workspace, workspace_bytes, stream);
  const bool defers = mki_decode_defers(&decode, &forward);
  if (defers && !mki_falls_short(&forward, workspace, workspace_bytes))
    return mk_attention_forward(context, decode.desc.attention, workspace, workspace_bytes, stream);
  const mk_plan planned = decode.plan;
  if (mki_falls_short(&planned, workspace, workspace_bytes))
    MKI_TRY(mki_decode_prepare(&context->device, desc, true, &decode));
  MKI_TRY(mki_check_frugal_workspace(defers ? &forward : &planned, &decode.plan, workspace, workspace_bytes));
  if (decode.blocks == 0) return MK_OK;
  MKI_TRY(mki_enter(context, &pushed));
  return mki_leave(context, pushed, mki_decode_launch(context, &decode, (char *)workspace, stream));
}

MK_API mk_status mk_attention_decode_check(mk_context *context, const mk_attention_decode_desc *desc,
                                           mk_stream stream) {
  mki_decode decode;
  MKI_TRY(mki_decode_inputs(desc, &decode));
  return mki_attention_check(context, &decode.attention.desc, decode.params.max_queries, stream);
}

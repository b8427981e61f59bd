/* Planning and launching attention_forward. */
#pragma once

#include "../attention/check.h"
#include "../attention/schedule.h"
#include "../core/workspace.h"
#include "gaps.h"
#include "params.h"
#include "select.h"
#include "split.h"

typedef struct mki_forward {
  mk_device device;
  mki_forward_call call;
  const mki_row *row;
  int64_t blocks;
  mki_schedule_plan schedule;
  mki_split_plan split;
  mki_tile_map_plan map;
  bool frugal;
  mk_plan plan;
} mki_forward;

static inline mk_status mki_forward_schedule(const mk_device *device, mki_forward *f) {
  const mk_attention_desc *d = &f->call.attention.desc;
  const mk_attention_problem *p = &f->call.attention.problem;
  const mki_attention_forward_traits *traits = mki_forward_traits(f->row);
  mk_tile_table_params *table = &f->schedule.params;
  MKI_SUPPORT(p->heads < 1 << 30, "q has %d heads; it must have fewer than 2^30", p->heads);
  memset(&f->schedule, 0, sizeof f->schedule);
  table->tiled = p->queries;
  table->streamed = p->keys;
  table->tile_rows = traits->tile_m;
  table->gaps = mki_gaps_of(&f->call.attention, device);
  table->schedule.batch = p->batch;
  table->schedule.heads = p->heads * traits->v_parts;
  table->schedule.group = p->group * traits->v_parts;
  table->schedule.ragged = d->q.rank == 3 || mki_present(&d->seqlens_q);
  return mki_plan_schedule(&f->schedule, d->q.rank == 3, mki_attention_is_uneven(&f->call.attention),
                           f->row->info.family != MK_FAMILY_MMA, (int64_t)device->sm_count * f->row->blocks_per_sm,
                           &f->plan);
}

static inline mk_status mki_forward_map(mki_forward *f) {
  const mki_attention_forward_traits *traits = mki_forward_traits(f->row);
  f->map.row = NULL;
  if (!traits->walks) return MK_OK;
  return mki_plan_tile_map(&f->device, f->row, &f->call.attention, traits->tile_m, traits->tile_n, MKI_MAP_FOR_FORWARD,
                           f->frugal, &f->map, &f->plan);
}

static inline mki_request mki_forward_request(const mki_forward *f) {
  const mki_attention *a = &f->call.attention;
  const mki_request request = {"attention_forward", "attention_forward", a->desc.family, a->desc.kernel, &f->call,
                               mki_forward_cost,    mki_forward_describe};
  return request;
}

/* Plans the launches of f->row's kernel, and their workspace. */
static inline mk_status mki_forward_lay_out(mki_forward *f) {
  if (mki_forward_traits(f->row)->split) {
    MKI_TRY(mki_plan_split(&f->device, f->row, &f->call.attention, &f->split, &f->plan));
    f->blocks = f->split.blocks;
    return MK_OK;
  }
  MKI_TRY(mki_forward_map(f));
  MKI_TRY(mki_forward_schedule(&f->device, f));
  f->blocks = f->schedule.blocks;
  return MK_OK;
}

/* With any one kernel, a smaller call needs no more. */
static inline mk_status mki_forward_reserve_most(const mki_row *row, const void *largest, mk_plan *plan) {
  mki_forward f = *(const mki_forward *)largest;
  f.row = row;
  f.plan = *plan;
  MKI_TRY(mki_forward_lay_out(&f));
  *plan = f.plan;
  return MK_OK;
}

/* A `frugal` plan needs no more workspace than any release has asked for. */
static inline mk_status mki_forward_prepare(const mk_device *device, const mk_attention_desc *desc, bool frugal,
                                            mki_forward *f) {
  mki_attention *a = &f->call.attention;
  MKI_TRY(mki_import_device(device, &f->device));
  MKI_TRY(mki_attention_inputs_with_qv(desc, a));
  MKI_TRY(mki_attention_outputs(a));
  MKI_TRY(mki_forward_supported(a, &f->device));
  MKI_TRY(mki_gaps_supported(a));
  f->frugal = frugal;
  f->call.splitting = mki_forward_splitting(a, &f->device);
  if (frugal && f->call.splitting != MKI_MUST_SPLIT) f->call.splitting = MKI_NEVER_SPLIT;
  const mki_request request = mki_forward_request(f);
  f->plan = mk_plan_init();
  f->plan.outputs[f->plan.output_count++] = a->out;
  f->plan.outputs[f->plan.output_count++] = a->lse;
  MKI_TRY(mki_select(&f->device, &request, &f->plan, &f->row));
  MKI_TRY(mki_bind_pattern(mki_forward_traits(f->row)->pattern, &a->desc, &a->problem.pattern));
  return mki_forward_lay_out(f);
}

/* An earlier release may have taken a taller tile, whose table is shorter. Another family would be much slower, so a
 * caller who has left the workspace out is better refused. */
static inline void mki_forward_fit_workspace(mki_forward *f, const void *workspace, size_t bytes) {
  const mki_request request = mki_forward_request(f);
  for (int32_t index = 0; index < mk_kernel_count() && mki_falls_short(&f->plan, workspace, bytes); index++) {
    const mki_row *row = &mki_rows()[index];
    if (row->info.family != f->row->info.family || !mki_may_serve(row, &f->device, &request)) continue;
    mki_forward other = *f;
    other.row = row;
    other.plan = mk_plan_init();
    if (mki_forward_lay_out(&other) == MK_OK && other.plan.workspace_bytes < f->plan.workspace_bytes) *f = other;
  }
}

static inline mk_status mki_forward_maps(const mk_context *context, const mki_forward *f,
                                         mk_attention_forward_params *params) {
  const int32_t warp_rows = f->row->info.family == MK_FAMILY_TCGEN05 ? 32 : 16, warpgroup_rows = 4 * warp_rows;
  const mk_attention_desc *d = &f->call.attention.desc;
  params->page_run = mki_page_run(params->problem.pages.page_size, mki_forward_traits(f->row)->tile_n);
  if (mki_is_mla_kernel(f->row)) return mki_mla_params(context, &f->call.attention, params);
  if (!mki_has_formats(d)) MKI_TRY(mki_cache_maps(context, d, params->page_run, &params->k_map, &params->v_map));
  if (mki_forward_traits(f->row)->split) return MK_OK;
  MKI_TRY(mki_sequence_map(context, &d->q, warpgroup_rows, &params->q_map));
  return mki_sequence_map(context, &d->out, warp_rows, &params->out_map);
}

static inline mk_status mki_launch_split(mk_context *context, const mki_forward *f, mk_attention_forward_params *params,
                                         void *workspace, mk_stream stream) {
  mk_split_params helper_params = mki_split_params(&f->split, &f->call.attention, (char *)workspace);
  params->split = helper_params.schedule;
  helper_params.gaps = mki_gaps_of(&f->call.attention, &f->device);
  MKI_TRY(mki_launch(context, f->split.schedule_row, &helper_params, 1 + helper_params.gaps.blocks, 1, stream));
  MKI_TRY(mki_launch(context, f->row, params, f->blocks, 1, stream));
  if (!f->split.merge_blocks) return MK_OK;
  return mki_launch(context, f->split.merge_row, &helper_params, f->split.merge_blocks, 1, stream);
}

static inline mk_status mki_forward_launch(mk_context *context, mki_forward *f, void *workspace, mk_stream stream) {
  mk_attention_forward_params params;
  memset(&params, 0, sizeof params);
  params.problem = f->call.attention.problem;
  params.fold = f->call.attention.desc.fold;
  if (f->row->info.family != MK_FAMILY_MMA) MKI_TRY(mki_forward_maps(context, f, &params));
  if (mki_forward_traits(f->row)->split) return mki_launch_split(context, f, &params, workspace, stream);
  MKI_TRY(mki_launch_tile_map(context, &f->map, workspace, stream, &params.map));
  MKI_TRY(mki_launch_schedule(context, f->row, &f->schedule, workspace, stream));
  params.schedule = f->schedule.params.schedule;
  return mki_launch(context, f->row, &params, f->blocks, 1, stream);
}

MK_API mk_status mk_attention_forward_plan(const mk_device *device, const mk_attention_desc *desc, mk_plan *plan) {
  mki_forward forward;
  return mki_export_plan(mki_forward_prepare(device, desc, false, &forward), &forward.plan, plan);
}

MK_API mk_status mk_attention_forward_workspace_bound(const mk_device *device, const mk_attention_desc *largest,
                                                      size_t *bytes) {
  mki_forward forward;
  MKI_TRY(mki_forward_prepare(device, largest, false, &forward));
  const mki_request request = mki_forward_request(&forward);
  return mki_bound_workspace(&forward.device, &request, mki_forward_reserve_most, &forward, bytes);
}

MK_API mk_status mk_attention_forward(mk_context *context, const mk_attention_desc *desc, void *workspace,
                                      size_t workspace_bytes, mk_stream stream) {
  mki_forward forward;
  bool pushed = false;
  MKI_REQUIRE(context, "context is NULL");
  MKI_TRY(mki_forward_prepare(&context->device, desc, false, &forward));
  MKI_REQUIRE(mki_present(&forward.call.attention.desc.out), "out is absent; only a plan can do without it");
  MKI_REQUIRE(!forward.call.attention.desc.fold || mki_present(&forward.call.attention.desc.lse), "fold needs lse");
  MKI_TRY(mki_attention_data(&forward.call.attention.desc));
  const mk_plan planned = forward.plan;
  if (mki_falls_short(&planned, workspace, workspace_bytes)) {
    if (mki_forward_prepare(&context->device, desc, true, &forward) != MK_OK)
      return mki_check_workspace(&planned, workspace, workspace_bytes);
    if (forward.call.splitting == MKI_NEVER_SPLIT) mki_forward_fit_workspace(&forward, workspace, workspace_bytes);
  }
  MKI_TRY(mki_check_frugal_workspace(&planned, &forward.plan, workspace, workspace_bytes));
  if (forward.blocks == 0) return MK_OK;
  MKI_TRY(mki_enter(context, &pushed));
  return mki_leave(context, pushed, mki_forward_launch(context, &forward, workspace, stream));
}

/* Planning and launching sparse attention. */
#pragma once

#include "../core/launch.h"
#include "../core/workspace.h"
#include "select.h"

typedef struct mki_sparse_plan {
  const mki_row *row;
  mk_sparse_params params;
  int64_t workers;
  size_t stats_offset, out_offset; /* in the workspace */
  mk_plan plan;
} mki_sparse_plan;

static inline int64_t mki_sparse_rows_of_q(const mk_sparse_problem *p) {
  return (int64_t)p->batch * p->tokens * p->heads;
}

/* Lists are split only to give work to blocks that would have none, and never into very short pieces. */
static inline int32_t mki_sparse_splits(const mki_sparse_plan *planned) {
  enum { FEWEST_KEYS = 128, MOST_SPLITS = 32 };
  const mk_sparse_cache *caches = planned->params.problem.caches;
  const int64_t keys = (int64_t)caches[0].entries * caches[0].block_size + caches[1].entries;
  const int64_t idle_share = planned->workers / mki_max(planned->params.tiles, 1);
  return (int32_t)mki_max(mki_min(mki_min(idle_share, keys / FEWEST_KEYS), MOST_SPLITS), 1);
}

static inline mk_status mki_plan_sparse(const mk_device *their_device, const mki_sparse *s, bool may_split,
                                        mki_sparse_plan *planned) {
  const mki_request request = {"sparse_attention", "sparse_attention", s->desc.family, s->desc.kernel, s,
                               mki_sparse_cost,    mki_sparse_describe};
  mk_sparse_params *params = &planned->params;
  mk_plan *plan = &planned->plan;
  mk_device device;
  *plan = mk_plan_init();
  MKI_TRY(mki_import_device(their_device, &device));
  MKI_TRY(mki_select(&device, &request, plan, &planned->row));
  plan->outputs[plan->output_count++] = s->out;
  plan->outputs[plan->output_count++] = s->lse;
  *params = mki_sparse_tiles(s, planned->row);
  planned->workers = (int64_t)device.sm_count * planned->row->blocks_per_sm;
  if (may_split && !s->desc.batch_invariant) params->splits = mki_sparse_splits(planned);
  params->tiles *= params->splits;

  const int64_t partials = params->splits > 1 ? mki_sparse_rows_of_q(&s->problem) * params->splits : 0;
  planned->stats_offset = mki_reserve(plan, partials * 2 * (int64_t)sizeof(float));
  planned->out_offset = mki_reserve(plan, partials * s->v_head_dim * (int64_t)sizeof(float));
  return MK_OK;
}

static inline mk_status mki_launch_sparse(mk_context *context, mki_sparse_plan *planned, char *workspace,
                                          mk_stream stream) {
  mk_sparse_params *params = &planned->params;
  const bool is_persistent = planned->row->info.family == MK_FAMILY_WGMMA;
  const int64_t blocks = is_persistent ? mki_min(params->tiles, planned->workers) : params->tiles;
  if (params->splits == 1) return mki_launch(context, planned->row, params, blocks, 1, stream);

  const mki_row *merge = mki_helper(planned->row, "sparse_merge", NULL);
  const int64_t merge_warps = mki_sparse_rows_of_q(&params->problem) * mki_ceil_div(params->v_head_dim, 128);
  params->partial_stats = (float *)(void *)(workspace + planned->stats_offset);
  params->partial_out = (float *)(void *)(workspace + planned->out_offset);
  MKI_TRY(mki_launch(context, planned->row, params, blocks, 1, stream));
  return mki_launch(context, merge, params, mki_ceil_div(merge_warps, merge->info.threads / 32), 1, stream);
}

MK_API mk_status mk_sparse_attention_plan(const mk_device *device, const mk_sparse_attention_desc *desc,
                                          mk_plan *plan) {
  mki_sparse sparse;
  mki_sparse_plan planned;
  mk_status status = mki_sparse_validate("desc", desc, &sparse);
  if (status == MK_OK) status = mki_plan_sparse(device, &sparse, true, &planned);
  return mki_export_plan(status, &planned.plan, plan);
}

MK_API mk_status mk_sparse_attention(mk_context *context, const mk_sparse_attention_desc *desc, void *workspace,
                                     size_t workspace_bytes, mk_stream stream) {
  mki_sparse sparse;
  mki_sparse_plan planned;
  bool pushed = false;
  MKI_REQUIRE(context, "context is NULL");
  MKI_TRY(mki_sparse_validate("desc", desc, &sparse));
  MKI_TRY(mki_plan_sparse(&context->device, &sparse, true, &planned));
  if (mki_falls_short(&planned.plan, workspace, workspace_bytes))
    MKI_TRY(mki_plan_sparse(&context->device, &sparse, false, &planned));
  MKI_REQUIRE(mki_present(&sparse.desc.out), "out is absent; only a plan can do without it");
  MKI_TRY(mki_sparse_data(&sparse.desc));
  MKI_TRY(mki_check_workspace(&planned.plan, workspace, workspace_bytes));
  if (planned.params.tiles == 0) return MK_OK;
  MKI_TRY(mki_enter(context, &pushed));
  return mki_leave(context, pushed, mki_launch_sparse(context, &planned, (char *)workspace, stream));
}

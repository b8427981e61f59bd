/* Planning and launching attention_backward. */
#pragma once

#include "../params/attention_backward.h"
#include "attention_backward_inputs.h"
#include "schedule.h"
#include "tensor_map.h"

typedef struct mki_attention_backward_traits {
  int32_t head_dim;
  int32_t v_head_dim;
  mk_dtype dtype;
  int32_t softcap;
  int32_t tile_m;
  int32_t tile_n;
  int32_t sum_columns; /* floats for each query in the running sum of dQ */
  int32_t speed;       /* in TFLOP/s over whole tiles; only the ratios between kernels matter */
} mki_attention_backward_traits;

typedef struct mki_backward {
  mki_gradients gradients;
  const mki_row *row;
  const mki_attention_backward_traits *traits;
  mki_schedule_plan schedule;
  int64_t slots;                               /* of queries */
  size_t statistics_at, shares_given_at, sums_at; /* in the workspace */
  mk_plan plan;
} mki_backward;

static inline double mki_backward_cost(const mki_row *row, const mk_device *device, const void *call) {
  const mki_attention_backward_traits *traits = (const mki_attention_backward_traits *)row->traits;
  const mki_attention *a = (const mki_attention *)call;
  (void)device;
  if (traits->head_dim < a->problem.head_dim || traits->v_head_dim < a->problem.v_head_dim ||
      traits->dtype != a->desc.q.dtype || traits->softcap != (a->problem.softcap > 0))
    return MKI_NO_FIT;
  return (3.0 * traits->head_dim + 2.0 * traits->v_head_dim) / traits->speed;
}

static inline void mki_backward_describe(const void *call, char *text, size_t size) {
  const mki_attention *a = (const mki_attention *)call;
  char v_head_dim[32] = "";
  if (a->problem.v_head_dim != a->problem.head_dim)
    (void)snprintf(v_head_dim, sizeof v_head_dim, ", v_head_dim = %d", a->problem.v_head_dim);
  (void)snprintf(text, size, "head_dim = %d%s, dtype = \"%s\"%s", a->problem.head_dim, v_head_dim,
                 mk_dtype_name(a->desc.q.dtype), a->problem.softcap > 0 ? ", softcap = true" : "");
}

/* A tile of keys waits for the one before it at each tile of dQ, unless it starts a little later. Dealing the tiles
 * of several heads in turn gives it that lag; more heads than that would only crowd L2. */
static inline int32_t mki_backward_heads_in_turn(const mki_backward *b, int64_t resident) {
  double lag_in_steps = 2.5;
  if (getenv("MK_LAG")) lag_in_steps = atof(getenv("MK_LAG"));
  const mki_attention *a = &b->gradients.forward;
  const mk_attention_problem *p = &a->problem;
  const int64_t queries = mki_typical_length(&a->desc.q, &p->queries, p->batch);
  const int64_t seen_by = p->window_right < queries ? queries / 2 : queries;
  const int64_t rows = mki_min(seen_by, (int64_t)p->window_left + p->window_right) + b->traits->tile_n / 2;
  const int64_t steps = mki_ceil_div(rows, b->traits->tile_m) * p->group;
  return (int32_t)ceil(lag_in_steps * (double)resident / (double)steps);
}

static inline mk_status mki_backward_schedule(const mk_device *device, mki_backward *b) {
  const mk_attention_desc *d = &b->gradients.forward.desc;
  const mk_attention_problem *p = &b->gradients.forward.problem;
  const int64_t resident = (int64_t)device->sm_count * b->row->blocks_per_sm;
  mk_tile_table_params *table = &b->schedule.params;
  memset(&b->schedule, 0, sizeof b->schedule);
  table->tiled = p->keys;
  table->streamed = p->queries;
  table->tile_rows = b->traits->tile_n;
  table->schedule.batch = p->batch;
  table->schedule.heads = p->kv_heads;
  table->schedule.group = mki_backward_heads_in_turn(b, resident);
  table->schedule.ragged = d->k.rank == 3 || mki_present(&d->seqlens_k);
  table->schedule.dynamic = true;
  const bool uneven = p->window_left < MK_UNBOUNDED || p->window_right < MK_UNBOUNDED || d->q.rank == 3 ||
                      mki_present(&d->seqlens_q);
  return mki_plan_schedule(&b->schedule, d->k.rank == 3, uneven, b->row->info.family == MK_FAMILY_WGMMA, resident,
                           &b->plan);
}

static inline mk_status mki_backward_workspace(mki_backward *b) {
  const mki_attention *a = &b->gradients.forward;
  const int64_t rows = a->problem.queries.rows, batch = a->problem.batch, slot_rows = b->traits->tile_m;
  b->slots = a->desc.q.rank == 4 ? batch * mki_ceil_div(rows, slot_rows) : batch && rows ? rows / slot_rows + batch : 0;
  const double count = (double)b->slots * a->problem.heads;
  MKI_SUPPORT(count < 0x1p30, "the batch has %.0f tiles of queries; it must have fewer than 2^30", count);
  const int64_t entries = (int64_t)count, word = sizeof(float);
  b->statistics_at = mki_reserve(&b->plan, entries * 2 * slot_rows * word);
  b->shares_given_at = mki_reserve(&b->plan, entries * 2 * word);
  const bool has_sums = a->problem.keys.rows > b->traits->tile_n;
  b->sums_at = mki_reserve(&b->plan, has_sums ? entries * slot_rows * b->traits->sum_columns * word : 0);
  return MK_OK;
}

static inline mk_status mki_backward_prepare(const mk_device *their_device, const mk_attention_backward_desc *desc,
                                             mki_backward *b) {
  mki_gradients *g = &b->gradients;
  mk_device device;
  MKI_TRY(mki_import_device(their_device, &device));
  MKI_TRY(mki_backward_inputs(desc, g));
  const mki_request request = {"attention_backward", "attention_backward", g->desc.family,       g->desc.kernel,
                               &g->forward,          mki_backward_cost,    mki_backward_describe};
  b->plan = mk_plan_init();
  b->plan.outputs[b->plan.output_count++] = g->dq;
  b->plan.outputs[b->plan.output_count++] = g->dk;
  b->plan.outputs[b->plan.output_count++] = g->dv;
  if (mki_present(&g->forward.desc.sinks)) b->plan.outputs[b->plan.output_count++] = g->dsinks;
  MKI_TRY(mki_select(&device, &request, &b->plan, &b->row));
  b->traits = (const mki_attention_backward_traits *)b->row->traits;
  MKI_TRY(mki_backward_schedule(&device, b));
  return mki_backward_workspace(b);
}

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
    params->statistics = (float *)(void *)(workspace + b->statistics_at);
    params->shares_given = (uint32_t *)(void *)(workspace + b->shares_given_at);
    params->sums = (float *)(void *)(workspace + b->sums_at);
  }
  params->slots = (int32_t)b->slots;
  params->slot_rows = b->traits->tile_m;
  params->to_cap = p->softcap > 0 ? p->scale / p->softcap : 0;
  params->to_logit = (p->softcap > 0 ? p->softcap : p->scale) * log2_e;
  params->is_bf16 = b->traits->dtype == MK_BF16;
  params->deterministic = d->deterministic;
}

static inline mk_status mki_backward_launch(mk_context *context, mki_backward *b, void *workspace, mk_stream stream) {
  const int64_t heads = b->gradients.forward.problem.heads, blocks = b->schedule.blocks;
  mk_attention_backward_params params;
  if (blocks) MKI_TRY(mki_launch_schedule(context, b->row, &b->schedule, workspace, stream));
  mki_backward_params(b, (char *)workspace, &params);
  if (blocks && b->row->info.family == MK_FAMILY_WGMMA) MKI_TRY(mki_backward_maps(context, b, &params));
  if (b->slots)
    MKI_TRY(mki_launch(context, mki_helper(b->row, "backward_prepare", NULL), &params, b->slots * heads, 1, stream));
  if (mki_present(&b->gradients.desc.dsinks))
    MKI_TRY(mki_launch(context, mki_helper(b->row, "backward_sinks", NULL), &params, heads, 1, stream));
  return blocks ? mki_launch(context, b->row, &params, blocks, 1, stream) : MK_OK;
}

MK_API mk_status mk_attention_backward_plan(const mk_device *device, const mk_attention_backward_desc *desc,
                                            mk_plan *plan) {
  mki_backward backward;
  MKI_TRY(mki_backward_prepare(device, desc, &backward));
  return mki_export("plan", plan, &backward.plan, sizeof backward.plan);
}

MK_API mk_status mk_attention_backward(mk_context *context, const mk_attention_backward_desc *desc, void *workspace,
                                       size_t workspace_bytes, mk_stream stream) {
  mki_backward backward;
  bool pushed = false;
  MKI_REQUIRE(context, "context is NULL");
  MKI_TRY(mki_backward_prepare(&context->device, desc, &backward));
  MKI_TRY(mki_backward_data(&backward.gradients));
  MKI_TRY(mki_check_workspace(&backward.plan, workspace, workspace_bytes));
  MKI_TRY(mki_enter(context, &pushed));
  return mki_leave(context, pushed, mki_backward_launch(context, &backward, workspace, stream));
}

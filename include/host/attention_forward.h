/* Planning and launching attention_forward. */
#pragma once

#include "../params/attention_forward.h"
#include "attention_check.h"
#include "schedule.h"
#include "tensor_map.h"

typedef struct mki_attention_forward_traits {
  int32_t head_dim;
  int32_t v_head_dim;
  mk_dtype dtype;
  int32_t tile_m;
  int32_t tile_n;
  int32_t speed; /* in TFLOP/s over whole tiles; only the ratios between kernels matter */
} mki_attention_forward_traits;

typedef struct mki_forward {
  mki_attention attention;
  const mki_row *row;
  mki_schedule_plan schedule;
  mk_plan plan;
} mki_forward;

/* The rows in a typical sequence, as far as the host can tell. */
static inline int64_t mki_typical_length(const mk_tensor *tensor, const mk_sequences *sequences, int32_t batch) {
  return mki_max(tensor->rank == 3 ? sequences->rows / mki_max(batch, 1) : sequences->rows, 1);
}

static inline bool mki_forward_fits(const mki_attention_forward_traits *traits, const mki_attention *a) {
  return traits->head_dim >= a->problem.head_dim && traits->v_head_dim >= a->problem.v_head_dim &&
         traits->dtype == a->desc.q.dtype;
}

/* Whole tiles of work over speed: this counts the padding of head dims, of rows, and of keys at a mask's edges. */
static inline double mki_forward_cost(const mki_row *row, const mk_device *device, const void *call) {
  const mki_attention_forward_traits *traits = (const mki_attention_forward_traits *)row->traits;
  const mki_attention *a = (const mki_attention *)call;
  const mk_attention_problem *p = &a->problem;
  if (!mki_forward_fits(traits, a)) return MKI_NO_FIT;
  const int64_t queries = mki_typical_length(&a->desc.q, &p->queries, p->batch);
  const int64_t keys = mki_typical_length(&a->desc.k, &p->keys, p->batch);
  const bool masked = p->window_left < keys || p->window_right < queries;
  const int64_t visible = mki_min((int64_t)p->window_left + p->window_right, keys - mki_min(queries, keys) / 2);
  const int64_t misalignment = traits->tile_m % traits->tile_n ? traits->tile_n / 2 : 0;
  const int64_t walked = masked ? visible + traits->tile_m / 2 + misalignment : mki_round_up(keys, traits->tile_n);
  const double tiles = (double)mki_ceil_div(queries, traits->tile_m) * p->heads * (double)mki_max(p->batch, 1);
  const double busiest_sm = masked ? tiles / device->sm_count + 1 : ceil(tiles / device->sm_count);
  return busiest_sm * traits->tile_m * (double)walked * (traits->head_dim + traits->v_head_dim) / traits->speed;
}

static inline void mki_forward_describe(const void *call, char *text, size_t size) {
  const mki_attention *a = (const mki_attention *)call;
  (void)snprintf(text, size, "head_dim = %d, dtype = \"%s\"", (int)mki_max(a->problem.head_dim, a->problem.v_head_dim),
                 mk_dtype_name(a->desc.q.dtype));
}

static inline mk_status mki_forward_supported(const mki_attention *a) {
  const mk_attention_desc *d = &a->desc;
  MKI_SUPPORT(a->problem.head_dim <= 256 && a->problem.v_head_dim <= 256,
              "the head dims are %d and %d; they may be at most 256", a->problem.head_dim, a->problem.v_head_dim);
  MKI_SUPPORT(MKI_DTYPE(d->q.dtype) & MKI_HALVES && d->k.dtype == d->q.dtype && a->out.dtype == d->q.dtype,
              "q, k and out are %s, %s and %s; they must be all bf16 or all f16", mk_dtype_name(d->q.dtype),
              mk_dtype_name(d->k.dtype), mk_dtype_name(a->out.dtype));
  MKI_SUPPORT(!mki_present(&d->page_table), "attention_forward takes no page_table");
  MKI_SUPPORT(!mki_present(&d->alibi_slopes), "attention_forward takes no alibi_slopes");
  MKI_SUPPORT(!mki_present(&d->mask), "attention_forward takes no mask");
  MKI_SUPPORT(d->softcap == 0, "attention_forward takes no softcap");
  return MK_OK;
}

static inline mk_status mki_forward_schedule(const mk_device *device, mki_forward *f) {
  const mk_attention_desc *d = &f->attention.desc;
  const mk_attention_problem *p = &f->attention.problem;
  mk_tile_table_params *table = &f->schedule.params;
  memset(&f->schedule, 0, sizeof f->schedule);
  table->tiled = p->queries;
  table->streamed = p->keys;
  table->tile_rows = ((const mki_attention_forward_traits *)f->row->traits)->tile_m;
  table->schedule.batch = p->batch;
  table->schedule.heads = p->heads;
  table->schedule.group = p->group;
  table->schedule.ragged = d->q.rank == 3 || mki_present(&d->seqlens_q);
  const bool uneven = p->window_left < MK_UNBOUNDED || p->window_right < MK_UNBOUNDED ||
                      mki_present(&d->cu_seqlens_k) || mki_present(&d->seqlens_k);
  return mki_plan_schedule(&f->schedule, d->q.rank == 3, uneven, f->row->info.family == MK_FAMILY_WGMMA,
                           (int64_t)device->sm_count * f->row->blocks_per_sm, &f->plan);
}

static inline mk_status mki_forward_prepare(const mk_device *their_device, const mk_attention_desc *desc,
                                            mki_forward *f) {
  mki_attention *a = &f->attention;
  mk_device device;
  MKI_TRY(mki_import_device(their_device, &device));
  MKI_TRY(mki_attention_inputs(desc, a));
  MKI_TRY(mki_attention_outputs(a));
  MKI_TRY(mki_forward_supported(a));
  const mki_request request = {"attention_forward", "attention_forward", a->desc.family, a->desc.kernel, a,
                               mki_forward_cost,    mki_forward_describe};
  f->plan = mk_plan_init();
  f->plan.outputs[f->plan.output_count++] = a->out;
  f->plan.outputs[f->plan.output_count++] = a->lse;
  MKI_TRY(mki_select(&device, &request, &f->plan, &f->row));
  return mki_forward_schedule(&device, f);
}

static inline mk_status mki_forward_maps(const mk_context *context, const mki_forward *f,
                                         mk_attention_forward_params *params) {
  enum { WARPGROUP_ROWS = 64, WARP_ROWS = 16 };
  const mk_attention_desc *d = &f->attention.desc;
  const int32_t tile_n = ((const mki_attention_forward_traits *)f->row->traits)->tile_n;
  /* No map can describe an empty tensor. With no keys every load is out of bounds, so q serves as well as any. */
  const bool no_keys = mki_is_empty(&d->k);
  MKI_TRY(mki_sequence_map(context, &d->q, WARPGROUP_ROWS, &params->q_map));
  MKI_TRY(mki_sequence_map(context, no_keys ? &d->q : &d->k, tile_n, &params->k_map));
  MKI_TRY(mki_sequence_map(context, no_keys ? &d->q : &d->v, tile_n, &params->v_map));
  return mki_sequence_map(context, &d->out, WARP_ROWS, &params->out_map);
}

static inline mk_status mki_forward_launch(mk_context *context, mki_forward *f, void *workspace, mk_stream stream) {
  mk_attention_forward_params params;
  if (f->row->info.family == MK_FAMILY_WGMMA) MKI_TRY(mki_forward_maps(context, f, &params));
  MKI_TRY(mki_launch_schedule(context, f->row, &f->schedule, workspace, stream));
  params.problem = f->attention.problem;
  params.schedule = f->schedule.params.schedule;
  return mki_launch(context, f->row, &params, f->schedule.blocks, 1, stream);
}

MK_API mk_status mk_attention_forward_plan(const mk_device *device, const mk_attention_desc *desc, mk_plan *plan) {
  mki_forward forward;
  MKI_TRY(mki_forward_prepare(device, desc, &forward));
  return mki_export("plan", plan, &forward.plan, sizeof forward.plan);
}

MK_API mk_status mk_attention_forward(mk_context *context, const mk_attention_desc *desc, void *workspace,
                                      size_t workspace_bytes, mk_stream stream) {
  mki_forward forward;
  bool pushed = false;
  MKI_REQUIRE(context, "context is NULL");
  MKI_TRY(mki_forward_prepare(&context->device, desc, &forward));
  MKI_REQUIRE(mki_present(&forward.attention.desc.out), "out is absent; only a plan can do without it");
  MKI_TRY(mki_attention_data(&forward.attention.desc));
  MKI_TRY(mki_check_workspace(&forward.plan, workspace, workspace_bytes));
  if (forward.schedule.blocks == 0) return MK_OK;
  MKI_TRY(mki_enter(context, &pushed));
  return mki_leave(context, pushed, mki_forward_launch(context, &forward, workspace, stream));
}

/* Planning and launching the gated delta rule, by chunks or by tokens. */
#pragma once

#include "../core/launch.h"
#include "../core/tensor_map.h"
#include "desc.h"

typedef struct mki_delta_launch {
  mki_delta call;
  mk_plan plan;
  const mki_row *row, *prepare;
} mki_delta_launch;

/* Each chunk and head gets `bytes` of the workspace. Gives the offset of the first. */
static inline size_t mki_delta_reserve(mki_delta_launch *l, int64_t bytes) {
  return mki_reserve(&l->plan, mki_delta_chunks(&l->call.params.batch) * l->call.params.heads * bytes);
}

/* The records come first in the workspace. */
static inline mk_status mki_delta_plan_records(const mk_device *device, mki_delta_launch *l) {
  MKI_TRY(mki_delta_select_helper(device, &l->call.wanted, MKI_DELTA_PREPARE, MK_FAMILY_ANY, &l->plan, &l->prepare));
  l->call.params.record_bytes = ((const mki_delta_helper_traits *)l->prepare->traits)->record_bytes;
  mki_delta_reserve(l, l->call.params.record_bytes);
  return MK_OK;
}

static inline mk_status mki_delta_plan(const mk_device *their_device, const mk_gated_delta_desc *desc,
                                       mki_delta_form form, mki_delta_launch *l) {
  const mk_gated_delta_desc *d = &l->call.desc;
  mk_device device;
  l->plan = mk_plan_init();
  MKI_TRY(mki_import_device(their_device, &device));
  MKI_TRY(mki_delta_validate(desc, form, &l->call));
  l->plan.outputs[l->plan.output_count++] = mki_delta_output(&d->v, d->v.dtype);
  l->plan.outputs[l->plan.output_count++] = l->call.states;
  l->prepare = NULL;
  MKI_TRY(mki_delta_select(&device, &l->call.wanted, d->family, d->kernel, &l->plan, &l->row));
  return form == MKI_DELTA_DECODE ? MK_OK : mki_delta_plan_records(&device, l);
}

/* Makes all that the scans load: the maps of q and k, and the records. */
static inline mk_status mki_delta_run_prepare(mk_context *context, mki_delta_launch *l, mk_stream stream) {
  mk_gated_delta_params *p = &l->call.params;
  if (l->row->info.family == MK_FAMILY_WGMMA && !mki_is_empty(&l->call.desc.q)) {
    MKI_TRY(mki_sequence_map(context, &l->call.desc.q, MK_DELTA_CHUNK, &p->q_map));
    MKI_TRY(mki_sequence_map(context, &l->call.desc.k, MK_DELTA_CHUNK, &p->k_map));
  }
  const int64_t shares = l->call.wanted.by_channel ? p->group : mki_ceil_div(p->group, MK_DELTA_SHARED_HEADS);
  return mki_launch(context, l->prepare, p, mki_delta_chunks(&p->batch) * p->key_heads * shares, 1, stream);
}

/* A block takes some columns of one head through a whole sequence. While SMs are spare, none should have two. */
static inline mk_status mki_delta_run_scan(mk_context *context, const mki_row *row, mk_gated_delta_params *p,
                                           mk_stream stream) {
  const int64_t blocks = (int64_t)p->batch.count * p->heads * (p->v_dim / MK_DELTA_COLUMNS);
  if (row->info.shared_bytes && blocks <= context->device.sm_count)
    return mki_launch_alone(context, row, p, blocks, stream);
  return mki_launch(context, row, p, blocks, 1, stream);
}

static inline mk_status mki_delta_run(mk_context *context, mki_delta_launch *l, mk_stream stream) {
  if (l->prepare) MKI_TRY(mki_delta_run_prepare(context, l, stream));
  return mki_delta_run_scan(context, l->row, &l->call.params, stream);
}

static inline mk_status mki_delta_call(mk_context *context, const mk_gated_delta_desc *desc, mki_delta_form form,
                                       void *workspace, size_t workspace_bytes, mk_stream stream) {
  mki_delta_launch launch;
  bool pushed = false;
  MKI_REQUIRE(context, "context is NULL");
  MKI_TRY(mki_delta_plan(&context->device, desc, form, &launch));
  MKI_REQUIRE(mki_present(&launch.call.desc.out), "out is absent; only a plan can do without it");
  MKI_TRY(mki_delta_check_data(&launch.call.desc));
  MKI_TRY(mki_check_workspace(&launch.plan, workspace, workspace_bytes));
  if (launch.call.params.batch.count == 0) return MK_OK;
  launch.call.params.records = (char *)workspace;
  MKI_TRY(mki_enter(context, &pushed));
  return mki_leave(context, pushed, mki_delta_run(context, &launch, stream));
}

MK_API mk_status mk_gated_delta_plan(const mk_device *device, const mk_gated_delta_desc *desc, mk_plan *plan) {
  mki_delta_launch launch;
  return mki_export_plan(mki_delta_plan(device, desc, MKI_DELTA_FORWARD, &launch), &launch.plan, plan);
}

MK_API mk_status mk_gated_delta(mk_context *context, const mk_gated_delta_desc *desc, void *workspace,
                                size_t workspace_bytes, mk_stream stream) {
  return mki_delta_call(context, desc, MKI_DELTA_FORWARD, workspace, workspace_bytes, stream);
}

MK_API mk_status mk_gated_delta_decode_plan(const mk_device *device, const mk_gated_delta_desc *desc, mk_plan *plan) {
  mki_delta_launch launch;
  return mki_export_plan(mki_delta_plan(device, desc, MKI_DELTA_DECODE, &launch), &launch.plan, plan);
}

MK_API mk_status mk_gated_delta_decode(mk_context *context, const mk_gated_delta_desc *desc, void *workspace,
                                       size_t workspace_bytes, mk_stream stream) {
  return mki_delta_call(context, desc, MKI_DELTA_DECODE, workspace, workspace_bytes, stream);
}

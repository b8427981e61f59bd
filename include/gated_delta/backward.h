/* Planning and launching the gradients of the gated delta rule. */
#pragma once

#include "host.h"

typedef struct mki_delta_backward {
  mk_gated_delta_backward_desc desc;
  mki_delta_launch launch;
  const mki_row *replay, *gradients;
  size_t states, dstates, residuals; /* offsets in the workspace */
} mki_delta_backward;

MK_API mk_gated_delta_backward_desc mk_gated_delta_backward_desc_init(void) {
  mk_gated_delta_backward_desc desc;
  memset(&desc, 0, sizeof desc);
  desc.size = sizeof desc;
  return desc;
}

/* Lists the gradients as the plan's outputs, and checks those that are given against them. */
static inline mk_status mki_delta_read_gradients(const mk_gated_delta_backward_desc *d, mki_delta *call,
                                                 mk_plan *plan) {
  const mk_gated_delta_desc *f = &call->desc;
  mk_gated_delta_params *p = &call->params;
  const mk_tensor no_slots = mk_tensor_of(NULL, MK_NONE, 0, NULL, NULL);
  const mk_tensor dg = mki_delta_output(&f->g, MK_F32), dbeta = mki_delta_output(&f->beta, MK_F32);
  MKI_TRY(mki_check_tensor("dout", &d->dout, MKI_DTYPE(f->v.dtype), f->v.rank, f->v.rank));
  MKI_TRY(mki_check_like("dout", &d->dout, &f->v));
  MKI_TRY(mki_check_rows("dout", &d->dout));
  MKI_TRY(mki_delta_read_pool("dfinal_state", &d->dfinal_state, &call->states, &no_slots, &p->dfinal_state));
  MKI_TRY(mki_check_rows("dfinal_state", &d->dfinal_state));
  MKI_TRY(mki_delta_check_output("dq", &d->dq, &f->q));
  MKI_TRY(mki_delta_check_output("dk", &d->dk, &f->k));
  MKI_TRY(mki_delta_check_output("dv", &d->dv, &f->v));
  MKI_TRY(mki_check_like("dg", &d->dg, &dg));
  MKI_TRY(mki_check_writable("dg", &d->dg));
  if (call->wanted.by_channel) MKI_TRY(mki_check_unit_stride("dg", &d->dg));
  MKI_TRY(mki_check_like("dbeta", &d->dbeta, &dbeta));
  MKI_TRY(mki_check_writable("dbeta", &d->dbeta));
  MKI_TRY(mki_delta_check_output("dstate", &d->dstate, &call->states));
  MKI_TRY(mki_delta_read_pool("dstate", &d->dstate, &call->states, &no_slots, &p->dstate));
  p->dout = mki_view_of(&d->dout), p->dq = mki_view_of(&d->dq), p->dk = mki_view_of(&d->dk);
  p->dv = mki_view_of(&d->dv), p->dg = mki_delta_view(&d->dg, &p->batch),
  p->dbeta = mki_delta_view(&d->dbeta, &p->batch);

  plan->outputs[plan->output_count++] = mki_delta_output(&f->q, f->q.dtype);
  plan->outputs[plan->output_count++] = mki_delta_output(&f->k, f->k.dtype);
  plan->outputs[plan->output_count++] = mki_delta_output(&f->v, f->v.dtype);
  plan->outputs[plan->output_count++] = dg;
  plan->outputs[plan->output_count++] = dbeta;
  plan->outputs[plan->output_count++] = call->states;
  return MK_OK;
}

static inline mk_status mki_delta_plan_backward(const mk_device *their_device, const mk_gated_delta_backward_desc *desc,
                                                mki_delta_backward *b) {
  mki_delta_launch *l = &b->launch;
  const mki_gated_delta_traits *wanted = &l->call.wanted;
  mk_device device;
  l->plan = mk_plan_init();
  MKI_TRY(mki_import_device(their_device, &device));
  MKI_TRY(mki_import("desc", desc, &b->desc, sizeof b->desc));
  MKI_CLEAR_ABSENT(mk_gated_delta_backward_desc, &b->desc, dout, dstate);
  MKI_TRY(mki_delta_validate(b->desc.forward, MKI_DELTA_BACKWARD, &l->call));
  MKI_TRY(mki_delta_read_gradients(&b->desc, &l->call, &l->plan));
  MKI_TRY(mki_delta_select(&device, wanted, b->desc.family, b->desc.kernel, &l->plan, &l->row));
  MKI_TRY(mki_delta_select_helper(&device, wanted, MKI_DELTA_REPLAY, l->row->info.family, &l->plan, &b->replay));
  MKI_TRY(mki_delta_select_helper(&device, wanted, MKI_DELTA_GRADIENTS, MK_FAMILY_ANY, &l->plan, &b->gradients));
  MKI_TRY(mki_delta_plan_records(&device, l));
  const int64_t row_bytes = 2 * (int64_t)l->call.params.v_dim;
  b->states = mki_delta_reserve(l, wanted->head_dim * row_bytes);
  b->dstates = mki_delta_reserve(l, wanted->head_dim * row_bytes);
  b->residuals = mki_delta_reserve(l, MK_DELTA_CHUNK * row_bytes);
  return MK_OK;
}

static inline mk_status mki_delta_check_gradient_data(const mk_gated_delta_backward_desc *d) {
  const char *const names[] = {"dq", "dk", "dv", "dg", "dbeta"};
  const mk_tensor *const needed[] = {&d->dq, &d->dk, &d->dv, &d->dg, &d->dbeta};
  for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
    MKI_REQUIRE(mki_present(needed[i]), "%s is absent; only a plan can do without it", names[i]);
    MKI_TRY(mki_check_data(names[i], needed[i], needed[i]->dtype == MK_F32 ? 0 : MKI_DATA_ALIGNMENT));
  }
  MKI_TRY(mki_check_data("dout", &d->dout, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("dfinal_state", &d->dfinal_state, MKI_DATA_ALIGNMENT));
  return mki_check_data("dstate", &d->dstate, MKI_DATA_ALIGNMENT);
}

static inline mk_status mki_delta_run_backward(mk_context *context, mki_delta_backward *b, mk_stream stream) {
  mk_gated_delta_params *p = &b->launch.call.params;
  MKI_TRY(mki_delta_run_prepare(context, &b->launch, stream));
  MKI_TRY(mki_delta_run_scan(context, b->replay, p, stream));
  MKI_TRY(mki_delta_run_scan(context, b->launch.row, p, stream));
  return mki_launch(context, b->gradients, p, mki_delta_chunks(&p->batch) * p->key_heads, 1, stream);
}

MK_API mk_status mk_gated_delta_backward_plan(const mk_device *device, const mk_gated_delta_backward_desc *desc,
                                              mk_plan *plan) {
  mki_delta_backward backward;
  return mki_export_plan(mki_delta_plan_backward(device, desc, &backward), &backward.launch.plan, plan);
}

MK_API mk_status mk_gated_delta_backward(mk_context *context, const mk_gated_delta_backward_desc *desc, void *workspace,
                                         size_t workspace_bytes, mk_stream stream) {
  mki_delta_backward b;
  mk_gated_delta_params *p = &b.launch.call.params;
  bool pushed = false;
  MKI_REQUIRE(context, "context is NULL");
  MKI_TRY(mki_delta_plan_backward(&context->device, desc, &b));
  MKI_TRY(mki_delta_check_data(&b.launch.call.desc));
  MKI_TRY(mki_delta_check_gradient_data(&b.desc));
  MKI_TRY(mki_check_workspace(&b.launch.plan, workspace, workspace_bytes));
  if (p->batch.count == 0) return MK_OK;
  p->records = (char *)workspace;
  p->states = p->records + b.states, p->dstates = p->records + b.dstates, p->residuals = p->records + b.residuals;
  MKI_TRY(mki_enter(context, &pushed));
  return mki_leave(context, pushed, mki_delta_run_backward(context, &b, stream));
}

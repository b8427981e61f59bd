/* Planning and launching a layer of experts. */
#pragma once

#include "steps.h"

typedef struct mki_moe_launch {
  mki_moe_pass pass;
  mki_gemm_launch down;
} mki_moe_launch;

static inline mk_status mki_moe_prepare(const mk_device *device, const mk_moe_desc *desc, void *workspace,
                                        mki_moe_launch *l) {
  mki_moe_pass *pass = &l->pass;
  const mki_moe *m = &pass->moe;
  const mk_moe_desc *d = &m->desc;
  const mk_tensor absent = mk_tensor_of(NULL, MK_NONE, 0, NULL, NULL);
  pass->plan = mk_plan_init();
  MKI_TRY(mki_moe_validate("desc", desc, &pass->moe));
  MKI_TRY(mki_moe_begin(pass, device, "moe", d->family, workspace));
  pass->plan.outputs[pass->plan.output_count++] = mk_tensor2(NULL, d->x.dtype, m->tokens, m->width);
  pass->plan.outputs[pass->plan.output_count++] = mk_tensor2(NULL, d->x.dtype, m->rows, m->columns);
  const mk_tensor activations = mki_moe_matrix(pass, m->units), outputs = mki_moe_matrix(pass, m->width);

  mk_grouped_gemm_desc up = mki_moe_product(pass, MK_GEMM_FORWARD, d->x, d->w_up, absent);
  up.x_rows = pass->sort.desc.tokens;
  MKI_TRY(mki_moe_plan_fused(pass, &up, d->kernel));
  pass->fused.gemm.problem.up_column = m->columns > m->units && !d->interleaved ? (int32_t)m->units : 0;
  pass->epilogue.activations = mki_matrices_of(&activations);
  pass->epilogue.bias = mki_matrices_of(&d->up_bias);

  mk_grouped_gemm_desc down = mki_moe_product(pass, MK_GEMM_FORWARD, activations, d->w_down, outputs);
  down.bias = d->down_bias;
  MKI_TRY(mki_moe_plan_product(pass, &down, &l->down));
  MKI_TRY(mki_moe_find_helper(pass, "moe_combine", &pass->combine));
  return mki_moe_plan_sort(pass);
}

static inline mk_status mki_moe_run(mk_context *context, mki_moe_launch *l, mk_stream stream) {
  const mk_moe_desc *d = &l->pass.moe.desc;
  MKI_TRY(mki_moe_run_fused(context, &l->pass, stream));
  MKI_TRY(mki_gemm_run(context, &l->down, stream));
  return mki_moe_combine(context, &l->pass, &l->down.gemm.out, d->weights.data, &d->y, stream);
}

MK_API mk_status mk_moe_plan(const mk_device *device, const mk_moe_desc *desc, mk_plan *plan) {
  mki_moe_launch launch;
  return mki_export_plan(mki_moe_prepare(device, desc, NULL, &launch), &launch.pass.plan, plan);
}

MK_API mk_status mk_moe(mk_context *context, const mk_moe_desc *desc, void *workspace, size_t workspace_bytes,
                        mk_stream stream) {
  mki_moe_launch launch;
  const mk_moe_desc *d = &launch.pass.moe.desc;
  bool pushed = false;
  MKI_REQUIRE(context, "context is NULL");
  MKI_TRY(mki_moe_prepare(&context->device, desc, workspace, &launch));
  MKI_REQUIRE(mki_present(&d->y), "y is absent; only a plan can do without it");
  MKI_TRY(mki_moe_check_data(d));
  MKI_TRY(mki_check_data("y", &d->y, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_workspace(&launch.pass.plan, workspace, workspace_bytes));
  MKI_TRY(mki_enter(context, &pushed));
  return mki_leave(context, pushed, mki_moe_run(context, &launch, stream));
}

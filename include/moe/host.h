/* Planning and launching a layer of experts. */
#pragma once

#include "../grouped_gemm/quantize_rows.h"
#include "thin.h"

typedef struct mki_moe_launch {
  mki_moe_pass pass;
  mki_gemm_launch down;
  const mki_row *thin_down;
  mki_quantizing x_codes, activation_codes; /* with no blocks where there is nothing to do */
} mki_moe_launch;

/* Gives a product block-scaled codes for its x, in the workspace. Rows that are not gathered want M contiguous. */
static inline mk_quantize_desc mki_moe_use_codes(mki_moe_pass *pass, mk_grouped_gemm_desc *product) {
  const int64_t rows = product->x.shape[0], columns = product->x.shape[1];
  const int64_t blocks = mki_ceil_div(columns, MK_SCALE_BLOCK);
  const bool gathers = mki_present(&product->x_rows);
  mk_quantize_desc d = mk_quantize_desc_init();
  d.power_of_two = pass->moe.desc.power_of_two;
  d.x = product->x;
  d.codes = mk_tensor2(mki_moe_reserve(pass, rows * columns), MK_E4M3, rows, columns);
  d.scales = mk_tensor2_strided(mki_moe_reserve(pass, rows * blocks * 4), MK_F32, rows, blocks, gathers ? blocks : 1,
                                gathers ? 1 : rows);
  product->x = d.codes;
  product->x_scale = d.scales;
  return d;
}

static inline mk_status mki_moe_plan_codes(mki_moe_pass *pass, const mk_quantize_desc *d, mki_quantizing *q) {
  return mki_moe_adopt(pass, mki_quantize_prepare(&pass->device, d, q), &q->plan);
}

/* The activations are quantised by the fused product if its tiles are wide enough, and otherwise by a kernel. */
static inline mk_status mki_moe_plan_block_scales(mki_moe_launch *l, const mk_quantize_desc *x_codes,
                                                  mk_grouped_gemm_desc *down) {
  mki_moe_pass *pass = &l->pass;
  const mk_quantize_desc codes = mki_moe_use_codes(pass, down);
  MKI_TRY(mki_moe_plan_codes(pass, x_codes, &l->x_codes));
  if (!((const mki_moe_traits *)pass->fused.row->traits)->requantizes)
    return mki_moe_plan_codes(pass, &codes, &l->activation_codes);
  pass->epilogue.activations = mki_matrices_of(&codes.codes);
  pass->epilogue.scales = (float *)codes.scales.data;
  pass->epilogue.scale_stride = codes.scales.stride[1];
  pass->epilogue.power_of_two = codes.power_of_two;
  return MK_OK;
}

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

  mk_grouped_gemm_desc up = mki_moe_product(pass, MK_GEMM_FORWARD, d->x, m->quantized.w_up, absent);
  up.x_rows = pass->sort.desc.tokens;
  up.w_scale = d->up_scale;
  const bool has_blocks = d->format == MK_FORMAT_FP8_BLOCK;
  const mk_quantize_desc x_codes = has_blocks ? mki_moe_use_codes(pass, &up) : mk_quantize_desc_init();
  MKI_TRY(mki_moe_plan_fused(pass, &up, d->kernel));
  pass->fused.gemm.problem.up_column = m->columns > m->units && !d->interleaved ? (int32_t)m->units : 0;
  pass->epilogue.activations = mki_matrices_of(&activations);
  pass->epilogue.bias = mki_matrices_of(&d->up_bias);
  if (mki_moe_is_thin(pass)) return mki_moe_find_helper(pass, "moe_thin_down", &l->thin_down);

  mk_grouped_gemm_desc down = mki_moe_product(pass, MK_GEMM_FORWARD, activations, m->quantized.w_down, outputs);
  down.bias = d->down_bias;
  down.w_scale = d->down_scale;
  l->x_codes.blocks = l->activation_codes.blocks = 0;
  if (has_blocks) MKI_TRY(mki_moe_plan_block_scales(l, &x_codes, &down));
  MKI_TRY(mki_moe_plan_product(pass, &down, &l->down));
  MKI_TRY(mki_moe_find_helper(pass, "moe_combine", &pass->combine));
  return mki_moe_plan_sort(pass);
}

static inline mk_status mki_moe_run(mk_context *context, mki_moe_launch *l, mk_stream stream) {
  const mk_moe_desc *d = &l->pass.moe.desc;
  if (mki_moe_is_thin(&l->pass)) return mki_moe_run_thin(context, &l->pass, l->thin_down, stream);
  MKI_TRY(mki_quantize_run(context, &l->x_codes, stream));
  MKI_TRY(mki_moe_run_fused(context, &l->pass, stream));
  MKI_TRY(mki_quantize_run(context, &l->activation_codes, stream));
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

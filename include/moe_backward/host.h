/* Planning and launching a layer's backward pass. */
#pragma once

#include "../moe/steps.h"
#include "desc.h"
#include "params.h"

/* dx is found for a slab of its columns at a time, so that the rows which are summed into it can take the workspace
 * that the activations had. A very narrow expert would need too many slabs for that. */
#define MKI_MOE_MOST_SLABS 4

typedef mki_moe_traits mki_moe_backward_traits;
typedef mki_moe_combine_traits mki_moe_dweights_traits;
typedef mki_moe_combine_traits mki_moe_dbias_traits;

typedef struct mki_moe_backward_launch {
  mk_moe_backward_desc desc;
  mki_moe_pass pass;
  mk_tensor dpre_activations;
  mki_gemm_launch dw_down, dw_up, dx[MKI_MOE_MOST_SLABS];
  int64_t slab_columns;
  const mki_row *dweights, *dbias;
} mki_moe_backward_launch;

/* Some entries of a tensor's last axis. */
static inline mk_tensor mki_moe_slab(mk_tensor tensor, int64_t first, int64_t columns) {
  if (tensor.data) tensor.data = (char *)tensor.data + first * mki_stride(&tensor, tensor.rank - 1);
  tensor.shape[tensor.rank - 1] = columns;
  return tensor;
}

static inline mk_status mki_moe_plan_plain_products(mki_moe_backward_launch *l, mk_tensor activations) {
  mki_moe_pass *pass = &l->pass;
  const mki_moe *m = &pass->moe;
  mk_grouped_gemm_desc d = mki_moe_product(pass, MK_GEMM_DW, activations, l->desc.dw_down, l->desc.dy);
  d.y_rows = pass->sort.desc.tokens;
  MKI_TRY(mki_moe_plan_product(pass, &d, &l->dw_down));
  d = mki_moe_product(pass, MK_GEMM_DW, m->desc.x, l->desc.dw_up, l->dpre_activations);
  d.x_rows = pass->sort.desc.tokens;
  MKI_TRY(mki_moe_plan_product(pass, &d, &l->dw_up));
  for (int64_t slab = 0, first = 0; first < m->width; slab++, first += l->slab_columns) {
    const int64_t columns = mki_min(l->slab_columns, m->width - first);
    const mk_tensor rows = mk_tensor2(activations.data, activations.dtype, m->rows, columns); /* dw_down is done */
    d = mki_moe_product(pass, MK_GEMM_DX, rows, mki_moe_slab(m->desc.w_up, first, columns), l->dpre_activations);
    MKI_TRY(mki_moe_plan_product(pass, &d, &l->dx[slab]));
  }
  return MK_OK;
}

static inline void mki_moe_list_gradients(const mki_moe *m, mk_plan *plan) {
  const mk_dtype dtype = m->desc.x.dtype;
  plan->outputs[plan->output_count++] = mk_tensor2(NULL, dtype, m->tokens, m->width);
  plan->outputs[plan->output_count++] = mk_tensor2(NULL, MK_F32, m->tokens, m->desc.experts.shape[1]);
  plan->outputs[plan->output_count++] = mk_tensor3(NULL, dtype, m->groups, m->columns, m->width);
  plan->outputs[plan->output_count++] = mk_tensor3(NULL, dtype, m->groups, m->width, m->units);
  plan->outputs[plan->output_count++] = mk_tensor2(NULL, dtype, m->groups, m->columns);
  plan->outputs[plan->output_count++] = mk_tensor2(NULL, dtype, m->groups, m->width);
}

static inline mk_status mki_moe_backward_prepare(const mk_device *device, const mk_moe_backward_desc *desc,
                                                 void *workspace, mki_moe_backward_launch *l) {
  enum { NARROWEST_TILE = 128, PAIR_COLUMNS = 256 };
  mki_moe_pass *pass = &l->pass;
  const mki_moe *m = &pass->moe;
  const mk_tensor absent = mk_tensor_of(NULL, MK_NONE, 0, NULL, NULL);
  pass->plan = mk_plan_init();
  MKI_TRY(mki_moe_backward_validate(desc, &l->desc, &pass->moe));
  MKI_TRY(mki_moe_begin(pass, device, "moe_backward", l->desc.family, workspace));
  mki_moe_list_gradients(m, &pass->plan);
  pass->sort.desc.weights = m->desc.weights;
  pass->sort.desc.token_weights = mki_moe_vector(pass, MK_F32);
  l->dpre_activations = mki_moe_matrix(pass, m->columns);
  const int64_t narrowest_slab = mki_round_up(mki_ceil_div(m->width, MKI_MOE_MOST_SLABS), PAIR_COLUMNS);
  l->slab_columns = mki_min(mki_max(m->units / PAIR_COLUMNS * PAIR_COLUMNS, narrowest_slab), m->width);
  const mk_tensor scratch = mki_moe_matrix(pass, mki_max(m->units, l->slab_columns));
  const mk_tensor activations = mk_tensor2(scratch.data, scratch.dtype, m->rows, m->units);

  mk_grouped_gemm_desc fused = mki_moe_product(pass, MK_GEMM_DX, absent, m->desc.w_down, l->desc.dy);
  fused.y_rows = pass->sort.desc.tokens;
  MKI_TRY(mki_moe_plan_fused(pass, &fused, l->desc.kernel));
  pass->epilogue.activations = mki_matrices_of(&activations);
  pass->epilogue.dpre_activations = mki_matrices_of(&l->dpre_activations);
  pass->epilogue.row_weights = (const float *)pass->sort.desc.token_weights.data;
  pass->epilogue.dots = (float *)mki_moe_reserve(pass, m->rows * mki_ceil_div(m->units, NARROWEST_TILE) * 4);
  pass->epilogue.dots_per_row = pass->fused.schedule.column_tiles;

  MKI_TRY(mki_moe_plan_plain_products(l, activations));
  MKI_TRY(mki_moe_find_helper(pass, "moe_combine", &pass->combine));
  MKI_TRY(mki_moe_find_helper(pass, "moe_dweights", &l->dweights));
  MKI_TRY(mki_moe_find_helper(pass, "moe_dbias", &l->dbias));
  return mki_moe_plan_sort(pass);
}

static inline mk_status mki_moe_run_dweights(mk_context *context, const mki_moe_backward_launch *l, mk_stream stream) {
  const mki_moe *m = &l->pass.moe;
  mk_moe_dweights_params params = {mki_matrices_of(&l->desc.dy),
                                   mki_matrices_of(&m->desc.down_bias),
                                   (const int32_t *)m->desc.experts.data,
                                   (const int32_t *)l->pass.choice_rows.data,
                                   l->pass.epilogue.dots,
                                   (float *)l->desc.dweights.data,
                                   (int32_t)m->rows,
                                   (int32_t)m->desc.experts.shape[1],
                                   m->desc.first_expert,
                                   (int32_t)m->width,
                                   l->pass.epilogue.dots_per_row};
  const int64_t blocks = mki_ceil_div(m->rows * MK_MOE_CHOICE_LANES, l->dweights->info.threads);
  return blocks ? mki_launch(context, l->dweights, &params, blocks, 1, stream) : MK_OK;
}

/* `in` has a row for each choice, or else for each token, which then counts by its choice's weight. */
static inline mk_status mki_moe_run_dbias(mk_context *context, const mki_moe_backward_launch *l, const mk_tensor *in,
                                          bool by_token, const mk_tensor *out, mk_stream stream) {
  const mk_route_desc *sort = &l->pass.sort.desc;
  mk_moe_dbias_params params = {mki_matrices_of(in),
                                mki_matrices_of(out),
                                (const int32_t *)sort->offsets.data,
                                by_token ? (const int32_t *)sort->tokens.data : NULL,
                                by_token ? (const float *)sort->token_weights.data : NULL,
                                (int32_t)in->shape[1],
                                (int32_t)mki_ceil_div(in->shape[1], MK_MOE_BIAS_COLUMNS)};
  return mki_launch(context, l->dbias, &params, l->pass.moe.groups * params.column_blocks, 1, stream);
}

static inline mk_status mki_moe_backward_run(mk_context *context, mki_moe_backward_launch *l, mk_stream stream) {
  const mk_moe_backward_desc *d = &l->desc;
  MKI_TRY(mki_moe_run_fused(context, &l->pass, stream));
  if (mki_present(&d->dweights)) MKI_TRY(mki_moe_run_dweights(context, l, stream));
  if (mki_present(&d->ddown_bias)) MKI_TRY(mki_moe_run_dbias(context, l, &d->dy, true, &d->ddown_bias, stream));
  if (mki_present(&d->dup_bias))
    MKI_TRY(mki_moe_run_dbias(context, l, &l->dpre_activations, false, &d->dup_bias, stream));
  if (mki_present(&d->dw_down)) MKI_TRY(mki_gemm_run(context, &l->dw_down, stream));
  if (mki_present(&d->dw_up)) MKI_TRY(mki_gemm_run(context, &l->dw_up, stream));
  for (int64_t slab = 0, first = 0; mki_present(&d->dx) && first < l->pass.moe.width; first += l->slab_columns) {
    const mki_gemm_launch *product = &l->dx[slab++];
    const mk_tensor dx = mki_moe_slab(d->dx, first, product->gemm.k);
    MKI_TRY(mki_gemm_run(context, product, stream));
    MKI_TRY(mki_moe_combine(context, &l->pass, &product->gemm.out, NULL, &dx, stream));
  }
  return MK_OK;
}

MK_API mk_status mk_moe_backward_plan(const mk_device *device, const mk_moe_backward_desc *desc, mk_plan *plan) {
  mki_moe_backward_launch launch;
  return mki_export_plan(mki_moe_backward_prepare(device, desc, NULL, &launch), &launch.pass.plan, plan);
}

MK_API mk_status mk_moe_backward(mk_context *context, const mk_moe_backward_desc *desc, void *workspace,
                                 size_t workspace_bytes, mk_stream stream) {
  mki_moe_backward_launch launch;
  bool pushed = false;
  MKI_REQUIRE(context, "context is NULL");
  MKI_TRY(mki_moe_backward_prepare(&context->device, desc, workspace, &launch));
  MKI_TRY(mki_moe_backward_check_data(&launch.desc, &launch.pass.moe.desc));
  MKI_TRY(mki_check_workspace(&launch.pass.plan, workspace, workspace_bytes));
  MKI_TRY(mki_enter(context, &pushed));
  return mki_leave(context, pushed, mki_moe_backward_run(context, &launch, stream));
}

/* An f32 input of a grouped GEMM, which a first launch rounds into the workspace. */
#pragma once

#include "../core/launch.h"
#include "desc.h"

static inline double mki_round_cost(const mki_row *row, const mk_device *device, const void *call) {
  (void)row, (void)device, (void)call;
  return 1;
}

static inline int64_t mki_round_blocks(const mk_tensor *input) {
  return input->shape[0] * mki_ceil_div(input->shape[1], MK_ROUND_COLUMNS);
}

/* `product` is the request of the main kernel, whose manifest entry brings this one. */
static inline mk_status mki_round_plan(const mk_device *device, const mki_request *product, const mki_gemm *g,
                                       mk_plan *plan, const mki_row **row) {
  const mki_request request = {product->op, "gemm_round", MK_FAMILY_ANY, NULL, g, mki_round_cost, product->describe};
  mk_plan own = mk_plan_init();
  MKI_SUPPORT(mki_round_blocks(&g->f32_input) <= INT32_MAX, "the f32 input has too many elements");
  mki_reserve(plan, g->x.shape[0] * g->x.shape[1] * 2);
  const mk_status status = mki_select(device, &request, &own, row);
  plan->missing = own.missing;
  return status;
}

/* Afterwards the product reads the workspace. */
static inline mk_status mki_round_run(mk_context *context, const mki_row *row, mki_gemm *g, void *workspace,
                                      mk_stream stream) {
  g->x.data = g->problem.x.data = (char *)workspace;
  mk_gemm_round_params params = {mki_matrices_of(&g->f32_input), g->problem.x, (int32_t)g->x.shape[1],
                                 (int32_t)mki_ceil_div(g->x.shape[1], MK_ROUND_COLUMNS), g->x.dtype == MK_BF16};
  const int64_t blocks = mki_round_blocks(&g->f32_input);
  return blocks ? mki_launch(context, row, &params, blocks, 1, stream) : MK_OK;
}

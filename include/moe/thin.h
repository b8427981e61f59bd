/* A layer for a token or a few, in two launches: with so few choices, sorting them would share no weights. */
#pragma once

#include "steps.h"

static inline bool mki_moe_is_thin(const mki_moe_pass *pass) {
  return ((const mki_moe_traits *)pass->fused.row->traits)->tile_m == 1;
}

static inline mk_status mki_moe_run_thin(mk_context *context, const mki_moe_pass *pass, const mki_row *down_row,
                                         mk_stream stream) {
  const mki_moe *m = &pass->moe;
  const mk_moe_desc *d = &m->desc;
  const mki_gemm_launch *fused = &pass->fused;
  const mk_moe_choices choices = {(const int32_t *)d->experts.data, (int32_t)d->experts.shape[1], d->first_expert,
                                  (int32_t)m->groups};
  mk_moe_thin_up_params up = {fused->gemm.problem, pass->epilogue, choices, fused->schedule.column_tiles};
  mk_moe_thin_down_params down = {
      pass->epilogue.activations,
      mki_matrices_of(&d->w_down),
      mki_matrices_of(&d->down_bias),
      mki_matrices_of(&d->y),
      choices,
      (const float *)d->weights.data,
      (int32_t)m->width,
      (int32_t)m->units,
      (int32_t)mki_ceil_div(m->width, ((const mki_moe_traits *)fused->row->traits)->tile_n)};
  if (m->rows) MKI_TRY(mki_launch(context, fused->row, &up, m->rows * up.column_tiles, 1, stream));
  return m->tokens ? mki_launch(context, down_row, &down, m->tokens * down.column_tiles, 1, stream) : MK_OK;
}

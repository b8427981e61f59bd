/* Validating the descriptor of a layer's backward pass. */
#pragma once

#include "../moe/desc.h"
#include "api.h"

MK_API mk_moe_backward_desc mk_moe_backward_desc_init(void) {
  mk_moe_backward_desc desc;
  memset(&desc, 0, sizeof desc);
  desc.size = sizeof desc;
  return desc;
}

static inline mk_status mki_moe_check_dw(const char *name, const mk_tensor *dw, const mk_tensor *w) {
  MKI_TRY(mki_check_like(name, dw, w));
  MKI_TRY(mki_moe_check_matrices(name, dw));
  return mki_check_writable(name, dw);
}

static inline mk_status mki_moe_backward_validate(const mk_moe_backward_desc *desc, mk_moe_backward_desc *d,
                                                  mki_moe *m) {
  const mk_moe_desc *f = &m->desc;
  MKI_TRY(mki_import("desc", desc, d, sizeof *d));
  MKI_CLEAR_ABSENT(mk_moe_backward_desc, d, dy, ddown_bias);
  MKI_TRY(mki_moe_validate("forward", d->forward, m));
  MKI_SUPPORT(f->format == MK_FORMAT_PLAIN, "format is %s, which has no backward", m->quantized.format->name);
  MKI_REQUIRE(!mki_absent(&d->dy), "dy is absent");
  MKI_TRY(mki_moe_check_matrix(m, "dy", &d->dy, m->tokens, m->width));
  MKI_TRY(mki_moe_check_output(m, "dx", &d->dx, m->tokens, m->width));
  MKI_TRY(mki_check_like("dweights", &d->dweights, &f->weights));
  MKI_TRY(mki_check_contiguous_matrix("dweights", &d->dweights));
  MKI_TRY(mki_moe_check_dw("dw_up", &d->dw_up, &f->w_up));
  MKI_TRY(mki_moe_check_dw("dw_down", &d->dw_down, &f->w_down));
  MKI_REQUIRE(mki_present(&f->up_bias) || mki_absent(&d->dup_bias), "dup_bias is asked for without up_bias");
  MKI_REQUIRE(mki_present(&f->down_bias) || mki_absent(&d->ddown_bias), "ddown_bias is asked for without down_bias");
  MKI_TRY(mki_moe_check_output(m, "dup_bias", &d->dup_bias, m->groups, m->columns));
  return mki_moe_check_output(m, "ddown_bias", &d->ddown_bias, m->groups, m->width);
}

static inline mk_status mki_moe_backward_check_data(const mk_moe_backward_desc *d, const mk_moe_desc *forward) {
  MKI_REQUIRE(mki_present(&forward->pre_activations), "pre_activations is absent; only a plan can do without it");
  MKI_TRY(mki_moe_check_data(forward));
  MKI_TRY(mki_check_data("dy", &d->dy, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("dx", &d->dx, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("dweights", &d->dweights, 0));
  MKI_TRY(mki_check_data("dw_up", &d->dw_up, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("dw_down", &d->dw_down, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("dup_bias", &d->dup_bias, MKI_DATA_ALIGNMENT));
  return mki_check_data("ddown_bias", &d->ddown_bias, MKI_DATA_ALIGNMENT);
}

/* Validating the descriptor of a layer of experts. */
#pragma once

#include "../grouped_gemm/route.h"
#include "activations.h"
#include "api.h"
#include "quantized.h"

typedef struct mki_moe {
  mk_moe_desc desc;
  mki_moe_quantized quantized;
  int32_t activation;
  int64_t tokens, width, groups, units; /* T, D, G and I */
  int64_t rows, columns;                /* T * C and N */
} mki_moe;

MK_API mk_moe_desc mk_moe_desc_init(void) {
  mk_moe_desc desc;
  memset(&desc, 0, sizeof desc);
  desc.size = sizeof desc;
  return desc;
}

static inline mk_status mki_moe_check_activation(mki_moe *m) {
  const mk_moe_desc *d = &m->desc;
  MKI_TRY(mki_find_activation(d->activation, &m->activation));
  const mki_activation *a = mki_activation_at(m->activation);
  MKI_REQUIRE(!a->takes_limit || d->limit > 0, "limit is %g; for %s it must be positive", (double)d->limit, a->name);
  MKI_REQUIRE(a->takes_limit || d->limit == 0, "limit is %g, but %s does not clamp", (double)d->limit, a->name);
  MKI_REQUIRE(a->alpha != 0 || d->alpha == 0, "alpha is %g, but %s takes none", (double)d->alpha, a->name);
  MKI_REQUIRE(isfinite(d->alpha), "alpha is %g; it must be finite", (double)d->alpha);
  MKI_REQUIRE(a->gated || !d->interleaved, "interleaved is set, but %s has no gate", a->name);
  return MK_OK;
}

static inline mk_status mki_moe_find_sizes(mki_moe *m) {
  const mk_moe_desc *d = &m->desc;
  MKI_TRY(mki_check_tensor("x", &d->x, MKI_HALVES, 2, 2));
  MKI_TRY(mki_check_tensor("experts", &d->experts, MKI_DTYPE(MK_I32), 2, 2));
  MKI_TRY(mki_check_tensor("weights", &d->weights, MKI_DTYPE(MK_F32), 2, 2));
  MKI_TRY(mki_check_tensor("w_up", &d->w_up, MKI_DTYPE(d->x.dtype), 3, 3));
  MKI_TRY(mki_check_tensor("w_down", &d->w_down, MKI_DTYPE(d->x.dtype), 3, 3));
  m->tokens = d->x.shape[0];
  m->width = d->x.shape[1];
  m->groups = d->w_down.shape[0];
  m->units = d->w_down.shape[2];
  m->rows = m->tokens * d->experts.shape[1];
  m->columns = m->units * (mki_activation_at(m->activation)->gated ? 2 : 1);
  MKI_TRY(mki_check_size("experts", &d->experts, 0, m->tokens, "the rows of x"));
  MKI_TRY(mki_check_size("w_down", &d->w_down, 1, m->width, "the width of x"));
  MKI_TRY(mki_check_size("w_up", &d->w_up, 0, m->groups, "the experts in w_down"));
  MKI_TRY(mki_check_size("w_up", &d->w_up, 1, m->columns, "I, or twice that if the activation has a gate"));
  MKI_TRY(mki_check_size("w_up", &d->w_up, 2, m->width, "the width of x"));
  MKI_REQUIRE(m->groups > 0, "w_down.shape[0] is 0; there must be an expert");
  MKI_SUPPORT(m->width > 0 && m->width % 8 == 0 && m->units > 0 && m->units % 8 == 0,
              "D and I are %lld and %lld; each must be a positive multiple of 8", (long long)m->width,
              (long long)m->units);
  MKI_SUPPORT(m->rows <= MKI_MAX_GEMM_SIZE && (double)m->rows * (double)(m->width + m->columns) < 0x1p40 &&
                  (double)m->tokens * (double)m->width < 0x1p40,
              "x and experts make %lld rows; there may be at most 2^30, of 2^40 elements in all", (long long)m->rows);
  return MK_OK;
}

/* A matrix for each expert, whose rows or whose columns are made of aligned chunks. */
static inline mk_status mki_moe_check_matrices(const char *name, const mk_tensor *w) {
  if (!mki_present(w)) return MK_OK;
  const int32_t outer = w->stride[2] == 1 ? 1 : 2;
  MKI_SUPPORT(w->stride[3 - outer] == 1, "%s.stride[1] and %s.stride[2] are %lld and %lld; one of them must be 1", name,
              name, (long long)w->stride[1], (long long)w->stride[2]);
  for (int32_t axis = 0; axis <= outer; axis += outer)
    MKI_SUPPORT(mki_stride(w, axis) % MKI_DATA_ALIGNMENT == 0,
                "%s.stride[%d] is %lld; it must be a multiple of 16 bytes", name, axis, (long long)w->stride[axis]);
  return MK_OK;
}

/* An optional matrix in x's dtype. */
static inline mk_status mki_moe_check_matrix(const mki_moe *m, const char *name, const mk_tensor *tensor, int64_t rows,
                                             int64_t columns) {
  const mk_tensor expected = mk_tensor2(NULL, m->desc.x.dtype, rows, columns);
  MKI_TRY(mki_check_like(name, tensor, &expected));
  return mki_check_rows(name, tensor);
}

static inline mk_status mki_moe_check_output(const mki_moe *m, const char *name, const mk_tensor *tensor, int64_t rows,
                                             int64_t columns) {
  MKI_TRY(mki_moe_check_matrix(m, name, tensor, rows, columns));
  return mki_check_writable(name, tensor);
}

static inline mk_status mki_moe_validate(const char *name, const mk_moe_desc *desc, mki_moe *m) {
  const mk_moe_desc *d = &m->desc;
  MKI_TRY(mki_import(name, desc, &m->desc, sizeof m->desc));
  MKI_CLEAR_ABSENT(mk_moe_desc, &m->desc, x, pre_activations);
  MKI_TRY(mki_check_reserved(name, d->reserved, sizeof d->reserved));
  MKI_REQUIRE(d->first_expert >= 0, "first_expert is %d; it must not be negative", d->first_expert);
  MKI_TRY(mki_moe_check_activation(m));
  MKI_TRY(mki_moe_take_format(&m->desc, mki_activation_at(m->activation)->gated, &m->quantized));
  MKI_TRY(mki_moe_find_sizes(m));
  MKI_TRY(mki_route_check_choices(&d->experts, &d->weights));
  MKI_TRY(mki_check_rows("x", &d->x));
  MKI_TRY(mki_moe_check_matrices("w_up", &d->w_up));
  MKI_TRY(mki_moe_check_matrices("w_down", &d->w_down));
  MKI_TRY(mki_moe_check_matrix(m, "up_bias", &d->up_bias, m->groups, m->columns));
  MKI_TRY(mki_moe_check_matrix(m, "down_bias", &d->down_bias, m->groups, m->width));
  MKI_TRY(mki_moe_check_output(m, "y", &d->y, m->tokens, m->width));
  return mki_moe_check_output(m, "pre_activations", &d->pre_activations, m->rows, m->columns);
}

/* Of all but y, which backward does not read. */
static inline mk_status mki_moe_check_data(const mk_moe_desc *d) {
  MKI_TRY(mki_check_data("x", &d->x, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("experts", &d->experts, 0));
  MKI_TRY(mki_check_data("weights", &d->weights, 0));
  MKI_TRY(mki_check_data("w_up", &d->w_up, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("w_down", &d->w_down, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("up_scale", &d->up_scale, 0));
  MKI_TRY(mki_check_data("down_scale", &d->down_scale, 0));
  MKI_TRY(mki_check_data("up_bias", &d->up_bias, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("down_bias", &d->down_bias, MKI_DATA_ALIGNMENT));
  return mki_check_data("pre_activations", &d->pre_activations, MKI_DATA_ALIGNMENT);
}

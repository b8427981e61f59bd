/* Validating a call of the gated delta rule, and turning it into the kernels' parameters. */
#pragma once

#include "batch.h"
#include "select.h"

#include <math.h>

typedef struct mki_delta {
  mk_gated_delta_desc desc;
  mk_gated_delta_params params;
  mki_gated_delta_traits wanted;
  mk_tensor states; /* one for each sequence */
} mki_delta;

MK_API mk_gated_delta_desc mk_gated_delta_desc_init(void) {
  mk_gated_delta_desc desc;
  memset(&desc, 0, sizeof desc);
  desc.size = sizeof desc;
  return desc;
}

static inline mki_delta_states mki_delta_states_of(const mk_gated_delta_desc *d) {
  const mki_delta_states states = {&d->state, &d->final_state, &d->slots, &d->final_slots};
  return states;
}

/* If present, it is like `expected`, and has aligned rows that are all its own. */
static inline mk_status mki_delta_check_output(const char *name, const mk_tensor *tensor, const mk_tensor *expected) {
  MKI_TRY(mki_check_like(name, tensor, expected));
  MKI_TRY(mki_check_rows(name, tensor));
  return mki_check_writable(name, tensor);
}

static inline mk_status mki_delta_read_heads(const mk_gated_delta_desc *d, mk_gated_delta_params *p) {
  MKI_TRY(mki_check_tensor("q", &d->q, MKI_HALVES, 3, 4));
  MKI_TRY(mki_delta_read_batch("q", &d->q, 4, &d->cu_seqlens, &p->batch));
  const int32_t rank = d->q.rank, head = rank - 2, dim = rank - 1;
  MKI_TRY(mki_check_tensor("k", &d->k, MKI_DTYPE(d->q.dtype), rank, rank));
  MKI_TRY(mki_check_like("k", &d->k, &d->q));
  MKI_TRY(mki_check_tensor("v", &d->v, MKI_DTYPE(d->q.dtype), rank, rank));
  for (int32_t axis = 0; axis < head; axis++) MKI_TRY(mki_check_size("v", &d->v, axis, d->q.shape[axis], "as in q"));
  p->key_heads = (int32_t)d->q.shape[head];
  p->heads = (int32_t)d->v.shape[head];
  p->v_dim = (int32_t)d->v.shape[dim];
  MKI_REQUIRE(p->key_heads > 0, "q.shape[%d] is 0; there must be a head", head);
  MKI_REQUIRE(p->heads > 0 && p->heads % p->key_heads == 0,
              "v.shape[%d] is %d; it must be a positive multiple of q's %d heads", head, p->heads, p->key_heads);
  p->group = p->heads / p->key_heads;
  MKI_SUPPORT(d->q.shape[dim] == 64 || d->q.shape[dim] == 128, "q.shape[%d] is %lld; it must be 64 or 128", dim,
              (long long)d->q.shape[dim]);
  MKI_SUPPORT(p->v_dim > 0 && p->v_dim % MK_DELTA_COLUMNS == 0, "v.shape[%d] is %d; it must be a multiple of 64", dim,
              p->v_dim);
  MKI_TRY(mki_delta_check_grid(&p->batch, (double)p->heads * p->v_dim / MK_DELTA_COLUMNS));
  MKI_TRY(mki_check_rows("q", &d->q));
  MKI_TRY(mki_check_rows("k", &d->k));
  MKI_TRY(mki_check_rows("v", &d->v));
  p->q = mki_view_of(&d->q), p->k = mki_view_of(&d->k), p->v = mki_view_of(&d->v);
  return MK_OK;
}

static inline mk_status mki_delta_read_gates(const mk_gated_delta_desc *d, mk_gated_delta_params *p) {
  const int32_t rank = d->q.rank;
  MKI_TRY(mki_check_tensor("g", &d->g, MKI_FLOATS, rank - 1, rank));
  MKI_TRY(mki_check_tensor("beta", &d->beta, MKI_FLOATS, rank - 1, rank - 1));
  for (int32_t axis = 0; axis < rank - 1; axis++) {
    MKI_TRY(mki_check_size("g", &d->g, axis, d->v.shape[axis], "as in v"));
    MKI_TRY(mki_check_size("beta", &d->beta, axis, d->v.shape[axis], "as in v"));
  }
  if (d->g.rank == rank) {
    MKI_TRY(mki_check_size("g", &d->g, rank - 1, d->q.shape[rank - 1], "as in q"));
    MKI_TRY(mki_check_unit_stride("g", &d->g));
  }
  p->g = mki_delta_values(mki_delta_view(&d->g, &p->batch), d->g.dtype);
  p->beta = mki_delta_values(mki_delta_view(&d->beta, &p->batch), d->beta.dtype);
  return MK_OK;
}

static inline mk_status mki_delta_read_activations(const mk_gated_delta_desc *d, mk_gated_delta_params *p) {
  const int64_t head_dim = d->q.shape[d->q.rank - 1];
  const mk_tensor rates = mk_tensor1(NULL, MK_F32, p->heads);
  const mk_tensor biases = d->g.rank == d->q.rank ? mk_tensor2(NULL, MK_F32, p->heads, head_dim) : rates;
  MKI_TRY(mki_check_like("a_log", &d->a_log, &rates));
  MKI_TRY(mki_check_like("dt_bias", &d->dt_bias, &biases));
  MKI_TRY(mki_check_unit_stride("a_log", &d->a_log));
  MKI_TRY(mki_check_unit_stride("dt_bias", &d->dt_bias));
  MKI_SUPPORT(d->dt_bias.rank < 2 || p->heads == 1 || d->dt_bias.stride[0] == head_dim,
              "dt_bias.stride[0] is %lld; it must be %lld", (long long)d->dt_bias.stride[0], (long long)head_dim);
  MKI_REQUIRE(isfinite(d->lower_bound) && d->lower_bound <= 0, "lower_bound is %g; it must be finite and negative",
              (double)d->lower_bound);
  MKI_REQUIRE(isfinite(d->beta_limit) && d->beta_limit >= 0, "beta_limit is %g; it must be finite and positive",
              (double)d->beta_limit);
  MKI_REQUIRE(isfinite(d->scale), "scale is %g; it must be finite", (double)d->scale);
  MKI_REQUIRE(mki_present(&d->a_log) || !mki_present(&d->dt_bias), "dt_bias is given without a_log");
  MKI_REQUIRE(mki_present(&d->a_log) || d->lower_bound == 0, "lower_bound is given without a_log");
  p->a_log = (const float *)d->a_log.data, p->dt_bias = (const float *)d->dt_bias.data;
  p->lower_bound = d->lower_bound, p->beta_limit = d->beta_limit, p->normalize = d->normalize;
  p->scale = d->scale != 0 || d->has_scale ? d->scale : (float)(1 / sqrt((double)head_dim));
  return MK_OK;
}

static inline mk_status mki_delta_validate(const mk_gated_delta_desc *desc, mki_delta_form form, mki_delta *call) {
  mk_gated_delta_desc *d = &call->desc;
  mk_gated_delta_params *p = &call->params;
  const char *name = form == MKI_DELTA_BACKWARD ? "desc.forward" : "desc";
  memset(call, 0, sizeof *call);
  MKI_TRY(mki_import(name, desc, d, sizeof *d));
  MKI_TRY(mki_check_reserved(name, d->reserved, sizeof d->reserved));
  MKI_CLEAR_ABSENT(mk_gated_delta_desc, d, q, dt_bias);
  if (form == MKI_DELTA_BACKWARD) {
    MKI_SUPPORT(mki_absent(&d->slots) && mki_absent(&d->final_slots), "%s is given; gradients take no slots",
                mki_absent(&d->slots) ? "final_slots" : "slots");
    d->out = d->final_state = mk_tensor_of(NULL, MK_NONE, 0, NULL, NULL);
  }
  MKI_TRY(mki_delta_read_heads(d, p));
  MKI_TRY(mki_delta_read_gates(d, p));
  MKI_TRY(mki_delta_read_activations(d, p));
  MKI_TRY(mki_delta_check_output("out", &d->out, &d->v));
  p->out = mki_view_of(&d->out);

  const int32_t head_dim = (int32_t)d->q.shape[d->q.rank - 1];
  call->states = mk_tensor4(NULL, MK_F32, p->batch.count, p->heads, head_dim, p->v_dim);
  MKI_TRY(mki_delta_read_pools(mki_delta_states_of(d), &call->states, &p->state, &p->final_state));
  MKI_TRY(mki_check_rows("state", &d->state));
  MKI_TRY(mki_check_rows("final_state", &d->final_state));
  MKI_SUPPORT(form == MKI_DELTA_DECODE || d->final_slots.rank < 2,
              "final_slots.rank is 2; only decode gives the state after each token");
  const mki_gated_delta_traits wanted = {form, d->q.dtype, head_dim, d->g.rank == d->q.rank};
  call->wanted = wanted;
  return MK_OK;
}

static inline mk_status mki_delta_check_data(const mk_gated_delta_desc *d) {
  MKI_TRY(mki_check_data("q", &d->q, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("k", &d->k, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("v", &d->v, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("out", &d->out, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("g", &d->g, 0));
  MKI_TRY(mki_check_data("beta", &d->beta, 0));
  MKI_TRY(mki_check_data("cu_seqlens", &d->cu_seqlens, 0));
  MKI_TRY(mki_check_data("a_log", &d->a_log, 0));
  MKI_TRY(mki_check_data("dt_bias", &d->dt_bias, 0));
  return mki_delta_check_pool_data(mki_delta_states_of(d), MKI_DATA_ALIGNMENT);
}

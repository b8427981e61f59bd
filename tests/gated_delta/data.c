#include <math.h>

#include "rule.h"

enum { SPARE_ROWS = 3 };

static double draw_gate(gate_kind kind, rng *r) {
  static const double wild[] = {0, 0, 0, 0, -1e-6, -0.01, -0.1, -1, -20, -90, -1e4, -1e8};
  switch (kind) {
  case MILD_GATES:
    return -0.05 * rng_uniform(r);
  case NO_DECAY:
    return 0;
  case STRONG_GATES:
    return -6 * rng_uniform(r);
  case WILD_GATES:
    return RNG_PICK(r, wild);
  default:
    return 3 * rng_normal(r) - 3;
  }
}

static array normal(int64_t n0, int64_t n1, int64_t n2, int64_t n3, mk_dtype dtype, rng *r) {
  array a = array_new(n0, n1, n2, n3);
  array_fill_normal(&a, dtype, r);
  return a;
}

static void draw_gates(rule_data *d, int head_dim, bool by_channel, rng *r) {
  const rule_case *c = &d->c;
  const int64_t *shape = d->inputs[V].shape, channels = by_channel ? head_dim : 1;
  const bool activated = c->gates >= SOFTPLUS_GATES;
  array *g = &d->inputs[G], *beta = &d->inputs[BETA];
  *g = array_new(shape[0], shape[1], shape[2], channels), *beta = array_new(shape[0], shape[1], shape[2], 1);
  for (int64_t i = 0; i < array_count(g); i++) g->values[i] = draw_gate(c->gates, r);
  for (int64_t i = 0; i < array_count(beta); i++)
    beta->values[i] = activated ? rng_normal(r) : c->repeated_keys ? 1 : rng_one_in(r, 8) ? 0 : rng_uniform(r);
  array_round(g, c->half_gates ? d->dtype : MK_F32);
  array_round(beta, c->half_gates ? d->dtype : MK_F32);
  if (!activated) return;
  d->inputs[A_LOG] = normal(1, 1, 1, shape[2], MK_F32, r);
  d->inputs[DT_BIAS] = by_channel ? normal(1, 1, shape[2], channels, MK_F32, r) : normal(1, 1, 1, shape[2], MK_F32, r);
  d->lower_bound = c->gates == BOUNDED_GATES ? -5 : 0;
  d->beta_limit = c->gates == BOUNDED_GATES ? 1 : 2;
}

static void poison_spare_rows(rule_data *d) {
  static const int by_token[] = {Q, K, V, G, BETA, DOUT};
  for (int which = 0; which < COUNT_OF(by_token); which++) {
    const array *a = &d->inputs[by_token[which]];
    for (int64_t i = d->starts[d->c.sequences] * a->shape[2] * a->shape[3]; i < array_count(a); i++) a->values[i] = NAN;
  }
}

rule_data rule_data_new(const rule_case *given, const mk_kernel_info *kernel) {
  rule_data d = {.c = *given, .dtype = kernel_dtype(kernel, "dtype", MK_NONE)};
  rule_case *c = &d.c;
  rng r = rng_named(case_label());
  c->key_heads += !c->key_heads, c->group += !c->group, c->v_dim += c->v_dim ? 0 : 64;
  for (int i = 0; i < c->sequences; i++) d.starts[i + 1] = d.starts[i] + c->lengths[c->packed ? i : 0];
  const int batch = c->packed ? 1 : c->sequences, heads = c->key_heads * c->group;
  const int rows = c->packed ? d.starts[c->sequences] + SPARE_ROWS : c->lengths[0];
  const int head_dim = kernel_trait(kernel, "head_dim", 0);

  array *in = d.inputs;
  in[Q] = normal(batch, rows, c->key_heads, head_dim, d.dtype, &r);
  in[K] = normal(batch, rows, c->key_heads, head_dim, d.dtype, &r);
  in[V] = normal(batch, rows, heads, c->v_dim, d.dtype, &r);
  in[DOUT] = normal(batch, rows, heads, c->v_dim, d.dtype, &r);
  for (int64_t row = 3, width = (int64_t)c->key_heads * head_dim; c->repeated_keys && row < (int64_t)batch * rows;
       row++) {
    const double *earlier = in[K].values + (row % 16 ? row - 1 : rng_between(&r, 0, 2)) * width;
    for (int64_t i = 0; i < width; i++) in[K].values[row * width + i] = earlier[i];
  }
  if (c->unnormalized) array_scale(&in[K], 1. / 16), array_round(&in[K], d.dtype);
  d.scale = c->unnormalized ? 0.125F : 0;
  if (!c->stateless) {
    in[STATE] = normal(c->sequences, heads, head_dim, c->v_dim, MK_F32, &r);
    in[DFINAL_STATE] = normal(c->sequences, heads, head_dim, c->v_dim, MK_F32, &r);
    array_scale(&in[DFINAL_STATE], 0.125);
  }
  draw_gates(&d, head_dim, kernel_trait(kernel, "by_channel", 0), &r);
  poison_spare_rows(&d);
  return d;
}

void free_arrays(array *arrays, int count) {
  for (int i = 0; i < count; i++) array_free(&arrays[i]);
}

void rule_data_free(rule_data *data) { free_arrays(data->inputs, INPUTS); }

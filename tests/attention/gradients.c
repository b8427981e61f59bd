#include "attention/gradients.h"

#include <math.h>

#include "attention/vector.h"

// A number as the reference has it and as the twin does, and the size that bounds its rounding error.
typedef struct {
  double exact, twin, size;
} twinned;

// One row of each array of an `expected`.
typedef struct {
  double *exact, *twin, *magnitude;
  int64_t count;
} expected_row;

static expected_row row_of(const expected *e, int batch, int token, int head) {
  return (expected_row){array_row(&e->exact, batch, token, head), array_row(&e->twin, batch, token, head),
                        array_row(&e->magnitude, batch, token, head), e->exact.shape[3]};
}

static void add_multiple(expected_row to, twinned factor, const double *x) {
  vector_add_term(to.exact, to.twin, to.magnitude, factor.exact, factor.twin, factor.size, x, to.count);
}

static void clear_rows(const expected *e, int batch, int start, int length) {
  for (int token = start; token < start + length; token++)
    for (int head = 0; head < e->exact.shape[2]; head++) {
      expected_row row = row_of(e, batch, token, head);
      for (int64_t i = 0; i < row.count; i++) row.exact[i] = row.twin[i] = row.magnitude[i] = 0;
    }
}

static twinned delta_of(const attention_problem *p, const attention_given *given, int batch, int token, int head) {
  const double *out = array_row(&given->out, batch, token, head), *dout = array_row(&given->dout, batch, token, head);
  double dlse = given->dlse.values ? array_row(&given->dlse, 0, batch, head)[token] : 0;
  twinned delta = {-dlse, -dlse, fabs(dlse)};
  for (int64_t d = 0; d < given->out.shape[3]; d++) {
    delta.exact += dout[d] * out[d];
    delta.twin += dout[d] * dtype_round(p->dtype, out[d]);
    delta.size += fabs(dout[d] * out[d]);
  }
  return delta;
}

// The derivative of the softcap at a scaled product.
static twinned cap_slope(const attention_problem *p, double scaled) {
  double capped = p->softcap > 0 ? tanh(scaled / p->softcap) : 0, rounded = dtype_round(p->dtype, capped);
  return (twinned){1 - capped * capped, 1 - rounded * rounded, 1};
}

static void add_to_dmask(const expected *dmask, attention_row row, int key, twinned dz) {
  const int64_t *n = dmask->exact.shape;
  expected_row to = row_of(dmask, n[0] > 1 ? row.sequence : 0, n[1] > 1 ? row.head : 0, n[2] > 1 ? row.query : 0);
  key = n[3] > 1 ? key : 0;
  to.exact[key] += dz.exact, to.twin[key] += dz.twin, to.magnitude[key] += dz.size;
}

static void add_to_dslopes(const attention_problem *p, const expected *dslopes, attention_row row, int key,
                           twinned dz) {
  const attention_sequence *s = &p->sequences[row.sequence];
  const double distance = fabs((double)row.query + (p->top_left ? 0 : s->k_length - s->q_length) - key);
  expected_row to = row_of(dslopes, 0, 0, dslopes->exact.shape[2] > 1 ? row.sequence : 0);
  to.exact[row.head] -= distance * dz.exact, to.twin[row.head] -= distance * dz.twin;
  to.magnitude[row.head] += distance * dz.size;
}

static void differentiate_row(const attention_problem *p, const attention_given *given, attention_row row,
                              const attention_gradients *g) {
  const attention_sequence *s = &p->sequences[row.sequence];
  int token = s->q_start + row.query;
  double lse = array_row(&given->lse, 0, s->q_batch, row.head)[token];
  if (lse == -INFINITY) return;
  const double *query = attention_query(p, row), *dout = array_row(&given->dout, s->q_batch, token, row.head);
  twinned delta = delta_of(p, given, s->q_batch, token, row.head);
  // Where one key has all the weight, dP and delta cancel, and leave the rounding of their f32 sums.
  const double residue = 4 * delta.size * dtype_epsilon(MK_F32) / dtype_epsilon(p->dtype);

  if (p->sinks.values) {
    double weight = exp(p->sinks.values[row.head] - lse);
    g->dsinks.exact.values[row.head] -= weight * delta.exact;
    g->dsinks.twin.values[row.head] -= weight * delta.twin;
    g->dsinks.magnitude.values[row.head] += weight * delta.size;
  }
  for (int key = row.first_key; key < row.end_key; key++) {
    double dot = vector_dot(query, attention_key(p, row, key), p->q.shape[3]);
    double logit = attention_logit(p, row, key, dot), exact = exp(logit - lse);
    twinned weight = {exact, dtype_round(p->dtype, exp(dtype_round(p->dtype, logit) - lse)), exact};
    twinned slope = cap_slope(p, row.scale * dot);
    double kept = attention_dropout_factor(p, row, key);
    double dp = kept * vector_dot(dout, attention_value(p, row, key), p->v.shape[3]);
    twinned ds = {row.scale * exact * slope.exact * (dp - delta.exact),
                  row.scale * dtype_round(p->dtype, weight.twin * slope.twin * (dp - delta.twin)),
                  row.scale * exact * (fabs(dp - delta.exact) + residue)};
    twinned dz = {exact * (dp - delta.exact), weight.twin * (dp - delta.twin),
                  exact * (fabs(dp - delta.exact) + residue)};
    weight = (twinned){kept * weight.exact, kept * weight.twin, kept * weight.size};
    if (p->mask.values) add_to_dmask(&g->dmask, row, key, dz);
    if (p->slopes.values) add_to_dslopes(p, &g->dslopes, row, key, dz);
    add_multiple(row_of(&g->dq, s->q_batch, token, row.head), ds, attention_key(p, row, key));
    add_multiple(row_of(&g->dk, s->k_batch, s->k_start + key, row.kv_head), ds, query);
    add_multiple(row_of(&g->dv, s->k_batch, s->k_start + key, row.kv_head), weight, dout);
  }
}

attention_gradients attention_gradients_reference(const attention_problem *p, const attention_given *given) {
  int heads = (int)p->q.shape[2];
  attention_gradients g = {expected_like(&p->q),    expected_like(&p->k),
                           expected_like(&p->v),    expected_like(&(array){.shape = {1, 1, 1, heads}}),
                           expected_like(&p->mask), expected_like(&p->slopes)};
  if (p->slopes.values) clear_rows(&g.dslopes, 0, 0, 1);
  for (int batch = 0; p->mask.values && batch < p->mask.shape[0]; batch++)
    clear_rows(&g.dmask, batch, 0, (int)p->mask.shape[1]);
  clear_rows(&g.dsinks, 0, 0, 1);
  for (const attention_sequence *s = p->sequences; s < p->sequences + p->sequence_count; s++) {
    clear_rows(&g.dq, s->q_batch, s->q_start, s->q_length);
    clear_rows(&g.dk, s->k_batch, s->k_start, s->k_length);
    clear_rows(&g.dv, s->k_batch, s->k_start, s->k_length);
  }
  for (int sequence = 0; sequence < p->sequence_count; sequence++)
    for (int head = 0; head < heads; head++)
      for (int query = 0; query < p->sequences[sequence].q_length; query++)
        differentiate_row(p, given, attention_row_at(p, sequence, head, query), &g);
  array_round(&g.dq.twin, p->dtype);
  array_round(&g.dk.twin, p->dtype);
  array_round(&g.dv.twin, p->dtype);
  return g;
}

void attention_gradients_free(attention_gradients *g) {
  expected_free(&g->dq);
  expected_free(&g->dk);
  expected_free(&g->dv);
  expected_free(&g->dsinks);
  expected_free(&g->dmask);
  expected_free(&g->dslopes);
}

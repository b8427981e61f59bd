#include "attention/flash_twin.h"

#include <math.h>

#include "attention/vector.h"

enum { KEYS_PER_STEP = 128 };

static array zeros_like(const array *shape) {
  array zeros = array_like(shape);
  array_fill(&zeros, 0);
  return zeros;
}

static double dot_with_key(const attention_problem *p, attention_row row, int key) {
  return vector_dot(attention_query(p, row), attention_key(p, row, key), p->q.shape[3]);
}

static void attend(const attention_problem *p, attention_row row, array *out) {
  double largest = p->sinks.values ? p->sinks.values[row.head] : -INFINITY, sum = largest > -INFINITY;
  for (int first = row.first_key; first < row.end_key; first += KEYS_PER_STEP) {
    const int count = row.end_key - first < KEYS_PER_STEP ? row.end_key - first : KEYS_PER_STEP;
    double logits[KEYS_PER_STEP], before = largest;
    for (int j = 0; j < count; j++) {
      logits[j] = attention_logit(p, row, first + j, dot_with_key(p, row, first + j));
      largest = fmax(largest, logits[j]);
    }
    if (largest == -INFINITY) continue;
    sum *= exp(before - largest);
    array_scale(out, exp(before - largest));
    for (int j = 0; j < count; j++) {
      const double probability = exp(logits[j] - largest);
      sum += probability;
      vector_add_multiple(out->values, dtype_round(p->dtype, probability), attention_value(p, row, first + j),
                          out->shape[3]);
    }
  }
  if (sum > 0) array_scale(out, row.v_scale / sum);
}

array flash_twin_out(const attention_problem *p, mk_dtype out_dtype) {
  const int64_t *n = p->q.shape, dim = p->v.shape[3];
  array out = zeros_like(&(array){.shape = {n[0], n[1], n[2], dim}});
  for (int sequence = 0; sequence < p->sequence_count; sequence++) {
    const attention_sequence *s = &p->sequences[sequence];
    for (int head = 0; head < n[2]; head++)
      for (int query = 0; query < s->q_length; query++)
        attend(p, attention_row_at(p, sequence, head, query),
               &(array){{1, 1, 1, dim}, array_row(&out, s->q_batch, s->q_start + query, head)});
  }
  array_round(&out, out_dtype);
  return out;
}

static void differentiate(const attention_problem *p, const attention_given *given, attention_row row,
                          const flash_gradients *g) {
  const attention_sequence *s = &p->sequences[row.sequence];
  const int64_t token = s->q_start + row.query, dim = p->q.shape[3], v_dim = p->v.shape[3];
  const double lse = array_row(&given->lse, 0, s->q_batch, row.head)[token];
  const double *dout = array_row(&given->dout, s->q_batch, token, row.head);
  const double delta = vector_dot(dout, array_row(&given->out, s->q_batch, token, row.head), v_dim);
  for (int key = row.first_key; key < row.end_key && lse != -INFINITY; key++) {
    const double dot = dot_with_key(p, row, key), probability = exp(attention_logit(p, row, key, dot) - lse);
    const double slope = p->softcap > 0 ? 1 - pow(tanh(row.scale * dot / p->softcap), 2) : 1;
    const double kept = attention_dropout_factor(p, row, key);
    const double dp = kept * vector_dot(dout, attention_value(p, row, key), v_dim);
    const double ds = row.scale * dtype_round(p->dtype, probability * slope * (dp - delta));
    vector_add_multiple(array_row(&g->dq, s->q_batch, token, row.head), ds, attention_key(p, row, key), dim);
    vector_add_multiple(array_row(&g->dk, s->k_batch, s->k_start + key, row.kv_head), ds, attention_query(p, row), dim);
    vector_add_multiple(array_row(&g->dv, s->k_batch, s->k_start + key, row.kv_head),
                        kept * dtype_round(p->dtype, probability), dout, v_dim);
  }
}

flash_gradients flash_twin_gradients(const attention_problem *p, const attention_given *given) {
  flash_gradients g = {zeros_like(&p->q), zeros_like(&p->k), zeros_like(&p->v)};
  for (int sequence = 0; sequence < p->sequence_count; sequence++)
    for (int head = 0; head < p->q.shape[2]; head++)
      for (int query = 0; query < p->sequences[sequence].q_length; query++)
        differentiate(p, given, attention_row_at(p, sequence, head, query), &g);
  array_round(&g.dq, p->dtype);
  array_round(&g.dk, p->dtype);
  array_round(&g.dv, p->dtype);
  return g;
}

void flash_gradients_free(flash_gradients *g) {
  array_free(&g->dq);
  array_free(&g->dk);
  array_free(&g->dv);
}

bool flash_twin_applies(const test_kernel *kernel, const attention_case *c) {
  if (kernel_trait(kernel->info, "fast_fp8", 0)) return false;
  return kernel->emulated || (c->softcap == 0 && c->q_dtype != MK_E4M3);
}

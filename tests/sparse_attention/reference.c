// Sparse attention and its gradients in fp64, one query at a time.
#include <math.h>
#include <stdlib.h>

#include "sparse.h"

typedef struct {
  const sparse_data *data;
  int batch, token, head, kv_head;
  int count;
  listed_key *keys;
  double *weights, sink_weight;
} query;

static double dot(const double *a, const double *b, int count) {
  double sum = 0;
  for (int i = 0; i < count; i++) sum += a[i] * b[i];
  return sum;
}

static double scale_of(const sparse_data *data) { return 1 / sqrt(data->head_dim); }

static const double *row_of(const query *q, int key, bool of_values) {
  const sparse_cache *cache = &q->data->caches[q->keys[key].cache];
  return array_row(of_values && cache->v.values ? &cache->v : &cache->k, q->keys[key].page, q->keys[key].row,
                   q->kv_head);
}

// Adds factor * x to a row of a result. `size` is what the factor's error is relative to.
static void add(expected *e, int i0, int i1, int i2, double factor, double size, const double *x, int count) {
  double *exact = array_row(&e->exact, i0, i1, i2), *magnitude = array_row(&e->magnitude, i0, i1, i2);
  for (int i = 0; i < count; i++) exact[i] += factor * x[i], magnitude[i] += size * fabs(x[i]);
}

static void attend(query *q, expected wanted[RESULTS]) {
  const sparse_data *data = q->data;
  const double sink = data->sinks.values ? data->sinks.values[q->head] : -INFINITY;
  double peak = -INFINITY, sum = 0;
  for (int i = 0; i < q->count; i++) {
    const double *own = array_row(&data->q, q->batch, q->token, q->head);
    q->weights[i] = scale_of(data) * dot(own, row_of(q, i, false), data->head_dim);
    peak = fmax(peak, q->weights[i]);
  }
  for (int i = 0; i < q->count; i++) sum += exp(q->weights[i] - peak);
  const double of_keys = peak + log(sum), top = fmax(of_keys, sink);
  const double lse = isinf(top) ? top : top + log(exp(of_keys - top) + exp(sink - top));
  q->sink_weight = isinf(sink) ? 0 : exp(sink - lse);
  for (int i = 0; i < q->count; i++) {
    q->weights[i] = exp(q->weights[i] - lse);
    add(&wanted[OUT], q->batch, q->token, q->head, q->weights[i], q->weights[i], row_of(q, i, true), data->v_head_dim);
  }
  array_row(&wanted[LSE].exact, 0, q->batch, q->head)[q->token] = data->c.lse_without_sinks ? of_keys : lse;
  array_row(&wanted[MAX_LOGITS].exact, 0, q->batch, q->head)[q->token] = peak;
}

// From the rounded out, as the kernel has it.
static void differentiate(const query *q, expected wanted[RESULTS]) {
  const sparse_data *data = q->data;
  const double *own = array_row(&data->q, q->batch, q->token, q->head);
  const double *dout = array_row(&data->dout, q->batch, q->token, q->head);
  const double *out = array_row(&wanted[OUT].exact, q->batch, q->token, q->head);
  double delta = -array_row(&data->dlse, 0, q->batch, q->head)[q->token];
  for (int i = 0; i < data->v_head_dim; i++) delta += dout[i] * dtype_round(data->dtype, out[i]);
  for (int i = 0; i < q->count; i++) {
    const listed_key key = q->keys[i];
    const double dp = dot(dout, row_of(q, i, true), data->v_head_dim), weight = q->weights[i];
    const double ds = scale_of(data) * weight * (dp - delta),
                 size = fabs(ds) + 1e-2 * scale_of(data) * weight * fabs(dp);
    add(&wanted[DQ], q->batch, q->token, q->head, ds, size, row_of(q, i, false), data->head_dim);
    add(&wanted[DK + key.cache], key.page, key.row, q->kv_head, ds, size, own, data->head_dim);
    add(&wanted[(data->v_in_k ? DK : DV) + key.cache], key.page, key.row, q->kv_head, weight, weight, dout,
        data->v_head_dim);
  }
  if (!data->sinks.values) return;
  wanted[DSINKS].exact.values[q->head] -= q->sink_weight * delta;
  wanted[DSINKS].magnitude.values[q->head] += q->sink_weight * fabs(delta);
}

void sparse_reference(const sparse_data *data, bool backward, expected wanted[RESULTS]) {
  const sparse_case *c = &data->c;
  const sparse_cache *caches = data->caches;
  const array *const like[RESULTS] = {&data->dout,  &data->dlse,  &data->dlse,  &data->q,    &caches[0].k,
                                      &caches[1].k, &caches[0].v, &caches[1].v, &data->sinks};
  for (int i = 0; i < RESULTS; i++) {
    wanted[i] = (expected){0};
    if (!like[i]->values || (i >= DQ && !backward)) continue;
    wanted[i] = expected_like(like[i]);
    array_fill(&wanted[i].exact, 0), array_fill(&wanted[i].magnitude, 0);
  }
  for (int list = 0; list < c->batch * c->tokens * c->kv_heads; list++) {
    query q = {data, list / c->kv_heads / c->tokens, list / c->kv_heads % c->tokens, .kv_head = list % c->kv_heads};
    q.count = list_keys(data, q.batch, q.token, q.kv_head, &q.keys);
    q.weights = calloc(q.count + 1, sizeof *q.weights);
    for (q.head = q.kv_head * c->group; q.head < (q.kv_head + 1) * c->group; q.head++) {
      attend(&q, wanted);
      if (backward) differentiate(&q, wanted);
    }
    free(q.keys), free(q.weights);
  }
  for (expected *e = wanted; e < wanted + RESULTS; e++) // the magnitude alone bounds the error
    for (int64_t i = 0; e->exact.values && i < array_count(&e->exact); i++) e->twin.values[i] = e->exact.values[i];
}

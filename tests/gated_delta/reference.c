// The recurrence and its gradients, a token at a time in fp64. It knows nothing of chunks.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "rule.h"

enum { MOST_DIM = 256 };

// One token of one head, after norms and activations. A slope is an activation's derivative.
typedef struct {
  double q[MOST_DIM], k[MOST_DIM], q_norm, k_norm;
  double decay[MOST_DIM], decay_slope[MOST_DIM], beta, beta_slope;
  double residual[MOST_DIM];
} token;

typedef struct {
  const rule_data *data;
  array *outputs;
  int sequence, head, dim, v_dim;
  double scale;
} walk;

static double sigmoid(double x) { return 1 / (1 + exp(-x)); }

static double dot(const double *a, const double *b, int count) {
  double sum = 0;
  for (int i = 0; i < count; i++) sum += a[i] * b[i];
  return sum;
}

// A key head's values if the array has only those.
static double *at(const walk *w, const array *a, int row) {
  const int64_t head = w->head * a->shape[2] / w->data->inputs[V].shape[2];
  return a->values + ((w->data->starts[w->sequence] + row) * a->shape[2] + head) * a->shape[3];
}

static double normalize(const walk *w, double *to, const double *x) {
  const double norm = w->data->c.unnormalized ? 1 : 1 / sqrt(dot(x, x, w->dim) + 1e-6);
  for (int i = 0; i < w->dim; i++) to[i] = norm * x[i];
  return norm;
}

static void read_token(const walk *w, int row, token *t) {
  const rule_data *d = w->data;
  const array *in = d->inputs;
  const int64_t channels = in[G].shape[3];
  t->q_norm = normalize(w, t->q, at(w, &in[Q], row)), t->k_norm = normalize(w, t->k, at(w, &in[K], row));
  for (int i = 0; i < w->dim; i++) {
    double g = at(w, &in[G], row)[i % channels], slope = 1;
    if (in[A_LOG].values) {
      const double rate = exp(in[A_LOG].values[w->head]), x = g + in[DT_BIAS].values[w->head * channels + i % channels];
      g = d->lower_bound ? d->lower_bound * sigmoid(rate * x) : -rate * log1p(exp(x));
      slope = d->lower_bound ? g * rate * sigmoid(-rate * x) : -rate * sigmoid(x);
    }
    t->decay[i] = exp(g), t->decay_slope[i] = slope;
  }
  const double beta = *at(w, &in[BETA], row);
  t->beta = d->beta_limit ? d->beta_limit * sigmoid(beta) : beta;
  t->beta_slope = d->beta_limit ? t->beta * sigmoid(-beta) : 1;
}

static void step_forward(const walk *w, int row, token *t, const double *before, double *after) {
  double *out = at(w, &w->outputs[OUT], row);
  memcpy(t->residual, at(w, &w->data->inputs[V], row), w->v_dim * sizeof(double));
  memset(out, 0, w->v_dim * sizeof(double));
  for (int i = 0; i < w->dim; i++)
    for (int j = 0; j < w->v_dim; j++) t->residual[j] -= t->decay[i] * before[i * w->v_dim + j] * t->k[i];
  for (int i = 0; i < w->dim; i++)
    for (int j = 0; j < w->v_dim; j++) {
      after[i * w->v_dim + j] = t->decay[i] * before[i * w->v_dim + j] + t->beta * t->k[i] * t->residual[j];
      out[j] += w->scale * after[i * w->v_dim + j] * t->q[i];
    }
}

// Value heads that share a key head add to its gradient.
static void add_through_norm(const walk *w, double *to, const double *gradient, const double *unit, double norm) {
  const double along = w->data->c.unnormalized ? 0 : dot(gradient, unit, w->dim);
  for (int i = 0; i < w->dim; i++)
    to[i] = (w->head % w->data->c.group ? to[i] : 0) + norm * (gradient[i] - along * unit[i]);
}

static void step_back(const walk *w, int row, const token *t, const double *before, const double *after,
                      double *dstate) {
  const int n = w->v_dim, channels = (int)w->outputs[DG].shape[3];
  const double *dout = at(w, &w->data->inputs[DOUT], row);
  double dq[MOST_DIM], dk[MOST_DIM], written[MOST_DIM] = {0};
  double *dv = at(w, &w->outputs[DV], row), *dg = at(w, &w->outputs[DG], row);
  for (int64_t i = 0; i < w->dim; i++) {
    dq[i] = w->scale * dot(after + i * n, dout, n);
    for (int j = 0; j < n; j++) written[j] += t->k[i] * (dstate[i * n + j] += w->scale * t->q[i] * dout[j]);
  }
  for (int j = 0; j < n; j++) dv[j] = t->beta * written[j];
  *at(w, &w->outputs[DBETA], row) = t->beta_slope * dot(written, t->residual, n);
  memset(dg, 0, channels * sizeof(double));
  for (int64_t i = 0; i < w->dim; i++) {
    dk[i] = t->beta * dot(dstate + i * n, t->residual, n) - t->decay[i] * dot(before + i * n, dv, n);
    for (int j = 0; j < n; j++) dstate[i * n + j] = t->decay[i] * (dstate[i * n + j] - t->k[i] * dv[j]);
    dg[i % channels] += t->decay_slope[i] * dot(dstate + i * n, before + i * n, n);
  }
  add_through_norm(w, at(w, &w->outputs[DQ], row), dq, t->q, t->q_norm);
  add_through_norm(w, at(w, &w->outputs[DK], row), dk, t->k, t->k_norm);
}

static void copy_state(const walk *w, double *to, const array *from) {
  const size_t bytes = sizeof(double) * w->dim * w->v_dim;
  if (from->values)
    memcpy(to, array_row(from, w->sequence, w->head, 0), bytes);
  else
    memset(to, 0, bytes);
}

static void walk_sequence(const walk *w, bool gradients) {
  const int length = w->data->starts[w->sequence + 1] - w->data->starts[w->sequence];
  const size_t size = (size_t)w->dim * w->v_dim, step = gradients ? size : 0; // only gradients need the old states
  double *states = malloc((length * step + size) * sizeof(double));
  token *tokens = malloc((length + 1) * sizeof(token));
  copy_state(w, states, &w->data->inputs[STATE]);
  for (int row = 0; row < length; row++) {
    read_token(w, row, &tokens[row]);
    step_forward(w, row, &tokens[row], states + row * step, states + (row + 1) * step);
  }
  memcpy(array_row(&w->outputs[FINAL_STATE], w->sequence, w->head, 0), states + length * step, size * sizeof(double));
  if (gradients) {
    double *dstate = array_row(&w->outputs[DSTATE], w->sequence, w->head, 0);
    copy_state(w, dstate, &w->data->inputs[DFINAL_STATE]);
    for (int row = length - 1; row >= 0; row--)
      step_back(w, row, &tokens[row], states + row * step, states + (row + 1) * step, dstate);
  }
  free(states);
  free(tokens);
}

void rule_reference(const rule_data *data, bool gradients, array outputs[OUTPUTS]) {
  const array *in = data->inputs;
  const int heads = (int)in[V].shape[2], dim = (int)in[Q].shape[3], v_dim = (int)in[V].shape[3];
  memset(outputs, 0, OUTPUTS * sizeof *outputs);
  outputs[OUT] = array_like(&in[V]), outputs[FINAL_STATE] = array_new(data->c.sequences, heads, dim, v_dim);
  for (int i = Q; gradients && i <= STATE; i++)
    outputs[DQ + i] = array_like(i == STATE ? &outputs[FINAL_STATE] : &in[i]);
  for (int sequence = 0; sequence < data->c.sequences; sequence++)
    for (int head = 0; head < heads; head++)
      walk_sequence(&(walk){data, outputs, sequence, head, dim, v_dim, data->scale ? data->scale : 1 / sqrt(dim)},
                    gradients);
}

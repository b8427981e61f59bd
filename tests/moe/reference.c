// A layer and its gradients in fp64, one choice at a time. The activations' derivatives are central differences.
#include <math.h>
#include <string.h>

#include "layer.h"

// Uninstrumented, since nearly all of the suite's time would otherwise go here.
#define INNER_LOOP __attribute__((no_sanitize("address", "undefined")))

// Rounding errs in proportion to each term, and the errors are independent. So, until the end, a magnitude is the sum
// of the terms' squares.
typedef struct {
  double value, squares;
} sum;

INNER_LOOP static sum dot(const double *a, const double *b, int64_t b_step, int64_t count) {
  sum s = {0, 0};
  for (int64_t i = 0; i < count; i++) {
    const double term = a[i] * b[i * b_step];
    s.value += term;
    s.squares += term * term;
  }
  return s;
}

// A sum that is rounded before it is added.
static void add_sum(expected *to, int64_t at, sum s, double factor) {
  to->exact.values[at] += factor * s.value;
  to->magnitude.values[at] += factor * factor * (s.squares + s.value * s.value);
}

INNER_LOOP static void add_terms(expected *to, int64_t at, const double *terms, double factor, int64_t count) {
  for (int64_t i = 0; i < count; i++) {
    to->exact.values[at + i] += factor * terms[i];
    to->magnitude.values[at + i] += factor * terms[i] * factor * terms[i];
  }
}

static expected zeros_like(const array *shape) {
  expected e = expected_like(shape);
  array_fill(&e.exact, 0);
  array_fill(&e.magnitude, 0);
  return e;
}

static void finish(expected *e) {
  for (int64_t i = 0; i < array_count(&e->exact); i++) {
    e->twin.values[i] = e->exact.values[i];
    e->magnitude.values[i] = 2 * sqrt(e->magnitude.values[i]) + fabs(e->exact.values[i]) / 2;
  }
}

static int gate_column(const layer_case *c, int unit) { return c->interleaved ? 2 * unit : unit; }

static int up_column(const layer_case *c, int unit) {
  return c->interleaved ? 2 * unit + 1 : c->activation.is_gated ? c->units + unit : unit;
}

typedef struct {
  int64_t index, token, group;
  double *h, *activations, *dh;
} choice;

static void run_forward(const layer *l, const choice *at, expected *y) {
  const layer_case *c = &l->spec;
  const array *in = l->inputs;
  for (int64_t n = 0; n < in[W_UP].shape[2]; n++) {
    at->h[n] = dot(array_row(&in[X], 0, 0, at->token), array_row(&in[W_UP], 0, at->group, n), 1, c->width).value;
    if (c->has_biases) at->h[n] += array_row(&in[UP_BIAS], 0, 0, at->group)[n];
  }
  for (int i = 0; i < c->units; i++)
    at->activations[i] = activate(&c->activation, at->h[gate_column(c, i)], at->h[up_column(c, i)]);
  for (int d = 0; d < c->width; d++) {
    sum out = dot(at->activations, array_row(&in[W_DOWN], 0, at->group, d), 1, c->units);
    if (c->has_biases) out.value += array_row(&in[DOWN_BIAS], 0, 0, at->group)[d];
    add_sum(y, at->token * c->width + d, out, in[WEIGHTS].values[at->index]);
  }
}

static void run_backward(const layer *l, const choice *at, expected gradients[INPUTS]) {
  const layer_case *c = &l->spec;
  const array *in = l->inputs;
  const int64_t columns = in[W_UP].shape[2];
  const double *dy = array_row(&l->dy, 0, 0, at->token), weight = in[WEIGHTS].values[at->index], step = 1e-6;
  for (int i = 0; i < c->units; i++) {
    const double g = dot(dy, array_row(&in[W_DOWN], 0, at->group, 0) + i, c->units, c->width).value;
    const double a = at->h[gate_column(c, i)], u = at->h[up_column(c, i)];
    at->dh[gate_column(c, i)] =
        weight * g * (activate(&c->activation, a + step, u) - activate(&c->activation, a - step, u)) / (2 * step);
    at->dh[up_column(c, i)] =
        weight * g * (activate(&c->activation, a, u + step) - activate(&c->activation, a, u - step)) / (2 * step);
    add_terms(&gradients[WEIGHTS], at->index, &g, at->activations[i], 1);
  }
  for (int d = 0; d < c->width; d++) {
    const sum dx = dot(at->dh, array_row(&in[W_UP], 0, at->group, 0) + d, c->width, columns);
    add_sum(&gradients[X], at->token * c->width + d, dx, 1);
    add_terms(&gradients[W_DOWN], (at->group * c->width + d) * c->units, at->activations, weight * dy[d], c->units);
  }
  for (int64_t n = 0; n < columns; n++)
    add_terms(&gradients[W_UP], (at->group * columns + n) * c->width, array_row(&in[X], 0, 0, at->token), at->dh[n],
              c->width);
  if (!c->has_biases) return;
  gradients[WEIGHTS].exact.values[at->index] += dot(dy, array_row(&in[DOWN_BIAS], 0, 0, at->group), 1, c->width).value;
  add_terms(&gradients[UP_BIAS], at->group * columns, at->dh, 1, columns);
  add_terms(&gradients[DOWN_BIAS], at->group * c->width, dy, weight, c->width);
}

void layer_reference(const layer *l, expected *y, expected gradients[INPUTS]) {
  const layer_case *c = &l->spec;
  array scratch = array_new(1, 1, 3, l->inputs[W_UP].shape[2]);
  choice at = {.h = scratch.values, .activations = array_row(&scratch, 0, 0, 1), .dh = array_row(&scratch, 0, 0, 2)};
  *y = zeros_like(&l->dy);
  for (int i = 0; gradients && i < INPUTS; i++)
    if (l->inputs[i].values) gradients[i] = zeros_like(&l->inputs[i]);
  for (; at.index < array_count(&l->experts); at.index++) {
    at.token = at.index / c->choices;
    at.group = (int64_t)l->experts.values[at.index] - c->first_expert;
    if (at.group < 0 || at.group >= c->groups) continue;
    run_forward(l, &at, y);
    if (gradients) run_backward(l, &at, gradients);
  }
  finish(y);
  for (int i = 0; gradients && i < INPUTS; i++)
    if (l->inputs[i].values) finish(&gradients[i]);
  array_free(&scratch);
}

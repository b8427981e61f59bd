// Each op from its definition, sequence by sequence, in fp64.
#include <math.h>
#include <string.h>

#include "call.h"

static const array *values_of(const thd_call *c, int which) { return &c->operands[which].values; }
static int length_of(const thd_call *c, int b) { return c->starts[b + 1] - c->starts[b]; }

static int used_length(const thd_call *c, int b) {
  if (!c->lengths) return length_of(c, b);
  return c->lengths_are_summed ? c->lengths[b + 1] - c->lengths[b] : c->lengths[b];
}

static double log_add_exp(double a, double b) {
  return a == -INFINITY && b == -INFINITY ? a : fmax(a, b) + log1p(exp(-fabs(a - b)));
}

static void update_row(const thd_call *c, int to, int from, mk_thd_update update) {
  const array *out = values_of(c, OUT), *input = values_of(c, INPUT);
  for (int x = 0; x < out->shape[0] && update != MK_THD_KEEP; x++)
    for (int i = 0; i < out->shape[2] * out->shape[3]; i++) {
      double *element = &array_row(out, x, to, 0)[i];
      *element = (update == MK_THD_ADD ? *element : 0) + array_row(input, x, from, 0)[i];
    }
}

// Entry `u` of sequence `b`, in an LSE that holds one of the sequences' `pieces`.
static double *lse_entry(const thd_call *c, int which, int pieces, int b, int head, int u) {
  bool padded = c->operands[which].rank == 3;
  return &array_row(values_of(c, which), 0, padded ? b : 0, head)[(padded ? 0 : c->starts[b] / pieces) + u];
}

static void correct_out(const thd_call *c, int b, int pieces, int first) {
  const array *out = values_of(c, OUT), *input = values_of(c, INPUT);
  for (int u = 0; u < length_of(c, b) / pieces; u++)
    for (int h = 0; h < out->shape[2]; h++) {
      double factor = exp(*lse_entry(c, INPUT_LSE, pieces, b, h, u) - *lse_entry(c, LSE, 1, b, h, first + u));
      for (int d = 0; d < out->shape[3]; d++) {
        double x = array_row(input, 0, c->starts[b] / pieces + u, h)[d];
        if (x != 0)
          array_row(out, 0, c->starts[b] + first + u, h)[d] += dtype_round(c->operands[OUT].dtype, x * factor);
      }
    }
}

static void correct_grad(const thd_call *c, int b) {
  const mk_thd_update updates[] = {c->desc.first_half, c->desc.second_half};
  bool halved = updates[0] == MK_THD_KEEP || updates[1] == MK_THD_KEEP;
  for (int half = 0, n = length_of(c, b) / 2; half < 2; half++)
    for (int u = 0; u < n; u++) {
      int row = c->starts[b] + half * n + u;
      update_row(c, row, halved ? c->starts[b] / 2 + u : row, updates[half]);
    }
}

static void second_half_lse(const thd_call *c, int b) {
  for (int h = 0, n = length_of(c, b) / 2; h < values_of(c, LSE)->shape[2]; h++)
    for (int u = 0; u < n; u++)
      if (c->desc.op == MK_THD_READ_SECOND_HALF_LSE) {
        *lse_entry(c, LSE, 2, b, h, u) = *lse_entry(c, INPUT_LSE, 1, b, h, n + u);
      } else {
        double *entry = lse_entry(c, LSE, 1, b, h, n + u);
        *entry = log_add_exp(*entry, *lse_entry(c, INPUT_LSE, 2, b, h, u));
      }
}

static void deal_to_ranks(const thd_call *c, int b) {
  int ranks = c->desc.ranks, n = length_of(c, b) / (2 * ranks);
  for (int r = 0; r < ranks; r++)
    for (int u = 0; u < 2 * n; u++) {
      int local = c->starts[b] / ranks + u, row = c->starts[b] + u + n * (u < n ? r : 2 * ranks - 2 - r);
      int dealt = r * (c->starts[c->batch] / ranks) + local;
      if (c->desc.op == MK_THD_PARTITION && r == c->desc.rank) values_of(c, OUT)->values[local] = row;
      if (c->desc.op == MK_THD_TO_RANK_ORDER) update_row(c, dealt, row, MK_THD_COPY);
      if (c->desc.op == MK_THD_TO_SEQUENCE_ORDER) update_row(c, row, dealt, MK_THD_COPY);
    }
}

// Counts the tokens one by one. Entry `batch` stands for an empty sequence at the end.
static void ring_spans(const thd_call *c, int b) {
  const array *out = values_of(c, OUT);
  int ranks = c->desc.ranks, n = b < c->batch ? length_of(c, b) / (2 * ranks) : 0;
  for (int r = 0; r < ranks; r++)
    for (int part = MK_THD_WHOLE; part <= MK_THD_SECOND_HALF; part++) {
      int count = 0;
      for (int token = 0; n && token < used_length(c, b); token++)
        count += (token / n == r && part != MK_THD_SECOND_HALF) ||
                 (token / n == 2 * ranks - 1 - r && part != MK_THD_FIRST_HALF);
      int start = c->starts[b] / ranks + (part == MK_THD_SECOND_HALF ? n : 0);
      array_row(out, r, part, 0)[b] = start;
      array_row(out, r, part, 1)[b] = count;
    }
}

static void combine_row(const thd_call *c, int x, int t, int h, bool in_use) {
  const array *out = values_of(c, OUT), *prior = values_of(c, c->in_place ? OUT : PRIOR);
  double prior_weight = prior->values != NULL, input_weight = in_use;
  if (c->desc.op == MK_THD_FOLD) {
    double a = prior->values ? array_row(values_of(c, c->in_place ? LSE : PRIOR_LSE), 0, x, h)[t] : -INFINITY;
    double b = in_use ? array_row(values_of(c, INPUT_LSE), 0, x, h)[t] : -INFINITY;
    array_row(values_of(c, LSE), 0, x, h)[t] = log_add_exp(a, b);
    prior_weight = a == -INFINITY ? 0 : 1 / (1 + exp(b - a));
    input_weight = b == -INFINITY ? 0 : 1 / (1 + exp(a - b));
  }
  for (int d = 0; d < out->shape[3]; d++)
    array_row(out, x, t, h)[d] = (prior_weight ? prior_weight * array_row(prior, x, t, h)[d] : 0) +
                                 (input_weight ? input_weight * array_row(values_of(c, INPUT), x, t, h)[d] : 0);
}

static void combine(const thd_call *c) {
  const int64_t *shape = values_of(c, OUT)->shape;
  for (int t = 0; t < shape[1]; t++) {
    bool in_use = !c->starts;
    for (int b = 0; b < c->batch && !in_use; b++) in_use = t >= c->starts[b] && t < c->starts[b] + used_length(c, b);
    for (int x = 0; x < shape[0]; x++)
      for (int h = 0; h < shape[2]; h++) combine_row(c, x, t, h, in_use);
  }
}

static void apply_to_sequence(const thd_call *c, int b) {
  int start = c->starts[b], n = length_of(c, b) / 2, first = c->desc.part == MK_THD_SECOND_HALF ? n : 0;
  switch (c->desc.op) {
  case MK_THD_READ_HALF:
    for (int u = 0; u < n; u++) update_row(c, start / 2 + u, start + first + u, MK_THD_COPY);
    break;
  case MK_THD_CORRECT_SECOND_HALF_LSE:
  case MK_THD_READ_SECOND_HALF_LSE:
    second_half_lse(c, b);
    break;
  case MK_THD_CORRECT_OUT:
    correct_out(c, b, c->desc.part == MK_THD_WHOLE ? 1 : 2, first);
    break;
  case MK_THD_CORRECT_GRAD:
    correct_grad(c, b);
    break;
  case MK_THD_COPY_VALID:
    for (int u = 0; u < used_length(c, b); u++) update_row(c, start + u, start + u, MK_THD_COPY);
    break;
  default:
    deal_to_ranks(c, b);
  }
}

void thd_reference(thd_call *c) {
  if (c->desc.op == MK_THD_READ_SECOND_HALF_LSE) array_fill(&c->operands[LSE].values, 0);
  if (c->desc.op == MK_THD_FOLD || c->desc.op == MK_THD_ACCUMULATE)
    combine(c);
  else if (c->desc.op == MK_THD_RING_SPANS)
    for (int b = 0; b <= c->batch; b++) ring_spans(c, b);
  else
    for (int b = 0; b < c->batch; b++) apply_to_sequence(c, b);
}

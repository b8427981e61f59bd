// The router against the scheme in fp64, and its gradient against central differences.
#include <math.h>
#include <stdlib.h>

#include "layer.h"

typedef struct {
  int tokens, count;
  mk_dtype dtype;
  bool has_bias;
  double deviation; // of the logits
  mk_router_desc desc;
} router_case;

static double score_of(const router_case *c, const double *logits, int expert) {
  const double x = logits[expert];
  if (c->desc.scoring == MK_SCORING_SIGMOID) return 1 / (1 + exp(-x));
  if (c->desc.scoring == MK_SCORING_SQRT_SOFTPLUS) return sqrt(log1p(exp(x)));
  double sum = 0;
  for (int other = 0; other < c->count; other++) sum += exp(logits[other] - x);
  return 1 / sum;
}

static void find_weights(const router_case *c, const double *logits, const double *experts, double *weights) {
  double sum = 1e-20;
  for (int i = 0; i < c->desc.top; i++) sum += weights[i] = score_of(c, logits, (int)experts[i]);
  for (int i = 0; i < c->desc.top; i++)
    weights[i] *= (c->desc.scale ? c->desc.scale : 1) / (c->desc.normalize ? sum : 1);
}

static int descending(const void *a, const void *b) {
  return (*(const double *)a < *(const double *)b) - (*(const double *)a > *(const double *)b);
}

// The value at a rank, from 0, among `count` of them.
static double ranked(const double *values, int count, int rank) {
  double sorted[2048];
  for (int i = 0; i < count; i++) sorted[i] = values[i];
  qsort(sorted, count, sizeof *sorted, descending);
  return sorted[rank];
}

// Ties and near ties may go either way, so a choice is judged by its key. False: the groups are too close to call.
static bool find_keys(const router_case *c, const double *logits, const double *bias, double *keys) {
  const int groups = c->desc.groups, size = groups ? c->count / groups : 0, kept = c->desc.top_groups;
  double sums[32];
  for (int i = 0; i < c->count; i++) keys[i] = score_of(c, logits, i) + (bias ? bias[i] : 0);
  if (groups == kept) return true;
  for (int64_t g = 0; g < groups; g++) sums[g] = ranked(keys + g * size, size, 0) + ranked(keys + g * size, size, 1);
  const double last_in = ranked(sums, groups, kept - 1);
  for (int i = 0; i < c->count; i++) keys[i] = sums[i / size] < last_in ? -INFINITY : keys[i];
  return last_in - ranked(sums, groups, kept) > 1e-5;
}

static void expect_best_choices(const router_case *c, const double *logits, const double *bias, const double *experts) {
  double keys[2048];
  const bool is_clear = find_keys(c, logits, bias, keys);
  for (int i = 0; i < c->desc.top; i++) {
    case_assert(experts[i] >= 0 && experts[i] < c->count, "choice %d is expert %g", i, experts[i]);
    for (int j = 0; j < i; j++) case_expect(experts[i] != experts[j], "expert %g is chosen twice", experts[i]);
    const bool is_tied = i > 0 && !bias && logits[(int)experts[i]] == logits[(int)experts[i - 1]];
    case_expect(!is_tied || experts[i - 1] < experts[i], "expert %g wins a tie with %g", experts[i - 1], experts[i]);
    const double got = keys[(int)experts[i]], wanted = ranked(keys, c->count, i);
    case_expect(!is_clear || fabs(got - wanted) <= 1e-5 * (fabs(wanted) + (bias != NULL)),
                "choice %d has the key %g, expected %g", i, got, wanted);
  }
}

static void find_gradient(const router_case *c, double *logits, const double *experts, const double *dweights,
                          double *dlogits) {
  const double step = 1e-5;
  for (int expert = 0; expert < c->count; expert++) {
    const double logit = logits[expert];
    dlogits[expert] = 0;
    for (int side = -1; side <= 1; side += 2) {
      double weights[32];
      logits[expert] = logit + side * step;
      find_weights(c, logits, experts, weights);
      for (int i = 0; i < c->desc.top; i++) dlogits[expert] += side * weights[i] * dweights[i] / (2 * step);
    }
    logits[expert] = logit;
  }
}

// Runs the router, and its backward if `dlogits` is given. The outputs are new arrays.
static void run_router(const router_case *c, const array *logits, const array *bias, const array *dweights,
                       array *experts, array *weights, array *dlogits) {
  const layout strides = c->tokens % 2 ? SLICED : CONTIGUOUS;
  tensor t[] = {tensor_input(logits, c->dtype, strides),     tensor_input(bias, MK_F32, CONTIGUOUS),
                tensor_output(dweights, MK_I32, CONTIGUOUS), tensor_output(dweights, MK_F32, CONTIGUOUS),
                tensor_input(dweights, MK_F32, CONTIGUOUS),  tensor_output(logits, c->dtype, strides)};
  mk_router_desc d = c->desc;
  mk_router_backward_desc b = mk_router_backward_desc_init();
  mk_tensor *fields[] = {&d.logits, &d.bias, &d.experts, &d.weights, &b.dweights, &b.dlogits};
  for (int i = 0; i < COUNT_OF(t); i++) *fields[i] = tensor_describe(&t[i], fields[i] == &d.bias ? 1 : 2);
  d.size = sizeof d;
  b.forward = &d;
  EXPECT_OK(mk_router(test_context(), &d, NULL, 0, NULL));
  if (dlogits) EXPECT_OK(mk_router_backward(test_context(), &b, NULL, 0, NULL));
  gpu_finish();
  *experts = tensor_download("experts", &t[2]);
  *weights = tensor_download("weights", &t[3]);
  if (dlogits) *dlogits = tensor_download("dlogits", &t[5]);
  for (int i = 0; i < COUNT_OF(t); i++) tensor_free(&t[i]);
}

static void check_router(const router_case *c) {
  if (!case_begin("T %d, G %d, top %d, %d of %d groups, scoring %d, %s, deviation %g%s%s", c->tokens, c->count,
                  c->desc.top, c->desc.top_groups, c->desc.groups, c->desc.scoring, mk_dtype_name(c->dtype),
                  c->deviation, c->has_bias ? ", bias" : "", c->desc.normalize ? ", normalised" : ""))
    return;
  rng r = rng_named(case_label());
  const bool differentiates = c->count <= 300;
  array logits = array_new(1, 1, c->tokens, c->count), dweights = array_new(1, 1, c->tokens, c->desc.top);
  array bias = c->has_bias ? array_new(1, 1, 1, c->count) : (array){0}, experts, weights, dlogits = {0};
  array_fill_normal(&logits, c->dtype, &r);
  array_scale(&logits, c->deviation);
  array_fill_normal(&dweights, MK_F32, &r);
  for (int i = 0; c->has_bias && i < c->count; i++) bias.values[i] = rng_between(&r, -32, 32) / 256.0;
  run_router(c, &logits, &bias, &dweights, &experts, &weights, differentiates ? &dlogits : NULL);

  array wanted_weights = array_like(&weights), wanted_dlogits = array_like(&logits);
  for (int token = 0; token < c->tokens; token++) {
    double *own = array_row(&logits, 0, 0, token), *chosen = array_row(&experts, 0, 0, token);
    expect_best_choices(c, own, bias.values, chosen);
    find_weights(c, own, chosen, array_row(&wanted_weights, 0, 0, token));
    if (differentiates)
      find_gradient(c, own, chosen, array_row(&dweights, 0, 0, token), array_row(&wanted_dlogits, 0, 0, token));
  }
  expect_close("weights", &weights, &wanted_weights, 1e-17, 2e-5);
  if (differentiates) expect_close("dlogits", &dlogits, &wanted_dlogits, 2e-5, 2e-5 + dtype_epsilon(c->dtype));
  array *all[] = {&logits, &dweights, &bias, &experts, &weights, &dlogits, &wanted_weights, &wanted_dlogits};
  for (int i = 0; i < COUNT_OF(all); i++) array_free(all[i]);
}

static router_case random_case(rng *r) {
  const mk_dtype dtypes[] = {MK_F32, MK_BF16, MK_F16};
  router_case c = {rng_between(r, 1, 9), rng_between(r, 1, 100), RNG_PICK(r, dtypes), rng_one_in(r, 2), 1, {0}};
  c.deviation = rng_one_in(r, 2) ? 8 : 1;
  c.desc.scoring = rng_between(r, 0, 2);
  c.desc.normalize = rng_one_in(r, 2);
  c.desc.scale = rng_one_in(r, 2) ? 2.5F : 0;
  int eligible = c.count;
  if (rng_one_in(r, 2)) {
    const int size = rng_between(r, 2, 9);
    c.desc.groups = rng_between(r, 1, 12);
    c.desc.top_groups = rng_between(r, 1, c.desc.groups);
    c.count = size * c.desc.groups;
    eligible = size * c.desc.top_groups;
  }
  c.desc.top = rng_between(r, 1, eligible < 10 ? eligible : 10);
  return c;
}

static void check_a_worked_example(void) {
  if (!case_begin("the bias chooses, but does not weigh")) return;
  const router_case c = {1,    3, MK_F32,
                         true, 1, {.top = 2, .scoring = MK_SCORING_SIGMOID, .normalize = true, .scale = 2.5F}};
  const array logits = {{1, 1, 1, 3}, (double[]){0, log(3), -log(3)}}, bias = {{1, 1, 1, 3}, (double[]){0, -1, 0.5}};
  const array wanted_experts = {{1, 1, 1, 2}, (double[]){2, 0}}, wanted = {{1, 1, 1, 2}, (double[]){5. / 6, 5. / 3}};
  array experts, weights;
  run_router(&c, &logits, &bias, &wanted, &experts, &weights, NULL);
  expect_equal("experts", &experts, &wanted_experts);
  expect_close("weights", &weights, &wanted, 0, 1e-5);
  array_free(&experts);
  array_free(&weights);
}

// The layer trusts no id, but a token should still get distinct experts.
static void check_logits_that_are_not_finite(void) {
  if (!case_begin("logits that are not finite")) return;
  const router_case c = {2, 4, MK_F32, false, 1, {.top = 4}};
  const array logits = {{1, 1, 2, 4}, (double[]){-INFINITY, 0, -INFINITY, 0, NAN, -NAN, INFINITY, -NAN}};
  array experts, weights;
  run_router(&c, &logits, &(array){0}, &logits, &experts, &weights, NULL);
  for (int token = 0; token < 2; token++)
    for (int i = 0; i < 4; i++)
      case_expect(ranked(array_row(&experts, 0, 0, token), 4, i) == 3 - i, "token %d lacks expert %d", token, 3 - i);
  const array wanted = {{1, 1, 2, 4}, (double[]){0.5, 0.5, 0, 0, NAN, NAN, NAN, NAN}};
  expect_close("weights", &weights, &wanted, 0, 1e-6);
  array_free(&experts);
  array_free(&weights);
}

KERNEL_TEST(router, sweep, "router") {
  const mk_router_desc deepseek = {
      .top = 8, .scoring = MK_SCORING_SIGMOID, .groups = 8, .top_groups = 4, .normalize = true, .scale = 2.5F};
  check_a_worked_example();
  check_logits_that_are_not_finite();
  check_router(&(router_case){0, 8, MK_F32, false, 1, {.top = 2}});
  check_router(&(router_case){5, 128, MK_BF16, false, 1, {.top = 8, .normalize = true}});
  check_router(&(router_case){6, 256, MK_F32, true, 1, deepseek});
  check_router(&(router_case){2, 40, MK_F32, false, 0, {.top = 32}}); // all tied
  check_router(&(router_case){2, 2048, MK_F16, true, 2, {.top = 32, .scoring = 2, .groups = 32, .top_groups = 3}});
  rng r = rng_named("router");
  for (int i = 0; i < (kernel->thorough ? 60 : 10); i++) {
    const router_case c = random_case(&r);
    check_router(&c);
  }
}

// A NaN or an infinity in any input gives the mathematical limit, or NaN, but never a plausible number.
#include <math.h>

#include "backward.h"

typedef enum { Q, K, V, OUT, LSE, DOUT, DLSE, SINKS, SLOPES, MASK, INPUT_COUNT } input;
static const char *const NAMES[] = {"q", "k", "v", "out", "lse", "dout", "dlse", "sinks", "alibi_slopes", "mask"};

static void verify(const char *name, const tensor *t, const expected *limit, const expected *clean) {
  array got = tensor_download(name, t);
  expect_limit_or_nan(name, &got, &limit->exact, &clean->exact);
  array_free(&got);
}

static void check_input(const test_kernel *kernel, input which, double value) {
  backward_case c = backward_case_for(kernel, 3, tile_n(kernel) + 9);
  c.forward.sinks = c.has_dlse = true;
  if ((which == SLOPES && !c.forward.alibi) || (which == MASK && (!c.forward.mask_dtype || c.forward.as_sieve))) return;
  if (c.forward.dropout > 0) c.forward.dropout = 1e-9f; // a NaN may reach a dropped key, as it may a hidden one
  if (!case_begin("%g in %s", value, NAMES[which])) return;
  backward b = {.kernel = kernel, .spec = c, .problem = attention_inputs(&c.forward)};
  backward_hide_no_keys(&b);
  backward_draw_given(&b);
  const array *inputs[] = {&b.problem.q,  &b.problem.k,  &b.problem.v,     &b.given.out,      &b.given.lse,
                           &b.given.dout, &b.given.dlse, &b.problem.sinks, &b.problem.slopes, &b.problem.mask};
  double *element = &inputs[which]->values[array_count(inputs[which]) - 1];
  attention_gradients clean = attention_gradients_reference(&b.problem, &b.given);
  *element = stand_in_for(value);
  attention_gradients limit = attention_gradients_reference(&b.problem, &b.given);
  *element = value;

  backward_upload(&b);
  EXPECT_OK(backward_launch(&b, kernel->context, NULL));
  verify("dq", &b.dq, &limit.dq, &clean.dq);
  verify("dk", &b.dk, &limit.dk, &clean.dk);
  verify("dv", &b.dv, &limit.dv, &clean.dv);
  verify("dsinks", &b.dsinks, &limit.dsinks, &clean.dsinks);
  attention_gradients_free(&clean);
  attention_gradients_free(&limit);
  backward_end(&b);
}

BACKWARD_TEST(non_finite) {
  for (input which = Q; which < INPUT_COUNT; which++) {
    check_input(kernel, which, NAN);
    if (!kernel->thorough) continue;
    check_input(kernel, which, INFINITY);
    if (which != LSE) check_input(kernel, which, -INFINITY); // which marks a row with no key
  }
}

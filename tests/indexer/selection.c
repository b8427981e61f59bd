// The selection on chosen scores: with every dot product 1, a key's score is its scale.
#include <float.h>
#include <math.h>

#include "call.h"

typedef double drawing(rng *r);

static double normal(rng *r) { return (float)rng_normal(r); }
static double equal(rng *r) { return rng_one_in(r, 2) ? 0.0 : -0.0; }
static double apart_in_the_last_digit(rng *r) { return -1 - rng_between(r, 0, 700) * 0x1p-23; }
static double apart_in_the_middle_digit(rng *r) { return 1 + rng_between(r, 0, 1500) * 0x1p-13; }

static double extreme(rng *r) {
  const double values[] = {NAN, -NAN, INFINITY, -INFINITY, FLT_MAX, -FLT_MAX, FLT_MIN, -FLT_MIN};
  return RNG_PICK(r, values);
}

static void check_selection(const test_kernel *kernel, const char *name, drawing *draw, int keys, int top) {
  indexer_case c = indexer_case_for(kernel, name, 2, keys, top);
  c.heads = 1, c.columns = 16, c.has_ranges = c.integers = true;
  indexer_call call;
  if (!indexer_begin(&call, kernel, &c)) return;
  rng r = rng_named(case_label());
  array_fill(&call.inputs[Q], 0.25);
  array_fill(&call.inputs[K], 0.25);
  array_fill(&call.inputs[WEIGHTS], 1);
  for (int key = 0; key < keys; key++) call.inputs[K_SCALE].values[key] = draw(&r);
  call.inputs[START].values[0] = 0, call.inputs[END].values[0] = keys;
  call.inputs[START].values[1] = 21, call.inputs[END].values[1] = 22 + top; // one key too many
  indexer_finish(&call);
}

KERNEL_TEST(indexer, selection, "indexer") {
  if (kernel_trait(kernel->info, "heads", 0) != 64 || kernel->info->family != MK_FAMILY_WGMMA) return; // one will do
  check_selection(kernel, "equal", equal, 300, 40);
  check_selection(kernel, "last digit", apart_in_the_last_digit, 900, 300);
  check_selection(kernel, "middle digit", apart_in_the_middle_digit, 900, 1);
  for (int top = 30; top < 380; top += 110) check_selection(kernel, "extremes", extreme, 400, top);
  check_selection(kernel, "ties in every batch", apart_in_the_last_digit, 17000, 2048);
  if (kernel->emulated) return;
  check_selection(kernel, "long", normal, 200003, 2048);
  check_selection(kernel, "long and equal", equal, 70000, 20000);
}

// Long, flat rows, on which the wgmma kernels stop following the maximum, and what may then come late in them.
#include <math.h>

#include "attention/forward.h"

// One key in the middle gets `logit` with the first query; 0 leaves the rows flat.
static void check_late_peak(const test_kernel *kernel, double logit) {
  attention_case c = attention_case_for(kernel->info, 70, 1100);
  c.name = logit == 0 ? "flat" : logit < 100 ? "flat with a needle" : "flat with a huge needle";
  c.scale = 0.04f;
  forward f;
  if (!forward_begin(&f, kernel, &c)) return;
  double *query = array_row(&f.problem.q, 0, 0, 0), *key = array_row(&f.problem.k, 0, 700, 0);
  for (int d = 0; d < c.head_dim && logit > 0; d++)
    key[d] = dtype_round(c.kv_dtype, query[d] * logit / (c.scale * c.head_dim));
  f.problem.products_share_sign = logit >= 100 && !kernel->emulated; // the needle is a multiple of the query
  forward_run(&f);
  forward_end(&f);
}

// The mask leaves runs of tiles alone. Between them it hides some, and raises one key far above the rest.
static void check_runs_between_biases(const test_kernel *kernel, int deviation) {
  attention_case c = attention_case_for(kernel->info, 70, 1900);
  c.name = "runs of tiles that the mask leaves alone";
  c.softcap = 0, c.alibi = NO_VALUES, c.deviation = deviation, c.scale = 0.04f;
  c.mask_axes = MASK_KEYS;
  forward f;
  if (!forward_begin(&f, kernel, &c)) return;
  for (int key = 0; key < 1900; key++)
    f.problem.mask.values[key] = key < 100 || (key > 700 && key < 1000) ? -INFINITY : key == 1400 ? 6 : 0;
  forward_run(&f);
  forward_end(&f);
}

FORWARD_TEST(speculation) {
  if (kernel->info->family == MK_FAMILY_WGMMA && kernel_trait(kernel->info, "mask", 0)) {
    check_runs_between_biases(kernel, 1);
    check_runs_between_biases(kernel, 4);
  }
  if (kernel->info->family != MK_FAMILY_WGMMA || !kernel->thorough) return;
  check_late_peak(kernel, 0);
  check_late_peak(kernel, 9);
  check_late_peak(kernel, 200);
}

// Steady steps apply a kernel's features without asking, so a call that leaves one out must not get there.
FORWARD_TEST(features_left_out) {
  for (int leaves_cap = 0; leaves_cap < 2; leaves_cap++) {
    if (!kernel_trait(kernel->info, leaves_cap ? "softcap" : "alibi", 0)) continue;
    attention_case c = attention_case_for(kernel->info, 70, 4 * tile_n(kernel) + 5);
    c.name = "a feature left out";
    if (leaves_cap)
      c.softcap = 0;
    else
      c.alibi = NO_VALUES;
    forward f;
    if (!forward_begin(&f, kernel, &c)) continue;
    forward_run(&f);
    forward_end(&f);
  }
}

// Long, flat rows, on which the wgmma kernels stop following the maximum, and what may then come late in them.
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
  forward_run(&f);
  forward_end(&f);
}

FORWARD_TEST(speculation) {
  if (kernel->info->family != MK_FAMILY_WGMMA || !kernel->thorough) return;
  check_late_peak(kernel, 0);
  check_late_peak(kernel, 9);
  check_late_peak(kernel, 200);
}

#include "support/activation.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

activation activation_of(const mk_kernel_info *info) {
  activation f;
  cr_assert(sscanf(strstr(info->traits, "activation="), "activation=%31s", f.name) == 1);
  f.is_gated = strcmp(f.name, "relu2") != 0;
  f.limit = strstr(f.name, "_swiglu") ? 1.3F : 0; // no pre-activation is exactly this, so every one has a derivative
  return f;
}

static double silu(double x) { return x / (1 + exp(-x)); }

double activate(const activation *f, double a, double u) {
  const double limit = f->limit, clamped = fmin(fmax(u, -limit), limit), capped = fmin(a, limit);
  if (!strcmp(f->name, "swiglu")) return silu(a) * u;
  if (!strcmp(f->name, "geglu")) return a / 2 * (1 + tanh(sqrt(2 / acos(-1)) * (a + 0.044715 * a * a * a))) * u;
  if (!strcmp(f->name, "clamped_swiglu")) return silu(capped) * clamped;
  if (!strcmp(f->name, "capped_swiglu")) return fmin(silu(a), limit) * clamped;
  if (!strcmp(f->name, "oss_swiglu")) return silu(1.702 * capped) / 1.702 * (clamped + 1);
  cr_assert_str_eq(f->name, "relu2");
  return u > 0 ? u * u : 0;
}

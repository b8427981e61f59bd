// Cases too large to emulate.
#include <math.h>

#include "attention/forward.h"

// A grid's y and z end at 65,535. With one key, out is V.
static void grid_limits(const test_kernel *kernel) {
  enum { MANY = 65536 };
  for (int i = 0; i < 3; i++) {
    attention_case c = attention_case_for(kernel->info, 1, 1);
    c.name = "grid limits";
    c.head_dim = c.v_head_dim = 16;
    if (c.page_size) c.page_size = 1;
    if (i == 0)
      c.heads = c.kv_heads = MANY;
    else
      c.batch = MANY;
    if (i == 2) c.q = c.k = (attention_side){PACKED, {1, 1, 1, 1, 1, 1, 1, 1}, 0};
    forward_check(kernel, &c);
  }
}

// Nearly all of the weight is on one key, and the rest is spread too thin for e4m3 at one fixed scale.
static void one_logit_far_above_many(const test_kernel *kernel) {
  attention_case c = attention_case_for(kernel->info, 2, 131072);
  c.name = "one logit 14 above the rest";
  c.head_dim = c.v_head_dim = 16;
  c.scale = 1;
  forward f;
  if (kernel_trait(kernel->info, "fast_fp8", 0) || !forward_begin(&f, kernel, &c)) return;
  rng r = rng_named(c.name);
  array_fill(&f.problem.q, 1);
  array_fill(&f.problem.k, 0);
  array_row(&f.problem.k, 0, c.k.lengths[0] / 2, 0)[0] = 14;
  for (int64_t i = 0; i < array_count(&f.problem.v); i++)
    f.problem.v.values[i] = dtype_round(c.kv_dtype, 0.5 + rng_uniform(&r));
  forward_run(&f);
  attention_result wanted = attention_reference(&f.problem);
  array out = tensor_download("out", &f.buffers.out);
  expect_close("out", &out, &wanted.out.exact, 0, 0.02);
  array_free(&out);
  attention_result_free(&wanted);
  forward_end(&f);
}

void check_large_cases(const test_kernel *kernel) {
  gpu_require_hardware("65,536 blocks and 131,072 keys");
  if (!kernel->thorough || is_mla(kernel)) return; // these have narrow heads
  grid_limits(kernel);
  one_logit_far_above_many(kernel);
}

// Forward's fold: attention over two runs of keys, one after the other, against the reference over all of them.
#include <stdio.h>

#include "attention/forward.h"
#include "support/refusal.h"

// The second call starts `cut` keys into k and v.
static void check_fold(const test_kernel *kernel, int queries, int keys, int cut, int head_dim) {
  char name[64];
  (void)snprintf(name, sizeof name, "%d queries, %d keys cut at %d, head dim %d", queries, keys, cut, head_dim);
  attention_case c = attention_case_for(kernel->info, queries, keys);
  c.name = name, c.batch = 2, c.heads = 2, c.head_dim = c.v_head_dim = head_dim, c.sinks = cut % 2, c.deviation = 2;
  forward f;
  if (!forward_begin(&f, kernel, &c)) return;
  forward_upload(&f);
  mk_attention_desc *d = &f.buffers.desc;
  d->k.shape[1] = d->v.shape[1] = cut;
  EXPECT_OK(forward_launch(&f, test_context(), NULL));
  mk_tensor *cache[] = {&d->k, &d->v};
  for (int i = 0; i < COUNT_OF(cache); i++) {
    cache[i]->data = (char *)cache[i]->data + cut * cache[i]->stride[1] * mk_dtype_bytes(cache[i]->dtype);
    cache[i]->shape[1] = keys - cut;
  }
  d->sinks = (mk_tensor){0};
  d->fold = true;
  EXPECT_OK(forward_launch(&f, test_context(), NULL));
  forward_verify(&f);
  forward_end(&f);
}

KERNEL_TEST(ring, fold, "attention_forward") {
  const int rows = kernel_trait(kernel->info, "tile_m", 0) + 1;
  check_fold(kernel, rows, 300, 101, 64);
  check_fold(kernel, 9, 40, 0, 40);
  check_fold(kernel, 9, 40, 40, 64);
}

static mk_status plan_forward(const mk_attention_desc *d) {
  const mk_device device = mk_device_init(90);
  mk_plan plan = mk_plan_init();
  return mk_attention_forward_plan(&device, d, &plan);
}

Test(ring, fold_is_refused_by_name) {
  mk_attention_desc d = mk_attention_desc_init();
  d.q = d.k = d.v = mk_tensor4(NULL, MK_BF16, 1, 8, 2, 64);
  d.out = mk_tensor4(NULL, MK_F32, 1, 8, 2, 64);
  d.fold = true;
  EXPECT_OK(plan_forward(&d));
  d.batch_invariant = true;
  EXPECT_REFUSAL(plan_forward(&d), MK_ERROR_UNSUPPORTED, "fold does not go with");
  d.batch_invariant = false, d.out.dtype = MK_BF16;
  EXPECT_REFUSAL(plan_forward(&d), MK_ERROR_UNSUPPORTED, "fold needs an f32 out");
}

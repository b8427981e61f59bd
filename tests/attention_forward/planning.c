// Which kernel a plan takes.
#include <string.h>

#include "attention/forward.h"

static const char *kernel_for(int batch, int queries, int capacity, bool packed_keys, bool causal) {
  const mk_device device = mk_device_init(90);
  mk_attention_desc d = mk_attention_desc_init();
  mk_plan plan = mk_plan_init();
  d.q = mk_tensor3(NULL, MK_BF16, (int64_t)batch * queries, 16, 128);
  d.cu_seqlens_q = mk_tensor1(NULL, MK_I32, batch + 1);
  if (packed_keys) {
    d.k = d.v = mk_tensor3(NULL, MK_BF16, (int64_t)batch * capacity, 1, 128);
    d.cu_seqlens_k = d.cu_seqlens_q;
  } else {
    d.k = d.v = mk_tensor4(NULL, MK_BF16, batch, capacity, 1, 128);
    d.seqlens_k = mk_tensor1(NULL, MK_I32, batch);
  }
  d.causal = causal;
  cr_assert_eq(mk_attention_forward_plan(&device, &d, &plan), MK_OK, "%s", mk_last_error());
  return plan.kernel;
}

// The taller tile is the faster one, but wastes more along a causal mask's edge.
Test(planning, long_sequences_take_the_taller_tile) {
  require_all_kernels();
  cr_assert(strstr(kernel_for(16, 512, 512, true, true), "_128x128_"));
  cr_assert(strstr(kernel_for(16, 2048, 2048, true, true), "_192x128_"));
  cr_assert(strstr(kernel_for(16, 4096, 4096, true, false), "_192x128_"));
}

// Kernels round differently, and callers expect the same bits from a cache with room to spare as from a tight one.
Test(planning, spare_room_for_keys_does_not_change_the_kernel) {
  require_all_kernels();
  rng r = rng_named("spare room");
  for (int i = 0; i < 500; i++) {
    const int batch = rng_between(&r, 1, 16), queries = rng_between(&r, 1, 3000), spare = rng_between(&r, 1, 8000);
    const bool causal = rng_one_in(&r, 2);
    const char *tight = kernel_for(batch, queries, queries, true, causal);
    cr_assert_str_eq(kernel_for(batch, queries, queries + spare, rng_one_in(&r, 2), causal), tight);
  }
}

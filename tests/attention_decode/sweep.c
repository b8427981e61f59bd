// Every kernel against the fp64 reference: at the edges of its tiles and runs, then on random cases.
#include "decode.h"

enum { FULL_RANDOM_CASES = 40, SHORT_RANDOM_CASES = 10 };

static void sweep_tile_edges(const test_kernel *kernel) {
  const int m = tile_m(kernel), n = tile_n(kernel);
  const int rows[] = {1, 16, 17, 33, m, m + 1}, keys[] = {n, 1, 9 * n - 5, n + 1, n - 1, 2 * n + 17};
  for (int i = 0; i < COUNT_OF(rows); i++)
    for (int j = 0; j < COUNT_OF(keys); j++) {
      if (i != j && (kernel->emulated || !kernel->thorough)) continue;
      attention_case c = decode_case(kernel, "tile edges", 1, keys[j]);
      c.heads = rows[i];
      forward_check(kernel, &c);
    }
}

// So many key heads that few workers fit, each with many tiles; or so many sequences that finding a range takes 3
// rounds.
static void sweep_runs(const test_kernel *kernel) {
  const int n = tile_n(kernel), sms = mk_device_of(kernel->context)->sm_count;
  attention_case c = decode_case(kernel, "long runs", 1, 0);
  c.batch = 5;
  c.heads = c.kv_heads = (sms + 1) / 2;
  c.k = (attention_side){PACKED, {3, 11 * n + 1, 0, n, 2 * n - 1}, 0};
  c.count_keys = true;
  forward_check(kernel, &c);
  if (!kernel->thorough || (kernel->emulated && c.head_dim > 64)) return;
  c = decode_case(kernel, "many sequences", 1, 0);
  c.batch = 1100;
  c.heads = 1;
  c.q = (attention_side){PACKED, {0, 1, 0, 0, 0, 0, 0, !kernel->emulated}, 0};
  c.k = (attention_side){PACKED, {1, n + 1, 0, 2, 0, 0, 0, 5}, 0};
  forward_check(kernel, &c);
}

static void draw_dtypes(attention_case *c, rng *r) {
  if (rng_one_in(r, 4)) c->q_dtype = MK_F32;
  if (rng_one_in(r, 4)) c->out_dtype = MK_F32;
  if (rng_one_in(r, 6) && c->head_dim % 16 == 0 && c->v_head_dim % 16 == 0) c->q_dtype = MK_E4M3;
}

static void draw_features(attention_case *c, const test_kernel *kernel, rng *r) {
  static const int page_sizes[] = {1, 3, 16, 24, 256};
  static const mk_dtype mask_dtypes[] = {MK_F32, MK_F16, MK_BF16};
  if (rng_one_in(r, 2)) c->page_size = RNG_PICK(r, page_sizes);
  if (rng_one_in(r, 3)) c->split_size = rng_between(r, tile_n(kernel) / 2, 3 * tile_n(kernel));
  if (rng_one_in(r, 5)) c->softcap = 2;
  if (rng_one_in(r, 5)) c->alibi = rng_one_in(r, 2) ? PER_HEAD : PER_SEQUENCE_AND_HEAD;
  if (rng_one_in(r, 4)) {
    c->mask_dtype = RNG_PICK(r, mask_dtypes);
    c->mask_axes = rng_between(r, 0, 15) | (rng_one_in(r, 2) ? MASK_QUERIES | MASK_KEYS : 0);
  }
}

static void sweep_random(const test_kernel *kernel) {
  rng r = rng_named(kernel->info->name);
  for (int i = 0; i < (kernel->thorough ? FULL_RANDOM_CASES : SHORT_RANDOM_CASES); i++) {
    attention_case c = attention_case_random(kernel->info, &r, i % 2 ? 16 : 2, (i % 4 ? 4 : 12) * tile_n(kernel));
    if (is_mla(kernel) && c.head_dim <= 512) c.head_dim = 528;
    c.top_left &= rng_one_in(&r, 3); // it leaves a few tokens almost nothing to see
    draw_dtypes(&c, &r);
    draw_features(&c, kernel, &r);
    forward_check(kernel, &c);
  }
}

DECODE_TEST(sweep) {
  sweep_tile_edges(kernel);
  sweep_runs(kernel);
  sweep_random(kernel);
}

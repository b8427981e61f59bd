// The random calls. Each takes as many numbers from the generator whatever the sizes are.
#include "operations.h"

static void set_indices(call *c, mk_tensor *t, int count, ramp values) {
  mk_tensor *list[MOST_TENSORS];
  *t = mk_tensor1(NULL, MK_I32, count);
  for (int i = tensors_of(c, list) - 1; i >= 0; i--)
    if (list[i] == t) c->ramps[i] = values;
}

// [batch, tokens, heads, dim] or packed, sometimes with gaps between the heads.
static mk_tensor rows(rng *r, mk_dtype dtype, bool packed, int batch, int tokens, int heads, int dim) {
  const int room = dim + 8 * rng_one_in(r, 3);
  mk_tensor t = packed ? mk_tensor3(NULL, dtype, (int64_t)batch * tokens, heads, room)
                       : mk_tensor4(NULL, dtype, batch, tokens, heads, room);
  t.shape[t.rank - 1] = dim;
  return t;
}

static mk_tensor lse_of(const mk_tensor *out) {
  const int64_t *n = out->shape;
  return out->rank == 3 ? mk_tensor2(NULL, MK_F32, n[1], n[0]) : mk_tensor3(NULL, MK_F32, n[0], n[2], n[1]);
}

static mk_tensor stack_of(int count, const mk_tensor *one) {
  const int64_t shape[] = {count, one->shape[0], one->shape[1], one->shape[2], one->shape[3]};
  return mk_tensor_of(NULL, one->dtype, one->rank + 1, shape, NULL);
}

static mk_family any_family(rng *r) { return rng_one_in(r, 3) ? MK_FAMILY_MMA : MK_FAMILY_ANY; }

// What the suite's kernels take.
typedef struct {
  mk_dtype q_dtype, kv_dtype;
  int head_dim;
  bool paged, biased;
} flavour;

static void draw_keys(call *c, rng *r, sizes n, flavour f, int kv_heads) {
  static const int page_sizes[] = {1, 8, 16, 48, 256};
  mk_attention_desc *d = &c->attention;
  const bool packed = !f.paged && f.head_dim <= 512 && rng_one_in(r, 3);
  const int page_size = RNG_PICK(r, page_sizes), pages = (n.keys + page_size - 1) / page_size;
  d->k = rows(r, f.kv_dtype, packed, f.paged ? 2 : n.batch, f.paged ? page_size : n.keys, kv_heads, f.head_dim);
  d->v = d->k;
  if (f.head_dim > 512) d->v.shape[3] = 512;
  if (packed) set_indices(c, &d->cu_seqlens_k, n.batch + 1, (ramp){0, n.keys});
  if (f.paged || rng_one_in(r, 3)) set_indices(c, &d->seqlens_k, n.batch, (ramp){n.keys, 0});
  if (f.paged) d->page_table = mk_tensor2(NULL, MK_I32, n.batch, pages);
}

static void draw_attention(call *c, rng *r, sizes n, flavour f) {
  static const int groups[] = {1, 1, 2, 4, 7}, windows[] = {0, 0, 0, 5, 300};
  mk_attention_desc *d = &c->attention;
  const int kv_heads = rng_between(r, 1, 3), heads = kv_heads * RNG_PICK(r, groups);
  const bool packed = rng_one_in(r, 3);
  *d = mk_attention_desc_init();
  draw_keys(c, r, n, f, kv_heads);
  d->q = rows(r, f.q_dtype, packed, n.batch, n.queries, heads, f.head_dim);
  d->out = rows(r, f.q_dtype, packed, n.batch, n.queries, heads, (int)d->v.shape[d->v.rank - 1]);
  d->lse = lse_of(&d->out);
  if (packed) set_indices(c, &d->cu_seqlens_q, n.batch + 1, (ramp){0, n.queries});
  if (rng_one_in(r, 4)) set_indices(c, &d->seqlens_q, n.batch, (ramp){n.queries, 0});
  if (rng_one_in(r, 4)) d->sinks = mk_tensor1(NULL, MK_F32, heads);
  if (f.biased && rng_one_in(r, 2)) d->alibi_slopes = mk_tensor1(NULL, MK_F32, heads);
  if (f.biased && !rng_one_in(r, 3))
    d->mask = mk_tensor4(NULL, MK_F32, rng_one_in(r, 2) ? n.batch : 1, 1, n.queries, n.keys);
  d->causal = rng_one_in(r, 2);
  d->top_left = rng_one_in(r, 5);
  d->window_left = RNG_PICK(r, windows);
  d->family = any_family(r);
}

void draw_forward(call *c, rng *r, sizes n) {
  static const flavour flavours[] = {{MK_BF16, MK_BF16, 64},
                                     {MK_BF16, MK_BF16, 40},
                                     {MK_BF16, MK_BF16, 128, .paged = true},
                                     {MK_F32, MK_F16, 64, .biased = true}};
  draw_attention(c, r, n, RNG_PICK(r, flavours));
}

void draw_backward(call *c, rng *r, sizes n) {
  const mk_attention_desc *forward = &c->attention;
  mk_attention_backward_desc *d = &c->backward;
  draw_attention(c, r, n, (flavour){MK_BF16, MK_BF16, 64});
  *d = mk_attention_backward_desc_init();
  d->family = forward->family;
  d->dout = forward->out;
  d->dq = forward->q;
  d->dk = forward->k;
  d->dv = forward->v;
  d->dsinks = forward->sinks;
  if (rng_one_in(r, 3)) d->dlse = forward->lse;
  d->deterministic = rng_one_in(r, 2);
}

void draw_decode(call *c, rng *r, sizes n) {
  static const int head_dims[] = {64, 64, 128, 576}, split_sizes[] = {0, 0, 0, 100, 4096};
  mk_attention_decode_desc *d = &c->decode;
  flavour f = {MK_BF16, MK_BF16, RNG_PICK(r, head_dims)};
  f.paged = rng_one_in(r, 2);
  f.biased = rng_one_in(r, 4);
  draw_attention(c, r, n, f);
  *d = mk_attention_decode_desc_init();
  d->max_seqlen_q = n.queries ? n.queries : 1;
  d->split_size = RNG_PICK(r, split_sizes);
  if (!d->split_size || f.paged || c->attention.window_left || !rng_one_in(r, 2)) return;
  const int64_t keys = c->attention.k.shape[c->attention.k.rank - 3];
  const int splits = keys ? (int)((keys - 1) / d->split_size + 1) : 1;
  d->unmerged = true;
  d->split_out = stack_of(splits, &c->attention.out);
  d->split_lse = stack_of(splits, &c->attention.lse);
  c->attention.out = c->attention.lse = (mk_tensor){0};
}

void draw_merge(call *c, rng *r, sizes n) {
  static const mk_dtype dtypes[] = {MK_F32, MK_F16, MK_BF16};
  mk_attention_merge_desc *d = &c->merge;
  const bool packed = rng_one_in(r, 2);
  *d = mk_attention_merge_desc_init();
  d->count = MERGED_STATES;
  d->stacked = rng_one_in(r, 2);
  d->out = rows(r, RNG_PICK(r, dtypes), packed, n.batch, n.queries, 2, 24);
  const mk_tensor lse = lse_of(&d->out);
  if (rng_one_in(r, 2)) d->lse = lse;
  for (int i = 0; i < MERGED_STATES; i++) {
    const mk_tensor out = rows(r, RNG_PICK(r, dtypes), packed, n.batch, n.queries, 2, 24);
    c->outs[i] = d->stacked ? stack_of(i + 1, &out) : out;
    c->lses[i] = d->stacked ? stack_of(i + 1, &lse) : lse;
  }
}

void draw_gemm(call *c, rng *r, sizes n) {
  static const int widths[] = {0, 5, 8, 264, 512};
  mk_grouped_gemm_desc *d = &c->gemm;
  const int groups = n.batch, columns = RNG_PICK(r, widths);
  const int64_t m = (int64_t)groups * n.queries, depth = rng_one_in(r, 4) ? n.keys : n.keys / 8 * 8;
  *d = mk_grouped_gemm_desc_init();
  d->family = any_family(r);
  d->form = (mk_gemm_form)rng_between(r, MK_GEMM_FORWARD, MK_GEMM_DW);
  d->x = mk_tensor2(NULL, MK_BF16, m, depth);
  d->y = mk_tensor2(NULL, MK_BF16, m, columns);
  d->w = rng_one_in(r, 3) ? mk_tensor3_strided(NULL, MK_BF16, groups, columns, depth, columns * depth, 1, columns)
                          : mk_tensor3(NULL, MK_BF16, groups, columns, depth);
  const bool by_sizes = rng_one_in(r, 2);
  set_indices(c, by_sizes ? &d->sizes : &d->offsets, groups, (ramp){n.queries, by_sizes ? 0 : n.queries});
  d->add = rng_one_in(r, 4);
  if (d->form == MK_GEMM_FORWARD && rng_one_in(r, 3)) d->bias = mk_tensor2(NULL, MK_F32, groups, columns);
  if (d->form == MK_GEMM_DW) return;
  if (rng_one_in(r, 3)) d->token_weights = mk_tensor1(NULL, MK_F32, m);
  if (rng_one_in(r, 3)) set_indices(c, &d->x_rows, (int)m, (ramp){0, 1});
  if (rng_one_in(r, 3)) set_indices(c, &d->y_rows, (int)m, (ramp){0, 1});
}

void draw_route(call *c, rng *r, sizes n) {
  mk_route_desc *d = &c->route;
  const int choices = rng_between(r, 0, 4), entries = n.queries * choices;
  *d = mk_route_desc_init();
  d->groups = n.batch + 1;
  d->experts = mk_tensor2(NULL, MK_I32, n.queries, choices);
  d->offsets = mk_tensor1(NULL, MK_I32, d->groups);
  if (rng_one_in(r, 2)) d->tokens = mk_tensor1(NULL, MK_I32, entries);
  if (rng_one_in(r, 2)) d->choices = mk_tensor1(NULL, MK_I32, entries);
  if (rng_one_in(r, 2)) return;
  d->weights = mk_tensor2(NULL, MK_F32, n.queries, choices);
  d->token_weights = mk_tensor1(NULL, MK_F32, entries);
}

void draw_moe(call *c, rng *r, sizes n) {
  static const int widths[] = {8, 8, 72, 264};
  mk_moe_desc *d = &c->moe;
  const int groups = n.batch + 1, top = rng_between(r, 0, 3), width = RNG_PICK(r, widths), units = RNG_PICK(r, widths);
  *d = mk_moe_desc_init();
  d->family = any_family(r);
  d->x = d->y = mk_tensor2(NULL, MK_BF16, n.queries, width);
  d->experts = mk_tensor2(NULL, MK_I32, n.queries, top);
  d->weights = mk_tensor2(NULL, MK_F32, n.queries, top);
  d->w_up = mk_tensor3(NULL, MK_BF16, groups, 2L * units, width);
  d->w_down = mk_tensor3(NULL, MK_BF16, groups, width, units);
  d->pre_activations = mk_tensor2(NULL, MK_BF16, (int64_t)n.queries * top, 2L * units);
  d->interleaved = rng_one_in(r, 2);
  if (rng_one_in(r, 2)) d->up_bias = mk_tensor2(NULL, MK_BF16, groups, 2L * units);
  if (rng_one_in(r, 2)) d->down_bias = mk_tensor2(NULL, MK_BF16, groups, width);
}

void draw_moe_backward(call *c, rng *r, sizes n) {
  mk_moe_backward_desc *d = &c->moe_backward;
  draw_moe(c, r, n);
  *d = mk_moe_backward_desc_init();
  d->family = any_family(r);
  d->dy = c->moe.y;
  if (rng_one_in(r, 2)) d->dx = c->moe.x;
  if (rng_one_in(r, 2)) d->dweights = c->moe.weights;
  if (rng_one_in(r, 2)) d->dw_up = c->moe.w_up;
  if (rng_one_in(r, 2)) d->dw_down = c->moe.w_down;
  d->dup_bias = c->moe.up_bias;
  d->ddown_bias = c->moe.down_bias;
}

void draw_router(call *c, rng *r, sizes n) {
  mk_router_desc *d = &c->router;
  const int count = 8 * (n.batch + 1);
  *d = mk_router_desc_init();
  d->top = rng_between(r, 1, 4);
  d->logits = mk_tensor2(NULL, rng_one_in(r, 2) ? MK_F32 : MK_F16, n.queries, count);
  d->experts = mk_tensor2(NULL, MK_I32, n.queries, d->top);
  d->weights = mk_tensor2(NULL, MK_F32, n.queries, d->top);
  if (rng_one_in(r, 2)) d->bias = mk_tensor1(NULL, MK_F32, count);
  d->top_groups = 2 * rng_one_in(r, 2);
  d->groups = 2 * d->top_groups;
}

void draw_indexer(call *c, rng *r, sizes n) {
  mk_indexer_desc *d = &c->indexer;
  const int heads = rng_between(r, 1, 64), dim = 16 * rng_between(r, 1, 8), page_size = 4 * rng_between(r, 1, 20);
  const bool paged = rng_one_in(r, 2), holds_scales = rng_one_in(r, 2), lists = !rng_one_in(r, 3);
  *d = mk_indexer_desc_init();
  d->family = any_family(r);
  d->q = mk_tensor4(NULL, MK_E4M3, n.batch, n.queries, heads, dim);
  d->weights = mk_tensor3(NULL, MK_F32, n.batch, n.queries, heads);
  d->k = mk_tensor3(NULL, MK_E4M3, paged ? 2 : n.batch, paged ? page_size : n.keys, dim);
  if (paged) d->page_table = mk_tensor2(NULL, MK_I32, n.batch, (n.keys + page_size - 1) / page_size);
  if (paged && holds_scales) d->k = mk_tensor4(NULL, MK_U8, 2, page_size, 1, dim + 4);
  if (rng_one_in(r, 2)) d->start = mk_tensor2(NULL, MK_I32, n.batch, n.queries);
  if (rng_one_in(r, 2) || !lists) d->scores = mk_tensor3(NULL, MK_F32, n.batch, n.queries, n.keys);
  if (lists) d->indices = mk_tensor3(NULL, MK_I32, n.batch, n.queries, rng_between(r, 0, 100));
  if (lists) d->slab_bytes = 1L << 36; // or the largest calls would be thousands of launches
}

void draw_thd(call *c, rng *r, sizes n) {
  enum { RANKS = 2 };
  const int length = n.queries / (2 * RANKS) * (2 * RANKS);
  const mk_tensor whole = rows(r, MK_BF16, true, n.batch, length, 2, 16), lse = lse_of(&whole);
  const mk_tensor half = rows(r, MK_BF16, true, n.batch, length / 2, 2, 16), half_lse = lse_of(&half);
  const mk_thd_desc all[] = {
      {.op = MK_THD_READ_HALF, .out = half, .input = whole, .part = MK_THD_SECOND_HALF},
      {.op = MK_THD_CORRECT_SECOND_HALF_LSE, .lse = lse, .input_lse = half_lse},
      {.op = MK_THD_READ_SECOND_HALF_LSE, .lse = half_lse, .input_lse = lse},
      {.op = MK_THD_CORRECT_OUT, .out = whole, .input = whole, .lse = lse, .input_lse = lse},
      {.op = MK_THD_CORRECT_GRAD, .out = whole, .input = half, .second_half = MK_THD_ADD},
      {.op = MK_THD_PARTITION, .out = mk_tensor1(NULL, MK_I32, whole.shape[0] / RANKS), .ranks = RANKS},
      {.op = MK_THD_TO_RANK_ORDER, .out = whole, .input = whole, .ranks = RANKS},
      {.op = MK_THD_TO_SEQUENCE_ORDER, .out = whole, .input = whole, .ranks = RANKS},
      {.op = MK_THD_RING_SPANS, .out = mk_tensor4(NULL, MK_I32, RANKS, 3, 2, n.batch + 1), .ranks = RANKS},
      {.op = MK_THD_COPY_VALID, .out = whole, .input = whole},
      {.op = MK_THD_FOLD, .out = whole, .input = whole, .lse = lse, .input_lse = lse},
      {.op = MK_THD_ACCUMULATE, .out = whole, .input = whole, .prior = whole}};
  mk_thd_desc *d = &c->thd;
  *d = RNG_PICK(r, all);
  d->size = sizeof *d;
  if (d->op < MK_THD_FOLD || rng_one_in(r, 2)) set_indices(c, &d->cu_seqlens, n.batch + 1, (ramp){0, length});
}

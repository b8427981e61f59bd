#include "attention/case.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

attention_case attention_case_for(const mk_kernel_info *info, int queries, int keys) {
  attention_case c = {.batch = 1, .heads = 1, .kv_heads = 1, .q.lengths = {queries}, .k.lengths = {keys}};
  mk_dtype dtype = kernel_dtype(info, "dtype", MK_NONE);
  c.head_dim = kernel_trait(info, "head_dim", 0);
  c.v_head_dim = kernel_trait(info, "v_head_dim", c.head_dim);
  c.q_dtype = kernel_dtype(info, "q_dtype", dtype);
  c.kv_dtype = kernel_dtype(info, "kv_dtype", dtype);
  c.out_dtype = kernel_dtype(info, "out_dtype", c.q_dtype == MK_E4M3 ? MK_BF16 : c.q_dtype);
  c.as_pattern = strstr(info->traits, "pattern=twin");
  c.as_sieve = strstr(info->traits, "pattern=sieve");
  if (kernel_trait(info, "dropout", 0)) c.dropout = 0.3f;
  if (c.as_pattern || kernel_trait(info, "softcap", 0)) c.softcap = 2;
  if (c.as_pattern || kernel_trait(info, "alibi", 0)) c.alibi = PER_HEAD;
  if (kernel_trait(info, "paged", 0)) c.page_size = 16;
  if (c.as_pattern || c.as_sieve || kernel_trait(info, "mask", 0)) {
    c.mask_dtype = MK_F32;
    c.mask_axes = MASK_QUERIES | MASK_KEYS;
  }
  return c;
}

bool attention_case_at_tile_edges(const test_kernel *kernel, int index, attention_case *c) {
  const int i = index / EDGE_SIZES % EDGE_SIZES, j = index % EDGE_SIZES;
  *c = attention_case_for(kernel->info, size_around(tile_m(kernel), i), size_around(tile_n(kernel), j));
  c->causal = index >= EDGE_SIZES * EDGE_SIZES;
  c->top_left = c->causal && (i + j) % 3 == 1;
  return kernel->thorough || j == (c->causal ? EDGE_SIZES - 1 - i : i);
}

bool attention_case_peaked(const test_kernel *kernel, int index, attention_case *c) {
  static const int deviations[PEAKED_CASES] = {2, 2, 4, 8};
  *c = attention_case_for(kernel->info, 192, 403);
  c->name = "peaked";
  c->heads = 2;
  c->deviation = deviations[index];
  c->drifting = index == 1;
  c->causal = !c->drifting;
  if (c->softcap > 0) c->softcap = 50;
  return kernel->thorough || index == 0;
}

bool attention_case_is_plain(const attention_case *c) {
  return c->softcap == 0 && !c->alibi && !c->mask_dtype && c->dropout == 0;
}

int attention_length(const attention_side *side, int sequence) {
  return side->lengths[side->storage == DENSE ? 0 : sequence % MAX_LENGTHS];
}

static int random_length(rng *r, int tile, int most) {
  if (rng_one_in(r, 5)) return rng_between(r, 1, most < 20 ? most : 20);
  int near_edge = tile * rng_between(r, 1, most / tile + 1) + rng_between(r, -1, 1);
  return rng_one_in(r, 3) && near_edge > 0 && near_edge <= most ? near_edge : rng_between(r, 1, most);
}

static attention_side random_side(rng *r, storage how, int batch, int tile, int most) {
  attention_side side = {.storage = how, .spare = how == DENSE || rng_one_in(r, 2) ? 0 : rng_between(r, 1, 40)};
  for (int b = 0; b < (how == DENSE ? 1 : batch); b++)
    side.lengths[b] = how != DENSE && rng_one_in(r, 8) ? 0 : random_length(r, tile, most);
  return side;
}

static void draw_sequences(attention_case *c, const mk_kernel_info *info, rng *r, int most_queries, int most_keys) {
  static const storage usual[] = {DENSE, DENSE, DENSE, PACKED, PACKED, PACKED, DENSE_USED, PACKED_USED};
  static const int groups[] = {1, 1, 1, 2, 3, 4, 5, 7};
  storage how = RNG_PICK(r, usual);
  int group = RNG_PICK(r, groups);
  c->batch = rng_between(r, 1, how == DENSE ? 2 : 4);
  c->kv_heads = group > 3 ? 1 : rng_between(r, 1, group > 1 ? 2 : 3);
  c->heads = c->kv_heads * group;
  c->q = random_side(r, how, c->batch, kernel_trait(info, "tile_m", 16), most_queries);
  if (rng_one_in(r, 3)) how = RNG_PICK(r, usual);
  c->k = random_side(r, how, c->batch, kernel_trait(info, "tile_n", 64), most_keys);
  if (c->k.storage == c->q.storage && most_queries * 4 > most_keys && rng_one_in(r, 4)) c->k = c->q;
  c->remapped = !is_packed(&c->k) && rng_one_in(r, 5);
}

static void draw_visibility(attention_case *c, const mk_kernel_info *info, rng *r) {
  int tile = kernel_trait(info, "tile_n", 64);
  c->causal = rng_one_in(r, 2);
  c->top_left = rng_one_in(r, 3);
  c->has_window_left = rng_one_in(r, 3);
  c->has_window_right = rng_one_in(r, 4);
  if (c->has_window_left) c->window_left = rng_one_in(r, 6) ? 0 : random_length(r, tile, 2 * tile);
  if (c->has_window_right) c->window_right = rng_one_in(r, 6) ? 0 : random_length(r, tile, 2 * tile);
  c->count_keys = rng_one_in(r, 4);
}

static void draw_features(attention_case *c, bool may_page, rng *r) {
  static const float scales[] = {0, 0.01f, 0.2f, 0.5f}, softcaps[] = {0.5f, 2, 30}, dropouts[] = {0.1f, 0.5f, 0.9f};
  static const int page_sizes[] = {1, 3, 4, 16, 24, 64, 128, 256};
  static const mk_dtype mask_dtypes[] = {MK_F32, MK_F16, MK_BF16};
  c->has_scale = rng_one_in(r, 3);
  if (c->has_scale) c->scale = RNG_PICK(r, scales);
  c->sinks = rng_one_in(r, 5);
  c->no_lse = rng_one_in(r, 6);
  if (c->kv_dtype == MK_E4M3) c->descales = (granularity)rng_between(r, NO_VALUES, PER_SEQUENCE_AND_HEAD);
  if (c->page_size || (may_page && rng_one_in(r, 2))) c->page_size = RNG_PICK(r, page_sizes);
  if (c->softcap > 0) c->softcap = RNG_PICK(r, softcaps);
  if (c->alibi) c->alibi = rng_one_in(r, 2) ? PER_HEAD : PER_SEQUENCE_AND_HEAD;
  if (c->mask_dtype) {
    c->mask_dtype = c->as_pattern || c->as_sieve ? MK_F32 : RNG_PICK(r, mask_dtypes);
    c->mask_axes = rng_between(r, 0, 15) | (rng_one_in(r, 2) ? MASK_QUERIES | MASK_KEYS : 0);
  }
  if (c->as_sieve) c->mask_axes &= ~MASK_HEADS;
  if (c->dropout > 0) c->dropout = RNG_PICK(r, dropouts);
  if (c->as_pattern || c->as_sieve) return;
  // A kernel with several features must also serve calls that use only some of them.
  if (c->softcap > 0 && (c->alibi || c->mask_dtype) && rng_one_in(r, 3)) c->softcap = 0;
  if (c->alibi && (c->softcap > 0 || c->mask_dtype) && rng_one_in(r, 3)) c->alibi = NO_VALUES;
  if (c->mask_dtype && (c->softcap > 0 || c->alibi) && rng_one_in(r, 3)) c->mask_dtype = MK_NONE;
}

static void draw_lists(attention_case *c, const mk_kernel_info *info, rng *r) {
  static const int sizes[] = {128, 128, 256};
  if (!kernel_trait(info, "walks", 0) || 128 % kernel_trait(info, "tile_m", 1) || 128 % kernel_trait(info, "tile_n", 1))
    return;
  if (rng_one_in(r, 2)) return;
  c->block_q = RNG_PICK(r, sizes);
  c->block_k = RNG_PICK(r, sizes);
  c->list_axes = rng_between(r, 0, MASK_BATCH | MASK_HEADS);
}

static void draw_memory(attention_case *c, rng *r) {
  int step = c->kv_dtype == MK_E4M3 ? 16 : 8;
  if (rng_one_in(r, 3)) {
    bool same = c->head_dim == c->v_head_dim && !rng_one_in(r, 4);
    c->head_dim = step * rng_between(r, 1, c->head_dim / step);
    c->v_head_dim = same ? c->head_dim : step * rng_between(r, 1, c->v_head_dim / step);
  }
  if (rng_one_in(r, 2)) return;
  layout *layouts[] = {&c->q_layout, &c->k_layout, &c->v_layout, &c->out_layout, &c->lse_layout};
  for (int i = 0; i < COUNT_OF(layouts); i++) *layouts[i] = (layout)rng_between(r, CONTIGUOUS, SLICED);
}

attention_case attention_case_random(const mk_kernel_info *info, rng *r, int most_queries, int most_keys) {
  attention_case c = attention_case_for(info, 0, 0);
  draw_sequences(&c, info, r, most_queries, most_keys);
  draw_visibility(&c, info, r);
  draw_features(&c, kernel_trait(info, "split", 0) && !is_packed(&c.k), r);
  draw_lists(&c, info, r);
  draw_memory(&c, r);
  return c;
}

static char text[768];

__attribute__((format(printf, 2, 3))) static void add(bool wanted, const char *format, ...) {
  size_t used = strlen(text);
  va_list arguments;
  va_start(arguments, format);
  if (wanted) vsnprintf(text + used, sizeof text - used, format, arguments);
  va_end(arguments);
}

static void add_side(const char *name, const attention_side *side, int batch) {
  static const char *const storages[] = {"", "used:", "packed:", "packed-used:"};
  add(true, " %s=%s%d", name, storages[side->storage], side->lengths[0]);
  for (int b = 1; b < batch && b < MAX_LENGTHS; b++) add(side->storage != DENSE, "/%d", side->lengths[b]);
  add(side->spare, "+%d", side->spare);
}

const char *attention_case_text(const attention_case *c) {
  static const char *const granularities[] = {"", "tensor", "head", "sequence"};
  text[0] = '\0';
  add(c->name, "%s: ", c->name);
  add(true, "batch=%d", c->batch);
  add_side("q", &c->q, c->batch);
  add_side("k", &c->k, c->batch);
  add(true, " heads=%d/%d d=%d", c->heads, c->kv_heads, c->head_dim);
  add(c->v_head_dim != c->head_dim, "/%d", c->v_head_dim);
  add(c->remapped, " batch_idx");
  add(c->page_size, " page=%d", c->page_size);
  add(c->causal, " causal");
  add(c->top_left, " top_left");
  add(c->has_window_left || c->window_left, " left=%d", c->window_left);
  add(c->has_window_right || c->window_right, " right=%d", c->window_right);
  add(c->has_scale || c->scale != 0, " scale=%g", c->scale);
  add(c->softcap > 0, " softcap=%g", c->softcap);
  add(c->alibi, " alibi=%s", granularities[c->alibi]);
  add(c->descales, " descales=%s", granularities[c->descales]);
  add(c->mask_dtype, " mask=%s:%d", mk_dtype_name(c->mask_dtype), c->mask_axes);
  add(c->block_q, " blocks=%dx%d:%d", c->block_q, c->block_k, c->list_axes);
  add(c->dropout > 0, " dropout=%g", c->dropout);
  add(c->leftpad, " leftpad=%d", c->leftpad);
  add(c->sinks, " sinks");
  add(c->split_size, " split=%d", c->split_size);
  add(c->no_lse, " no_lse");
  add(c->deviation, " deviation=%d", c->deviation);
  add(c->drifting, " drifting");
  add(c->count_keys, " count_keys");
  add(c->q_layout, " q:%s", layout_name(c->q_layout));
  add(c->k_layout, " k:%s", layout_name(c->k_layout));
  add(c->v_layout, " v:%s", layout_name(c->v_layout));
  add(c->out_layout, " out:%s", layout_name(c->out_layout));
  add(c->lse_layout, " lse:%s", layout_name(c->lse_layout));
  return text;
}

bool attention_case_begin(const attention_case *c) { return case_begin("%s", attention_case_text(c)); }

/* Flagging the tiles that a pattern hides, or shows whole. */
#pragma once

#include "../core/launch.h"
#include "params.h"
#include "select.h"

typedef struct mki_pattern_tiles_traits {
  const char *pattern;
  int32_t by_batch, by_head; /* `visible` reads b, and h */
} mki_pattern_tiles_traits;

typedef struct mki_pattern_tiles_plan {
  const mki_row *row; /* NULL if the pattern hides nothing */
  mk_view flags;      /* but for their address */
  int32_t batch, heads;
  int64_t blocks;
  size_t offset; /* in the workspace */
} mki_pattern_tiles_plan;

static inline bool mki_has_same_pattern(const mki_row *helper, const mki_row *main_row) {
  const char *pattern = ((const mki_pattern_tiles_traits *)helper->traits)->pattern;
  return strcmp(pattern, mki_forward_traits(main_row)->pattern) == 0;
}

/* A packed sequence's rows of flags start at (its first row) / tile_m + its index, so that no two share one. */
static inline mk_status mki_plan_pattern_tiles(const mk_device *device, const mki_row *main_row, const mki_attention *a,
                                               mki_pattern_tiles_plan *t, mk_plan *plan) {
  const mk_attention_desc *d = &a->desc;
  const mk_attention_problem *p = &a->problem;
  memset(t, 0, sizeof *t);
  t->row = d->pattern ? mki_helper(main_row, "pattern_tiles", mki_has_same_pattern) : NULL;
  if (!t->row) return MK_OK;
  const mki_pattern_tiles_traits *traits = (const mki_pattern_tiles_traits *)t->row->traits;
  const bool packed = d->q.rank == 3;
  const bool ragged =
      packed || mki_present(&d->seqlens_q) || mki_present(&d->cu_seqlens_k) || mki_present(&d->seqlens_k);
  t->batch = traits->by_batch || ragged ? p->batch : 1;
  t->heads = traits->by_head ? p->heads : 1;
  const int64_t row_tiles = mki_ceil_div(p->queries.rows, mki_forward_traits(main_row)->tile_m);
  const int64_t key_tiles = mki_ceil_div(p->keys.rows, mki_forward_traits(main_row)->tile_n);
  const int64_t rows = packed ? row_tiles + t->batch : row_tiles * t->batch;
  const double count = (double)t->heads * (double)rows * (double)key_tiles;
  MKI_SUPPORT(count < 0x1p36, "pattern has %.0f tiles; it must have fewer than 2^36", count);
  t->flags.row_stride = key_tiles;
  t->flags.batch_stride = t->batch == 1 ? 0 : packed ? key_tiles : row_tiles * key_tiles;
  t->flags.head_stride = t->heads == 1 ? 0 : rows * key_tiles;
  t->offset = mki_reserve(plan, (int64_t)count);
  t->blocks = mki_min(mki_ceil_div((int64_t)count, t->row->info.threads / 32),
                      (int64_t)device->sm_count * t->row->blocks_per_sm);
  return MK_OK;
}

static inline mk_status mki_launch_pattern_tiles(mk_context *context, const mki_row *main_row,
                                                 const mki_pattern_tiles_plan *t, void *workspace, mk_stream stream,
                                                 mk_attention_forward_params *main_params) {
  const mki_attention_forward_traits *traits = mki_forward_traits(main_row);
  mk_pattern_tiles_params params = {main_params->problem, t->flags, t->batch, t->heads, traits->tile_m, traits->tile_n};
  params.flags.data = (char *)workspace + t->offset;
  main_params->mask_tiles.rows = params.flags;
  main_params->mask_tiles.key_stride = 1;
  return mki_launch(context, t->row, &params, t->blocks, 1, stream);
}

/* Planning and launching the block_mask kernel, which makes the map of tiles that forward and backward walk. */
#pragma once

#include "../core/launch.h"
#include "desc.h"
#include "tile_map_params.h"

typedef struct mki_block_mask_traits {
  const char *pattern;
  int32_t has_visible, by_batch, by_head; /* `visible` reads b, and h */
} mki_block_mask_traits;

typedef enum mki_map_use { MKI_MAP_FOR_FORWARD, MKI_MAP_FOR_BACKWARD, MKI_MAP_FOR_LISTS } mki_map_use;

typedef struct mki_tile_map_plan {
  const mki_row *row; /* NULL if the call needs no map */
  mki_map_use use;
  mk_block_mask_params params; /* but for the map's addresses */
  int64_t lines, resident;
  bool scans;
  size_t lines_at, findings_at, index_at, bits_at; /* in the workspace; the index is the order or the columns */
} mki_tile_map_plan;

/* Whether a kernel with this tile can take the call's lists, if it has any. */
static inline bool mki_suits_lists(const mk_attention_desc *d, bool walks, int32_t tile_m, int32_t tile_n) {
  return !mki_present(&d->kv_num_blocks) || (walks && MKI_LIST_BLOCK % tile_m == 0 && MKI_LIST_BLOCK % tile_n == 0);
}

static inline const mki_block_mask_traits *mki_map_traits(const mki_row *row) {
  return (const mki_block_mask_traits *)row->traits;
}

/* The block_mask kernel that was generated along with `main_row`'s. */
static inline const mki_row *mki_map_helper(const mki_row *main_row, const char *pattern) {
  for (int32_t index = 0; index < mk_kernel_count(); index++) {
    const mki_row *row = &mki_rows()[index];
    if (row->info.family == main_row->info.family && row->compute_capability == main_row->compute_capability &&
        strcmp(row->info.role, "block_mask") == 0 && mki_is_pattern(mki_map_traits(row)->pattern, pattern))
      return row;
  }
  return NULL;
}

static inline mk_block_lists mki_block_lists_of(const mk_tensor *counts, const mk_tensor *indices) {
  const mk_block_lists lists = {
      {(char *)counts->data, mki_stride(counts, 0), mki_stride(counts, 2), mki_stride(counts, 1)},
      {(char *)indices->data, mki_stride(indices, 0), mki_stride(indices, 2), mki_stride(indices, 1)},
      (int32_t)indices->shape[3]};
  return lists;
}

static inline void mki_map_lists(const mk_attention_desc *d, mk_block_mask_params *params) {
  params->partial = mki_block_lists_of(&d->kv_num_blocks, &d->kv_indices);
  params->full = mki_block_lists_of(&d->full_kv_num_blocks, &d->full_kv_indices);
  params->list_batch = (int32_t)d->kv_num_blocks.shape[0];
  params->list_heads = (int32_t)d->kv_num_blocks.shape[1];
  params->list_rows = (int32_t)d->kv_num_blocks.shape[2];
  params->block_q = mki_block_size(d->block_q);
  params->block_k = mki_block_size(d->block_k);
}

/* Sequences share their lines unless something tells them apart, and so do heads. */
static inline void mki_map_planes(const mk_attention_desc *d, const mki_block_mask_traits *traits,
                                  mk_block_mask_params *params) {
  const mk_sequences *queries = &params->problem.queries, *keys = &params->problem.keys;
  const bool ragged =
      d->q.rank == 3 || mki_present(&d->seqlens_q) || mki_present(&d->cu_seqlens_k) || mki_present(&d->seqlens_k);
  const bool by_batch = traits->by_batch || d->mask.shape[0] > 1 || (params->reads_lists && params->list_batch > 1);
  const bool by_head = traits->by_head || d->mask.shape[1] > 1 || (params->reads_lists && params->list_heads > 1);
  params->batch = by_batch || ragged ? params->problem.batch : 1;
  params->heads = by_head ? params->problem.heads : 1;
  params->map.line.words = (int32_t)mki_max(mki_ceil_div(keys->rows, 32 * (int64_t)params->tile_n), 1);
  params->map.column.words = (int32_t)mki_max(mki_ceil_div(queries->rows, 32 * (int64_t)params->tile_m), 1);
}

/* Sets the side's strides, and gives its number of tiles. */
static inline mk_status mki_number_tiles(const mk_block_mask_params *params, bool packed, int64_t tiles,
                                         mk_tile_side *side, int64_t *count) {
  const int64_t per_head = packed ? tiles + params->batch : tiles * params->batch;
  const double words = (double)per_head * params->heads * side->words;
  MKI_SUPPORT(words < 0x1p31, "the batch has %.0f tiles of logits; it must have fewer than 2^36", 32 * words);
  side->batch_stride = params->batch == 1 ? 0 : packed ? 1 : (int32_t)tiles;
  side->head_stride = params->heads == 1 ? 0 : (int32_t)per_head;
  *count = per_head * params->heads;
  return MK_OK;
}

/* What the main kernel needs besides the lines. */
static inline mk_status mki_plan_map_index(const mki_attention *a, mki_tile_map_plan *t, mk_plan *plan) {
  mk_block_mask_params *params = &t->params;
  const int64_t word = sizeof(uint32_t), key_tiles = mki_ceil_div(a->problem.keys.rows, params->tile_n);
  const bool transposed = t->use == MKI_MAP_FOR_BACKWARD;
  int64_t columns = 0;
  if (transposed) MKI_TRY(mki_number_tiles(params, a->desc.k.rank == 3, key_tiles, &params->map.column, &columns));
  t->index_at = mki_reserve(plan, (transposed ? columns * params->map.column.words : t->lines) * word);
  if (!mki_map_traits(t->row)->has_visible || params->heads == a->problem.heads) return MK_OK;
  const int64_t rows = transposed ? params->tile_n : params->tile_m;
  const int64_t slot_bytes = rows * mki_round_up(transposed ? params->tile_m : params->tile_n, 64) / 8;
  params->map.slots = (int32_t)mki_min(key_tiles, 32);
  t->bits_at = mki_reserve(plan, t->lines * params->map.slots * slot_bytes);
  return MK_OK;
}

/* `row` is a block_mask kernel. The problem's pattern must be bound already. */
static inline mk_status mki_plan_map_with(const mk_device *device, const mki_row *row, const mki_attention *a,
                                          int32_t tile_m, int32_t tile_n, mki_map_use use, mki_tile_map_plan *t,
                                          mk_plan *plan) {
  mk_block_mask_params *params = &t->params;
  memset(t, 0, sizeof *t);
  t->row = row;
  t->use = use;
  t->resident = (int64_t)device->sm_count * row->blocks_per_sm;
  params->problem = a->problem;
  params->tile_m = tile_m;
  params->tile_n = tile_n;
  params->reads_lists = use != MKI_MAP_FOR_LISTS && mki_present(&a->desc.kv_num_blocks);
  mki_map_lists(&a->desc, params);
  mki_map_planes(&a->desc, mki_map_traits(row), params);
  MKI_TRY(mki_number_tiles(params, a->desc.q.rank == 3, mki_ceil_div(a->problem.queries.rows, tile_m),
                           &params->map.line, &t->lines));
  t->lines_at = mki_reserve(plan, t->lines * params->map.line.words * (int64_t)sizeof(mk_tile_word));
  t->scans = mki_present(&a->desc.mask) || (mki_map_traits(row)->has_visible && !params->reads_lists);
  if (t->scans) {
    const int64_t tiles = t->lines * params->map.line.words * 32;
    MKI_SUPPORT(tiles < INT32_MAX,
                "the batch has %lld tiles of logits; with a mask or a pattern it must have fewer than 2^31",
                (long long)tiles);
    t->findings_at = mki_reserve(plan, tiles);
  }
  return use == MKI_MAP_FOR_LISTS ? MK_OK : mki_plan_map_index(a, t, plan);
}

/* For `main_row`'s kernel. A `frugal` plan does without the map where it can, as releases asked for less room. */
static inline mk_status mki_plan_tile_map(const mk_device *device, const mki_row *main_row, const mki_attention *a,
                                          int32_t tile_m, int32_t tile_n, mki_map_use use, bool frugal,
                                          mki_tile_map_plan *t, mk_plan *plan) {
  const mk_attention_desc *d = &a->desc;
  const mki_row *row = mki_attention_may_hide(d) ? mki_map_helper(main_row, d->pattern) : NULL;
  const bool gains = row && (mki_present(&d->mask) || mki_map_traits(row)->has_visible);
  t->row = NULL;
  if (!row || !(mki_present(&d->kv_num_blocks) || (gains && !frugal))) return MK_OK;
  return mki_plan_map_with(device, row, a, tile_m, tile_n, use, t, plan);
}

static inline mk_status mki_launch_map_pass(mk_context *context, mki_tile_map_plan *t, int32_t pass, int64_t items,
                                            mk_stream stream) {
  t->params.pass = pass;
  return items ? mki_launch(context, t->row, &t->params, mki_min(items, t->resident), 1, stream) : MK_OK;
}

/* Makes the map, if the plan has one. */
static inline mk_status mki_launch_tile_map(mk_context *context, mki_tile_map_plan *t, void *workspace,
                                            mk_stream stream, mk_tile_map *map) {
  if (!t->row) return MK_OK;
  mk_block_mask_params *params = &t->params;
  char *base = (char *)workspace;
  params->map.lines = (mk_tile_word *)(void *)(base + t->lines_at);
  if (t->use == MKI_MAP_FOR_FORWARD) params->map.order = (int32_t *)(void *)(base + t->index_at);
  if (t->use == MKI_MAP_FOR_BACKWARD) params->map.columns = (uint32_t *)(void *)(base + t->index_at);
  if (params->map.slots) params->map.bits = (uint32_t *)(void *)(base + t->bits_at);
  *map = params->map;
  if (t->scans) {
    params->findings = (uint8_t *)base + t->findings_at;
    MKI_TRY(mki_launch_map_pass(context, t, MK_SCAN_TILES, t->lines * map->line.words * 32, stream));
  }
  MKI_TRY(mki_launch_map_pass(context, t, MK_CLASSIFY_TILES, t->lines * map->line.words, stream));
  if (t->use != MKI_MAP_FOR_LISTS) return mki_launch_map_pass(context, t, MK_INDEX_TILES, 8 * t->lines, stream);
  const int64_t lists = (int64_t)params->list_batch * params->list_heads * params->list_rows;
  return mki_launch_map_pass(context, t, MK_LIST_TILES, mki_ceil_div(lists, t->row->info.threads / 32), stream);
}

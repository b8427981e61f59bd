/* The host's half of dealing tiles to blocks; templates/attention/schedule.cu.in is the other. */
#pragma once

#include "../core/launch.h"
#include "schedule_params.h"

typedef struct mki_schedule_plan {
  mk_tile_table_params params;
  size_t table_offset; /* in the workspace */
  int64_t blocks;      /* 0 if there is nothing to do */
} mki_schedule_plan;

/* The most slots that these sequences can fill. */
static inline int64_t mki_slot_limit(const mk_sequences *tiled, bool packed, int64_t batch, int64_t tile_rows) {
  if (!packed) return batch * mki_ceil_div(tiled->rows, tile_rows);
  return batch ? mki_min(tiled->rows, tiled->rows / tile_rows + batch) : 0;
}

/* Completes `s`, whose sequences, tile_rows, batch, heads, group and ragged are set. `resident` blocks run at once;
 * if they are `persistent`, no more are launched. Tiles are `uneven` if their work may differ. Blocks that always
 * claim their tiles have `dynamic` set too. */
static inline mk_status mki_plan_schedule(mki_schedule_plan *s, bool packed, bool uneven, bool persistent,
                                          int64_t resident, mk_plan *plan) {
  mk_schedule *schedule = &s->params.schedule;
  const int64_t slots = mki_slot_limit(&s->params.tiled, packed, schedule->batch, s->params.tile_rows);
  const double tiles = (double)slots * schedule->heads;
  MKI_SUPPORT(tiles < 0x1p30, "the batch has %.0f tiles; it must have fewer than 2^30", tiles);
  s->blocks = persistent ? mki_min((int64_t)tiles, resident) : (int64_t)tiles;
  schedule->dynamic |= (uneven || schedule->ragged) && (double)s->blocks < tiles;
  schedule->tail_tiles = uneven ? (int32_t)(3 * resident) : 0;
  if (s->blocks && (schedule->ragged || schedule->dynamic))
    s->table_offset =
        mki_reserve(plan, (int64_t)sizeof(mk_tile_table) + (schedule->ragged ? slots * (int64_t)sizeof(mk_slot) : 0));
  return MK_OK;
}

/* Launches the kernel that fills the table, if `main_row` needs one. */
static inline mk_status mki_launch_schedule(mk_context *context, const mki_row *main_row, mki_schedule_plan *s,
                                            void *workspace, mk_stream stream) {
  mk_schedule *schedule = &s->params.schedule;
  if (!schedule->ragged && !schedule->dynamic) return MK_OK;
  schedule->table = (mk_tile_table *)(void *)((char *)workspace + s->table_offset);
  return mki_launch(context, mki_helper(main_row, "tile_table", NULL), &s->params, 1 + s->params.gaps.blocks, 1,
                    stream);
}

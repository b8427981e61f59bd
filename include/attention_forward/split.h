/* The host's half of the split-KV schedule: room for whatever the device decides. */
#pragma once

#include "../core/launch.h"
#include "select.h"
#include "split_params.h"

typedef struct mki_split_plan {
  mk_split_schedule schedule;
  const mki_row *schedule_row, *merge_row;
  size_t table_offset, loads_offset, slots_offset, jobs_offset, stats_offset, out_offset; /* in the workspace */
  int64_t blocks, merge_blocks;
} mki_split_plan;

static inline mk_status mki_plan_split(const mk_device *device, const mki_row *row, const mki_attention *a,
                                       mki_split_plan *s, mk_plan *plan) {
  enum { PARTIAL_WAVES = 3, SPARE_WAVES = 6, MOST_SHARERS = 16 }; /* a wave is a tile for every worker */
  const mki_attention_forward_traits *t = mki_forward_traits(row);
  const mk_attention_desc *d = &a->desc;
  const mk_attention_problem *p = &a->problem;
  const int64_t tokens = (int64_t)p->queries.rows * (d->q.rank == 3 ? p->batch > 0 : p->batch);
  const int64_t workers = (int64_t)device->sm_count * row->blocks_per_sm;
  MKI_SUPPORT((double)(tokens + p->batch) * p->heads < 0x1p29, "q has %lld rows of %d heads; the limit is 2^29 in all",
              (long long)tokens, p->heads);
  memset(s, 0, sizeof *s);
  if (tokens == 0) return MK_OK;

  const int64_t full_tiles = tokens * p->group / t->tile_m, shares_prefix = mki_present(&d->shared_prefix);
  const int64_t spare_slots = d->batch_invariant ? 0 : mki_ceil_div(SPARE_WAVES * workers, p->kv_heads);
  const int64_t slots = full_tiles + p->batch + shares_prefix * (full_tiles + 1) + spare_slots;
  const int64_t split_partials = mki_min(PARTIAL_WAVES * workers * t->tile_m / p->heads, tokens * spare_slots);
  const int64_t partials = split_partials + shares_prefix * 2 * tokens, jobs = mki_min(partials, tokens);
  s->table_offset = mki_reserve(plan, sizeof(mk_split_table));
  s->loads_offset = mki_reserve(plan, ((int64_t)p->batch + 1) * (int64_t)sizeof(mk_sequence_load));
  s->slots_offset = mki_reserve(plan, slots * (int64_t)sizeof(mk_split_slot));
  s->jobs_offset = mki_reserve(plan, jobs * (int64_t)sizeof(mk_merge_job));
  s->stats_offset = mki_reserve(plan, partials * p->heads * 2 * (int64_t)sizeof(float));
  s->out_offset = mki_reserve(plan, partials * p->heads * p->v_head_dim * (int64_t)sizeof(float));

  s->schedule_row = mki_helper(row, "split_schedule", NULL);
  s->merge_row = mki_helper(row, "split_merge", NULL);
  s->blocks = row->info.family == MK_FAMILY_MMA ? slots * p->kv_heads : mki_min(slots * p->kv_heads, workers);
  const int64_t merge_warps = jobs * p->heads * mki_ceil_div(p->v_head_dim, 128);
  const int64_t block_warps = s->merge_row->info.threads / 32,
                most_blocks = (int64_t)s->merge_row->blocks_per_sm * device->sm_count;
  s->schedule.sharers = 1;
  while (s->schedule.sharers < MOST_SHARERS && 2 * merge_warps * s->schedule.sharers <= most_blocks * block_warps)
    s->schedule.sharers *= 2;
  s->merge_blocks = mki_min(mki_ceil_div(merge_warps * s->schedule.sharers, block_warps), most_blocks);
  s->schedule.shared_prefix = mki_indices(&d->shared_prefix);
  s->schedule.tokens = (int32_t)tokens;
  s->schedule.spare_slots = (int32_t)spare_slots;
  s->schedule.partials = (int32_t)partials;
  s->schedule.tile_m = t->tile_m;
  s->schedule.tile_n = t->tile_n;
  s->schedule.by_tile_m = mki_divisor(t->tile_m);
  s->schedule.by_tile_n = mki_divisor(t->tile_n);
  s->schedule.step_bytes = t->tile_n * (p->head_dim + p->v_head_dim) * (int32_t)mk_dtype_bytes(d->k.dtype);
  s->schedule.workers = (int32_t)workers;
  s->schedule.batch_invariant = d->batch_invariant;
  s->schedule.out_element = a->out.dtype;
  return MK_OK;
}

static inline mk_split_params mki_split_params(const mki_split_plan *s, const mki_attention *a, char *workspace) {
  mk_split_params params;
  params.problem = a->problem;
  params.schedule = s->schedule;
  params.schedule.table = (mk_split_table *)(void *)(workspace + s->table_offset);
  params.schedule.loads = (mk_sequence_load *)(void *)(workspace + s->loads_offset);
  params.schedule.slots = (mk_split_slot *)(void *)(workspace + s->slots_offset);
  params.schedule.jobs = (mk_merge_job *)(void *)(workspace + s->jobs_offset);
  params.schedule.partial_stats = (float *)(void *)(workspace + s->stats_offset);
  params.schedule.partial_out = (float *)(void *)(workspace + s->out_offset);
  return params;
}

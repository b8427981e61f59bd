/* Planning attention_backward: its kernel, its schedule and its workspace. */
#pragma once

#include "../attention/schedule.h"
#include "../attention/tile_map.h"
#include "../core/workspace.h"
#include "desc.h"
#include "traits.h"

typedef struct mki_backward {
  mk_device device;
  mki_gradients gradients;
  const mki_row *row;
  const mki_attention_backward_traits *traits;
  mki_schedule_plan schedule;
  mki_tile_map_plan map;
  mk_pattern_tensor pattern_gradients[MK_PATTERN_SLOTS];
  int32_t tile_keys, part_bits;
  bool head_by_head, frugal;
  int64_t slots, dkv_counters;
  size_t lse_delta_at, dq_arrivals_at, dq_accum_at, dkv_arrivals_at, dkv_accum_at, by_tickets_at; /* in the workspace */
  mk_plan plan;
} mki_backward;

static inline double mki_backward_cost(const mki_row *row, const mk_device *device, const void *call) {
  const mki_attention_backward_traits *traits = (const mki_attention_backward_traits *)row->traits;
  const mki_attention *a = (const mki_attention *)call;
  (void)device;
  if (traits->head_dim < a->problem.head_dim || traits->v_head_dim < a->problem.v_head_dim ||
      traits->dtype != a->desc.q.dtype || MKI_FEATURES_OF(traits) != mki_features_wanted(&a->desc) ||
      !mki_is_pattern(traits->pattern, a->desc.pattern) ||
      !mki_suits_lists(&a->desc, traits->walks, traits->tile_m, traits->tile_n * traits->cluster))
    return MKI_NO_FIT;
  return (3.0 * traits->head_dim + 2.0 * traits->v_head_dim) / traits->speed * (traits->walks ? 1.01 : 1);
}

static inline void mki_backward_describe(const void *call, char *text, size_t size) {
  const mki_attention *a = (const mki_attention *)call;
  char v_head_dim[32] = "", features[128];
  mki_describe_features(mki_features_wanted(&a->desc), features, sizeof features);
  if (a->problem.v_head_dim != a->problem.head_dim)
    (void)snprintf(v_head_dim, sizeof v_head_dim, ", v_head_dim = %d", a->problem.v_head_dim);
  (void)snprintf(text, size, "head_dim = %d%s, dtype = \"%s\"%s", a->problem.head_dim, v_head_dim,
                 mk_dtype_name(a->desc.q.dtype), features);
  if (mki_present(&a->desc.kv_num_blocks)) mki_append(text, size, ", block_mask = true");
  if (a->desc.pattern) mki_describe_text(text, size, "pattern", a->desc.pattern);
}

/* How many slots templates/attention_backward/slots.cu.in can give to the sequences in `tensor`. */
static inline int64_t mki_backward_slots(const mk_tensor *tensor, int64_t batch, int64_t slot_rows) {
  const int64_t rows = mki_size_from_end(tensor, 3);
  return tensor->rank == 4 ? batch * mki_ceil_div(rows, slot_rows) : batch && rows ? rows / slot_rows + batch : 0;
}

/* How many slots of queries see a typical tile of keys, as far as the host can tell. */
static inline int64_t mki_backward_slots_seen(const mki_backward *b) {
  const mki_attention *a = &b->gradients.forward;
  const mk_attention_problem *p = &a->problem;
  const int64_t queries = mki_typical_length(&a->desc.q, &p->queries, p->batch);
  const int64_t keys = mki_typical_length(&a->desc.k, &p->keys, p->batch);
  const int64_t seeing = p->window_right < queries ? queries - mki_min(queries, keys) / 2 : queries;
  const int64_t rows = mki_min(seeing, (int64_t)p->window_left + p->window_right) + b->tile_keys / 2;
  return mki_ceil_div(mki_min(rows, queries), b->traits->tile_m);
}

static inline int64_t mki_backward_resident(const mki_backward *b) {
  return mki_max((int64_t)b->device.sm_count * b->row->blocks_per_sm / b->traits->cluster, 1);
}

/* Over all heads. */
static inline int64_t mki_backward_key_tiles(const mki_backward *b) {
  const mki_attention *a = &b->gradients.forward;
  const double tiles = (double)mki_backward_slots(&a->desc.k, a->problem.batch, b->tile_keys) * a->problem.kv_heads;
  return (int64_t)fmin(tiles, 0x1p40);
}

/* Tiles of keys are cut into parts only if they fill fewer waves than this. */
#define MKI_WAVES_WORTH_CUTTING 8

/* The logarithm of the number of parts that finishes soonest. Time is counted in steps. */
static inline int32_t mki_backward_part_bits(const mki_backward *b, bool uneven, int64_t resident) {
  enum { MOST_BITS = 4 };
  const mk_attention_problem *p = &b->gradients.forward.problem;
  const int64_t slots = mki_backward_slots_seen(b), tiles = mki_backward_key_tiles(b);
  int32_t best = 0;
  double best_time = 0;
  for (int32_t bits = 0; bits <= MOST_BITS && slots >> bits && tiles < MKI_WAVES_WORTH_CUTTING * resident; bits++) {
    const double parts = 1 << bits, waves = (double)tiles * parts / (double)resident;
    const double steps = (double)slots * p->group / parts + (bits ? 3 : 1);
    const double time = (uneven ? fmax(waves, 2) + 0.25 : ceil(waves)) * steps + parts;
    if (bits == 0 || time < 0.97 * best_time) best = bits, best_time = time;
  }
  return best;
}

/* Under a narrow window, a tile of keys comes to any rows two slots after the one before it. If it takes one head at
 * a time, they are still in L2 then. Tiles of unequal length cannot: the short ones would wait for the long. */
static inline bool mki_backward_goes_head_by_head(const mki_attention *a) {
  const mk_attention_problem *p = &a->problem;
  return p->group > 1 &&
         3 * ((int64_t)p->window_left + p->window_right) < mki_typical_length(&a->desc.q, &p->queries, p->batch);
}

/* A tile of keys waits for the one before it at each slot of dQ, unless it starts a little later. Dealing the tiles
 * of several heads in turn gives it that lag; more heads than that would only crowd L2. */
static inline int32_t mki_backward_heads_in_turn(const mki_backward *b, int64_t resident) {
  const double lag_in_steps = b->gradients.desc.deterministic ? 1.9 : 1.2;
  const double steps = (double)mki_backward_slots_seen(b) * b->gradients.forward.problem.group;
  return (int32_t)ceil(lag_in_steps * (double)resident / steps) << b->part_bits;
}

static inline mk_status mki_backward_schedule(mki_backward *b) {
  const mk_attention_desc *d = &b->gradients.forward.desc;
  const mk_attention_problem *p = &b->gradients.forward.problem;
  const int64_t resident = mki_backward_resident(b);
  b->map.row = NULL;
  if (b->traits->walks)
    MKI_TRY(mki_plan_tile_map(&b->device, b->row, &b->gradients.forward, b->traits->tile_m, b->tile_keys,
                              MKI_MAP_FOR_BACKWARD, b->frugal, &b->map, &b->plan));
  const bool uneven =
      mki_attention_is_uneven(&b->gradients.forward) || d->q.rank == 3 || mki_present(&d->seqlens_q) || b->map.row;
  const bool heads_differ = b->map.row && b->map.params.heads > 1;
  b->head_by_head = heads_differ || mki_backward_goes_head_by_head(&b->gradients.forward);
  b->part_bits = mki_backward_part_bits(b, uneven, resident);
  mk_tile_table_params *table = &b->schedule.params;
  memset(&b->schedule, 0, sizeof b->schedule);
  table->tiled = p->keys;
  table->streamed = p->queries;
  table->tile_rows = b->tile_keys;
  table->schedule.batch = p->batch;
  table->schedule.heads = p->kv_heads << b->part_bits;
  table->schedule.group = mki_backward_heads_in_turn(b, resident);
  table->schedule.ragged = d->k.rank == 3 || mki_present(&d->seqlens_k);
  table->schedule.dynamic = true;
  return mki_plan_schedule(&b->schedule, d->k.rank == 3, uneven, b->row->info.family != MK_FAMILY_MMA, resident,
                           &b->plan);
}

/* With room to sum the parts of `cut_tiles` tiles of keys. */
static inline mk_status mki_backward_workspace(mki_backward *b, int64_t cut_tiles) {
  const mki_attention *a = &b->gradients.forward;
  const int64_t batch = a->problem.batch, slot_rows = b->traits->tile_m, tile_n = b->tile_keys;
  b->slots = mki_backward_slots(&a->desc.q, batch, slot_rows);
  const double count = (double)b->slots * a->problem.heads;
  MKI_SUPPORT(count < 0x1p30, "the batch has %.0f tiles of queries; it must have fewer than 2^30", count);
  const int64_t entries = (int64_t)count, word = sizeof(float);
  b->lse_delta_at = mki_reserve(&b->plan, entries * 2 * slot_rows * word);
  b->dq_arrivals_at = mki_reserve(&b->plan, entries * 2 * word);
  const bool has_accum = a->problem.keys.rows > tile_n;
  b->dq_accum_at = mki_reserve(&b->plan, has_accum ? entries * slot_rows * b->traits->accum_columns * word : 0);

  b->dkv_counters = cut_tiles * tile_n / 16 * b->traits->dkv_counters;
  b->dkv_arrivals_at = mki_reserve(&b->plan, b->dkv_counters * word);
  b->dkv_accum_at = mki_reserve(&b->plan, cut_tiles * tile_n * (b->traits->head_dim + b->traits->v_head_dim) * word);
  b->by_tickets_at = mki_reserve(&b->plan, b->map.row ? word : 0);
  return MK_OK;
}

static inline mki_request mki_backward_request(const mki_backward *b) {
  const mki_gradients *g = &b->gradients;
  const mki_request request = {"attention_backward", "attention_backward", g->desc.family,       g->desc.kernel,
                               &g->forward,          mki_backward_cost,    mki_backward_describe};
  return request;
}

static inline void mki_backward_take(mki_backward *b, const mki_row *row) {
  b->row = row;
  b->traits = (const mki_attention_backward_traits *)row->traits;
  b->tile_keys = b->traits->tile_n * b->traits->cluster;
}

/* A smaller call needs no more, except that its tiles may be cut into parts. */
static inline mk_status mki_backward_reserve_most(const mki_row *row, const void *largest, mk_plan *plan) {
  mki_backward b = *(const mki_backward *)largest;
  b.plan = *plan;
  mki_backward_take(&b, row);
  const int64_t cut_tiles = mki_min(mki_backward_key_tiles(&b), MKI_WAVES_WORTH_CUTTING * mki_backward_resident(&b));
  MKI_TRY(mki_backward_schedule(&b));
  MKI_TRY(mki_backward_workspace(&b, cut_tiles));
  *plan = b.plan;
  return MK_OK;
}

/* A `frugal` plan needs no more workspace than any release has asked for. */
static inline mk_status mki_backward_prepare(const mk_device *device, const mk_attention_backward_desc *desc,
                                             bool frugal, mki_backward *b) {
  mki_gradients *g = &b->gradients;
  const mki_row *row = NULL;
  b->plan = mk_plan_init();
  b->frugal = frugal;
  MKI_TRY(mki_import_device(device, &b->device));
  MKI_TRY(mki_backward_inputs(desc, g));
  const mki_request request = mki_backward_request(b);
  b->plan.outputs[b->plan.output_count++] = g->dq;
  b->plan.outputs[b->plan.output_count++] = g->dk;
  b->plan.outputs[b->plan.output_count++] = g->dv;
  if (mki_present(&g->forward.desc.sinks)) b->plan.outputs[b->plan.output_count++] = g->dsinks;
  if (mki_present(&g->desc.dmask)) b->plan.outputs[b->plan.output_count++] = g->dmask;
  MKI_TRY(mki_select(&b->device, &request, &b->plan, &row));
  mki_backward_take(b, row);
  MKI_TRY(mki_bind_pattern(b->traits->pattern, &g->forward.desc, &g->forward.problem.pattern));
  MKI_TRY(mki_bind_gradients(&g->desc, &g->forward.desc, b->traits->gradients, b->pattern_gradients));
  MKI_TRY(mki_backward_schedule(b));
  return mki_backward_workspace(b, b->part_bits ? mki_backward_key_tiles(b) : 0);
}

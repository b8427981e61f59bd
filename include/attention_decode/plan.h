/* Planning attention_decode: its kernel, its splits and its workspace. */
#pragma once

#include "../core/workspace.h"
#include "merge.h"

typedef struct mki_attention_decode_traits {
  int32_t head_dim;
  int32_t v_head_dim;
  mk_dtype dtype; /* of the products; q is converted to it, and out from f32 */
  mk_dtype kv_dtype;
  int32_t tile_m;
  int32_t tile_n;
  mk_cache_format k_format, v_format;
} mki_attention_decode_traits;

typedef struct mki_decode {
  mk_device device;
  mk_attention_decode_desc desc;
  mki_attention attention;
  mk_attention_decode_params params;
  int64_t max_keys; /* that one sequence can see */
  const mki_row *row, *combine_row;
  int64_t blocks, combine_blocks;
  bool frugal; /* do with the least workspace that any release has planned for this call */
  bool alone;  /* each block gets an SM to itself */
  size_t jobs_offset, out_offset, stats_offset; /* in the workspace */
  mk_plan plan;
} mki_decode;

/* The first argument for which only forward has kernels, or NULL. */
static inline const char *mki_needs_forward(const mk_attention_desc *d) {
  return d->pattern ? "pattern" : mki_needs_whole_rows(d);
}

MK_API mk_attention_decode_desc mk_attention_decode_desc_init(void) {
  mk_attention_decode_desc desc;
  memset(&desc, 0, sizeof desc);
  desc.size = sizeof desc;
  return desc;
}

static inline bool mki_is_half(mk_dtype dtype) { return dtype == MK_F16 || dtype == MK_BF16; }

static inline mk_dtype mki_decode_dtype(const mki_attention *a) {
  if (mki_is_half(a->desc.q.dtype)) return a->desc.q.dtype;
  const mk_dtype plain = mki_plain_dtype(&a->desc);
  return mki_is_half(plain) ? plain : mki_is_half(a->out.dtype) ? a->out.dtype : MK_BF16;
}

/* Of whichever of k and v has no format. If both have, it is only a manifest's way to name that of the products. */
static inline mk_dtype mki_decode_cache_dtype(const mki_attention *a, mk_dtype products) {
  return a->desc.k_format && a->desc.v_format ? products : mki_plain_dtype(&a->desc);
}

/* The narrowest kernel wins. Nothing about the batch may count, or a sequence's bits would depend on it. */
static inline double mki_decode_cost(const mki_row *row, const mk_device *device, const void *call) {
  const mki_attention_decode_traits *traits = (const mki_attention_decode_traits *)row->traits;
  const mki_attention *a = (const mki_attention *)call;
  const bool same_dtype = traits->dtype == mki_decode_dtype(a);
  (void)device;
  if (traits->head_dim < a->problem.head_dim || traits->v_head_dim < a->problem.v_head_dim ||
      (traits->head_dim > MKI_WIDEST_V) != (a->problem.head_dim > MKI_WIDEST_V) ||
      traits->k_format != a->desc.k_format || traits->v_format != a->desc.v_format ||
      traits->kv_dtype != mki_decode_cache_dtype(a, traits->dtype) || (!same_dtype && mki_is_half(a->desc.q.dtype)))
    return MKI_NO_FIT;
  return traits->head_dim + !same_dtype;
}

static inline void mki_decode_describe(const void *call, char *text, size_t size) {
  const mki_attention *a = (const mki_attention *)call;
  (void)snprintf(text, size, "head_dim = %d, dtype = \"%s\", kv_dtype = \"%s\"",
                 (int)mki_max(a->problem.head_dim, a->problem.v_head_dim), mk_dtype_name(mki_decode_dtype(a)),
                 mk_dtype_name(mki_decode_cache_dtype(a, mki_decode_dtype(a))));
  mki_describe_formats(&a->desc, text, size);
}

static inline mk_status mki_decode_supported(const mki_attention *a) {
  const mk_attention_desc *d = &a->desc;
  MKI_TRY(mki_check_latent_strides(d));
  const mk_dtype plain = mki_plain_dtype(d);
  MKI_SUPPORT(!mki_is_half(d->q.dtype) || !mki_is_half(plain) || d->q.dtype == plain,
              "q is %s and %s is %s; if both have 16 bits they must be the same", mk_dtype_name(d->q.dtype),
              d->k_format ? "v" : "k", mk_dtype_name(plain));
  MKI_SUPPORT(!d->k_format == !d->v_format || mki_max(a->problem.head_dim, a->problem.v_head_dim) <= 256,
              "over a head dim of 256, k_format and v_format must both be given, or neither");
  MKI_SUPPORT(!mki_has_formats(d) || d->family != MK_FAMILY_TCGEN05,
              "family is tcgen05, whose kernels take no k_format or v_format");
  MKI_SUPPORT(!mki_present(&d->qv), "qv is for mk_attention_forward");
  MKI_SUPPORT(!d->batch_invariant, "batch_invariant is for mk_attention_forward; here, give a split_size");
  MKI_SUPPORT(!mki_present(&d->shared_prefix), "shared_prefix is for mk_attention_forward");
  MKI_SUPPORT(!d->zero_rest, "zero_rest is for mk_attention_forward");
  MKI_SUPPORT(!d->fold, "fold is for mk_attention_forward");
  MKI_SUPPORT(d->family != MK_FAMILY_WGMMA, "family is wgmma, but attention_decode uses mma.sync on every GPU");
  return MK_OK;
}

static inline mk_status mki_decode_inputs(const mk_attention_decode_desc *desc, mki_decode *c) {
  enum { DEFAULT_MAX_QUERIES = 16 };
  const mk_attention_decode_desc *d = &c->desc;
  const mk_attention_problem *p = &c->attention.problem;
  memset(c, 0, sizeof *c);
  MKI_TRY(mki_import("desc", desc, &c->desc, sizeof c->desc));
  MKI_TRY(mki_check_reserved("desc", d->reserved, sizeof d->reserved));
  MKI_CLEAR_ABSENT(mk_attention_decode_desc, &c->desc, split_out, split_lse);
  MKI_REQUIRE(d->attention, "attention is NULL");
  MKI_REQUIRE(d->max_seqlen_q >= 0, "max_seqlen_q is %d; it must not be negative", d->max_seqlen_q);
  MKI_REQUIRE(d->split_size >= 0, "split_size is %d; it must not be negative", d->split_size);
  MKI_TRY(mki_attention_inputs_with_qv(d->attention, &c->attention));
  MKI_TRY(mki_attention_outputs(&c->attention));
  MKI_TRY(mki_decode_supported(&c->attention));

  const int64_t promised = d->max_seqlen_q ? d->max_seqlen_q : DEFAULT_MAX_QUERIES;
  const int64_t queries = c->attention.desc.q.rank == 3 ? mki_min(promised, p->queries.rows) : p->queries.rows;
  MKI_SUPPORT(queries * p->heads <= 1 << 20, "a sequence may have %lld tokens of %d heads; the limit is 2^20 rows",
              (long long)queries, p->heads);
  c->max_keys = p->top_left ? p->keys.rows : mki_min(p->keys.rows, p->window_left + queries);
  c->params.problem = *p;
  c->params.max_queries = (int32_t)queries;
  c->params.mask_keys = (int32_t)c->attention.desc.mask.shape[3];
  c->params.q_element = c->attention.desc.q.dtype;
  c->params.out_element = c->attention.out.dtype;
  c->params.split_size = (int32_t)mki_min(d->split_size, MK_MAX_ROWS);
  c->params.max_splits = d->split_size ? (int32_t)mki_max(mki_ceil_div(c->max_keys, d->split_size), 1) : 0;
  return MK_OK;
}

/* Sends the results to split_out and split_lse if they are to stay unmerged. */
static inline mk_status mki_decode_outputs(mki_decode *c) {
  const mk_attention_decode_desc *d = &c->desc;
  const mki_attention *a = &c->attention;
  mk_tensor *outputs = c->plan.outputs;
  c->plan.output_count = 2;
  outputs[0] = a->out;
  outputs[1] = a->lse;
  MKI_REQUIRE(d->unmerged || !(d->split_out.rank || d->split_lse.rank), "split_out and split_lse need unmerged");
  if (!d->unmerged) return MK_OK;
  MKI_REQUIRE(d->split_size, "unmerged needs a split_size");
  MKI_REQUIRE(!mki_present(&a->desc.out) && !mki_present(&a->desc.lse),
              "with unmerged, out and lse must be absent; the results go to split_out and split_lse");
  outputs[0] = mki_stack_of(&a->out, mki_present(&d->split_out) ? d->split_out.dtype : MK_F32, c->params.max_splits);
  outputs[1] = mki_stack_of(&a->lse, MK_F32, c->params.max_splits);
  MKI_TRY(mki_check_state("split_out", &d->split_out, outputs[0], "split_lse", &d->split_lse, outputs[1]));
  MKI_TRY(mki_check_writable("split_out", &d->split_out));
  MKI_TRY(mki_check_writable("split_lse", &d->split_lse));
  const mk_state_stack splits = mki_states_in(&d->split_out, &d->split_lse, true);
  c->params.unmerged = true;
  c->params.problem.out = splits.out;
  c->params.problem.lse = splits.lse;
  c->params.out_split_stride = splits.out_stride;
  c->params.lse_split_stride = splits.lse_stride;
  c->params.out_element = splits.element;
  return MK_OK;
}

/* `split_rows` counts each split's rows: one for each token and head. */
static inline void mki_decode_reserve_splits(mki_decode *c, int64_t jobs, int64_t split_rows) {
  c->jobs_offset = mki_reserve(&c->plan, jobs * (int64_t)sizeof(mk_split_job));
  c->stats_offset = mki_reserve(&c->plan, split_rows * 2 * (int64_t)sizeof(float));
  c->out_offset = mki_reserve(&c->plan, split_rows * c->params.problem.v_head_dim * (int64_t)sizeof(float));
}

/* Reserves room for the splits, and shapes the kernel that merges them. */
static inline mk_status mki_decode_combination(mki_decode *c) {
  enum { FIXED_SHARERS = 4, MOST_SHARERS = 16, THREADS_PER_SM = 256 };
  mk_attention_decode_params *params = &c->params;
  const mk_attention_problem *p = &params->problem;
  mk_plan helper_plan = mk_plan_init();
  MKI_TRY(mki_decode_helper(&c->device, "decode_combine", &helper_plan, &c->combine_row));
  params->jobs_by_worker = !params->split_size && params->workers < p->batch;
  const int64_t jobs = params->jobs_by_worker ? params->workers : p->batch;
  const int64_t slots = params->split_size ? (int64_t)p->batch * params->max_splits : 2 * (int64_t)params->workers;
  const int64_t rows = (int64_t)params->max_queries * p->heads, items = rows * p->v_head_dim / 4;
  MKI_SUPPORT((double)slots * (double)items < 0x1p33, "the splits would need over 128 GiB; split_size is %d",
              params->split_size);
  mki_decode_reserve_splits(c, jobs, slots * rows);

  /* Sharing shortens the wait while threads are idle. It also sets the order of the sums, so fixed splits fix it. */
  params->sharers = params->split_size ? FIXED_SHARERS : 1;
  while (!params->split_size && params->sharers < MOST_SHARERS && 4 * params->sharers < params->workers &&
         2 * jobs * items * params->sharers <= (int64_t)c->device.sm_count * THREADS_PER_SM)
    params->sharers *= 2;
  params->blocks_per_job = (int32_t)mki_ceil_div(items * params->sharers, c->combine_row->info.threads);
  c->combine_blocks = jobs * params->blocks_per_job;
  return MK_OK;
}

/* A second block on an SM streams while the first is between sequences or short of arithmetic. Where neither happens,
 * it only doubles the splits. */
static inline bool mki_decode_goes_alone(const mki_decode *c, int64_t worker_size) {
  const mk_attention_desc *d = &c->attention.desc;
  const mk_attention_problem *p = &c->params.problem;
  const int64_t workers = c->device.sm_count / worker_size;
  const bool pages_are_slow = mki_present(&d->page_table) && p->pages.page_size < 16;
  const bool is_light = mki_is_half(d->k.dtype) && !d->v_format && c->params.max_queries * p->group <= 16 &&
                        (c->frugal || !pages_are_slow);
  const bool fills_the_gpu = 10 * workers * worker_size >= 9 * (int64_t)c->device.sm_count;
  return is_light && fills_the_gpu && p->batch <= workers && !c->params.split_size &&
         c->row->info.family == MK_FAMILY_MMA;
}

static inline int64_t mki_decode_blocks_per_sm(const mki_decode *c) {
  enum { RESERVED_PER_BLOCK = 1024 };
  const int64_t fitting = c->device.shared_bytes_per_sm / (c->row->info.shared_bytes + RESERVED_PER_BLOCK);
  return mki_max(mki_min(c->row->blocks_per_sm, fitting), 1);
}

/* As many workers as run at once, unless even full caches could not occupy them. */
static inline mk_status mki_decode_workers(mki_decode *c) {
  enum { GAP_ALONE = 3 };
  const mki_attention_decode_traits *traits = (const mki_attention_decode_traits *)c->row->traits;
  mk_attention_decode_params *params = &c->params;
  const mk_attention_problem *p = &params->problem;
  if (p->batch == 0 || params->max_queries == 0) return MK_OK;
  params->row_tiles = (int32_t)mki_ceil_div((int64_t)params->max_queries * p->group, traits->tile_m);
  const int64_t sharing = mki_decode_blocks_per_sm(c);
  const int64_t worker_size = (int64_t)p->kv_heads * params->row_tiles;
  c->alone = sharing > 1 && mki_decode_goes_alone(c, worker_size);
  const int64_t resident = c->device.sm_count * (c->alone ? 1 : sharing);
  const int64_t units = params->split_size ? params->max_splits : mki_max(mki_ceil_div(c->max_keys, traits->tile_n), 1);
  params->workers = (int32_t)mki_min(mki_max(resident / worker_size, 1), p->batch * units);
  /* A gap below the number of workers lets ranges end with the sequences, where those are equal. */
  params->gap = params->split_size ? 0 : c->alone ? (int32_t)mki_min(GAP_ALONE, params->workers - 1) : 1;
  MKI_SUPPORT(p->batch * (units + params->gap) < 1 << 30,
              "%d sequences of up to %lld keys are too many to deal out in one call", p->batch, (long long)c->max_keys);
  params->unit_keys = params->split_size ? params->split_size : traits->tile_n;
  params->by_workers = mki_divisor(params->workers);
  params->by_unit_keys = mki_divisor(params->unit_keys);
  c->blocks = params->workers * worker_size;
  const bool may_split = units > 1 && (params->split_size || params->workers > 1);
  return may_split && !params->unmerged ? mki_decode_combination(c) : MK_OK;
}

static inline mki_request mki_decode_request(const mki_decode *c) {
  const mki_attention *a = &c->attention;
  const mki_request request = {"attention_decode", "attention_decode", a->desc.family, a->desc.kernel, a,
                               mki_decode_cost,    mki_decode_describe};
  return request;
}

/* Fixed splits only grow with the call. Otherwise fewer tokens make more workers, each with two splits, but all the
 * workers together have no more rows than the resident blocks' tiles, or than they would with a tile of keys each. */
static inline mk_status mki_decode_reserve_most(const mki_row *row, const void *largest, mk_plan *plan) {
  const mki_attention_decode_traits *traits = (const mki_attention_decode_traits *)row->traits;
  mki_decode c = *(const mki_decode *)largest;
  const mk_attention_problem *p = &c.params.problem;
  c.row = row;
  c.plan = *plan;
  if (c.params.split_size) {
    MKI_TRY(mki_decode_workers(&c));
  } else {
    const int64_t queries = c.params.max_queries, resident = c.device.sm_count * mki_decode_blocks_per_sm(&c);
    const int64_t workers = mki_min(resident, p->batch * mki_ceil_div(c.max_keys, traits->tile_n));
    const int64_t rows = mki_min(resident * mki_min(traits->tile_m, queries * p->group), workers * queries * p->heads);
    mki_decode_reserve_splits(&c, mki_min(workers, p->batch), 2 * rows);
  }
  *plan = c.plan;
  return MK_OK;
}

static inline mk_status mki_decode_prepare(const mk_device *device, const mk_attention_decode_desc *desc, bool frugal,
                                           mki_decode *c) {
  MKI_TRY(mki_decode_inputs(desc, c));
  MKI_TRY(mki_import_device(device, &c->device));
  c->frugal = frugal;
  c->plan = mk_plan_init();
  MKI_TRY(mki_decode_outputs(c));
  if (mki_needs_forward(&c->attention.desc)) {
    MKI_SUPPORT(!c->desc.split_size, "split_size does not go with %s", mki_needs_forward(&c->attention.desc));
    return MK_OK;
  }
  const mki_request request = mki_decode_request(c);
  MKI_TRY(mki_select(&c->device, &request, &c->plan, &c->row));
  return mki_decode_workers(c);
}

/* Planning and launching the indexer. Lists are made a slab of queries at a time: its scores, then their selection. */
#pragma once

#include "check.h"

#define MKI_INDEXER_SLAB_BYTES ((int64_t)128 << 20)
#define MKI_INDEXER_MOST_SLABS (1 << 16)

typedef struct mki_indexer_traits {
  mk_dtype dtype;
  int32_t heads;
  int32_t tile_m; /* queries */
  int32_t tile_n; /* keys in a step */
} mki_indexer_traits;

typedef struct mki_indexer_launch {
  mki_indexer indexer;
  const mki_row *row, *select;
  int64_t tile_queries, tiles_per_sequence, tiles;
  int64_t slab_tiles, slab_stride; /* the stride counts scores */
  mk_plan plan;
} mki_indexer_launch;

static inline double mki_indexer_cost(const mki_row *row, const mk_device *device, const void *call) {
  const mki_indexer_traits *traits = (const mki_indexer_traits *)row->traits;
  const mki_indexer *x = (const mki_indexer *)call;
  (void)device;
  if (traits->dtype != x->desc.q.dtype || traits->heads < x->heads) return MKI_NO_FIT;
  return traits->heads * (row->info.family == MK_FAMILY_MMA ? 3 : 1);
}

static inline double mki_indexer_select_cost(const mki_row *row, const mk_device *device, const void *call) {
  (void)row, (void)device, (void)call;
  return 1;
}

static inline void mki_indexer_describe(const void *call, char *text, size_t size) {
  const mki_indexer *x = (const mki_indexer *)call;
  int heads = 16;
  while (heads < x->heads) heads *= 2;
  (void)snprintf(text, size, "dtype = \"%s\", heads = %d", mk_dtype_name(x->desc.q.dtype), heads);
}

/* A slab holds whole tiles, and at least one. */
static inline mk_status mki_indexer_plan_slab(mki_indexer_launch *l) {
  const mki_indexer *x = &l->indexer;
  l->slab_stride = mki_round_up(mki_max(x->keys, 1), MK_INDEXER_RUN);
  const int64_t query_bytes = l->slab_stride * (int64_t)sizeof(float);
  const int64_t asked = x->desc.slab_bytes ? x->desc.slab_bytes : MKI_INDEXER_SLAB_BYTES;
  const int64_t in_tile = mki_max(mki_min(l->tile_queries, x->queries), 1), all = x->sequences * x->queries;
  const int64_t most_bytes = mki_max(asked - asked % MKI_WORKSPACE_ALIGNMENT, in_tile * query_bytes);
  const int64_t slabs =
      all * query_bytes <= most_bytes ? 1 : mki_ceil_div(l->tiles, most_bytes / query_bytes / in_tile);
  MKI_SUPPORT(slabs <= MKI_INDEXER_MOST_SLABS, "slab_bytes would make %lld slabs; there may be at most 2^16",
              (long long)slabs);
  l->slab_tiles = mki_ceil_div(l->tiles, slabs);
  mki_reserve(&l->plan, mki_min(all * query_bytes, most_bytes));
  return MK_OK;
}

static inline mk_status mki_indexer_prepare(const mk_device *their_device, const mk_indexer_desc *desc,
                                            mki_indexer_launch *l) {
  const mki_indexer *x = &l->indexer;
  const mk_indexer_desc *d = &x->desc;
  mk_device device;
  l->plan = mk_plan_init();
  MKI_TRY(mki_import_device(their_device, &device));
  MKI_TRY(mki_indexer_validate(desc, &l->indexer));
  const mki_request scores = {"indexer", "indexer", d->family, d->kernel, x, mki_indexer_cost, mki_indexer_describe};
  const mki_request select = {"indexer", "indexer_select",        MK_FAMILY_ANY,       NULL,
                              x,         mki_indexer_select_cost, mki_indexer_describe};
  MKI_TRY(mki_select(&device, &select, &l->plan, &l->select));
  MKI_TRY(mki_select(&device, &scores, &l->plan, &l->row));
  l->tile_queries = ((const mki_indexer_traits *)l->row->traits)->tile_m;
  l->tiles_per_sequence = mki_ceil_div(x->queries, l->tile_queries);
  l->tiles = x->sequences * l->tiles_per_sequence;
  if (mki_present(&d->scores))
    l->plan.outputs[l->plan.output_count++] = mk_tensor_of(NULL, MK_F32, d->scores.rank, d->scores.shape, NULL);
  if (!mki_present(&d->indices)) return MK_OK;
  l->plan.outputs[l->plan.output_count++] = mk_tensor_of(NULL, MK_I32, d->indices.rank, d->indices.shape, NULL);
  return mki_indexer_plan_slab(l);
}

/* All but where the scores go, and for which tiles. */
static inline mk_indexer_params mki_indexer_params(const mki_indexer_launch *l) {
  const mki_indexer *x = &l->indexer;
  const mk_indexer_desc *d = &x->desc;
  mk_indexer_params p;
  memset(&p, 0, sizeof p);
  p.q = mki_indexer_view(x, &d->q);
  p.weights = mki_indexer_view(x, &d->weights);
  p.k = mki_indexer_view(x, &d->k);
  p.k_scale = mki_indexer_view(x, &d->k_scale);
  if (d->k.dtype == MK_U8 && !mki_is_empty(&d->k)) {
    const mk_view scales = {p.k.data + x->page_size * x->columns, p.k.batch_stride, sizeof(float), 0};
    p.k_scale = scales;
    p.k.row_stride = x->columns;
  }
  p.keys.start = mki_indexer_view(x, &d->start);
  p.keys.end = mki_indexer_view(x, &d->end);
  p.keys.table = (const int32_t *)d->page_table.data;
  p.keys.table_stride = mki_stride(&d->page_table, 0) / (int64_t)sizeof(int32_t);
  p.keys.count = (int32_t)x->keys;
  p.keys.pages = (int32_t)x->pages;
  p.keys.page_size = (int32_t)x->page_size;
  p.keys.by_page_size = mki_divisor(mki_max(x->page_size, 1));
  p.queries = (int32_t)x->queries;
  p.heads = (int32_t)x->heads;
  p.row_chunks = (int32_t)(x->columns * (int64_t)mk_dtype_bytes(d->q.dtype) / MKI_DATA_ALIGNMENT);
  p.tiles_per_sequence = (int32_t)l->tiles_per_sequence;
  return p;
}

/* Ranges are on the device and may be uneven, so there are blocks for several waves. */
static inline mk_status mki_indexer_score(mk_context *context, const mki_indexer_launch *l, mk_indexer_params *p,
                                          mk_stream stream) {
  enum { WAVES = 8, FEWEST_KEYS = 512 };
  const int64_t wanted = (int64_t)WAVES * context->device.sm_count * l->row->blocks_per_sm;
  p->splits = (int32_t)mki_max(mki_min(wanted / p->tiles, p->width / FEWEST_KEYS), 1);
  return mki_launch(context, l->row, p, (int64_t)p->tiles * p->splits, 1, stream);
}

static inline mk_status mki_indexer_write_scores(mk_context *context, const mki_indexer_launch *l, mk_stream stream) {
  const mki_indexer *x = &l->indexer;
  mk_indexer_params p = mki_indexer_params(l);
  if (!mki_present(&x->desc.scores) || mki_is_empty(&x->desc.scores)) return MK_OK;
  p.scores = mki_indexer_view(x, &x->desc.scores);
  p.width = (int32_t)x->desc.scores.shape[x->query_axes];
  p.fills = true;
  p.tiles = (int32_t)l->tiles;
  return mki_indexer_score(context, l, &p, stream);
}

/* Counting through all sequences. */
static inline int64_t mki_indexer_first_query(const mki_indexer_launch *l, int64_t tile) {
  return tile / l->tiles_per_sequence * l->indexer.queries + tile % l->tiles_per_sequence * l->tile_queries;
}

static inline mk_status mki_indexer_write_lists(mk_context *context, const mki_indexer_launch *l, void *workspace,
                                                mk_stream stream) {
  const mki_indexer *x = &l->indexer;
  const mk_tensor *indices = &x->desc.indices;
  if (!mki_present(indices) || mki_is_empty(indices)) return MK_OK;
  const int64_t query_bytes = l->slab_stride * (int64_t)sizeof(float);
  const mk_view slab = {(char *)workspace, x->queries * query_bytes, query_bytes, 0};
  mk_indexer_params p = mki_indexer_params(l);
  mk_indexer_select_params select = {(const float *)workspace,
                                     mki_indexer_view(x, indices),
                                     p.keys,
                                     (int32_t)l->slab_stride,
                                     0,
                                     p.queries,
                                     (int32_t)indices->shape[x->query_axes],
                                     x->desc.physical};
  p.scores = slab;
  p.width = p.keys.count;
  for (int64_t tile = 0; tile < l->tiles; tile += l->slab_tiles) {
    const int64_t end = mki_min(tile + l->slab_tiles, l->tiles), first_query = mki_indexer_first_query(l, tile);
    p.first_tile = (int32_t)tile;
    p.tiles = (int32_t)(end - tile);
    p.scores_origin = first_query * query_bytes;
    select.first_query = (int32_t)first_query;
    MKI_TRY(mki_indexer_score(context, l, &p, stream));
    MKI_TRY(mki_launch(context, l->select, &select, mki_indexer_first_query(l, end) - first_query, 1, stream));
  }
  return MK_OK;
}

MK_API mk_status mk_indexer_plan(const mk_device *device, const mk_indexer_desc *desc, mk_plan *plan) {
  mki_indexer_launch launch;
  return mki_export_plan(mki_indexer_prepare(device, desc, &launch), &launch.plan, plan);
}

MK_API mk_status mk_indexer(mk_context *context, const mk_indexer_desc *desc, void *workspace, size_t workspace_bytes,
                            mk_stream stream) {
  mki_indexer_launch launch;
  bool pushed = false;
  MKI_REQUIRE(context, "context is NULL");
  MKI_TRY(mki_indexer_prepare(&context->device, desc, &launch));
  MKI_TRY(mki_indexer_check_data(&launch.indexer.desc));
  MKI_TRY(mki_check_workspace(&launch.plan, workspace, workspace_bytes));
  MKI_TRY(mki_enter(context, &pushed));
  const mk_status status = mki_indexer_write_scores(context, &launch, stream);
  return mki_leave(context, pushed,
                   status == MK_OK ? mki_indexer_write_lists(context, &launch, workspace, stream) : status);
}

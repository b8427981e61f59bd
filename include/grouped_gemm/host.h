/* Planning and launching grouped_gemm. */
#pragma once

#include "../core/tensor_map.h"
#include "check.h"
#include "round.h"

#define MKI_THIN_TILE_M 8 /* of the kernel whose operands go straight to registers, in whole chunks */

typedef struct mki_grouped_gemm_traits {
  mk_dtype dtype;
  mk_gemm_form form;
  int32_t fast_accum;
  int32_t tile_m;
  int32_t tile_n;
  int32_t n; /* 0 unless the manifest fixed it */
  int32_t k;
  int32_t speed; /* in TFLOP/s over whole tiles; only the ratios between kernels matter */
  mk_format format;
  int32_t f32_out;
} mki_grouped_gemm_traits;

typedef struct mki_gemm_launch {
  mki_gemm gemm;
  const mki_row *row, *round;
  mk_gemm_schedule schedule;
  int64_t blocks; /* 0 if there is nothing to do */
  mk_plan plan;
} mki_gemm_launch;

/* The host cannot see the groups, so it plans for equal ones: this many, with this many rows of out each. */
static inline int64_t mki_gemm_busy_groups(const mki_gemm *g) {
  return mki_max(g->kernel_form == MK_GEMM_DW ? g->problem.group_count : mki_min(g->problem.group_count, g->m), 1);
}

static inline int64_t mki_gemm_typical_rows(const mki_gemm *g) {
  return mki_max(mki_ceil_div(g->problem.rows, g->kernel_form == MK_GEMM_DW ? 1 : mki_gemm_busy_groups(g)), 1);
}

/* The N and K that the kernel's form sees. */
static inline int32_t mki_gemm_kernel_n(const mki_gemm *g) {
  return (int32_t)(g->kernel_form == MK_GEMM_DW ? g->out : g->w).shape[1];
}

static inline int32_t mki_gemm_kernel_k(const mki_gemm *g) {
  return (int32_t)(g->kernel_form == MK_GEMM_DW ? g->out : g->w).shape[2];
}

static inline bool mki_gemm_fits(const mki_row *row, const mki_gemm *g) {
  const mki_grouped_gemm_traits *traits = (const mki_grouped_gemm_traits *)row->traits;
  return traits->dtype == g->x.dtype && traits->form == g->kernel_form && (g->desc.fast_accum || !traits->fast_accum) &&
         traits->format == g->desc.format && traits->f32_out == (g->out.dtype == MK_F32) &&
         (g->problem.aligned || (row->info.family == MK_FAMILY_MMA && traits->tile_m > MKI_THIN_TILE_M)) &&
         (!traits->n || traits->n == mki_gemm_kernel_n(g)) && (!traits->k || traits->k == mki_gemm_kernel_k(g));
}

/* The rows of both operands that a group's tiles load, over speed. Real groups are uneven, so take a large one. */
static inline double mki_gemm_cost(const mki_row *row, const mk_device *device, const void *call) {
  const mki_grouped_gemm_traits *traits = (const mki_grouped_gemm_traits *)row->traits;
  const mki_gemm *g = (const mki_gemm *)call;
  (void)device;
  if (!mki_gemm_fits(row, g)) return MKI_NO_FIT;
  const int64_t rows = mki_gemm_typical_rows(g) * (g->problem.group_count > 1 ? 5 : 1);
  const double fixed_sizes = (traits->n ? 0.99 : 1) * (traits->k ? 0.99 : 1);
  return fixed_sizes * (double)mki_ceil_div(rows, traits->tile_m) * (traits->tile_m + traits->tile_n) / traits->speed;
}

static inline void mki_gemm_describe(const void *call, char *text, size_t size) {
  const mki_gemm *g = (const mki_gemm *)call;
  const bool needs_mma = !g->problem.aligned && g->desc.family != MK_FAMILY_MMA;
  (void)snprintf(text, size, "dtype = \"%s\", form = \"%s\"%s", mk_dtype_name(g->x.dtype),
                 mki_gemm_form_name(g->kernel_form), needs_mma ? ", family = \"mma\"" : "");
  if (mki_present(&g->f32_input)) mki_append(text, size, ", f32_in = true");
  if (g->out.dtype == MK_F32) mki_append(text, size, ", f32_out = true");
  mki_describe_format(g->quantized.format, text, size);
}

/* Shorter tiles than the kernel's tallest can fill the last wave of clusters, or the only one. They cost more
 * energy, and a GPU at its power limit gains little from a full wave, so the gain must be 7% or more. */
static inline int32_t mki_gemm_tile_rows(const mki_gemm *g, int32_t tile_m, int64_t tiles_across, int64_t clusters) {
  const int64_t rows = mki_gemm_typical_rows(g), fewest = mki_ceil_div(rows, tile_m);
  const int64_t shortest = g->kernel_form == MK_GEMM_DW || g->desc.format == MK_FORMAT_FP8_BLOCK ? 64 : 32;
  int64_t best = fewest;
  double best_time = HUGE_VAL;
  for (int64_t tiles = fewest; tiles < fewest + 8 && (tiles == fewest || tiles * shortest <= rows); tiles++) {
    /* A tile's time, in rows: that of its products, or that of loading its x and a fixed amount of w. */
    const double height = (double)rows / (double)tiles, products = height + 16, loads = 0.4 * height + 110;
    const double waves = ceil((double)tiles * (double)tiles_across / (double)clusters);
    const double time = waves * (products > loads ? products : loads);
    if (time < 0.93 * best_time) {
      best = tiles;
      best_time = time;
    }
  }
  return best == fewest ? tile_m : (int32_t)mki_ceil_div(rows, best);
}

/* Completes a schedule whose clusters and column tiles are chosen. A cluster's tile has up to `most_rows`. */
static inline mk_status mki_gemm_fill_waves(const mk_device *device, int32_t most_rows, mki_gemm_launch *l) {
  const mki_gemm *g = &l->gemm;
  const mk_gemm_problem *p = &g->problem;
  const bool uses_tma = l->row->info.family != MK_FAMILY_MMA, dw = g->kernel_form == MK_GEMM_DW;
  const int64_t blocks_per_sm =
      mki_min(l->row->blocks_per_sm, device->shared_bytes_per_sm / (l->row->info.shared_bytes + 1024));
  mk_gemm_schedule *s = &l->schedule;
  const int64_t clusters = device->sm_count * mki_max(blocks_per_sm, 1) / s->cluster_blocks;
  const int64_t tiles_across = mki_gemm_busy_groups(g) * s->column_tiles;
  s->tile_rows = uses_tma ? mki_gemm_tile_rows(g, most_rows, tiles_across, clusters) : most_rows;

  const int64_t row_tiles = dw ? p->group_count * mki_ceil_div(p->rows, s->tile_rows)
                               : p->rows / s->tile_rows + mki_min(mki_max(p->group_count, 1), p->rows);
  const double most_tiles = p->group_count || p->zero_rest ? (double)row_tiles * s->column_tiles : 0;
  MKI_SUPPORT(most_tiles < 0x1p30, "the output has up to %.0f tiles; it must have fewer than 2^30", most_tiles);
  l->blocks = mki_min((int64_t)most_tiles, clusters) * s->cluster_blocks;
  return MK_OK;
}

/* A pair of blocks shares its loads of x. Unless tiles are short, that is worth an idle block now and then. */
static inline mk_status mki_gemm_schedule(const mk_device *device, mki_gemm_launch *l) {
  const mki_grouped_gemm_traits *traits = (const mki_grouped_gemm_traits *)l->row->traits;
  const int64_t column_tiles = mki_ceil_div(l->gemm.problem.columns, traits->tile_n);
  const bool can_multicast = l->row->info.family != MK_FAMILY_MMA && !mki_present(&l->gemm.x_rows);
  const bool pairs = can_multicast && traits->tile_m > 64 && device->sm_count > 1;
  l->schedule.cluster_blocks = pairs && (column_tiles % 2 == 0 || column_tiles > 32) ? 2 : 1;
  l->schedule.column_tiles = (int32_t)mki_ceil_div(column_tiles, l->schedule.cluster_blocks);
  return mki_gemm_fill_waves(device, traits->tile_m, l);
}

static inline mk_status mki_gemm_prepare(const mk_device *their_device, const mk_grouped_gemm_desc *desc,
                                         mki_gemm_launch *l) {
  mki_gemm *g = &l->gemm;
  mk_device device;
  l->plan = mk_plan_init();
  MKI_TRY(mki_import_device(their_device, &device));
  MKI_TRY(mki_gemm_validate(desc, g));
  MKI_SUPPORT(g->problem.aligned || (g->desc.family != MK_FAMILY_WGMMA && g->desc.family != MK_FAMILY_TCGEN05),
              "family is %s, which needs the rows and strides of x, w and y to be multiples of 16 bytes",
              mki_facts_of(g->desc.family)->name);
  MKI_SUPPORT(g->out.dtype != MK_F32 || g->desc.family != MK_FAMILY_TCGEN05, "family is tcgen05, which stores no f32");
  const mki_request request = {"grouped_gemm", "grouped_gemm",   g->desc.family, g->desc.kernel, g,
                               mki_gemm_cost,  mki_gemm_describe};
  l->plan.outputs[l->plan.output_count++] = g->result;
  if (!g->problem.aligned)
    l->plan.data_alignment = mk_dtype_bytes(mki_present(&g->f32_input) ? MK_F32 : g->result.dtype);
  MKI_TRY(mki_select(&device, &request, &l->plan, &l->row));
  if (mki_present(&g->f32_input)) MKI_TRY(mki_round_plan(&device, &request, g, &l->plan, &l->round));
  return mki_gemm_schedule(&device, l);
}

/* Its dimensions are (column, row, group). */
static inline mk_status mki_matrix_map(const mk_context *context, const mk_tensor *tensor, int32_t box_rows,
                                       mk_tensor_map *map) {
  const mk_matrices matrices = mki_matrices_of(tensor);
  const int64_t *shape = &tensor->shape[tensor->rank - 2];
  const size_t element_bytes = (size_t)mki_max((int64_t)mk_dtype_bytes(tensor->dtype), 1);
  const mki_map_layout layout = {
      (uintptr_t)matrices.data,
      element_bytes,
      3,
      {(uint64_t)shape[1], (uint64_t)shape[0], tensor->rank == 3 ? (uint64_t)tensor->shape[0] : 1},
      {(uint64_t)matrices.row_stride, (uint64_t)matrices.group_stride},
      {(uint32_t)(MKI_PANEL_BYTES / element_bytes), (uint32_t)box_rows, 1}};
  return mki_encode_map(context, &layout, map);
}

/* A map whose copies stop at the end of any span of rows, which it takes for a sequence with one head. */
static inline mk_status mki_span_map(const mk_context *context, const mk_tensor *tensor, mk_tensor_map *map) {
  const int32_t row = tensor->rank - 2;
  const mk_tensor sequence = mk_tensor3_strided(tensor->data, tensor->dtype, tensor->shape[row], 1,
                                                tensor->shape[row + 1], tensor->stride[row], 0, 1);
  return mki_sequence_map(context, &sequence, 64, map);
}

static inline mk_status mki_gemm_maps(const mk_context *context, const mki_gemm_launch *l,
                                      mk_grouped_gemm_params *params) {
  const mki_grouped_gemm_traits *traits = (const mki_grouped_gemm_traits *)l->row->traits;
  const mki_gemm *g = &l->gemm;
  /* No map can describe an empty tensor. With no depth every load is out of bounds, so out serves as well as any. */
  mk_tensor stand_in = mk_tensor2(g->out.data, g->x.dtype, 1, MKI_DATA_ALIGNMENT / 2);
  const bool loads = g->problem.depth && g->problem.group_count;
  const mk_tensor *x = loads ? &g->x : &stand_in, *w = loads ? &g->w : &stand_in;
  MKI_TRY(mki_span_map(context, &g->out, &params->out_map));
  if (g->kernel_form == MK_GEMM_DW) {
    MKI_TRY(mki_span_map(context, x, &params->x_maps[0]));
    return mki_span_map(context, w, &params->w_map);
  }
  for (int32_t index = 0; index < MK_X_MAPS; index++)
    MKI_TRY(mki_matrix_map(context, x, (index + 1) * traits->tile_m / (2 * MK_X_MAPS), &params->x_maps[index]));
  return mki_matrix_map(context, w, g->kernel_form == MK_GEMM_DX ? 64 : traits->tile_n, &params->w_map);
}

static inline mk_status mki_gemm_run(mk_context *context, const mki_gemm_launch *l, mk_stream stream) {
  mk_grouped_gemm_params params;
  if (l->blocks == 0) return MK_OK;
  if (l->row->info.family != MK_FAMILY_MMA) MKI_TRY(mki_gemm_maps(context, l, &params));
  params.problem = l->gemm.problem;
  params.schedule = l->schedule;
  return mki_launch(context, l->row, &params, l->blocks, l->schedule.cluster_blocks, stream);
}

MK_API mk_status mk_grouped_gemm_plan(const mk_device *device, const mk_grouped_gemm_desc *desc, mk_plan *plan) {
  mki_gemm_launch launch;
  return mki_export_plan(mki_gemm_prepare(device, desc, &launch), &launch.plan, plan);
}

MK_API mk_status mk_grouped_gemm(mk_context *context, const mk_grouped_gemm_desc *desc, void *workspace,
                                 size_t workspace_bytes, mk_stream stream) {
  mki_gemm_launch launch;
  const mk_grouped_gemm_desc *d = &launch.gemm.desc;
  bool pushed = false;
  MKI_REQUIRE(context, "context is NULL");
  MKI_TRY(mki_gemm_prepare(&context->device, desc, &launch));
  MKI_REQUIRE(mki_present(&d->x) && mki_present(&d->w) && mki_present(&d->y),
              "%s is absent; only a plan can do without it", mki_gemm_output_name(d->form));
  MKI_TRY(mki_gemm_check_data(&launch.gemm));
  MKI_TRY(mki_check_workspace(&launch.plan, workspace, workspace_bytes));
  if (launch.blocks == 0) return MK_OK;
  MKI_TRY(mki_enter(context, &pushed));
  const bool rounds = mki_present(&launch.gemm.f32_input);
  const mk_status status = rounds ? mki_round_run(context, launch.round, &launch.gemm, workspace, stream) : MK_OK;
  return mki_leave(context, pushed, status == MK_OK ? mki_gemm_run(context, &launch, stream) : status);
}

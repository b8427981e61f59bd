/* The steps that a layer and its backward share: the sort, the fused product, plain products and the helper kernels. */
#pragma once

#include "../grouped_gemm/host.h"
#include "desc.h"
#include "params.h"

typedef struct mki_moe_traits {
  mk_dtype dtype;
  int32_t activation;
  int32_t transposed;
  int32_t tile_m;
  int32_t tile_n;
  int32_t speed; /* as in mki_grouped_gemm_traits */
  mk_format format;
  int32_t requantizes; /* its epilogue writes block-scaled e4m3 */
} mki_moe_traits;

typedef struct mki_moe_combine_traits {
  mk_dtype dtype;
} mki_moe_combine_traits;

typedef mki_moe_combine_traits mki_moe_thin_down_traits;

/* What both passes plan. The workspace's tensors have their addresses only in a launch. */
typedef struct mki_moe_pass {
  mki_moe moe;
  mk_device device;
  const char *op;
  mk_family family;
  void *workspace;
  mk_plan plan;

  mki_routing sort;
  mk_tensor choice_rows;
  void *sort_workspace;

  mki_gemm_launch fused;
  bool transposed;
  mk_moe_epilogue epilogue;
  const mki_row *combine;
} mki_moe_pass;

static inline void *mki_moe_reserve(mki_moe_pass *pass, int64_t bytes) {
  const uintptr_t address = (uintptr_t)pass->workspace + mki_reserve(&pass->plan, bytes);
  void *part = NULL;
  if (pass->workspace) memcpy((void *)&part, &address, sizeof part);
  return part;
}

/* One for each row. */
static inline mk_tensor mki_moe_vector(mki_moe_pass *pass, mk_dtype dtype) {
  return mk_tensor1(mki_moe_reserve(pass, pass->moe.rows * (int64_t)mk_dtype_bytes(dtype)), dtype, pass->moe.rows);
}

static inline mk_tensor mki_moe_matrix(mki_moe_pass *pass, int64_t columns) {
  const mki_moe *m = &pass->moe;
  return mk_tensor2(mki_moe_reserve(pass, m->rows * columns * 2), m->desc.x.dtype, m->rows, columns);
}

/* Lays out the sort's results, but chooses no kernel yet: a refusal should ask for the layer's. */
static inline mk_status mki_moe_begin(mki_moe_pass *pass, const mk_device *device, const char *op, mk_family family,
                                      void *workspace) {
  mk_route_desc *sort = &pass->sort.desc;
  MKI_TRY(mki_import_device(device, &pass->device));
  MKI_SUPPORT(family != MK_FAMILY_TCGEN05, "family is tcgen05, in which %s has no kernel", op);
  pass->op = op;
  pass->family = family;
  pass->workspace = workspace;
  *sort = mk_route_desc_init();
  sort->groups = (int32_t)pass->moe.groups;
  sort->experts = pass->moe.desc.experts;
  sort->offsets = mk_tensor1(mki_moe_reserve(pass, pass->moe.groups * 4), MK_I32, pass->moe.groups);
  sort->tokens = mki_moe_vector(pass, MK_I32);
  pass->choice_rows = mki_moe_vector(pass, MK_I32);
  return MK_OK;
}

/* A step's refusal is the pass's, with the manifest entry that it asks for. */
static inline mk_status mki_moe_adopt(mki_moe_pass *pass, mk_status status, const mk_plan *step) {
  if (status == MK_ERROR_NOT_IN_BUNDLE) pass->plan.missing = step->missing;
  return status;
}

static inline mk_status mki_moe_plan_sort(mki_moe_pass *pass) {
  const mk_route_desc desc = pass->sort.desc;
  MKI_TRY(mki_moe_adopt(pass, mki_route_prepare(&pass->device, &desc, false, &pass->sort), &pass->sort.plan));
  pass->sort.params.first_expert = pass->moe.desc.first_expert;
  pass->sort.params.rows = (int32_t *)pass->choice_rows.data;
  pass->sort_workspace = mki_moe_reserve(pass, (int64_t)pass->sort.plan.workspace_bytes);
  return MK_OK;
}

/* A product over the sorted rows. */
static inline mk_grouped_gemm_desc mki_moe_product(const mki_moe_pass *pass, mk_gemm_form form, mk_tensor x,
                                                   mk_tensor w, mk_tensor y) {
  mk_grouped_gemm_desc d = mk_grouped_gemm_desc_init();
  d.family = pass->family;
  d.form = form;
  d.format = pass->moe.desc.format;
  d.x = x;
  d.w = w;
  d.y = y;
  d.offsets = pass->sort.desc.offsets;
  return d;
}

static inline mk_status mki_moe_plan_product(mki_moe_pass *pass, const mk_grouped_gemm_desc *d, mki_gemm_launch *l) {
  return mki_moe_adopt(pass, mki_gemm_prepare(&pass->device, d, l), &l->plan);
}

/* The thin kernels read an expert's weights once for each choice, so choices should seldom coincide. Backward could
 * not use their pre-activations, which are not sorted. */
static inline bool mki_moe_suits_thin(const mki_moe *m) {
  enum { MOST_TOKENS = 4, MOST_NAMED_TOKENS = 1024, EXPERTS_FOR_EACH = 8 };
  const mk_moe_desc *d = &m->desc;
  if (mki_present(&d->pre_activations) || d->w_down.stride[2] != 1) return false;
  if (d->kernel) return m->tokens <= MOST_NAMED_TOKENS;
  return m->tokens <= MOST_TOKENS && (m->tokens - 1) * d->experts.shape[1] * EXPERTS_FOR_EACH <= m->groups;
}

/* The rows of both operands that an expert's tiles load, over speed. Experts are uneven, so take a busy one. */
static inline double mki_moe_cost(const mki_row *row, const mk_device *device, const void *call) {
  const mki_moe_traits *traits = (const mki_moe_traits *)row->traits;
  const mki_moe_pass *pass = (const mki_moe_pass *)call;
  (void)device;
  if (traits->dtype != pass->moe.desc.x.dtype || traits->activation != pass->moe.activation ||
      traits->transposed != pass->transposed || traits->format != pass->moe.desc.format)
    return MKI_NO_FIT;
  if (traits->tile_m == 1) return mki_moe_suits_thin(&pass->moe) ? 0 : MKI_NO_FIT;
  const int64_t tiles = mki_ceil_div(2 * mki_gemm_typical_rows(&pass->fused.gemm), traits->tile_m);
  return (double)tiles * (traits->tile_m + traits->tile_n) / traits->tile_n / traits->speed;
}

static inline void mki_moe_describe(const void *call, char *text, size_t size) {
  const mki_moe_pass *pass = (const mki_moe_pass *)call;
  (void)snprintf(text, size, "dtype = \"%s\", activation = \"%s\"%s", mk_dtype_name(pass->moe.desc.x.dtype),
                 mki_activation_at(pass->moe.activation)->name, pass->transposed ? ", transposed = true" : "");
  mki_describe_format(pass->moe.quantized.format, text, size);
}

/* `product` has no output: the epilogue takes its sums. Pairs of blocks share w where an expert has rows for both. */
static inline mk_status mki_moe_plan_fused(mki_moe_pass *pass, const mk_grouped_gemm_desc *product,
                                           const char *kernel) {
  const mki_request request = {pass->op, pass->op, pass->family, kernel, pass, mki_moe_cost, mki_moe_describe};
  const mk_moe_desc *d = &pass->moe.desc;
  mki_gemm_launch *l = &pass->fused;
  MKI_TRY(mki_gemm_validate(product, &l->gemm));
  pass->transposed = l->gemm.kernel_form != product->form;
  MKI_TRY(mki_select(&pass->device, &request, &pass->plan, &l->row));

  const mki_moe_traits *traits = (const mki_moe_traits *)l->row->traits;
  const bool can_multicast =
      l->row->info.family != MK_FAMILY_MMA && pass->device.sm_count > 1 && !pass->moe.quantized.format->column_bytes;
  l->schedule.cluster_blocks = can_multicast && mki_gemm_typical_rows(&l->gemm) > traits->tile_m ? 2 : 1;
  l->schedule.column_tiles = (int32_t)mki_ceil_div(l->gemm.problem.columns, traits->tile_n);
  memset(&pass->epilogue, 0, sizeof pass->epilogue);
  pass->epilogue.pre_activations = mki_matrices_of(&d->pre_activations);
  pass->epilogue.units = (int32_t)pass->moe.units;
  pass->epilogue.interleaved = d->interleaved;
  pass->epilogue.limit = d->limit;
  pass->epilogue.alpha = d->alpha != 0 ? d->alpha : mki_activation_at(pass->moe.activation)->alpha;
  return mki_gemm_fill_waves(&pass->device, traits->tile_m * l->schedule.cluster_blocks, l);
}

static inline double mki_moe_helper_cost(const mki_row *row, const mk_device *device, const void *call) {
  const mk_dtype dtype = ((const mki_moe_pass *)call)->moe.desc.x.dtype;
  (void)device;
  return ((const mki_moe_combine_traits *)row->traits)->dtype == dtype ? 1 : MKI_NO_FIT;
}

static inline mk_status mki_moe_find_helper(mki_moe_pass *pass, const char *role, const mki_row **row) {
  const mki_request request = {pass->op, role, MK_FAMILY_ANY, NULL, pass, mki_moe_helper_cost, mki_moe_describe};
  mk_plan plan = mk_plan_init();
  return mki_moe_adopt(pass, mki_select(&pass->device, &request, &plan, row), &plan);
}

/* Sorts the choices, and runs the fused product on them. */
static inline mk_status mki_moe_run_fused(mk_context *context, mki_moe_pass *pass, mk_stream stream) {
  const mki_gemm_launch *l = &pass->fused;
  mk_moe_params params;
  MKI_TRY(mki_route_run(context, &pass->sort, pass->sort_workspace, stream));
  if (l->blocks == 0) return MK_OK;
  if (l->row->info.family != MK_FAMILY_MMA) MKI_TRY(mki_matrix_map(context, &l->gemm.w, 64, &params.gemm.w_map));
  params.gemm.problem = l->gemm.problem;
  params.gemm.schedule = l->schedule;
  params.epilogue = pass->epilogue;
  return mki_launch(context, l->row, &params, l->blocks, l->schedule.cluster_blocks, stream);
}

/* Sums each token's rows of `in` into `out`. The weights may be NULL. */
static inline mk_status mki_moe_combine(mk_context *context, const mki_moe_pass *pass, const mk_tensor *in,
                                        const void *weights, const mk_tensor *out, mk_stream stream) {
  mk_moe_combine_params params = {
      mki_matrices_of(in),         mki_matrices_of(out),      (const int32_t *)pass->choice_rows.data,
      (const float *)weights,      (int32_t)pass->moe.tokens, (int32_t)pass->moe.desc.experts.shape[1],
      (int32_t)(out->shape[1] / 8)};
  const int64_t blocks = mki_ceil_div(pass->moe.tokens * params.row_chunks, pass->combine->info.threads);
  return blocks ? mki_launch(context, pass->combine, &params, blocks, 1, stream) : MK_OK;
}

/* Validating a grouped GEMM's descriptor, and putting its three forms in the one shape that kernels know. */
#pragma once

#include "../core/dispatch.h"
#include "api.h"
#include "params.h"
#include "quantized.h"

#define MKI_MAX_GEMM_SIZE (1 << 30) /* leaves room to round any size up to whole tiles */

typedef struct mki_gemm {
  mk_grouped_gemm_desc desc;
  int64_t m, n, k;
  mk_tensor result;                   /* contiguous, with no data */
  mk_tensor x, w, out;                /* as in mk_gemm_problem, each with a last stride of 1 */
  mk_tensor x_rows, w_rows, out_rows; /* the index arrays that lead into those three */
  mk_gemm_form kernel_form;           /* a w that is stored as [G, K, N] trades forward for dx, and dx for forward */
  mk_tensor f32_input;                /* if present, x is its rounded copy in the workspace */
  mki_quantized quantized;
  mk_gemm_problem problem;
} mki_gemm;

MK_API mk_grouped_gemm_desc mk_grouped_gemm_desc_init(void) {
  mk_grouped_gemm_desc desc;
  memset(&desc, 0, sizeof desc);
  desc.size = sizeof desc;
  return desc;
}

static inline const char *mki_gemm_form_name(mk_gemm_form form) {
  return form == MK_GEMM_FORWARD ? "forward" : form == MK_GEMM_DX ? "dx" : "dw";
}

static inline const char *mki_gemm_output_name(mk_gemm_form form) {
  return form == MK_GEMM_FORWARD ? "y" : form == MK_GEMM_DX ? "x" : "w";
}

/* An optional, contiguous vector. A negative length is any length. */
static inline mk_status mki_check_gemm_vector(const char *name, const mk_tensor *tensor, mk_dtype dtype, int64_t length,
                                              const char *meaning) {
  MKI_TRY(mki_check_optional(name, tensor, MKI_DTYPE(dtype), 1, 1));
  if (mki_present(tensor) && length >= 0) MKI_TRY(mki_check_size(name, tensor, 0, length, meaning));
  return mki_check_unit_stride(name, tensor);
}

/* An optional number for each row of w. */
static inline mk_status mki_check_gemm_columns(const char *name, const mk_tensor *tensor, uint32_t dtypes,
                                               const mk_tensor *w) {
  MKI_TRY(mki_check_optional(name, tensor, dtypes, 2, 2));
  if (!mki_present(tensor)) return MK_OK;
  MKI_TRY(mki_check_size(name, tensor, 0, w->shape[0], "the number of groups"));
  MKI_TRY(mki_check_size(name, tensor, 1, w->shape[1], "N"));
  return mki_check_unit_stride(name, tensor);
}

/* That of the products' operands. */
static inline mk_dtype mki_gemm_dtype(const mk_grouped_gemm_desc *d) {
  const bool w_decides = d->form == MK_GEMM_DX || (d->form == MK_GEMM_FORWARD && d->x.dtype == MK_F32);
  return w_decides ? d->w.dtype : d->x.dtype;
}

/* That of the output, unless it is f32. */
static inline mk_dtype mki_gemm_narrow_dtype(const mk_grouped_gemm_desc *d) {
  return mki_gemm_dtype(d) == MK_E4M3 ? MK_BF16 : mki_gemm_dtype(d);
}

static inline mk_status mki_check_gemm_operand(const mk_grouped_gemm_desc *d, const char *name, const mk_tensor *tensor,
                                               int32_t rank, mk_gemm_form written_by) {
  const uint32_t f32 = d->format == MK_FORMAT_PLAIN ? MKI_DTYPE(MK_F32) : 0;
  const bool can_round = rank == 2 && d->form != MK_GEMM_DW && mki_gemm_dtype(d) != MK_E4M3;
  if (d->form == written_by)
    return mki_check_optional(name, tensor, MKI_DTYPE(mki_gemm_narrow_dtype(d)) | f32, rank, rank);
  return mki_check_tensor(name, tensor, MKI_DTYPE(mki_gemm_dtype(d)) | (can_round ? f32 : 0), rank, rank);
}

static inline mk_status mki_gemm_check_dtypes(const mk_grouped_gemm_desc *d) {
  const bool rounds_x = d->form == MK_GEMM_FORWARD && d->x.dtype == MK_F32 && d->w.dtype != MK_F32;
  const bool w_decides = d->form == MK_GEMM_DX || rounds_x;
  MKI_TRY(mki_check_tensor(w_decides ? "w" : "x", w_decides ? &d->w : &d->x, MKI_HALVES | MKI_DTYPE(MK_E4M3), 2, 3));
  MKI_SUPPORT(d->form == MK_GEMM_FORWARD || mki_gemm_dtype(d) != MK_E4M3,
              "form is %s, which takes bf16 or f16, not e4m3", mki_gemm_form_name(d->form));
  MKI_TRY(mki_check_gemm_operand(d, "x", &d->x, 2, MK_GEMM_DX));
  MKI_TRY(mki_check_gemm_operand(d, "w", &d->w, 3, MK_GEMM_DW));
  return mki_check_gemm_operand(d, "y", &d->y, 2, MK_GEMM_FORWARD);
}

/* Finds M, N, K and G from the inputs alone. */
static inline mk_status mki_gemm_find_sizes(mki_gemm *g) {
  const mk_grouped_gemm_desc *d = &g->desc;
  const bool dx = d->form == MK_GEMM_DX, dw = d->form == MK_GEMM_DW;
  const mk_tensor *groups = mki_present(&d->sizes) ? &d->sizes : &d->offsets;
  const bool y_gives_m = dx || (dw && !mki_present(&d->x_rows) && mki_present(&d->y_rows));
  const mk_tensor *input = y_gives_m ? &d->y : &d->x, *input_rows = y_gives_m ? &d->y_rows : &d->x_rows;
  const int64_t group_count = dw ? -1 : d->w.shape[0];
  g->m = mki_present(input_rows) ? input_rows->shape[0] : input->shape[0];
  g->n = dw ? d->y.shape[1] : d->w.shape[1];
  g->k = dw ? d->x.shape[1] : d->w.shape[2];
  MKI_TRY(mki_check_gemm_vector("sizes", &d->sizes, MK_I32, group_count, "the first size of w"));
  MKI_TRY(mki_check_gemm_vector("offsets", &d->offsets, MK_I32, group_count, "the first size of w"));
  MKI_REQUIRE(!mki_present(&d->sizes) || !mki_present(&d->offsets), "sizes and offsets are both given; give one");
  MKI_REQUIRE(mki_present(groups) || !mki_present(&d->w) || d->w.shape[0] == 1,
              "w has %lld groups, so sizes or offsets must be given", (long long)d->w.shape[0]);
  MKI_TRY(mki_check_gemm_vector("x_rows", &d->x_rows, MK_I32, y_gives_m ? g->m : -1, "M"));
  MKI_TRY(mki_check_gemm_vector("y_rows", &d->y_rows, MK_I32, y_gives_m ? -1 : g->m, "M"));
  g->problem.groups = (const int32_t *)groups->data;
  g->problem.group_count = mki_present(groups) ? (int32_t)groups->shape[0] : 1;
  g->problem.groups_are_ends = groups == &d->offsets;
  MKI_SUPPORT(mki_max(mki_max(g->m, g->n), mki_max(g->k, g->problem.group_count)) <= MKI_MAX_GEMM_SIZE,
              "M, N, K and G are %lld, %lld, %lld and %d; each may be at most 2^30", (long long)g->m, (long long)g->n,
              (long long)g->k, g->problem.group_count);
  return MK_OK;
}

/* x or y, with the index array that leads into it. */
static inline mk_status mki_gemm_check_side(const char *name, const mk_tensor *tensor, const mk_tensor *indices,
                                            int64_t m, int64_t width) {
  MKI_REQUIRE(mki_present(tensor) || !mki_present(indices), "%s is absent, but %s_rows leads into it", name, name);
  if (!mki_present(tensor)) return MK_OK;
  if (!mki_present(indices)) MKI_TRY(mki_check_size(name, tensor, 0, m, "M"));
  MKI_REQUIRE(tensor->shape[0] > 0 || m == 0, "%s has no rows for %s_rows to name", name, name);
  MKI_TRY(mki_check_size(name, tensor, 1, width, *name == 'x' ? "K" : "N"));
  return mki_check_unit_stride(name, tensor);
}

static inline mk_status mki_gemm_check_options(const mki_gemm *g) {
  const mk_grouped_gemm_desc *d = &g->desc;
  MKI_REQUIRE(d->x.dtype == MK_E4M3 || (!mki_present(&d->x_scale) && !mki_present(&d->w_scale)),
              "x_scale and w_scale go with e4m3 inputs only");
  MKI_REQUIRE(d->form == MK_GEMM_FORWARD || !mki_present(&d->bias), "form is %s, which takes no bias",
              mki_gemm_form_name(d->form));
  MKI_REQUIRE(!d->zero_rest ||
                  (d->form != MK_GEMM_DW && !d->add && !mki_present(d->form == MK_GEMM_DX ? &d->x_rows : &d->y_rows)),
              "zero_rest is for rows that are stored in order; it does not go with dw, add or a scatter");
  MKI_SUPPORT(d->form != MK_GEMM_DW || !mki_present(&d->token_weights), "form is dw, which takes no token_weights");
  MKI_SUPPORT(!d->reserved[0], "desc sets a reserved field, which this older bundle does not know");
  MKI_TRY(mki_check_gemm_vector("x_scale", &d->x_scale, MK_F32, d->x.shape[0], "the rows of x"));
  MKI_TRY(mki_check_gemm_vector("token_weights", &d->token_weights, MK_F32, g->m, "M"));
  MKI_TRY(d->w_scale.rank == 1 ? mki_check_gemm_vector("w_scale", &d->w_scale, MK_F32, d->w.shape[0], "G")
                               : mki_check_gemm_columns("w_scale", &d->w_scale, MKI_DTYPE(MK_F32), &d->w));
  return mki_check_gemm_columns("bias", &d->bias, MKI_DTYPE(MK_F32) | MKI_DTYPE(mki_gemm_narrow_dtype(d)), &d->w);
}

static inline mk_status mki_gemm_check_capacity(const mki_gemm *g) {
  const mk_grouped_gemm_desc *d = &g->desc;
  if (d->capacity == 0) return MK_OK;
  MKI_REQUIRE(mki_present(&d->sizes), "capacity needs sizes");
  MKI_REQUIRE(d->capacity > 0 && (int64_t)d->capacity * g->problem.group_count == g->m,
              "capacity is %d; %d groups of that many rows must make M, which is %lld", d->capacity,
              g->problem.group_count, (long long)g->m);
  MKI_SUPPORT(!d->zero_rest && !mki_present(&d->x_rows) && !mki_present(&d->y_rows),
              "capacity takes no zero_rest, x_rows or y_rows");
  return MK_OK;
}

/* An absent output is f32 if the input is. */
static inline mk_tensor mki_gemm_result(const mki_gemm *g) {
  const mk_grouped_gemm_desc *d = &g->desc;
  const bool dx = d->form == MK_GEMM_DX, dw = d->form == MK_GEMM_DW;
  const mk_tensor *out = dw ? &d->w : dx ? &d->x : &d->y, *input = dx ? &d->y : &d->x;
  const mk_dtype dtype = (mki_present(out) ? out : input)->dtype == MK_F32 ? MK_F32 : mki_gemm_narrow_dtype(d);
  if (dw) return mk_tensor3(NULL, dtype, g->problem.group_count, g->n, g->k);
  return mk_tensor2(NULL, dtype, mki_present(out) ? out->shape[0] : g->m, dx ? g->k : g->n);
}

/* Gives x, w and y their places in the kernel's product. An absent output counts as contiguous. */
static inline mk_status mki_gemm_arrange(mki_gemm *g) {
  const mk_grouped_gemm_desc *d = &g->desc;
  const mk_tensor *x = mki_present(&d->x) ? &d->x : &g->result, *y = mki_present(&d->y) ? &d->y : &g->result;
  mk_tensor w = mki_present(&d->w) ? d->w : g->result;
  const bool flipped = w.shape[2] > 1 && w.stride[2] != 1;
  MKI_SUPPORT(!flipped || w.shape[1] <= 1 || w.stride[1] == 1,
              "w.stride[1] and w.stride[2] are %lld and %lld; one of them must be 1", (long long)w.stride[1],
              (long long)w.stride[2]);
  MKI_SUPPORT(!flipped || w.dtype != MK_E4M3, "w.stride[2] is %lld; in e4m3 it must be 1", (long long)w.stride[2]);
  if (flipped) w = mk_tensor3_strided(w.data, w.dtype, w.shape[0], w.shape[2], w.shape[1], w.stride[0], w.stride[2], 1);

  if (d->form == MK_GEMM_DW) {
    g->kernel_form = MK_GEMM_DW;
    g->x = flipped ? *x : *y;
    g->w = flipped ? *y : *x;
    g->out = w;
    g->x_rows = flipped ? d->x_rows : d->y_rows;
    g->w_rows = flipped ? d->y_rows : d->x_rows;
  } else {
    const bool dx = d->form == MK_GEMM_DX;
    g->kernel_form = dx != flipped ? MK_GEMM_DX : MK_GEMM_FORWARD;
    g->x = dx ? *y : *x;
    g->w = w;
    g->out = dx ? *x : *y;
    g->x_rows = dx ? d->y_rows : d->x_rows;
    g->out_rows = dx ? d->x_rows : d->y_rows;
  }
  if (g->x.dtype == MK_F32) {
    g->f32_input = g->x;
    g->x = mk_tensor2(NULL, g->w.dtype, g->x.shape[0], g->x.shape[1]);
  }
  return mki_check_writable(mki_gemm_output_name(d->form), &g->out);
}

static inline bool mki_has_aligned_rows(const mk_tensor *tensor) {
  const mk_matrices matrices = mki_matrices_of(tensor);
  const int64_t row_bytes = tensor->shape[tensor->rank - 1] * (int64_t)mk_dtype_bytes(tensor->dtype);
  return (row_bytes | matrices.row_stride | matrices.group_stride) % MKI_DATA_ALIGNMENT == 0;
}

static inline void mki_gemm_fill_problem(mki_gemm *g) {
  const mk_grouped_gemm_desc *d = &g->desc;
  const bool dw = d->form == MK_GEMM_DW;
  mk_gemm_problem *p = &g->problem;
  p->x = mki_matrices_of(&g->x);
  p->w = mki_matrices_of(&g->w);
  p->out = mki_matrices_of(&g->out);
  p->rows = (int32_t)(dw ? g->out.shape[1] : g->m);
  p->columns = (int32_t)g->out.shape[g->out.rank - 1];
  p->depth = (int32_t)(dw ? g->m : g->x.shape[1]);
  p->aligned = mki_has_aligned_rows(&g->x) && mki_has_aligned_rows(&g->w) && mki_has_aligned_rows(&g->out);
  p->x_rows = (const int32_t *)g->x_rows.data;
  p->w_rows = (const int32_t *)g->w_rows.data;
  p->out_rows = (const int32_t *)g->out_rows.data;
  p->x_scale = (const float *)d->x_scale.data;
  p->row_weights = (const float *)d->token_weights.data;
  p->w_scale = mki_matrices_of(&d->w_scale);
  p->w_scale_is_shared = d->w_scale.rank == 1;
  if (p->w_scale_is_shared) p->w_scale.row_stride = sizeof(float);
  p->bias = mki_matrices_of(&d->bias);
  p->bias_is_f32 = d->bias.dtype == MK_F32;
  p->capacity = d->capacity;
  p->add = d->add;
  p->zero_rest = d->zero_rest;
  mki_gemm_fill_format(&g->quantized, p);
}

static inline mk_status mki_gemm_validate(const mk_grouped_gemm_desc *desc, mki_gemm *g) {
  const mk_grouped_gemm_desc *d = &g->desc;
  memset(g, 0, sizeof *g);
  MKI_TRY(mki_import("desc", desc, &g->desc, sizeof g->desc));
  MKI_CLEAR_ABSENT(mk_grouped_gemm_desc, &g->desc, x, y_rows);
  MKI_REQUIRE((size_t)d->form <= MK_GEMM_DW, "form is %d, which is no mk_gemm_form", (int)d->form);
  MKI_TRY(mki_gemm_take_format(&g->desc, &g->quantized));
  MKI_TRY(mki_gemm_check_dtypes(d));
  MKI_TRY(mki_gemm_find_sizes(g));
  MKI_TRY(mki_gemm_check_side("x", &d->x, &d->x_rows, g->m, g->k));
  MKI_TRY(mki_gemm_check_side("y", &d->y, &d->y_rows, g->m, g->n));
  g->result = mki_gemm_result(g);
  if (d->form == MK_GEMM_DW) MKI_TRY(mki_check_like("w", &d->w, &g->result));
  MKI_TRY(mki_gemm_check_options(g));
  MKI_TRY(mki_gemm_check_capacity(g));
  MKI_TRY(mki_gemm_arrange(g));
  mki_gemm_fill_problem(g);
  return MK_OK;
}

static inline mk_status mki_gemm_check_data(const mki_gemm *g) {
  const mk_grouped_gemm_desc *d = &g->desc;
  const size_t alignment = g->problem.aligned ? MKI_DATA_ALIGNMENT : 0;
  MKI_TRY(mki_check_data("x", &d->x, alignment));
  MKI_TRY(mki_check_data("w", &d->w, alignment));
  MKI_TRY(mki_check_data("y", &d->y, alignment));
  MKI_TRY(mki_check_data("sizes", &d->sizes, 0));
  MKI_TRY(mki_check_data("offsets", &d->offsets, 0));
  MKI_TRY(mki_check_data("x_scale", &d->x_scale, 0));
  MKI_TRY(mki_check_data("w_scale", &d->w_scale, 0));
  MKI_TRY(mki_gemm_check_format_data(&g->quantized));
  MKI_TRY(mki_check_data("bias", &d->bias, 0));
  MKI_TRY(mki_check_data("token_weights", &d->token_weights, 0));
  MKI_TRY(mki_check_data("x_rows", &d->x_rows, 0));
  return mki_check_data("y_rows", &d->y_rows, 0);
}

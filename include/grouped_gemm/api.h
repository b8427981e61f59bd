/* Grouped GEMM for mixture-of-experts layers: y = x w^T, where each run of rows has a matrix of its own. */
#pragma once

#include "../formats/api.h"

/* Which of x, w and y a call writes. In the gradient forms, y holds the gradient of the layer's output. */
typedef enum mk_gemm_form {
  MK_GEMM_FORWARD = 0, /* y = (x w^T + bias) * token_weights */
  MK_GEMM_DX = 1,      /* x = (y w) * token_weights */
  MK_GEMM_DW = 2       /* w = y^T x, over each group's rows; zeros for an empty group */
} mk_gemm_form;

/* M rows, in G consecutive groups. Rows past the last group are neither used nor written.
 * With plain weights, the output may be f32; and so may x in forward or y in dx, which is rounded to a 16-bit w's
 * dtype. The last stride of x and y is 1, as is one of the last two of w. The tuned path needs rows of whole 16 bytes.
 */
typedef struct mk_grouped_gemm_desc {
  uint32_t size;      /* of this struct */
  mk_family family;   /* use only this instruction family */
  const char *kernel; /* use only the kernel of this name */

  mk_tensor x; /* [M, K]; bf16, f16 or e4m3 */
  mk_tensor w; /* [G, N, K], in x's dtype */
  mk_tensor y; /* [M, N], in x's dtype, or bf16 if that is e4m3 */

  /* One of these two; with neither, there is one group of all M rows. */
  mk_tensor sizes;   /* i32 [G]: how many rows each group has */
  mk_tensor offsets; /* i32 [G]: the row at which each group ends */

  mk_tensor x_scale; /* optional; f32, one for each row of x: what the stored e4m3 values are multiplied by */
  mk_tensor w_scale; /* optional; f32 [G, N], or [G] with one for each group: the same for w */

  mk_tensor bias;          /* optional; [G, N], in f32 or y's dtype */
  mk_tensor token_weights; /* optional; f32 [M] */

  /* With these, x or y may have any number of rows. */
  mk_tensor x_rows; /* optional; i32 [M]: row m of the groups is row x_rows[m] of x */
  mk_tensor y_rows; /* optional; the same for y */

  mk_gemm_form form; /* which product to compute */
  bool add;          /* round each result, then add it atomically to what the output holds */
  bool fast_accum;   /* e4m3 sums may stay in the tensor cores, which keep fewer bits than f32 */
  bool zero_rest;    /* clear the rows of y, or in dx of x, that lie past the last group */
  bool reserved[1];  /* must be false */

  /* With MK_FORMAT_FP8_BLOCK, x_scale is f32 [rows of x, ceil(K / 128)], and w_scale [G, ceil(N / 128), ceil(K / 128)],
   * in f32 or as e8m0 in u8; both have any strides. With a packed format, w is what mk_pack_weights made. */
  mk_format format;

  /* If not 0, group g starts at row g * capacity, and uses the first sizes[g] of those rows. M is G * capacity. */
  int32_t capacity;
} mk_grouped_gemm_desc;

/* A descriptor with its size set and all else absent. */
MK_API mk_grouped_gemm_desc mk_grouped_gemm_desc_init(void);

/* Says whether and how mk_grouped_gemm would run. Needs no GPU and no data pointers. The plan has one output, which
 * may be absent if no index array leads into it. */
MK_API mk_status mk_grouped_gemm_plan(const mk_device *device, const mk_grouped_gemm_desc *desc, mk_plan *plan);

/* Puts the product on the stream, in at least the workspace that its plan asks for. */
MK_API mk_status mk_grouped_gemm(mk_context *context, const mk_grouped_gemm_desc *desc, void *workspace,
                                 size_t workspace_bytes, mk_stream stream);

/* For debugging: waits for the stream, reads the index tensors back, and names the first entry that breaks a rule. */
MK_API mk_status mk_grouped_gemm_check(mk_context *context, const mk_grouped_gemm_desc *desc, mk_stream stream);

/* Sorts the choices of T tokens, each of which picks C experts, into G groups; a group keeps the tokens' order.
 * A choice outside 0 to G - 1 is dropped. Entries past the last group are not written. */
typedef struct mk_route_desc {
  uint32_t size;  /* of this struct */
  int32_t groups; /* G */

  mk_tensor experts; /* i32 [T, C], contiguous */
  mk_tensor weights; /* optional; f32 [T, C], contiguous */

  mk_tensor offsets;       /* i32 [G]: the row at which each group ends */
  mk_tensor tokens;        /* optional; i32 [T * C]: each row's token, for x_rows, or for y_rows with add */
  mk_tensor choices;       /* optional; i32 [T * C]: each row's token * C + choice, for y_rows without add */
  mk_tensor token_weights; /* optional; f32 [T * C]: each row's entry of weights */
} mk_route_desc;

/* A descriptor with its size set and all else absent. */
MK_API mk_route_desc mk_route_desc_init(void);

/* Says whether and how mk_route would run. Needs no GPU and no data pointers. The plan's outputs, which may be absent
 * here, are offsets, tokens, choices and token_weights. */
MK_API mk_status mk_route_plan(const mk_device *device, const mk_route_desc *desc, mk_plan *plan);

/* Puts the sort on the stream, in at least the workspace that its plan asks for. */
MK_API mk_status mk_route(mk_context *context, const mk_route_desc *desc, void *workspace, size_t workspace_bytes,
                          mk_stream stream);

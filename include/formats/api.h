/* Quantised weights: their formats, packing them at load time, and quantising x to go with them. */
#pragma once

#include "../core/api.h"

/* How the weights of a product are quantised. All but the first two are packed, and go with bf16 or f16 x. */
typedef enum mk_format {
  MK_FORMAT_PLAIN = 0,     /* in x's dtype */
  MK_FORMAT_FP8_BLOCK = 1, /* e4m3 as x is, with a scale for each 128 x 128 block; taken as stored */
  MK_FORMAT_FP8 = 2,       /* e4m3, with a scale for each matrix, each row or each 128 x 128 block */
  MK_FORMAT_MXFP4 = 3,     /* e2m1, with an e8m0 scale for every 32 */
  MK_FORMAT_NVFP4 = 4,     /* e2m1, with an e4m3 scale for every 16 */
  MK_FORMAT_INT4 = 5,      /* 0 to 15, with a scale and a zero point for groups of a multiple of 64 */
  MK_FORMAT_INT4_G32 = 6   /* the same for groups of a multiple of 32, in 5 bits a weight rather than 4.5 */
} mk_format;

/* How a checkpoint lays out G matrices [N, K], with B groups along K. */
typedef enum mk_layout {
  /* codes are e4m3 [G, N, K], or u8 [G, N, K / 2] or i32 [G, N, K / 8] with the first in the lowest bits;
   * scales [G, N, B]; zeros i32 [G, N / 8, B]. Transformers, ModelOpt and compressed-tensors store this. */
  MK_LAYOUT_ROWS = 0,
  MK_LAYOUT_GGML = 1,    /* mxfp4: codes u8 [G, N, 17 B], which hold the scales too */
  MK_LAYOUT_GPTQ = 2,    /* int4: codes i32 [G, K / 8, N]; scales [G, B, N]; zeros i32 [G, B, N / 8], each less 1 */
  MK_LAYOUT_GPTQ_V2 = 3, /* the same, with the zeros as they are */
  MK_LAYOUT_AWQ = 4      /* int4: codes i32 [G, K, N / 8]; scales [G, B, N]; zeros i32 [G, B, N / 8] */
} mk_layout;

/* A checkpoint's tensors, and the one tensor that products take in their place. N is a multiple of 16, and K of 8.
 * What is packed serves every GPU and both dtypes of x, but only this version of Moonkiln: pack it at load time. */
typedef struct mk_pack_weights_desc {
  uint32_t size;      /* of this struct */
  mk_format format;   /* one that is packed */
  mk_layout layout;   /* of the three tensors below */
  int32_t group_size; /* for int4: the weights that share a scale; K or more if a whole row does */

  mk_tensor codes;  /* its last stride is 1 */
  mk_tensor scales; /* fp8: f32, bf16, f16 or u8, which is e8m0. mxfp4: u8. nvfp4: e4m3. int4: bf16 or f16 */
  mk_tensor zeros;  /* optional, for int4; 8 if absent */

  /* At most one of these: f32 [G, P], for each of P equal runs of rows, such as a gate's and an up projection's. */
  mk_tensor global_scale;   /* optional; it multiplies the weights, as ModelOpt's weight_scale_2 does */
  mk_tensor global_divisor; /* optional; it divides them, as compressed-tensors' weight_global_scale does */

  mk_tensor packed; /* u8 [G, N, as the plan says]; each matrix is contiguous, and can be sliced no further */
} mk_pack_weights_desc;

/* A descriptor with its size set and all else absent. */
MK_API mk_pack_weights_desc mk_pack_weights_desc_init(void);

/* Says whether and how mk_pack_weights would run. Needs no GPU and no data pointers. The plan's one output, which may
 * be absent here, is packed. */
MK_API mk_status mk_pack_weights_plan(const mk_device *device, const mk_pack_weights_desc *desc, mk_plan *plan);

/* Puts the shuffle on the stream, in at least the workspace that its plan asks for. No code or scale is rounded. */
MK_API mk_status mk_pack_weights(mk_context *context, const mk_pack_weights_desc *desc, void *workspace,
                                 size_t workspace_bytes, mk_stream stream);

/* Quantises x for MK_FORMAT_FP8_BLOCK. Each 128 columns of a row get the scale max(their largest size, 1e-4) / 448, and
 * the codes nearest to x / scale. K is a multiple of 8. */
typedef struct mk_quantize_desc {
  uint32_t size;     /* of this struct */
  bool power_of_two; /* round each scale up to one, as scale_fmt = "ue8m0" asks */
  bool reserved[3];  /* must be false */

  mk_tensor x;      /* [M, K]; bf16, f16 or f32, in rows of whole 16 bytes */
  mk_tensor codes;  /* e4m3 [M, K] */
  mk_tensor scales; /* f32 [M, ceil(K / 128)], with any strides */
} mk_quantize_desc;

/* A descriptor with its size set and all else absent. */
MK_API mk_quantize_desc mk_quantize_desc_init(void);

/* Says whether and how mk_quantize would run. Needs no GPU and no data pointers. The plan's outputs, which may be
 * absent here, are codes and scales. */
MK_API mk_status mk_quantize_plan(const mk_device *device, const mk_quantize_desc *desc, mk_plan *plan);

/* Puts the kernel on the stream, in at least the workspace that its plan asks for. */
MK_API mk_status mk_quantize(mk_context *context, const mk_quantize_desc *desc, void *workspace, size_t workspace_bytes,
                             mk_stream stream);

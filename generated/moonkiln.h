/* Moonkiln 0.1.0: generated GPU kernels behind a C API. Do not edit; regenerate from manifest.lua.
 * Copyright (c) 2026 the Moonkiln authors. SPDX-License-Identifier: MIT
 *
 * CALLING
 * Each operation has a descriptor and a pair of calls. Planning needs no GPU, and says whether the call is supported:
 *
 *   mk_context *mk;
 *   mk_create(&mk, 0);
 *   mk_attention_desc d = mk_attention_desc_init();
 *   d.q = mk_tensor4(q, MK_BF16, batch, seq, heads, 128);   and likewise k, v and out
 *   d.causal = true;
 *   mk_plan plan = mk_plan_init();
 *   mk_attention_forward_plan(mk_device_of(mk), &d, &plan);
 *   if (mk_attention_forward(mk, &d, workspace, plan.workspace_bytes, stream) != MK_OK) puts(mk_last_error());
 *   mk_destroy(mk);
 *
 * In a descriptor, zero means absent. You own all device memory, the workspace included. A launch never allocates
 * any, synchronises or reads device data on the host, so graphs can capture it. Every function below links; a call
 * that has no kernel here gives MK_ERROR_NOT_IN_BUNDLE, and mk_last_error() has the manifest line to add.
 *
 * BUILDING
 * Include this file anywhere, in C99 or C++. In exactly one file, define MOONKILN_IMPLEMENTATION first.
 * Define MOONKILN_STATIC as well to keep the functions private to that file.
 * Compile that file with nvcc, which then compiles the kernels too. For a parallel build, define
 * MOONKILN_SEPARATE_KERNELS there, compile it with any compiler, and compile each kernel with nvcc -x cu.
 * Hopper's kernels need -gencode arch=compute_90a,code=sm_90a, and tcgen05 kernels the same with 100a.
 * To leave kernels out, define MOONKILN_NO_<tag> for every file. The MK_HAS_<tag> macros list the tags.
 *
 * CONTENTS
 * The declarations, then the macros that prune kernels, then the implementation.
 */
#ifndef MOONKILN_INCLUDED
#define MOONKILN_INCLUDED

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#ifdef MOONKILN_VERSION
#error "include a Moonkiln bundle that has no prefix before any that has one"
#endif

#define MOONKILN_VERSION "0.1.0"
#define MOONKILN_VERSION_NUMBER 1000

/* Tensors, devices, contexts, plans and statuses: what every operation shares. */

#ifndef MK_API
#ifdef MOONKILN_STATIC
#define MK_API static inline
#else
#define MK_API extern
#endif
#endif

#define MK_ABI_VERSION 1 /* what mk_abi_version gives */
#define MK_MAX_RANK 5    /* the most axes that a tensor has */
#define MK_MAX_OUTPUTS 6 /* the most outputs that a plan lists */

/* What a call gives. After any but MK_OK, mk_last_error says why. */
typedef enum mk_status {
  MK_OK = 0,                  /* it was done, or put on its stream */
  MK_ERROR_INVALID = 1,       /* the call contradicts itself or breaks a rule of the API */
  MK_ERROR_UNSUPPORTED = 2,   /* it makes sense, but no manifest gives a kernel for it */
  MK_ERROR_NOT_IN_BUNDLE = 3, /* regenerate with the manifest line in mk_last_error() */
  MK_ERROR_WORKSPACE = 4,     /* less workspace than the plan asks for */
  MK_ERROR_NO_DRIVER = 5,     /* no NVIDIA driver, one that is too old for the kernels, or no GPU */
  MK_ERROR_CUDA = 6           /* the driver reported an error */
} mk_status;

/* The type of a tensor's elements. */
typedef enum mk_dtype {
  MK_NONE = 0, /* of an absent tensor */
  MK_F32 = 1,  /* IEEE single precision */
  MK_F16 = 2,  /* IEEE half precision */
  MK_BF16 = 3, /* bfloat16 */
  MK_E4M3 = 4, /* 8-bit floats up to 448, with no infinities */
  MK_I32 = 5,  /* signed, for indices and lengths */
  MK_U8 = 6,   /* bytes: codes of quantised weights, or e8m0 scales */
  MK_I64 = 7   /* for seeds */
} mk_dtype;

/* The tensor-core instructions that a kernel is built on. */
typedef enum mk_family {
  MK_FAMILY_ANY = 0,    /* in a descriptor: dispatch chooses */
  MK_FAMILY_MMA = 1,    /* mma.sync: every GPU from Ampere on */
  MK_FAMILY_WGMMA = 2,  /* wgmma and TMA: Hopper */
  MK_FAMILY_TCGEN05 = 3 /* tcgen05, tensor memory and TMA: sm_100. These kernels have not run on hardware. */
} mk_family;

/* Device memory and its layout. A tensor with no dtype and no rank, such as a zeroed one, is absent. */
typedef struct mk_tensor {
  void *data;                  /* the first element; a plan never looks at it */
  mk_dtype dtype;              /* of the elements */
  int32_t rank;                /* how many axes it has */
  int64_t shape[MK_MAX_RANK];  /* the size of each axis, outermost first */
  int64_t stride[MK_MAX_RANK]; /* the elements from one entry of each axis to the next */
} mk_tensor;

/* All that planning needs to know about a GPU. It comes from mk_device_of or mk_device_init. */
typedef struct mk_device {
  uint32_t size;                  /* of this struct */
  int32_t compute_capability;     /* 90 for 9.0 */
  int32_t sm_count;               /* the SMs that plans fill: the GPU's, less the context's sm_margin */
  int32_t shared_bytes_per_block; /* the most shared memory that a block may ask for */
  int32_t shared_bytes_per_sm;    /* the shared memory that an SM's blocks divide */
  uint32_t families_left_out;     /* bit (1 << family): this program was not compiled to run that family here */
} mk_device;

/* What a call would do and need. It follows from the device and the descriptor, but for its data pointers. */
typedef struct mk_plan {
  uint32_t size;                     /* of this struct */
  int32_t output_count;              /* the entries of outputs that are in use */
  const char *kernel;                /* the main kernel's name */
  const char *left_out;              /* a better kernel that the compiler's -gencode flags left out, or NULL */
  size_t workspace_bytes;            /* the device memory to give the launch; with 0, the workspace may be NULL */
  size_t workspace_alignment;        /* in bytes, of the workspace */
  size_t data_alignment;             /* in bytes: enough for every tensor's data */
  mk_tensor outputs[MK_MAX_OUTPUTS]; /* contiguous, with no data, in the order that the operation documents */
  /* With MK_ERROR_NOT_IN_BUNDLE: the manifest entry that would serve the call, as the text of a Lua table, or NULL if
   * none would. It lasts as long as mk_last_error() does. */
  const char *missing;
} mk_plan;

/* One kernel of the bundle. */
typedef struct mk_kernel_info {
  const char *name;     /* as a plan gives it and a descriptor's `kernel` takes it */
  const char *op;       /* the operation that it was generated for */
  const char *role;     /* equal to op for a main kernel; otherwise what the helper kernel does */
  const char *arch;     /* the GPU that its tiles were chosen for */
  const char *traits;   /* such as "head_dim=128 dtype=bf16 tile_m=128" */
  mk_family family;     /* its instructions */
  int32_t threads;      /* in a block */
  int32_t shared_bytes; /* for a block */
} mk_kernel_info;

/* How a context plans and launches. All zero is what mk_create uses. */
typedef struct mk_options {
  uint32_t size; /* of this struct */
  /* SMs to leave to other work, such as NCCL's kernels, or that a green context lacks. Plans fill only the rest. */
  int32_t sm_margin;
  bool per_thread_stream;   /* a NULL stream is the calling thread's default stream, not the legacy one */
  bool no_dependent_launch; /* no kernel starts until the one before it has ended */
  bool reserved[6];         /* must be false */
} mk_options;

/* One GPU, and the kernels loaded on it so far. Any number of threads and streams may share it. */
typedef struct mk_context mk_context;

/* A CUstream or cudaStream_t, of any CUDA context on the GPU. NULL is the default stream of the current CUDA context
 * if that is on the GPU, and otherwise of the GPU's primary context. */
typedef void *mk_stream;

/* The MK_ABI_VERSION that the implementation was compiled with. */
MK_API int32_t mk_abi_version(void);

/* Why this thread's last failed call failed: the field, the value and the rule. It lasts until the next one fails. */
MK_API const char *mk_last_error(void);

/* A few words for a status, such as "unsupported". */
MK_API const char *mk_status_name(mk_status status);

/* Opens the driver and the GPU of this ordinal, whose primary context it holds until mk_destroy.
 * On failure *context is NULL. */
MK_API mk_status mk_create(mk_context **context, int32_t device_ordinal);

/* Options with their size set and all else zero. */
MK_API mk_options mk_options_init(void);

/* As mk_create, with options. A GPU may have several contexts, each with its own. */
MK_API mk_status mk_create_with_options(mk_context **context, int32_t device_ordinal, const mk_options *options);

/* Loads the kernel that a plan names, and its helpers; with NULL, every kernel that this GPU can run. Otherwise each is
 * loaded by its first launch, which may then wait for all work on the GPU. They go into the CUDA context that a NULL
 * stream would use. */
MK_API mk_status mk_preload(mk_context *context, const char *kernel);

/* Unloads the kernels, whose launches must have finished, and frees the context. NULL is allowed. */
MK_API void mk_destroy(mk_context *context);

/* The device to plan with for launches in this context. It lasts as long as the context; NULL gives NULL. */
MK_API const mk_device *mk_device_of(const mk_context *context);

/* A typical GPU of this compute capability, for planning where there is none. */
MK_API mk_device mk_device_init(int32_t compute_capability);

/* An empty plan with its size set, for a _plan call to fill. */
MK_API mk_plan mk_plan_init(void);

/* How many kernels this bundle has, helpers included. */
MK_API int32_t mk_kernel_count(void);

/* The kernel at this index, from 0. An index out of range gives NULL. */
MK_API const mk_kernel_info *mk_kernel_at(int32_t index);

/* The size of one element; 0 for MK_NONE or an unknown value. */
MK_API size_t mk_dtype_bytes(mk_dtype dtype);

/* The name that manifests and messages use, such as "bf16". */
MK_API const char *mk_dtype_name(mk_dtype dtype);

/* A contiguous tensor [n0]. */
MK_API mk_tensor mk_tensor1(const void *data, mk_dtype dtype, int64_t n0);

/* A contiguous tensor [n0, n1]. */
MK_API mk_tensor mk_tensor2(const void *data, mk_dtype dtype, int64_t n0, int64_t n1);

/* A contiguous tensor [n0, n1, n2]. */
MK_API mk_tensor mk_tensor3(const void *data, mk_dtype dtype, int64_t n0, int64_t n1, int64_t n2);

/* A contiguous tensor [n0, n1, n2, n3]. */
MK_API mk_tensor mk_tensor4(const void *data, mk_dtype dtype, int64_t n0, int64_t n1, int64_t n2, int64_t n3);

/* A tensor [n0, n1] with strides s0 and s1, in elements. */
MK_API mk_tensor mk_tensor2_strided(const void *data, mk_dtype dtype, int64_t n0, int64_t n1, int64_t s0, int64_t s1);

/* A tensor [n0, n1, n2] with strides s0 to s2, in elements. */
MK_API mk_tensor mk_tensor3_strided(const void *data, mk_dtype dtype, int64_t n0, int64_t n1, int64_t n2, int64_t s0,
                                    int64_t s1, int64_t s2);

/* A tensor [n0, n1, n2, n3] with strides s0 to s3, in elements. */
MK_API mk_tensor mk_tensor4_strided(const void *data, mk_dtype dtype, int64_t n0, int64_t n1, int64_t n2, int64_t n3,
                                    int64_t s0, int64_t s1, int64_t s2, int64_t s3);

/* A tensor of any rank up to MK_MAX_RANK; contiguous if stride is NULL. */
MK_API mk_tensor mk_tensor_of(const void *data, mk_dtype dtype, int32_t rank, const int64_t *shape,
                              const int64_t *stride);

/* The formats of a quantised KV cache. */

/* How a row, the D columns of one token and head, is stored. In any format but the first, the cache is a u8 tensor
 * whose last axis holds the bytes of a row, and D follows from their number. A value is its code times its scale. */
typedef enum mk_cache_format {
  MK_CACHE_PLAIN = 0,      /* in the tensor's dtype */
  MK_CACHE_INT8_TOKEN = 1, /* D + 4 bytes: D signed codes, then an f32 scale */
  MK_CACHE_FP8_TOKEN = 2,  /* D + 4 bytes: D e4m3 codes, then an f32 scale */
  MK_CACHE_FP8_PAGE = 3,   /* D + 4 bytes, but a page holds all its rows' e4m3 codes, and then their f32 scales */
  MK_CACHE_Q8_0 = 4,       /* ggml's: 34 bytes for 32 columns, an f16 scale and then signed codes */
  MK_CACHE_Q4_0 = 5,       /* ggml's: 18 bytes for 32 columns, an f16 scale and then codes from -8, stored from 0 */
  MK_CACHE_MLA_V32 = 6,    /* FlashMLA's 656 bytes for D = 576: 512 e4m3 codes, 4 f32 scales, 64 bf16 values */
  MK_CACHE_MLA_V4 = 7,     /* 584 for D = 512: a page's rows of 448 e4m3 and 64 bf16, then 7 e8m0 + 1 spare for each */
  MK_CACHE_MLA_V41 = 8     /* 528 for D = 512: 512 e4m3 codes, 16 e8m0 scales */
} mk_cache_format;

/* Attention: out = softmax(scale * q k^T) v, over the keys that each query sees. */

/* A value for one of the tensors or scalars that a pattern declares. */
typedef struct mk_pattern_argument {
  const char *name; /* as in the manifest */
  mk_tensor tensor; /* of the declared dtype, with an axis for each index in the expressions, and any strides */
  double scalar;    /* in place of a tensor */
} mk_pattern_argument;

/* B sequences, H query heads, Hk key heads (query head h uses key head h / (H / Hk)), head dims D and Dv.
 * In a sequence of Lq queries and Lk keys, query i stands at position i + Lk - Lq.
 * The last stride of q, k, v and out is 1, and the others are multiples of 16 bytes. */
typedef struct mk_attention_desc {
  uint32_t size;      /* of this struct */
  mk_family family;   /* use only this instruction family */
  const char *kernel; /* use only the kernel of this name */

  mk_tensor q;   /* [B, Sq, H, D], or packed [Tq, H, D] */
  mk_tensor k;   /* [B, Sk, Hk, D], packed [Tk, Hk, D], or paged [pages, page size, Hk, D] */
  mk_tensor v;   /* like k, with Dv. Where D is 512 or more it may be absent, for the first 512 columns of k */
  mk_tensor out; /* like q, with Dv */
  mk_tensor lse; /* optional; f32 [B, H, Sq], or packed [H, Tq]: natural log of the softmax's denominator */

  mk_tensor cu_seqlens_q; /* i32 [B + 1], for a packed q: the row at which each sequence starts */
  mk_tensor cu_seqlens_k; /* the same for k and v */
  mk_tensor seqlens_q;    /* optional; i32 [B]: how many of each sequence's rows are in use */
  mk_tensor seqlens_k;    /* the same for k and v */
  mk_tensor page_table;   /* optional; i32 [B, pages per sequence] */
  mk_tensor batch_idx;    /* optional; i32 [B]: the row of a dense k and v, or of page_table, that a sequence uses */

  mk_tensor q_scale; /* optional; f32 [1], [Hk] or [B, Hk]: what the stored e4m3 values are multiplied by */
  mk_tensor k_scale; /* the same for k */
  mk_tensor v_scale; /* the same for v */

  mk_tensor alibi_slopes; /* optional; f32 [H] or [B, H]: slope * |position - key| is subtracted from each logit */
  mk_tensor mask;         /* optional; [B, H, Sq, Sk], any of them 1: added to the logits; -inf hides a key */
  mk_tensor sinks;        /* optional; f32 [H]: one more logit in every row's sum, with no value */

  float scale;   /* default 1 / sqrt(D); 0 counts only with has_scale */
  float softcap; /* if positive, a logit z becomes softcap * tanh(z / softcap) */

  int32_t window_left;   /* a query sees no key before position - this; negative is no bound */
  int32_t window_right;  /* a query sees no key after position + this; negative is no bound */
  bool causal;           /* window_right is 0 */
  bool top_left;         /* query i stands at position i */
  bool has_window_left;  /* a window_left of 0 is meant; otherwise 0 is no bound */
  bool has_window_right; /* the same for window_right */
  bool has_scale;        /* a scale of 0 is meant */
  bool fast_fp8; /* forward may round the softmax's weights to e4m3 too, which is faster but drifts over many keys */
  /* A token's bits in forward then depend neither on the rest of the batch nor on how its prompt was cut into chunks.
   * Keys are not split, so a few long sequences run slower. */
  bool batch_invariant;
  bool zero_rest; /* forward gives the rows outside every sequence an out of 0 and an lse of -inf */

  /* Optional, with page_table; i32 [1]: how many keys at the start of every sequence are in the first sequence's pages.
   * Forward reads them once for all. */
  mk_tensor shared_prefix;

  /* Optional, for forward; like q, with Dv: qv v^T is added to q k^T, and the default scale is 1 / sqrt(D + Dv). */
  mk_tensor qv;

  const char *pattern;                          /* optional; the name of one of the manifest's patterns */
  const mk_pattern_argument *pattern_arguments; /* on the host; one for each of its tensors and scalars, in any order */
  size_t pattern_argument_count;                /* of those */

  /* Optional: FlexAttention's lists of the blocks of keys that each block of queries sees, in any order. Blocks in
   * neither list are hidden. Their B and H may be 1. mk_block_mask fills them. */
  mk_tensor kv_num_blocks;      /* i32 [B, H, blocks of queries]: how many entries of each list count */
  mk_tensor kv_indices;         /* i32 [B, H, blocks of queries, n]: blocks in which a pattern's `visible` decides */
  mk_tensor full_kv_num_blocks; /* optional; like kv_num_blocks */
  mk_tensor full_kv_indices;    /* with it: blocks that are visible throughout */

  /* Optional, for a dense k with seqlens_k; i32 [B]: the rows of padding before each sequence's keys, which seqlens_k
   * does not count. */
  mk_tensor leftpad_k;

  /* For dropout; i64 [2]: a seed and an offset, which are read on the device. i32 [4] may hold the same bytes. */
  mk_tensor dropout_seed;
  float dropout; /* under 1: the chance that a weight becomes 0. The others are divided by 1 - dropout. */

  int32_t block_q; /* queries in a block of the lists: a multiple of 128, which is the default */
  int32_t block_k; /* the same for keys */
  /* An f32 out and lse hold attention over other keys, and forward merges its result into them. A row whose lse is
   * -inf counts for nothing. */
  bool fold;
  bool reserved[3]; /* must be false */

  /* Optional, for forward and decode. In a format, the tensor is u8, and its last axis holds the bytes of a row. */
  mk_cache_format k_format;
  mk_cache_format v_format; /* the same for v, which may differ */
} mk_attention_desc;

/* A descriptor with its size set and all else absent. */
MK_API mk_attention_desc mk_attention_desc_init(void);

/* Says whether and how mk_attention_forward would run. Needs no GPU and no data pointers; out and lse may be absent.
 * The plan's outputs are out and lse. */
MK_API mk_status mk_attention_forward_plan(const mk_device *device, const mk_attention_desc *desc, mk_plan *plan);

/* Sets *bytes to enough workspace for `largest`, and for every call that differs from it only in having fewer
 * sequences, queries, keys or pages, or other strides. Needs no GPU and no data pointers. */
MK_API mk_status mk_attention_forward_workspace_bound(const mk_device *device, const mk_attention_desc *largest,
                                                      size_t *bytes);

/* Puts attention on the stream, in at least the workspace that its plan asks for. */
MK_API mk_status mk_attention_forward(mk_context *context, const mk_attention_desc *desc, void *workspace,
                                      size_t workspace_bytes, mk_stream stream);

/* For debugging: waits for the stream, reads the index tensors back, and names the first entry that breaks a rule. */
MK_API mk_status mk_attention_check(mk_context *context, const mk_attention_desc *desc, mk_stream stream);

/* The gradients of attention. */

/* From the gradients of a forward call's outputs to those of its inputs.
 * Strides follow the rules of the forward call. Rows that are not in use are neither read nor written. */
typedef struct mk_attention_backward_desc {
  uint32_t size;      /* of this struct */
  mk_family family;   /* use only this instruction family */
  const char *kernel; /* use only the kernel of this name */

  /* The forward call, whose out and lse are taken as given. Its family and kernel do not matter here. */
  const mk_attention_desc *forward;

  mk_tensor dout; /* like out */
  mk_tensor dlse; /* optional; like lse */

  mk_tensor dq;     /* like q */
  mk_tensor dk;     /* like k */
  mk_tensor dv;     /* like v */
  mk_tensor dsinks; /* optional; f32 [H], for a forward call with sinks */

  bool deterministic; /* equal inputs give equal bits */
  bool reserved[7];   /* must be false */

  mk_tensor dmask; /* optional; f32, shaped like the forward call's mask. All of it is written. */

  /* Optional, on the host: for any of the tensors in the pattern's `gradients`, its name and an f32 tensor of its
   * shape. All of each is written. They are summed in no fixed order, so they do not go with deterministic. */
  const mk_pattern_argument *pattern_gradients;
  size_t pattern_gradient_count; /* of those */
} mk_attention_backward_desc;

/* A descriptor with its size set and all else absent. */
MK_API mk_attention_backward_desc mk_attention_backward_desc_init(void);

/* Says whether and how mk_attention_backward would run. Needs no GPU and no data pointers; out, lse and all gradients
 * may be absent. The plan's outputs are dq, dk, dv, then dsinks if the forward call has sinks, and dmask if
 * that is given. */
MK_API mk_status mk_attention_backward_plan(const mk_device *device, const mk_attention_backward_desc *desc,
                                            mk_plan *plan);

/* As mk_attention_forward_workspace_bound, for mk_attention_backward. */
MK_API mk_status mk_attention_backward_workspace_bound(const mk_device *device,
                                                       const mk_attention_backward_desc *largest, size_t *bytes);

/* Puts the backward pass on the stream, in at least the workspace that its plan asks for. */
MK_API mk_status mk_attention_backward(mk_context *context, const mk_attention_backward_desc *desc, void *workspace,
                                       size_t workspace_bytes, mk_stream stream);

/* Attention of a few new tokens over a long cache, and merging results over disjoint keys. */

/* Attention that splits the keys over the GPU, for calls with too few queries to fill it. Above a head dim of 512,
 * which is MLA's, v is the first columns of k: it has the same data and strides. */
typedef struct mk_attention_decode_desc {
  uint32_t size;                      /* of this struct */
  int32_t max_seqlen_q;               /* for a packed q: no sequence has more tokens; default 16 */
  const mk_attention_desc *attention; /* the tensors and options, as for mk_attention_forward */

  /* Optional, with split_size: the n splits, each normalised on its own, in place of attention's out and lse. */
  mk_tensor split_out; /* [n, B, Sq, H, Dv], or packed [n, Tq, H, Dv] */
  mk_tensor split_lse; /* f32 [n, B, H, Sq], or packed [n, H, Tq] */

  /* Keys in a split, counted from the first visible one. A sequence then gives the same bits in any batch.
   * With 0, the batch's keys are dealt evenly to the GPU. */
  int32_t split_size;
  bool unmerged;    /* write split_out and split_lse */
  bool reserved[3]; /* must be false */
} mk_attention_decode_desc;

/* A descriptor with its size set and all else absent. */
MK_API mk_attention_decode_desc mk_attention_decode_desc_init(void);

/* Says whether and how mk_attention_decode would run. Needs no GPU and no data pointers. The plan's outputs, which may
 * be absent here, are out and lse or, if unmerged, split_out and split_lse. */
MK_API mk_status mk_attention_decode_plan(const mk_device *device, const mk_attention_decode_desc *desc, mk_plan *plan);

/* As mk_attention_forward_workspace_bound, and for any smaller max_seqlen_q too. Fewer tokens can need more workspace,
 * so the plan of the largest call is no such bound. */
MK_API mk_status mk_attention_decode_workspace_bound(const mk_device *device, const mk_attention_decode_desc *largest,
                                                     size_t *bytes);

/* Puts decoding on the stream, in at least the workspace that its plan asks for. */
MK_API mk_status mk_attention_decode(mk_context *context, const mk_attention_decode_desc *desc, void *workspace,
                                     size_t workspace_bytes, mk_stream stream);

/* As mk_attention_check, and also that no sequence has more than max_seqlen_q tokens. */
MK_API mk_status mk_attention_decode_check(mk_context *context, const mk_attention_decode_desc *desc, mk_stream stream);

/* Merges the results of attention over disjoint sets of keys:
 * lse = log(sum of exp(lses[i])), and out = sum of exp(lses[i] - lse) * outs[i]. */
typedef struct mk_attention_merge_desc {
  uint32_t size;         /* of this struct */
  int32_t count;         /* of outs and of lses, from 1 to 32 */
  const mk_tensor *outs; /* on the host; each [B, S, H, D] or packed [T, H, D], in f32, bf16 or f16 */
  const mk_tensor *lses; /* on the host; each f32 [B, H, S] or packed [H, T] */
  mk_tensor out;         /* like one state of outs, and may be one of them */
  mk_tensor lse;         /* optional; may be one of lses */
  bool stacked;          /* every entry has one more, leading axis, with any number of states along it */
  bool reserved[7];      /* must be false */
} mk_attention_merge_desc;

/* A descriptor with its size set and all else absent. */
MK_API mk_attention_merge_desc mk_attention_merge_desc_init(void);

/* Says whether and how mk_attention_merge would run. Needs no GPU and no data pointers. The plan's outputs, which may
 * be absent here, are out and lse. */
MK_API mk_status mk_attention_merge_plan(const mk_device *device, const mk_attention_merge_desc *desc, mk_plan *plan);

/* Puts the merge on the stream, in at least the workspace that its plan asks for. */
MK_API mk_status mk_attention_merge(mk_context *context, const mk_attention_merge_desc *desc, void *workspace,
                                    size_t workspace_bytes, mk_stream stream);

/* Lists of the blocks that attention must visit, made once for all layers. */

/* Says whether and how mk_block_mask would run. Needs no GPU and no data pointers. The plan's outputs, which may be
 * absent here, are kv_num_blocks, kv_indices, full_kv_num_blocks and full_kv_indices, at their smallest. */
MK_API mk_status mk_block_mask_plan(const mk_device *device, const mk_attention_desc *desc, mk_plan *plan);

/* Fills the descriptor's four lists from its pattern's `visible`, its mask, its window and its lengths. Of q, k and v
 * it needs only the shapes. The same descriptor then serves forward and backward. */
MK_API mk_status mk_block_mask(mk_context *context, const mk_attention_desc *desc, void *workspace,
                               size_t workspace_bytes, mk_stream stream);

/* Storing new tokens in a KV cache, and preparing their queries, in one launch. */

/* Token t of sequence b goes to row positions[b] + t of its cache. On the way, each head of q and k is normalised and
 * then rotated, if those are asked for, in f32. A token that has no row in the cache is dropped, whatever the index
 * tensors hold. Head dims are multiples of 8, up to 1024. Rows of heads are laid out as in mk_attention_desc. */
typedef struct mk_cache_append_desc {
  uint32_t size; /* of this struct */
  float epsilon; /* of the norms, added to the mean square; 0 means 1e-6 */

  mk_tensor k;       /* [B, S, Hk, D], or packed [T, Hk, D]; bf16 or f16 */
  mk_tensor v;       /* optional; like k, with Dv */
  mk_tensor k_cache; /* [B, rows, Hk, D], or paged [pages, page size, Hk, D]; bf16, f16, e4m3 or in k_format */
  mk_tensor v_cache; /* with v; like k_cache, with Dv and its own dtype */

  mk_tensor positions;  /* i32 [B]: the row of each sequence's first new token; a negative one skips the sequence */
  mk_tensor cu_seqlens; /* i32 [B + 1], for a packed k: the row at which each sequence starts */
  mk_tensor seqlens;    /* optional; i32 [B]: how many of each sequence's rows of k and v are in use */
  mk_tensor page_table; /* optional; i32 [B, pages per sequence] */
  mk_tensor batch_idx;  /* optional; i32 [B]: the row of a dense cache, or of page_table, that a sequence uses */

  mk_tensor q;            /* optional; [B, Sq, H, D], or packed [Tq, H, D] */
  mk_tensor q_out;        /* with q; like q, and it may be q. Rows of no sequence, or of a skipped one, become 0 */
  mk_tensor cu_seqlens_q; /* optional; i32 [B + 1], for a q that is not packed as k is */

  mk_tensor q_norm; /* optional; [D] or [rotary_offset]: the weights of an RMS norm over that many first columns */
  mk_tensor k_norm; /* the same for k. Either may be f32, bf16 or f16 */

  /* Both or neither; [positions, R / 2] in f32, bf16 or f16, with R a multiple of 16. Pair m of the R rotary columns is
   * (m, m + R / 2), and (x, y) becomes (x cos - y sin, x sin + y cos). Token t uses row positions[b] + t. */
  mk_tensor cos;
  mk_tensor sin;              /* like cos */
  mk_tensor rotary_positions; /* optional; i32 [B]: it takes the place of positions in that sum */

  mk_tensor k_scale; /* optional, for an e4m3 cache; f32 [1], [Hk] or [B, Hk]: k is divided by it */
  mk_tensor v_scale; /* the same for v */

  mk_cache_format k_format; /* of k_cache, whose last axis then counts bytes */
  mk_cache_format v_format; /* the same for v_cache */

  int32_t rotary_offset;   /* the first rotary column, a multiple of 8: 512 for MLA's latent cache */
  bool interleaved;        /* pair m is (2 m, 2 m + 1) */
  bool one_query_position; /* all of a sequence's queries are rotated as its first is */
  bool reserved[2];        /* must be false */
} mk_cache_append_desc;

/* A descriptor with its size set and all else absent. */
MK_API mk_cache_append_desc mk_cache_append_desc_init(void);

/* Says whether and how mk_cache_append would run. Needs no GPU and no data pointers. With q, the plan's one output,
 * which may be absent here, is q_out. */
MK_API mk_status mk_cache_append_plan(const mk_device *device, const mk_cache_append_desc *desc, mk_plan *plan);

/* Puts the kernel on the stream, in at least the workspace that its plan asks for. */
MK_API mk_status mk_cache_append(mk_context *context, const mk_cache_append_desc *desc, void *workspace,
                                 size_t workspace_bytes, mk_stream stream);

/* For debugging: waits for the stream, reads the index tensors back, and names the first entry that would drop a token
 * or reach past cos and sin. */
MK_API mk_status mk_cache_append_check(mk_context *context, const mk_cache_append_desc *desc, mk_stream stream);

/* Quantised weights: their formats, packing them at load time, and quantising x to go with them. */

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

/* Linear attention by the gated delta rule, and the short convolution that comes before it. For each token,
 *   S' = diag(exp(g)) S      S = S' + beta k (v - S'^T k)^T      out = scale S^T q */

/* B sequences of T tokens. With cu_seqlens they are packed, and tensors of tokens lose their B axis.
 * Rows of q, k, v, out and the states are contiguous, and start on 16-byte boundaries. */
typedef struct mk_gated_delta_desc {
  uint32_t size;      /* of this struct */
  mk_family family;   /* use only this instruction family */
  const char *kernel; /* use only the kernel of this name */

  mk_tensor q;    /* [B, T, H, K]; bf16 or f16; K is 64 or 128 */
  mk_tensor k;    /* like q */
  mk_tensor v;    /* [B, T, Hv, V], in q's dtype; V is a multiple of 64; head h uses key head h / (Hv / H) */
  mk_tensor g;    /* [B, T, Hv], or [B, T, Hv, K] for KDA; f32, bf16 or f16: the decay's logarithm, at most 0 */
  mk_tensor beta; /* [B, T, Hv]; f32, bf16 or f16; beta |k|^2 is from 0 to 2 */
  mk_tensor out;  /* like v */

  mk_tensor cu_seqlens; /* optional; i32 [B + 1]: the row at which each sequence starts */

  /* The two may be the same memory. With slots, they are pools of any number of states. */
  mk_tensor state;       /* optional; f32 [B, Hv, K, V]: S before the first token; otherwise 0 */
  mk_tensor final_state; /* optional; f32 [B, Hv, K, V]: S after the last token */

  /* A slot outside its pool, such as -1, reads as 0 and is not written. */
  mk_tensor slots; /* optional; i32 [B]: each sequence's place in state, and by default in final_state */
  /* Optional; i32 [B]: its place in final_state. Decode also takes [B, n], for S after each of the first n tokens. */
  mk_tensor final_slots;

  /* With a_log, g stands for -exp(a_log) softplus(g + dt_bias). */
  mk_tensor a_log;   /* optional; f32 [Hv] */
  mk_tensor dt_bias; /* optional; f32 [Hv], or for KDA [Hv, K] */
  float lower_bound; /* if negative, g stands for lower_bound sigmoid(exp(a_log) (g + dt_bias)) instead */
  float beta_limit;  /* if positive, beta stands for beta_limit sigmoid(beta); models have 1 or 2 */

  float scale;      /* default 1 / sqrt(K); 0 counts only with has_scale */
  bool has_scale;   /* a scale of 0 is meant */
  bool normalize;   /* first divide q and k by sqrt(the sum of their squares + 1e-6) */
  bool reserved[2]; /* must be false */
} mk_gated_delta_desc;

/* A descriptor with its size set and all else absent. */
MK_API mk_gated_delta_desc mk_gated_delta_desc_init(void);

/* Says whether and how mk_gated_delta would run. Needs no GPU and no data pointers. The plan's outputs are out, which
 * may be absent, and a final_state with one state for each sequence. */
MK_API mk_status mk_gated_delta_plan(const mk_device *device, const mk_gated_delta_desc *desc, mk_plan *plan);

/* Runs the rule on tensor cores, 64 tokens at a time: for prefill and training. */
MK_API mk_status mk_gated_delta(mk_context *context, const mk_gated_delta_desc *desc, void *workspace,
                                size_t workspace_bytes, mk_stream stream);

/* As mk_gated_delta_plan, for mk_gated_delta_decode. It asks for no workspace. */
MK_API mk_status mk_gated_delta_decode_plan(const mk_device *device, const mk_gated_delta_desc *desc, mk_plan *plan);

/* Runs the rule in f32, a token at a time. It takes any length, and is meant for 1 to 16. */
MK_API mk_status mk_gated_delta_decode(mk_context *context, const mk_gated_delta_desc *desc, void *workspace,
                                       size_t workspace_bytes, mk_stream stream);

/* From the gradients of a forward call's outputs to those of its inputs. Equal inputs give equal bits.
 * Strides follow the rules of the forward call. Rows that are in no sequence are neither read nor written. */
typedef struct mk_gated_delta_backward_desc {
  uint32_t size;      /* of this struct */
  mk_family family;   /* use only this instruction family */
  const char *kernel; /* use only the kernel of this name */

  /* The forward call, which must have no slots. Its outputs, family and kernel do not matter here. */
  const mk_gated_delta_desc *forward;

  mk_tensor dout;         /* like out */
  mk_tensor dfinal_state; /* optional; f32 [B, Hv, K, V] */

  mk_tensor dq;     /* like q */
  mk_tensor dk;     /* like k */
  mk_tensor dv;     /* like v */
  mk_tensor dg;     /* f32, in g's shape: of g as it was passed, before any activation */
  mk_tensor dbeta;  /* f32, in beta's shape; likewise */
  mk_tensor dstate; /* optional; f32 [B, Hv, K, V] */
} mk_gated_delta_backward_desc;

/* A descriptor with its size set and all else absent. */
MK_API mk_gated_delta_backward_desc mk_gated_delta_backward_desc_init(void);

/* Says whether and how mk_gated_delta_backward would run. The plan's outputs are dq, dk, dv, dg, dbeta and dstate,
 * which may be absent. */
MK_API mk_status mk_gated_delta_backward_plan(const mk_device *device, const mk_gated_delta_backward_desc *desc,
                                              mk_plan *plan);

/* Computes the gradients. It rebuilds the states in its workspace, so the forward call need save nothing. */
MK_API mk_status mk_gated_delta_backward(mk_context *context, const mk_gated_delta_backward_desc *desc, void *workspace,
                                         size_t workspace_bytes, mk_stream stream);

/* out[t, c] = bias[c] + the sum over w of weight[c, w] x[t - (W - 1) + w, c], where a state holds what came before x.
 * Sequences, states and slots are as in mk_gated_delta_desc; final_slots may be [B, n] for n up to 64. */
typedef struct mk_causal_conv_desc {
  uint32_t size;      /* of this struct */
  mk_family family;   /* use only this instruction family */
  const char *kernel; /* use only the kernel of this name */

  mk_tensor x;      /* [B, T, C]; bf16 or f16, in contiguous rows of whole 16 bytes */
  mk_tensor weight; /* [C, W]; f32, bf16 or f16; W is from 1 to 4 */
  mk_tensor bias;   /* optional; [C]; f32, bf16 or f16 */
  mk_tensor out;    /* like x, and apart from it */

  mk_tensor cu_seqlens; /* optional; i32 [B + 1], for x of [T, C] */
  mk_tensor state;      /* optional; [B, C, L] in x's dtype, with any strides: the last L inputs, for W - 1 <= L <= 4 */
  mk_tensor final_state; /* optional; likewise */
  mk_tensor slots;       /* optional; i32 [B] */
  mk_tensor final_slots; /* optional; i32 [B] or [B, n] */

  bool silu;        /* multiply each result by its sigmoid */
  bool reserved[7]; /* must be false */
} mk_causal_conv_desc;

/* A descriptor with its size set and all else absent. */
MK_API mk_causal_conv_desc mk_causal_conv_desc_init(void);

/* Says whether and how mk_causal_conv would run. The plan's outputs are out, which may be absent, and a final_state
 * with one state for each sequence. It asks for no workspace. */
MK_API mk_status mk_causal_conv_plan(const mk_device *device, const mk_causal_conv_desc *desc, mk_plan *plan);

/* Runs the convolution, on sequences of any length. */
MK_API mk_status mk_causal_conv(mk_context *context, const mk_causal_conv_desc *desc, void *workspace,
                                size_t workspace_bytes, mk_stream stream);

/* Grouped GEMM for mixture-of-experts layers: y = x w^T, where each run of rows has a matrix of its own. */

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

/* The indexer of top-k sparse attention: it scores each query's keys, and lists the best. */

/* score[t][j] = k_scale[j] * (the sum over h of weights[t][h] * max(0, dot(q[t][h], k[j]))), for start[t] <= j <
 * end[t]. The queries are [T], over N keys that all share; or [B, S], and each of the B sequences has N keys of its
 * own. H may be up to 64, and D up to 128. Rows of q and k, and their strides, are multiples of 16 bytes. */
typedef struct mk_indexer_desc {
  uint32_t size;      /* of this struct */
  mk_family family;   /* use only this instruction family */
  const char *kernel; /* use only the kernel of this name for the scores */

  mk_tensor q;       /* [queries, H, D]; e4m3, bf16 or f16 */
  mk_tensor weights; /* f32 [queries, H], with q's scales folded in */

  /* [N, D] or [B, N, D] in q's dtype; with a page table, [pages, P, D]. For e4m3 queries it may also be u8
   * [pages or B, P or N, 1, D + 4], in which each page has all its keys' codes and then their f32 scales. */
  mk_tensor k;
  mk_tensor k_scale;    /* optional; f32, in the shape of k without D */
  mk_tensor page_table; /* optional; i32 [B, N / P] */

  /* Each is clamped to the range from 0 to N. */
  mk_tensor start; /* optional; i32 [queries]: a query's first key, or else 0 */
  mk_tensor end;   /* optional; i32 [queries]: the key after its last, or else N */

  /* One of these, or both, which takes as long as two calls. Their last stride is 1. */
  mk_tensor scores;  /* f32 [queries, W], for the first W keys; -inf outside a query's range */
  mk_tensor indices; /* i32 [queries, top]: the keys with the best scores, in rising order, and then -1 */

  int64_t slab_bytes; /* the most workspace, unless the scores of 16 queries need more; 0 means 128 MiB */
  bool physical;      /* list rows of k, page * P + row or b * N + j, and not places in the sequence */
  bool reserved[7];   /* must be false */
} mk_indexer_desc;

/* A descriptor with its size set and all else absent. */
MK_API mk_indexer_desc mk_indexer_desc_init(void);

/* Says whether and how mk_indexer would run. Needs no GPU and no data pointers. The plan's outputs are those of scores
 * and indices that are present. Its workspace also serves the same call with fewer queries or keys. */
MK_API mk_status mk_indexer_plan(const mk_device *device, const mk_indexer_desc *desc, mk_plan *plan);

/* Puts the indexer on the stream, in at least the workspace that its plan asks for. Of equal scores the first key
 * wins, and a NaN ranks last, so equal calls give equal lists. */
MK_API mk_status mk_indexer(mk_context *context, const mk_indexer_desc *desc, void *workspace, size_t workspace_bytes,
                            mk_stream stream);

/* For debugging: waits for the stream, reads the index tensors back, and names the first entry that breaks a rule. */
MK_API mk_status mk_indexer_check(mk_context *context, const mk_indexer_desc *desc, mk_stream stream);

/* A whole mixture-of-experts layer, from tokens and the experts that they chose. */

/* T tokens of width D each choose C of the experts, which have I hidden units; G of the experts are here.
 * y[t] is the sum over c of weights[t][c] * (w_down[e] activation(w_up[e] x[t] + up_bias[e]) + down_bias[e]), with
 * e = experts[t][c] - first_expert. A choice whose e is outside 0 to G - 1 adds nothing.
 * N is 2 I, or I if the activation has no gate. D and I are multiples of 8. Each tensor's last stride is 1, or for
 * w_up and w_down either of the last two; the other strides of 16-bit tensors are multiples of 16 bytes. */
typedef struct mk_moe_desc {
  uint32_t size;      /* of this struct */
  mk_family family;   /* use only this instruction family */
  const char *kernel; /* use only the kernel of this name for the first product */

  mk_tensor x;       /* [T, D]; bf16 or f16 */
  mk_tensor experts; /* i32 [T, C], contiguous */
  mk_tensor weights; /* f32 [T, C], contiguous */

  mk_tensor w_up;      /* [G, N, D], in x's dtype: all the gate's rows and then the up projection's */
  mk_tensor w_down;    /* [G, D, I], in x's dtype */
  mk_tensor up_bias;   /* optional; [G, N], in x's dtype and the order of w_up's rows */
  mk_tensor down_bias; /* optional; [G, D], in x's dtype */

  /* For MK_FORMAT_FP8_BLOCK: [G, ceil(rows / 128), ceil(columns / 128)] of each weight, in f32 or as e8m0 in u8. */
  mk_tensor up_scale;   /* optional; of w_up */
  mk_tensor down_scale; /* optional; of w_down */

  mk_tensor y;               /* like x */
  mk_tensor pre_activations; /* optional; [T * C, N], in x's dtype: all that mk_moe_backward needs kept */

  /* "swiglu", which NULL also means, "geglu", "clamped_swiglu", "capped_swiglu", "oss_swiglu" or "relu2". */
  const char *activation;
  float limit; /* where the activation clamps; those that do must be given it */
  float alpha; /* the slope of oss_swiglu's sigmoid; 0 means 1.702 */

  int32_t first_expert; /* the id of w_up[0], for expert parallelism */
  bool interleaved;     /* the gate has w_up's even rows, and the up projection its odd ones */
  bool power_of_two;    /* as in mk_quantize_desc, for both products' x */
  bool reserved[6];     /* must be false */

  /* With MK_FORMAT_FP8_BLOCK, x is bf16, the weights are e4m3, 128 divides I, and the layer quantises each product's x.
   * With a packed format, the weights are what mk_pack_weights made, and 64 divides I unless they are interleaved. */
  mk_format format;
} mk_moe_desc;

/* A descriptor with its size set and all else absent. */
MK_API mk_moe_desc mk_moe_desc_init(void);

/* Says whether and how mk_moe would run. Needs no GPU and no data pointers. The plan's outputs, which may be absent
 * here, are y and pre_activations. Its workspace also serves the same call with fewer tokens. */
MK_API mk_status mk_moe_plan(const mk_device *device, const mk_moe_desc *desc, mk_plan *plan);

/* Puts the layer on the stream, in at least the workspace that its plan asks for. Equal calls give equal bits. */
MK_API mk_status mk_moe(mk_context *context, const mk_moe_desc *desc, void *workspace, size_t workspace_bytes,
                        mk_stream stream);

/* The gradients of a mixture-of-experts layer. */

/* From the gradient of a layer's y to those of its inputs. Each is optional, and one that is absent is not computed.
 * Strides follow the rules of the forward call. Equal calls give equal bits. */
typedef struct mk_moe_backward_desc {
  uint32_t size;      /* of this struct */
  mk_family family;   /* use only this instruction family */
  const char *kernel; /* use only the kernel of this name for the first product */

  /* The forward call, with the pre_activations that it wrote. Its y, family and kernel do not matter here. */
  const mk_moe_desc *forward;

  mk_tensor dy; /* like y */

  mk_tensor dx;         /* like x */
  mk_tensor dweights;   /* like weights; 0 for a choice that adds nothing */
  mk_tensor dw_up;      /* like w_up; zeros for an expert that nobody chose */
  mk_tensor dw_down;    /* like w_down */
  mk_tensor dup_bias;   /* like up_bias, for a forward call with one */
  mk_tensor ddown_bias; /* like down_bias, likewise */
} mk_moe_backward_desc;

/* A descriptor with its size set and all else absent. */
MK_API mk_moe_backward_desc mk_moe_backward_desc_init(void);

/* Says whether and how mk_moe_backward would run. Needs no GPU and no data pointers; pre_activations may be absent.
 * The plan's outputs are the six gradients, in the descriptor's order. Its workspace serves any choice of them, and
 * the same call with fewer tokens. */
MK_API mk_status mk_moe_backward_plan(const mk_device *device, const mk_moe_backward_desc *desc, mk_plan *plan);

/* Puts the backward pass on the stream, in at least the workspace that its plan asks for. */
MK_API mk_status mk_moe_backward(mk_context *context, const mk_moe_backward_desc *desc, void *workspace,
                                 size_t workspace_bytes, mk_stream stream);

/* Moving and merging the rows of packed sequences, for context parallelism.
 * Over W ranks, a sequence is padded and cut into 2W equal chunks. Rank r holds chunk r, which is its first half, and
 * then chunk 2W - 1 - r, its second half. */

/* What mk_thd does. There are T tokens, B sequences and H heads.
 * A tensor of rows is [T, H, D] or, where X is shown, optionally [X, T, H, D].
 * An LSE is f32: packed [H, S >= T] or padded [B, H, S]. A half LSE has at least S / 2 columns; padded, exactly. */
typedef enum mk_thd_op {
  /* These take one rank's own cu_seqlens, and leave alone the rows that follow the last sequence. */
  MK_THD_READ_HALF = 1,               /* out [X, T / 2, H, D] = the half of input [X, T, H, D] that `part` names */
  MK_THD_CORRECT_SECOND_HALF_LSE = 2, /* second halves of lse = logaddexp(themselves, the half LSE input_lse) */
  MK_THD_READ_SECOND_HALF_LSE = 3,    /* the half LSE lse = the second halves of input_lse, and zeros */
  MK_THD_CORRECT_OUT = 4,  /* `part` of out += input * exp(input_lse - lse); the inputs hold only that part */
  MK_THD_CORRECT_GRAD = 5, /* input is added or copied to the halves of out [X, T, H, D] */

  /* These take the cu_seqlens of the whole batch, and ranks. */
  MK_THD_PARTITION = 6,         /* out, i32 [T / W] = the row of the batch for each row of `rank` */
  MK_THD_TO_RANK_ORDER = 7,     /* out = the rows of input [X, T, H, D] that rank 0 holds, then those of rank 1, ... */
  MK_THD_TO_SEQUENCE_ORDER = 8, /* the reverse */
  MK_THD_RING_SPANS = 9,        /* out, i32 [W, 3, 2, B + 1] = for each rank and part, its cu_seqlens and seqlens */

  /* These read only the rows of input [X, T, H, D] that attention uses when given this cu_seqlens and seqlens. */
  MK_THD_COPY_VALID = 10, /* those rows of out = input */
  MK_THD_FOLD = 11,       /* (out, lse) = (prior, prior_lse) merged with (input, input_lse); each LSE is [X, H, T] */
  MK_THD_ACCUMULATE = 12  /* out = prior + input */
} mk_thd_op;

/* Which rows of each of a rank's sequences are meant. */
typedef enum mk_thd_part {
  MK_THD_WHOLE = 0,      /* both chunks */
  MK_THD_FIRST_HALF = 1, /* chunk r */
  MK_THD_SECOND_HALF = 2 /* chunk 2W - 1 - r */
} mk_thd_part;

/* What MK_THD_CORRECT_GRAD does to one half of out. */
typedef enum mk_thd_update {
  MK_THD_KEEP = 0, /* nothing */
  MK_THD_ADD = 1,  /* out += input */
  MK_THD_COPY = 2  /* out = input */
} mk_thd_update;

/* One operation on packed rows. Whatever the op does not take stays zero. */
typedef struct mk_thd_desc {
  uint32_t size; /* of this struct */
  mk_thd_op op;  /* what to do, which also gives the tensors' shapes */

  mk_tensor out;       /* the rows or indices that it writes */
  mk_tensor input;     /* the rows that it reads */
  mk_tensor prior;     /* optional; the result of earlier steps, which may be out itself */
  mk_tensor lse;       /* the LSE that goes with out */
  mk_tensor input_lse; /* the LSE that goes with input */
  mk_tensor prior_lse; /* comes with prior, and may be lse itself */

  mk_tensor cu_seqlens; /* i32 [B + 1]: the row at which each sequence starts; fold and accumulate can do without */
  mk_tensor seqlens; /* optional; i32 [B]: how many of each sequence's rows are in use, or their running sum [B + 1] */

  int32_t ranks;             /* W */
  int32_t rank;              /* for MK_THD_PARTITION; from 0 to W - 1 */
  mk_thd_part part;          /* for MK_THD_READ_HALF and MK_THD_CORRECT_OUT */
  mk_thd_update first_half;  /* for MK_THD_CORRECT_GRAD; if MK_THD_KEEP, input holds only second halves */
  mk_thd_update second_half; /* likewise; the two must differ */
  int32_t reserved;          /* must be 0 */
} mk_thd_desc;

/* A descriptor with its size set and all else absent. */
MK_API mk_thd_desc mk_thd_desc_init(void);

/* Says whether and how mk_thd would run. Needs no GPU and no data pointers. The plan's outputs are those of out and lse
 * that the op writes; one that the op does not also read may be absent, except for MK_THD_PARTITION. */
MK_API mk_status mk_thd_plan(const mk_device *device, const mk_thd_desc *desc, mk_plan *plan);

/* Puts the op on the stream, in at least the workspace that its plan asks for. */
MK_API mk_status mk_thd(mk_context *context, const mk_thd_desc *desc, void *workspace, size_t workspace_bytes,
                        mk_stream stream);

/* For debugging: waits for the stream, reads the index tensors back, and names the first entry that breaks a rule. */
MK_API mk_status mk_thd_check(mk_context *context, const mk_thd_desc *desc, mk_stream stream);

/* The schedule of ring attention: what a rank computes, sends and receives at each step. Queries stay where they are,
 * and blocks of keys and values go round. These functions need no GPU, and the transport is the caller's. */

#define MK_NO_RANK (-1) /* in a step: there is no such transfer */

/* One rank's place in a ring. */
typedef struct mk_ring_desc {
  uint32_t size;    /* of this struct */
  int32_t ranks;    /* how many there are, and so steps */
  int32_t rank;     /* this one, from 0 */
  bool causal;      /* the whole attention is */
  bool reserved[3]; /* must be false */
  mk_tensor spans;  /* optional; from MK_THD_RING_SPANS */
} mk_ring_desc;

/* What a rank computes and transfers at one step. */
typedef struct mk_ring_step {
  uint32_t size; /* of this struct */

  int32_t kv_rank;     /* the owner of the block of keys and values at hand */
  mk_thd_part queries; /* the part of the rank's own queries that attends */
  mk_thd_part keys;    /* the part of that block that they attend to */
  bool causal;         /* for mk_attention_desc */
  bool reserved[7];    /* must be false */

  /* With spans: the fields of mk_attention_desc that select those parts in place, and leave the padding out. */
  mk_tensor cu_seqlens_q; /* i32 [B + 1]: where that part of the queries starts */
  mk_tensor cu_seqlens_k; /* the same for the keys */
  mk_tensor seqlens_q;    /* i32 [B]: how many of its rows are real tokens */
  mk_tensor seqlens_k;    /* the same for the keys */

  /* The transfers to run meanwhile. Each is a rank, or MK_NO_RANK. */
  int32_t send_kv_to;       /* gets the block at hand */
  int32_t receive_kv_from;  /* gives the next step's block */
  int32_t send_dkv_to;      /* backward: gets the sum of dK and dV that the step before made */
  int32_t receive_dkv_from; /* backward: gives the sum that this step adds to */
} mk_ring_step;

/* A descriptor with its size set and all else absent. */
MK_API mk_ring_desc mk_ring_desc_init(void);

/* A step with its size set and no transfers, to be filled. */
MK_API mk_ring_step mk_ring_step_init(void);

/* Describes step `index`, from 0 to ranks - 1. The forward ring starts with the rank's own block. */
MK_API mk_status mk_ring_forward_step(const mk_ring_desc *desc, int32_t index, mk_ring_step *step);

/* Likewise. The backward ring starts with the block that the forward one ended with, and ends with the rank's own. */
MK_API mk_status mk_ring_backward_step(const mk_ring_desc *desc, int32_t index, mk_ring_step *step);

/* The router of a mixture-of-experts layer: from logits to each token's experts and their weights. */

/* How logits become scores. */
typedef enum mk_scoring {
  MK_SCORING_SOFTMAX = 0,      /* over all of a token's logits */
  MK_SCORING_SIGMOID = 1,      /* of each logit */
  MK_SCORING_SQRT_SOFTPLUS = 2 /* sqrt(log(1 + exp(logit))) */
} mk_scoring;

/* Each of T tokens chooses the C best of G experts, best first, by score plus bias. A tie goes to the lower id.
 * A choice's weight is its score without the bias, normalised if asked, times `scale`.
 * G may be up to 2048, and C up to 32. The last stride of logits and dlogits is 1. */
typedef struct mk_router_desc {
  uint32_t size; /* of this struct */
  int32_t top;   /* C */

  mk_tensor logits; /* [T, G]; f32, bf16 or f16 */
  mk_tensor bias;   /* optional; f32 [G] */

  mk_tensor experts; /* i32 [T, C], contiguous */
  mk_tensor weights; /* f32 [T, C], contiguous */

  mk_scoring scoring; /* how logits become scores */

  /* Both or neither. The experts form `groups` equal spans, at most 32, which are ranked by the sum of their two best.
   * A token then chooses only from its `top_groups` best spans. */
  int32_t groups;
  int32_t top_groups;

  float scale;      /* 0 means 1 */
  bool normalize;   /* divide the chosen scores by their sum plus 1e-20 */
  bool reserved[7]; /* must be false */
} mk_router_desc;

/* A descriptor with its size set and all else absent. */
MK_API mk_router_desc mk_router_desc_init(void);

/* Says whether and how mk_router would run. Needs no GPU and no data pointers. The plan's outputs, which may be absent
 * here, are experts and weights. */
MK_API mk_status mk_router_plan(const mk_device *device, const mk_router_desc *desc, mk_plan *plan);

/* Puts the router on the stream, in at least the workspace that its plan asks for. */
MK_API mk_status mk_router(mk_context *context, const mk_router_desc *desc, void *workspace, size_t workspace_bytes,
                           mk_stream stream);

/* From the gradient of a router's weights to that of its logits. The choice itself, and so the bias, has none. */
typedef struct mk_router_backward_desc {
  uint32_t size;    /* of this struct */
  bool reserved[4]; /* must be false */

  const mk_router_desc *forward; /* the forward call, with the experts that it wrote; its weights are not read */

  mk_tensor dweights; /* like weights */
  mk_tensor dlogits;  /* like logits */
} mk_router_backward_desc;

/* A descriptor with its size set and all else absent. */
MK_API mk_router_backward_desc mk_router_backward_desc_init(void);

/* Says whether and how mk_router_backward would run. Needs no GPU and no data pointers. The plan's output, which may be
 * absent here, is dlogits. */
MK_API mk_status mk_router_backward_plan(const mk_device *device, const mk_router_backward_desc *desc, mk_plan *plan);

/* Puts the backward pass on the stream, in at least the workspace that its plan asks for. */
MK_API mk_status mk_router_backward(mk_context *context, const mk_router_backward_desc *desc, void *workspace,
                                    size_t workspace_bytes, mk_stream stream);

/* Sparse attention: each token attends to the keys that its own list names. */

/* H query heads, Hk key heads (query head h uses key head h / (H / Hk)), head dims D and Dv. "Tokens" stands for the
 * leading axes of q. The last stride of every tensor of rows or lists is 1; the others of q, k, v and out are multiples
 * of 16 bytes.
 *
 * A token's sequence is its entry of batch_idx, or else its place in q's batch. Its keys are the rows of k[sequence],
 * or the pages that page_table[sequence] names. If q is packed and batch_idx is absent, or if k has rank 3, all tokens
 * share all the rows of k: key j is row j % (page size) of page j / (page size). */
typedef struct mk_sparse_attention_desc {
  uint32_t size;      /* of this struct */
  mk_family family;   /* use only this instruction family */
  const char *kernel; /* use only the kernel of this name */

  mk_tensor q;          /* [B, Sq, H, D], or packed [T, H, D]; bf16 or f16 */
  mk_tensor k;          /* [B, Sk, Hk, D], [pages, page size, Hk, D] or [rows, Hk, D] */
  mk_tensor v;          /* like k, with Dv; if absent, the first columns of k, up to 512 */
  mk_tensor out;        /* like q, with Dv */
  mk_tensor lse;        /* optional; f32 [B, H, Sq], or packed [H, T]: natural log of the softmax's denominator */
  mk_tensor max_logits; /* optional; like lse: the largest logit of any key, or -inf */

  /* i32 [tokens, Hk, N], or [tokens, N] for all key heads. Entry e lists the block_size keys from e * block_size.
   * An entry of -1 lists none, and one that is repeated counts twice. */
  mk_tensor indices;
  mk_tensor lengths;    /* optional; i32 [tokens]: how many entries of the token's lists are in use */
  mk_tensor positions;  /* optional; i32 [tokens]: the last key of k that the token may see */
  mk_tensor batch_idx;  /* optional; i32 [tokens]: the token's sequence */
  mk_tensor page_table; /* optional; i32 [sequences, pages per sequence] */
  mk_tensor sinks;      /* optional; f32 [H]: one more logit in every row's sum, with no value */

  /* Optional: a second cache under the same softmax, such as a window of recent tokens. Its entries are single keys,
   * and positions do not hide them. With page_table, all tokens share all its rows. */
  mk_tensor extra_k;       /* like k, with rows of its own */
  mk_tensor extra_v;       /* like v; present if that is */
  mk_tensor extra_indices; /* like indices, with an N of its own */
  mk_tensor extra_lengths; /* optional; like lengths */

  mk_cache_format k_format; /* of k and extra_k: plain, or one of the MLA forms, with bf16 queries and no v */
  int32_t block_size;       /* 0 means 1 */
  float scale;              /* default 1 / sqrt(D); 0 counts only with has_scale */

  bool has_scale;         /* a scale of 0 is meant */
  bool causal;            /* for dense q and k: query i sees no key after i + Sk - Sq */
  bool lse_without_sinks; /* sinks scale out, but lse is that of the keys alone */
  bool batch_invariant;   /* lists are not split, so that a token's bits do not depend on the rest of the batch */
  bool reserved[8];       /* must be false */
} mk_sparse_attention_desc;

/* A descriptor with its size set and all else absent. */
MK_API mk_sparse_attention_desc mk_sparse_attention_desc_init(void);

/* Says whether and how mk_sparse_attention would run. Needs no GPU and no data pointers. The plan's outputs, which may
 * be absent here, are out and lse. */
MK_API mk_status mk_sparse_attention_plan(const mk_device *device, const mk_sparse_attention_desc *desc, mk_plan *plan);

/* Puts sparse attention on the stream. With less workspace than its plan asks for, it runs without splitting lists. */
MK_API mk_status mk_sparse_attention(mk_context *context, const mk_sparse_attention_desc *desc, void *workspace,
                                     size_t workspace_bytes, mk_stream stream);

/* For debugging: waits for the stream, reads the index tensors back, and names the first entry that breaks a rule. */
MK_API mk_status mk_sparse_attention_check(mk_context *context, const mk_sparse_attention_desc *desc, mk_stream stream);

/* The gradients of sparse attention. */

/* Any number of tokens may list a key, so the gradients of keys, values and sinks are f32 sums that the call adds to,
 * atomically and in no fixed order. Zero them first. Where v is absent, dk gains the gradient of the values too. */
typedef struct mk_sparse_attention_backward_desc {
  uint32_t size;      /* of this struct */
  mk_family family;   /* use only this instruction family */
  const char *kernel; /* use only the kernel of this name */

  /* The forward call, over a plain cache, with the out and lse that it wrote. */
  const mk_sparse_attention_desc *forward;

  mk_tensor dout; /* like out */
  mk_tensor dlse; /* optional; like lse */

  mk_tensor dq;       /* like q */
  mk_tensor dk;       /* f32, in the shape of k */
  mk_tensor dv;       /* f32, in the shape of v, if that is present */
  mk_tensor dextra_k; /* the same for extra_k */
  mk_tensor dextra_v; /* the same for extra_v */
  mk_tensor dsinks;   /* optional, with sinks; f32 [H] */
} mk_sparse_attention_backward_desc;

/* A descriptor with its size set and all else absent. */
MK_API mk_sparse_attention_backward_desc mk_sparse_attention_backward_desc_init(void);

/* Says whether and how mk_sparse_attention_backward would run. Needs no GPU and no data pointers. The plan's outputs,
 * which may be absent here, are dq, dk, and those of dv, dextra_k, dextra_v and dsinks whose inputs are present. */
MK_API mk_status mk_sparse_attention_backward_plan(const mk_device *device,
                                                   const mk_sparse_attention_backward_desc *desc, mk_plan *plan);

/* Puts the backward pass on the stream, in at least the workspace that its plan asks for. */
MK_API mk_status mk_sparse_attention_backward(mk_context *context, const mk_sparse_attention_backward_desc *desc,
                                              void *workspace, size_t workspace_bytes, mk_stream stream);

#ifdef __cplusplus
}
#endif

/* The kernels that the MOONKILN_NO_ macros leave in. */
#if !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_attention_backward_d64_bf16_64x128_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_F16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_F16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_F16)) || \
    !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_F16)) || \
    !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_F16)) || \
    !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_F16))
#define MKI_KEEP_tile_table_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_F16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_F16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_F16))
#define MKI_KEEP_backward_prepare_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_F16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_F16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_F16))
#define MKI_KEEP_backward_sinks_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_F16))
#define MKI_KEEP_attention_backward_d64_f16_64x128_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_attention_backward_d128_bf16_64x128_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_F16))
#define MKI_KEEP_attention_backward_d128_f16_64x128_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_attention_backward_d256_bf16_32x64_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_F16))
#define MKI_KEEP_attention_backward_d256_f16_32x64_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_attention_backward_d64_bf16_128x128_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_F16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_192) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_F16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_F16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_80) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_96) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_BF16) || defined(MOONKILN_NO_E4M3)) || \
    !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_F16)) || \
    !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_192) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_F16)) || \
    !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_F16)) || \
    !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_80) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_96) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_tile_table_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_F16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_192) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_F16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_F16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_80) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_96) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_backward_prepare_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_F16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_192) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_F16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_F16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_80) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_96) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_backward_sinks_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_F16))
#define MKI_KEEP_attention_backward_d64_f16_128x128_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_80) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_attention_backward_d80_bf16_64x128_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_96) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_attention_backward_d96_bf16_64x128_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_attention_backward_d128_bf16_64x128_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_F16))
#define MKI_KEEP_attention_backward_d128_f16_64x128_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_192) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_attention_backward_d192_v128_bf16_64x128_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_attention_backward_d256_bf16_64x64_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_ATTENTION_BACKWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_F16))
#define MKI_KEEP_attention_backward_d256_f16_64x64_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_attention_decode_d64_bf16_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_BF16) || defined(MOONKILN_NO_E4M3)) || \
    !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_F16) || defined(MOONKILN_NO_E4M3)) || \
    !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_F16)) || \
    !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_BF16) || defined(MOONKILN_NO_E4M3)) || \
    !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_F16)) || \
    !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_512) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_512) || defined(MOONKILN_NO_F16)) || \
    !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_576) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_576) || defined(MOONKILN_NO_F16)) || \
    !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_BF16) || defined(MOONKILN_NO_E4M3)) || \
    !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_F16)) || \
    !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_576) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_decode_combine_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_BF16) || defined(MOONKILN_NO_E4M3)) || \
    !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_F16) || defined(MOONKILN_NO_E4M3)) || \
    !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_F16)) || \
    !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_BF16) || defined(MOONKILN_NO_E4M3)) || \
    !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_F16)) || \
    !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_512) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_512) || defined(MOONKILN_NO_F16)) || \
    !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_576) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_576) || defined(MOONKILN_NO_F16)) || \
    !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_BF16) || defined(MOONKILN_NO_E4M3)) || \
    !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_F16)) || \
    !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_576) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_attention_merge_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_BF16) || defined(MOONKILN_NO_E4M3))
#define MKI_KEEP_attention_decode_d64_bf16_e4m3_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_F16))
#define MKI_KEEP_attention_decode_d64_f16_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_attention_decode_d128_bf16_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_BF16) || defined(MOONKILN_NO_E4M3))
#define MKI_KEEP_attention_decode_d128_bf16_e4m3_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_F16) || defined(MOONKILN_NO_E4M3))
#define MKI_KEEP_attention_decode_d128_f16_e4m3_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_F16))
#define MKI_KEEP_attention_decode_d128_f16_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_attention_decode_d256_bf16_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_BF16) || defined(MOONKILN_NO_E4M3))
#define MKI_KEEP_attention_decode_d256_bf16_e4m3_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_F16))
#define MKI_KEEP_attention_decode_d256_f16_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_512) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_attention_decode_d512_bf16_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_512) || defined(MOONKILN_NO_F16))
#define MKI_KEEP_attention_decode_d512_f16_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_576) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_attention_decode_d576_bf16_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_576) || defined(MOONKILN_NO_F16))
#define MKI_KEEP_attention_decode_d576_f16_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_DECODE) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_576) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_attention_decode_d576_bf16_mma_sm90a
#endif
#if !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_attention_forward_d64_bf16_128x128_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_attention_forward_d64_bf16_split_64x64_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_split_schedule_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_split_merge_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_F16))
#define MKI_KEEP_attention_forward_d64_f16_128x128_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_attention_forward_d128_bf16_128x64_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_attention_forward_d128_bf16_split_64x64_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_attention_forward_d128_bf16_paged_64x64_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_F16))
#define MKI_KEEP_attention_forward_d128_f16_128x64_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_attention_forward_d256_bf16_64x64_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_F16))
#define MKI_KEEP_attention_forward_d256_f16_64x64_mma_portable
#endif
#if !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_attention_forward_d64_bf16_192x128_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_attention_forward_d64_bf16_128x128_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_attention_forward_d64_bf16_split_128x128_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_F16)) || \
    !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_576) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_split_schedule_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_F16)) || \
    !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_576) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_split_merge_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_F16))
#define MKI_KEEP_attention_forward_d64_f16_192x128_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_64) || defined(MOONKILN_NO_F16))
#define MKI_KEEP_attention_forward_d64_f16_128x128_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_80) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_attention_forward_d80_bf16_128x128_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_96) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_attention_forward_d96_bf16_128x128_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_attention_forward_d128_bf16_128x128_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_attention_forward_d128_bf16_192x128_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_attention_forward_d128_bf16_split_128x128_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_attention_forward_d128_bf16_paged_128x128_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_BF16) || defined(MOONKILN_NO_E4M3))
#define MKI_KEEP_attention_forward_d128_e4m3_obf16_128x128_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_BF16) || defined(MOONKILN_NO_E4M3))
#define MKI_KEEP_attention_forward_d128_e4m3_obf16_fast_128x192_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_BF16) || defined(MOONKILN_NO_E4M3))
#define MKI_KEEP_attention_forward_d128_e4m3_obf16_fast_192x128_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_F16))
#define MKI_KEEP_attention_forward_d128_f16_128x128_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_F16))
#define MKI_KEEP_attention_forward_d128_f16_192x128_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_F16))
#define MKI_KEEP_attention_forward_d128_f16_split_128x128_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_192) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_attention_forward_d192v128_bf16_128x128_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_attention_forward_d256_bf16_128x80_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_attention_forward_d256_bf16_split_128x64_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_256) || defined(MOONKILN_NO_F16))
#define MKI_KEEP_attention_forward_d256_f16_128x80_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_ATTENTION_FORWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_576) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_attention_forward_d576v512_bf16_split_64x64_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_CACHE_APPEND) || defined(MOONKILN_NO_PORTABLE))
#define MKI_KEEP_cache_append_plain
#endif
#if !(defined(MOONKILN_NO_GATED_DELTA) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_causal_conv_bf16_mma_portable
#endif
#if !(defined(MOONKILN_NO_GATED_DELTA) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_gated_delta_decode_d128_bf16_mma_portable
#endif
#if !(defined(MOONKILN_NO_GATED_DELTA) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_gated_delta_forward_d128_bf16_mma_portable
#endif
#if !(defined(MOONKILN_NO_GATED_DELTA) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_GATED_DELTA) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_gated_delta_prepare_d128_bf16_mma_portable
#endif
#if !(defined(MOONKILN_NO_GATED_DELTA) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_gated_delta_backward_d128_bf16_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_GATED_DELTA) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_gated_delta_replay_d128_bf16_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_GATED_DELTA) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_gated_delta_gradients_d128_bf16_mma_sm90a
#endif
#if !(defined(MOONKILN_NO_GATED_DELTA) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_HEAD_DIM_128) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_gated_delta_forward_d128_bf16_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_GROUPED_GEMM) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_grouped_gemm_dw_bf16_128x128_mma_portable
#endif
#if !(defined(MOONKILN_NO_GROUPED_GEMM) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_GROUPED_GEMM) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_E4M3)) || \
    !(defined(MOONKILN_NO_GROUPED_GEMM) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_F16)) || \
    !(defined(MOONKILN_NO_GROUPED_GEMM) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_GROUPED_GEMM) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_E4M3)) || \
    !(defined(MOONKILN_NO_GROUPED_GEMM) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_F16))
#define MKI_KEEP_route_choices
#endif
#if !(defined(MOONKILN_NO_GROUPED_GEMM) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_grouped_gemm_dx_bf16_128x128_mma_portable
#endif
#if !(defined(MOONKILN_NO_GROUPED_GEMM) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_grouped_gemm_bf16_128x128_mma_portable
#endif
#if !(defined(MOONKILN_NO_GROUPED_GEMM) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_E4M3))
#define MKI_KEEP_grouped_gemm_e4m3_128x128_mma_portable
#endif
#if !(defined(MOONKILN_NO_GROUPED_GEMM) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_E4M3))
#define MKI_KEEP_grouped_gemm_e4m3_fp8_block_64x128_mma_portable
#endif
#if !(defined(MOONKILN_NO_GROUPED_GEMM) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_E4M3)) || \
    !(defined(MOONKILN_NO_GROUPED_GEMM) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_E4M3))
#define MKI_KEEP_quantize_rows
#endif
#if !(defined(MOONKILN_NO_GROUPED_GEMM) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_F16))
#define MKI_KEEP_grouped_gemm_dw_f16_128x128_mma_portable
#endif
#if !(defined(MOONKILN_NO_GROUPED_GEMM) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_F16))
#define MKI_KEEP_grouped_gemm_dx_f16_128x128_mma_portable
#endif
#if !(defined(MOONKILN_NO_GROUPED_GEMM) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_F16))
#define MKI_KEEP_grouped_gemm_f16_128x128_mma_portable
#endif
#if !(defined(MOONKILN_NO_GROUPED_GEMM) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_grouped_gemm_dw_bf16_256x128_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_GROUPED_GEMM) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_grouped_gemm_dx_bf16_256x128_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_GROUPED_GEMM) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_grouped_gemm_bf16_256x128_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_GROUPED_GEMM) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_grouped_gemm_bf16_64x128_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_GROUPED_GEMM) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_E4M3))
#define MKI_KEEP_grouped_gemm_e4m3_256x128_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_GROUPED_GEMM) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_E4M3))
#define MKI_KEEP_grouped_gemm_e4m3_fp8_block_192x128_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_GROUPED_GEMM) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_E4M3))
#define MKI_KEEP_grouped_gemm_e4m3_fp8_block_64x128_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_GROUPED_GEMM) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_E4M3))
#define MKI_KEEP_grouped_gemm_e4m3_64x128_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_GROUPED_GEMM) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_E4M3))
#define MKI_KEEP_grouped_gemm_e4m3_fast_256x128_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_GROUPED_GEMM) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_F16))
#define MKI_KEEP_grouped_gemm_dw_f16_256x128_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_GROUPED_GEMM) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_F16))
#define MKI_KEEP_grouped_gemm_dx_f16_256x128_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_GROUPED_GEMM) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_F16))
#define MKI_KEEP_grouped_gemm_f16_256x128_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_MOE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_moe_swiglu_bf16_128x128_mma_portable
#endif
#if !(defined(MOONKILN_NO_MOE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_moe_swiglu_bf16_1x16_mma_portable
#endif
#if !(defined(MOONKILN_NO_MOE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_MOE) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_moe_thin_down_bf16
#endif
#if !(defined(MOONKILN_NO_MOE) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_MOE) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_MOE_BACKWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_MOE_BACKWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_moe_combine_bf16
#endif
#if !(defined(MOONKILN_NO_MOE) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_moe_swiglu_bf16_192x256_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_MOE) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_moe_swiglu_bf16_64x128_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_MOE_BACKWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_moe_backward_swiglu_bf16_128x128_mma_portable
#endif
#if !(defined(MOONKILN_NO_MOE_BACKWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_MOE_BACKWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_moe_dweights_bf16
#endif
#if !(defined(MOONKILN_NO_MOE_BACKWARD) || defined(MOONKILN_NO_PORTABLE) || defined(MOONKILN_NO_BF16)) || \
    !(defined(MOONKILN_NO_MOE_BACKWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_moe_dbias_bf16
#endif
#if !(defined(MOONKILN_NO_MOE_BACKWARD) || defined(MOONKILN_NO_SM_90A) || defined(MOONKILN_NO_BF16))
#define MKI_KEEP_moe_backward_swiglu_bf16_192x256_wgmma_sm90a
#endif
#if !(defined(MOONKILN_NO_ROUTER) || defined(MOONKILN_NO_PORTABLE))
#define MKI_KEEP_router_top_k
#endif
#if !(defined(MOONKILN_NO_ROUTER) || defined(MOONKILN_NO_PORTABLE))
#define MKI_KEEP_router_backward_top_k
#endif
#if !(defined(MOONKILN_NO_THD) || defined(MOONKILN_NO_PORTABLE))
#define MKI_KEEP_thd_copy_mma_portable
#endif
#if !(defined(MOONKILN_NO_THD) || defined(MOONKILN_NO_PORTABLE))
#define MKI_KEEP_thd_blend_mma_portable
#endif
#if !(defined(MOONKILN_NO_THD) || defined(MOONKILN_NO_PORTABLE))
#define MKI_KEEP_thd_lse_mma_portable
#endif
#if !(defined(MOONKILN_NO_THD) || defined(MOONKILN_NO_PORTABLE))
#define MKI_KEEP_thd_index_mma_portable
#endif

/* Each is 1 if a kernel with that op, arch, head dim or dtype is in, and otherwise not defined. */
#if defined(MKI_KEEP_attention_backward_d64_bf16_64x128_mma_portable) || \
    defined(MKI_KEEP_attention_backward_d64_f16_64x128_mma_portable) || \
    defined(MKI_KEEP_attention_backward_d128_bf16_64x128_mma_portable) || \
    defined(MKI_KEEP_attention_backward_d128_f16_64x128_mma_portable) || \
    defined(MKI_KEEP_attention_backward_d256_bf16_32x64_mma_portable) || \
    defined(MKI_KEEP_attention_backward_d256_f16_32x64_mma_portable) || \
    defined(MKI_KEEP_attention_backward_d64_bf16_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_backward_d64_f16_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_backward_d80_bf16_64x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_backward_d96_bf16_64x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_backward_d128_bf16_64x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_backward_d128_f16_64x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_backward_d192_v128_bf16_64x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_backward_d256_bf16_64x64_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_backward_d256_f16_64x64_wgmma_sm90a)
#define MK_HAS_ATTENTION_BACKWARD 1
#endif
#if defined(MKI_KEEP_attention_decode_d64_bf16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d64_bf16_e4m3_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d64_f16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d128_bf16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d128_bf16_e4m3_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d128_f16_e4m3_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d128_f16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d256_bf16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d256_bf16_e4m3_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d256_f16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d512_bf16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d512_f16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d576_bf16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d576_f16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d576_bf16_mma_sm90a)
#define MK_HAS_ATTENTION_DECODE 1
#endif
#if defined(MKI_KEEP_attention_forward_d64_bf16_128x128_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d64_bf16_split_64x64_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d64_f16_128x128_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d128_bf16_128x64_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d128_bf16_split_64x64_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d128_bf16_paged_64x64_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d128_f16_128x64_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d256_bf16_64x64_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d256_f16_64x64_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d64_bf16_192x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d64_bf16_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d64_bf16_split_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d64_f16_192x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d64_f16_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d80_bf16_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d96_bf16_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_bf16_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_bf16_192x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_bf16_split_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_bf16_paged_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_e4m3_obf16_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_e4m3_obf16_fast_128x192_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_e4m3_obf16_fast_192x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_f16_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_f16_192x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_f16_split_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d192v128_bf16_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d256_bf16_128x80_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d256_bf16_split_128x64_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d256_f16_128x80_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d576v512_bf16_split_64x64_wgmma_sm90a)
#define MK_HAS_ATTENTION_FORWARD 1
#endif
#if defined(MKI_KEEP_attention_backward_d64_bf16_64x128_mma_portable) || \
    defined(MKI_KEEP_attention_backward_d128_bf16_64x128_mma_portable) || \
    defined(MKI_KEEP_attention_backward_d256_bf16_32x64_mma_portable) || \
    defined(MKI_KEEP_attention_backward_d64_bf16_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_backward_d80_bf16_64x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_backward_d96_bf16_64x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_backward_d128_bf16_64x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_backward_d192_v128_bf16_64x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_backward_d256_bf16_64x64_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_decode_d64_bf16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d64_bf16_e4m3_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d128_bf16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d128_bf16_e4m3_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d256_bf16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d256_bf16_e4m3_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d512_bf16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d576_bf16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d576_bf16_mma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d64_bf16_128x128_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d64_bf16_split_64x64_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d128_bf16_128x64_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d128_bf16_split_64x64_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d128_bf16_paged_64x64_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d256_bf16_64x64_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d64_bf16_192x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d64_bf16_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d64_bf16_split_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d80_bf16_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d96_bf16_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_bf16_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_bf16_192x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_bf16_split_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_bf16_paged_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_e4m3_obf16_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_e4m3_obf16_fast_128x192_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_e4m3_obf16_fast_192x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d192v128_bf16_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d256_bf16_128x80_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d256_bf16_split_128x64_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d576v512_bf16_split_64x64_wgmma_sm90a) || \
    defined(MKI_KEEP_causal_conv_bf16_mma_portable) || \
    defined(MKI_KEEP_gated_delta_decode_d128_bf16_mma_portable) || \
    defined(MKI_KEEP_gated_delta_forward_d128_bf16_mma_portable) || \
    defined(MKI_KEEP_gated_delta_backward_d128_bf16_wgmma_sm90a) || \
    defined(MKI_KEEP_gated_delta_forward_d128_bf16_wgmma_sm90a) || \
    defined(MKI_KEEP_grouped_gemm_dw_bf16_128x128_mma_portable) || \
    defined(MKI_KEEP_grouped_gemm_dx_bf16_128x128_mma_portable) || \
    defined(MKI_KEEP_grouped_gemm_bf16_128x128_mma_portable) || \
    defined(MKI_KEEP_grouped_gemm_dw_bf16_256x128_wgmma_sm90a) || \
    defined(MKI_KEEP_grouped_gemm_dx_bf16_256x128_wgmma_sm90a) || \
    defined(MKI_KEEP_grouped_gemm_bf16_256x128_wgmma_sm90a) || \
    defined(MKI_KEEP_grouped_gemm_bf16_64x128_wgmma_sm90a) || \
    defined(MKI_KEEP_moe_swiglu_bf16_128x128_mma_portable) || \
    defined(MKI_KEEP_moe_swiglu_bf16_1x16_mma_portable) || \
    defined(MKI_KEEP_moe_swiglu_bf16_192x256_wgmma_sm90a) || \
    defined(MKI_KEEP_moe_swiglu_bf16_64x128_wgmma_sm90a) || \
    defined(MKI_KEEP_moe_backward_swiglu_bf16_128x128_mma_portable) || \
    defined(MKI_KEEP_moe_backward_swiglu_bf16_192x256_wgmma_sm90a)
#define MK_HAS_BF16 1
#endif
#if defined(MKI_KEEP_cache_append_plain)
#define MK_HAS_CACHE_APPEND 1
#endif
#if defined(MKI_KEEP_attention_decode_d64_bf16_e4m3_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d128_bf16_e4m3_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d128_f16_e4m3_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d256_bf16_e4m3_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d128_e4m3_obf16_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_e4m3_obf16_fast_128x192_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_e4m3_obf16_fast_192x128_wgmma_sm90a) || \
    defined(MKI_KEEP_grouped_gemm_e4m3_128x128_mma_portable) || \
    defined(MKI_KEEP_grouped_gemm_e4m3_fp8_block_64x128_mma_portable) || \
    defined(MKI_KEEP_grouped_gemm_e4m3_256x128_wgmma_sm90a) || \
    defined(MKI_KEEP_grouped_gemm_e4m3_fp8_block_192x128_wgmma_sm90a) || \
    defined(MKI_KEEP_grouped_gemm_e4m3_fp8_block_64x128_wgmma_sm90a) || \
    defined(MKI_KEEP_grouped_gemm_e4m3_64x128_wgmma_sm90a) || \
    defined(MKI_KEEP_grouped_gemm_e4m3_fast_256x128_wgmma_sm90a)
#define MK_HAS_E4M3 1
#endif
#if defined(MKI_KEEP_attention_backward_d64_f16_64x128_mma_portable) || \
    defined(MKI_KEEP_attention_backward_d128_f16_64x128_mma_portable) || \
    defined(MKI_KEEP_attention_backward_d256_f16_32x64_mma_portable) || \
    defined(MKI_KEEP_attention_backward_d64_f16_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_backward_d128_f16_64x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_backward_d256_f16_64x64_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_decode_d64_f16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d128_f16_e4m3_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d128_f16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d256_f16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d512_f16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d576_f16_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d64_f16_128x128_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d128_f16_128x64_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d256_f16_64x64_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d64_f16_192x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d64_f16_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_f16_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_f16_192x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_f16_split_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d256_f16_128x80_wgmma_sm90a) || \
    defined(MKI_KEEP_grouped_gemm_dw_f16_128x128_mma_portable) || \
    defined(MKI_KEEP_grouped_gemm_dx_f16_128x128_mma_portable) || \
    defined(MKI_KEEP_grouped_gemm_f16_128x128_mma_portable) || \
    defined(MKI_KEEP_grouped_gemm_dw_f16_256x128_wgmma_sm90a) || \
    defined(MKI_KEEP_grouped_gemm_dx_f16_256x128_wgmma_sm90a) || \
    defined(MKI_KEEP_grouped_gemm_f16_256x128_wgmma_sm90a)
#define MK_HAS_F16 1
#endif
#if defined(MKI_KEEP_causal_conv_bf16_mma_portable) || \
    defined(MKI_KEEP_gated_delta_decode_d128_bf16_mma_portable) || \
    defined(MKI_KEEP_gated_delta_forward_d128_bf16_mma_portable) || \
    defined(MKI_KEEP_gated_delta_backward_d128_bf16_wgmma_sm90a) || \
    defined(MKI_KEEP_gated_delta_forward_d128_bf16_wgmma_sm90a)
#define MK_HAS_GATED_DELTA 1
#endif
#if defined(MKI_KEEP_grouped_gemm_dw_bf16_128x128_mma_portable) || \
    defined(MKI_KEEP_grouped_gemm_dx_bf16_128x128_mma_portable) || \
    defined(MKI_KEEP_grouped_gemm_bf16_128x128_mma_portable) || \
    defined(MKI_KEEP_grouped_gemm_e4m3_128x128_mma_portable) || \
    defined(MKI_KEEP_grouped_gemm_e4m3_fp8_block_64x128_mma_portable) || \
    defined(MKI_KEEP_grouped_gemm_dw_f16_128x128_mma_portable) || \
    defined(MKI_KEEP_grouped_gemm_dx_f16_128x128_mma_portable) || \
    defined(MKI_KEEP_grouped_gemm_f16_128x128_mma_portable) || \
    defined(MKI_KEEP_grouped_gemm_dw_bf16_256x128_wgmma_sm90a) || \
    defined(MKI_KEEP_grouped_gemm_dx_bf16_256x128_wgmma_sm90a) || \
    defined(MKI_KEEP_grouped_gemm_bf16_256x128_wgmma_sm90a) || \
    defined(MKI_KEEP_grouped_gemm_bf16_64x128_wgmma_sm90a) || \
    defined(MKI_KEEP_grouped_gemm_e4m3_256x128_wgmma_sm90a) || \
    defined(MKI_KEEP_grouped_gemm_e4m3_fp8_block_192x128_wgmma_sm90a) || \
    defined(MKI_KEEP_grouped_gemm_e4m3_fp8_block_64x128_wgmma_sm90a) || \
    defined(MKI_KEEP_grouped_gemm_e4m3_64x128_wgmma_sm90a) || \
    defined(MKI_KEEP_grouped_gemm_e4m3_fast_256x128_wgmma_sm90a) || \
    defined(MKI_KEEP_grouped_gemm_dw_f16_256x128_wgmma_sm90a) || \
    defined(MKI_KEEP_grouped_gemm_dx_f16_256x128_wgmma_sm90a) || \
    defined(MKI_KEEP_grouped_gemm_f16_256x128_wgmma_sm90a)
#define MK_HAS_GROUPED_GEMM 1
#endif
#if defined(MKI_KEEP_attention_backward_d128_bf16_64x128_mma_portable) || \
    defined(MKI_KEEP_attention_backward_d128_f16_64x128_mma_portable) || \
    defined(MKI_KEEP_attention_backward_d128_bf16_64x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_backward_d128_f16_64x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_decode_d128_bf16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d128_bf16_e4m3_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d128_f16_e4m3_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d128_f16_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d128_bf16_128x64_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d128_bf16_split_64x64_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d128_bf16_paged_64x64_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d128_f16_128x64_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d128_bf16_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_bf16_192x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_bf16_split_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_bf16_paged_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_e4m3_obf16_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_e4m3_obf16_fast_128x192_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_e4m3_obf16_fast_192x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_f16_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_f16_192x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_f16_split_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_gated_delta_decode_d128_bf16_mma_portable) || \
    defined(MKI_KEEP_gated_delta_forward_d128_bf16_mma_portable) || \
    defined(MKI_KEEP_gated_delta_backward_d128_bf16_wgmma_sm90a) || \
    defined(MKI_KEEP_gated_delta_forward_d128_bf16_wgmma_sm90a)
#define MK_HAS_HEAD_DIM_128 1
#endif
#if defined(MKI_KEEP_attention_backward_d192_v128_bf16_64x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d192v128_bf16_128x128_wgmma_sm90a)
#define MK_HAS_HEAD_DIM_192 1
#endif
#if defined(MKI_KEEP_attention_backward_d256_bf16_32x64_mma_portable) || \
    defined(MKI_KEEP_attention_backward_d256_f16_32x64_mma_portable) || \
    defined(MKI_KEEP_attention_backward_d256_bf16_64x64_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_backward_d256_f16_64x64_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_decode_d256_bf16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d256_bf16_e4m3_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d256_f16_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d256_bf16_64x64_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d256_f16_64x64_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d256_bf16_128x80_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d256_bf16_split_128x64_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d256_f16_128x80_wgmma_sm90a)
#define MK_HAS_HEAD_DIM_256 1
#endif
#if defined(MKI_KEEP_attention_decode_d512_bf16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d512_f16_mma_portable)
#define MK_HAS_HEAD_DIM_512 1
#endif
#if defined(MKI_KEEP_attention_decode_d576_bf16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d576_f16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d576_bf16_mma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d576v512_bf16_split_64x64_wgmma_sm90a)
#define MK_HAS_HEAD_DIM_576 1
#endif
#if defined(MKI_KEEP_attention_backward_d64_bf16_64x128_mma_portable) || \
    defined(MKI_KEEP_attention_backward_d64_f16_64x128_mma_portable) || \
    defined(MKI_KEEP_attention_backward_d64_bf16_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_backward_d64_f16_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_decode_d64_bf16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d64_bf16_e4m3_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d64_f16_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d64_bf16_128x128_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d64_bf16_split_64x64_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d64_f16_128x128_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d64_bf16_192x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d64_bf16_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d64_bf16_split_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d64_f16_192x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d64_f16_128x128_wgmma_sm90a)
#define MK_HAS_HEAD_DIM_64 1
#endif
#if defined(MKI_KEEP_attention_backward_d80_bf16_64x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d80_bf16_128x128_wgmma_sm90a)
#define MK_HAS_HEAD_DIM_80 1
#endif
#if defined(MKI_KEEP_attention_backward_d96_bf16_64x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d96_bf16_128x128_wgmma_sm90a)
#define MK_HAS_HEAD_DIM_96 1
#endif
#if defined(MKI_KEEP_moe_swiglu_bf16_128x128_mma_portable) || \
    defined(MKI_KEEP_moe_swiglu_bf16_1x16_mma_portable) || \
    defined(MKI_KEEP_moe_swiglu_bf16_192x256_wgmma_sm90a) || \
    defined(MKI_KEEP_moe_swiglu_bf16_64x128_wgmma_sm90a)
#define MK_HAS_MOE 1
#endif
#if defined(MKI_KEEP_moe_backward_swiglu_bf16_128x128_mma_portable) || \
    defined(MKI_KEEP_moe_backward_swiglu_bf16_192x256_wgmma_sm90a)
#define MK_HAS_MOE_BACKWARD 1
#endif
#if defined(MKI_KEEP_attention_backward_d64_bf16_64x128_mma_portable) || \
    defined(MKI_KEEP_attention_backward_d64_f16_64x128_mma_portable) || \
    defined(MKI_KEEP_attention_backward_d128_bf16_64x128_mma_portable) || \
    defined(MKI_KEEP_attention_backward_d128_f16_64x128_mma_portable) || \
    defined(MKI_KEEP_attention_backward_d256_bf16_32x64_mma_portable) || \
    defined(MKI_KEEP_attention_backward_d256_f16_32x64_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d64_bf16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d64_bf16_e4m3_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d64_f16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d128_bf16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d128_bf16_e4m3_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d128_f16_e4m3_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d128_f16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d256_bf16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d256_bf16_e4m3_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d256_f16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d512_bf16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d512_f16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d576_bf16_mma_portable) || \
    defined(MKI_KEEP_attention_decode_d576_f16_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d64_bf16_128x128_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d64_bf16_split_64x64_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d64_f16_128x128_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d128_bf16_128x64_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d128_bf16_split_64x64_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d128_bf16_paged_64x64_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d128_f16_128x64_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d256_bf16_64x64_mma_portable) || \
    defined(MKI_KEEP_attention_forward_d256_f16_64x64_mma_portable) || \
    defined(MKI_KEEP_cache_append_plain) || \
    defined(MKI_KEEP_causal_conv_bf16_mma_portable) || \
    defined(MKI_KEEP_gated_delta_decode_d128_bf16_mma_portable) || \
    defined(MKI_KEEP_gated_delta_forward_d128_bf16_mma_portable) || \
    defined(MKI_KEEP_grouped_gemm_dw_bf16_128x128_mma_portable) || \
    defined(MKI_KEEP_grouped_gemm_dx_bf16_128x128_mma_portable) || \
    defined(MKI_KEEP_grouped_gemm_bf16_128x128_mma_portable) || \
    defined(MKI_KEEP_grouped_gemm_e4m3_128x128_mma_portable) || \
    defined(MKI_KEEP_grouped_gemm_e4m3_fp8_block_64x128_mma_portable) || \
    defined(MKI_KEEP_grouped_gemm_dw_f16_128x128_mma_portable) || \
    defined(MKI_KEEP_grouped_gemm_dx_f16_128x128_mma_portable) || \
    defined(MKI_KEEP_grouped_gemm_f16_128x128_mma_portable) || \
    defined(MKI_KEEP_moe_swiglu_bf16_128x128_mma_portable) || \
    defined(MKI_KEEP_moe_swiglu_bf16_1x16_mma_portable) || \
    defined(MKI_KEEP_moe_backward_swiglu_bf16_128x128_mma_portable) || \
    defined(MKI_KEEP_router_top_k) || \
    defined(MKI_KEEP_thd_copy_mma_portable) || \
    defined(MKI_KEEP_thd_blend_mma_portable) || \
    defined(MKI_KEEP_thd_lse_mma_portable) || \
    defined(MKI_KEEP_thd_index_mma_portable)
#define MK_HAS_PORTABLE 1
#endif
#if defined(MKI_KEEP_router_top_k)
#define MK_HAS_ROUTER 1
#endif
#if defined(MKI_KEEP_attention_backward_d64_bf16_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_backward_d64_f16_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_backward_d80_bf16_64x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_backward_d96_bf16_64x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_backward_d128_bf16_64x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_backward_d128_f16_64x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_backward_d192_v128_bf16_64x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_backward_d256_bf16_64x64_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_backward_d256_f16_64x64_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_decode_d576_bf16_mma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d64_bf16_192x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d64_bf16_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d64_bf16_split_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d64_f16_192x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d64_f16_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d80_bf16_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d96_bf16_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_bf16_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_bf16_192x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_bf16_split_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_bf16_paged_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_e4m3_obf16_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_e4m3_obf16_fast_128x192_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_e4m3_obf16_fast_192x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_f16_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_f16_192x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d128_f16_split_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d192v128_bf16_128x128_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d256_bf16_128x80_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d256_bf16_split_128x64_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d256_f16_128x80_wgmma_sm90a) || \
    defined(MKI_KEEP_attention_forward_d576v512_bf16_split_64x64_wgmma_sm90a) || \
    defined(MKI_KEEP_gated_delta_backward_d128_bf16_wgmma_sm90a) || \
    defined(MKI_KEEP_gated_delta_forward_d128_bf16_wgmma_sm90a) || \
    defined(MKI_KEEP_grouped_gemm_dw_bf16_256x128_wgmma_sm90a) || \
    defined(MKI_KEEP_grouped_gemm_dx_bf16_256x128_wgmma_sm90a) || \
    defined(MKI_KEEP_grouped_gemm_bf16_256x128_wgmma_sm90a) || \
    defined(MKI_KEEP_grouped_gemm_bf16_64x128_wgmma_sm90a) || \
    defined(MKI_KEEP_grouped_gemm_e4m3_256x128_wgmma_sm90a) || \
    defined(MKI_KEEP_grouped_gemm_e4m3_fp8_block_192x128_wgmma_sm90a) || \
    defined(MKI_KEEP_grouped_gemm_e4m3_fp8_block_64x128_wgmma_sm90a) || \
    defined(MKI_KEEP_grouped_gemm_e4m3_64x128_wgmma_sm90a) || \
    defined(MKI_KEEP_grouped_gemm_e4m3_fast_256x128_wgmma_sm90a) || \
    defined(MKI_KEEP_grouped_gemm_dw_f16_256x128_wgmma_sm90a) || \
    defined(MKI_KEEP_grouped_gemm_dx_f16_256x128_wgmma_sm90a) || \
    defined(MKI_KEEP_grouped_gemm_f16_256x128_wgmma_sm90a) || \
    defined(MKI_KEEP_moe_swiglu_bf16_192x256_wgmma_sm90a) || \
    defined(MKI_KEEP_moe_swiglu_bf16_64x128_wgmma_sm90a) || \
    defined(MKI_KEEP_moe_backward_swiglu_bf16_192x256_wgmma_sm90a)
#define MK_HAS_SM_90A 1
#endif
#if defined(MKI_KEEP_thd_copy_mma_portable) || \
    defined(MKI_KEEP_thd_blend_mma_portable) || \
    defined(MKI_KEEP_thd_lse_mma_portable) || \
    defined(MKI_KEEP_thd_index_mma_portable)
#define MK_HAS_THD 1
#endif

#endif /* MOONKILN_INCLUDED */

#if defined(MOONKILN_IMPLEMENTATION) && !defined(MOONKILN_INCLUDED_IMPLEMENTATION)
#define MOONKILN_INCLUDED_IMPLEMENTATION

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/params.h"

#ifdef MOONKILN_SEPARATE_KERNELS
#ifdef __cplusplus
extern "C" {
#endif
int mk_attention_backward_d64_bf16_64x128_mma_portable_find(void **kernel);
int mk_tile_table_mma_portable_find(void **kernel);
int mk_backward_prepare_mma_portable_find(void **kernel);
int mk_backward_sinks_mma_portable_find(void **kernel);
int mk_attention_backward_d64_f16_64x128_mma_portable_find(void **kernel);
int mk_attention_backward_d128_bf16_64x128_mma_portable_find(void **kernel);
int mk_attention_backward_d128_f16_64x128_mma_portable_find(void **kernel);
int mk_attention_backward_d256_bf16_32x64_mma_portable_find(void **kernel);
int mk_attention_backward_d256_f16_32x64_mma_portable_find(void **kernel);
int mk_attention_backward_d64_bf16_128x128_wgmma_sm90a_find(void **kernel);
int mk_tile_table_wgmma_sm90a_find(void **kernel);
int mk_backward_prepare_wgmma_sm90a_find(void **kernel);
int mk_backward_sinks_wgmma_sm90a_find(void **kernel);
int mk_attention_backward_d64_f16_128x128_wgmma_sm90a_find(void **kernel);
int mk_attention_backward_d80_bf16_64x128_wgmma_sm90a_find(void **kernel);
int mk_attention_backward_d96_bf16_64x128_wgmma_sm90a_find(void **kernel);
int mk_attention_backward_d128_bf16_64x128_wgmma_sm90a_find(void **kernel);
int mk_attention_backward_d128_f16_64x128_wgmma_sm90a_find(void **kernel);
int mk_attention_backward_d192_v128_bf16_64x128_wgmma_sm90a_find(void **kernel);
int mk_attention_backward_d256_bf16_64x64_wgmma_sm90a_find(void **kernel);
int mk_attention_backward_d256_f16_64x64_wgmma_sm90a_find(void **kernel);
int mk_attention_decode_d64_bf16_mma_portable_find(void **kernel);
int mk_decode_combine_mma_portable_find(void **kernel);
int mk_attention_merge_mma_portable_find(void **kernel);
int mk_attention_decode_d64_bf16_e4m3_mma_portable_find(void **kernel);
int mk_attention_decode_d64_f16_mma_portable_find(void **kernel);
int mk_attention_decode_d128_bf16_mma_portable_find(void **kernel);
int mk_attention_decode_d128_bf16_e4m3_mma_portable_find(void **kernel);
int mk_attention_decode_d128_f16_e4m3_mma_portable_find(void **kernel);
int mk_attention_decode_d128_f16_mma_portable_find(void **kernel);
int mk_attention_decode_d256_bf16_mma_portable_find(void **kernel);
int mk_attention_decode_d256_bf16_e4m3_mma_portable_find(void **kernel);
int mk_attention_decode_d256_f16_mma_portable_find(void **kernel);
int mk_attention_decode_d512_bf16_mma_portable_find(void **kernel);
int mk_attention_decode_d512_f16_mma_portable_find(void **kernel);
int mk_attention_decode_d576_bf16_mma_portable_find(void **kernel);
int mk_attention_decode_d576_f16_mma_portable_find(void **kernel);
int mk_attention_decode_d576_bf16_mma_sm90a_find(void **kernel);
int mk_attention_forward_d64_bf16_128x128_mma_portable_find(void **kernel);
int mk_attention_forward_d64_bf16_split_64x64_mma_portable_find(void **kernel);
int mk_split_schedule_mma_portable_find(void **kernel);
int mk_split_merge_mma_portable_find(void **kernel);
int mk_attention_forward_d64_f16_128x128_mma_portable_find(void **kernel);
int mk_attention_forward_d128_bf16_128x64_mma_portable_find(void **kernel);
int mk_attention_forward_d128_bf16_split_64x64_mma_portable_find(void **kernel);
int mk_attention_forward_d128_bf16_paged_64x64_mma_portable_find(void **kernel);
int mk_attention_forward_d128_f16_128x64_mma_portable_find(void **kernel);
int mk_attention_forward_d256_bf16_64x64_mma_portable_find(void **kernel);
int mk_attention_forward_d256_f16_64x64_mma_portable_find(void **kernel);
int mk_attention_forward_d64_bf16_192x128_wgmma_sm90a_find(void **kernel);
int mk_attention_forward_d64_bf16_128x128_wgmma_sm90a_find(void **kernel);
int mk_attention_forward_d64_bf16_split_128x128_wgmma_sm90a_find(void **kernel);
int mk_split_schedule_wgmma_sm90a_find(void **kernel);
int mk_split_merge_wgmma_sm90a_find(void **kernel);
int mk_attention_forward_d64_f16_192x128_wgmma_sm90a_find(void **kernel);
int mk_attention_forward_d64_f16_128x128_wgmma_sm90a_find(void **kernel);
int mk_attention_forward_d80_bf16_128x128_wgmma_sm90a_find(void **kernel);
int mk_attention_forward_d96_bf16_128x128_wgmma_sm90a_find(void **kernel);
int mk_attention_forward_d128_bf16_128x128_wgmma_sm90a_find(void **kernel);
int mk_attention_forward_d128_bf16_192x128_wgmma_sm90a_find(void **kernel);
int mk_attention_forward_d128_bf16_split_128x128_wgmma_sm90a_find(void **kernel);
int mk_attention_forward_d128_bf16_paged_128x128_wgmma_sm90a_find(void **kernel);
int mk_attention_forward_d128_e4m3_obf16_128x128_wgmma_sm90a_find(void **kernel);
int mk_attention_forward_d128_e4m3_obf16_fast_128x192_wgmma_sm90a_find(void **kernel);
int mk_attention_forward_d128_e4m3_obf16_fast_192x128_wgmma_sm90a_find(void **kernel);
int mk_attention_forward_d128_f16_128x128_wgmma_sm90a_find(void **kernel);
int mk_attention_forward_d128_f16_192x128_wgmma_sm90a_find(void **kernel);
int mk_attention_forward_d128_f16_split_128x128_wgmma_sm90a_find(void **kernel);
int mk_attention_forward_d192v128_bf16_128x128_wgmma_sm90a_find(void **kernel);
int mk_attention_forward_d256_bf16_128x80_wgmma_sm90a_find(void **kernel);
int mk_attention_forward_d256_bf16_split_128x64_wgmma_sm90a_find(void **kernel);
int mk_attention_forward_d256_f16_128x80_wgmma_sm90a_find(void **kernel);
int mk_attention_forward_d576v512_bf16_split_64x64_wgmma_sm90a_find(void **kernel);
int mk_cache_append_plain_find(void **kernel);
int mk_causal_conv_bf16_mma_portable_find(void **kernel);
int mk_gated_delta_decode_d128_bf16_mma_portable_find(void **kernel);
int mk_gated_delta_forward_d128_bf16_mma_portable_find(void **kernel);
int mk_gated_delta_prepare_d128_bf16_mma_portable_find(void **kernel);
int mk_gated_delta_backward_d128_bf16_wgmma_sm90a_find(void **kernel);
int mk_gated_delta_replay_d128_bf16_wgmma_sm90a_find(void **kernel);
int mk_gated_delta_gradients_d128_bf16_mma_sm90a_find(void **kernel);
int mk_gated_delta_forward_d128_bf16_wgmma_sm90a_find(void **kernel);
int mk_grouped_gemm_dw_bf16_128x128_mma_portable_find(void **kernel);
int mk_route_choices_find(void **kernel);
int mk_grouped_gemm_dx_bf16_128x128_mma_portable_find(void **kernel);
int mk_grouped_gemm_bf16_128x128_mma_portable_find(void **kernel);
int mk_grouped_gemm_e4m3_128x128_mma_portable_find(void **kernel);
int mk_grouped_gemm_e4m3_fp8_block_64x128_mma_portable_find(void **kernel);
int mk_quantize_rows_find(void **kernel);
int mk_grouped_gemm_dw_f16_128x128_mma_portable_find(void **kernel);
int mk_grouped_gemm_dx_f16_128x128_mma_portable_find(void **kernel);
int mk_grouped_gemm_f16_128x128_mma_portable_find(void **kernel);
int mk_grouped_gemm_dw_bf16_256x128_wgmma_sm90a_find(void **kernel);
int mk_grouped_gemm_dx_bf16_256x128_wgmma_sm90a_find(void **kernel);
int mk_grouped_gemm_bf16_256x128_wgmma_sm90a_find(void **kernel);
int mk_grouped_gemm_bf16_64x128_wgmma_sm90a_find(void **kernel);
int mk_grouped_gemm_e4m3_256x128_wgmma_sm90a_find(void **kernel);
int mk_grouped_gemm_e4m3_fp8_block_192x128_wgmma_sm90a_find(void **kernel);
int mk_grouped_gemm_e4m3_fp8_block_64x128_wgmma_sm90a_find(void **kernel);
int mk_grouped_gemm_e4m3_64x128_wgmma_sm90a_find(void **kernel);
int mk_grouped_gemm_e4m3_fast_256x128_wgmma_sm90a_find(void **kernel);
int mk_grouped_gemm_dw_f16_256x128_wgmma_sm90a_find(void **kernel);
int mk_grouped_gemm_dx_f16_256x128_wgmma_sm90a_find(void **kernel);
int mk_grouped_gemm_f16_256x128_wgmma_sm90a_find(void **kernel);
int mk_moe_swiglu_bf16_128x128_mma_portable_find(void **kernel);
int mk_moe_swiglu_bf16_1x16_mma_portable_find(void **kernel);
int mk_moe_thin_down_bf16_find(void **kernel);
int mk_moe_combine_bf16_find(void **kernel);
int mk_moe_swiglu_bf16_192x256_wgmma_sm90a_find(void **kernel);
int mk_moe_swiglu_bf16_64x128_wgmma_sm90a_find(void **kernel);
int mk_moe_backward_swiglu_bf16_128x128_mma_portable_find(void **kernel);
int mk_moe_dweights_bf16_find(void **kernel);
int mk_moe_dbias_bf16_find(void **kernel);
int mk_moe_backward_swiglu_bf16_192x256_wgmma_sm90a_find(void **kernel);
int mk_router_top_k_find(void **kernel);
int mk_router_backward_top_k_find(void **kernel);
int mk_thd_copy_mma_portable_find(void **kernel);
int mk_thd_blend_mma_portable_find(void **kernel);
int mk_thd_lse_mma_portable_find(void **kernel);
int mk_thd_index_mma_portable_find(void **kernel);
#ifdef __cplusplus
}
#endif
#elif defined(__CUDACC__) || defined(MOONKILN_EMULATOR)
#include "kernels/attention_backward_d64_bf16_64x128_mma_portable.cuh"
#include "kernels/tile_table_mma_portable.cuh"
#include "kernels/backward_prepare_mma_portable.cuh"
#include "kernels/backward_sinks_mma_portable.cuh"
#include "kernels/attention_backward_d64_f16_64x128_mma_portable.cuh"
#include "kernels/attention_backward_d128_bf16_64x128_mma_portable.cuh"
#include "kernels/attention_backward_d128_f16_64x128_mma_portable.cuh"
#include "kernels/attention_backward_d256_bf16_32x64_mma_portable.cuh"
#include "kernels/attention_backward_d256_f16_32x64_mma_portable.cuh"
#include "kernels/attention_backward_d64_bf16_128x128_wgmma_sm90a.cuh"
#include "kernels/tile_table_wgmma_sm90a.cuh"
#include "kernels/backward_prepare_wgmma_sm90a.cuh"
#include "kernels/backward_sinks_wgmma_sm90a.cuh"
#include "kernels/attention_backward_d64_f16_128x128_wgmma_sm90a.cuh"
#include "kernels/attention_backward_d80_bf16_64x128_wgmma_sm90a.cuh"
#include "kernels/attention_backward_d96_bf16_64x128_wgmma_sm90a.cuh"
#include "kernels/attention_backward_d128_bf16_64x128_wgmma_sm90a.cuh"
#include "kernels/attention_backward_d128_f16_64x128_wgmma_sm90a.cuh"
#include "kernels/attention_backward_d192_v128_bf16_64x128_wgmma_sm90a.cuh"
#include "kernels/attention_backward_d256_bf16_64x64_wgmma_sm90a.cuh"
#include "kernels/attention_backward_d256_f16_64x64_wgmma_sm90a.cuh"
#include "kernels/attention_decode_d64_bf16_mma_portable.cuh"
#include "kernels/decode_combine_mma_portable.cuh"
#include "kernels/attention_merge_mma_portable.cuh"
#include "kernels/attention_decode_d64_bf16_e4m3_mma_portable.cuh"
#include "kernels/attention_decode_d64_f16_mma_portable.cuh"
#include "kernels/attention_decode_d128_bf16_mma_portable.cuh"
#include "kernels/attention_decode_d128_bf16_e4m3_mma_portable.cuh"
#include "kernels/attention_decode_d128_f16_e4m3_mma_portable.cuh"
#include "kernels/attention_decode_d128_f16_mma_portable.cuh"
#include "kernels/attention_decode_d256_bf16_mma_portable.cuh"
#include "kernels/attention_decode_d256_bf16_e4m3_mma_portable.cuh"
#include "kernels/attention_decode_d256_f16_mma_portable.cuh"
#include "kernels/attention_decode_d512_bf16_mma_portable.cuh"
#include "kernels/attention_decode_d512_f16_mma_portable.cuh"
#include "kernels/attention_decode_d576_bf16_mma_portable.cuh"
#include "kernels/attention_decode_d576_f16_mma_portable.cuh"
#include "kernels/attention_decode_d576_bf16_mma_sm90a.cuh"
#include "kernels/attention_forward_d64_bf16_128x128_mma_portable.cuh"
#include "kernels/attention_forward_d64_bf16_split_64x64_mma_portable.cuh"
#include "kernels/split_schedule_mma_portable.cuh"
#include "kernels/split_merge_mma_portable.cuh"
#include "kernels/attention_forward_d64_f16_128x128_mma_portable.cuh"
#include "kernels/attention_forward_d128_bf16_128x64_mma_portable.cuh"
#include "kernels/attention_forward_d128_bf16_split_64x64_mma_portable.cuh"
#include "kernels/attention_forward_d128_bf16_paged_64x64_mma_portable.cuh"
#include "kernels/attention_forward_d128_f16_128x64_mma_portable.cuh"
#include "kernels/attention_forward_d256_bf16_64x64_mma_portable.cuh"
#include "kernels/attention_forward_d256_f16_64x64_mma_portable.cuh"
#include "kernels/attention_forward_d64_bf16_192x128_wgmma_sm90a.cuh"
#include "kernels/attention_forward_d64_bf16_128x128_wgmma_sm90a.cuh"
#include "kernels/attention_forward_d64_bf16_split_128x128_wgmma_sm90a.cuh"
#include "kernels/split_schedule_wgmma_sm90a.cuh"
#include "kernels/split_merge_wgmma_sm90a.cuh"
#include "kernels/attention_forward_d64_f16_192x128_wgmma_sm90a.cuh"
#include "kernels/attention_forward_d64_f16_128x128_wgmma_sm90a.cuh"
#include "kernels/attention_forward_d80_bf16_128x128_wgmma_sm90a.cuh"
#include "kernels/attention_forward_d96_bf16_128x128_wgmma_sm90a.cuh"
#include "kernels/attention_forward_d128_bf16_128x128_wgmma_sm90a.cuh"
#include "kernels/attention_forward_d128_bf16_192x128_wgmma_sm90a.cuh"
#include "kernels/attention_forward_d128_bf16_split_128x128_wgmma_sm90a.cuh"
#include "kernels/attention_forward_d128_bf16_paged_128x128_wgmma_sm90a.cuh"
#include "kernels/attention_forward_d128_e4m3_obf16_128x128_wgmma_sm90a.cuh"
#include "kernels/attention_forward_d128_e4m3_obf16_fast_128x192_wgmma_sm90a.cuh"
#include "kernels/attention_forward_d128_e4m3_obf16_fast_192x128_wgmma_sm90a.cuh"
#include "kernels/attention_forward_d128_f16_128x128_wgmma_sm90a.cuh"
#include "kernels/attention_forward_d128_f16_192x128_wgmma_sm90a.cuh"
#include "kernels/attention_forward_d128_f16_split_128x128_wgmma_sm90a.cuh"
#include "kernels/attention_forward_d192v128_bf16_128x128_wgmma_sm90a.cuh"
#include "kernels/attention_forward_d256_bf16_128x80_wgmma_sm90a.cuh"
#include "kernels/attention_forward_d256_bf16_split_128x64_wgmma_sm90a.cuh"
#include "kernels/attention_forward_d256_f16_128x80_wgmma_sm90a.cuh"
#include "kernels/attention_forward_d576v512_bf16_split_64x64_wgmma_sm90a.cuh"
#include "kernels/cache_append_plain.cuh"
#include "kernels/causal_conv_bf16_mma_portable.cuh"
#include "kernels/gated_delta_decode_d128_bf16_mma_portable.cuh"
#include "kernels/gated_delta_forward_d128_bf16_mma_portable.cuh"
#include "kernels/gated_delta_prepare_d128_bf16_mma_portable.cuh"
#include "kernels/gated_delta_backward_d128_bf16_wgmma_sm90a.cuh"
#include "kernels/gated_delta_replay_d128_bf16_wgmma_sm90a.cuh"
#include "kernels/gated_delta_gradients_d128_bf16_mma_sm90a.cuh"
#include "kernels/gated_delta_forward_d128_bf16_wgmma_sm90a.cuh"
#include "kernels/grouped_gemm_dw_bf16_128x128_mma_portable.cuh"
#include "kernels/route_choices.cuh"
#include "kernels/grouped_gemm_dx_bf16_128x128_mma_portable.cuh"
#include "kernels/grouped_gemm_bf16_128x128_mma_portable.cuh"
#include "kernels/grouped_gemm_e4m3_128x128_mma_portable.cuh"
#include "kernels/grouped_gemm_e4m3_fp8_block_64x128_mma_portable.cuh"
#include "kernels/quantize_rows.cuh"
#include "kernels/grouped_gemm_dw_f16_128x128_mma_portable.cuh"
#include "kernels/grouped_gemm_dx_f16_128x128_mma_portable.cuh"
#include "kernels/grouped_gemm_f16_128x128_mma_portable.cuh"
#include "kernels/grouped_gemm_dw_bf16_256x128_wgmma_sm90a.cuh"
#include "kernels/grouped_gemm_dx_bf16_256x128_wgmma_sm90a.cuh"
#include "kernels/grouped_gemm_bf16_256x128_wgmma_sm90a.cuh"
#include "kernels/grouped_gemm_bf16_64x128_wgmma_sm90a.cuh"
#include "kernels/grouped_gemm_e4m3_256x128_wgmma_sm90a.cuh"
#include "kernels/grouped_gemm_e4m3_fp8_block_192x128_wgmma_sm90a.cuh"
#include "kernels/grouped_gemm_e4m3_fp8_block_64x128_wgmma_sm90a.cuh"
#include "kernels/grouped_gemm_e4m3_64x128_wgmma_sm90a.cuh"
#include "kernels/grouped_gemm_e4m3_fast_256x128_wgmma_sm90a.cuh"
#include "kernels/grouped_gemm_dw_f16_256x128_wgmma_sm90a.cuh"
#include "kernels/grouped_gemm_dx_f16_256x128_wgmma_sm90a.cuh"
#include "kernels/grouped_gemm_f16_256x128_wgmma_sm90a.cuh"
#include "kernels/moe_swiglu_bf16_128x128_mma_portable.cuh"
#include "kernels/moe_swiglu_bf16_1x16_mma_portable.cuh"
#include "kernels/moe_thin_down_bf16.cuh"
#include "kernels/moe_combine_bf16.cuh"
#include "kernels/moe_swiglu_bf16_192x256_wgmma_sm90a.cuh"
#include "kernels/moe_swiglu_bf16_64x128_wgmma_sm90a.cuh"
#include "kernels/moe_backward_swiglu_bf16_128x128_mma_portable.cuh"
#include "kernels/moe_dweights_bf16.cuh"
#include "kernels/moe_dbias_bf16.cuh"
#include "kernels/moe_backward_swiglu_bf16_192x256_wgmma_sm90a.cuh"
#include "kernels/router_top_k.cuh"
#include "kernels/router_backward_top_k.cuh"
#include "kernels/thd_copy_mma_portable.cuh"
#include "kernels/thd_blend_mma_portable.cuh"
#include "kernels/thd_lse_mma_portable.cuh"
#include "kernels/thd_index_mma_portable.cuh"
#else
#error "compile this file with nvcc, or define MOONKILN_SEPARATE_KERNELS, or generate the bundle with --embed"
#endif

#define MKI_COUNT_BEFORE_PRUNING 120

/* Failing with a reason, and reading structs that grow between releases. */

#ifdef _MSC_VER
static __declspec(thread) char mki_error[512];
#else
static __thread char mki_error[512];
#endif

/* Both record a printf-style reason; MKI_FAIL then evaluates to `status`. */
#define MKI_EXPLAIN(...) ((void)snprintf(mki_error, sizeof mki_error, __VA_ARGS__))
#define MKI_FAIL(status, ...) (MKI_EXPLAIN(__VA_ARGS__), (status))

#define MKI_TRY(call)                                                                                                  \
  do {                                                                                                                 \
    const mk_status mki_status = (call);                                                                               \
    if (mki_status != MK_OK) return mki_status;                                                                        \
  } while (0)

#define MKI_REQUIRE(condition, ...) MKI_TRY((condition) ? MK_OK : MKI_FAIL(MK_ERROR_INVALID, __VA_ARGS__))
#define MKI_SUPPORT(condition, ...) MKI_TRY((condition) ? MK_OK : MKI_FAIL(MK_ERROR_UNSUPPORTED, __VA_ARGS__))

MK_API int32_t mk_abi_version(void) { return MK_ABI_VERSION; }

MK_API const char *mk_last_error(void) { return mki_error; }

MK_API const char *mk_status_name(mk_status status) {
  static const char *const names[] = {
      "ok", "invalid", "unsupported", "not in this bundle", "workspace too small", "no driver", "CUDA error"};
  return (size_t)status < sizeof names / sizeof *names ? names[status] : "unknown status";
}

static inline mk_status mki_read_size(const char *name, const void *sized, uint32_t *size) {
  MKI_REQUIRE(sized, "%s is NULL", name);
  memcpy(size, sized, sizeof *size);
  MKI_REQUIRE(*size >= 8 && *size <= 65536, "%s.size is %u; start from its _init function, or set size to its sizeof",
              name, (unsigned)*size);
  return MK_OK;
}

/* Copies a caller's struct, whose first field is its size. Fields that an older caller lacks become zero. */
static inline mk_status mki_import(const char *name, const void *theirs, void *ours, size_t our_size) {
  uint32_t size = 0;
  MKI_TRY(mki_read_size(name, theirs, &size));
  for (size_t i = our_size; i < size; i++)
    MKI_SUPPORT(!((const char *)theirs)[i], "%s sets a field at byte %zu, which this older bundle does not know", name,
                i);
  memset(ours, 0, our_size);
  memcpy(ours, theirs, size < our_size ? size : our_size);
  return MK_OK;
}

/* A later release gives meanings to a struct's reserved flags, which this one must not ignore. */
static inline mk_status mki_check_reserved(const char *name, const bool *flags, size_t count) {
  for (size_t i = 0; i < count; i++) MKI_SUPPORT(!flags[i], "%s sets a flag that this bundle does not know", name);
  return MK_OK;
}

/* Fills as much of a caller's struct as its size, which stays, allows. */
static inline mk_status mki_export(const char *name, void *theirs, const void *ours, size_t our_size) {
  uint32_t size = 0;
  MKI_TRY(mki_read_size(name, theirs, &size));
  memset(theirs, 0, size);
  memcpy(theirs, ours, size < our_size ? size : our_size);
  memcpy(theirs, &size, sizeof size);
  return MK_OK;
}

/* Making tensors, and the checks that every operation puts them through. */

#define MKI_DATA_ALIGNMENT 16
#define MKI_MAX_STRIDE_BYTES ((int64_t)1 << 40)

#define MKI_LAST_DTYPE MK_I64

/* Sets of dtypes. */
#define MKI_DTYPE(dtype) (1u << (dtype))
#define MKI_HALVES (MKI_DTYPE(MK_F16) | MKI_DTYPE(MK_BF16))
#define MKI_FLOATS (MKI_HALVES | MKI_DTYPE(MK_F32))
#define MKI_REALS (MKI_FLOATS | MKI_DTYPE(MK_E4M3))

static inline int64_t mki_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t mki_max(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t mki_ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
static inline int64_t mki_round_up(int64_t a, int64_t b) { return mki_ceil_div(a, b) * b; }

static inline mk_divisor mki_divisor(int64_t d) {
  mk_divisor divisor = {0, 0};
  while (((int64_t)1 << divisor.shift) < d) divisor.shift++;
  divisor.reciprocal = (uint32_t)(((int64_t)1 << (31 + divisor.shift)) / d + 1);
  return divisor;
}

MK_API size_t mk_dtype_bytes(mk_dtype dtype) {
  static const size_t bytes[] = {0, 4, 2, 2, 1, 4, 1, 8};
  return (size_t)dtype <= MKI_LAST_DTYPE ? bytes[dtype] : 0;
}

MK_API const char *mk_dtype_name(mk_dtype dtype) {
  static const char *const names[] = {"absent", "f32", "f16", "bf16", "e4m3", "i32", "u8", "i64"};
  return (size_t)dtype <= MKI_LAST_DTYPE ? names[dtype] : "unknown";
}

MK_API mk_tensor mk_tensor_of(const void *data, mk_dtype dtype, int32_t rank, const int64_t *shape,
                              const int64_t *stride) {
  mk_tensor tensor;
  uint64_t elements = 1;
  memset(&tensor, 0, sizeof tensor);
  memcpy(&tensor.data, &data, sizeof data); /* one type serves inputs and outputs */
  tensor.dtype = dtype;
  tensor.rank = rank;
  for (int32_t axis = (int32_t)mki_min(rank, MK_MAX_RANK) - 1; shape && axis >= 0; axis--) {
    tensor.shape[axis] = shape[axis];
    tensor.stride[axis] = stride ? stride[axis] : (int64_t)elements;
    elements *= (uint64_t)mki_max(shape[axis], 1);
  }
  return tensor;
}

MK_API mk_tensor mk_tensor1(const void *data, mk_dtype dtype, int64_t n0) {
  return mk_tensor_of(data, dtype, 1, &n0, NULL);
}

MK_API mk_tensor mk_tensor2(const void *data, mk_dtype dtype, int64_t n0, int64_t n1) {
  const int64_t shape[] = {n0, n1};
  return mk_tensor_of(data, dtype, 2, shape, NULL);
}

MK_API mk_tensor mk_tensor3(const void *data, mk_dtype dtype, int64_t n0, int64_t n1, int64_t n2) {
  const int64_t shape[] = {n0, n1, n2};
  return mk_tensor_of(data, dtype, 3, shape, NULL);
}

MK_API mk_tensor mk_tensor4(const void *data, mk_dtype dtype, int64_t n0, int64_t n1, int64_t n2, int64_t n3) {
  const int64_t shape[] = {n0, n1, n2, n3};
  return mk_tensor_of(data, dtype, 4, shape, NULL);
}

MK_API mk_tensor mk_tensor2_strided(const void *data, mk_dtype dtype, int64_t n0, int64_t n1, int64_t s0, int64_t s1) {
  const int64_t shape[] = {n0, n1}, stride[] = {s0, s1};
  return mk_tensor_of(data, dtype, 2, shape, stride);
}

MK_API mk_tensor mk_tensor3_strided(const void *data, mk_dtype dtype, int64_t n0, int64_t n1, int64_t n2, int64_t s0,
                                    int64_t s1, int64_t s2) {
  const int64_t shape[] = {n0, n1, n2}, stride[] = {s0, s1, s2};
  return mk_tensor_of(data, dtype, 3, shape, stride);
}

MK_API mk_tensor mk_tensor4_strided(const void *data, mk_dtype dtype, int64_t n0, int64_t n1, int64_t n2, int64_t n3,
                                    int64_t s0, int64_t s1, int64_t s2, int64_t s3) {
  const int64_t shape[] = {n0, n1, n2, n3}, stride[] = {s0, s1, s2, s3};
  return mk_tensor_of(data, dtype, 4, shape, stride);
}

static inline bool mki_present(const mk_tensor *tensor) { return tensor->dtype != MK_NONE; }

/* A tensor with a rank but no dtype is a mistake, not an absence. */
static inline bool mki_absent(const mk_tensor *tensor) { return !mki_present(tensor) && tensor->rank == 0; }

static inline void mki_clear_absent(void *desc, size_t first_offset, size_t last_offset) {
  for (size_t offset = first_offset; offset <= last_offset; offset += sizeof(mk_tensor)) {
    mk_tensor *tensor = (mk_tensor *)(void *)((char *)desc + offset);
    if (mki_absent(tensor)) *tensor = mk_tensor_of(tensor->data, MK_NONE, 0, NULL, NULL);
  }
}

/* Zeroes what shapes and strides are left in the absent tensors of an imported descriptor, from field `first` to field
 * `last`, so that no later code can be misled by them. */
#define MKI_CLEAR_ABSENT(type, desc, first, last) mki_clear_absent(desc, offsetof(type, first), offsetof(type, last))

static inline bool mki_is_empty(const mk_tensor *tensor) {
  for (int32_t axis = 0; axis < tensor->rank; axis++)
    if (tensor->shape[axis] == 0) return true;
  return false;
}

/* In bytes. Nothing steps along an axis of one entry, so its stride counts as 0 whatever it says. */
static inline int64_t mki_stride(const mk_tensor *tensor, int32_t axis) {
  return tensor->shape[axis] > 1 ? tensor->stride[axis] * (int64_t)mk_dtype_bytes(tensor->dtype) : 0;
}

/* [batch, rows, heads, dim] or [rows, heads, dim]. */
static inline mk_view mki_view_of(const mk_tensor *tensor) {
  mk_view view = {NULL, 0, 0, 0};
  if (!mki_present(tensor)) return view;
  view.data = (char *)tensor->data;
  view.batch_stride = tensor->rank == 4 ? mki_stride(tensor, 0) : 0;
  view.row_stride = mki_stride(tensor, tensor->rank - 3);
  view.head_stride = mki_stride(tensor, tensor->rank - 2);
  return view;
}

/* Where real numbers belong, any precision makes sense, and we only lack the kernel. */
static inline mk_status mki_refuse_dtype(const char *name, mk_dtype dtype, uint32_t dtypes) {
  const bool makes_sense = (size_t)dtype <= MKI_LAST_DTYPE && (MKI_DTYPE(dtype) & MKI_REALS) && (dtypes & MKI_REALS);
  char legal[64] = "";
  size_t used = 0;
  for (int32_t each = MK_F32; each <= MKI_LAST_DTYPE; each++)
    if (dtypes & MKI_DTYPE(each))
      used += (size_t)snprintf(legal + used, sizeof legal - used, "%s%s", used ? " or " : "",
                               mk_dtype_name((mk_dtype)each));
  return MKI_FAIL(makes_sense ? MK_ERROR_UNSUPPORTED : MK_ERROR_INVALID, "%s.dtype is %s; it must be %s", name,
                  mk_dtype_name(dtype), legal);
}

/* The tensor is present, with one of these dtypes, a rank in this range, and sizes and strides that make sense. */
static inline mk_status mki_check_tensor(const char *name, const mk_tensor *tensor, uint32_t dtypes, int32_t min_rank,
                                         int32_t max_rank) {
  if ((size_t)tensor->dtype > MKI_LAST_DTYPE || !(dtypes & MKI_DTYPE(tensor->dtype)))
    return mki_refuse_dtype(name, tensor->dtype, dtypes);
  MKI_REQUIRE(min_rank < max_rank || tensor->rank == min_rank, "%s.rank is %d; it must be %d", name, tensor->rank,
              min_rank);
  MKI_REQUIRE(tensor->rank >= min_rank && tensor->rank <= max_rank, "%s.rank is %d; it must be from %d to %d", name,
              tensor->rank, min_rank, max_rank);
  const int64_t stride_limit = MKI_MAX_STRIDE_BYTES / (int64_t)mki_max((int64_t)mk_dtype_bytes(tensor->dtype), 1);
  for (int32_t axis = 0; axis < tensor->rank; axis++) {
    const long long size = tensor->shape[axis], stride = tensor->stride[axis];
    MKI_REQUIRE(size >= 0, "%s.shape[%d] is %lld; it must not be negative", name, axis, size);
    MKI_SUPPORT(size <= INT32_MAX, "%s.shape[%d] is %lld; it must be under 2^31", name, axis, size);
    MKI_SUPPORT(size <= 1 || (stride >= 0 && stride < stride_limit),
                "%s.stride[%d] is %lld; it must be from 0 to under 2^40 bytes", name, axis, stride);
  }
  return MK_OK;
}

static inline mk_status mki_check_optional(const char *name, const mk_tensor *tensor, uint32_t dtypes, int32_t min_rank,
                                           int32_t max_rank) {
  return mki_absent(tensor) ? MK_OK : mki_check_tensor(name, tensor, dtypes, min_rank, max_rank);
}

static inline mk_status mki_check_size(const char *name, const mk_tensor *tensor, int32_t axis, int64_t expected,
                                       const char *meaning) {
  MKI_REQUIRE(tensor->shape[axis] == expected, "%s.shape[%d] is %lld; it must be %lld, %s", name, axis,
              (long long)tensor->shape[axis], (long long)expected, meaning);
  return MK_OK;
}

static inline mk_status mki_check_unit_stride(const char *name, const mk_tensor *tensor) {
  const int32_t last = tensor->rank - 1;
  MKI_SUPPORT(!mki_present(tensor) || tensor->shape[last] <= 1 || tensor->stride[last] == 1,
              "%s.stride[%d] is %lld; the last stride must be 1", name, last, (long long)tensor->stride[last]);
  return MK_OK;
}

static inline mk_status mki_check_contiguous_matrix(const char *name, const mk_tensor *tensor) {
  if (!mki_present(tensor) || mki_is_empty(tensor)) return MK_OK;
  MKI_SUPPORT(tensor->shape[0] == 1 || tensor->stride[0] == tensor->shape[1], "%s.stride[0] is %lld; it must be %lld",
              name, (long long)tensor->stride[0], (long long)tensor->shape[1]);
  return mki_check_unit_stride(name, tensor);
}

/* Every row is contiguous and starts on a 16-byte boundary. */
static inline mk_status mki_check_rows(const char *name, const mk_tensor *tensor) {
  MKI_TRY(mki_check_unit_stride(name, tensor));
  for (int32_t axis = 0; axis < tensor->rank - 1; axis++)
    MKI_SUPPORT(mki_stride(tensor, axis) % MKI_DATA_ALIGNMENT == 0,
                "%s.stride[%d] is %lld; it must be a multiple of 16 bytes", name, axis,
                (long long)tensor->stride[axis]);
  return MK_OK;
}

/* No two elements of an output share an address: each axis steps over the whole of every finer one. */
static inline mk_status mki_check_writable(const char *name, const mk_tensor *tensor) {
  if (mki_is_empty(tensor)) return MK_OK;
  for (int32_t axis = 0; axis < tensor->rank; axis++) {
    double extent = 0;
    for (int32_t other = 0; other < tensor->rank; other++)
      if (other != axis && tensor->stride[other] <= tensor->stride[axis])
        extent += (double)tensor->stride[other] * (double)(tensor->shape[other] - 1);
    MKI_REQUIRE(tensor->shape[axis] == 1 || (double)tensor->stride[axis] > extent,
                "%s.stride[%d] is %lld, so elements of this output overlap", name, axis,
                (long long)tensor->stride[axis]);
  }
  return MK_OK;
}

/* If present, the tensor has the dtype and shape of `expected`. */
static inline mk_status mki_check_like(const char *name, const mk_tensor *tensor, const mk_tensor *expected) {
  MKI_TRY(mki_check_optional(name, tensor, MKI_DTYPE(expected->dtype), expected->rank, expected->rank));
  for (int32_t axis = 0; axis < tensor->rank; axis++)
    MKI_TRY(mki_check_size(name, tensor, axis, expected->shape[axis], "to match the inputs"));
  return MK_OK;
}

/* For a launch. An alignment of 0 means that of one element. Absent and empty tensors need no data. */
static inline mk_status mki_check_data(const char *name, const mk_tensor *tensor, size_t alignment) {
  MKI_REQUIRE(mki_present(tensor) || !tensor->data, "%s.dtype is absent, but it has data", name);
  if (!mki_present(tensor) || mki_is_empty(tensor)) return MK_OK;
  if (!alignment) alignment = mk_dtype_bytes(tensor->dtype);
  MKI_REQUIRE(tensor->data, "%s.data is NULL", name);
  MKI_REQUIRE(((uintptr_t)tensor->data & (alignment - 1)) == 0, "%s.data is %p; it must be aligned to %zu bytes", name,
              tensor->data, alignment);
  return MK_OK;
}

/* Checking a call's lists of blocks. */

#define MKI_LIST_BLOCK 128 /* a multiple of every tile that walks lists */

static inline int32_t mki_block_size(int32_t given) { return given ? given : MKI_LIST_BLOCK; }

static inline mk_status mki_check_block_size(const char *name, int32_t size) {
  MKI_REQUIRE(size >= 0, "%s is %d; it must not be negative", name, size);
  MKI_SUPPORT(size % MKI_LIST_BLOCK == 0 && size <= MK_MAX_ROWS, "%s is %d; it must be a multiple of %d, up to 2^28",
              name, size, MKI_LIST_BLOCK);
  return MK_OK;
}

/* One list for each of the kv_num_blocks. */
static inline mk_status mki_check_block_indices(const char *name, const mk_tensor *indices, const mk_tensor *counts) {
  MKI_TRY(mki_check_tensor(name, indices, MKI_DTYPE(MK_I32), 4, 4));
  for (int32_t axis = 0; axis < 3; axis++)
    MKI_TRY(mki_check_size(name, indices, axis, counts->shape[axis], "as in kv_num_blocks"));
  return mki_check_unit_stride(name, indices);
}

static inline mk_status mki_check_block_lists(const mk_attention_desc *d, const mk_attention_problem *p) {
  const mk_tensor *counts = &d->kv_num_blocks;
  const bool has_full = !mki_absent(&d->full_kv_num_blocks) || !mki_absent(&d->full_kv_indices);
  MKI_TRY(mki_check_block_size("block_q", d->block_q));
  MKI_TRY(mki_check_block_size("block_k", d->block_k));
  if (mki_absent(counts) && mki_absent(&d->kv_indices) && !has_full) return MK_OK;
  MKI_TRY(mki_check_tensor("kv_num_blocks", counts, MKI_DTYPE(MK_I32), 3, 3));
  if (counts->shape[0] != 1)
    MKI_TRY(mki_check_size("kv_num_blocks", counts, 0, p->batch, "the number of sequences, or 1"));
  if (counts->shape[1] != 1) MKI_TRY(mki_check_size("kv_num_blocks", counts, 1, p->heads, "the number of heads, or 1"));
  const int64_t blocks = mki_ceil_div(p->queries.rows, mki_block_size(d->block_q));
  if (d->q.rank == 4 && !mki_present(&d->seqlens_q) && counts->shape[2] < blocks)
    return mki_check_size("kv_num_blocks", counts, 2, blocks, "the number of blocks of queries, or more");
  MKI_TRY(mki_check_block_indices("kv_indices", &d->kv_indices, counts));
  if (!has_full) return MK_OK;
  MKI_TRY(mki_check_tensor("full_kv_num_blocks", &d->full_kv_num_blocks, MKI_DTYPE(MK_I32), 3, 3));
  MKI_TRY(mki_check_like("full_kv_num_blocks", &d->full_kv_num_blocks, counts));
  return mki_check_block_indices("full_kv_indices", &d->full_kv_indices, counts);
}

/* What host code knows of each format of a cache, and checking a tensor that is in one. */

typedef struct mki_cache_format {
  mk_cache_format id;
  const char *name;
  int32_t step, step_bytes; /* a row has a multiple of `step` columns, which take `step_bytes` each time */
  int32_t scale_bytes;      /* that a row has besides; 0 if the scales lie among the codes */
  int32_t rotary_bytes;     /* of its step, which follow the scales */
  int32_t alignment;
  bool is_latent;         /* a row has one step, and holds both keys and values */
  bool scales_after_page; /* not in the row */
} mki_cache_format;

/* NULL if there is none. */
static inline const mki_cache_format *mki_cache_format_of(mk_cache_format id) {
  static const mki_cache_format all[] = {
      {MK_CACHE_PLAIN, "plain", 0, 0, 0, 0, MKI_DATA_ALIGNMENT, false, false},
      {MK_CACHE_FP8_PAGE, "fp8_page", 16, 16, 4,
       0, 4, false,
       true},
      {MK_CACHE_FP8_TOKEN, "fp8_token", 16, 16, 4,
       0, 4, false,
       false},
      {MK_CACHE_INT8_TOKEN, "int8_token", 16, 16, 4,
       0, 4, false,
       false},
      {MK_CACHE_MLA_V32, "mla_v32", 576, 640, 16,
       128, 16, true,
       false},
      {MK_CACHE_MLA_V4, "mla_v4", 512, 576, 8,
       128, 16, true,
       true},
      {MK_CACHE_MLA_V41, "mla_v41", 512, 512, 16,
       0, 16, true,
       false},
      {MK_CACHE_Q4_0, "q4_0", 32, 18, 0,
       0, 2, false,
       false},
      {MK_CACHE_Q8_0, "q8_0", 32, 34, 0,
       0, 2, false,
       false},
  };
  for (size_t index = 0; index < sizeof all / sizeof *all; index++)
    if (all[index].id == id) return &all[index];
  return NULL;
}

/* A cache of any format, as kernels see it. */
typedef struct mki_cache {
  mk_view rows;
  mk_view scales; /* where each row's scales start; absent if the cache is plain */
  int32_t columns;
} mki_cache;

static inline mk_status mki_cache_columns(const char *name, const mk_tensor *tensor, const mki_cache_format *format,
                                          int32_t *columns) {
  const long long bytes = tensor->shape[tensor->rank - 1], steps = (bytes - format->scale_bytes) / format->step_bytes;
  MKI_REQUIRE(!format->is_latent || bytes == format->step_bytes + format->scale_bytes,
              "%s.shape[%d] is %lld; a row of %s has %d bytes", name, tensor->rank - 1, bytes, format->name,
              format->step_bytes + format->scale_bytes);
  MKI_REQUIRE(steps > 0 && steps < 1 << 20 && bytes == steps * format->step_bytes + format->scale_bytes,
              "%s.shape[%d] is %lld; a row of %s has %d bytes for every %d columns, and %d more", name,
              tensor->rank - 1, bytes, format->name, format->step_bytes, format->step, format->scale_bytes);
  *columns = (int32_t)steps * format->step;
  return MK_OK;
}

/* The tensor describes whole rows, one after the other, although each page keeps their scales at its end. */
static inline mk_status mki_move_scales_after_page(const char *name, const mk_tensor *tensor,
                                                   const mki_cache_format *format, mki_cache *cache) {
  const int32_t last = tensor->rank - 1;
  const long long bytes = tensor->shape[last], rows = tensor->shape[last - 2];
  MKI_SUPPORT(tensor->shape[last - 1] == 1, "%s has %lld heads; %s has one", name, (long long)tensor->shape[last - 1],
              format->name);
  MKI_REQUIRE(rows <= 1 || tensor->stride[last - 2] == bytes, "%s.stride[%d] is %lld; in %s it must be %lld", name,
              last - 2, (long long)tensor->stride[last - 2], format->name, bytes);
  cache->rows.row_stride = bytes - format->scale_bytes;
  cache->scales.row_stride = format->scale_bytes;
  if (tensor->data) cache->scales.data += rows * cache->rows.row_stride;
  return MK_OK;
}

/* Checks a cache [pages or B, rows, heads, bytes or D], or without the first axis. If plain, it has one of `dtypes`. */
static inline mk_status mki_cache_rows(const char *name, const mk_tensor *tensor, mk_cache_format id, uint32_t dtypes,
                                       mki_cache *cache) {
  const mki_cache_format *format = mki_cache_format_of(id);
  memset(cache, 0, sizeof *cache);
  MKI_REQUIRE(format, "the format of %s is %d, which is no mk_cache_format", name, (int)id);
  MKI_REQUIRE(!id || tensor->dtype == MK_U8, "%s.dtype is %s; a cache in %s must be u8", name,
              mk_dtype_name(tensor->dtype), format->name);
  MKI_TRY(mki_check_tensor(name, tensor, id ? MKI_DTYPE(MK_U8) : dtypes, 3, 4));
  const int32_t last = tensor->rank - 1;
  cache->rows = mki_view_of(tensor);
  cache->columns = (int32_t)tensor->shape[last];
  if (!id) return MK_OK;
  MKI_TRY(mki_cache_columns(name, tensor, format, &cache->columns));
  MKI_TRY(mki_check_unit_stride(name, tensor));
  for (int32_t axis = 0; axis < (format->scales_after_page ? last - 2 : last); axis++)
    MKI_SUPPORT(mki_stride(tensor, axis) % format->alignment == 0,
                "%s.stride[%d] is %lld; in %s it must be a multiple of %d", name, axis, (long long)tensor->stride[axis],
                format->name, format->alignment);
  cache->scales = cache->rows;
  if (format->scales_after_page) return mki_move_scales_after_page(name, tensor, format, cache);
  if (tensor->data && format->scale_bytes)
    cache->scales.data += tensor->shape[last] - format->rotary_bytes - format->scale_bytes;
  return MK_OK;
}

/* For a launch, after mki_cache_rows. */
static inline mk_status mki_check_cache_data(const char *name, const mk_tensor *tensor, mk_cache_format id) {
  return mki_check_data(name, tensor, (size_t)mki_cache_format_of(id)->alignment);
}

/* What is known of each GPU and instruction family, without asking the driver. */

#define MKI_OLDEST_CAPABILITY 80

typedef struct mki_arch_facts {
  int32_t compute_capability;
  int32_t sm_count;
  int32_t shared_bytes_per_block;
  int32_t shared_bytes_per_sm;
  const char *advised; /* the arch to name in a manifest: its own if tiles were chosen on it, or else portable */
} mki_arch_facts;

/* An unknown GPU gets the first row, which is that of the portable arch. */
static inline const mki_arch_facts *mki_arch_of(int32_t compute_capability) {
  static const mki_arch_facts facts[] = {
      {80, 108, 101376, 102400, "portable"}, /* portable */
      {80, 108, 166912, 167936, "sm_80"}, /* sm_80 */
      {86, 108, 101376, 102400, "portable"}, /* sm_86 */
      {87, 108, 166912, 167936, "portable"}, /* sm_87 */
      {89, 108, 101376, 102400, "portable"}, /* sm_89 */
      {90, 132, 232448, 233472, "sm_90a"}, /* sm_90a */
      {100, 148, 232448, 233472, "portable"}, /* sm_100a */
      {103, 148, 232448, 233472, "portable"}, /* sm_103a */
      {110, 20, 232448, 233472, "portable"}, /* sm_110 */
      {120, 108, 101376, 102400, "portable"}, /* sm_120 */
      {121, 108, 101376, 102400, "portable"}, /* sm_121 */
  };
  for (size_t index = 1; index < sizeof facts / sizeof *facts; index++)
    if (facts[index].compute_capability == compute_capability) return &facts[index];
  return &facts[0];
}

typedef struct mki_family_facts {
  const char *name;
  int32_t compute_capability; /* the only one that has these instructions, or 0 */
  const char *arch;           /* of that GPU, or NULL */
  const char *flags;          /* with which nvcc compiles them */
  bool is_opt_in;             /* a bundle holds such kernels only if its manifest asked for them */
} mki_family_facts;

#define MKI_FAMILY_COUNT 4

static inline const mki_family_facts *mki_facts_of(mk_family family) {
  static const mki_family_facts facts[MKI_FAMILY_COUNT] = {
      {"any", 0, NULL, "", false},
      {"mma", 0, NULL, "-gencode flags that cover this GPU", false},
      {"wgmma", 90, "sm_90a", "-gencode arch=compute_90a,code=sm_90a", false},
      {"tcgen05", 100, "sm_100a", "-gencode arch=compute_100a,code=sm_100a", true},
  };
  return &facts[family];
}

/* Naming the manifest entry that would serve a call, in the message and as mk_plan's `missing`. */

#define MKI_ENTRY_BYTES 2048

#ifdef _MSC_VER
static __declspec(thread) char mki_entry[MKI_ENTRY_BYTES];
#else
static __thread char mki_entry[MKI_ENTRY_BYTES];
#endif

/* Like strcat, but stops when `text` is full. */
static inline void mki_append(char *text, size_t size, const char *more) {
  size_t used = strlen(text);
  while (*more && used + 1 < size) text[used++] = *more++;
  text[used] = '\0';
}

/* Appends `key = "value"` to a list of manifest parameters. The value may be any text. */
static inline void mki_describe_text(char *text, size_t size, const char *key, const char *value) {
  mki_append(text, size, *text ? ", " : "");
  mki_append(text, size, key);
  mki_append(text, size, " = \"");
  for (; *value; value++) {
    const unsigned char byte = (unsigned char)*value;
    char spelt[8] = {*value};
    if (byte < ' ' || byte > '~' || byte == '"' || byte == '\\') (void)snprintf(spelt, sizeof spelt, "\\x%02X", byte);
    mki_append(text, size, spelt);
  }
  mki_append(text, size, "\"");
}

/* Writes mki_entry. Gives it, or NULL if it was cut short. */
static inline const char *mki_write_entry(const char *op, const char *parameters, int32_t compute_capability,
                                          mk_family family) {
  const mki_family_facts *facts = mki_facts_of(family);
  const char *arch = facts->arch ? facts->arch : mki_arch_of(compute_capability)->advised;
  (void)snprintf(mki_entry, sizeof mki_entry, "{ op = \"%.100s\"%s", op, *parameters ? ", " : "");
  mki_append(mki_entry, sizeof mki_entry, parameters);
  mki_describe_text(mki_entry, sizeof mki_entry, "arch", arch);
  if (family != MK_FAMILY_ANY) mki_describe_text(mki_entry, sizeof mki_entry, "family", facts->name);
  mki_append(mki_entry, sizeof mki_entry, " }");
  return strlen(mki_entry) + 1 < sizeof mki_entry ? mki_entry : NULL;
}

/* The plan may be NULL, or that of an older caller, which lacks the field. */
static inline void mki_set_missing(mk_plan *plan, const char *entry) {
  if (plan && plan->size >= offsetof(mk_plan, missing) + sizeof plan->missing) plan->missing = entry;
}

/* Ends a _plan function, given the status of making `ours`. A refusal changes only `missing` in the caller's plan. */
static inline mk_status mki_export_plan(mk_status status, const mk_plan *ours, mk_plan *theirs) {
  if (status == MK_OK) return mki_export("plan", theirs, ours, sizeof *ours);
  mki_set_missing(theirs, status == MK_ERROR_NOT_IN_BUNDLE ? ours->missing : NULL);
  return status;
}

/* What the functions of an operation do in a bundle that has none of its kernels, and so none of its host code.
 * `needed` names the parameters that have no default. The device and the plan may be NULL. */
static inline mk_status mki_refuse_absent(const char *op, const char *needed, const mk_device *device, mk_plan *plan) {
  mki_set_missing(plan, mki_write_entry(op, "", device ? device->compute_capability : 0, MK_FAMILY_ANY));
  return MKI_FAIL(MK_ERROR_NOT_IN_BUNDLE, "this bundle has no %.100s; add to the manifest: %.200s%s%.100s", op,
                  mki_entry, *needed ? ", with this call's " : "", needed);
}

/* Multi-head latent attention (MLA), whose values are also part of the keys: the forms that a descriptor gives it in.
 */

#define MKI_WIDEST_V 512 /* wider keys are MLA's, and hold the values */
#define MKI_WIDEST_ROPE 64

static inline int64_t mki_columns(const mk_tensor *tensor) { return tensor->shape[tensor->rank - 1]; }

/* Returns whether v is the first columns of k, and fills it in if it was left out to say so. */
static inline bool mki_find_values_in_keys(mk_attention_desc *d) {
  if (mki_columns(&d->k) < MKI_WIDEST_V) return false;
  if (mki_present(&d->v)) return mki_columns(&d->k) > MKI_WIDEST_V;
  d->v = d->k;
  d->v.shape[d->v.rank - 1] = MKI_WIDEST_V;
  return true;
}

static inline mk_status mki_check_latent_strides(const mk_attention_desc *d) {
  const mk_view k = mki_view_of(&d->k), v = mki_view_of(&d->v);
  MKI_SUPPORT(mki_columns(&d->k) <= MKI_WIDEST_V + MKI_WIDEST_ROPE && mki_columns(&d->v) <= MKI_WIDEST_V,
              "the head dims are %d and %d; they may be at most 576 and 512", (int)mki_columns(&d->k),
              (int)mki_columns(&d->v));
  MKI_SUPPORT(mki_columns(&d->k) <= MKI_WIDEST_V || mki_is_empty(&d->k) ||
                  (k.batch_stride == v.batch_stride && k.row_stride == v.row_stride && k.head_stride == v.head_stride),
              "the head dim of k is %d, so v must be its first columns, but their strides differ",
              (int)mki_columns(&d->k));
  return MK_OK;
}

static inline mk_status mki_check_latent_data(const mk_attention_desc *d) {
  MKI_SUPPORT(mki_columns(&d->k) <= MKI_WIDEST_V || mki_is_empty(&d->k) || d->k.data == d->v.data,
              "the head dim of k is %d, so v must be its first columns, but their data differ",
              (int)mki_columns(&d->k));
  return MK_OK;
}

static inline mk_status mki_check_qv(const mk_attention_desc *d) {
  const int32_t last = d->q.rank - 1;
  if (!mki_present(&d->qv)) return MK_OK;
  MKI_TRY(mki_check_tensor("qv", &d->qv, MKI_DTYPE(d->q.dtype), d->q.rank, d->q.rank));
  for (int32_t axis = 0; axis < last; axis++) MKI_TRY(mki_check_size("qv", &d->qv, axis, d->q.shape[axis], "as in q"));
  MKI_TRY(mki_check_size("qv", &d->qv, last, mki_columns(&d->v), "the head dim of v"));
  MKI_SUPPORT(mki_columns(&d->q) <= MKI_WIDEST_ROPE && mki_columns(&d->v) >= MKI_WIDEST_V / 2,
              "the head dims are %d and %d; with qv, that of q may be at most 64, and that of v is at least 256",
              (int)mki_columns(&d->q), (int)mki_columns(&d->v));
  return mki_check_rows("qv", &d->qv);
}

/* The k and v of an attention descriptor, in whatever formats they have. */

static inline bool mki_has_formats(const mk_attention_desc *d) { return d->k_format || d->v_format; }

/* The dtype of whichever of k and v is plain, or u8 if neither is. */
static inline mk_dtype mki_plain_dtype(const mk_attention_desc *d) { return d->k_format ? d->v.dtype : d->k.dtype; }

/* Adds the manifest keys that ask for them. */
static inline void mki_describe_formats(const mk_attention_desc *d, char *text, size_t size) {
  if (d->k_format) mki_describe_text(text, size, "k_format", mki_cache_format_of(d->k_format)->name);
  if (d->v_format != d->k_format) mki_describe_text(text, size, "v_format", mki_cache_format_of(d->v_format)->name);
}

static inline mk_status mki_values_in_quantised_keys(mk_attention_desc *d, mk_attention_problem *p) {
  const char *format = mki_cache_format_of(d->k_format)->name;
  MKI_SUPPORT(!mki_present(&d->v), "k is in %s with a head dim of %d, so v is its first columns, and must be absent",
              format, (int)mki_columns(&d->k));
  MKI_REQUIRE(!d->v_format || d->v_format == d->k_format, "v is absent, so v_format must be that of k, %s", format);
  (void)mki_find_values_in_keys(d);
  d->v_format = d->k_format;
  p->v = p->k;
  p->v_row_scales = p->k_row_scales;
  return MK_OK;
}

/* Checks k and v and takes their views. From here on, the last axis of each counts columns, even if it is quantised. */
static inline mk_status mki_attention_caches(mk_attention_desc *d, mk_attention_problem *p, bool *v_in_k) {
  const uint32_t dtypes = mki_has_formats(d) ? MKI_HALVES : MKI_HALVES | MKI_DTYPE(MK_E4M3);
  mki_cache k, v;
  MKI_TRY(mki_cache_rows("k", &d->k, d->k_format, dtypes, &k));
  d->k.shape[d->k.rank - 1] = k.columns;
  p->k = k.rows;
  p->k_row_scales = k.scales;
  *v_in_k = d->k_format && k.columns >= MKI_WIDEST_V &&
            (!mki_present(&d->v) || k.columns > MKI_WIDEST_V || mki_cache_format_of(d->k_format)->is_latent);
  if (*v_in_k) return mki_values_in_quantised_keys(d, p);
  *v_in_k = mki_find_values_in_keys(d);
  MKI_REQUIRE(!*v_in_k || !d->v_format, "v is the first columns of a plain k, so v_format must be plain");
  MKI_TRY(mki_cache_rows("v", &d->v, d->v_format, mki_has_formats(d) ? dtypes : MKI_DTYPE(d->k.dtype), &v));
  MKI_REQUIRE(d->v.rank == d->k.rank, "v.rank is %d; it must be %d", d->v.rank, d->k.rank);
  MKI_SUPPORT(!mki_cache_format_of(d->v_format)->is_latent, "v_format is %s, which holds keys too; give it as k alone",
              mki_cache_format_of(d->v_format)->name);
  d->v.shape[d->v.rank - 1] = v.columns;
  p->v = v.rows;
  p->v_row_scales = v.scales;
  return MK_OK;
}

/* The dispatch table, and choosing a kernel from it. Nothing here needs a GPU. */

#define MKI_WORKSPACE_ALIGNMENT 256
#define MKI_IMAGE_PIECE 4000 /* bytes in one string literal of an embedded image; C99 promises only 4095 */
#define MKI_NO_FIT (-1.0)

typedef struct mki_row {
  mk_kernel_info info;
  const char *symbol;
  int32_t compute_capability; /* of info.arch; 0 for the portable tiles */
  int32_t blocks_per_sm;
  const void *traits;                       /* the struct mki_<role>_traits, if there is one */
  int (*find)(void **kernel);               /* in the source form */
  const char (*image)[MKI_IMAGE_PIECE + 1]; /* in the embedded form */
  size_t image_bytes;
  bool tuned_only;            /* it is here because it won on some tuned shape, and serves no others */
  const char *const *aliases; /* the names of dropped kernels that it succeeds, up to a NULL; or NULL */
} mki_row;

/* The generator defines this and mk_kernel_count. */
static const mki_row *mki_rows(void);

#ifndef MKI_COUNT_BEFORE_PRUNING
#define MKI_COUNT_BEFORE_PRUNING 0
#endif

MK_API const mk_kernel_info *mk_kernel_at(int32_t index) {
  return index >= 0 && index < mk_kernel_count() ? &mki_rows()[index].info : NULL;
}

MK_API mk_device mk_device_init(int32_t compute_capability) {
  const mki_arch_facts *facts = mki_arch_of(compute_capability);
  mk_device device;
  memset(&device, 0, sizeof device);
  device.size = sizeof device;
  device.compute_capability = compute_capability;
  device.sm_count = facts->sm_count;
  device.shared_bytes_per_block = facts->shared_bytes_per_block;
  device.shared_bytes_per_sm = facts->shared_bytes_per_sm;
  return device;
}

MK_API mk_plan mk_plan_init(void) {
  mk_plan plan;
  memset(&plan, 0, sizeof plan);
  plan.size = sizeof plan;
  plan.workspace_alignment = MKI_WORKSPACE_ALIGNMENT;
  plan.data_alignment = MKI_DATA_ALIGNMENT;
  return plan;
}

static inline mk_status mki_import_device(const mk_device *theirs, mk_device *device) {
  MKI_TRY(mki_import("device", theirs, device, sizeof *device));
  MKI_REQUIRE(device->sm_count > 0, "device.sm_count is %d; it must be positive", device->sm_count);
  MKI_SUPPORT(device->compute_capability >= MKI_OLDEST_CAPABILITY,
              "device.compute_capability is %d; it must be %d (Ampere) or more", device->compute_capability,
              MKI_OLDEST_CAPABILITY);
  return MK_OK;
}

/* Reserves the next part of the workspace, and returns its offset. */
static inline size_t mki_reserve(mk_plan *plan, int64_t bytes) {
  const size_t offset = plan->workspace_bytes;
  plan->workspace_bytes += (size_t)mki_round_up(bytes, MKI_WORKSPACE_ALIGNMENT);
  return offset;
}

static inline mk_status mki_check_workspace(const mk_plan *plan, const void *workspace, size_t bytes) {
  if (plan->workspace_bytes == 0) return MK_OK;
  if (!workspace || bytes < plan->workspace_bytes)
    return MKI_FAIL(MK_ERROR_WORKSPACE, "the workspace has %zu bytes; the plan asks for %zu", workspace ? bytes : 0,
                    plan->workspace_bytes);
  MKI_REQUIRE((uintptr_t)workspace % MKI_WORKSPACE_ALIGNMENT == 0, "workspace is %p; it must be aligned to %d bytes",
              workspace, MKI_WORKSPACE_ALIGNMENT);
  return MK_OK;
}

/* What an operation asks of the table. */
typedef struct mki_request {
  const char *op;
  const char *role;
  mk_family family;   /* from the descriptor */
  const char *kernel; /* from the descriptor */
  const void *call;   /* passed to the two functions */
  /* The time that a row's kernel would take, in any one unit, or MKI_NO_FIT. */
  double (*cost)(const mki_row *row, const mk_device *device, const void *call);
  /* Writes the manifest parameters of a kernel that would fit, as Lua; see also mki_describe_text. */
  void (*describe)(const void *call, char *text, size_t size);
} mki_request;

static inline bool mki_family_runs(mk_family family, const mk_device *device) {
  const int32_t needed = mki_facts_of(family)->compute_capability;
  return needed ? device->compute_capability == needed : device->compute_capability >= MKI_OLDEST_CAPABILITY;
}

/* A kernel of an opt-in family is there because the manifest asked for it, so one that fits wins. */
#define MKI_ASKED_FOR_FACTOR 1e-6

/* Tiles chosen for this GPU come first, then the portable ones, then those of other GPUs. */
static inline double mki_arch_penalty(const mki_row *row, const mk_device *device) {
  if (mki_facts_of(row->info.family)->is_opt_in) return MKI_ASKED_FOR_FACTOR;
  return row->compute_capability == device->compute_capability ? 1 : row->compute_capability == 0 ? 1.3 : 1.4;
}

/* A tuned shape speaks for the calls whose sizes differ from its own by less than this factor, all multiplied. */
#define MKI_TUNED_REACH 1.5

typedef struct mki_nearest {
  const char *kernel;
  double distance;
} mki_nearest;

static inline double mki_ratio(int64_t a, int64_t b) {
  return (double)mki_max(a, b) / (double)mki_max(mki_min(a, b), 1);
}

static inline void mki_consider(mki_nearest *nearest, double distance, const char *kernel) {
  if (distance >= nearest->distance) return;
  nearest->kernel = kernel;
  nearest->distance = distance;
}

/* The kernel that won on the nearest tuned shape, or NULL. A winner replaces only the kernel that it was timed against.
 */
#ifdef MKI_IS_TUNED
static const char *mki_tuned_kernel(const mk_device *device, const mki_request *request, const char *untuned);
#else
static inline const char *mki_tuned_kernel(const mk_device *device, const mki_request *request, const char *untuned) {
  (void)device, (void)request, (void)untuned;
  return NULL;
}
#endif

typedef enum mki_verdict {
  MKI_TUNED,
  MKI_FITS,
  MKI_OTHER_INSTRUCTIONS,
  MKI_TOO_MUCH_SHARED,
  MKI_NOT_ASKED_FOR,
  MKI_OTHER_CALLS,
  MKI_TUNED_FOR_OTHERS
} mki_verdict;

/* `moonkiln explain` defines this, to see each verdict. */
#ifndef MKI_OBSERVE
#define MKI_OBSERVE(row, verdict, cost) (void)0
#endif

/* An alias counts only if no kernel of the bundle has that name itself. */
static inline bool mki_is_named(const mki_row *row, const char *name) {
  const char *const *alias = row->aliases;
  while (alias && *alias && strcmp(*alias, name) != 0) alias++;
  if (!alias || !*alias) return strcmp(row->info.name, name) == 0;
  for (int32_t index = 0; index < mk_kernel_count(); index++)
    if (strcmp(mki_rows()[index].info.name, name) == 0) return row == &mki_rows()[index];
  return true;
}

static inline mki_verdict mki_judge(const mki_row *row, const mk_device *device, const mki_request *request,
                                    const char *tuned, double *cost) {
  if (!mki_family_runs(row->info.family, device)) return MKI_OTHER_INSTRUCTIONS;
  if (row->info.shared_bytes > device->shared_bytes_per_block) return MKI_TOO_MUCH_SHARED;
  if (request->family != MK_FAMILY_ANY && request->family != row->info.family) return MKI_NOT_ASKED_FOR;
  if (request->kernel && !mki_is_named(row, request->kernel)) return MKI_NOT_ASKED_FOR;
  *cost = request->cost(row, device, request->call) * mki_arch_penalty(row, device);
  if (*cost < 0) return MKI_OTHER_CALLS;
  if (tuned && strcmp(tuned, row->info.name) == 0) {
    *cost = 0;
    return MKI_TUNED;
  }
  return row->tuned_only && !request->kernel ? MKI_TUNED_FOR_OTHERS : MKI_FITS;
}

/* Gives the manifest entry that would help, or NULL. */
static inline const char *mki_explain_refusal(const mk_device *device, const mki_request *request,
                                              const mki_row *left_out) {
  if (left_out) {
    MKI_EXPLAIN("%s would fit, but was left out of this program; compile it with %s", left_out->info.name,
                mki_facts_of(left_out->info.family)->flags);
    return NULL;
  }
  if (request->kernel) {
    MKI_EXPLAIN("kernel is \"%.200s\"; no %s kernel of that name fits this call on sm_%d", request->kernel, request->op,
                device->compute_capability);
    return NULL;
  }
  char parameters[MKI_ENTRY_BYTES] = "";
  request->describe(request->call, parameters, sizeof parameters);
  const char *entry = mki_write_entry(request->op, parameters, device->compute_capability, request->family);
  MKI_EXPLAIN("no kernel in this bundle fits on sm_%d; add to the manifest: %.380s%s", device->compute_capability,
              mki_entry,
              mk_kernel_count() < MKI_COUNT_BEFORE_PRUNING ? ", unless a MOONKILN_NO_ macro left it out" : "");
  return entry;
}

/* The cheapest row of those compiled in, and of those left out. */
typedef struct mki_ranking {
  const mki_row *best[2];
  double cost[2];
} mki_ranking;

static inline mki_ranking mki_rank(const mk_device *device, const mki_request *request, const char *tuned) {
  mki_ranking ranking = {{NULL, NULL}, {0, 0}};
  for (int32_t index = 0; index < mk_kernel_count(); index++) {
    const mki_row *row = &mki_rows()[index];
    if (strcmp(row->info.role, request->role) != 0) continue;
    double cost = MKI_NO_FIT;
    const mki_verdict verdict = mki_judge(row, device, request, tuned, &cost);
    MKI_OBSERVE(row, verdict, cost);
    const uint32_t left_out = (device->families_left_out >> row->info.family) & 1;
    if (verdict > MKI_FITS || (ranking.best[left_out] && cost >= ranking.cost[left_out])) continue;
    ranking.best[left_out] = row;
    ranking.cost[left_out] = cost;
  }
  return ranking;
}

/* Picks the cheapest row that this program can run, and names it in the plan. */
static inline mk_status mki_select(const mk_device *device, const mki_request *request, mk_plan *plan,
                                   const mki_row **chosen) {
  MKI_REQUIRE((size_t)request->family < MKI_FAMILY_COUNT, "family is %d, which is no mk_family", (int)request->family);
  const mki_family_facts *family = mki_facts_of(request->family);
  MKI_SUPPORT(mki_family_runs(request->family, device), "family is %s, which needs sm_%d; this device is sm_%d",
              family->name, family->compute_capability, device->compute_capability);
  mki_ranking ranking = mki_rank(device, request, NULL);
  const char *tuned = ranking.best[0] ? mki_tuned_kernel(device, request, ranking.best[0]->info.name) : NULL;
  if (tuned) ranking = mki_rank(device, request, tuned);
  if (!ranking.best[0]) {
    mki_set_missing(plan, mki_explain_refusal(device, request, ranking.best[1]));
    return MK_ERROR_NOT_IN_BUNDLE;
  }
  *chosen = ranking.best[0];
  mki_set_missing(plan, NULL);
  plan->kernel = ranking.best[0]->info.name;
  plan->left_out = ranking.best[1] && ranking.cost[1] < ranking.cost[0] ? ranking.best[1]->info.name : NULL;
  return MK_OK;
}

/* The helper kernel that was generated along with `main`. If given, `matches` tells helpers of one role apart. */
static inline const mki_row *mki_helper(const mki_row *main_row, const char *role,
                                        bool (*matches)(const mki_row *helper, const mki_row *main_row)) {
  for (int32_t index = 0; index < mk_kernel_count(); index++) {
    const mki_row *row = &mki_rows()[index];
    if (row->info.family == main_row->info.family && row->compute_capability == main_row->compute_capability &&
        strcmp(row->info.role, role) == 0 && (!matches || matches(row, main_row)))
      return row;
  }
  return NULL;
}

/* The CUDA driver, opened at run time and declared here so that no CUDA header is needed. */

#ifdef _WIN32
#include <windows.h> /* for LoadLibraryExA */

static inline void *mki_open_library(void) { return LoadLibraryExA("nvcuda.dll", NULL, LOAD_LIBRARY_SEARCH_SYSTEM32); }
static inline const char *mki_library_error(void) { return "nvcuda.dll cannot be loaded"; }

static inline void *mki_library_symbol(void *library, const char *name) {
  return (void *)(uintptr_t)GetProcAddress((HMODULE)library, name);
}
#else
#include <dlfcn.h> /* for dlopen */

static inline void *mki_open_library(void) { return dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL); }
static inline const char *mki_library_error(void) { return dlerror(); }
static inline void *mki_library_symbol(void *library, const char *name) { return dlsym(library, name); }
#endif

enum {
  MKI_CU_NO_DEVICE = 100,
  MKI_CU_STUB_LIBRARY = 34,
  MKI_CU_INSUFFICIENT_DRIVER = 35,
  MKI_CU_UNSUPPORTED_PTX = 222,
  MKI_CU_SM_COUNT = 16,
  MKI_CU_MAJOR = 75,
  MKI_CU_MINOR = 76,
  MKI_CU_SHARED_PER_SM = 81,
  MKI_CU_SHARED_PER_BLOCK = 97,
  MKI_CU_KERNEL_MAX_THREADS = 0,
  MKI_CU_KERNEL_PTX_VERSION = 5,
  MKI_CU_KERNEL_MAX_SHARED = 8,
  MKI_CU_LAUNCH_CLUSTER = 4,
  MKI_CU_LAUNCH_OVERLAP = 6
};

#define MKI_CU_STREAM_PER_THREAD ((mk_stream)0x2)

typedef struct mki_cu_launch_attribute {
  uint32_t id, padding, value[16];
} mki_cu_launch_attribute;

typedef struct mki_cu_launch {
  uint32_t grid[3], block[3], shared_bytes;
  mk_stream stream;
  mki_cu_launch_attribute *attributes;
  uint32_t attribute_count;
} mki_cu_launch;

/* X(name, parameters); each returns a CUresult. */
#define MKI_DRIVER_CALLS(X)                                                                                            \
  X(Init, (unsigned))                                                                                                  \
  X(DriverGetVersion, (int *))                                                                                         \
  X(GetErrorString, (int, const char **))                                                                              \
  X(DeviceGetCount, (int *))                                                                                           \
  X(DeviceGet, (int *, int))                                                                                           \
  X(DeviceGetAttribute, (int *, int, int))                                                                             \
  X(DevicePrimaryCtxRetain, (void **, int))                                                                            \
  X(DevicePrimaryCtxRelease_v2, (int))                                                                                 \
  X(CtxGetDevice, (int *))                                                                                             \
  X(CtxPushCurrent_v2, (void *))                                                                                       \
  X(CtxPopCurrent_v2, (void **))                                                                                       \
  X(LibraryLoadData, (void **, const void *, void *, void **, unsigned, void *, void **, unsigned))                    \
  X(LibraryUnload, (void *))                                                                                           \
  X(LibraryGetKernel, (void **, void *, const char *))                                                                 \
  X(KernelGetFunction, (void **, void *))                                                                              \
  X(KernelGetAttribute, (int *, int, void *, int))                                                                     \
  X(KernelSetAttribute, (int, int, void *, int))                                                                       \
  X(LaunchKernelEx, (const mki_cu_launch *, void *, void **, void **))                                                 \
  X(TensorMapEncodeTiled, (void *, int, uint32_t, void *, const uint64_t *, const uint64_t *, const uint32_t *,        \
                           const uint32_t *, int, int, int, int))                                                      \
  X(MemsetD32Async, (uint64_t, unsigned, size_t, mk_stream))                                                           \
  X(MemcpyDtoHAsync_v2, (void *, uint64_t, size_t, mk_stream))                                                         \
  X(StreamSynchronize, (mk_stream))

typedef struct mki_driver {
  void *library;
#define MKI_DECLARE(name, parameters) int(*name) parameters; /* NOLINT(bugprone-macro-parentheses) */
  MKI_DRIVER_CALLS(MKI_DECLARE)
#undef MKI_DECLARE
} mki_driver;

static inline mk_status mki_cuda_status(const mki_driver *driver, const char *call, int result) {
  const char *text = NULL;
  if (result == 0) return MK_OK;
  if (result == MKI_CU_UNSUPPORTED_PTX)
    return MKI_FAIL(MK_ERROR_NO_DRIVER, "a kernel has no machine code for this GPU, and its PTX is from a later CUDA "
                                        "than the driver's; update the driver, or generate for this GPU's arch");
  driver->GetErrorString(result, &text);
  return MKI_FAIL(result == MKI_CU_NO_DEVICE || result == MKI_CU_STUB_LIBRARY ? MK_ERROR_NO_DRIVER : MK_ERROR_CUDA,
                  "%s failed with CUDA error %d: %s", call, result, text ? text : "unknown error");
}

/* Calls cu<name>, and evaluates to an mk_status. */
#define MKI_CUDA(driver, name, ...) mki_cuda_status((driver), "cu" #name, (driver)->name(__VA_ARGS__))

static inline mk_status mki_find_symbol(void *library, const char *name, void *function_pointer) {
  void *symbol = mki_library_symbol(library, name);
  if (!symbol)
    return MKI_FAIL(MK_ERROR_NO_DRIVER, "the NVIDIA driver has no %s; it must support CUDA 12 or later", name);
  memcpy(function_pointer, (const void *)&symbol, sizeof symbol); /* ISO C has no cast for this */
  return MK_OK;
}

/* The library is never closed: the driver's own threads outlive any one context. */
static inline mk_status mki_open_driver(mki_driver *driver) {
  driver->library = mki_open_library();
  if (!driver->library) return MKI_FAIL(MK_ERROR_NO_DRIVER, "no NVIDIA driver: %s", mki_library_error());
#define MKI_FIND(name, parameters) MKI_TRY(mki_find_symbol(driver->library, "cu" #name, (void *)&driver->name));
  MKI_DRIVER_CALLS(MKI_FIND)
#undef MKI_FIND
  return MKI_CUDA(driver, Init, 0) == MK_OK ? MK_OK : MK_ERROR_NO_DRIVER;
}

/* A context: one GPU, and the CUDA context in which a call runs. */

typedef struct mki_loaded {
  void *library; /* in the embedded form */
  void *kernel;
  bool can_overlap; /* compiled with the instructions that let it start during the previous launch */
} mki_loaded;

struct mk_context {
  mki_driver driver;
  int cuda_device;
  void *primary_context;
  mk_options options;
  mk_device device;
  mki_loaded **loaded; /* by row; each is set once, atomically */
};

/* Makes the GPU current. Any CUDA context on it that is current already stays, since a NULL stream is that context's.
 * Another stream takes its launches to its own context, whichever is current. mki_leave undoes this. */
static inline mk_status mki_enter(const mk_context *context, bool *pushed) {
  int current_device = 0;
  *pushed = context->driver.CtxGetDevice(&current_device) != 0 || current_device != context->cuda_device;
  return *pushed ? MKI_CUDA(&context->driver, CtxPushCurrent_v2, context->primary_context) : MK_OK;
}

static inline mk_status mki_leave(const mk_context *context, bool pushed, mk_status status) {
  void *popped = NULL;
  if (pushed) context->driver.CtxPopCurrent_v2(&popped);
  return status;
}

/* The driver's name for a caller's stream. */
static inline mk_stream mki_stream(const mk_context *context, mk_stream stream) {
  return !stream && context->options.per_thread_stream ? MKI_CU_STREAM_PER_THREAD : stream;
}

/* Loading kernels, at their first launch or ahead of it. */

static inline mk_status mki_load_image(const mki_driver *driver, const mki_row *row, mki_loaded *loaded) {
  char *image = (char *)malloc(row->image_bytes);
  if (!image) return MKI_FAIL(MK_ERROR_CUDA, "no host memory for the image of %s", row->info.name);
  for (size_t done = 0; done < row->image_bytes; done += MKI_IMAGE_PIECE)
    memcpy(image + done, row->image[done / MKI_IMAGE_PIECE],
           (size_t)mki_min(MKI_IMAGE_PIECE, (int64_t)(row->image_bytes - done)));
  const mk_status status = MKI_CUDA(driver, LibraryLoadData, &loaded->library, image, NULL, NULL, 0, NULL, NULL, 0);
  free(image);
  return status == MK_OK ? MKI_CUDA(driver, LibraryGetKernel, &loaded->kernel, loaded->library, row->symbol) : status;
}

/* Where the compiler's flags left a kernel out, there is either no code for this GPU or a stand-in for one thread. */
static inline bool mki_find_compiled(const mk_context *context, const mki_row *row, void **kernel) {
  int threads = 0;
  return row->find(kernel) == 0 &&
         context->driver.KernelGetAttribute(&threads, MKI_CU_KERNEL_MAX_THREADS, *kernel, context->cuda_device) == 0 &&
         threads >= row->info.threads;
}

/* With the bytes that the driver adds to each block, two of this size overflow an SM. */
static inline int32_t mki_shared_bytes_alone(const mk_device *device, const mki_row *row) {
  const int32_t half = device->shared_bytes_per_sm / 2;
  return row->info.shared_bytes > half ? row->info.shared_bytes : half;
}

static inline mk_status mki_load_kernel(const mk_context *context, const mki_row *row, mki_loaded *loaded) {
  const mki_driver *driver = &context->driver;
  int ptx_version = 0;
  if (row->image)
    MKI_TRY(mki_load_image(driver, row, loaded));
  else if (!mki_find_compiled(context, row, &loaded->kernel))
    return MKI_FAIL(MK_ERROR_NOT_IN_BUNDLE, "%s was not compiled for sm_%d; give all kernels the same -gencode flags",
                    row->info.name, context->device.compute_capability);
  MKI_TRY(MKI_CUDA(driver, KernelGetAttribute, &ptx_version, MKI_CU_KERNEL_PTX_VERSION, loaded->kernel,
                   context->cuda_device));
  loaded->can_overlap = ptx_version >= 90;
  return MKI_CUDA(driver, KernelSetAttribute, MKI_CU_KERNEL_MAX_SHARED, mki_shared_bytes_alone(&context->device, row),
                  loaded->kernel, context->cuda_device);
}

static inline void mki_unload(const mk_context *context, mki_loaded *loaded) {
  if (loaded && loaded->library) context->driver.LibraryUnload(loaded->library);
  free(loaded);
}

/* Loads a kernel at its first use. Of threads that race to do so, one wins and the others drop their copy. */
static inline mk_status mki_loaded_kernel(mk_context *context, const mki_row *row, const mki_loaded **result) {
  mki_loaded **slot = &context->loaded[row - mki_rows()];
  mki_loaded *winner = __atomic_load_n(slot, __ATOMIC_ACQUIRE);
  mk_status status = MK_OK;
  if (!winner) {
    mki_loaded *loaded = (mki_loaded *)calloc(1, sizeof *loaded);
    if (!loaded) return MKI_FAIL(MK_ERROR_CUDA, "no host memory to load %s", row->info.name);
    status = mki_load_kernel(context, row, loaded);
    if (status == MK_OK &&
        __atomic_compare_exchange_n(slot, &winner, loaded, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE))
      winner = loaded;
    else
      mki_unload(context, loaded);
  }
  *result = winner;
  return status;
}

static inline bool mki_can_load(const mk_device *device, const mki_row *row) {
  return mki_family_runs(row->info.family, device) && row->info.shared_bytes <= device->shared_bytes_per_block &&
         !((device->families_left_out >> row->info.family) & 1);
}

/* Asking for a kernel's function makes the driver finish loading it into the current CUDA context. */
static inline mk_status mki_preload_row(mk_context *context, const mki_row *row) {
  const mki_loaded *loaded = NULL;
  void *function = NULL;
  MKI_TRY(mki_loaded_kernel(context, row, &loaded));
  return MKI_CUDA(&context->driver, KernelGetFunction, &function, loaded->kernel);
}

/* Operations share helpers, and those are few and small, so all of them come along. */
static inline mk_status mki_preload_rows(mk_context *context, const char *kernel) {
  bool found = !kernel;
  for (int32_t index = 0; index < mk_kernel_count(); index++) {
    const mki_row *row = &mki_rows()[index];
    const bool is_named = !kernel || strcmp(kernel, row->info.name) == 0;
    const bool is_helper = strcmp(row->info.role, row->info.op) != 0;
    if (!(is_named || is_helper) || !mki_can_load(&context->device, row)) continue;
    MKI_TRY(mki_preload_row(context, row));
    found |= is_named;
  }
  if (found) return MK_OK;
  return MKI_FAIL(MK_ERROR_NOT_IN_BUNDLE, "kernel is \"%.200s\"; this program has none of that name that runs on sm_%d",
                  kernel, context->device.compute_capability);
}

MK_API mk_status mk_preload(mk_context *context, const char *kernel) {
  bool pushed = false;
  MKI_REQUIRE(context, "context is NULL");
  MKI_TRY(mki_enter(context, &pushed));
  return mki_leave(context, pushed, mki_preload_rows(context, kernel));
}

/* Putting work on a stream. Call these between mki_enter and mki_leave. */

static inline mk_status mki_launch_sized(mk_context *context, const mki_row *row, void *params, int64_t blocks,
                                         int32_t cluster, int32_t shared_bytes, mk_stream stream) {
  const mki_loaded *loaded = NULL;
  mki_cu_launch_attribute attributes[2];
  mki_cu_launch launch = {{(uint32_t)blocks, 1, 1},
                          {(uint32_t)row->info.threads, 1, 1},
                          (uint32_t)shared_bytes,
                          mki_stream(context, stream),
                          attributes,
                          0};
  MKI_TRY(mki_loaded_kernel(context, row, &loaded));
  memset(attributes, 0, sizeof attributes);
  if (loaded->can_overlap && !context->options.no_dependent_launch) {
    mki_cu_launch_attribute *overlap = &attributes[launch.attribute_count++];
    overlap->id = MKI_CU_LAUNCH_OVERLAP;
    overlap->value[0] = 1;
  }
  if (cluster > 1) {
    mki_cu_launch_attribute *shape = &attributes[launch.attribute_count++];
    shape->id = MKI_CU_LAUNCH_CLUSTER;
    shape->value[0] = (uint32_t)cluster;
    shape->value[1] = shape->value[2] = 1;
  }
  return MKI_CUDA(&context->driver, LaunchKernelEx, &launch, loaded->kernel, &params, NULL);
}

/* Launches `blocks` blocks in clusters of `cluster`. The launch may start during the one before it, so every kernel
 * calls ptx_wait_for_previous_grid before it writes global memory or relies on what it reads there. Fewer blocks may
 * run at once than the plan counted on, as in a green context, so none may wait for one that has not started. */
static inline mk_status mki_launch(mk_context *context, const mki_row *row, void *params, int64_t blocks,
                                   int32_t cluster, mk_stream stream) {
  return mki_launch_sized(context, row, params, blocks, cluster, row->info.shared_bytes, stream);
}

/* The same, with so much shared memory that no two blocks share an SM. They would, if placed as an earlier grid ends.
 */
static inline mk_status mki_launch_alone(mk_context *context, const mki_row *row, void *params, int64_t blocks,
                                         mk_stream stream) {
  return mki_launch_sized(context, row, params, blocks, 1, mki_shared_bytes_alone(&context->device, row), stream);
}

/* For the checking calls alone: waits for the stream, and copies out an i32 tensor of rank 1 or 2, with its strides.
 * The caller frees *values, which stays NULL for an absent or empty tensor. */
static inline mk_status mki_read_back(const mk_context *context, const mk_tensor *tensor, mk_stream stream,
                                      int32_t **values) {
  size_t bytes = sizeof **values;
  if (!mki_present(tensor) || mki_is_empty(tensor)) return MK_OK;
  for (int32_t axis = 0; axis < tensor->rank; axis++)
    bytes += (size_t)(mki_stride(tensor, axis) * (tensor->shape[axis] - 1));
  *values = (int32_t *)calloc(1, bytes);
  if (!*values) return MKI_FAIL(MK_ERROR_CUDA, "no host memory for %zu bytes of indices", bytes);
  stream = mki_stream(context, stream);
  MKI_TRY(MKI_CUDA(&context->driver, MemcpyDtoHAsync_v2, *values, (uintptr_t)tensor->data, bytes, stream));
  return MKI_CUDA(&context->driver, StreamSynchronize, stream);
}

/* Tensors with a number for each head, or for each sequence and head. */

/* f32 [heads] or [batch, heads], where any size may be 1. */
static inline mk_status mki_head_values(const char *name, const mk_tensor *tensor, int32_t max_rank, int32_t batch,
                                        int32_t heads, mk_head_values *values) {
  MKI_TRY(mki_check_optional(name, tensor, MKI_DTYPE(MK_F32), 1, max_rank));
  if (!mki_present(tensor)) return MK_OK;
  const int32_t last = tensor->rank - 1;
  if (tensor->shape[last] != 1) MKI_TRY(mki_check_size(name, tensor, last, heads, "the number of heads, or 1"));
  if (last && tensor->shape[0] != 1) MKI_TRY(mki_check_size(name, tensor, 0, batch, "the number of sequences, or 1"));
  values->data = (const float *)tensor->data;
  values->batch_stride = last ? mki_stride(tensor, 0) / (int64_t)sizeof(float) : 0;
  values->head_stride = mki_stride(tensor, last) / (int64_t)sizeof(float);
  return MK_OK;
}

/* Attention's features: their arguments, and sets of them with a bit for each. */

static inline mk_status mki_take_softcap(const mk_attention_desc *d, mk_attention_problem *p) {
  MKI_REQUIRE(d->softcap >= 0 && d->softcap <= FLT_MAX, "softcap is %g; it must be finite and not negative",
              (double)d->softcap);
  p->softcap = d->softcap;
  p->inverse_softcap = d->softcap > 0 ? 1 / d->softcap : 0;
  return MK_OK;
}

static inline mk_status mki_take_alibi(const mk_attention_desc *d, mk_attention_problem *p) {
  return mki_head_values("alibi_slopes", &d->alibi_slopes, 2, p->batch, p->heads, &p->alibi_slopes);
}

static inline mk_status mki_take_mask(const mk_attention_desc *d, mk_attention_problem *p) {
  const mk_tensor *mask = &d->mask;
  MKI_TRY(mki_check_optional("mask", mask, MKI_FLOATS, 4, 4));
  if (!mki_present(mask)) return MK_OK;
  /* Where the lengths are on the device, that the mask covers them is the caller's promise. */
  const bool rows_known = d->q.rank == 4 && !mki_present(&d->seqlens_q);
  const bool keys_known = !mki_present(&d->cu_seqlens_k) && !mki_present(&d->seqlens_k);
  if (mask->shape[0] != 1) MKI_TRY(mki_check_size("mask", mask, 0, p->batch, "the number of sequences, or 1"));
  if (mask->shape[1] != 1) MKI_TRY(mki_check_size("mask", mask, 1, p->heads, "the number of heads, or 1"));
  if (rows_known && mask->shape[2] != 1 && mask->shape[2] < p->queries.rows)
    return mki_check_size("mask", mask, 2, p->queries.rows, "the number of queries, or more, or 1");
  if (keys_known && mask->shape[3] != 1 && mask->shape[3] < p->keys.rows)
    return mki_check_size("mask", mask, 3, p->keys.rows, "the number of keys, or more, or 1");
  p->mask.rows.data = (char *)mask->data;
  p->mask.rows.batch_stride = mki_stride(mask, 0);
  p->mask.rows.head_stride = mki_stride(mask, 1);
  p->mask.rows.row_stride = mki_stride(mask, 2);
  p->mask.key_stride = mki_stride(mask, 3);
  p->mask.is_f32 = mask->dtype == MK_F32;
  p->mask.is_bf16 = mask->dtype == MK_BF16;
  return MK_OK;
}

static inline mk_status mki_take_dropout(const mk_attention_desc *d, mk_attention_problem *p) {
  const mk_tensor *seed = &d->dropout_seed;
  MKI_REQUIRE(d->dropout >= 0 && d->dropout < 1, "dropout is %g; it must be from 0 to under 1", (double)d->dropout);
  MKI_TRY(mki_check_optional("dropout_seed", seed, MKI_DTYPE(MK_I64) | MKI_DTYPE(MK_I32), 1, 1));
  if (!mki_present(seed)) return d->dropout > 0 ? MKI_FAIL(MK_ERROR_INVALID, "dropout needs dropout_seed") : MK_OK;
  MKI_TRY(mki_check_size("dropout_seed", seed, 0, seed->dtype == MK_I64 ? 2 : 4, "for a seed and an offset"));
  MKI_TRY(mki_check_unit_stride("dropout_seed", seed));
  if (d->dropout == 0) return MK_OK;
  p->dropout.seed = (const uint64_t *)seed->data;
  p->dropout.threshold = (uint32_t)(d->dropout * 0x1p32);
  p->dropout.scale = (float)(1 / (1 - p->dropout.threshold * 0x1p-32));
  return MK_OK;
}

static inline mk_status mki_take_features(const mk_attention_desc *d, mk_attention_problem *p) {
  MKI_TRY(mki_take_softcap(d, p));
  MKI_TRY(mki_take_alibi(d, p));
  MKI_TRY(mki_take_mask(d, p));
  MKI_TRY(mki_take_dropout(d, p));
  return MK_OK;
}

static inline uint32_t mki_features_wanted(const mk_attention_desc *d) {
  uint32_t set = 0;
  if (d->softcap > 0) set |= 1;
  if (mki_present(&d->alibi_slopes)) set |= 2;
  if (mki_present(&d->mask)) set |= 4;
  if (d->dropout > 0) set |= 8;
  return set;
}

/* Those of a kernel, from its traits. */
#define MKI_FEATURES_OF(t) ((uint32_t)((t)->softcap << 0 | (t)->alibi << 1 | (t)->mask << 2 | (t)->dropout << 3))

static inline int32_t mki_feature_count(uint32_t set) {
  int32_t count = 0;
  for (; set; set >>= 1) count += (int32_t)(set & 1);
  return count;
}

/* The manifest keys that ask for a set, each after a comma. */
static inline void mki_describe_features(uint32_t set, char *text, size_t size) {
  (void)snprintf(text, size, "%s%s%s%s"
                 , set & 1 ? ", softcap = true" : ""
                 , set & 2 ? ", alibi = true" : ""
                 , set & 4 ? ", mask = true" : ""
                 , set & 8 ? ", dropout = true" : ""
  );
}

/* A call's pattern: checking its arguments, and matching them with the parameters that the manifest declared. */

static inline mk_status mki_check_pattern(const mk_attention_desc *d) {
  const size_t count = d->pattern_argument_count;
  MKI_REQUIRE(d->pattern || !count, "pattern_arguments needs pattern");
  MKI_REQUIRE(d->pattern_arguments || !count, "pattern_arguments is NULL, but pattern_argument_count is %zu", count);
  MKI_REQUIRE(count <= (size_t)2 * MK_PATTERN_SLOTS, "pattern_argument_count is %zu; it may be at most %d", count,
              2 * MK_PATTERN_SLOTS);
  MKI_SUPPORT(!d->pattern || !mki_present(&d->shared_prefix), "shared_prefix does not go with pattern");
  for (size_t index = 0; index < count; index++) {
    const char *name = d->pattern_arguments[index].name;
    MKI_REQUIRE(name, "pattern_arguments[%zu].name is NULL", index);
    MKI_TRY(mki_check_optional(name, &d->pattern_arguments[index].tensor,
                               MKI_FLOATS | MKI_DTYPE(MK_I32) | MKI_DTYPE(MK_U8), 1, MK_PATTERN_AXES));
    for (size_t earlier = 0; earlier < index; earlier++)
      MKI_REQUIRE(strcmp(name, d->pattern_arguments[earlier].name) != 0, "pattern_arguments has %.40s twice", name);
  }
  return MK_OK;
}

/* A kernel knows its pattern by a signature, such as "window width:i32:0": its name, then each parameter's name, dtype
 * and rank. That of a kernel with no pattern is NULL. */
static inline bool mki_is_pattern(const char *signature, const char *name) {
  if (!signature || !name) return signature == name;
  const size_t length = strcspn(signature, " ");
  return strncmp(signature, name, length) == 0 && !name[length];
}

typedef struct mki_pattern_parameter {
  char name[32], dtype[8], rank[2];
} mki_pattern_parameter;

/* Copies the word that follows the separator at `at`, and returns where it ends. */
static inline const char *mki_signature_word(const char *at, char *word) {
  const size_t length = strcspn(at + 1, " :");
  memcpy(word, at + 1, length);
  word[length] = '\0';
  return at + 1 + length;
}

static inline mk_status mki_bind_tensor(const mk_attention_desc *d, const mki_pattern_parameter *parameter,
                                        const mk_pattern_argument *argument, mk_pattern_tensor *bound) {
  const mk_tensor *tensor = &argument->tensor;
  const int32_t rank = parameter->rank[0] - '0';
  MKI_REQUIRE(tensor->rank == rank && strcmp(mk_dtype_name(tensor->dtype), parameter->dtype) == 0,
              "%s is %s, of rank %d; the pattern %s reads it as %s, of rank %d", parameter->name,
              mk_dtype_name(tensor->dtype), tensor->rank, d->pattern, parameter->dtype, rank);
  MKI_REQUIRE(argument->scalar == 0, "%s is a tensor, so its scalar must be 0", parameter->name);
  if (mki_is_empty(tensor)) {
    MKI_REQUIRE(mki_is_empty(&d->q) || mki_is_empty(&d->k), "%s is empty, but q and k are not", parameter->name);
    bound->data = d->q.data; /* kernels score a tile even of keys that do not exist */
    return MK_OK;
  }
  double span = 0;
  for (int32_t axis = 0; axis < rank; axis++) {
    bound->last[axis] = (int32_t)tensor->shape[axis] - 1;
    bound->stride[axis] = bound->last[axis] ? (int32_t)mki_min(tensor->stride[axis], INT32_MAX) : 0;
    span += (double)bound->last[axis] * bound->stride[axis];
  }
  MKI_SUPPORT(span < INT32_MAX, "%s spans too many elements; a pattern's tensor may span 2^31 - 1", parameter->name);
  bound->data = tensor->data;
  return MK_OK;
}

static inline mk_status mki_bind_scalar(const mki_pattern_parameter *parameter, const mk_pattern_argument *argument,
                                        mk_pattern_scalar *bound) {
  const double value = argument->scalar;
  MKI_REQUIRE(!mki_present(&argument->tensor), "%s is a scalar, so its tensor must be absent", parameter->name);
  if (strcmp(parameter->dtype, "f32") == 0) {
    bound->f32 = (float)value;
    return MK_OK;
  }
  MKI_REQUIRE(value >= INT32_MIN && value <= INT32_MAX && value == (int32_t)value, "%s is %.17g; it must be an i32",
              parameter->name, value);
  bound->i32 = (int32_t)value;
  return MK_OK;
}

/* Puts the call's arguments where the kernel of this signature looks for them. */
static inline mk_status mki_bind_pattern(const char *signature, const mk_attention_desc *d, mk_pattern_values *values) {
  mk_pattern_tensor *tensor = values->tensors;
  mk_pattern_scalar *scalar = values->scalars;
  uint32_t taken = 0;
  for (const char *at = signature ? signature + strcspn(signature, " ") : ""; *at;) {
    mki_pattern_parameter parameter;
    at =
        mki_signature_word(mki_signature_word(mki_signature_word(at, parameter.name), parameter.dtype), parameter.rank);
    size_t index = 0;
    while (index < d->pattern_argument_count && strcmp(d->pattern_arguments[index].name, parameter.name) != 0) index++;
    MKI_REQUIRE(index < d->pattern_argument_count, "the pattern %s needs the argument %s", d->pattern, parameter.name);
    taken |= 1u << index;
    MKI_TRY(parameter.rank[0] == '0' ? mki_bind_scalar(&parameter, &d->pattern_arguments[index], scalar++)
                                     : mki_bind_tensor(d, &parameter, &d->pattern_arguments[index], tensor++));
  }
  for (size_t index = 0; index < d->pattern_argument_count; index++)
    MKI_REQUIRE(taken >> index & 1, "the pattern %s takes no %.40s", d->pattern, d->pattern_arguments[index].name);
  return MK_OK;
}

/* What only a launch needs: the pointers. */
static inline mk_status mki_pattern_data(const mk_attention_desc *d) {
  for (size_t index = 0; index < d->pattern_argument_count; index++)
    MKI_TRY(mki_check_data(d->pattern_arguments[index].name, &d->pattern_arguments[index].tensor, 0));
  return MK_OK;
}

/* Validating an attention descriptor, and reducing it to the problem that kernels see. */

MK_API mk_attention_desc mk_attention_desc_init(void) {
  mk_attention_desc desc;
  memset(&desc, 0, sizeof desc);
  desc.size = sizeof desc;
  return desc;
}

/* A valid descriptor and what follows from it. */
typedef struct mki_attention {
  mk_attention_desc desc;
  mk_attention_problem problem;
  mk_tensor out, lse; /* the shapes that the outputs must have */
  bool v_in_k;        /* the descriptor says, with no look at pointers, that v is the first columns of k */
} mki_attention;

static inline int32_t mki_size_from_end(const mk_tensor *tensor, int32_t axes) {
  return (int32_t)tensor->shape[tensor->rank - axes];
}

static inline mk_status mki_attention_heads(mki_attention *a) {
  const mk_attention_desc *d = &a->desc;
  mk_attention_problem *p = &a->problem;
  MKI_TRY(mki_check_tensor("q", &d->q, MKI_REALS, 3, 4));
  MKI_TRY(mki_attention_caches(&a->desc, p, &a->v_in_k));
  p->heads = mki_size_from_end(&d->q, 2);
  p->kv_heads = mki_size_from_end(&d->k, 2);
  p->head_dim = mki_size_from_end(&d->q, 1);
  p->v_head_dim = mki_size_from_end(&d->v, 1);
  MKI_TRY(mki_check_size("k", &d->k, d->k.rank - 1, p->head_dim, "the head dim of q"));
  for (int32_t axis = 0; axis < d->k.rank - 1; axis++)
    MKI_TRY(mki_check_size("v", &d->v, axis, d->k.shape[axis], "as in k"));
  MKI_REQUIRE(p->heads > 0 && p->kv_heads > 0 && p->heads % p->kv_heads == 0,
              "q has %d heads and k has %d; those of q must be a positive multiple of those of k", p->heads,
              p->kv_heads);
  p->group = p->heads / p->kv_heads;
  p->by_group = mki_divisor(p->group);
  const int32_t step = d->q.dtype == MK_E4M3 || d->k.dtype == MK_E4M3 ? 16 : 8;
  MKI_SUPPORT(p->head_dim > 0 && p->head_dim % step == 0,
              "the head dim of q is %d; it must be a positive multiple of %d", p->head_dim, step);
  MKI_SUPPORT(p->v_head_dim > 0 && p->v_head_dim % step == 0,
              "the head dim of v is %d; it must be a positive multiple of %d", p->v_head_dim, step);
  MKI_TRY(mki_check_rows("q", &d->q));
  if (!d->k_format) MKI_TRY(mki_check_rows("k", &d->k));
  if (!d->v_format) MKI_TRY(mki_check_rows("v", &d->v));
  return mki_check_qv(d);
}

/* An optional i32 tensor with a row for each of `count` things; a negative count allows any. */
static inline mk_status mki_check_indices(const char *name, const mk_tensor *tensor, int32_t rank, int64_t count,
                                          const char *meaning) {
  MKI_TRY(mki_check_optional(name, tensor, MKI_DTYPE(MK_I32), rank, rank));
  MKI_TRY(mki_check_unit_stride(name, tensor));
  return mki_present(tensor) && count >= 0 ? mki_check_size(name, tensor, 0, count, meaning) : MK_OK;
}

static inline const int32_t *mki_indices(const mk_tensor *tensor) { return (const int32_t *)tensor->data; }

static inline mk_status mki_attention_queries(const mk_attention_desc *d, mk_attention_problem *p) {
  const bool packed = d->q.rank == 3;
  MKI_TRY(mki_check_indices("cu_seqlens_q", &d->cu_seqlens_q, 1, -1, ""));
  MKI_REQUIRE(packed == mki_present(&d->cu_seqlens_q), "q.rank is %d; it must be 3 with cu_seqlens_q, and 4 without",
              d->q.rank);
  p->batch = (int32_t)(packed ? d->cu_seqlens_q.shape[0] - 1 : d->q.shape[0]);
  MKI_REQUIRE(p->batch >= 0, "cu_seqlens_q.shape[0] is 0; it must be one more than the number of sequences");
  MKI_TRY(mki_check_indices("seqlens_q", &d->seqlens_q, 1, p->batch, "the number of sequences"));
  p->queries.starts = mki_indices(&d->cu_seqlens_q);
  p->queries.lengths = mki_indices(&d->seqlens_q);
  p->queries.rows = mki_size_from_end(&d->q, 3);
  MKI_SUPPORT(p->queries.rows <= MK_MAX_ROWS, "q has %d rows; it may have at most 2^28", p->queries.rows);
  return MK_OK;
}

static inline mk_status mki_attention_keys(const mk_attention_desc *d, mk_attention_problem *p) {
  const bool paged = mki_present(&d->page_table), remapped = mki_present(&d->batch_idx);
  int64_t rows = mki_size_from_end(&d->k, 3);
  MKI_TRY(mki_check_indices("cu_seqlens_k", &d->cu_seqlens_k, 1, (int64_t)p->batch + 1, "one more than the sequences"));
  MKI_TRY(mki_check_indices("seqlens_k", &d->seqlens_k, 1, p->batch, "the number of sequences"));
  MKI_TRY(mki_check_indices("batch_idx", &d->batch_idx, 1, p->batch, "the number of sequences"));
  MKI_TRY(mki_check_indices("page_table", &d->page_table, 2, remapped ? -1 : p->batch, "the number of sequences"));
  if (paged) {
    MKI_REQUIRE(d->k.rank == 4, "k.rank is %d; with page_table it must be 4", d->k.rank);
    MKI_REQUIRE(rows > 0, "k.shape[1], the page size, is 0; it must be positive");
    MKI_REQUIRE(mki_present(&d->seqlens_k) || mki_present(&d->cu_seqlens_k),
                "page_table needs the lengths: give seqlens_k or cu_seqlens_k");
    p->pages.table = mki_indices(&d->page_table);
    p->pages.table_stride = mki_stride(&d->page_table, 0) / (int64_t)sizeof(int32_t);
    p->pages.page_size = (int32_t)rows;
    p->pages.by_page_size = mki_divisor(rows);
    rows *= d->page_table.shape[1];
  } else {
    MKI_REQUIRE((d->k.rank == 3) == mki_present(&d->cu_seqlens_k),
                "k.rank is %d; it must be 3 with cu_seqlens_k, and 4 without", d->k.rank);
    MKI_REQUIRE(d->k.rank == 4 || !remapped, "batch_idx needs a dense or paged k, but k is packed");
    if (d->k.rank == 4 && !remapped) MKI_TRY(mki_check_size("k", &d->k, 0, p->batch, "the number of sequences"));
  }
  MKI_SUPPORT(rows <= MK_MAX_ROWS, "k has %lld rows; it may have at most 2^28", (long long)rows);
  p->batch_idx = mki_indices(&d->batch_idx);
  p->keys.starts = mki_indices(&d->cu_seqlens_k);
  p->keys.lengths = mki_indices(&d->seqlens_k);
  p->keys.rows = (int32_t)rows;
  return MK_OK;
}

/* To kernels, padding is where a sequence starts within its own rows of k. */
static inline mk_status mki_attention_leftpad(const mk_attention_desc *d, mk_attention_problem *p) {
  MKI_TRY(mki_check_indices("leftpad_k", &d->leftpad_k, 1, p->batch, "the number of sequences"));
  if (!mki_present(&d->leftpad_k)) return MK_OK;
  MKI_SUPPORT(!mki_present(&d->page_table), "leftpad_k does not go with page_table");
  MKI_REQUIRE(d->k.rank == 4 && mki_present(&d->seqlens_k), "leftpad_k needs a dense k, and seqlens_k");
  p->keys.starts = mki_indices(&d->leftpad_k);
  return MK_OK;
}

static inline mk_status mki_attention_descales(const mk_attention_desc *d, mk_attention_problem *p) {
  MKI_REQUIRE(!mki_present(&d->q_scale) || d->q.dtype == MK_E4M3, "q_scale is for an e4m3 q, but q is %s",
              mk_dtype_name(d->q.dtype));
  MKI_REQUIRE(!(mki_present(&d->k_scale) || mki_present(&d->v_scale)) || d->k.dtype == MK_E4M3,
              "k_scale and v_scale are for e4m3 k and v, but those are %s", mk_dtype_name(d->k.dtype));
  MKI_TRY(mki_head_values("q_scale", &d->q_scale, 2, p->batch, p->kv_heads, &p->q_scale));
  MKI_TRY(mki_head_values("k_scale", &d->k_scale, 2, p->batch, p->kv_heads, &p->k_scale));
  return mki_head_values("v_scale", &d->v_scale, 2, p->batch, p->kv_heads, &p->v_scale);
}

static inline int32_t mki_window_bound(int32_t bound, bool is_set) {
  return bound < 0 || (bound == 0 && !is_set) ? MK_UNBOUNDED : (int32_t)mki_min(bound, MK_UNBOUNDED);
}

static inline mk_status mki_attention_logits(const mk_attention_desc *d, mk_attention_problem *p) {
  MKI_REQUIRE(d->scale >= -FLT_MAX && d->scale <= FLT_MAX, "scale is %g; it must be finite", (double)d->scale);
  MKI_SUPPORT(d->scale >= 0, "scale is %g; it must not be negative", (double)d->scale);
  const float columns = (float)p->head_dim + (mki_present(&d->qv) ? (float)p->v_head_dim : 0);
  p->scale = d->scale > 0 || d->has_scale ? d->scale : 1 / sqrtf(columns);
  if (p->scale < 1e-30f) p->scale = 1e-30f; /* as good as 0, but a hidden key's -inf stays -inf */
  p->window_left = mki_window_bound(d->window_left, d->has_window_left);
  p->window_right = d->causal ? 0 : mki_window_bound(d->window_right, d->has_window_right);
  p->top_left = d->top_left;
  MKI_TRY(mki_head_values("sinks", &d->sinks, 1, p->batch, p->heads, &p->sinks));
  return mki_take_features(d, p);
}

/* All tokens attend to a shared prefix at once, so nothing about it may depend on a token's place or sequence. */
static inline mk_status mki_attention_prefix(const mk_attention_desc *d, const mk_attention_problem *p) {
  MKI_TRY(mki_check_indices("shared_prefix", &d->shared_prefix, 1, 1, "one length for the batch"));
  if (!mki_present(&d->shared_prefix)) return MK_OK;
  MKI_REQUIRE(mki_present(&d->page_table), "shared_prefix needs page_table");
  MKI_REQUIRE(!d->batch_invariant, "shared_prefix does not go with batch_invariant");
  MKI_SUPPORT(p->window_left == MK_UNBOUNDED && !mki_present(&d->alibi_slopes) && !mki_present(&d->mask),
              "shared_prefix does not go with window_left, alibi_slopes or mask");
  MKI_SUPPORT(!p->q_scale.batch_stride && !p->k_scale.batch_stride && !p->v_scale.batch_stride,
              "shared_prefix does not go with a q_scale, k_scale or v_scale for each sequence");
  return MK_OK;
}

static inline bool mki_needs_split_kernel(const mk_attention_desc *d) {
  return d->batch_invariant || mki_present(&d->shared_prefix);
}

/* The first argument that only forward's unsplit kernels, and backward's, can honour; or NULL. */
static inline const char *mki_needs_whole_rows(const mk_attention_desc *d) {
  return mki_present(&d->kv_num_blocks) ? "kv_num_blocks" : d->dropout > 0 ? "dropout" : d->fold ? "fold" : NULL;
}

/* [B, H, S] or [H, T]. */
static inline mk_view mki_lse_view(const mk_tensor *lse) {
  mk_view view = {NULL, 0, 0, 0};
  if (!mki_present(lse)) return view;
  view.data = (char *)lse->data;
  view.batch_stride = lse->rank == 3 ? mki_stride(lse, 0) : 0;
  view.head_stride = mki_stride(lse, lse->rank - 2);
  view.row_stride = mki_stride(lse, lse->rank - 1);
  return view;
}

/* Checks all but the shapes of out and lse, and works those out. */
static inline mk_status mki_attention_inputs_with_qv(const mk_attention_desc *desc, mki_attention *a) {
  const mk_attention_desc *d = &a->desc;
  mk_attention_problem *p = &a->problem;
  MKI_TRY(mki_import("desc", desc, &a->desc, sizeof a->desc));
  MKI_TRY(mki_check_reserved("desc", d->reserved, sizeof d->reserved));
  MKI_CLEAR_ABSENT(mk_attention_desc, &a->desc, q, sinks);
  MKI_CLEAR_ABSENT(mk_attention_desc, &a->desc, shared_prefix, shared_prefix);
  MKI_CLEAR_ABSENT(mk_attention_desc, &a->desc, qv, qv);
  MKI_CLEAR_ABSENT(mk_attention_desc, &a->desc, kv_num_blocks, dropout_seed);
  memset(p, 0, sizeof *p);
  MKI_TRY(mki_attention_heads(a));
  MKI_TRY(mki_attention_queries(d, p));
  MKI_TRY(mki_attention_keys(d, p));
  MKI_TRY(mki_attention_leftpad(d, p));
  MKI_TRY(mki_attention_descales(d, p));
  MKI_TRY(mki_attention_logits(d, p));
  MKI_TRY(mki_attention_prefix(d, p));
  MKI_TRY(mki_check_pattern(d));
  MKI_TRY(mki_check_block_lists(d, p));
  MKI_TRY(mki_check_optional("out", &d->out, MKI_FLOATS, d->q.rank, d->q.rank));
  p->q = mki_view_of(&d->q);
  const mk_dtype dtype = mki_present(&d->out) ? d->out.dtype : d->q.dtype == MK_E4M3 ? MK_BF16 : d->q.dtype;
  const int64_t out_shape[] = {p->batch, p->queries.rows, p->heads, p->v_head_dim};
  const int64_t lse_shape[] = {p->batch, p->heads, p->queries.rows};
  const int32_t packed = d->q.rank == 3;
  a->out = mk_tensor_of(NULL, dtype, 4 - packed, out_shape + packed, NULL);
  a->lse = mk_tensor_of(NULL, MK_F32, 3 - packed, lse_shape + packed, NULL);
  return MK_OK;
}

static inline mk_status mki_attention_inputs(const mk_attention_desc *desc, mki_attention *a) {
  MKI_TRY(mki_attention_inputs_with_qv(desc, a));
  MKI_SUPPORT(!mki_present(&a->desc.qv), "qv is for mk_attention_forward");
  MKI_SUPPORT(!mki_has_formats(&a->desc), "k_format and v_format are for mk_attention_forward and mk_attention_decode");
  return MK_OK;
}

/* Checks out and lse, where present. */
static inline mk_status mki_attention_outputs(mki_attention *a) {
  const mk_attention_desc *d = &a->desc;
  MKI_TRY(mki_check_like("out", &d->out, &a->out));
  MKI_TRY(mki_check_like("lse", &d->lse, &a->lse));
  MKI_TRY(mki_check_rows("out", &d->out));
  MKI_TRY(mki_check_writable("out", &d->out));
  MKI_TRY(mki_check_writable("lse", &d->lse));
  a->problem.out = mki_view_of(&d->out);
  a->problem.lse = mki_lse_view(&d->lse);
  return MK_OK;
}

/* The dtype of a plain k or v. If both have a format, the 16-bit one that they are unpacked to. */
static inline mk_dtype mki_unpacked_dtype(const mki_attention *a) {
  const mk_dtype candidates[] = {a->desc.q.dtype, a->out.dtype};
  if (!a->desc.k_format || !a->desc.v_format) return mki_plain_dtype(&a->desc);
  for (int32_t index = 0; index < 2; index++)
    if (MKI_DTYPE(candidates[index]) & MKI_HALVES) return candidates[index];
  return MK_BF16;
}

/* The rows in a typical sequence, as far as the host can tell. */
static inline int64_t mki_typical_length(const mk_tensor *tensor, const mk_sequences *sequences, int32_t batch) {
  return mki_max(tensor->rank == 3 ? sequences->rows / mki_max(batch, 1) : sequences->rows, 1);
}

/* Whether keys may be hidden in ways that only the device knows. */
static inline bool mki_attention_may_hide(const mk_attention_desc *d) {
  return mki_present(&d->mask) || d->pattern || mki_present(&d->kv_num_blocks);
}

/* Whether tiles may differ in how many keys they see. */
static inline bool mki_attention_is_uneven(const mki_attention *a) {
  return a->problem.window_left < MK_UNBOUNDED || a->problem.window_right < MK_UNBOUNDED ||
         mki_present(&a->desc.cu_seqlens_k) || mki_present(&a->desc.seqlens_k) || mki_attention_may_hide(&a->desc);
}

#define MKI_CHECK_DATA(field, alignment) MKI_TRY(mki_check_data(#field, &d->field, alignment))

/* The pointers of all that decides which keys a query sees. */
static inline mk_status mki_visibility_data(const mk_attention_desc *d) {
  MKI_CHECK_DATA(cu_seqlens_q, 0);
  MKI_CHECK_DATA(cu_seqlens_k, 0);
  MKI_CHECK_DATA(seqlens_q, 0);
  MKI_CHECK_DATA(seqlens_k, 0);
  MKI_CHECK_DATA(leftpad_k, 0);
  MKI_CHECK_DATA(mask, 0);
  MKI_CHECK_DATA(kv_num_blocks, 0);
  MKI_CHECK_DATA(kv_indices, 0);
  MKI_CHECK_DATA(full_kv_num_blocks, 0);
  MKI_CHECK_DATA(full_kv_indices, 0);
  return mki_pattern_data(d);
}

/* What only a launch needs: the pointers. */
static inline mk_status mki_attention_data(const mk_attention_desc *d) {
  MKI_CHECK_DATA(q, MKI_DATA_ALIGNMENT);
  MKI_TRY(mki_check_cache_data("k", &d->k, d->k_format));
  MKI_TRY(mki_check_cache_data("v", &d->v, d->v_format));
  MKI_CHECK_DATA(out, MKI_DATA_ALIGNMENT);
  MKI_CHECK_DATA(lse, 0);
  MKI_CHECK_DATA(page_table, 0);
  MKI_CHECK_DATA(batch_idx, 0);
  MKI_CHECK_DATA(q_scale, 0);
  MKI_CHECK_DATA(k_scale, 0);
  MKI_CHECK_DATA(v_scale, 0);
  MKI_CHECK_DATA(alibi_slopes, 0);
  MKI_CHECK_DATA(sinks, 0);
  MKI_CHECK_DATA(shared_prefix, 0);
  MKI_CHECK_DATA(qv, MKI_DATA_ALIGNMENT);
  MKI_CHECK_DATA(dropout_seed, sizeof(uint64_t));
  MKI_TRY(mki_visibility_data(d));
  return mki_check_latent_data(d);
}

#undef MKI_CHECK_DATA

/* The opt-in check of the promises that an attention descriptor's index tensors make. */

/* Host copies; NULL where absent. */
typedef struct mki_attention_indices {
  int32_t *cu_seqlens_q, *cu_seqlens_k, *seqlens_q, *seqlens_k, *page_table, *batch_idx, *leftpad_k;
  int32_t *block_counts[2], *block_indices[2]; /* partial, then full */
  int32_t max_queries;
} mki_attention_indices;

/* Checks one sequence of one side ('q' or 'k') and gives its length. Paged keys have lengths but no place. */
static inline mk_status mki_check_sequence(char side, const int32_t *starts, const int32_t *lengths, int32_t sequence,
                                           int32_t rows, bool paged, int32_t *length) {
  *length = rows;
  if (starts) {
    const int32_t start = starts[sequence], end = starts[sequence + 1];
    MKI_REQUIRE(start >= 0, "cu_seqlens_%c[%d] is %d; it must not be negative", side, sequence, start);
    MKI_REQUIRE(end >= start, "cu_seqlens_%c[%d] is %d; it must not be below the entry before it, %d", side,
                sequence + 1, end, start);
    MKI_REQUIRE((paged ? end - start : end) <= rows, "cu_seqlens_%c[%d] is %d, which is past the %d rows of %c", side,
                sequence + 1, end, rows, side);
    *length = end - start;
  }
  if (lengths) {
    MKI_REQUIRE(lengths[sequence] >= 0 && lengths[sequence] <= *length, "seqlens_%c[%d] is %d; it must be from 0 to %d",
                side, sequence, lengths[sequence], *length);
    *length = lengths[sequence];
  }
  return MK_OK;
}

static inline mk_status mki_check_pages(const mki_attention *a, const int32_t *table, int32_t row, int32_t keys) {
  const mk_pages *pages = &a->problem.pages;
  for (int32_t column = 0; column < mki_ceil_div(keys, pages->page_size); column++) {
    const int32_t page = table[row * pages->table_stride + column];
    MKI_REQUIRE(page >= 0 && page < a->desc.k.shape[0], "page_table[%d][%d] is %d; k has %lld pages", row, column, page,
                (long long)a->desc.k.shape[0]);
  }
  return MK_OK;
}

static inline int64_t mki_list_offset(const mk_tensor *t, int32_t sequence, int32_t head, int32_t row) {
  return (sequence * mki_stride(t, 0) + head * mki_stride(t, 1) + row * mki_stride(t, 2)) / (int64_t)sizeof(int32_t);
}

/* Kernels pass over what is wrong here, which hides keys. Lists that sequences share may reach past a short one. */
static inline mk_status mki_check_lists(const mki_attention *a, const mki_attention_indices *host, bool full,
                                        int32_t sequence, int32_t queries) {
  const mk_attention_desc *d = &a->desc;
  const mk_tensor *counts = full ? &d->full_kv_num_blocks : &d->kv_num_blocks;
  const mk_tensor *indices = full ? &d->full_kv_indices : &d->kv_indices;
  const char *prefix = full ? "full_" : "";
  const long long rows = mki_ceil_div(queries, mki_block_size(d->block_q)), capacity = indices->shape[3];
  const long long blocks = mki_ceil_div(a->problem.keys.rows, mki_block_size(d->block_k));
  if (!mki_present(counts)) return MK_OK;
  MKI_REQUIRE(rows <= counts->shape[2], "kv_num_blocks is too small for sequence %d, which has %d queries", sequence,
              queries);
  for (int32_t head = 0; head < counts->shape[1]; head++)
    for (int32_t row = 0; row < rows; row++) {
      const int32_t count = host->block_counts[full][mki_list_offset(counts, sequence, head, row)];
      MKI_REQUIRE(count >= 0 && count <= capacity, "%skv_num_blocks[%d][%d][%d] is %d; it must be from 0 to %lld",
                  prefix, sequence, head, row, count, capacity);
      for (int32_t entry = 0; entry < count; entry++) {
        const int32_t block = host->block_indices[full][mki_list_offset(indices, sequence, head, row) + entry];
        MKI_REQUIRE(block >= 0 && block < blocks, "%skv_indices[%d][%d][%d][%d] is %d; k has %lld blocks", prefix,
                    sequence, head, row, entry, block, blocks);
      }
    }
  return MK_OK;
}

static inline mk_status mki_check_attention_indices(const mki_attention *a, const mki_attention_indices *host) {
  const mk_attention_desc *d = &a->desc;
  const bool paged = mki_present(&d->page_table);
  const long long cache_rows = paged ? d->page_table.shape[0] : d->k.shape[0];
  for (int32_t sequence = 0; sequence < a->problem.batch; sequence++) {
    int32_t queries = 0, keys = 0;
    const int32_t row = host->batch_idx ? host->batch_idx[sequence] : sequence;
    MKI_TRY(mki_check_sequence('q', host->cu_seqlens_q, host->seqlens_q, sequence, a->problem.queries.rows, false,
                               &queries));
    MKI_REQUIRE(queries <= host->max_queries, "sequence %d has %d queries; max_seqlen_q is %d", sequence, queries,
                host->max_queries);
    MKI_TRY(mki_check_sequence('k', host->cu_seqlens_k, host->seqlens_k, sequence, a->problem.keys.rows, paged, &keys));
    MKI_REQUIRE(!host->batch_idx || (row >= 0 && row < cache_rows), "batch_idx[%d] is %d; %s has %lld rows", sequence,
                row, paged ? "page_table" : "k", cache_rows);
    const int32_t padding = host->leftpad_k ? host->leftpad_k[sequence] : 0, spare = a->problem.keys.rows - keys;
    MKI_REQUIRE(padding >= 0 && padding <= spare, "leftpad_k[%d] is %d; with %d keys it must be from 0 to %d", sequence,
                padding, keys, spare);
    if (host->page_table) MKI_TRY(mki_check_pages(a, host->page_table, row, keys));
    MKI_REQUIRE(!mki_present(&d->mask) || ((d->mask.shape[2] == 1 || d->mask.shape[2] >= queries) &&
                                           (d->mask.shape[3] == 1 || d->mask.shape[3] >= keys)),
                "mask is too small for sequence %d, which has %d queries and %d keys", sequence, queries, keys);
    MKI_TRY(mki_check_lists(a, host, false, sequence, queries));
    MKI_TRY(mki_check_lists(a, host, true, sequence, queries));
  }
  return MK_OK;
}

static inline mk_status mki_read_and_check(const mk_context *context, const mki_attention *a, mk_stream stream,
                                           mki_attention_indices *host) {
  MKI_TRY(mki_read_back(context, &a->desc.cu_seqlens_q, stream, &host->cu_seqlens_q));
  MKI_TRY(mki_read_back(context, &a->desc.cu_seqlens_k, stream, &host->cu_seqlens_k));
  MKI_TRY(mki_read_back(context, &a->desc.seqlens_q, stream, &host->seqlens_q));
  MKI_TRY(mki_read_back(context, &a->desc.seqlens_k, stream, &host->seqlens_k));
  MKI_TRY(mki_read_back(context, &a->desc.page_table, stream, &host->page_table));
  MKI_TRY(mki_read_back(context, &a->desc.batch_idx, stream, &host->batch_idx));
  MKI_TRY(mki_read_back(context, &a->desc.leftpad_k, stream, &host->leftpad_k));
  MKI_TRY(mki_read_back(context, &a->desc.kv_num_blocks, stream, &host->block_counts[0]));
  MKI_TRY(mki_read_back(context, &a->desc.kv_indices, stream, &host->block_indices[0]));
  MKI_TRY(mki_read_back(context, &a->desc.full_kv_num_blocks, stream, &host->block_counts[1]));
  MKI_TRY(mki_read_back(context, &a->desc.full_kv_indices, stream, &host->block_indices[1]));
  return mki_check_attention_indices(a, host);
}

static inline mk_status mki_attention_check(mk_context *context, const mk_attention_desc *desc, int32_t max_queries,
                                            mk_stream stream) {
  mki_attention attention;
  mki_attention_indices host = {NULL, NULL, NULL, NULL, NULL, NULL, NULL, {NULL, NULL}, {NULL, NULL}, max_queries};
  bool pushed = false;
  MKI_REQUIRE(context, "context is NULL");
  MKI_TRY(mki_attention_inputs_with_qv(desc, &attention));
  MKI_TRY(mki_attention_data(&attention.desc));
  MKI_TRY(mki_enter(context, &pushed));
  const mk_status status = mki_read_and_check(context, &attention, stream, &host);
  free(host.cu_seqlens_q);
  free(host.cu_seqlens_k);
  free(host.seqlens_q);
  free(host.seqlens_k);
  free(host.page_table);
  free(host.batch_idx);
  free(host.leftpad_k);
  for (int32_t list = 0; list < 2; list++) free(host.block_counts[list]), free(host.block_indices[list]);
  return mki_leave(context, pushed, status);
}

MK_API mk_status mk_attention_check(mk_context *context, const mk_attention_desc *desc, mk_stream stream) {
  return mki_attention_check(context, desc, MK_MAX_ROWS, stream);
}

/* Describing tensors to TMA. */

#define MKI_PANEL_BYTES 128 /* the width of a swizzled tile's panels */

/* Dimensions go from the innermost outwards. */
typedef struct mki_map_layout {
  uintptr_t address;
  size_t element_bytes;
  uint32_t rank;
  uint64_t shape[5];
  uint64_t stride[4]; /* in bytes, of dimensions 1 and up */
  uint32_t box[5];    /* what one copy moves; box[0] spans a panel */
} mki_map_layout;

static inline mk_status mki_encode_map(const mk_context *context, const mki_map_layout *layout, mk_tensor_map *map) {
  enum { NO_INTERLEAVE = 0, SWIZZLE_128B = 3, PROMOTE_128B = 2, FILL_WITH_ZERO = 0 };
  static const uint32_t element_steps[5] = {1, 1, 1, 1, 1};
  const int unsigned_type = (int)(layout->element_bytes / 2); /* uint8, uint16, uint32 */
  void *address = NULL;
  memcpy((void *)&address, &layout->address, sizeof address);
  MKI_TRY(MKI_CUDA(&context->driver, TensorMapEncodeTiled, map, unsigned_type, layout->rank, address, layout->shape,
                   layout->stride, layout->box, element_steps, NO_INTERLEAVE, SWIZZLE_128B, PROMOTE_128B,
                   FILL_WITH_ZERO));
  /* On 10.x, a driver may set this bit, with which a map that is not dense can fault now and then. Ours seldom are
   * dense, and the sizes that they claim say nothing of the tensor's own, so it is always cleared. */
  if (context->device.compute_capability / 10 == 10) map->opaque[1] &= ~((uint64_t)1 << 21);
  return MK_OK;
}

/* A map over [batch, rows, heads, dim] or [rows, heads, dim] whose copies stop at the end of any sequence: loads give
 * zeros past it, and stores skip it. Its dimensions are (column, row, fine, coarse). A sequence is placed so that it
 * ends at row MK_MAX_ROWS, the map's edge; the last two dimensions add the 64-bit offset that undoes this, wrapping
 * around if it is negative. The map's own address must stay valid, or boxes wholly out of bounds fault. */
static inline mk_status mki_sequence_map(const mk_context *context, const mk_tensor *tensor, int32_t box_rows,
                                         mk_tensor_map *map) {
  const size_t element_bytes = (size_t)mki_max((int64_t)mk_dtype_bytes(tensor->dtype), 1);
  const mki_map_layout layout = {(uintptr_t)tensor->data,
                                 element_bytes,
                                 4,
                                 {(uint64_t)tensor->shape[tensor->rank - 1], MK_MAX_ROWS, 1 << 30, 1 << 30},
                                 {(uint64_t)mki_view_of(tensor).row_stride, 16, (uint64_t)16 << 30},
                                 {(uint32_t)(MKI_PANEL_BYTES / element_bytes), (uint32_t)box_rows, 1, 1}};
  return mki_encode_map(context, &layout, map);
}

/* Describing keys and values to TMA. */

/* The most rows that one TMA copy can take from a paged cache. */
static inline int32_t mki_page_run(int32_t page_size, int32_t tile_n) {
  while (page_size) {
    const int32_t rest = tile_n % page_size;
    tile_n = page_size;
    page_size = rest;
  }
  return tile_n;
}

/* Maps whose copies take `run` rows. */
static inline mk_status mki_cache_maps(const mk_context *context, const mk_attention_desc *d, int32_t run,
                                       mk_tensor_map *k_map, mk_tensor_map *v_map) {
  /* No map can describe an empty tensor. With no keys every load is out of bounds, so one row of anything will do. */
  const mk_tensor no_keys = mk_tensor4(d->q.data, d->k.dtype, 1, 1, 1, 16);
  MKI_TRY(mki_sequence_map(context, mki_is_empty(&d->k) ? &no_keys : &d->k, run, k_map));
  return mki_sequence_map(context, mki_is_empty(&d->k) ? &no_keys : &d->v, run, v_map);
}

/* The host's half of dealing tiles to blocks; templates/attention/schedule.cu.in is the other. */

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

/* Planning and launching the block_mask kernel, which makes the map of tiles that forward and backward walk. */

typedef struct mki_block_mask_traits {
  const char *pattern;
  int32_t has_visible, by_batch, by_head; /* `visible` reads b, and h */
} mki_block_mask_traits;

typedef enum mki_map_use { MKI_MAP_FOR_FORWARD, MKI_MAP_FOR_BACKWARD, MKI_MAP_FOR_LISTS } mki_map_use;

typedef struct mki_tile_map_plan {
  const mki_row *row; /* NULL if the call needs no map */
  mki_map_use use;
  mk_block_mask_params params; /* but for the map's addresses */
  int64_t lines, resident;
  bool scans;
  size_t lines_at, findings_at, index_at, bits_at; /* in the workspace; the index is the order or the columns */
} mki_tile_map_plan;

/* Whether a kernel with this tile can take the call's lists, if it has any. */
static inline bool mki_suits_lists(const mk_attention_desc *d, bool walks, int32_t tile_m, int32_t tile_n) {
  return !mki_present(&d->kv_num_blocks) || (walks && MKI_LIST_BLOCK % tile_m == 0 && MKI_LIST_BLOCK % tile_n == 0);
}

static inline const mki_block_mask_traits *mki_map_traits(const mki_row *row) {
  return (const mki_block_mask_traits *)row->traits;
}

/* The block_mask kernel that was generated along with `main_row`'s. */
static inline const mki_row *mki_map_helper(const mki_row *main_row, const char *pattern) {
  for (int32_t index = 0; index < mk_kernel_count(); index++) {
    const mki_row *row = &mki_rows()[index];
    if (row->info.family == main_row->info.family && row->compute_capability == main_row->compute_capability &&
        strcmp(row->info.role, "block_mask") == 0 && mki_is_pattern(mki_map_traits(row)->pattern, pattern))
      return row;
  }
  return NULL;
}

static inline mk_block_lists mki_block_lists_of(const mk_tensor *counts, const mk_tensor *indices) {
  const mk_block_lists lists = {
      {(char *)counts->data, mki_stride(counts, 0), mki_stride(counts, 2), mki_stride(counts, 1)},
      {(char *)indices->data, mki_stride(indices, 0), mki_stride(indices, 2), mki_stride(indices, 1)},
      (int32_t)indices->shape[3]};
  return lists;
}

static inline void mki_map_lists(const mk_attention_desc *d, mk_block_mask_params *params) {
  params->partial = mki_block_lists_of(&d->kv_num_blocks, &d->kv_indices);
  params->full = mki_block_lists_of(&d->full_kv_num_blocks, &d->full_kv_indices);
  params->list_batch = (int32_t)d->kv_num_blocks.shape[0];
  params->list_heads = (int32_t)d->kv_num_blocks.shape[1];
  params->list_rows = (int32_t)d->kv_num_blocks.shape[2];
  params->block_q = mki_block_size(d->block_q);
  params->block_k = mki_block_size(d->block_k);
}

/* Sequences share their lines unless something tells them apart, and so do heads. */
static inline void mki_map_planes(const mk_attention_desc *d, const mki_block_mask_traits *traits,
                                  mk_block_mask_params *params) {
  const mk_sequences *queries = &params->problem.queries, *keys = &params->problem.keys;
  const bool ragged =
      d->q.rank == 3 || mki_present(&d->seqlens_q) || mki_present(&d->cu_seqlens_k) || mki_present(&d->seqlens_k);
  const bool by_batch = traits->by_batch || d->mask.shape[0] > 1 || (params->reads_lists && params->list_batch > 1);
  const bool by_head = traits->by_head || d->mask.shape[1] > 1 || (params->reads_lists && params->list_heads > 1);
  params->batch = by_batch || ragged ? params->problem.batch : 1;
  params->heads = by_head ? params->problem.heads : 1;
  params->map.line.words = (int32_t)mki_max(mki_ceil_div(keys->rows, 32 * (int64_t)params->tile_n), 1);
  params->map.column.words = (int32_t)mki_max(mki_ceil_div(queries->rows, 32 * (int64_t)params->tile_m), 1);
}

/* Sets the side's strides, and gives its number of tiles. */
static inline mk_status mki_number_tiles(const mk_block_mask_params *params, bool packed, int64_t tiles,
                                         mk_tile_side *side, int64_t *count) {
  const int64_t per_head = packed ? tiles + params->batch : tiles * params->batch;
  const double words = (double)per_head * params->heads * side->words;
  MKI_SUPPORT(words < 0x1p31, "the batch has %.0f tiles of logits; it must have fewer than 2^36", 32 * words);
  side->batch_stride = params->batch == 1 ? 0 : packed ? 1 : (int32_t)tiles;
  side->head_stride = params->heads == 1 ? 0 : (int32_t)per_head;
  *count = per_head * params->heads;
  return MK_OK;
}

/* What the main kernel needs besides the lines. */
static inline mk_status mki_plan_map_index(const mki_attention *a, mki_tile_map_plan *t, mk_plan *plan) {
  mk_block_mask_params *params = &t->params;
  const int64_t word = sizeof(uint32_t), key_tiles = mki_ceil_div(a->problem.keys.rows, params->tile_n);
  const bool transposed = t->use == MKI_MAP_FOR_BACKWARD;
  int64_t columns = 0;
  if (transposed) MKI_TRY(mki_number_tiles(params, a->desc.k.rank == 3, key_tiles, &params->map.column, &columns));
  t->index_at = mki_reserve(plan, (transposed ? columns * params->map.column.words : t->lines) * word);
  if (!mki_map_traits(t->row)->has_visible || params->heads == a->problem.heads) return MK_OK;
  const int64_t rows = transposed ? params->tile_n : params->tile_m;
  const int64_t slot_bytes = rows * mki_round_up(transposed ? params->tile_m : params->tile_n, 64) / 8;
  params->map.slots = (int32_t)mki_min(key_tiles, 32);
  t->bits_at = mki_reserve(plan, t->lines * params->map.slots * slot_bytes);
  return MK_OK;
}

/* `row` is a block_mask kernel. The problem's pattern must be bound already. */
static inline mk_status mki_plan_map_with(const mk_device *device, const mki_row *row, const mki_attention *a,
                                          int32_t tile_m, int32_t tile_n, mki_map_use use, mki_tile_map_plan *t,
                                          mk_plan *plan) {
  mk_block_mask_params *params = &t->params;
  memset(t, 0, sizeof *t);
  t->row = row;
  t->use = use;
  t->resident = (int64_t)device->sm_count * row->blocks_per_sm;
  params->problem = a->problem;
  params->tile_m = tile_m;
  params->tile_n = tile_n;
  params->reads_lists = use != MKI_MAP_FOR_LISTS && mki_present(&a->desc.kv_num_blocks);
  mki_map_lists(&a->desc, params);
  mki_map_planes(&a->desc, mki_map_traits(row), params);
  MKI_TRY(mki_number_tiles(params, a->desc.q.rank == 3, mki_ceil_div(a->problem.queries.rows, tile_m),
                           &params->map.line, &t->lines));
  t->lines_at = mki_reserve(plan, t->lines * params->map.line.words * (int64_t)sizeof(mk_tile_word));
  t->scans = mki_present(&a->desc.mask) || (mki_map_traits(row)->has_visible && !params->reads_lists);
  if (t->scans) {
    const int64_t tiles = t->lines * params->map.line.words * 32;
    MKI_SUPPORT(tiles < INT32_MAX,
                "the batch has %lld tiles of logits; with a mask or a pattern it must have fewer than 2^31",
                (long long)tiles);
    t->findings_at = mki_reserve(plan, tiles);
  }
  return use == MKI_MAP_FOR_LISTS ? MK_OK : mki_plan_map_index(a, t, plan);
}

/* For `main_row`'s kernel. A `frugal` plan does without the map where it can, as releases asked for less room. */
static inline mk_status mki_plan_tile_map(const mk_device *device, const mki_row *main_row, const mki_attention *a,
                                          int32_t tile_m, int32_t tile_n, mki_map_use use, bool frugal,
                                          mki_tile_map_plan *t, mk_plan *plan) {
  const mk_attention_desc *d = &a->desc;
  const mki_row *row = mki_attention_may_hide(d) ? mki_map_helper(main_row, d->pattern) : NULL;
  const bool gains = row && (mki_present(&d->mask) || mki_map_traits(row)->has_visible);
  t->row = NULL;
  if (!row || !(mki_present(&d->kv_num_blocks) || (gains && !frugal))) return MK_OK;
  return mki_plan_map_with(device, row, a, tile_m, tile_n, use, t, plan);
}

static inline mk_status mki_launch_map_pass(mk_context *context, mki_tile_map_plan *t, int32_t pass, int64_t items,
                                            mk_stream stream) {
  t->params.pass = pass;
  return items ? mki_launch(context, t->row, &t->params, mki_min(items, t->resident), 1, stream) : MK_OK;
}

/* Makes the map, if the plan has one. */
static inline mk_status mki_launch_tile_map(mk_context *context, mki_tile_map_plan *t, void *workspace,
                                            mk_stream stream, mk_tile_map *map) {
  if (!t->row) return MK_OK;
  mk_block_mask_params *params = &t->params;
  char *base = (char *)workspace;
  params->map.lines = (mk_tile_word *)(void *)(base + t->lines_at);
  if (t->use == MKI_MAP_FOR_FORWARD) params->map.order = (int32_t *)(void *)(base + t->index_at);
  if (t->use == MKI_MAP_FOR_BACKWARD) params->map.columns = (uint32_t *)(void *)(base + t->index_at);
  if (params->map.slots) params->map.bits = (uint32_t *)(void *)(base + t->bits_at);
  *map = params->map;
  if (t->scans) {
    params->findings = (uint8_t *)base + t->findings_at;
    MKI_TRY(mki_launch_map_pass(context, t, MK_SCAN_TILES, t->lines * map->line.words * 32, stream));
  }
  MKI_TRY(mki_launch_map_pass(context, t, MK_CLASSIFY_TILES, t->lines * map->line.words, stream));
  if (t->use != MKI_MAP_FOR_LISTS) return mki_launch_map_pass(context, t, MK_INDEX_TILES, 8 * t->lines, stream);
  const int64_t lists = (int64_t)params->list_batch * params->list_heads * params->list_rows;
  return mki_launch_map_pass(context, t, MK_LIST_TILES, mki_ceil_div(lists, t->row->info.threads / 32), stream);
}

/* The gradients of a pattern's tensors: checking them, and putting them where the kernel looks. */

/* Gives the tensor argument of this name, or NULL, and how many come before it by name. */
static inline const mk_tensor *mki_find_pattern_tensor(const mk_attention_desc *d, const char *name, int32_t *slot) {
  const mk_tensor *found = NULL;
  *slot = 0;
  for (size_t index = 0; index < d->pattern_argument_count; index++) {
    const mk_pattern_argument *argument = &d->pattern_arguments[index];
    if (!mki_present(&argument->tensor)) continue;
    const int order = strcmp(argument->name, name);
    if (order == 0) found = &argument->tensor;
    *slot += order < 0;
  }
  return found;
}

static inline mk_status mki_bind_gradient(const mk_attention_desc *forward, const mk_pattern_argument *gradient,
                                          const mk_tensor *input, mk_pattern_tensor *bound) {
  const mk_tensor like = mk_tensor_of(NULL, MK_F32, input->rank, input->shape, NULL);
  mki_pattern_parameter parameter = {"", "f32", {(char)('0' + input->rank)}};
  char name[48];
  (void)snprintf(name, sizeof name, "d%.31s", gradient->name);
  (void)snprintf(parameter.name, sizeof parameter.name, "%.31s", name);
  MKI_REQUIRE(mki_present(&gradient->tensor), "%s is in pattern_gradients, but has no tensor", gradient->name);
  MKI_TRY(mki_check_like(name, &gradient->tensor, &like));
  MKI_TRY(mki_check_writable(name, &gradient->tensor));
  MKI_TRY(mki_bind_tensor(forward, &parameter, gradient, bound));
  if (mki_is_empty(input)) bound->data = NULL;
  return MK_OK;
}

/* The forward call's arguments must be bound already. `declared` has a bit for each tensor that has a gradient. */
static inline mk_status mki_bind_gradients(const mk_attention_backward_desc *d, const mk_attention_desc *forward,
                                           int32_t declared, mk_pattern_tensor bound[MK_PATTERN_SLOTS]) {
  const size_t count = d->pattern_gradient_count;
  memset(bound, 0, MK_PATTERN_SLOTS * sizeof *bound);
  if (count == 0) return MK_OK;
  MKI_REQUIRE(d->pattern_gradients, "pattern_gradients is NULL, but pattern_gradient_count is %zu", count);
  MKI_REQUIRE(forward->pattern, "pattern_gradients is given, but forward has no pattern");
  MKI_REQUIRE(count <= MK_PATTERN_SLOTS, "pattern_gradient_count is %zu; it may be at most %d", count,
              MK_PATTERN_SLOTS);
  MKI_SUPPORT(!d->deterministic, "pattern_gradients does not go with deterministic");
  int32_t taken = 0, slot = 0;
  for (size_t index = 0; index < count; index++) {
    const char *name = d->pattern_gradients[index].name;
    MKI_REQUIRE(name, "pattern_gradients[%zu].name is NULL", index);
    const mk_tensor *input = mki_find_pattern_tensor(forward, name, &slot);
    MKI_REQUIRE(input && declared >> slot & 1, "the pattern %s has no %.40s among its gradients", forward->pattern,
                name);
    MKI_REQUIRE(!(taken >> slot & 1), "pattern_gradients has %s twice", name);
    taken |= 1 << slot;
    MKI_TRY(mki_bind_gradient(forward, &d->pattern_gradients[index], input, &bound[slot]));
  }
  return MK_OK;
}

/* What only a launch needs: the pointers. */
static inline mk_status mki_pattern_gradient_data(const mk_attention_backward_desc *d) {
  for (size_t index = 0; index < d->pattern_gradient_count; index++) {
    char name[48];
    (void)snprintf(name, sizeof name, "d%.31s", d->pattern_gradients[index].name);
    MKI_TRY(mki_check_data(name, &d->pattern_gradients[index].tensor, 0));
  }
  return MK_OK;
}

/* Validating an attention_backward descriptor. */

MK_API mk_attention_backward_desc mk_attention_backward_desc_init(void) {
  mk_attention_backward_desc desc;
  memset(&desc, 0, sizeof desc);
  desc.size = sizeof desc;
  return desc;
}

/* A valid descriptor and what follows from it. */
typedef struct mki_gradients {
  mk_attention_backward_desc desc;
  mki_attention forward;
  mk_tensor dq, dk, dv, dsinks, dmask; /* the shapes that the outputs must have */
} mki_gradients;

static inline mk_status mki_backward_supported(const mki_attention *a) {
  const mk_attention_desc *d = &a->desc;
  MKI_SUPPORT(a->problem.head_dim <= 512 && a->problem.v_head_dim <= 512,
              "the head dims are %d and %d; for attention_backward they may be at most 512", a->problem.head_dim,
              a->problem.v_head_dim);
  MKI_SUPPORT(MKI_DTYPE(d->q.dtype) & MKI_HALVES && d->k.dtype == d->q.dtype && a->out.dtype == d->q.dtype,
              "q, k and out are %s, %s and %s; for attention_backward they must be all bf16 or all f16",
              mk_dtype_name(d->q.dtype), mk_dtype_name(d->k.dtype), mk_dtype_name(a->out.dtype));
  MKI_SUPPORT(!mki_present(&d->page_table), "attention_backward takes no page_table");
  MKI_SUPPORT(!mki_present(&d->batch_idx), "attention_backward takes no batch_idx");
  MKI_SUPPORT(!d->fold, "attention_backward takes no fold");
  return MK_OK;
}

static inline mk_status mki_check_rows_like(const char *name, const mk_tensor *tensor, const mk_tensor *like) {
  MKI_TRY(mki_check_like(name, tensor, like));
  return mki_check_rows(name, tensor);
}

/* Checks the gradient of `input`, if present, and gives the shape that it must have. */
static inline mk_status mki_check_gradient(const char *name, const mk_tensor *gradient, const mk_tensor *input,
                                           mk_tensor *shape) {
  *shape = mk_tensor_of(NULL, input->dtype, input->rank, input->shape, NULL);
  MKI_TRY(mki_check_rows_like(name, gradient, shape));
  return mki_check_writable(name, gradient);
}

static inline double mki_dmask_tiles(const mk_tensor *dmask) {
  return (double)dmask->shape[0] * (double)dmask->shape[1] * (double)mki_ceil_div(dmask->shape[2], MK_DMASK_TILE_M) *
         (double)mki_ceil_div(dmask->shape[3], MK_DMASK_TILE_N);
}

static inline mk_status mki_check_dmask(mki_gradients *g) {
  const mk_tensor *mask = &g->forward.desc.mask, *dmask = &g->desc.dmask;
  if (mki_absent(dmask)) return MK_OK;
  MKI_REQUIRE(mki_present(mask), "dmask is given, but forward has no mask");
  g->dmask = mk_tensor_of(NULL, MK_F32, mask->rank, mask->shape, NULL);
  MKI_TRY(mki_check_like("dmask", dmask, &g->dmask));
  MKI_SUPPORT(mki_dmask_tiles(dmask) < 0x1p30, "dmask has %.0f tiles; it must have fewer than 2^30",
              mki_dmask_tiles(dmask));
  return mki_check_writable("dmask", dmask);
}

static inline mk_status mki_backward_inputs(const mk_attention_backward_desc *desc, mki_gradients *g) {
  const mk_attention_backward_desc *d = &g->desc;
  mki_attention *a = &g->forward;
  MKI_TRY(mki_import("desc", desc, &g->desc, sizeof g->desc));
  MKI_TRY(mki_check_reserved("desc", d->reserved, sizeof d->reserved));
  MKI_CLEAR_ABSENT(mk_attention_backward_desc, &g->desc, dout, dsinks);
  MKI_REQUIRE(d->forward, "forward is NULL; it must point to the forward call's descriptor");
  MKI_TRY(mki_attention_inputs(d->forward, a));
  MKI_TRY(mki_backward_supported(a));

  MKI_TRY(mki_check_rows_like("out", &a->desc.out, &a->out));
  MKI_TRY(mki_check_like("lse", &a->desc.lse, &a->lse));
  a->problem.out = mki_view_of(&a->desc.out);
  a->problem.lse = mki_lse_view(&a->desc.lse);
  MKI_TRY(mki_check_rows_like("dout", &d->dout, &a->out));
  MKI_TRY(mki_check_like("dlse", &d->dlse, &a->lse));
  MKI_TRY(mki_check_gradient("dq", &d->dq, &a->desc.q, &g->dq));
  MKI_TRY(mki_check_gradient("dk", &d->dk, &a->desc.k, &g->dk));
  MKI_TRY(mki_check_gradient("dv", &d->dv, &a->desc.v, &g->dv));
  MKI_TRY(mki_check_dmask(g));
  g->dsinks = mk_tensor1(NULL, MK_F32, a->problem.heads);
  MKI_REQUIRE(mki_present(&a->desc.sinks) || !mki_present(&d->dsinks), "dsinks is given, but forward has no sinks");
  MKI_TRY(mki_check_like("dsinks", &d->dsinks, &g->dsinks));
  return mki_check_writable("dsinks", &d->dsinks);
}

static inline mk_status mki_check_needed(const char *name, const mk_tensor *tensor, size_t alignment) {
  MKI_REQUIRE(mki_present(tensor), "%s is absent; only a plan can do without it", name);
  return mki_check_data(name, tensor, alignment);
}

/* What only a launch needs: the pointers. */
static inline mk_status mki_backward_data(const mki_gradients *g) {
  MKI_TRY(mki_attention_data(&g->forward.desc));
  MKI_TRY(mki_check_needed("out", &g->forward.desc.out, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_needed("lse", &g->forward.desc.lse, 0));
  MKI_TRY(mki_check_needed("dout", &g->desc.dout, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_needed("dq", &g->desc.dq, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_needed("dk", &g->desc.dk, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_needed("dv", &g->desc.dv, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("dlse", &g->desc.dlse, 0));
  MKI_TRY(mki_check_data("dmask", &g->desc.dmask, 0));
  MKI_TRY(mki_pattern_gradient_data(&g->desc));
  return mki_check_data("dsinks", &g->desc.dsinks, 0);
}

/* Bounding the workspace of all calls up to a given one, and doing with less than the plan asks for. */

/* Reserves in `plan` as much as `row`'s kernel needs for any call up to `largest`. */
typedef mk_status (*mki_reserve_most)(const mki_row *row, const void *largest, mk_plan *plan);

static inline bool mki_may_serve(const mki_row *row, const mk_device *device, const mki_request *request) {
  double cost = MKI_NO_FIT;
  if (strcmp(row->info.role, request->role) != 0) return false;
  const mki_verdict verdict = mki_judge(row, device, request, NULL, &cost);
  return verdict == MKI_FITS || verdict == MKI_TUNED_FOR_OTHERS;
}

/* A smaller call may get another kernel, so this takes the most over all that fit the request. Whether a kernel fits
 * must not depend on the sizes that the bound ranges over. */
static inline mk_status mki_bound_workspace(const mk_device *device, const mki_request *request,
                                            mki_reserve_most reserve_most, const void *largest, size_t *bytes) {
  size_t most = 0;
  MKI_REQUIRE(bytes, "bytes is NULL");
  for (int32_t index = 0; index < mk_kernel_count(); index++) {
    const mki_row *row = &mki_rows()[index];
    mk_plan plan = mk_plan_init();
    if (!mki_may_serve(row, device, request)) continue;
    MKI_TRY(reserve_most(row, largest, &plan));
    if (plan.workspace_bytes > most) most = plan.workspace_bytes;
  }
  *bytes = most;
  return MK_OK;
}

/* A caller may have sized its workspace by an earlier release's plan. The launch then plans again, frugally. */
static inline bool mki_falls_short(const mk_plan *plan, const void *workspace, size_t bytes) {
  return plan->workspace_bytes > (workspace ? bytes : 0);
}

/* Where even the frugal plan does not fit, the refusal names the one that the caller can see. */
static inline mk_status mki_check_frugal_workspace(const mk_plan *planned, const mk_plan *frugal, const void *workspace,
                                                   size_t bytes) {
  return mki_check_workspace(mki_falls_short(frugal, workspace, bytes) ? planned : frugal, workspace, bytes);
}

typedef struct mki_attention_backward_traits {
  int32_t head_dim, v_head_dim;
  mk_dtype dtype;
  int32_t softcap, alibi, mask, dropout;
  int32_t walks; /* it skips the tiles that a map hides */
  int32_t tile_m, tile_n;
  int32_t cluster;       /* blocks that share a tile, with tile_n keys each */
  int32_t accum_columns; /* floats for each query in the accumulator of dQ */
  int32_t dkv_counters;  /* for every 16 keys of a tile that is cut into parts */
  int32_t speed;         /* in TFLOP/s over whole tiles; only the ratios between kernels matter */
  int32_t gradients;     /* a bit for each of the pattern's tensors that has one */
  const char *pattern;   /* its signature */
} mki_attention_backward_traits;

/* Planning attention_backward: its kernel, its schedule and its workspace. */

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

/* Launching the helper kernels that give the gradients of a mask tensor and of a pattern's tensors. */

/* They have only a dtype and features. */
typedef mki_attention_backward_traits mki_backward_dmask_traits;
typedef mki_attention_backward_traits mki_backward_dpattern_traits;

static inline bool mki_has_same_logits(const mki_row *helper, const mki_row *main_row) {
  const mki_attention_backward_traits *a = (const mki_attention_backward_traits *)helper->traits;
  const mki_attention_backward_traits *b = (const mki_attention_backward_traits *)main_row->traits;
  return a->dtype == b->dtype && MKI_FEATURES_OF(a) == MKI_FEATURES_OF(b) &&
         strcmp(a->pattern ? a->pattern : "", b->pattern ? b->pattern : "") == 0;
}

static inline mk_backward_logits mki_backward_logits(const mk_attention_backward_params *params) {
  const mk_backward_logits logits = {params->problem, params->dout,      params->dlse,
                                     params->map,     params->slot_rows, params->tile_keys};
  return logits;
}

static inline mk_status mki_launch_dmask(mk_context *context, const mki_backward *b,
                                         const mk_attention_backward_params *main_params, mk_stream stream) {
  const mk_tensor *dmask = &b->gradients.desc.dmask;
  const mki_row *row = mki_helper(b->row, "backward_dmask", mki_has_same_logits);
  mk_backward_dmask_params params = {
      mki_backward_logits(main_params),
      {(char *)dmask->data, mki_stride(dmask, 0), mki_stride(dmask, 2), mki_stride(dmask, 1)},
      mki_stride(dmask, 3),
      (int32_t)dmask->shape[0],
      (int32_t)dmask->shape[1],
      (int32_t)dmask->shape[2],
      (int32_t)dmask->shape[3]};
  const int64_t blocks = mki_ceil_div((int64_t)mki_dmask_tiles(dmask), row->info.threads / 32);
  return blocks ? mki_launch(context, row, &params, blocks, 1, stream) : MK_OK;
}

static inline mk_status mki_launch_dpattern(mk_context *context, const mki_backward *b,
                                            const mk_attention_backward_params *main_params, mk_stream stream) {
  const mki_row *row = mki_helper(b->row, "backward_dpattern", mki_has_same_logits);
  const int64_t entries = b->slots * main_params->problem.heads;
  mk_backward_dpattern_params params;
  memset(&params, 0, sizeof params);
  params.logits = mki_backward_logits(main_params);
  memcpy(params.gradients, b->pattern_gradients, sizeof params.gradients);
  params.clears = true;
  MKI_TRY(mki_launch(context, row, &params, (int64_t)b->device.sm_count * row->blocks_per_sm, 1, stream));
  params.clears = false;
  return entries ? mki_launch(context, row, &params, entries, 1, stream) : MK_OK;
}

/* Launching attention_backward. */

static inline mk_status mki_backward_maps(const mk_context *context, const mki_backward *b,
                                          mk_attention_backward_params *params) {
  enum { WARP_ROWS = 16 };
  const mk_attention_backward_desc *d = &b->gradients.desc;
  const mk_attention_desc *forward = &b->gradients.forward.desc;
  MKI_TRY(mki_sequence_map(context, &forward->k, b->traits->tile_n, &params->k_map));
  MKI_TRY(mki_sequence_map(context, &forward->v, b->traits->tile_n, &params->v_map));
  MKI_TRY(mki_sequence_map(context, &d->dk, WARP_ROWS, &params->dk_map));
  MKI_TRY(mki_sequence_map(context, &d->dv, WARP_ROWS, &params->dv_map));
  if (b->slots == 0) return MK_OK;
  MKI_TRY(mki_sequence_map(context, &forward->q, b->traits->tile_m, &params->q_map));
  return mki_sequence_map(context, &d->dout, b->traits->tile_m, &params->dout_map);
}

static inline void mki_backward_params(const mki_backward *b, char *workspace, mk_attention_backward_params *params) {
  const float log2_e = 1.44269504f;
  const mk_attention_backward_desc *d = &b->gradients.desc;
  const mk_attention_problem *p = &b->gradients.forward.problem;
  memset(params, 0, sizeof *params);
  params->problem = *p;
  params->schedule = b->schedule.params.schedule;
  params->dout = mki_view_of(&d->dout);
  params->dlse = mki_lse_view(&d->dlse);
  params->dq = mki_view_of(&d->dq);
  params->dk = mki_view_of(&d->dk);
  params->dv = mki_view_of(&d->dv);
  params->dsinks.data = (char *)d->dsinks.data;
  params->dsinks.head_stride = mki_stride(&d->dsinks, 0);
  if (b->slots) {
    params->lse_delta = (float *)(void *)(workspace + b->lse_delta_at);
    params->dq_arrivals = (uint32_t *)(void *)(workspace + b->dq_arrivals_at);
    params->dq_accum = (float *)(void *)(workspace + b->dq_accum_at);
    params->dkv_arrivals = (uint32_t *)(void *)(workspace + b->dkv_arrivals_at);
    params->dkv_accum = (float *)(void *)(workspace + b->dkv_accum_at);
  }
  params->slots = (int32_t)b->slots;
  params->slot_rows = b->traits->tile_m;
  params->key_slots = p->keys;
  if (mki_present(&b->gradients.forward.desc.leftpad_k)) params->key_slots.starts = NULL;
  params->parts = 1 << b->part_bits;
  params->part_bits = b->part_bits;
  params->dkv_counters = (int32_t)b->dkv_counters;
  params->to_logit = p->scale * log2_e;
  params->is_bf16 = b->traits->dtype == MK_BF16;
  params->deterministic = d->deterministic;
  params->head_by_head = b->head_by_head;
  /* A part waits for another's dK, which must not in turn wait for a ticket that the first one's block holds. */
  if (b->map.row && b->slots && !d->deterministic && b->part_bits == 0)
    params->by_tickets = (uint32_t *)(void *)(workspace + b->by_tickets_at);
  params->tile_keys = b->tile_keys;
}

static inline mk_status mki_backward_launch(mk_context *context, mki_backward *b, void *workspace, mk_stream stream) {
  const int64_t heads = b->gradients.forward.problem.heads, blocks = b->schedule.blocks;
  mk_attention_backward_params params;
  if (blocks) MKI_TRY(mki_launch_schedule(context, b->row, &b->schedule, workspace, stream));
  mki_backward_params(b, (char *)workspace, &params);
  MKI_TRY(mki_launch_tile_map(context, &b->map, workspace, stream, &params.map));
  if (mki_present(&b->gradients.desc.dmask)) MKI_TRY(mki_launch_dmask(context, b, &params, stream));
  if (b->gradients.desc.pattern_gradient_count) MKI_TRY(mki_launch_dpattern(context, b, &params, stream));
  if (blocks && b->row->info.family != MK_FAMILY_MMA) MKI_TRY(mki_backward_maps(context, b, &params));
  if (b->slots)
    MKI_TRY(mki_launch(context, mki_helper(b->row, "backward_prepare", NULL), &params, b->slots * heads, 1, stream));
  if (mki_present(&b->gradients.desc.dsinks))
    MKI_TRY(mki_launch(context, mki_helper(b->row, "backward_sinks", NULL), &params, heads, 1, stream));
  return blocks ? mki_launch(context, b->row, &params, blocks * b->traits->cluster, b->traits->cluster, stream) : MK_OK;
}

MK_API mk_status mk_attention_backward_plan(const mk_device *device, const mk_attention_backward_desc *desc,
                                            mk_plan *plan) {
  mki_backward backward;
  return mki_export_plan(mki_backward_prepare(device, desc, false, &backward), &backward.plan, plan);
}

MK_API mk_status mk_attention_backward_workspace_bound(const mk_device *device,
                                                       const mk_attention_backward_desc *largest, size_t *bytes) {
  mki_backward backward;
  MKI_TRY(mki_backward_prepare(device, largest, false, &backward));
  const mki_request request = mki_backward_request(&backward);
  return mki_bound_workspace(&backward.device, &request, mki_backward_reserve_most, &backward, bytes);
}

MK_API mk_status mk_attention_backward(mk_context *context, const mk_attention_backward_desc *desc, void *workspace,
                                       size_t workspace_bytes, mk_stream stream) {
  mki_backward backward;
  bool pushed = false;
  MKI_REQUIRE(context, "context is NULL");
  MKI_TRY(mki_backward_prepare(&context->device, desc, false, &backward));
  MKI_TRY(mki_backward_data(&backward.gradients));
  const mk_plan planned = backward.plan;
  if (workspace_bytes < planned.workspace_bytes) MKI_TRY(mki_backward_prepare(&context->device, desc, true, &backward));
  MKI_TRY(mki_check_frugal_workspace(&planned, &backward.plan, workspace, workspace_bytes));
  MKI_TRY(mki_enter(context, &pushed));
  return mki_leave(context, pushed, mki_backward_launch(context, &backward, workspace, stream));
}

/* Planning and launching attention_merge. */

typedef struct mki_merge {
  mk_attention_merge_desc desc;
  mk_attention_merge_params params;
  const mki_row *row;
  mk_plan plan;
} mki_merge;

MK_API mk_attention_merge_desc mk_attention_merge_desc_init(void) {
  mk_attention_merge_desc desc;
  memset(&desc, 0, sizeof desc);
  desc.size = sizeof desc;
  return desc;
}

/* `count` contiguous tensors of the shape of `one`, along a new leading axis. */
static inline mk_tensor mki_stack_of(const mk_tensor *one, mk_dtype dtype, int64_t count) {
  int64_t shape[MK_MAX_RANK] = {count};
  memcpy(shape + 1, one->shape, (MK_MAX_RANK - 1) * sizeof *shape);
  return mk_tensor_of(NULL, dtype, one->rank + 1, shape, NULL);
}

static inline mk_tensor mki_first_in(const mk_tensor *stack, bool stacked) {
  if (!stacked || !mki_present(stack)) return *stack;
  return mk_tensor_of(stack->data, stack->dtype, stack->rank - 1, stack->shape + 1, stack->stride + 1);
}

static inline mk_state_stack mki_states_in(const mk_tensor *out, const mk_tensor *lse, bool stacked) {
  const mk_tensor first_out = mki_first_in(out, stacked), first_lse = mki_first_in(lse, stacked);
  const mk_state_stack stack = {mki_view_of(&first_out),
                                mki_lse_view(&first_lse),
                                stacked ? mki_stride(out, 0) : 0,
                                stacked ? mki_stride(lse, 0) : 0,
                                stacked ? (int32_t)out->shape[0] : 1,
                                out->dtype};
  return stack;
}

/* Where present, out has this shape, in any float dtype, and lse that one. */
static inline mk_status mki_check_state(const char *out_name, const mk_tensor *out, mk_tensor out_shape,
                                        const char *lse_name, const mk_tensor *lse, mk_tensor lse_shape) {
  MKI_TRY(mki_check_optional(out_name, out, MKI_FLOATS, out_shape.rank, out_shape.rank));
  if (mki_present(out)) out_shape.dtype = out->dtype;
  MKI_TRY(mki_check_like(out_name, out, &out_shape));
  MKI_TRY(mki_check_rows(out_name, out));
  return mki_check_like(lse_name, lse, &lse_shape);
}

static inline mk_status mki_merge_input(mki_merge *m, int32_t index, bool with_data) {
  const mk_tensor *out = &m->desc.outs[index], *lse = &m->desc.lses[index], *shapes = m->plan.outputs;
  const bool stacked = m->desc.stacked;
  char out_name[32], lse_name[32];
  (void)snprintf(out_name, sizeof out_name, "outs[%d]", index);
  (void)snprintf(lse_name, sizeof lse_name, "lses[%d]", index);
  MKI_REQUIRE(mki_present(out) && mki_present(lse), "%s is absent", mki_present(out) ? lse_name : out_name);
  MKI_TRY(mki_check_state(out_name, out, stacked ? mki_stack_of(&shapes[0], MK_F32, out->shape[0]) : shapes[0],
                          lse_name, lse, stacked ? mki_stack_of(&shapes[1], MK_F32, out->shape[0]) : shapes[1]));
  m->params.inputs[index] = mki_states_in(out, lse, stacked);
  if (!with_data) return MK_OK;
  MKI_TRY(mki_check_data(out_name, out, MKI_DATA_ALIGNMENT));
  return mki_check_data(lse_name, lse, 0);
}

/* The first input gives the shapes of the outputs. */
static inline mk_status mki_merge_shapes(mki_merge *m) {
  const mk_attention_merge_desc *d = &m->desc;
  mk_attention_merge_params *p = &m->params;
  MKI_TRY(mki_check_tensor("outs[0]", d->outs, MKI_FLOATS, 3 + d->stacked, 4 + d->stacked));
  const mk_tensor first = mki_first_in(d->outs, d->stacked);
  const int32_t packed = first.rank == 3;
  p->batch = packed ? 1 : (int32_t)first.shape[0];
  p->rows = mki_size_from_end(&first, 3);
  p->heads = mki_size_from_end(&first, 2);
  p->columns = mki_size_from_end(&first, 1);
  MKI_SUPPORT(p->columns > 0 && p->columns % 4 == 0,
              "the head dim of outs[0] is %d; it must be a positive multiple of 4", p->columns);
  MKI_SUPPORT((double)p->batch * p->rows * p->heads < 0x1p31, "outs[0] has %.0f rows; it must have fewer than 2^31",
              (double)p->batch * p->rows * p->heads);
  const int64_t lse_shape[] = {p->batch, p->heads, p->rows};
  const mk_dtype dtype = mki_present(&d->out) ? d->out.dtype : first.dtype;
  m->plan.outputs[m->plan.output_count++] = mk_tensor_of(NULL, dtype, first.rank, first.shape, NULL);
  m->plan.outputs[m->plan.output_count++] = mk_tensor_of(NULL, MK_F32, 3 - packed, lse_shape + packed, NULL);
  return MK_OK;
}

static inline double mki_any_helper(const mki_row *row, const mk_device *device, const void *call) {
  (void)row, (void)device, (void)call;
  return 1;
}

static inline void mki_any_decode_variant(const void *call, char *text, size_t size) {
  (void)call;
  (void)snprintf(text, size, "head_dim = 128");
}

/* Every decode variant brings the same helper kernels. */
static inline mk_status mki_decode_helper(const mk_device *device, const char *role, mk_plan *plan,
                                          const mki_row **row) {
  const mki_request request = {"attention_decode",    role, MK_FAMILY_ANY, NULL, NULL, mki_any_helper,
                               mki_any_decode_variant};
  return mki_select(device, &request, plan, row);
}

static inline mk_status mki_merge_prepare(const mk_device *their_device, const mk_attention_merge_desc *desc,
                                          bool with_data, mki_merge *m) {
  const mk_attention_merge_desc *d = &m->desc;
  mk_device device;
  memset(m, 0, sizeof *m);
  m->plan = mk_plan_init();
  MKI_TRY(mki_import_device(their_device, &device));
  MKI_TRY(mki_import("desc", desc, &m->desc, sizeof m->desc));
  MKI_TRY(mki_check_reserved("desc", d->reserved, sizeof d->reserved));
  MKI_CLEAR_ABSENT(mk_attention_merge_desc, &m->desc, out, lse);
  MKI_REQUIRE(d->count > 0, "count is %d; it must be positive", d->count);
  MKI_SUPPORT(d->count <= MK_MAX_MERGE_INPUTS, "count is %d; it may be at most %d, so stack the states", d->count,
              MK_MAX_MERGE_INPUTS);
  MKI_REQUIRE(d->outs && d->lses, "%s is NULL", d->outs ? "lses" : "outs");
  MKI_TRY(mki_merge_shapes(m));
  for (int32_t index = 0; index < d->count; index++) MKI_TRY(mki_merge_input(m, index, with_data));
  MKI_TRY(mki_check_state("out", &d->out, m->plan.outputs[0], "lse", &d->lse, m->plan.outputs[1]));
  MKI_TRY(mki_check_writable("out", &d->out));
  MKI_TRY(mki_check_writable("lse", &d->lse));
  m->params.input_count = d->count;
  m->params.result = mki_states_in(&d->out, &d->lse, false);
  return mki_decode_helper(&device, "attention_merge", &m->plan, &m->row);
}

MK_API mk_status mk_attention_merge_plan(const mk_device *device, const mk_attention_merge_desc *desc, mk_plan *plan) {
  mki_merge merge;
  return mki_export_plan(mki_merge_prepare(device, desc, false, &merge), &merge.plan, plan);
}

MK_API mk_status mk_attention_merge(mk_context *context, const mk_attention_merge_desc *desc, void *workspace,
                                    size_t workspace_bytes, mk_stream stream) {
  mki_merge merge;
  bool pushed = false;
  MKI_REQUIRE(context, "context is NULL");
  MKI_TRY(mki_merge_prepare(&context->device, desc, true, &merge));
  MKI_REQUIRE(mki_present(&merge.desc.out), "out is absent; only a plan can do without it");
  MKI_TRY(mki_check_data("out", &merge.desc.out, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("lse", &merge.desc.lse, 0));
  MKI_TRY(mki_check_workspace(&merge.plan, workspace, workspace_bytes));
  const int64_t rows = (int64_t)merge.params.batch * merge.params.rows * merge.params.heads;
  const int64_t blocks = mki_ceil_div(rows, merge.row->info.threads / 32);
  if (blocks == 0) return MK_OK;
  MKI_TRY(mki_enter(context, &pushed));
  return mki_leave(context, pushed, mki_launch(context, merge.row, &merge.params, blocks, 1, stream));
}

/* Planning attention_decode: its kernel, its splits and its workspace. */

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

/* Launching attention_decode. */

/* What only a launch needs: the pointers. */
static inline mk_status mki_decode_data(const mki_decode *c) {
  const mk_attention_decode_desc *d = &c->desc;
  MKI_REQUIRE(mki_present(d->unmerged ? &d->split_out : &c->attention.desc.out),
              "%s is absent; only a plan can do without it", d->unmerged ? "split_out" : "out");
  MKI_TRY(mki_attention_data(&c->attention.desc));
  MKI_TRY(mki_check_data("split_out", &d->split_out, MKI_DATA_ALIGNMENT));
  return mki_check_data("split_lse", &d->split_lse, 0);
}

static inline mk_status mki_decode_launch_main(mk_context *context, mki_decode *c, mk_stream stream) {
  const mki_attention_decode_traits *traits = (const mki_attention_decode_traits *)c->row->traits;
  mk_attention_decode_tma_params params;
  if (c->alone) return mki_launch_alone(context, c->row, &c->params, c->blocks, stream);
  if (c->row->info.family == MK_FAMILY_MMA) return mki_launch(context, c->row, &c->params, c->blocks, 1, stream);
  memset(&params, 0, sizeof params);
  params.common = c->params;
  params.page_run = mki_page_run(c->params.problem.pages.page_size, traits->tile_n);
  MKI_TRY(mki_cache_maps(context, &c->attention.desc, params.page_run, &params.k_map, &params.v_map));
  return mki_launch(context, c->row, &params, c->blocks, 1, stream);
}

static inline mk_status mki_decode_launch(mk_context *context, mki_decode *c, char *workspace, mk_stream stream) {
  if (c->combine_blocks) {
    c->params.jobs = (mk_split_job *)(void *)(workspace + c->jobs_offset);
    c->params.partial_stats = (float *)(void *)(workspace + c->stats_offset);
    c->params.partial_out = (float *)(void *)(workspace + c->out_offset);
  }
  MKI_TRY(mki_decode_launch_main(context, c, stream));
  return c->combine_blocks ? mki_launch(context, c->combine_row, &c->params, c->combine_blocks, 1, stream) : MK_OK;
}

/* Past a few tokens, arithmetic bounds the decode kernel, and forward serves better if this bundle has it. */
static inline bool mki_decode_defers(const mki_decode *c, mk_plan *forward) {
  enum { MOST_TOKENS = 16, MOST_ROWS = 32, MANY_KEYS = 1 << 17 };
  const mk_attention_desc *d = &c->attention.desc;
  const mk_attention_problem *p = &c->attention.problem;
  const int64_t rows = mki_typical_length(&d->q, &p->queries, p->batch) * p->group;
  if (c->desc.split_size || d->kernel || d->family != MK_FAMILY_ANY || mki_present(&d->mask)) return false;
  const bool is_large_mla = c->attention.v_in_k && p->batch * c->max_keys >= MANY_KEYS; /* forward streams it faster */
  if (c->params.max_queries <= MOST_TOKENS && rows <= MOST_ROWS && !is_large_mla) return false;
  *forward = mk_plan_init();
  if (mk_attention_forward_plan(&c->device, c->desc.attention, forward) != MK_OK) return false;
  return c->params.max_queries > MOST_TOKENS || strstr(forward->kernel, "_split_"); /* no other kernel packs heads */
}

MK_API mk_status mk_attention_decode_plan(const mk_device *device, const mk_attention_decode_desc *desc,
                                          mk_plan *plan) {
  mki_decode decode;
  mk_plan forward;
  const mk_status status = mki_decode_prepare(device, desc, false, &decode);
  if (status == MK_OK && mki_needs_forward(&decode.attention.desc))
    return mk_attention_forward_plan(device, desc->attention, plan);
  const bool defers = status == MK_OK && mki_decode_defers(&decode, &forward);
  return mki_export_plan(status, defers ? &forward : &decode.plan, plan);
}

MK_API mk_status mk_attention_decode_workspace_bound(const mk_device *device, const mk_attention_decode_desc *largest,
                                                     size_t *bytes) {
  mki_decode decode;
  size_t forward = 0;
  MKI_TRY(mki_decode_prepare(device, largest, false, &decode));
  if (mki_needs_forward(&decode.attention.desc))
    return mk_attention_forward_workspace_bound(device, largest->attention, bytes);
  const mki_request request = mki_decode_request(&decode);
  MKI_TRY(mki_bound_workspace(&decode.device, &request, mki_decode_reserve_most, &decode, bytes));
  if (!decode.desc.split_size && mk_attention_forward_workspace_bound(device, largest->attention, &forward) == MK_OK &&
      forward > *bytes)
    *bytes = forward;
  return MK_OK;
}

MK_API mk_status mk_attention_decode(mk_context *context, const mk_attention_decode_desc *desc, void *workspace,
                                     size_t workspace_bytes, mk_stream stream) {
  mki_decode decode;
  mk_plan forward;
  bool pushed = false;
  MKI_REQUIRE(context, "context is NULL");
  MKI_TRY(mki_decode_prepare(&context->device, desc, false, &decode));
  MKI_TRY(mki_decode_data(&decode));
  if (mki_needs_forward(&decode.attention.desc))
    return mk_attention_forward(context, desc->attention, workspace, workspace_bytes, stream);
  const bool defers = mki_decode_defers(&decode, &forward);
  if (defers && !mki_falls_short(&forward, workspace, workspace_bytes))
    return mk_attention_forward(context, decode.desc.attention, workspace, workspace_bytes, stream);
  const mk_plan planned = decode.plan;
  if (mki_falls_short(&planned, workspace, workspace_bytes))
    MKI_TRY(mki_decode_prepare(&context->device, desc, true, &decode));
  MKI_TRY(mki_check_frugal_workspace(defers ? &forward : &planned, &decode.plan, workspace, workspace_bytes));
  if (decode.blocks == 0) return MK_OK;
  MKI_TRY(mki_enter(context, &pushed));
  return mki_leave(context, pushed, mki_decode_launch(context, &decode, (char *)workspace, stream));
}

MK_API mk_status mk_attention_decode_check(mk_context *context, const mk_attention_decode_desc *desc,
                                           mk_stream stream) {
  mki_decode decode;
  MKI_TRY(mki_decode_inputs(desc, &decode));
  return mki_attention_check(context, &decode.attention.desc, decode.params.max_queries, stream);
}

/* The host's half of zero_rest; templates/attention/gaps.cu.in is the other. */

static inline mk_status mki_gaps_supported(const mki_attention *a) {
  MKI_SUPPORT(!a->desc.zero_rest || a->problem.batch > 0 || mki_is_empty(&a->out),
              "zero_rest needs at least one sequence");
  return MK_OK;
}

/* It has no blocks if there is nothing to clear. Most SMs stay free, so that the main kernel can start there. */
static inline mk_gaps mki_gaps_of(const mki_attention *a, const mk_device *device) {
  enum { CHUNK_BYTES = 16, ROWS_PER_BLOCK = 8 };
  const mk_attention_problem *p = &a->problem;
  mk_gaps gaps;
  memset(&gaps, 0, sizeof gaps);
  if (!a->desc.zero_rest || (a->desc.q.rank == 4 && !mki_present(&a->desc.seqlens_q))) return gaps;
  gaps.out = p->out;
  gaps.lse = p->lse;
  gaps.queries = p->queries;
  gaps.batch = p->batch;
  gaps.heads = p->heads;
  gaps.head_chunks = p->v_head_dim * (int32_t)mk_dtype_bytes(a->out.dtype) / CHUNK_BYTES;
  gaps.blocks = (int32_t)mki_min(mki_ceil_div(p->queries.rows, ROWS_PER_BLOCK), mki_ceil_div(device->sm_count, 4));
  return gaps;
}

/* The host's half of the wgmma kernel for multi-head latent attention. */

static inline bool mki_suits_mla_kernel(const mki_attention *a, const mk_device *device) {
  const mk_attention_desc *d = &a->desc;
  return (a->v_in_k || mki_present(&d->qv)) && d->k.dtype != MK_E4M3 && d->q.dtype == d->k.dtype &&
         (d->family == MK_FAMILY_ANY || d->family == MK_FAMILY_WGMMA) && mki_family_runs(MK_FAMILY_WGMMA, device);
}

/* The kernel takes every call in the form of qv: it finds the latent columns through v, and the rotary ones through k.
 */
static inline mk_status mki_mla_params(const mk_context *context, const mki_attention *a,
                                       mk_attention_forward_params *params) {
  mk_attention_desc cache = a->desc;
  mk_mla_queries *q = &params->mla;
  q->rope = a->problem.q;
  if (a->v_in_k) {
    cache.v = cache.k; /* v may be narrower than the latent columns */
    q->latent = a->problem.q;
    q->latent_dim = q->rope_column = MKI_WIDEST_V;
    q->rope.data += MKI_WIDEST_V * mk_dtype_bytes(cache.q.dtype);
  } else {
    q->latent = mki_view_of(&cache.qv);
    q->latent_dim = a->problem.v_head_dim;
  }
  q->rope_dim = a->problem.head_dim - q->rope_column;
  return mki_cache_maps(context, &cache, params->page_run, &params->k_map, &params->v_map);
}

typedef struct mki_attention_forward_traits {
  int32_t head_dim, v_head_dim;
  mk_dtype dtype, q_dtype, out_dtype;
  int32_t paged, softcap, alibi, mask, dropout, fast_fp8;
  int32_t tile_m, tile_n;
  int32_t v_parts; /* tiles across a head of V */
  int32_t speed;   /* in TFLOP/s over whole tiles; only the ratios between kernels matter */
  int32_t split;   /* it packs heads into rows and splits keys, and takes a cache paged or not */
  int32_t walks;   /* it follows a map of tiles */
  mk_cache_format k_format, v_format;
  int32_t fold;
  int32_t short_tile_first; /* in place of last, where the tiles do not divide a sequence */
  const char *pattern;      /* its signature */
} mki_attention_forward_traits;

/* Which attention_forward kernels fit a call, and which of them is fastest. */

#define MKI_WIDEST_SPLIT_V 256

typedef enum mki_splitting { MKI_NEVER_SPLIT, MKI_RATHER_NOT_SPLIT, MKI_RATHER_SPLIT, MKI_MUST_SPLIT } mki_splitting;

static inline const mki_attention_forward_traits *mki_forward_traits(const mki_row *row) {
  return (const mki_attention_forward_traits *)row->traits;
}

static inline bool mki_is_mla_kernel(const mki_row *row) {
  return row->info.family == MK_FAMILY_WGMMA && mki_forward_traits(row)->head_dim > MKI_WIDEST_V;
}

/* What the cost function sees. Tuned rules read it as its first member. */
typedef struct mki_forward_call {
  mki_attention attention;
  mki_splitting splitting;
} mki_forward_call;

static inline mk_status mki_forward_formats_supported(const mki_attention *a) {
  const mk_attention_desc *d = &a->desc;
  if (!mki_has_formats(d)) return MK_OK;
  MKI_SUPPORT(!mki_present(&d->qv), "qv does not go with k_format or v_format");
  MKI_SUPPORT(d->family != MK_FAMILY_TCGEN05, "family is tcgen05, whose kernels take no k_format or v_format");
  MKI_SUPPORT(d->family != MK_FAMILY_WGMMA || mki_max(a->problem.head_dim, a->problem.v_head_dim) <= MKI_WIDEST_SPLIT_V,
              "family is wgmma, whose kernels take a k_format or v_format up to a head dim of %d", MKI_WIDEST_SPLIT_V);
  return MK_OK;
}

/* Whether any manifest could give a kernel for this call. */
static inline mk_status mki_forward_supported(const mki_attention *a, const mk_device *device) {
  const mk_attention_desc *d = &a->desc;
  const mk_dtype q = d->q.dtype, k = mki_unpacked_dtype(a), out = a->out.dtype;
  MKI_TRY(mki_forward_formats_supported(a));
  MKI_TRY(mki_check_latent_strides(d));
  MKI_SUPPORT(
      a->problem.head_dim <= MKI_WIDEST_V || (k != MK_E4M3 && q == k),
      "q.dtype is %s and k.dtype %s; over a head dim of 512, forward needs one 16-bit dtype, though decode does not",
      mk_dtype_name(q), mk_dtype_name(k));
  MKI_SUPPORT(!mki_present(&d->qv) || mki_suits_mla_kernel(a, device),
              "qv needs sm_90, the family wgmma, and one 16-bit dtype for q and k");
  if (k == MK_E4M3)
    MKI_SUPPORT(q != MK_F32 && out != MK_F32 && (q == MK_E4M3 || out == q),
                "q.dtype is %s and out.dtype %s; with an e4m3 k, out must be 16-bit, and q the same or e4m3",
                mk_dtype_name(q), mk_dtype_name(out));
  else
    MKI_SUPPORT((q == k || q == MK_F32) && (out == k || out == MK_F32),
                "q.dtype is %s and out.dtype %s; each must be that of k, %s, or f32", mk_dtype_name(q),
                mk_dtype_name(out), mk_dtype_name(k));
  MKI_SUPPORT(!mki_needs_whole_rows(d) ||
                  !(mki_needs_split_kernel(d) || a->problem.head_dim > MKI_WIDEST_V || mki_present(&d->qv)),
              "%s does not go with batch_invariant, shared_prefix, qv or a head dim over 512", mki_needs_whole_rows(d));
  MKI_SUPPORT(d->dropout == 0 || d->family != MK_FAMILY_TCGEN05, "dropout needs a family other than tcgen05");
  MKI_SUPPORT(!d->fold ||
                  (out == MK_F32 && a->problem.v_head_dim <= MKI_WIDEST_SPLIT_V && d->family != MK_FAMILY_TCGEN05),
              "fold needs an f32 out, a head dim of v up to %d, and a family other than tcgen05", MKI_WIDEST_SPLIT_V);
  if (!mki_needs_split_kernel(d) || mki_suits_mla_kernel(a, device)) return MK_OK;
  MKI_SUPPORT(a->problem.v_head_dim <= MKI_WIDEST_SPLIT_V && d->family != MK_FAMILY_TCGEN05,
              "%s needs a head dim of v up to %d, and a family other than tcgen05",
              d->batch_invariant ? "batch_invariant" : "shared_prefix", MKI_WIDEST_SPLIT_V);
  return MK_OK;
}

static inline bool mki_forward_fits(const mki_attention_forward_traits *t, const mki_forward_call *call) {
  const mki_attention *a = &call->attention;
  const mk_attention_desc *d = &a->desc;
  const bool layout_fits = t->split ? call->splitting != MKI_NEVER_SPLIT
                                    : call->splitting != MKI_MUST_SPLIT && t->paged == mki_present(&d->page_table);
  const bool cache_fits = t->k_format == d->k_format && t->v_format == d->v_format &&
                          ((d->k_format && d->v_format) || t->dtype == mki_plain_dtype(d));
  return layout_fits && t->head_dim >= a->problem.head_dim && t->v_head_dim >= a->problem.v_head_dim && cache_fits &&
         t->q_dtype == d->q.dtype && t->out_dtype == a->out.dtype && !(mki_features_wanted(d) & ~MKI_FEATURES_OF(t)) &&
         t->fast_fp8 <= d->fast_fp8 && t->fold >= d->fold && mki_is_pattern(t->pattern, d->pattern) &&
         mki_suits_lists(d, t->walks, t->tile_m, t->tile_n);
}

/* The keys that a typical tile of queries walks over, with the padding at a mask's edges. */
static inline int64_t mki_keys_walked(int64_t tile_m, int64_t tile_n, const mk_attention_problem *p, int64_t queries,
                                      int64_t keys) {
  if (p->window_left >= keys && p->window_right >= queries) return mki_round_up(keys, tile_n);
  const int64_t window = (int64_t)p->window_left + p->window_right, triangle = keys - mki_min(queries, keys) / 2;
  if (window < triangle) return mki_round_up(window + tile_m, tile_n);
  return triangle + tile_m / 2 + (tile_m % tile_n ? tile_n / 4 : 0);
}

/* Where key lengths are on the device, the buffer's size must not count: spare room would change the result's bits. */
static inline int64_t mki_keys_or(const mki_attention *a, int64_t guess) {
  const mk_attention_desc *d = &a->desc;
  const bool known = d->k.rank == 4 && !mki_present(&d->seqlens_k) && !mki_present(&d->cu_seqlens_k);
  return known ? mki_max(a->problem.keys.rows, 1) : guess;
}

/* The busiest SM's tiles. */
static inline double mki_forward_rounds(const mki_attention *a, const mk_device *device, double tiles) {
  return mki_attention_is_uneven(a) ? fmax(tiles / device->sm_count, 1) : ceil(tiles / device->sm_count);
}

/* Packing heads and splitting keys pay where a head's own tiles would be few or half empty, and wherever an engine's
 * pages hint at lengths of all kinds. They cost two more launches, and the skipping of what a mask hides. */
static inline mki_splitting mki_forward_splitting(const mki_attention *a, const mk_device *device) {
  enum { TILE = 128, CACHED_KEYS = 4096, LAUNCH_STEPS = 6 };
  const mk_attention_desc *d = &a->desc;
  const mk_attention_problem *p = &a->problem;
  if (mki_needs_split_kernel(d)) return MKI_MUST_SPLIT;
  if (mki_needs_whole_rows(d)) return MKI_NEVER_SPLIT;
  if (mki_suits_mla_kernel(a, device)) return MKI_RATHER_SPLIT;
  if (mki_present(&d->page_table) && !mki_attention_may_hide(d)) return MKI_RATHER_SPLIT;
  const int64_t queries = mki_typical_length(&d->q, &p->queries, p->batch);
  const int64_t keys = mki_keys_walked(TILE, TILE, p, queries, mki_keys_or(a, mki_max(queries, CACHED_KEYS)));
  const double steps = (double)keys / TILE, batch = (double)mki_max(p->batch, 1);
  const double own_tiles = (double)mki_ceil_div(queries, TILE) * p->heads * batch;
  const double packed_tiles = (double)mki_ceil_div(queries * p->group, TILE) * p->kv_heads * batch;
  const double overhead = mki_attention_may_hide(d) ? 2 : 1.15;
  const double split_time = overhead * steps * packed_tiles / device->sm_count + LAUNCH_STEPS;
  const bool few_enough = (double)(queries + 2) * batch * p->heads < 0x1p29;
  return few_enough && split_time < steps * mki_forward_rounds(a, device, own_tiles) ? MKI_RATHER_SPLIT
                                                                                     : MKI_RATHER_NOT_SPLIT;
}

/* The busiest SM's work, in whole tiles, over the kernel's speed. */
static inline double mki_forward_cost(const mki_row *row, const mk_device *device, const void *their_call) {
  enum { UNWANTED = 4 }; /* more than lies between two families, so the wrong kind of kernel is the last resort */
  const mki_attention_forward_traits *t = mki_forward_traits(row);
  const mki_forward_call *call = (const mki_forward_call *)their_call;
  const mki_attention *a = &call->attention;
  const mk_attention_problem *p = &a->problem;
  if (!mki_forward_fits(t, call)) return MKI_NO_FIT;
  if (mki_is_mla_kernel(row) ? !mki_suits_mla_kernel(a, device) : mki_present(&a->desc.qv)) return MKI_NO_FIT;
  double speed = t->speed * (1 - 0.05 * mki_feature_count(MKI_FEATURES_OF(t)) - 0.01 * t->walks);
  const bool uses_tma = row->info.family != MK_FAMILY_MMA && !mki_has_formats(&a->desc);
  if (mki_present(&a->desc.page_table) && uses_tma) /* short copies starve it */
    speed *= fmin(mki_page_run(p->pages.page_size, t->tile_n) / 12.0, 1);
  if (t->split != (call->splitting >= MKI_RATHER_SPLIT)) speed /= UNWANTED;

  /* Split-KV kernels are all charged for the same tiles, so that the batch never decides between them. */
  const int64_t tile_m = t->split ? 128 : t->tile_m, tile_n = t->split ? 128 : t->tile_n;
  const int64_t queries = mki_typical_length(&a->desc.q, &p->queries, p->batch);
  const bool is_causal = p->window_right < MK_UNBOUNDED && p->window_left >= MK_UNBOUNDED;
  /* Packed lengths vary, and under a causal mask the long ones have most of the work. */
  const int64_t length = is_causal && a->desc.q.rank == 3 && p->batch > 1 ? 2 * queries : queries;
  const int64_t keys = mki_keys_walked(tile_m, tile_n, p, length, mki_keys_or(a, length));
  /* A causal mask leaves next to nothing for a short tile that is first. */
  const int64_t rows = mki_round_up(queries, is_causal && t->short_tile_first ? 64 : tile_m);
  const double tiles = (double)rows / (double)tile_m * p->heads * (double)mki_max(p->batch, 1);
  const double columns = t->head_dim * t->v_parts + t->v_head_dim;
  return mki_forward_rounds(a, device, tiles) * (double)tile_m * (double)keys * columns / speed;
}

static inline void mki_forward_describe(const void *call, char *text, size_t size) {
  const mki_attention *a = &((const mki_forward_call *)call)->attention;
  const mk_attention_desc *d = &a->desc;
  const mk_dtype usual_out = d->q.dtype == MK_E4M3 ? MK_BF16 : d->q.dtype;
  char v_head_dim[32] = "", q_dtype[32] = "", out_dtype[32] = "", features[128];
  mki_describe_features(mki_features_wanted(d), features, sizeof features);
  const int32_t head_dim = mki_present(&d->qv) ? MKI_WIDEST_V + MKI_WIDEST_ROPE : a->problem.head_dim;
  if (a->problem.v_head_dim != head_dim)
    (void)snprintf(v_head_dim, sizeof v_head_dim, ", v_head_dim = %d", a->problem.v_head_dim);
  if (d->q.dtype != mki_unpacked_dtype(a))
    (void)snprintf(q_dtype, sizeof q_dtype, ", q_dtype = \"%s\"", mk_dtype_name(d->q.dtype));
  if (a->out.dtype != usual_out)
    (void)snprintf(out_dtype, sizeof out_dtype, ", out_dtype = \"%s\"", mk_dtype_name(a->out.dtype));
  (void)snprintf(text, size, "head_dim = %d%s, dtype = \"%s\"%s%s%s%s%s", head_dim, v_head_dim,
                 mk_dtype_name(mki_unpacked_dtype(a)), q_dtype, out_dtype,
                 mki_present(&d->page_table) ? ", paged = true" : "", features,
                 d->fast_fp8 && d->q.dtype == MK_E4M3 ? ", fast_fp8 = true" : "");
  if (mki_present(&d->kv_num_blocks)) mki_append(text, size, ", block_mask = true");
  mki_describe_formats(d, text, size);
  if (d->fold) mki_append(text, size, ", fold = true");
  if (d->pattern) mki_describe_text(text, size, "pattern", d->pattern);
}

/* The host's half of the split-KV schedule: room for whatever the device decides. */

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

/* Planning and launching attention_forward. */

typedef struct mki_forward {
  mk_device device;
  mki_forward_call call;
  const mki_row *row;
  int64_t blocks;
  mki_schedule_plan schedule;
  mki_split_plan split;
  mki_tile_map_plan map;
  bool frugal;
  mk_plan plan;
} mki_forward;

static inline mk_status mki_forward_schedule(const mk_device *device, mki_forward *f) {
  const mk_attention_desc *d = &f->call.attention.desc;
  const mk_attention_problem *p = &f->call.attention.problem;
  const mki_attention_forward_traits *traits = mki_forward_traits(f->row);
  mk_tile_table_params *table = &f->schedule.params;
  MKI_SUPPORT(p->heads < 1 << 30, "q has %d heads; it must have fewer than 2^30", p->heads);
  memset(&f->schedule, 0, sizeof f->schedule);
  table->tiled = p->queries;
  table->streamed = p->keys;
  table->tile_rows = traits->tile_m;
  table->gaps = mki_gaps_of(&f->call.attention, device);
  table->schedule.batch = p->batch;
  table->schedule.heads = p->heads * traits->v_parts;
  table->schedule.group = p->group * traits->v_parts;
  table->schedule.ragged = d->q.rank == 3 || mki_present(&d->seqlens_q);
  return mki_plan_schedule(&f->schedule, d->q.rank == 3, mki_attention_is_uneven(&f->call.attention),
                           f->row->info.family != MK_FAMILY_MMA, (int64_t)device->sm_count * f->row->blocks_per_sm,
                           &f->plan);
}

static inline mk_status mki_forward_map(mki_forward *f) {
  const mki_attention_forward_traits *traits = mki_forward_traits(f->row);
  f->map.row = NULL;
  if (!traits->walks) return MK_OK;
  return mki_plan_tile_map(&f->device, f->row, &f->call.attention, traits->tile_m, traits->tile_n, MKI_MAP_FOR_FORWARD,
                           f->frugal, &f->map, &f->plan);
}

static inline mki_request mki_forward_request(const mki_forward *f) {
  const mki_attention *a = &f->call.attention;
  const mki_request request = {"attention_forward", "attention_forward", a->desc.family, a->desc.kernel, &f->call,
                               mki_forward_cost,    mki_forward_describe};
  return request;
}

/* Plans the launches of f->row's kernel, and their workspace. */
static inline mk_status mki_forward_lay_out(mki_forward *f) {
  if (mki_forward_traits(f->row)->split) {
    MKI_TRY(mki_plan_split(&f->device, f->row, &f->call.attention, &f->split, &f->plan));
    f->blocks = f->split.blocks;
    return MK_OK;
  }
  MKI_TRY(mki_forward_map(f));
  MKI_TRY(mki_forward_schedule(&f->device, f));
  f->blocks = f->schedule.blocks;
  return MK_OK;
}

/* With any one kernel, a smaller call needs no more. */
static inline mk_status mki_forward_reserve_most(const mki_row *row, const void *largest, mk_plan *plan) {
  mki_forward f = *(const mki_forward *)largest;
  f.row = row;
  f.plan = *plan;
  MKI_TRY(mki_forward_lay_out(&f));
  *plan = f.plan;
  return MK_OK;
}

/* A `frugal` plan needs no more workspace than any release has asked for. */
static inline mk_status mki_forward_prepare(const mk_device *device, const mk_attention_desc *desc, bool frugal,
                                            mki_forward *f) {
  mki_attention *a = &f->call.attention;
  MKI_TRY(mki_import_device(device, &f->device));
  MKI_TRY(mki_attention_inputs_with_qv(desc, a));
  MKI_TRY(mki_attention_outputs(a));
  MKI_TRY(mki_forward_supported(a, &f->device));
  MKI_TRY(mki_gaps_supported(a));
  f->frugal = frugal;
  f->call.splitting = mki_forward_splitting(a, &f->device);
  if (frugal && f->call.splitting != MKI_MUST_SPLIT) f->call.splitting = MKI_NEVER_SPLIT;
  const mki_request request = mki_forward_request(f);
  f->plan = mk_plan_init();
  f->plan.outputs[f->plan.output_count++] = a->out;
  f->plan.outputs[f->plan.output_count++] = a->lse;
  MKI_TRY(mki_select(&f->device, &request, &f->plan, &f->row));
  MKI_TRY(mki_bind_pattern(mki_forward_traits(f->row)->pattern, &a->desc, &a->problem.pattern));
  return mki_forward_lay_out(f);
}

/* An earlier release may have taken a taller tile, whose table is shorter. Another family would be much slower, so a
 * caller who has left the workspace out is better refused. */
static inline void mki_forward_fit_workspace(mki_forward *f, const void *workspace, size_t bytes) {
  const mki_request request = mki_forward_request(f);
  for (int32_t index = 0; index < mk_kernel_count() && mki_falls_short(&f->plan, workspace, bytes); index++) {
    const mki_row *row = &mki_rows()[index];
    if (row->info.family != f->row->info.family || !mki_may_serve(row, &f->device, &request)) continue;
    mki_forward other = *f;
    other.row = row;
    other.plan = mk_plan_init();
    if (mki_forward_lay_out(&other) == MK_OK && other.plan.workspace_bytes < f->plan.workspace_bytes) *f = other;
  }
}

static inline mk_status mki_forward_maps(const mk_context *context, const mki_forward *f,
                                         mk_attention_forward_params *params) {
  const int32_t warp_rows = f->row->info.family == MK_FAMILY_TCGEN05 ? 32 : 16, warpgroup_rows = 4 * warp_rows;
  const mk_attention_desc *d = &f->call.attention.desc;
  params->page_run = mki_page_run(params->problem.pages.page_size, mki_forward_traits(f->row)->tile_n);
  if (mki_is_mla_kernel(f->row)) return mki_mla_params(context, &f->call.attention, params);
  if (!mki_has_formats(d)) MKI_TRY(mki_cache_maps(context, d, params->page_run, &params->k_map, &params->v_map));
  if (mki_forward_traits(f->row)->split) return MK_OK;
  MKI_TRY(mki_sequence_map(context, &d->q, warpgroup_rows, &params->q_map));
  return mki_sequence_map(context, &d->out, warp_rows, &params->out_map);
}

static inline mk_status mki_launch_split(mk_context *context, const mki_forward *f, mk_attention_forward_params *params,
                                         void *workspace, mk_stream stream) {
  mk_split_params helper_params = mki_split_params(&f->split, &f->call.attention, (char *)workspace);
  params->split = helper_params.schedule;
  helper_params.gaps = mki_gaps_of(&f->call.attention, &f->device);
  MKI_TRY(mki_launch(context, f->split.schedule_row, &helper_params, 1 + helper_params.gaps.blocks, 1, stream));
  MKI_TRY(mki_launch(context, f->row, params, f->blocks, 1, stream));
  if (!f->split.merge_blocks) return MK_OK;
  return mki_launch(context, f->split.merge_row, &helper_params, f->split.merge_blocks, 1, stream);
}

static inline mk_status mki_forward_launch(mk_context *context, mki_forward *f, void *workspace, mk_stream stream) {
  mk_attention_forward_params params;
  memset(&params, 0, sizeof params);
  params.problem = f->call.attention.problem;
  params.fold = f->call.attention.desc.fold;
  if (f->row->info.family != MK_FAMILY_MMA) MKI_TRY(mki_forward_maps(context, f, &params));
  if (mki_forward_traits(f->row)->split) return mki_launch_split(context, f, &params, workspace, stream);
  MKI_TRY(mki_launch_tile_map(context, &f->map, workspace, stream, &params.map));
  MKI_TRY(mki_launch_schedule(context, f->row, &f->schedule, workspace, stream));
  params.schedule = f->schedule.params.schedule;
  return mki_launch(context, f->row, &params, f->blocks, 1, stream);
}

MK_API mk_status mk_attention_forward_plan(const mk_device *device, const mk_attention_desc *desc, mk_plan *plan) {
  mki_forward forward;
  return mki_export_plan(mki_forward_prepare(device, desc, false, &forward), &forward.plan, plan);
}

MK_API mk_status mk_attention_forward_workspace_bound(const mk_device *device, const mk_attention_desc *largest,
                                                      size_t *bytes) {
  mki_forward forward;
  MKI_TRY(mki_forward_prepare(device, largest, false, &forward));
  const mki_request request = mki_forward_request(&forward);
  return mki_bound_workspace(&forward.device, &request, mki_forward_reserve_most, &forward, bytes);
}

MK_API mk_status mk_attention_forward(mk_context *context, const mk_attention_desc *desc, void *workspace,
                                      size_t workspace_bytes, mk_stream stream) {
  mki_forward forward;
  bool pushed = false;
  MKI_REQUIRE(context, "context is NULL");
  MKI_TRY(mki_forward_prepare(&context->device, desc, false, &forward));
  MKI_REQUIRE(mki_present(&forward.call.attention.desc.out), "out is absent; only a plan can do without it");
  MKI_REQUIRE(!forward.call.attention.desc.fold || mki_present(&forward.call.attention.desc.lse), "fold needs lse");
  MKI_TRY(mki_attention_data(&forward.call.attention.desc));
  const mk_plan planned = forward.plan;
  if (mki_falls_short(&planned, workspace, workspace_bytes)) {
    if (mki_forward_prepare(&context->device, desc, true, &forward) != MK_OK)
      return mki_check_workspace(&planned, workspace, workspace_bytes);
    if (forward.call.splitting == MKI_NEVER_SPLIT) mki_forward_fit_workspace(&forward, workspace, workspace_bytes);
  }
  MKI_TRY(mki_check_frugal_workspace(&planned, &forward.plan, workspace, workspace_bytes));
  if (forward.blocks == 0) return MK_OK;
  MKI_TRY(mki_enter(context, &pushed));
  return mki_leave(context, pushed, mki_forward_launch(context, &forward, workspace, stream));
}

MK_API mk_status mk_block_mask_plan(const mk_device *device, const mk_attention_desc *desc, mk_plan *plan) {
  (void)device, (void)desc, (void)plan;
  return mki_refuse_absent("block_mask", "", device, plan);
}

MK_API mk_status mk_block_mask(mk_context *context, const mk_attention_desc *desc, void *workspace,
                               size_t workspace_bytes, mk_stream stream) {
  (void)context, (void)desc, (void)workspace, (void)workspace_bytes, (void)stream;
  return mki_refuse_absent("block_mask", "", mk_device_of(context), NULL);
}

/* Validating an append's descriptor, and reducing it to the kernel's parameters. */

MK_API mk_cache_append_desc mk_cache_append_desc_init(void) {
  mk_cache_append_desc desc;
  memset(&desc, 0, sizeof desc);
  desc.size = sizeof desc;
  return desc;
}

/* The new tokens of k, v or q. */
static inline mk_status mki_append_source(const char *name, const mk_tensor *from, mk_append_part *part) {
  MKI_TRY(mki_check_tensor(name, from, MKI_HALVES, 3, 4));
  part->from = mki_view_of(from);
  part->from_element = (int32_t)from->dtype;
  part->tokens.rows = mki_size_from_end(from, 3);
  part->heads = mki_size_from_end(from, 2);
  part->dim = mki_size_from_end(from, 1);
  MKI_SUPPORT(part->dim > 0 && part->dim % 8 == 0 && part->dim <= MK_APPEND_WIDEST,
              "the head dim of %s is %d; it must be a multiple of 8, from 8 to %d", name, part->dim, MK_APPEND_WIDEST);
  const double all_heads = (double)(from->rank == 4 ? from->shape[0] : 1) * part->tokens.rows * part->heads;
  MKI_SUPPORT(all_heads <= 1 << 30, "%s has %.0f heads in all its tokens; it may have at most 2^30", name, all_heads);
  part->all_heads = (int32_t)all_heads;
  part->by_heads = mki_divisor(mki_max(part->heads, 1));
  part->by_rows = mki_divisor(mki_max(part->tokens.rows, 1));
  return mki_check_rows(name, from);
}

static inline mk_status mki_append_target(const char *name, const mk_tensor *to, mk_append_part *part) {
  part->to = mki_view_of(to);
  part->to_element = (int32_t)to->dtype;
  MKI_TRY(mki_check_rows(name, to));
  return mki_check_writable(name, to);
}

static inline mk_status mki_append_cache(const char *name, const mk_tensor *cache, mk_cache_format format,
                                         mk_append_part *part) {
  mki_cache found;
  MKI_TRY(mki_cache_rows(name, cache, format, MKI_HALVES | MKI_DTYPE(MK_E4M3), &found));
  MKI_REQUIRE(cache->rank == 4, "%s.rank is %d; it must be 4", name, cache->rank);
  MKI_TRY(mki_check_size(name, cache, 2, part->heads, "the heads of the new tokens"));
  MKI_REQUIRE(found.columns == part->dim, "a row of %s holds %d columns, but the new tokens have %d", name,
              found.columns, part->dim);
  if (format == MK_CACHE_PLAIN) return mki_append_target(name, cache, part);
  part->to = found.rows;
  part->to_scales = found.scales;
  part->format = (int32_t)(mki_cache_format_of(format) - mki_cache_format_of(MK_CACHE_PLAIN));
  return mki_check_writable(name, cache);
}

static inline mk_status mki_append_scale(const char *name, const mk_tensor *scale, const mk_tensor *cache,
                                         int32_t batch, mk_append_part *part) {
  MKI_REQUIRE(!mki_present(scale) || cache->dtype == MK_E4M3, "%s is for an e4m3 cache, but that is %s", name,
              mk_dtype_name(cache->dtype));
  return mki_head_values(name, scale, 2, batch, part->heads, &part->scale);
}

static inline mk_status mki_append_keys(const mk_cache_append_desc *d, mk_cache_append_params *p) {
  mk_append_part *k = &p->parts[MK_APPEND_K];
  MKI_TRY(mki_append_source("k", &d->k, k));
  MKI_TRY(mki_check_indices("cu_seqlens", &d->cu_seqlens, 1, -1, ""));
  MKI_REQUIRE((d->k.rank == 3) == mki_present(&d->cu_seqlens),
              "k.rank is %d; it must be 3 with cu_seqlens, and 4 without", d->k.rank);
  p->batch = (int32_t)(d->k.rank == 3 ? d->cu_seqlens.shape[0] - 1 : d->k.shape[0]);
  MKI_REQUIRE(p->batch >= 0, "cu_seqlens.shape[0] is 0; it must be one more than the number of sequences");
  MKI_TRY(mki_check_indices("seqlens", &d->seqlens, 1, p->batch, "the number of sequences"));
  k->tokens.starts = mki_indices(&d->cu_seqlens);
  k->tokens.lengths = mki_indices(&d->seqlens);
  MKI_TRY(mki_append_cache("k_cache", &d->k_cache, d->k_format, k));
  return mki_append_scale("k_scale", &d->k_scale, &d->k_cache, p->batch, k);
}

static inline mk_status mki_append_values(const mk_cache_append_desc *d, mk_cache_append_params *p) {
  mk_append_part *v = &p->parts[MK_APPEND_V];
  MKI_REQUIRE(mki_absent(&d->v) == mki_absent(&d->v_cache), "v and v_cache go together, but only one is given");
  MKI_REQUIRE(!mki_absent(&d->v) || !d->v_format, "v_format needs v, which is absent");
  if (!mki_absent(&d->v)) {
    MKI_TRY(mki_check_tensor("v", &d->v, MKI_HALVES, d->k.rank, d->k.rank));
    for (int32_t axis = 0; axis < d->k.rank - 1; axis++)
      MKI_TRY(mki_check_size("v", &d->v, axis, d->k.shape[axis], "as in k"));
    MKI_TRY(mki_append_source("v", &d->v, v));
    v->tokens = p->parts[MK_APPEND_K].tokens;
    MKI_TRY(mki_append_cache("v_cache", &d->v_cache, d->v_format, v));
    for (int32_t axis = 0; axis < 2; axis++)
      MKI_TRY(mki_check_size("v_cache", &d->v_cache, axis, d->k_cache.shape[axis], "as in k_cache"));
  }
  return mki_append_scale("v_scale", &d->v_scale, &d->v_cache, p->batch, v);
}

static inline mk_status mki_append_queries(const mk_cache_append_desc *d, mk_cache_append_params *p) {
  mk_append_part *q = &p->parts[MK_APPEND_Q];
  const bool has_own_starts = !mki_absent(&d->cu_seqlens_q);
  if (mki_absent(&d->q)) {
    MKI_REQUIRE(mki_absent(&d->q_out) && !has_own_starts && mki_absent(&d->q_norm) && !d->one_query_position,
                "q_out, cu_seqlens_q, q_norm and one_query_position need q, which is absent");
    return MK_OK;
  }
  MKI_TRY(mki_append_source("q", &d->q, q));
  MKI_TRY(mki_check_size("q", &d->q, d->q.rank - 1, p->parts[MK_APPEND_K].dim, "the head dim of k"));
  MKI_TRY(mki_check_indices("cu_seqlens_q", &d->cu_seqlens_q, 1, (int64_t)p->batch + 1, "one more than the sequences"));
  if (d->q.rank == 4) {
    MKI_REQUIRE(!has_own_starts, "q.rank is 4; with cu_seqlens_q it must be 3");
    MKI_TRY(mki_check_size("q", &d->q, 0, p->batch, "the number of sequences"));
  } else {
    MKI_REQUIRE(has_own_starts || (d->k.rank == 3 && d->q.shape[0] == d->k.shape[0]),
                "q is packed, but not as k is; give cu_seqlens_q");
    q->tokens.starts = mki_indices(has_own_starts ? &d->cu_seqlens_q : &d->cu_seqlens);
  }
  MKI_TRY(mki_check_like("q_out", &d->q_out, &d->q));
  return mki_append_target("q_out", &d->q_out, q);
}

static inline mk_status mki_append_places(const mk_cache_append_desc *d, mk_cache_append_params *p) {
  const bool paged = !mki_absent(&d->page_table), remapped = !mki_absent(&d->batch_idx);
  const int64_t rows = d->k_cache.shape[1];
  MKI_REQUIRE(!mki_absent(&d->positions), "positions is absent");
  MKI_TRY(mki_check_indices("positions", &d->positions, 1, p->batch, "the number of sequences"));
  MKI_TRY(mki_check_indices("batch_idx", &d->batch_idx, 1, p->batch, "the number of sequences"));
  MKI_TRY(mki_check_indices("page_table", &d->page_table, 2, remapped ? -1 : p->batch, "the number of sequences"));
  if (!paged && !remapped) MKI_TRY(mki_check_size("k_cache", &d->k_cache, 0, p->batch, "the number of sequences"));
  p->positions = mki_indices(&d->positions);
  p->batch_idx = mki_indices(&d->batch_idx);
  p->slots = (int32_t)(paged ? d->page_table : d->k_cache).shape[0];
  p->capacity = (int32_t)mki_min(paged ? rows * d->page_table.shape[1] : rows, INT32_MAX);
  if (!paged) return MK_OK;
  MKI_REQUIRE(rows > 0, "k_cache.shape[1], the page size, is 0; it must be positive");
  p->page_count = (int32_t)d->k_cache.shape[0];
  p->pages.table = mki_indices(&d->page_table);
  p->pages.table_stride = mki_stride(&d->page_table, 0) / (int64_t)sizeof(int32_t);
  p->pages.page_size = (int32_t)rows;
  p->pages.by_page_size = mki_divisor(rows);
  return MK_OK;
}

static inline mk_status mki_append_table(const char *name, const mk_tensor *tensor, int32_t rank,
                                         mk_append_table *table) {
  MKI_TRY(mki_check_tensor(name, tensor, MKI_FLOATS, rank, rank));
  table->data = (const char *)tensor->data;
  table->row_stride = rank == 2 ? mki_stride(tensor, 0) : 0;
  table->element = (int32_t)tensor->dtype;
  table->columns = mki_size_from_end(tensor, 1);
  return mki_check_rows(name, tensor);
}

static inline mk_status mki_append_rotary(const mk_cache_append_desc *d, mk_cache_append_params *p) {
  MKI_REQUIRE(mki_absent(&d->cos) == mki_absent(&d->sin), "cos and sin go together, but only one is given");
  if (mki_absent(&d->cos)) {
    MKI_REQUIRE(mki_absent(&d->rotary_positions) && !d->rotary_offset && !d->interleaved && !d->one_query_position,
                "rotary_positions, rotary_offset, interleaved and one_query_position need cos and sin");
    return MK_OK;
  }
  MKI_TRY(mki_append_table("cos", &d->cos, 2, &p->cos));
  MKI_TRY(mki_check_like("sin", &d->sin, &d->cos));
  MKI_TRY(mki_append_table("sin", &d->sin, 2, &p->sin));
  MKI_TRY(mki_check_indices("rotary_positions", &d->rotary_positions, 1, p->batch, "the number of sequences"));
  const long long dim = p->parts[MK_APPEND_K].dim, end = d->rotary_offset + 2 * (long long)p->cos.columns;
  MKI_REQUIRE(!mki_is_empty(&d->cos), "cos is empty; it must have a row for each position");
  MKI_REQUIRE(d->rotary_offset >= 0 && end <= dim, "cos and rotary_offset rotate columns %d to %lld of a head of %lld",
              d->rotary_offset, end - 1, dim);
  MKI_SUPPORT(p->cos.columns % 8 == 0, "cos.shape[1] is %d; it must be a multiple of 8", p->cos.columns);
  MKI_SUPPORT(d->rotary_offset % 8 == 0, "rotary_offset is %d; it must be a multiple of 8", d->rotary_offset);
  p->rotary_positions = mki_indices(mki_present(&d->rotary_positions) ? &d->rotary_positions : &d->positions);
  p->rotary_rows = (int32_t)d->cos.shape[0];
  p->rotary_offset = d->rotary_offset;
  p->interleaved = d->interleaved;
  p->one_query_position = d->one_query_position;
  return MK_OK;
}

static inline mk_status mki_append_norm(const char *name, const mk_tensor *weights, int32_t rotary_offset,
                                        mk_append_part *part) {
  if (mki_absent(weights)) return MK_OK;
  MKI_TRY(mki_append_table(name, weights, 1, &part->norm));
  if (rotary_offset > 0 && part->norm.columns == rotary_offset) return MK_OK;
  return mki_check_size(name, weights, 0, part->dim, "the head dim, or else rotary_offset");
}

static inline mk_status mki_append_norms(const mk_cache_append_desc *d, mk_cache_append_params *p) {
  MKI_REQUIRE(isfinite(d->epsilon) && d->epsilon >= 0, "epsilon is %g; it must be finite and not negative",
              (double)d->epsilon);
  MKI_REQUIRE(d->epsilon == 0 || !mki_absent(&d->q_norm) || !mki_absent(&d->k_norm), "epsilon needs q_norm or k_norm");
  p->epsilon = d->epsilon > 0 ? d->epsilon : 1e-6f;
  MKI_TRY(mki_append_norm("q_norm", &d->q_norm, d->rotary_offset, &p->parts[MK_APPEND_Q]));
  return mki_append_norm("k_norm", &d->k_norm, d->rotary_offset, &p->parts[MK_APPEND_K]);
}

static inline mk_status mki_append_validate(const mk_cache_append_desc *desc, mk_cache_append_desc *d,
                                            mk_cache_append_params *p) {
  memset(p, 0, sizeof *p);
  MKI_TRY(mki_import("desc", desc, d, sizeof *d));
  MKI_CLEAR_ABSENT(mk_cache_append_desc, d, k, v_scale);
  MKI_TRY(mki_check_reserved("desc", d->reserved, sizeof d->reserved));
  MKI_TRY(mki_append_keys(d, p));
  MKI_TRY(mki_append_values(d, p));
  MKI_TRY(mki_append_queries(d, p));
  MKI_TRY(mki_append_places(d, p));
  MKI_TRY(mki_append_rotary(d, p));
  return mki_append_norms(d, p);
}

static inline mk_status mki_append_index_data(const mk_cache_append_desc *d) {
  MKI_TRY(mki_check_data("positions", &d->positions, 0));
  MKI_TRY(mki_check_data("cu_seqlens", &d->cu_seqlens, 0));
  MKI_TRY(mki_check_data("seqlens", &d->seqlens, 0));
  MKI_TRY(mki_check_data("page_table", &d->page_table, 0));
  MKI_TRY(mki_check_data("batch_idx", &d->batch_idx, 0));
  MKI_TRY(mki_check_data("cu_seqlens_q", &d->cu_seqlens_q, 0));
  return mki_check_data("rotary_positions", &d->rotary_positions, 0);
}

static inline mk_status mki_append_data(const mk_cache_append_desc *d) {
  MKI_REQUIRE(mki_present(&d->q_out) == mki_present(&d->q), "q_out is absent; only a plan can do without it");
  MKI_TRY(mki_check_data("k", &d->k, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("v", &d->v, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_cache_data("k_cache", &d->k_cache, d->k_format));
  MKI_TRY(mki_check_cache_data("v_cache", &d->v_cache, d->v_format));
  MKI_TRY(mki_check_data("q", &d->q, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("q_out", &d->q_out, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("q_norm", &d->q_norm, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("k_norm", &d->k_norm, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("cos", &d->cos, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("sin", &d->sin, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("k_scale", &d->k_scale, 0));
  MKI_TRY(mki_check_data("v_scale", &d->v_scale, 0));
  return mki_append_index_data(d);
}

/* The opt-in check of the promises that an append's index tensors make. */

/* Host copies; NULL where absent. */
typedef struct mki_append_indices {
  int32_t *positions, *cu_seqlens, *seqlens, *page_table, *batch_idx, *cu_seqlens_q, *rotary_positions;
} mki_append_indices;

/* Gives the rows that a sequence has, in a tensor of `rows` rows that `starts` may divide. */
static inline mk_status mki_append_check_span(const char *name, const int32_t *starts, int32_t sequence, int32_t rows,
                                              int32_t *length) {
  const int32_t start = starts ? starts[sequence] : 0, end = starts ? starts[sequence + 1] : rows;
  MKI_REQUIRE(start >= 0, "%s[%d] is %d; it must not be negative", name, sequence, start);
  MKI_REQUIRE(end >= start && end <= rows, "%s[%d] is %d; it must be from %d, the entry before it, to the %d rows",
              name, sequence + 1, end, start, rows);
  *length = end - start;
  return MK_OK;
}

static inline mk_status mki_append_check_room(const mk_cache_append_params *p, const mki_append_indices *host,
                                              int32_t sequence, int32_t keys) {
  const int32_t first = host->positions[sequence], slot = host->batch_idx ? host->batch_idx[sequence] : sequence;
  MKI_REQUIRE(slot >= 0 && slot < p->slots, "batch_idx[%d] is %d; %s has %d rows", sequence, slot,
              p->pages.page_size ? "page_table" : "k_cache", p->slots);
  MKI_REQUIRE(first <= p->capacity - keys, "positions[%d] is %d; with %d new tokens, that is past the cache's %d rows",
              sequence, first, keys, p->capacity);
  if (!host->page_table) return MK_OK;
  for (int32_t column = first / p->pages.page_size; column <= (first + keys - 1) / p->pages.page_size; column++) {
    const int32_t page = host->page_table[slot * p->pages.table_stride + column];
    MKI_REQUIRE(page >= 0 && page < p->page_count, "page_table[%d][%d] is %d; k_cache has %d pages", slot, column, page,
                p->page_count);
  }
  return MK_OK;
}

static inline mk_status mki_append_check_sequence(const mk_cache_append_params *p, const mki_append_indices *host,
                                                  int32_t sequence) {
  const mk_sequences *k = &p->parts[MK_APPEND_K].tokens, *q = &p->parts[MK_APPEND_Q].tokens;
  int32_t keys = 0, queries = 0;
  MKI_TRY(mki_append_check_span("cu_seqlens", host->cu_seqlens, sequence, k->rows, &keys));
  MKI_TRY(mki_append_check_span("cu_seqlens_q", host->cu_seqlens_q, sequence, q->rows, &queries));
  if (q->starts && !host->cu_seqlens_q) queries = keys;
  if (host->seqlens) {
    MKI_REQUIRE(host->seqlens[sequence] >= 0 && host->seqlens[sequence] <= keys,
                "seqlens[%d] is %d; it must be from 0 to %d", sequence, host->seqlens[sequence], keys);
    keys = host->seqlens[sequence];
  }
  if (host->positions[sequence] < 0) return MK_OK;
  if (keys > 0) MKI_TRY(mki_append_check_room(p, host, sequence, keys));

  const int32_t first = (host->rotary_positions ? host->rotary_positions : host->positions)[sequence];
  const int32_t rotated = (int32_t)mki_max(keys, p->one_query_position ? queries > 0 : queries);
  MKI_REQUIRE(!p->rotary_rows || !rotated || (first >= 0 && first <= p->rotary_rows - rotated),
              "%s[%d] is %d; with %d tokens, that is outside the %d rows of cos and sin",
              host->rotary_positions ? "rotary_positions" : "positions", sequence, first, rotated, p->rotary_rows);
  return MK_OK;
}

static inline mk_status mki_append_read_and_check(const mk_context *context, const mk_cache_append_desc *d,
                                                  const mk_cache_append_params *p, mk_stream stream,
                                                  mki_append_indices *host) {
  MKI_TRY(mki_read_back(context, &d->positions, stream, &host->positions));
  MKI_TRY(mki_read_back(context, &d->cu_seqlens, stream, &host->cu_seqlens));
  MKI_TRY(mki_read_back(context, &d->seqlens, stream, &host->seqlens));
  MKI_TRY(mki_read_back(context, &d->page_table, stream, &host->page_table));
  MKI_TRY(mki_read_back(context, &d->batch_idx, stream, &host->batch_idx));
  MKI_TRY(mki_read_back(context, &d->cu_seqlens_q, stream, &host->cu_seqlens_q));
  MKI_TRY(mki_read_back(context, &d->rotary_positions, stream, &host->rotary_positions));
  for (int32_t sequence = 0; sequence < p->batch; sequence++) MKI_TRY(mki_append_check_sequence(p, host, sequence));
  return MK_OK;
}

MK_API mk_status mk_cache_append_check(mk_context *context, const mk_cache_append_desc *desc, mk_stream stream) {
  mk_cache_append_desc d;
  mk_cache_append_params params;
  mki_append_indices host = {NULL, NULL, NULL, NULL, NULL, NULL, NULL};
  bool pushed = false;
  MKI_REQUIRE(context, "context is NULL");
  MKI_TRY(mki_append_validate(desc, &d, &params));
  MKI_TRY(mki_append_index_data(&d));
  MKI_TRY(mki_enter(context, &pushed));
  const mk_status status = mki_append_read_and_check(context, &d, &params, stream, &host);
  free(host.positions);
  free(host.cu_seqlens);
  free(host.seqlens);
  free(host.page_table);
  free(host.batch_idx);
  free(host.cu_seqlens_q);
  free(host.rotary_positions);
  return mki_leave(context, pushed, status);
}

/* Planning and launching an append. */

typedef struct mki_cache_append {
  mk_cache_append_desc desc;
  mk_cache_append_params params;
  const mki_row *row;
  mk_plan plan;
} mki_cache_append;

typedef struct mki_cache_append_traits {
  bool quantized;
} mki_cache_append_traits;

static inline bool mki_append_is_quantized(const void *call) {
  const mk_cache_append_desc *d = &((const mki_cache_append *)call)->desc;
  return d->k_format != MK_CACHE_PLAIN || d->v_format != MK_CACHE_PLAIN;
}

static inline double mki_append_cost(const mki_row *row, const mk_device *device, const void *call) {
  (void)device;
  if (((const mki_cache_append_traits *)row->traits)->quantized) return 2;
  return mki_append_is_quantized(call) ? MKI_NO_FIT : 1;
}

static inline void mki_append_describe(const void *call, char *text, size_t size) {
  snprintf(text, size, "%s", mki_append_is_quantized(call) ? "quantized = true" : "");
}

static inline mk_status mki_append_prepare(const mk_device *their_device, const mk_cache_append_desc *desc,
                                           mki_cache_append *a) {
  const mki_request request = {"cache_append",  "cache_append",     MK_FAMILY_ANY, NULL, a,
                               mki_append_cost, mki_append_describe};
  const mk_tensor *q = &a->desc.q;
  mk_device device;
  a->plan = mk_plan_init();
  MKI_TRY(mki_append_validate(desc, &a->desc, &a->params));
  MKI_TRY(mki_import_device(their_device, &device));
  if (mki_present(q)) a->plan.outputs[a->plan.output_count++] = mk_tensor_of(NULL, q->dtype, q->rank, q->shape, NULL);
  return mki_select(&device, &request, &a->plan, &a->row);
}

/* Deals heads to lanes, each with at most this many runs if a warp allows that. Gives the number of blocks. */
static inline int64_t mki_append_deal(mki_cache_append *a, int32_t runs) {
  int64_t blocks = 0;
  for (mk_append_part *part = a->params.parts; part < a->params.parts + MK_APPEND_PARTS; part++) {
    part->log2_lanes = 2; /* for ggml's groups of 32 columns */
    while (part->log2_lanes < 5 && 8 * runs << part->log2_lanes < part->dim) part->log2_lanes++;
    part->runs = (int32_t)mki_ceil_div(part->dim, 8 << part->log2_lanes);
    part->first_block = (int32_t)blocks;
    blocks += mki_ceil_div(part->all_heads, a->row->info.threads >> part->log2_lanes);
  }
  return blocks;
}

MK_API mk_status mk_cache_append_plan(const mk_device *device, const mk_cache_append_desc *desc, mk_plan *plan) {
  mki_cache_append append;
  return mki_export_plan(mki_append_prepare(device, desc, &append), &append.plan, plan);
}

MK_API mk_status mk_cache_append(mk_context *context, const mk_cache_append_desc *desc, void *workspace,
                                 size_t workspace_bytes, mk_stream stream) {
  mki_cache_append append;
  bool pushed = false;
  MKI_REQUIRE(context, "context is NULL");
  MKI_TRY(mki_append_prepare(&context->device, desc, &append));
  MKI_TRY(mki_append_data(&append.desc));
  MKI_TRY(mki_check_workspace(&append.plan, workspace, workspace_bytes));
  /* A lane has one run if all blocks then run at once, which shortens the call, and otherwise as many as it can. */
  append.params.is_short = mki_append_deal(&append, 1) <= context->device.sm_count * append.row->blocks_per_sm;
  const int64_t blocks = mki_append_deal(&append, append.params.is_short ? 1 : MK_APPEND_RUNS);
  if (blocks == 0) return MK_OK;
  MKI_TRY(mki_enter(context, &pushed));
  return mki_leave(context, pushed, mki_launch(context, append.row, &append.params, blocks, 1, stream));
}

/* Creating and destroying a context. */

/* The toolkit that compiled the kernels, counted as the driver counts its own version, or 0 if this file cannot tell.
 * A bundle that embeds its kernels has recorded it. */
#ifndef MKI_TOOLKIT_VERSION
#if defined(__CUDACC_VER_MAJOR__) && !defined(MOONKILN_SEPARATE_KERNELS)
#define MKI_TOOLKIT_VERSION (1000 * __CUDACC_VER_MAJOR__ + 10 * __CUDACC_VER_MINOR__)
#else
#define MKI_TOOLKIT_VERSION 0
#endif
#endif

MK_API mk_options mk_options_init(void) {
  mk_options options;
  memset(&options, 0, sizeof options);
  options.size = sizeof options;
  return options;
}

static inline mk_status mki_import_options(const mk_options *theirs, mk_options *options) {
  MKI_TRY(mki_import("options", theirs, options, sizeof *options));
  MKI_REQUIRE(options->sm_margin >= 0, "options.sm_margin is %d; it must not be negative", options->sm_margin);
  return mki_check_reserved("options", options->reserved, sizeof options->reserved);
}

/* A driver runs the machine code of any toolkit up to its own major version. Where the kernels are compiled apart, only
 * the CUDA runtime that they are linked with knows theirs. */
static inline mk_status mki_check_driver_version(const mki_driver *driver, int toolkit) {
  const mki_row *first = mki_rows();
  void *kernel = NULL;
  int version = 0;
  char compiler[32] = "a later CUDA";
  MKI_TRY(MKI_CUDA(driver, DriverGetVersion, &version));
  if (toolkit ? version / 1000 >= toolkit / 1000 : !first->find || first->find(&kernel) != MKI_CU_INSUFFICIENT_DRIVER)
    return MK_OK;
  if (toolkit) (void)snprintf(compiler, sizeof compiler, "CUDA %d.%d", toolkit / 1000, toolkit % 1000 / 10);
  return MKI_FAIL(MK_ERROR_NO_DRIVER,
                  "the NVIDIA driver supports CUDA %d.%d, but the kernels were compiled with %s; update the driver, or "
                  "compile them with CUDA %d",
                  version / 1000, version % 1000 / 10, compiler, version / 1000);
}

static inline uint32_t mki_families_left_out(const mk_context *context) {
  uint32_t seen = 0, left_out = 0;
  for (int32_t index = 0; index < mk_kernel_count(); index++) {
    const mki_row *row = &mki_rows()[index];
    const uint32_t family = 1u << row->info.family;
    void *kernel = NULL;
    if (row->image || (seen & family) || !mki_family_runs(row->info.family, &context->device)) continue;
    seen |= family;
    if (!mki_find_compiled(context, row, &kernel)) left_out |= family;
  }
  return left_out;
}

static inline mk_status mki_describe_device(mk_context *context) {
  const mki_driver *driver = &context->driver;
  const int id = context->cuda_device;
  mk_device *device = &context->device;
  int major = 0, minor = 0;
  MKI_TRY(MKI_CUDA(driver, DeviceGetAttribute, &major, MKI_CU_MAJOR, id));
  MKI_TRY(MKI_CUDA(driver, DeviceGetAttribute, &minor, MKI_CU_MINOR, id));
  *device = mk_device_init(major * 10 + minor);
  MKI_TRY(MKI_CUDA(driver, DeviceGetAttribute, &device->sm_count, MKI_CU_SM_COUNT, id));
  MKI_TRY(MKI_CUDA(driver, DeviceGetAttribute, &device->shared_bytes_per_block, MKI_CU_SHARED_PER_BLOCK, id));
  return MKI_CUDA(driver, DeviceGetAttribute, &device->shared_bytes_per_sm, MKI_CU_SHARED_PER_SM, id);
}

static inline mk_status mki_leave_margin(mk_device *device, int32_t margin) {
  MKI_REQUIRE(margin < device->sm_count, "options.sm_margin is %d; it must leave some of the GPU's %d SMs", margin,
              device->sm_count);
  device->sm_count -= margin;
  return MK_OK;
}

static inline mk_status mki_open_device(mk_context *context, int32_t ordinal, const mk_options *options) {
  const mki_driver *driver = &context->driver;
  int count = 0;
  bool pushed = false;
  MKI_TRY(mki_import_options(options, &context->options));
  MKI_TRY(mki_open_driver(&context->driver));
  MKI_TRY(MKI_CUDA(driver, DeviceGetCount, &count));
  MKI_REQUIRE(ordinal >= 0 && ordinal < count, "device_ordinal is %d; there are %d devices", ordinal, count);
  MKI_TRY(MKI_CUDA(driver, DeviceGet, &context->cuda_device, ordinal));
  MKI_TRY(mki_describe_device(context));
  MKI_TRY(mki_leave_margin(&context->device, context->options.sm_margin));
  MKI_TRY(MKI_CUDA(driver, DevicePrimaryCtxRetain, &context->primary_context, context->cuda_device));
  MKI_TRY(mki_enter(context, &pushed));
  const mk_status status = mki_check_driver_version(driver, MKI_TOOLKIT_VERSION);
  if (status == MK_OK) context->device.families_left_out = mki_families_left_out(context);
  return mki_leave(context, pushed, status);
}

MK_API void mk_destroy(mk_context *context) {
  if (!context) return;
  for (int32_t index = 0; context->loaded && index < mk_kernel_count(); index++)
    mki_unload(context, context->loaded[index]);
  if (context->primary_context) context->driver.DevicePrimaryCtxRelease_v2(context->cuda_device);
  free((void *)context->loaded);
  free(context);
}

MK_API mk_status mk_create_with_options(mk_context **context, int32_t device_ordinal, const mk_options *options) {
  MKI_REQUIRE(context, "context is NULL");
  mk_context *created = (mk_context *)calloc(1, sizeof *created);
  if (created) created->loaded = (mki_loaded **)calloc((size_t)mk_kernel_count() + 1, sizeof(mki_loaded *));
  const mk_status status = created && created->loaded ? mki_open_device(created, device_ordinal, options)
                                                      : MKI_FAIL(MK_ERROR_CUDA, "no host memory for a context");
  if (status != MK_OK) mk_destroy(created);
  *context = status == MK_OK ? created : NULL;
  return status;
}

MK_API mk_status mk_create(mk_context **context, int32_t device_ordinal) {
  const mk_options options = mk_options_init();
  return mk_create_with_options(context, device_ordinal, &options);
}

MK_API const mk_device *mk_device_of(const mk_context *context) { return context ? &context->device : NULL; }

/* What host code knows of each format, and of scales. */

typedef struct mki_format {
  mk_format id;
  const char *name;
  int32_t group;        /* the depth that shares a scale */
  int32_t column_bytes; /* for each step of one column; 0 unless it is packed */
} mki_format;

static inline mk_status mki_find_format(mk_format id, const mki_format **format) {
  static const mki_format all[] = {
      {MK_FORMAT_PLAIN, "plain", 0, 0},
      {MK_FORMAT_FP8, "fp8", 64, 68},
      {MK_FORMAT_FP8_BLOCK, "fp8_block", 128, 0},
      {MK_FORMAT_INT4, "int4", 64, 36},
      {MK_FORMAT_INT4_G32, "int4_g32", 32, 40},
      {MK_FORMAT_MXFP4, "mxfp4", 32, 34},
      {MK_FORMAT_NVFP4, "nvfp4", 16, 36},
  };
  for (*format = all; *format < all + sizeof all / sizeof *all; ++*format)
    if ((*format)->id == id) return MK_OK;
  return MKI_FAIL(MK_ERROR_INVALID, "format is %d, which is no mk_format", (int)id);
}

static inline int64_t mki_packed_row_bytes(const mki_format *format, int64_t k) {
  return (int64_t)sizeof(float) + mki_ceil_div(k, MK_PACKED_DEPTH) * format->column_bytes;
}

/* A tensor that mk_pack_weights writes, for this K. */
static inline mk_status mki_check_packed(const char *name, const mk_tensor *w, const mki_format *format, int64_t k) {
  const long long row_bytes = mki_packed_row_bytes(format, k);
  MKI_REQUIRE(w->dtype == MK_U8, "%s.dtype is %s; format %s takes the u8 tensor that mk_pack_weights makes", name,
              mk_dtype_name(w->dtype), format->name);
  MKI_TRY(mki_check_tensor(name, w, MKI_DTYPE(MK_U8), 3, 3));
  MKI_REQUIRE(w->shape[1] % 16 == 0 && w->shape[2] == row_bytes,
              "%s.shape ends in [%lld, %lld]; packed %s with K = %lld has a multiple of 16 rows, of %lld bytes", name,
              (long long)w->shape[1], (long long)w->shape[2], format->name, (long long)k, row_bytes);
  MKI_SUPPORT(mki_is_empty(w) || (w->stride[2] == 1 && w->stride[1] == row_bytes && mki_stride(w, 0) % 16 == 0),
              "%s.stride is [%lld, %lld, %lld]; packed matrices are contiguous, and a multiple of 16 bytes apart", name,
              (long long)w->stride[0], (long long)w->stride[1], (long long)w->stride[2]);
  return MK_OK;
}

static inline mk_matrices mki_matrices_of(const mk_tensor *tensor) {
  const mk_matrices matrices = {(char *)tensor->data, tensor->rank == 3 ? mki_stride(tensor, 0) : 0,
                                tensor->rank >= 2 ? mki_stride(tensor, tensor->rank - 2) : 0};
  return matrices;
}

static inline int32_t mki_scale_kind(mk_dtype dtype) {
  return dtype == MK_BF16   ? MK_SCALE_BF16
         : dtype == MK_F16  ? MK_SCALE_F16
         : dtype == MK_E4M3 ? MK_SCALE_E4M3
         : dtype == MK_U8   ? MK_SCALE_E8M0
                            : MK_SCALE_F32;
}

/* Of a tensor [groups, rows, blocks], or [groups, rows]. */
static inline mk_scales mki_scales_of(const mk_tensor *tensor) {
  const mk_scales scales = {(const char *)tensor->data, mki_stride(tensor, 0), mki_stride(tensor, 1),
                            tensor->rank == 3 ? mki_stride(tensor, 2) : 0, mki_scale_kind(tensor->dtype)};
  return scales;
}

/* Sequences and their pools of states, which the rule and the convolution describe alike. */

/* `tokens` has the rank `dense_rank` unless it is packed. */
static inline mk_status mki_delta_read_batch(const char *name, const mk_tensor *tokens, int32_t dense_rank,
                                             const mk_tensor *cu_seqlens, mk_delta_batch *batch) {
  const bool packed = mki_present(cu_seqlens);
  MKI_TRY(mki_check_optional("cu_seqlens", cu_seqlens, MKI_DTYPE(MK_I32), 1, 1));
  MKI_TRY(mki_check_unit_stride("cu_seqlens", cu_seqlens));
  MKI_REQUIRE(tokens->rank == dense_rank - packed, "%s.rank is %d; it must be %d with cu_seqlens, and %d without", name,
              tokens->rank, dense_rank - 1, dense_rank);
  MKI_REQUIRE(!packed || cu_seqlens->shape[0] > 0,
              "cu_seqlens.shape[0] is 0; it must be one more than the number of sequences");
  const int64_t rows = tokens->shape[!packed];
  MKI_SUPPORT(rows <= MK_MAX_ROWS, "%s.shape[%d] is %lld; it may be at most 2^28", name, !packed, (long long)rows);
  batch->sequences.starts = packed ? (const int32_t *)cu_seqlens->data : NULL;
  batch->sequences.lengths = NULL;
  batch->sequences.rows = (int32_t)rows;
  batch->count = (int32_t)(packed ? cu_seqlens->shape[0] - 1 : tokens->shape[0]);
  batch->chunks_each = packed ? 0 : (int32_t)mki_max(mki_ceil_div(rows, MK_DELTA_CHUNK), 1);
  return MK_OK;
}

/* How many numbers its chunks may take. Even an empty sequence has one. */
static inline int64_t mki_delta_chunks(const mk_delta_batch *batch) {
  if (batch->chunks_each || !batch->count) return (int64_t)batch->count * batch->chunks_each;
  return batch->sequences.rows / MK_DELTA_CHUNK + (int64_t)batch->count;
}

static inline mk_status mki_delta_check_grid(const mk_delta_batch *batch, double blocks_per_chunk) {
  const double blocks = (double)mki_delta_chunks(batch) * blocks_per_chunk;
  MKI_SUPPORT(blocks < 0x1p31, "the call has %.0f tiles; it must have fewer than 2^31", blocks);
  return MK_OK;
}

/* A view of a tensor whose axes are (batch,) row and head, and then any others. */
static inline mk_view mki_delta_view(const mk_tensor *tensor, const mk_delta_batch *batch) {
  const int32_t row = batch->chunks_each > 0;
  const mk_view view = {(char *)tensor->data, row ? mki_stride(tensor, 0) : 0, mki_stride(tensor, row),
                        mki_stride(tensor, row + 1)};
  return view;
}

static inline mk_delta_values mki_delta_values(mk_view view, mk_dtype dtype) {
  const mk_delta_values values = {view, dtype == MK_F32   ? MK_DELTA_F32
                                        : dtype == MK_F16 ? MK_DELTA_F16
                                                          : MK_DELTA_BF16};
  return values;
}

/* `each` is a state for each sequence. With slots, which have been checked, there may be any number. */
static inline mk_status mki_delta_read_pool(const char *name, const mk_tensor *states, const mk_tensor *each,
                                            const mk_tensor *slots, mk_delta_pool *pool) {
  mk_tensor expected = *each;
  memset(pool, 0, sizeof *pool);
  if (mki_present(slots)) expected.shape[0] = states->shape[0];
  MKI_TRY(mki_check_like(name, states, &expected));
  if (!mki_present(states) || mki_is_empty(states)) return MK_OK;
  const mk_view view = {(char *)states->data, mki_stride(states, 0), mki_stride(states, 2), mki_stride(states, 1)};
  pool->view = view;
  pool->size = (int32_t)states->shape[0];
  if (!mki_present(slots)) return MK_OK;
  pool->slots = (const int32_t *)slots->data;
  pool->slots_stride = slots->shape[0] > 1 ? slots->stride[0] : 0;
  pool->token_slots = slots->rank == 2 ? (int32_t)slots->shape[1] : 0;
  return MK_OK;
}

/* Both descriptors have these four, in this order. */
typedef struct mki_delta_states {
  const mk_tensor *state, *final_state, *slots, *final_slots;
} mki_delta_states;

static inline mk_status mki_delta_read_pools(mki_delta_states s, const mk_tensor *each, mk_delta_pool *state,
                                             mk_delta_pool *final_state) {
  const bool has_slots = mki_present(s.slots), has_final_slots = mki_present(s.final_slots);
  MKI_TRY(mki_check_optional("slots", s.slots, MKI_DTYPE(MK_I32), 1, 1));
  MKI_TRY(mki_check_optional("final_slots", s.final_slots, MKI_DTYPE(MK_I32), 1, 2));
  if (has_slots) MKI_TRY(mki_check_size("slots", s.slots, 0, each->shape[0], "the number of sequences"));
  if (has_final_slots)
    MKI_TRY(mki_check_size("final_slots", s.final_slots, 0, each->shape[0], "the number of sequences"));
  if (s.final_slots->rank == 2) {
    MKI_REQUIRE(s.final_slots->shape[1] > 0, "final_slots.shape[1] is 0; it must be positive");
    MKI_TRY(mki_check_unit_stride("final_slots", s.final_slots));
  }
  MKI_REQUIRE(!has_final_slots || mki_present(s.final_state), "final_slots is given without final_state");
  MKI_REQUIRE(!has_slots || mki_present(s.state) || (mki_present(s.final_state) && !has_final_slots),
              "slots is given without state");
  MKI_TRY(mki_delta_read_pool("state", s.state, each, s.slots, state));
  MKI_TRY(
      mki_delta_read_pool("final_state", s.final_state, each, has_final_slots ? s.final_slots : s.slots, final_state));
  return mki_check_writable("final_state", s.final_state);
}

static inline mk_status mki_delta_check_pool_data(mki_delta_states s, size_t alignment) {
  MKI_TRY(mki_check_data("state", s.state, alignment));
  MKI_TRY(mki_check_data("final_state", s.final_state, alignment));
  MKI_TRY(mki_check_data("slots", s.slots, 0));
  return mki_check_data("final_slots", s.final_slots, 0);
}

/* Contiguous, and with no data. */
static inline mk_tensor mki_delta_output(const mk_tensor *like, mk_dtype dtype) {
  return mk_tensor_of(NULL, dtype, like->rank, like->shape, NULL);
}

/* Choosing the kernels of gated_delta. */

typedef enum mki_delta_form { MKI_DELTA_FORWARD, MKI_DELTA_BACKWARD, MKI_DELTA_DECODE, MKI_DELTA_CONV } mki_delta_form;
typedef enum mki_delta_step { MKI_DELTA_PREPARE, MKI_DELTA_REPLAY, MKI_DELTA_GRADIENTS } mki_delta_step;

/* A kernel has these, and a call asks for them. */
typedef struct mki_gated_delta_traits {
  mki_delta_form form;
  mk_dtype dtype;
  int32_t head_dim;
  int32_t by_channel;
} mki_gated_delta_traits;

typedef struct mki_delta_helper_traits {
  mki_delta_step step;
  mk_dtype dtype;
  int32_t head_dim;
  int32_t by_channel;
  int32_t record_bytes; /* of the workspace, for each chunk and head */
} mki_delta_helper_traits;

static inline double mki_delta_cost(const mki_row *row, const mk_device *device, const void *call) {
  const mki_gated_delta_traits *has = (const mki_gated_delta_traits *)row->traits;
  const mki_gated_delta_traits *wanted = (const mki_gated_delta_traits *)call;
  const bool fits = has->form == wanted->form && has->dtype == wanted->dtype && has->head_dim == wanted->head_dim &&
                    has->by_channel == wanted->by_channel;
  (void)device;
  return !fits ? MKI_NO_FIT : row->info.family == MK_FAMILY_WGMMA ? 1 : 1.5;
}

static inline void mki_delta_describe(const void *call, char *text, size_t size) {
  static const char *const forms[] = {"forward", "backward", "decode", "conv"};
  const mki_gated_delta_traits *wanted = (const mki_gated_delta_traits *)call;
  if (wanted->head_dim) (void)snprintf(text, size, "head_dim = %d", wanted->head_dim);
  mki_describe_text(text, size, "dtype", mk_dtype_name(wanted->dtype));
  if (wanted->by_channel) mki_describe_text(text, size, "gate", "channel");
  mki_describe_text(text, size, "form", forms[wanted->form]);
}

static inline mk_status mki_delta_select(const mk_device *device, const mki_gated_delta_traits *wanted,
                                         mk_family family, const char *kernel, mk_plan *plan, const mki_row **row) {
  const mki_request request = {"gated_delta",  "gated_delta",     family, kernel, wanted,
                               mki_delta_cost, mki_delta_describe};
  const bool has_products = wanted->form == MKI_DELTA_FORWARD || wanted->form == MKI_DELTA_BACKWARD;
  MKI_SUPPORT(family != MK_FAMILY_TCGEN05 && (family != MK_FAMILY_WGMMA || has_products),
              "family is %s, which has no kernels for this call", mki_facts_of(family)->name);
  return mki_select(device, &request, plan, row);
}

typedef struct mki_delta_need {
  mki_gated_delta_traits call; /* first, for mki_delta_describe */
  mki_delta_step step;
} mki_delta_need;

static inline double mki_delta_helper_cost(const mki_row *row, const mk_device *device, const void *call) {
  const mki_delta_helper_traits *has = (const mki_delta_helper_traits *)row->traits;
  const mki_delta_need *need = (const mki_delta_need *)call;
  const bool fits = has->step == need->step && has->dtype == need->call.dtype && has->head_dim == need->call.head_dim &&
                    has->by_channel == need->call.by_channel;
  (void)device;
  return fits ? 1 : MKI_NO_FIT;
}

/* Helpers may be of another family or arch than the main kernel, so they are ranked too. */
static inline mk_status mki_delta_select_helper(const mk_device *device, const mki_gated_delta_traits *wanted,
                                                mki_delta_step step, mk_family family, mk_plan *plan,
                                                const mki_row **row) {
  const mki_delta_need need = {*wanted, step};
  const mki_request request = {"gated_delta",         "delta_helper",    family, NULL, &need,
                               mki_delta_helper_cost, mki_delta_describe};
  const char *kernel = plan->kernel, *left_out = plan->left_out;
  MKI_TRY(mki_select(device, &request, plan, row));
  plan->kernel = kernel, plan->left_out = left_out;
  return MK_OK;
}

/* Validating a call of the gated delta rule, and turning it into the kernels' parameters. */

typedef struct mki_delta {
  mk_gated_delta_desc desc;
  mk_gated_delta_params params;
  mki_gated_delta_traits wanted;
  mk_tensor states; /* one for each sequence */
} mki_delta;

MK_API mk_gated_delta_desc mk_gated_delta_desc_init(void) {
  mk_gated_delta_desc desc;
  memset(&desc, 0, sizeof desc);
  desc.size = sizeof desc;
  return desc;
}

static inline mki_delta_states mki_delta_states_of(const mk_gated_delta_desc *d) {
  const mki_delta_states states = {&d->state, &d->final_state, &d->slots, &d->final_slots};
  return states;
}

/* If present, it is like `expected`, and has aligned rows that are all its own. */
static inline mk_status mki_delta_check_output(const char *name, const mk_tensor *tensor, const mk_tensor *expected) {
  MKI_TRY(mki_check_like(name, tensor, expected));
  MKI_TRY(mki_check_rows(name, tensor));
  return mki_check_writable(name, tensor);
}

static inline mk_status mki_delta_read_heads(const mk_gated_delta_desc *d, mk_gated_delta_params *p) {
  MKI_TRY(mki_check_tensor("q", &d->q, MKI_HALVES, 3, 4));
  MKI_TRY(mki_delta_read_batch("q", &d->q, 4, &d->cu_seqlens, &p->batch));
  const int32_t rank = d->q.rank, head = rank - 2, dim = rank - 1;
  MKI_TRY(mki_check_tensor("k", &d->k, MKI_DTYPE(d->q.dtype), rank, rank));
  MKI_TRY(mki_check_like("k", &d->k, &d->q));
  MKI_TRY(mki_check_tensor("v", &d->v, MKI_DTYPE(d->q.dtype), rank, rank));
  for (int32_t axis = 0; axis < head; axis++) MKI_TRY(mki_check_size("v", &d->v, axis, d->q.shape[axis], "as in q"));
  p->key_heads = (int32_t)d->q.shape[head];
  p->heads = (int32_t)d->v.shape[head];
  p->v_dim = (int32_t)d->v.shape[dim];
  MKI_REQUIRE(p->key_heads > 0, "q.shape[%d] is 0; there must be a head", head);
  MKI_REQUIRE(p->heads > 0 && p->heads % p->key_heads == 0,
              "v.shape[%d] is %d; it must be a positive multiple of q's %d heads", head, p->heads, p->key_heads);
  p->group = p->heads / p->key_heads;
  MKI_SUPPORT(d->q.shape[dim] == 64 || d->q.shape[dim] == 128, "q.shape[%d] is %lld; it must be 64 or 128", dim,
              (long long)d->q.shape[dim]);
  MKI_SUPPORT(p->v_dim > 0 && p->v_dim % MK_DELTA_COLUMNS == 0, "v.shape[%d] is %d; it must be a multiple of 64", dim,
              p->v_dim);
  MKI_TRY(mki_delta_check_grid(&p->batch, (double)p->heads * p->v_dim / MK_DELTA_COLUMNS));
  MKI_TRY(mki_check_rows("q", &d->q));
  MKI_TRY(mki_check_rows("k", &d->k));
  MKI_TRY(mki_check_rows("v", &d->v));
  p->q = mki_view_of(&d->q), p->k = mki_view_of(&d->k), p->v = mki_view_of(&d->v);
  return MK_OK;
}

static inline mk_status mki_delta_read_gates(const mk_gated_delta_desc *d, mk_gated_delta_params *p) {
  const int32_t rank = d->q.rank;
  MKI_TRY(mki_check_tensor("g", &d->g, MKI_FLOATS, rank - 1, rank));
  MKI_TRY(mki_check_tensor("beta", &d->beta, MKI_FLOATS, rank - 1, rank - 1));
  for (int32_t axis = 0; axis < rank - 1; axis++) {
    MKI_TRY(mki_check_size("g", &d->g, axis, d->v.shape[axis], "as in v"));
    MKI_TRY(mki_check_size("beta", &d->beta, axis, d->v.shape[axis], "as in v"));
  }
  if (d->g.rank == rank) {
    MKI_TRY(mki_check_size("g", &d->g, rank - 1, d->q.shape[rank - 1], "as in q"));
    MKI_TRY(mki_check_unit_stride("g", &d->g));
  }
  p->g = mki_delta_values(mki_delta_view(&d->g, &p->batch), d->g.dtype);
  p->beta = mki_delta_values(mki_delta_view(&d->beta, &p->batch), d->beta.dtype);
  return MK_OK;
}

static inline mk_status mki_delta_read_activations(const mk_gated_delta_desc *d, mk_gated_delta_params *p) {
  const int64_t head_dim = d->q.shape[d->q.rank - 1];
  const mk_tensor rates = mk_tensor1(NULL, MK_F32, p->heads);
  const mk_tensor biases = d->g.rank == d->q.rank ? mk_tensor2(NULL, MK_F32, p->heads, head_dim) : rates;
  MKI_TRY(mki_check_like("a_log", &d->a_log, &rates));
  MKI_TRY(mki_check_like("dt_bias", &d->dt_bias, &biases));
  MKI_TRY(mki_check_unit_stride("a_log", &d->a_log));
  MKI_TRY(mki_check_unit_stride("dt_bias", &d->dt_bias));
  MKI_SUPPORT(d->dt_bias.rank < 2 || p->heads == 1 || d->dt_bias.stride[0] == head_dim,
              "dt_bias.stride[0] is %lld; it must be %lld", (long long)d->dt_bias.stride[0], (long long)head_dim);
  MKI_REQUIRE(isfinite(d->lower_bound) && d->lower_bound <= 0, "lower_bound is %g; it must be finite and negative",
              (double)d->lower_bound);
  MKI_REQUIRE(isfinite(d->beta_limit) && d->beta_limit >= 0, "beta_limit is %g; it must be finite and positive",
              (double)d->beta_limit);
  MKI_REQUIRE(isfinite(d->scale), "scale is %g; it must be finite", (double)d->scale);
  MKI_REQUIRE(mki_present(&d->a_log) || !mki_present(&d->dt_bias), "dt_bias is given without a_log");
  MKI_REQUIRE(mki_present(&d->a_log) || d->lower_bound == 0, "lower_bound is given without a_log");
  p->a_log = (const float *)d->a_log.data, p->dt_bias = (const float *)d->dt_bias.data;
  p->lower_bound = d->lower_bound, p->beta_limit = d->beta_limit, p->normalize = d->normalize;
  p->scale = d->scale != 0 || d->has_scale ? d->scale : (float)(1 / sqrt((double)head_dim));
  return MK_OK;
}

static inline mk_status mki_delta_validate(const mk_gated_delta_desc *desc, mki_delta_form form, mki_delta *call) {
  mk_gated_delta_desc *d = &call->desc;
  mk_gated_delta_params *p = &call->params;
  const char *name = form == MKI_DELTA_BACKWARD ? "desc.forward" : "desc";
  memset(call, 0, sizeof *call);
  MKI_TRY(mki_import(name, desc, d, sizeof *d));
  MKI_TRY(mki_check_reserved(name, d->reserved, sizeof d->reserved));
  MKI_CLEAR_ABSENT(mk_gated_delta_desc, d, q, dt_bias);
  if (form == MKI_DELTA_BACKWARD) {
    MKI_SUPPORT(mki_absent(&d->slots) && mki_absent(&d->final_slots), "%s is given; gradients take no slots",
                mki_absent(&d->slots) ? "final_slots" : "slots");
    d->out = d->final_state = mk_tensor_of(NULL, MK_NONE, 0, NULL, NULL);
  }
  MKI_TRY(mki_delta_read_heads(d, p));
  MKI_TRY(mki_delta_read_gates(d, p));
  MKI_TRY(mki_delta_read_activations(d, p));
  MKI_TRY(mki_delta_check_output("out", &d->out, &d->v));
  p->out = mki_view_of(&d->out);

  const int32_t head_dim = (int32_t)d->q.shape[d->q.rank - 1];
  call->states = mk_tensor4(NULL, MK_F32, p->batch.count, p->heads, head_dim, p->v_dim);
  MKI_TRY(mki_delta_read_pools(mki_delta_states_of(d), &call->states, &p->state, &p->final_state));
  MKI_TRY(mki_check_rows("state", &d->state));
  MKI_TRY(mki_check_rows("final_state", &d->final_state));
  MKI_SUPPORT(form == MKI_DELTA_DECODE || d->final_slots.rank < 2,
              "final_slots.rank is 2; only decode gives the state after each token");
  const mki_gated_delta_traits wanted = {form, d->q.dtype, head_dim, d->g.rank == d->q.rank};
  call->wanted = wanted;
  return MK_OK;
}

static inline mk_status mki_delta_check_data(const mk_gated_delta_desc *d) {
  MKI_TRY(mki_check_data("q", &d->q, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("k", &d->k, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("v", &d->v, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("out", &d->out, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("g", &d->g, 0));
  MKI_TRY(mki_check_data("beta", &d->beta, 0));
  MKI_TRY(mki_check_data("cu_seqlens", &d->cu_seqlens, 0));
  MKI_TRY(mki_check_data("a_log", &d->a_log, 0));
  MKI_TRY(mki_check_data("dt_bias", &d->dt_bias, 0));
  return mki_delta_check_pool_data(mki_delta_states_of(d), MKI_DATA_ALIGNMENT);
}

/* Planning and launching the gated delta rule, by chunks or by tokens. */

typedef struct mki_delta_launch {
  mki_delta call;
  mk_plan plan;
  const mki_row *row, *prepare;
} mki_delta_launch;

/* Each chunk and head gets `bytes` of the workspace. Gives the offset of the first. */
static inline size_t mki_delta_reserve(mki_delta_launch *l, int64_t bytes) {
  return mki_reserve(&l->plan, mki_delta_chunks(&l->call.params.batch) * l->call.params.heads * bytes);
}

/* The records come first in the workspace. */
static inline mk_status mki_delta_plan_records(const mk_device *device, mki_delta_launch *l) {
  MKI_TRY(mki_delta_select_helper(device, &l->call.wanted, MKI_DELTA_PREPARE, MK_FAMILY_ANY, &l->plan, &l->prepare));
  l->call.params.record_bytes = ((const mki_delta_helper_traits *)l->prepare->traits)->record_bytes;
  mki_delta_reserve(l, l->call.params.record_bytes);
  return MK_OK;
}

static inline mk_status mki_delta_plan(const mk_device *their_device, const mk_gated_delta_desc *desc,
                                       mki_delta_form form, mki_delta_launch *l) {
  const mk_gated_delta_desc *d = &l->call.desc;
  mk_device device;
  l->plan = mk_plan_init();
  MKI_TRY(mki_import_device(their_device, &device));
  MKI_TRY(mki_delta_validate(desc, form, &l->call));
  l->plan.outputs[l->plan.output_count++] = mki_delta_output(&d->v, d->v.dtype);
  l->plan.outputs[l->plan.output_count++] = l->call.states;
  l->prepare = NULL;
  MKI_TRY(mki_delta_select(&device, &l->call.wanted, d->family, d->kernel, &l->plan, &l->row));
  return form == MKI_DELTA_DECODE ? MK_OK : mki_delta_plan_records(&device, l);
}

/* Makes all that the scans load: the maps of q and k, and the records. */
static inline mk_status mki_delta_run_prepare(mk_context *context, mki_delta_launch *l, mk_stream stream) {
  mk_gated_delta_params *p = &l->call.params;
  if (l->row->info.family == MK_FAMILY_WGMMA && !mki_is_empty(&l->call.desc.q)) {
    MKI_TRY(mki_sequence_map(context, &l->call.desc.q, MK_DELTA_CHUNK, &p->q_map));
    MKI_TRY(mki_sequence_map(context, &l->call.desc.k, MK_DELTA_CHUNK, &p->k_map));
  }
  const int64_t shares = l->call.wanted.by_channel ? p->group : mki_ceil_div(p->group, MK_DELTA_SHARED_HEADS);
  return mki_launch(context, l->prepare, p, mki_delta_chunks(&p->batch) * p->key_heads * shares, 1, stream);
}

/* A block takes some columns of one head through a whole sequence. While SMs are spare, none should have two. */
static inline mk_status mki_delta_run_scan(mk_context *context, const mki_row *row, mk_gated_delta_params *p,
                                           mk_stream stream) {
  const int64_t blocks = (int64_t)p->batch.count * p->heads * (p->v_dim / MK_DELTA_COLUMNS);
  if (row->info.shared_bytes && blocks <= context->device.sm_count)
    return mki_launch_alone(context, row, p, blocks, stream);
  return mki_launch(context, row, p, blocks, 1, stream);
}

static inline mk_status mki_delta_run(mk_context *context, mki_delta_launch *l, mk_stream stream) {
  if (l->prepare) MKI_TRY(mki_delta_run_prepare(context, l, stream));
  return mki_delta_run_scan(context, l->row, &l->call.params, stream);
}

static inline mk_status mki_delta_call(mk_context *context, const mk_gated_delta_desc *desc, mki_delta_form form,
                                       void *workspace, size_t workspace_bytes, mk_stream stream) {
  mki_delta_launch launch;
  bool pushed = false;
  MKI_REQUIRE(context, "context is NULL");
  MKI_TRY(mki_delta_plan(&context->device, desc, form, &launch));
  MKI_REQUIRE(mki_present(&launch.call.desc.out), "out is absent; only a plan can do without it");
  MKI_TRY(mki_delta_check_data(&launch.call.desc));
  MKI_TRY(mki_check_workspace(&launch.plan, workspace, workspace_bytes));
  if (launch.call.params.batch.count == 0) return MK_OK;
  launch.call.params.records = (char *)workspace;
  MKI_TRY(mki_enter(context, &pushed));
  return mki_leave(context, pushed, mki_delta_run(context, &launch, stream));
}

MK_API mk_status mk_gated_delta_plan(const mk_device *device, const mk_gated_delta_desc *desc, mk_plan *plan) {
  mki_delta_launch launch;
  return mki_export_plan(mki_delta_plan(device, desc, MKI_DELTA_FORWARD, &launch), &launch.plan, plan);
}

MK_API mk_status mk_gated_delta(mk_context *context, const mk_gated_delta_desc *desc, void *workspace,
                                size_t workspace_bytes, mk_stream stream) {
  return mki_delta_call(context, desc, MKI_DELTA_FORWARD, workspace, workspace_bytes, stream);
}

MK_API mk_status mk_gated_delta_decode_plan(const mk_device *device, const mk_gated_delta_desc *desc, mk_plan *plan) {
  mki_delta_launch launch;
  return mki_export_plan(mki_delta_plan(device, desc, MKI_DELTA_DECODE, &launch), &launch.plan, plan);
}

MK_API mk_status mk_gated_delta_decode(mk_context *context, const mk_gated_delta_desc *desc, void *workspace,
                                       size_t workspace_bytes, mk_stream stream) {
  return mki_delta_call(context, desc, MKI_DELTA_DECODE, workspace, workspace_bytes, stream);
}

/* Planning and launching the gradients of the gated delta rule. */

typedef struct mki_delta_backward {
  mk_gated_delta_backward_desc desc;
  mki_delta_launch launch;
  const mki_row *replay, *gradients;
  size_t states, dstates, residuals; /* offsets in the workspace */
} mki_delta_backward;

MK_API mk_gated_delta_backward_desc mk_gated_delta_backward_desc_init(void) {
  mk_gated_delta_backward_desc desc;
  memset(&desc, 0, sizeof desc);
  desc.size = sizeof desc;
  return desc;
}

/* Lists the gradients as the plan's outputs, and checks those that are given against them. */
static inline mk_status mki_delta_read_gradients(const mk_gated_delta_backward_desc *d, mki_delta *call,
                                                 mk_plan *plan) {
  const mk_gated_delta_desc *f = &call->desc;
  mk_gated_delta_params *p = &call->params;
  const mk_tensor no_slots = mk_tensor_of(NULL, MK_NONE, 0, NULL, NULL);
  const mk_tensor dg = mki_delta_output(&f->g, MK_F32), dbeta = mki_delta_output(&f->beta, MK_F32);
  MKI_TRY(mki_check_tensor("dout", &d->dout, MKI_DTYPE(f->v.dtype), f->v.rank, f->v.rank));
  MKI_TRY(mki_check_like("dout", &d->dout, &f->v));
  MKI_TRY(mki_check_rows("dout", &d->dout));
  MKI_TRY(mki_delta_read_pool("dfinal_state", &d->dfinal_state, &call->states, &no_slots, &p->dfinal_state));
  MKI_TRY(mki_check_rows("dfinal_state", &d->dfinal_state));
  MKI_TRY(mki_delta_check_output("dq", &d->dq, &f->q));
  MKI_TRY(mki_delta_check_output("dk", &d->dk, &f->k));
  MKI_TRY(mki_delta_check_output("dv", &d->dv, &f->v));
  MKI_TRY(mki_check_like("dg", &d->dg, &dg));
  MKI_TRY(mki_check_writable("dg", &d->dg));
  if (call->wanted.by_channel) MKI_TRY(mki_check_unit_stride("dg", &d->dg));
  MKI_TRY(mki_check_like("dbeta", &d->dbeta, &dbeta));
  MKI_TRY(mki_check_writable("dbeta", &d->dbeta));
  MKI_TRY(mki_delta_check_output("dstate", &d->dstate, &call->states));
  MKI_TRY(mki_delta_read_pool("dstate", &d->dstate, &call->states, &no_slots, &p->dstate));
  p->dout = mki_view_of(&d->dout), p->dq = mki_view_of(&d->dq), p->dk = mki_view_of(&d->dk);
  p->dv = mki_view_of(&d->dv), p->dg = mki_delta_view(&d->dg, &p->batch),
  p->dbeta = mki_delta_view(&d->dbeta, &p->batch);

  plan->outputs[plan->output_count++] = mki_delta_output(&f->q, f->q.dtype);
  plan->outputs[plan->output_count++] = mki_delta_output(&f->k, f->k.dtype);
  plan->outputs[plan->output_count++] = mki_delta_output(&f->v, f->v.dtype);
  plan->outputs[plan->output_count++] = dg;
  plan->outputs[plan->output_count++] = dbeta;
  plan->outputs[plan->output_count++] = call->states;
  return MK_OK;
}

static inline mk_status mki_delta_plan_backward(const mk_device *their_device, const mk_gated_delta_backward_desc *desc,
                                                mki_delta_backward *b) {
  mki_delta_launch *l = &b->launch;
  const mki_gated_delta_traits *wanted = &l->call.wanted;
  mk_device device;
  l->plan = mk_plan_init();
  MKI_TRY(mki_import_device(their_device, &device));
  MKI_TRY(mki_import("desc", desc, &b->desc, sizeof b->desc));
  MKI_CLEAR_ABSENT(mk_gated_delta_backward_desc, &b->desc, dout, dstate);
  MKI_TRY(mki_delta_validate(b->desc.forward, MKI_DELTA_BACKWARD, &l->call));
  MKI_TRY(mki_delta_read_gradients(&b->desc, &l->call, &l->plan));
  MKI_TRY(mki_delta_select(&device, wanted, b->desc.family, b->desc.kernel, &l->plan, &l->row));
  MKI_TRY(mki_delta_select_helper(&device, wanted, MKI_DELTA_REPLAY, l->row->info.family, &l->plan, &b->replay));
  MKI_TRY(mki_delta_select_helper(&device, wanted, MKI_DELTA_GRADIENTS, MK_FAMILY_ANY, &l->plan, &b->gradients));
  MKI_TRY(mki_delta_plan_records(&device, l));
  const int64_t row_bytes = 2 * (int64_t)l->call.params.v_dim;
  b->states = mki_delta_reserve(l, wanted->head_dim * row_bytes);
  b->dstates = mki_delta_reserve(l, wanted->head_dim * row_bytes);
  b->residuals = mki_delta_reserve(l, MK_DELTA_CHUNK * row_bytes);
  return MK_OK;
}

static inline mk_status mki_delta_check_gradient_data(const mk_gated_delta_backward_desc *d) {
  const char *const names[] = {"dq", "dk", "dv", "dg", "dbeta"};
  const mk_tensor *const needed[] = {&d->dq, &d->dk, &d->dv, &d->dg, &d->dbeta};
  for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
    MKI_REQUIRE(mki_present(needed[i]), "%s is absent; only a plan can do without it", names[i]);
    MKI_TRY(mki_check_data(names[i], needed[i], needed[i]->dtype == MK_F32 ? 0 : MKI_DATA_ALIGNMENT));
  }
  MKI_TRY(mki_check_data("dout", &d->dout, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("dfinal_state", &d->dfinal_state, MKI_DATA_ALIGNMENT));
  return mki_check_data("dstate", &d->dstate, MKI_DATA_ALIGNMENT);
}

static inline mk_status mki_delta_run_backward(mk_context *context, mki_delta_backward *b, mk_stream stream) {
  mk_gated_delta_params *p = &b->launch.call.params;
  MKI_TRY(mki_delta_run_prepare(context, &b->launch, stream));
  MKI_TRY(mki_delta_run_scan(context, b->replay, p, stream));
  MKI_TRY(mki_delta_run_scan(context, b->launch.row, p, stream));
  return mki_launch(context, b->gradients, p, mki_delta_chunks(&p->batch) * p->key_heads, 1, stream);
}

MK_API mk_status mk_gated_delta_backward_plan(const mk_device *device, const mk_gated_delta_backward_desc *desc,
                                              mk_plan *plan) {
  mki_delta_backward backward;
  return mki_export_plan(mki_delta_plan_backward(device, desc, &backward), &backward.launch.plan, plan);
}

MK_API mk_status mk_gated_delta_backward(mk_context *context, const mk_gated_delta_backward_desc *desc, void *workspace,
                                         size_t workspace_bytes, mk_stream stream) {
  mki_delta_backward b;
  mk_gated_delta_params *p = &b.launch.call.params;
  bool pushed = false;
  MKI_REQUIRE(context, "context is NULL");
  MKI_TRY(mki_delta_plan_backward(&context->device, desc, &b));
  MKI_TRY(mki_delta_check_data(&b.launch.call.desc));
  MKI_TRY(mki_delta_check_gradient_data(&b.desc));
  MKI_TRY(mki_check_workspace(&b.launch.plan, workspace, workspace_bytes));
  if (p->batch.count == 0) return MK_OK;
  p->records = (char *)workspace;
  p->states = p->records + b.states, p->dstates = p->records + b.dstates, p->residuals = p->records + b.residuals;
  MKI_TRY(mki_enter(context, &pushed));
  return mki_leave(context, pushed, mki_delta_run_backward(context, &b, stream));
}

/* Validating, planning and launching the short causal convolution. */

typedef struct mki_conv {
  mk_causal_conv_desc desc;
  mk_causal_conv_params params;
  mk_plan plan;
  const mki_row *row;
} mki_conv;

MK_API mk_causal_conv_desc mk_causal_conv_desc_init(void) {
  mk_causal_conv_desc desc;
  memset(&desc, 0, sizeof desc);
  desc.size = sizeof desc;
  return desc;
}

static inline mki_delta_states mki_conv_states_of(const mk_causal_conv_desc *d) {
  const mki_delta_states states = {&d->state, &d->final_state, &d->slots, &d->final_slots};
  return states;
}

static inline mk_status mki_conv_read_taps(const mk_causal_conv_desc *d, mk_causal_conv_params *p) {
  MKI_TRY(mki_check_tensor("weight", &d->weight, MKI_FLOATS, 2, 2));
  MKI_TRY(mki_check_size("weight", &d->weight, 0, p->channels, "the channels of x"));
  MKI_TRY(mki_check_optional("bias", &d->bias, MKI_FLOATS, 1, 1));
  if (mki_present(&d->bias)) MKI_TRY(mki_check_size("bias", &d->bias, 0, p->channels, "the channels of x"));
  p->width = (int32_t)d->weight.shape[1];
  MKI_REQUIRE(p->width > 0, "weight.shape[1] is 0; there must be a tap");
  MKI_SUPPORT(p->width <= MK_CONV_WIDTH, "weight.shape[1] is %d; it may be at most 4", p->width);
  const mk_view weight = {(char *)d->weight.data, 0, mki_stride(&d->weight, 1), mki_stride(&d->weight, 0)};
  const mk_view bias = {(char *)d->bias.data, 0, 0, mki_stride(&d->bias, 0)};
  p->weight = mki_delta_values(weight, d->weight.dtype), p->bias = mki_delta_values(bias, d->bias.dtype);
  return MK_OK;
}

/* Gives a state for each sequence. */
static inline mk_status mki_conv_read_states(const mk_causal_conv_desc *d, mk_causal_conv_params *p, mk_tensor *each) {
  const bool has_state = !mki_absent(&d->state);
  const mk_tensor *either = has_state ? &d->state : &d->final_state;
  const char *name = has_state ? "state" : "final_state";
  MKI_TRY(mki_check_optional(name, either, MKI_DTYPE(d->x.dtype), 3, 3));
  p->state_rows = mki_present(either) ? (int32_t)either->shape[2] : p->width - 1;
  MKI_REQUIRE(p->state_rows >= p->width - 1, "%s.shape[2] is %d; %d taps need %d or more", name, p->state_rows,
              p->width, p->width - 1);
  MKI_SUPPORT(p->state_rows <= MK_CONV_WIDTH, "%s.shape[2] is %d; it may be at most 4", name, p->state_rows);
  *each = mk_tensor3(NULL, d->x.dtype, p->batch.count, p->channels, p->state_rows);
  MKI_TRY(mki_delta_read_pools(mki_conv_states_of(d), each, &p->state, &p->final_state));
  MKI_SUPPORT(p->final_state.token_slots <= MK_DELTA_CHUNK, "final_slots.shape[1] is %d; it may be at most 64",
              p->final_state.token_slots);
  return MK_OK;
}

static inline mk_status mki_conv_plan(const mk_device *their_device, const mk_causal_conv_desc *desc, mki_conv *c) {
  mk_causal_conv_desc *d = &c->desc;
  mk_causal_conv_params *p = &c->params;
  mk_device device;
  c->plan = mk_plan_init();
  MKI_TRY(mki_import_device(their_device, &device));
  MKI_TRY(mki_import("desc", desc, d, sizeof *d));
  MKI_TRY(mki_check_reserved("desc", d->reserved, sizeof d->reserved));
  MKI_CLEAR_ABSENT(mk_causal_conv_desc, d, x, final_slots);
  MKI_TRY(mki_check_tensor("x", &d->x, MKI_HALVES, 2, 3));
  MKI_TRY(mki_delta_read_batch("x", &d->x, 3, &d->cu_seqlens, &p->batch));
  p->channels = (int32_t)d->x.shape[d->x.rank - 1];
  MKI_SUPPORT(p->channels % 8 == 0, "x.shape[%d] is %d; it must be a multiple of 8", d->x.rank - 1, p->channels);
  MKI_TRY(mki_delta_check_grid(&p->batch, (double)mki_ceil_div(p->channels, MK_CONV_CHANNELS)));
  MKI_TRY(mki_check_rows("x", &d->x));
  MKI_TRY(mki_delta_check_output("out", &d->out, &d->x));
  MKI_TRY(mki_conv_read_taps(d, p));
  p->x = mki_delta_view(&d->x, &p->batch), p->out = mki_delta_view(&d->out, &p->batch), p->silu = d->silu;

  const mki_gated_delta_traits wanted = {MKI_DELTA_CONV, d->x.dtype, 0, 0};
  c->plan.outputs[c->plan.output_count++] = mki_delta_output(&d->x, d->x.dtype);
  MKI_TRY(mki_conv_read_states(d, p, &c->plan.outputs[c->plan.output_count++]));
  return mki_delta_select(&device, &wanted, d->family, d->kernel, &c->plan, &c->row);
}

static inline mk_status mki_conv_check_data(const mk_causal_conv_desc *d) {
  MKI_REQUIRE(mki_present(&d->out), "out is absent; only a plan can do without it");
  MKI_TRY(mki_check_data("x", &d->x, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("out", &d->out, MKI_DATA_ALIGNMENT));
  MKI_REQUIRE(d->out.data != d->x.data || mki_is_empty(&d->x), "out.data is x.data; they must be apart");
  MKI_TRY(mki_check_data("weight", &d->weight, 0));
  MKI_TRY(mki_check_data("bias", &d->bias, 0));
  MKI_TRY(mki_check_data("cu_seqlens", &d->cu_seqlens, 0));
  return mki_delta_check_pool_data(mki_conv_states_of(d), 0);
}

MK_API mk_status mk_causal_conv_plan(const mk_device *device, const mk_causal_conv_desc *desc, mk_plan *plan) {
  mki_conv conv;
  return mki_export_plan(mki_conv_plan(device, desc, &conv), &conv.plan, plan);
}

MK_API mk_status mk_causal_conv(mk_context *context, const mk_causal_conv_desc *desc, void *workspace,
                                size_t workspace_bytes, mk_stream stream) {
  mki_conv conv;
  bool pushed = false;
  MKI_REQUIRE(context, "context is NULL");
  MKI_TRY(mki_conv_plan(&context->device, desc, &conv));
  MKI_TRY(mki_conv_check_data(&conv.desc));
  MKI_TRY(mki_check_workspace(&conv.plan, workspace, workspace_bytes));
  const int64_t blocks = mki_delta_chunks(&conv.params.batch) * mki_ceil_div(conv.params.channels, MK_CONV_CHANNELS);
  if (blocks == 0) return MK_OK;
  MKI_TRY(mki_enter(context, &pushed));
  return mki_leave(context, pushed, mki_launch(context, conv.row, &conv.params, blocks, 1, stream));
}

/* What a format adds to a grouped GEMM's descriptor. It is checked and taken out first, which leaves a plain call. */

typedef struct mki_quantized {
  const mki_format *format;
  mk_tensor w, x_scale, w_scale; /* as they were given; absent in a plain call */
} mki_quantized;

/* `w` is e4m3 [G, N, K]. */
static inline mk_status mki_check_block_scales(const char *name, const mk_tensor *scales, const mk_tensor *w) {
  MKI_TRY(mki_check_tensor(name, scales, MKI_DTYPE(MK_F32) | MKI_DTYPE(MK_U8), 3, 3));
  MKI_TRY(mki_check_size(name, scales, 0, w->shape[0], "the number of groups"));
  MKI_TRY(mki_check_size(name, scales, 1, mki_ceil_div(w->shape[1], MK_SCALE_BLOCK), "one for each 128 rows"));
  return mki_check_size(name, scales, 2, mki_ceil_div(w->shape[2], MK_SCALE_BLOCK), "one for each 128 columns");
}

static inline mk_status mki_gemm_check_blocks(const mk_grouped_gemm_desc *d) {
  const mk_tensor *scales = &d->x_scale;
  MKI_REQUIRE(d->x.dtype == MK_E4M3, "x.dtype is %s; format fp8_block takes e4m3, which mk_quantize makes",
              mk_dtype_name(d->x.dtype));
  MKI_TRY(mki_check_tensor("w", &d->w, MKI_DTYPE(MK_E4M3), 3, 3));
  MKI_TRY(mki_check_unit_stride("w", &d->w));
  MKI_TRY(mki_check_tensor("x_scale", scales, MKI_DTYPE(MK_F32), 2, 2));
  MKI_TRY(mki_check_size("x_scale", scales, 0, d->x.shape[0], "the rows of x"));
  MKI_TRY(
      mki_check_size("x_scale", scales, 1, mki_ceil_div(d->x.shape[1], MK_SCALE_BLOCK), "one for each 128 columns"));
  double span = 0;
  for (int32_t axis = 0; axis < 2; axis++) span += (double)mki_stride(scales, axis) * (double)(scales->shape[axis] - 1);
  MKI_SUPPORT(span < 0x1p34, "x_scale.stride spans %.0f bytes; it must span under 2^34", span);
  return mki_check_block_scales("w_scale", &d->w_scale, &d->w);
}

static inline mk_status mki_gemm_check_packed(const mk_grouped_gemm_desc *d, const mki_format *format) {
  MKI_TRY(mki_check_tensor("x", &d->x, MKI_HALVES, 2, 2));
  MKI_REQUIRE(mki_absent(&d->x_scale) && mki_absent(&d->w_scale),
              "format is %s, which takes no x_scale or w_scale: w holds its scales", format->name);
  MKI_SUPPORT(d->x.shape[1] % 8 == 0, "x.shape[1] is %lld; format %s needs a multiple of 8", (long long)d->x.shape[1],
              format->name);
  MKI_TRY(mki_check_rows("x", &d->x));
  MKI_TRY(mki_check_optional("y", &d->y, MKI_DTYPE(d->x.dtype), 2, 2));
  MKI_TRY(mki_check_rows("y", &d->y));
  return mki_check_packed("w", &d->w, format, d->x.shape[1]);
}

/* A packed w gives way to one with its meaning's dtype and shape. */
static inline mk_status mki_gemm_take_format(mk_grouped_gemm_desc *d, mki_quantized *q) {
  MKI_TRY(mki_find_format(d->format, &q->format));
  if (d->format == MK_FORMAT_PLAIN) return MK_OK;
  const char *name = q->format->name;
  MKI_SUPPORT(d->form == MK_GEMM_FORWARD, "format is %s, which has only the forward form", name);
  MKI_SUPPORT(d->family != MK_FAMILY_TCGEN05, "family is tcgen05, which has no kernel for format %s", name);
  MKI_TRY(mki_check_tensor("x", &d->x, MKI_REALS, 2, 2));
  MKI_SUPPORT(d->x.shape[1] > 0, "x.shape[1] is 0; format %s needs a positive K", name);
  MKI_TRY(q->format->column_bytes ? mki_gemm_check_packed(d, q->format) : mki_gemm_check_blocks(d));
  q->w = d->w;
  q->x_scale = d->x_scale;
  q->w_scale = d->w_scale;
  d->x_scale = d->w_scale = mk_tensor_of(NULL, MK_NONE, 0, NULL, NULL);
  if (q->format->column_bytes) d->w = mk_tensor3(d->w.data, d->x.dtype, d->w.shape[0], d->w.shape[1], d->x.shape[1]);
  return MK_OK;
}

static inline void mki_gemm_fill_format(const mki_quantized *q, mk_gemm_problem *p) {
  if (q->format->column_bytes) p->w = mki_matrices_of(&q->w);
  p->blocks.w = mki_scales_of(&q->w_scale);
  p->blocks.x = (const float *)q->x_scale.data;
  p->blocks.x_row_stride = (uint32_t)(mki_stride(&q->x_scale, 0) / 4);
  p->blocks.x_block_stride = (uint32_t)(mki_stride(&q->x_scale, 1) / 4);
}

static inline mk_status mki_gemm_check_format_data(const mki_quantized *q) {
  MKI_TRY(mki_check_data("x_scale", &q->x_scale, 0));
  return mki_check_data("w_scale", &q->w_scale, 0);
}

/* Adds the manifest key that asks for a format, if there is one, to the end of `text`. */
static inline void mki_describe_format(const mki_format *format, char *text, size_t size) {
  const size_t used = strlen(text);
  if (format->id != MK_FORMAT_PLAIN) (void)snprintf(text + used, size - used, ", format = \"%s\"", format->name);
}

/* Validating a grouped GEMM's descriptor, and putting its three forms in the one shape that kernels know. */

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

/* The opt-in check of the promises that a grouped GEMM's index tensors make. */

/* Host copies; NULL where absent. */
typedef struct mki_gemm_indices {
  int32_t *sizes, *offsets, *x_rows, *y_rows;
  bool *written; /* for each row of the output */
} mki_gemm_indices;

/* Checks the groups, and gives the number of rows that they use. */
static inline mk_status mki_check_groups(const mki_gemm *g, const mki_gemm_indices *host, int64_t *used) {
  *used = g->problem.group_count == 1 && !host->sizes && !host->offsets ? g->m : 0;
  for (int32_t group = 0; (host->sizes || host->offsets) && group < g->problem.group_count; group++) {
    const char *name = host->sizes ? "sizes" : "offsets";
    const int32_t entry = host->sizes ? host->sizes[group] : host->offsets[group];
    MKI_REQUIRE(!g->desc.capacity || entry <= g->desc.capacity, "sizes[%d] is %d; capacity is %d", group, entry,
                g->desc.capacity);
    const int64_t before = host->sizes ? *used : 0;
    MKI_REQUIRE(before + entry >= *used && before + entry <= g->m, "%s[%d] is %d; it must be from %lld to %lld", name,
                group, entry, (long long)(*used - before), (long long)(g->m - before));
    *used = before + entry;
  }
  return MK_OK;
}

/* With `written`, no row may come twice. */
static inline mk_status mki_check_row_indices(char side, const int32_t *indices, int64_t used, int64_t rows,
                                              bool *written) {
  for (int32_t row = 0; indices && row < used; row++) {
    const int32_t index = indices[row];
    MKI_REQUIRE(index >= 0 && index < rows, "%c_rows[%d] is %d; %c has %lld rows", side, row, index, side,
                (long long)rows);
    if (!written) continue;
    MKI_REQUIRE(!written[index], "%c_rows[%d] is %d, like an earlier entry; only add allows that", side, row, index);
    written[index] = true;
  }
  return MK_OK;
}

static inline mk_status mki_gemm_read_and_check(const mk_context *context, const mki_gemm *g, mk_stream stream,
                                                mki_gemm_indices *host) {
  const mk_grouped_gemm_desc *d = &g->desc;
  const bool dx = d->form == MK_GEMM_DX;
  int64_t used = 0;
  MKI_TRY(mki_read_back(context, &d->sizes, stream, &host->sizes));
  MKI_TRY(mki_read_back(context, &d->offsets, stream, &host->offsets));
  MKI_TRY(mki_read_back(context, &d->x_rows, stream, &host->x_rows));
  MKI_TRY(mki_read_back(context, &d->y_rows, stream, &host->y_rows));
  MKI_TRY(mki_check_groups(g, host, &used));
  if (g->problem.out_rows && !d->add) {
    host->written = (bool *)calloc((size_t)g->out.shape[0] + 1, sizeof(bool));
    if (!host->written) return MKI_FAIL(MK_ERROR_CUDA, "no host memory to check the output's rows");
  }
  MKI_TRY(mki_check_row_indices('x', host->x_rows, used, d->x.shape[0], dx ? host->written : NULL));
  return mki_check_row_indices('y', host->y_rows, used, d->y.shape[0],
                               d->form == MK_GEMM_FORWARD ? host->written : NULL);
}

MK_API mk_status mk_grouped_gemm_check(mk_context *context, const mk_grouped_gemm_desc *desc, mk_stream stream) {
  mki_gemm gemm;
  mki_gemm_indices host = {NULL, NULL, NULL, NULL, NULL};
  bool pushed = false;
  MKI_REQUIRE(context, "context is NULL");
  MKI_TRY(mki_gemm_validate(desc, &gemm));
  MKI_TRY(mki_gemm_check_data(&gemm));
  MKI_TRY(mki_enter(context, &pushed));
  const mk_status status = mki_gemm_read_and_check(context, &gemm, stream, &host);
  free(host.sizes);
  free(host.offsets);
  free(host.x_rows);
  free(host.y_rows);
  free(host.written);
  return mki_leave(context, pushed, status);
}

/* An f32 input of a grouped GEMM, which a first launch rounds into the workspace. */

static inline double mki_round_cost(const mki_row *row, const mk_device *device, const void *call) {
  (void)row, (void)device, (void)call;
  return 1;
}

static inline int64_t mki_round_blocks(const mk_tensor *input) {
  return input->shape[0] * mki_ceil_div(input->shape[1], MK_ROUND_COLUMNS);
}

/* `product` is the request of the main kernel, whose manifest entry brings this one. */
static inline mk_status mki_round_plan(const mk_device *device, const mki_request *product, const mki_gemm *g,
                                       mk_plan *plan, const mki_row **row) {
  const mki_request request = {product->op, "gemm_round", MK_FAMILY_ANY, NULL, g, mki_round_cost, product->describe};
  mk_plan own = mk_plan_init();
  MKI_SUPPORT(mki_round_blocks(&g->f32_input) <= INT32_MAX, "the f32 input has too many elements");
  mki_reserve(plan, g->x.shape[0] * g->x.shape[1] * 2);
  const mk_status status = mki_select(device, &request, &own, row);
  plan->missing = own.missing;
  return status;
}

/* Afterwards the product reads the workspace. */
static inline mk_status mki_round_run(mk_context *context, const mki_row *row, mki_gemm *g, void *workspace,
                                      mk_stream stream) {
  g->x.data = g->problem.x.data = (char *)workspace;
  mk_gemm_round_params params = {mki_matrices_of(&g->f32_input), g->problem.x, (int32_t)g->x.shape[1],
                                 (int32_t)mki_ceil_div(g->x.shape[1], MK_ROUND_COLUMNS), g->x.dtype == MK_BF16};
  const int64_t blocks = mki_round_blocks(&g->f32_input);
  return blocks ? mki_launch(context, row, &params, blocks, 1, stream) : MK_OK;
}

/* Planning and launching grouped_gemm. */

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

/* Validating a checkpoint's tensors, and launching the kernel that packs them. */

typedef struct mki_pack_weights_traits {
  mk_format format;
} mki_pack_weights_traits;

typedef struct mki_packing {
  mk_pack_weights_desc desc;
  const mki_format *format;
  const mki_row *row;
  mk_pack_weights_params params;
  int64_t blocks;
  mk_plan plan;
} mki_packing;

MK_API mk_pack_weights_desc mk_pack_weights_desc_init(void) {
  mk_pack_weights_desc desc;
  memset(&desc, 0, sizeof desc);
  desc.size = sizeof desc;
  return desc;
}

static inline bool mki_is_int4(mk_format format) { return format == MK_FORMAT_INT4 || format == MK_FORMAT_INT4_G32; }

/* GPTQ and AWQ keep N as the last axis. */
static inline bool mki_is_by_depth(mk_layout layout) { return layout >= MK_LAYOUT_GPTQ; }

static inline mk_status mki_pack_check_choices(mki_packing *k) {
  static const char *const layouts[] = {"rows", "ggml", "gptq", "gptq_v2", "awq"};
  const mk_pack_weights_desc *d = &k->desc;
  MKI_TRY(mki_find_format(d->format, &k->format));
  const char *name = k->format->name;
  MKI_REQUIRE(k->format->column_bytes, "format is %s, which products take as it is stored", name);
  MKI_REQUIRE((size_t)d->layout <= MK_LAYOUT_AWQ, "layout is %d, which is no mk_layout", (int)d->layout);
  MKI_REQUIRE(d->layout == MK_LAYOUT_ROWS ||
                  (d->layout == MK_LAYOUT_GGML ? d->format == MK_FORMAT_MXFP4 : mki_is_int4(d->format)),
              "layout is %s, which does not hold %s", layouts[d->layout], name);
  MKI_REQUIRE(mki_is_int4(d->format) || d->group_size == 0, "group_size goes with int4, not %s", name);
  MKI_REQUIRE(mki_is_int4(d->format) || mki_absent(&d->zeros), "zeros go with int4, not %s", name);
  MKI_REQUIRE(!mki_is_int4(d->format) || d->group_size > 0, "group_size is %d; int4 needs a positive one",
              d->group_size);
  return MK_OK;
}

/* Finds G, N and K. */
static inline mk_status mki_pack_check_codes(const mk_pack_weights_desc *d, mk_pack_weights_params *p) {
  const mk_tensor *codes = &d->codes;
  const uint32_t words = MKI_DTYPE(MK_I32), bytes = MKI_DTYPE(MK_U8);
  const uint32_t nibbles = d->layout == MK_LAYOUT_ROWS ? words | bytes : d->layout == MK_LAYOUT_GGML ? bytes : words;
  MKI_TRY(mki_check_tensor("codes", codes, d->format == MK_FORMAT_FP8 ? MKI_DTYPE(MK_E4M3) : nibbles, 3, 3));
  MKI_TRY(mki_check_unit_stride("codes", codes));
  const long long rows = codes->shape[1], last = codes->shape[2];
  long long n = rows, k = d->format == MK_FORMAT_FP8 ? last : 2 * last * (long long)mk_dtype_bytes(codes->dtype);
  p->order = MK_CODES_ROWS;
  if (d->layout == MK_LAYOUT_GGML) {
    MKI_REQUIRE(last % MK_GGML_BYTES == 0, "codes.shape[2] is %lld; ggml's blocks have 17 bytes", last);
    p->order = MK_CODES_GGML, k = last / MK_GGML_BYTES * 32;
  } else if (d->layout == MK_LAYOUT_AWQ) {
    p->order = MK_CODES_AWQ, n = 8 * last, k = rows;
  } else if (mki_is_by_depth(d->layout)) {
    p->order = MK_CODES_GPTQ, n = last, k = 8 * rows;
  }
  MKI_SUPPORT(n > 0 && n % 16 == 0 && k > 0 && k % 8 == 0 && mki_max(n, k) <= 1 << 30,
              "codes holds N = %lld and K = %lld; they must be positive multiples of 16 and of 8, up to 2^30", n, k);
  p->groups = (int32_t)codes->shape[0];
  p->columns = (int32_t)n;
  p->depth = (int32_t)k;
  p->steps = (int32_t)mki_ceil_div(k, MK_PACKED_DEPTH);
  return MK_OK;
}

/* Finds how many weights share a scale. For fp8 the shape of the scales says. */
static inline mk_status mki_pack_find_blocks(mki_packing *k) {
  const mk_pack_weights_desc *d = &k->desc;
  mk_pack_weights_params *p = &k->params;
  p->scale_columns = 1;
  p->scale_depth = mki_is_int4(d->format) ? d->group_size : k->format->group;
  if (d->format == MK_FORMAT_FP8) {
    const int64_t rows = d->scales.shape[1];
    p->scale_columns = rows == p->columns ? 1 : rows == 1 ? p->columns : MK_SCALE_BLOCK;
    p->scale_depth = d->scales.shape[2] == 1 ? p->depth : MK_SCALE_BLOCK;
  }
  MKI_SUPPORT(p->scale_depth >= p->depth || p->scale_depth % k->format->group == 0,
              "group_size is %d; format %s takes multiples of %d, and int4_g32 those of 32", p->scale_depth,
              k->format->name, k->format->group);
  return MK_OK;
}

/* [G, rows, blocks], or by depth [G, blocks, rows]. */
static inline mk_status mki_pack_check_blocks(const char *name, const mk_tensor *tensor, const mki_packing *k,
                                              int64_t rows, const char *meaning) {
  const mk_pack_weights_params *p = &k->params;
  const int32_t row_axis = mki_is_by_depth(k->desc.layout) ? 2 : 1;
  MKI_TRY(mki_check_size(name, tensor, 0, p->groups, "the first size of codes"));
  MKI_TRY(mki_check_size(name, tensor, row_axis, rows, meaning));
  return mki_check_size(name, tensor, 3 - row_axis, mki_ceil_div(p->depth, p->scale_depth), "the blocks along K");
}

static inline mk_status mki_pack_check_scales(mki_packing *k) {
  const mk_pack_weights_desc *d = &k->desc;
  mk_pack_weights_params *p = &k->params;
  const uint32_t dtypes = d->format == MK_FORMAT_FP8     ? MKI_FLOATS | MKI_DTYPE(MK_U8)
                          : d->format == MK_FORMAT_MXFP4 ? MKI_DTYPE(MK_U8)
                          : d->format == MK_FORMAT_NVFP4 ? MKI_DTYPE(MK_E4M3)
                                                         : MKI_HALVES;
  MKI_TRY(mki_pack_find_blocks(k));
  if (d->layout == MK_LAYOUT_GGML) {
    MKI_REQUIRE(mki_absent(&d->scales), "scales is given, but ggml's codes hold their own");
    p->scales = mki_scales_of(&d->codes);
    p->scales.block_stride = MK_GGML_BYTES;
    return MK_OK;
  }
  MKI_TRY(mki_check_tensor("scales", &d->scales, dtypes, 3, 3));
  MKI_TRY(mki_pack_check_blocks("scales", &d->scales, k, mki_ceil_div(p->columns, p->scale_columns),
                                d->format == MK_FORMAT_FP8 ? "ceil(N / 128), or else N or 1" : "N"));
  p->scales = mki_scales_of(&d->scales);
  if (mki_is_by_depth(d->layout)) {
    p->scales.row_stride = mki_stride(&d->scales, 2);
    p->scales.block_stride = mki_stride(&d->scales, 1);
  }
  return MK_OK;
}

static inline mk_status mki_pack_check_zeros(mki_packing *k) {
  const mk_tensor *zeros = &k->desc.zeros;
  if (mki_absent(zeros)) return MK_OK;
  MKI_TRY(mki_check_tensor("zeros", zeros, MKI_DTYPE(MK_I32), 3, 3));
  MKI_TRY(mki_pack_check_blocks("zeros", zeros, k, k->params.columns / 8, "N / 8"));
  k->params.zeros = mki_matrices_of(zeros);
  k->params.zero_offset = k->desc.layout == MK_LAYOUT_GPTQ;
  return mki_check_unit_stride("zeros", zeros);
}

static inline mk_status mki_pack_check_global(const mk_pack_weights_desc *d, mk_pack_weights_params *p) {
  p->global_divides = !mki_absent(&d->global_divisor);
  const mk_tensor *global = p->global_divides ? &d->global_divisor : &d->global_scale;
  const char *name = p->global_divides ? "global_divisor" : "global_scale";
  MKI_REQUIRE(!p->global_divides || mki_absent(&d->global_scale),
              "global_scale and global_divisor are both given; give one");
  if (mki_absent(global)) return MK_OK;
  MKI_TRY(mki_check_tensor(name, global, MKI_DTYPE(MK_F32), 2, 2));
  MKI_TRY(mki_check_size(name, global, 0, p->groups, "the first size of codes"));
  MKI_REQUIRE(global->shape[1] > 0 && p->columns % global->shape[1] == 0,
              "%s.shape[1] is %lld; it must divide N, which is %d", name, (long long)global->shape[1], p->columns);
  p->global = mki_scales_of(global);
  p->global_columns = (int32_t)(p->columns / global->shape[1]);
  return MK_OK;
}

static inline mk_status mki_pack_check_result(mki_packing *k) {
  const mk_tensor *packed = &k->desc.packed;
  mk_pack_weights_params *p = &k->params;
  k->plan.outputs[k->plan.output_count++] =
      mk_tensor3(NULL, MK_U8, p->groups, p->columns, mki_packed_row_bytes(k->format, p->depth));
  if (mki_absent(packed)) return MK_OK;
  MKI_TRY(mki_check_like("packed", packed, &k->plan.outputs[0]));
  MKI_TRY(mki_check_packed("packed", packed, k->format, p->depth));
  p->packed = mki_matrices_of(packed);
  return mki_check_writable("packed", packed);
}

static inline double mki_pack_cost(const mki_row *row, const mk_device *device, const void *call) {
  (void)device;
  return ((const mki_pack_weights_traits *)row->traits)->format == ((const mki_format *)call)->id ? 1 : MKI_NO_FIT;
}

/* A format's products bring its packing kernel along. */
static inline void mki_pack_describe(const void *call, char *text, size_t size) {
  (void)snprintf(text, size, "dtype = \"bf16\", form = \"forward\", format = \"%s\"", ((const mki_format *)call)->name);
}

static inline mk_status mki_pack_prepare(const mk_device *their_device, const mk_pack_weights_desc *desc,
                                         mki_packing *k) {
  mk_pack_weights_params *p = &k->params;
  mk_device device;
  memset(k, 0, sizeof *k);
  k->plan = mk_plan_init();
  MKI_TRY(mki_import_device(their_device, &device));
  MKI_TRY(mki_import("desc", desc, &k->desc, sizeof k->desc));
  MKI_CLEAR_ABSENT(mk_pack_weights_desc, &k->desc, codes, packed);
  MKI_TRY(mki_pack_check_choices(k));
  MKI_TRY(mki_pack_check_codes(&k->desc, p));
  MKI_TRY(mki_pack_check_scales(k));
  MKI_TRY(mki_pack_check_zeros(k));
  MKI_TRY(mki_pack_check_global(&k->desc, p));
  MKI_SUPPORT((double)p->groups * p->columns * p->steps < 0x1p37, "codes holds 2^43 weights or more");
  MKI_TRY(mki_pack_check_result(k));
  p->codes = mki_matrices_of(&k->desc.codes);
  const mki_request request = {"grouped_gemm", "pack_weights", MK_FAMILY_ANY,    NULL,
                               k->format,      mki_pack_cost,  mki_pack_describe};
  MKI_TRY(mki_select(&device, &request, &k->plan, &k->row));
  k->blocks = mki_ceil_div((int64_t)p->groups * (p->columns / 16) * p->steps, k->row->info.threads / 32);
  return MK_OK;
}

MK_API mk_status mk_pack_weights_plan(const mk_device *device, const mk_pack_weights_desc *desc, mk_plan *plan) {
  mki_packing packing;
  return mki_export_plan(mki_pack_prepare(device, desc, &packing), &packing.plan, plan);
}

MK_API mk_status mk_pack_weights(mk_context *context, const mk_pack_weights_desc *desc, void *workspace,
                                 size_t workspace_bytes, mk_stream stream) {
  mki_packing k;
  const mk_pack_weights_desc *d = &k.desc;
  bool pushed = false;
  MKI_REQUIRE(context, "context is NULL");
  MKI_TRY(mki_pack_prepare(&context->device, desc, &k));
  MKI_REQUIRE(mki_present(&d->packed), "packed is absent; only a plan can do without it");
  MKI_TRY(mki_check_data("codes", &d->codes, 0));
  MKI_TRY(mki_check_data("scales", &d->scales, 0));
  MKI_TRY(mki_check_data("zeros", &d->zeros, 0));
  MKI_TRY(mki_check_data("global_scale", &d->global_scale, 0));
  MKI_TRY(mki_check_data("global_divisor", &d->global_divisor, 0));
  MKI_TRY(mki_check_data("packed", &d->packed, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_workspace(&k.plan, workspace, workspace_bytes));
  if (k.blocks == 0) return MK_OK;
  MKI_TRY(mki_enter(context, &pushed));
  return mki_leave(context, pushed, mki_launch(context, k.row, &k.params, k.blocks, 1, stream));
}

/* Planning and launching the kernel that quantises rows to block-scaled e4m3. */

typedef struct mki_quantizing {
  mk_quantize_desc desc;
  const mki_row *row;
  int64_t row_blocks, blocks;
  mk_plan plan;
} mki_quantizing;

MK_API mk_quantize_desc mk_quantize_desc_init(void) {
  mk_quantize_desc desc;
  memset(&desc, 0, sizeof desc);
  desc.size = sizeof desc;
  return desc;
}

static inline mk_status mki_quantize_validate(mki_quantizing *q) {
  const mk_quantize_desc *d = &q->desc;
  MKI_TRY(mki_check_reserved("desc", d->reserved, sizeof d->reserved));
  MKI_TRY(mki_check_tensor("x", &d->x, MKI_FLOATS, 2, 2));
  const long long m = d->x.shape[0], k = d->x.shape[1];
  q->row_blocks = mki_ceil_div(k, MK_SCALE_BLOCK);
  MKI_SUPPORT(k % 8 == 0 && k <= 1 << 30, "x.shape[1] is %lld; it must be a multiple of 8, up to 2^30", k);
  MKI_SUPPORT(m * q->row_blocks <= INT32_MAX, "x has 2^31 blocks or more");
  q->plan.outputs[q->plan.output_count++] = mk_tensor2(NULL, MK_E4M3, m, k);
  q->plan.outputs[q->plan.output_count++] = mk_tensor2(NULL, MK_F32, m, q->row_blocks);
  MKI_TRY(mki_check_rows("x", &d->x));
  MKI_TRY(mki_check_like("codes", &d->codes, &q->plan.outputs[0]));
  MKI_TRY(mki_check_like("scales", &d->scales, &q->plan.outputs[1]));
  MKI_TRY(mki_check_unit_stride("codes", &d->codes));
  MKI_SUPPORT(k == 0 || mki_stride(&d->codes, 0) % 8 == 0, "codes.stride[0] is %lld; it must be a multiple of 8",
              (long long)d->codes.stride[0]);
  MKI_TRY(mki_check_writable("codes", &d->codes));
  return mki_check_writable("scales", &d->scales);
}

static inline double mki_quantize_cost(const mki_row *row, const mk_device *device, const void *call) {
  (void)row, (void)device, (void)call;
  return 1;
}

/* The block-scaled products bring this kernel along. */
static inline void mki_quantize_describe(const void *call, char *text, size_t size) {
  (void)call;
  (void)snprintf(text, size, "dtype = \"e4m3\", form = \"forward\", format = \"fp8_block\"");
}

static inline mk_status mki_quantize_prepare(const mk_device *their_device, const mk_quantize_desc *desc,
                                             mki_quantizing *q) {
  const mki_request request = {"grouped_gemm", "quantize",        MK_FAMILY_ANY,        NULL,
                               NULL,           mki_quantize_cost, mki_quantize_describe};
  mk_device device;
  q->plan = mk_plan_init();
  MKI_TRY(mki_import_device(their_device, &device));
  MKI_TRY(mki_import("desc", desc, &q->desc, sizeof q->desc));
  MKI_CLEAR_ABSENT(mk_quantize_desc, &q->desc, x, scales);
  MKI_TRY(mki_quantize_validate(q));
  MKI_TRY(mki_select(&device, &request, &q->plan, &q->row));
  q->blocks = mki_ceil_div(q->desc.x.shape[0] * q->row_blocks, q->row->info.threads / 16);
  return MK_OK;
}

static inline mk_status mki_quantize_run(mk_context *context, const mki_quantizing *q, mk_stream stream) {
  const mk_quantize_desc *d = &q->desc;
  if (q->blocks == 0) return MK_OK;
  mk_quantize_params params = {mki_matrices_of(&d->x),        mki_matrices_of(&d->codes),
                               (float *)d->scales.data,       mki_stride(&d->scales, 0) / 4,
                               mki_stride(&d->scales, 1) / 4, (uint32_t)d->x.shape[0],
                               (uint32_t)q->row_blocks,       (int32_t)d->x.shape[1],
                               mki_scale_kind(d->x.dtype),    d->power_of_two};
  return mki_launch(context, q->row, &params, q->blocks, 1, stream);
}

MK_API mk_status mk_quantize_plan(const mk_device *device, const mk_quantize_desc *desc, mk_plan *plan) {
  mki_quantizing quantizing;
  return mki_export_plan(mki_quantize_prepare(device, desc, &quantizing), &quantizing.plan, plan);
}

MK_API mk_status mk_quantize(mk_context *context, const mk_quantize_desc *desc, void *workspace, size_t workspace_bytes,
                             mk_stream stream) {
  mki_quantizing q;
  const mk_quantize_desc *d = &q.desc;
  bool pushed = false;
  MKI_REQUIRE(context, "context is NULL");
  MKI_TRY(mki_quantize_prepare(&context->device, desc, &q));
  MKI_REQUIRE(mki_present(&d->codes) && mki_present(&d->scales), "%s is absent; only a plan can do without it",
              mki_present(&d->codes) ? "scales" : "codes");
  MKI_TRY(mki_check_data("x", &d->x, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("codes", &d->codes, 8));
  MKI_TRY(mki_check_data("scales", &d->scales, 0));
  MKI_TRY(mki_check_workspace(&q.plan, workspace, workspace_bytes));
  MKI_TRY(mki_enter(context, &pushed));
  return mki_leave(context, pushed, mki_quantize_run(context, &q, stream));
}

/* Planning and launching the kernel that sorts tokens' choices of experts into groups. */

typedef struct mki_routing {
  mk_route_desc desc;
  const mki_row *row;
  mk_route_params params;
  mk_plan plan;
} mki_routing;

MK_API mk_route_desc mk_route_desc_init(void) {
  mk_route_desc desc;
  memset(&desc, 0, sizeof desc);
  desc.size = sizeof desc;
  return desc;
}

static inline mk_status mki_route_check_choices(const mk_tensor *experts, const mk_tensor *weights) {
  const mk_tensor expected = mk_tensor2(NULL, MK_F32, experts->shape[0], experts->shape[1]);
  MKI_TRY(mki_check_like("weights", weights, &expected));
  MKI_TRY(mki_check_contiguous_matrix("experts", experts));
  return mki_check_contiguous_matrix("weights", weights);
}

static inline mk_status mki_route_validate(const mk_route_desc *d, mk_plan *plan) {
  MKI_REQUIRE(d->groups > 0, "groups is %d; it must be positive", d->groups);
  MKI_TRY(mki_check_tensor("experts", &d->experts, MKI_DTYPE(MK_I32), 2, 2));
  const int64_t rows = d->experts.shape[0] * d->experts.shape[1];
  MKI_SUPPORT(rows <= MKI_MAX_GEMM_SIZE, "experts has %lld entries; it may have at most 2^30", (long long)rows);
  MKI_TRY(mki_route_check_choices(&d->experts, &d->weights));
  MKI_TRY(mki_check_gemm_vector("offsets", &d->offsets, MK_I32, d->groups, "the number of groups"));
  MKI_TRY(mki_check_gemm_vector("tokens", &d->tokens, MK_I32, rows, "the entries in experts"));
  MKI_TRY(mki_check_gemm_vector("choices", &d->choices, MK_I32, rows, "the entries in experts"));
  MKI_TRY(mki_check_gemm_vector("token_weights", &d->token_weights, MK_F32, rows, "the entries in experts"));
  MKI_REQUIRE(mki_present(&d->weights) || !mki_present(&d->token_weights),
              "token_weights is asked for without weights");
  plan->data_alignment = sizeof(int32_t);
  plan->outputs[plan->output_count++] = mk_tensor1(NULL, MK_I32, d->groups);
  plan->outputs[plan->output_count++] = mk_tensor1(NULL, MK_I32, rows);
  plan->outputs[plan->output_count++] = mk_tensor1(NULL, MK_I32, rows);
  plan->outputs[plan->output_count++] = mk_tensor1(NULL, MK_F32, rows);
  return MK_OK;
}

static inline double mki_route_cost(const mki_row *row, const mk_device *device, const void *call) {
  (void)row, (void)device, (void)call;
  return 1;
}

/* Every grouped_gemm brings the routing kernel along. */
static inline void mki_route_describe(const void *call, char *text, size_t size) {
  (void)call;
  (void)snprintf(text, size, "dtype = \"bf16\"");
}

/* Deals the choices and the groups to blocks. Several chunks take a workspace, unless the sort must be frugal. */
static inline void mki_route_schedule(const mk_device *device, bool frugal, mki_routing *r) {
  enum { WARPS = MK_ROUTE_BINS / 32, CHUNK_CHOICES = 2048, FEW_CHOICES = 2 * CHUNK_CHOICES };
  mk_route_params *p = &r->params;
  const int64_t groups = r->desc.groups;
  const int64_t choices = r->desc.experts.shape[0] * r->desc.experts.shape[1];
  memset(p, 0, sizeof *p);
  p->groups = (int32_t)groups;
  p->choice_count = (int32_t)choices;
  p->choices_per_token = (int32_t)r->desc.experts.shape[1];
  p->slices = (int32_t)mki_ceil_div(groups, MK_ROUTE_BINS - 1);
  p->slice_groups = (int32_t)mki_ceil_div(groups, p->slices);
  const int64_t most_chunks = choices > FEW_CHOICES ? mki_max(device->sm_count / p->slices, 1) : 1;
  p->chunks = (int32_t)mki_min(mki_ceil_div(mki_max(choices, 1), CHUNK_CHOICES), most_chunks);
  p->span_choices = (int32_t)mki_round_up(mki_ceil_div(choices, (int64_t)p->chunks * WARPS), 32);
  if (p->chunks > 1 && !frugal)
    mki_reserve(&r->plan, (int64_t)p->chunks * p->slices * MK_ROUTE_BINS * (int64_t)sizeof(int32_t));
}

static inline mk_status mki_route_prepare(const mk_device *their_device, const mk_route_desc *desc, bool frugal,
                                          mki_routing *r) {
  const mki_request request = {"grouped_gemm", "route", MK_FAMILY_ANY, NULL, NULL, mki_route_cost, mki_route_describe};
  mk_device device;
  r->plan = mk_plan_init();
  MKI_TRY(mki_import_device(their_device, &device));
  MKI_TRY(mki_import("desc", desc, &r->desc, sizeof r->desc));
  MKI_CLEAR_ABSENT(mk_route_desc, &r->desc, experts, token_weights);
  MKI_TRY(mki_route_validate(&r->desc, &r->plan));
  mki_route_schedule(&device, frugal, r);
  return mki_select(&device, &request, &r->plan, &r->row);
}

static inline mk_status mki_route_check_data(const mk_route_desc *d) {
  MKI_REQUIRE(mki_present(&d->offsets), "offsets is absent; only a plan can do without it");
  MKI_TRY(mki_check_data("experts", &d->experts, 0));
  MKI_TRY(mki_check_data("weights", &d->weights, 0));
  MKI_TRY(mki_check_data("offsets", &d->offsets, 0));
  MKI_TRY(mki_check_data("tokens", &d->tokens, 0));
  MKI_TRY(mki_check_data("choices", &d->choices, 0));
  return mki_check_data("token_weights", &d->token_weights, 0);
}

static inline mk_status mki_route_run(mk_context *context, mki_routing *r, void *workspace, mk_stream stream) {
  const mk_route_desc *d = &r->desc;
  mk_route_params *p = &r->params;
  const int64_t blocks = (int64_t)p->chunks * p->slices;
  p->experts = (const int32_t *)d->experts.data;
  p->weights = (const float *)d->weights.data;
  p->offsets = (int32_t *)d->offsets.data;
  p->tokens = (int32_t *)d->tokens.data;
  p->choices = (int32_t *)d->choices.data;
  p->token_weights = (float *)d->token_weights.data;
  p->counts = r->plan.workspace_bytes ? (int32_t *)workspace : NULL;
  p->only_counts = true;
  if (p->counts) MKI_TRY(mki_launch(context, r->row, p, blocks, 1, stream));
  p->only_counts = false;
  return mki_launch(context, r->row, p, blocks, 1, stream);
}

MK_API mk_status mk_route_plan(const mk_device *device, const mk_route_desc *desc, mk_plan *plan) {
  mki_routing routing;
  return mki_export_plan(mki_route_prepare(device, desc, false, &routing), &routing.plan, plan);
}

MK_API mk_status mk_route(mk_context *context, const mk_route_desc *desc, void *workspace, size_t workspace_bytes,
                          mk_stream stream) {
  mki_routing routing;
  const mk_route_desc *d = &routing.desc;
  bool pushed = false;
  MKI_REQUIRE(context, "context is NULL");
  MKI_TRY(mki_route_prepare(&context->device, desc, false, &routing));
  if (mki_falls_short(&routing.plan, workspace, workspace_bytes))
    MKI_TRY(mki_route_prepare(&context->device, desc, true, &routing));
  MKI_TRY(mki_route_check_data(d));
  MKI_TRY(mki_check_workspace(&routing.plan, workspace, workspace_bytes));
  MKI_TRY(mki_enter(context, &pushed));
  return mki_leave(context, pushed, mki_route_run(context, &routing, workspace, stream));
}

#define MKI_INDEXER_MOST_HEADS 64
#define MKI_INDEXER_MOST_COLUMNS 128

typedef struct mki_indexer {
  mk_indexer_desc desc;
  int32_t query_axes;         /* 1 for [T], and 2 for [B, S] */
  int64_t sequences, queries; /* 1 and T, or B and S */
  int64_t heads, columns;     /* H and D */
  int64_t pages, page_size, keys;
} mki_indexer;

MK_API mk_indexer_desc mk_indexer_desc_init(void) {
  mk_indexer_desc desc;
  memset(&desc, 0, sizeof desc);
  desc.size = sizeof desc;
  return desc;
}

/* An optional tensor that starts with the queries' axes, and has `more` others. */
static inline mk_status mki_indexer_check_for_queries(const mki_indexer *x, const char *name, const mk_tensor *tensor,
                                                      mk_dtype dtype, int32_t more) {
  MKI_TRY(mki_check_optional(name, tensor, MKI_DTYPE(dtype), x->query_axes + more, x->query_axes + more));
  for (int32_t axis = 0; mki_present(tensor) && axis < x->query_axes; axis++)
    MKI_TRY(mki_check_size(name, tensor, axis, x->desc.q.shape[axis], "to match q"));
  return MK_OK;
}

static inline mk_status mki_indexer_check_queries(mki_indexer *x) {
  const mk_indexer_desc *d = &x->desc;
  MKI_TRY(mki_check_tensor("q", &d->q, MKI_HALVES | MKI_DTYPE(MK_E4M3), 3, 4));
  x->query_axes = d->q.rank - 2;
  x->sequences = x->query_axes == 2 ? d->q.shape[0] : 1;
  x->queries = d->q.shape[x->query_axes - 1];
  x->heads = d->q.shape[x->query_axes];
  x->columns = d->q.shape[x->query_axes + 1];
  MKI_SUPPORT(x->sequences * x->queries <= MK_MAX_ROWS, "q has %lld queries; it may have at most 2^28",
              (long long)(x->sequences * x->queries));
  MKI_SUPPORT(x->heads > 0 && x->heads <= MKI_INDEXER_MOST_HEADS, "q has %lld heads; it must have from 1 to %d",
              (long long)x->heads, MKI_INDEXER_MOST_HEADS);
  MKI_SUPPORT(x->columns > 0 && x->columns <= MKI_INDEXER_MOST_COLUMNS &&
                  x->columns * (int64_t)mk_dtype_bytes(d->q.dtype) % MKI_DATA_ALIGNMENT == 0,
              "q's head dim is %lld; it must be a positive multiple of 16 bytes, and at most %d", (long long)x->columns,
              MKI_INDEXER_MOST_COLUMNS);
  MKI_TRY(mki_check_rows("q", &d->q));
  MKI_REQUIRE(!mki_absent(&d->weights), "weights is absent");
  MKI_TRY(mki_indexer_check_for_queries(x, "weights", &d->weights, MK_F32, 1));
  MKI_TRY(mki_check_size("weights", &d->weights, x->query_axes, x->heads, "the heads of q"));
  MKI_TRY(mki_indexer_check_for_queries(x, "start", &d->start, MK_I32, 0));
  return mki_indexer_check_for_queries(x, "end", &d->end, MK_I32, 0);
}

static inline mk_status mki_indexer_check_plain_keys(const mki_indexer *x) {
  const mk_indexer_desc *d = &x->desc;
  MKI_TRY(mki_check_tensor("k", &d->k, MKI_DTYPE(d->q.dtype), x->query_axes + 1, x->query_axes + 1));
  MKI_TRY(mki_check_size("k", &d->k, x->query_axes, x->columns, "the head dim of q"));
  const mk_tensor scales = mk_tensor_of(NULL, MK_F32, x->query_axes, d->k.shape, NULL);
  MKI_TRY(mki_check_like("k_scale", &d->k_scale, &scales));
  return mki_check_rows("k", &d->k);
}

static inline mk_status mki_indexer_check_keys_with_scales(const mki_indexer *x) {
  const mk_indexer_desc *d = &x->desc;
  MKI_TRY(mki_check_tensor("k", &d->k, MKI_DTYPE(MK_U8), 4, 4));
  MKI_REQUIRE(x->query_axes == 2, "k.dtype is u8, which needs q to be [B, S, H, D]");
  MKI_SUPPORT(d->q.dtype == MK_E4M3, "k.dtype is u8, which needs q to be e4m3");
  MKI_REQUIRE(mki_absent(&d->k_scale), "k_scale is given, but a k of u8 holds its own scales");
  MKI_TRY(mki_check_size("k", &d->k, 2, 1, "as the indexer has one key head"));
  MKI_TRY(mki_check_size("k", &d->k, 3, x->columns + 4, "the head dim of q and 4 bytes for a scale"));
  MKI_TRY(mki_check_unit_stride("k", &d->k));
  MKI_SUPPORT(d->k.shape[1] <= 1 || d->k.stride[1] == d->k.shape[3], "k.stride[1] is %lld; a page must be contiguous",
              (long long)d->k.stride[1]);
  MKI_SUPPORT(mki_stride(&d->k, 0) % MKI_DATA_ALIGNMENT == 0, "k.stride[0] is %lld; it must be a multiple of 16 bytes",
              (long long)d->k.stride[0]);
  return MK_OK;
}

static inline mk_status mki_indexer_check_keys(mki_indexer *x) {
  const mk_indexer_desc *d = &x->desc;
  const bool is_paged = !mki_absent(&d->page_table);
  MKI_REQUIRE(!is_paged || x->query_axes == 2, "page_table is given, which needs q to be [B, S, H, D]");
  const bool holds_scales = d->k.dtype == MK_U8 || (d->k.rank == 4 && d->k.shape[3] == x->columns + 4);
  MKI_TRY(holds_scales ? mki_indexer_check_keys_with_scales(x) : mki_indexer_check_plain_keys(x));
  x->pages = x->query_axes == 2 ? d->k.shape[0] : 1;
  x->keys = x->page_size = d->k.shape[x->query_axes - 1];
  if (is_paged) {
    MKI_TRY(mki_check_tensor("page_table", &d->page_table, MKI_DTYPE(MK_I32), 2, 2));
    MKI_TRY(mki_check_size("page_table", &d->page_table, 0, x->sequences, "the sequences of q"));
    MKI_TRY(mki_check_unit_stride("page_table", &d->page_table));
    x->keys *= d->page_table.shape[1];
  } else if (x->query_axes == 2) {
    MKI_TRY(mki_check_size("k", &d->k, 0, x->sequences, "the sequences of q"));
  }
  MKI_SUPPORT(x->keys <= MK_MAX_ROWS, "k has room for %lld keys in a sequence; it may have at most 2^28",
              (long long)x->keys);
  MKI_SUPPORT(!d->physical || x->pages * x->page_size <= INT32_MAX,
              "physical is set, but k has %lld rows; it must have under 2^31", (long long)(x->pages * x->page_size));
  return MK_OK;
}

static inline mk_status mki_indexer_check_output(const mki_indexer *x, const char *name, const mk_tensor *tensor,
                                                 mk_dtype dtype) {
  MKI_TRY(mki_indexer_check_for_queries(x, name, tensor, dtype, 1));
  MKI_SUPPORT(tensor->shape[x->query_axes] <= MK_MAX_ROWS, "%s has %lld columns; it may have at most 2^28", name,
              (long long)tensor->shape[x->query_axes]);
  MKI_TRY(mki_check_unit_stride(name, tensor));
  return mki_check_writable(name, tensor);
}

static inline mk_status mki_indexer_validate(const mk_indexer_desc *desc, mki_indexer *x) {
  const mk_indexer_desc *d = &x->desc;
  MKI_TRY(mki_import("desc", desc, &x->desc, sizeof x->desc));
  MKI_CLEAR_ABSENT(mk_indexer_desc, &x->desc, q, indices);
  MKI_TRY(mki_check_reserved("desc", d->reserved, sizeof d->reserved));
  MKI_SUPPORT(d->family != MK_FAMILY_TCGEN05, "family is tcgen05, in which indexer has no kernel");
  MKI_TRY(mki_indexer_check_queries(x));
  MKI_TRY(mki_indexer_check_keys(x));
  MKI_TRY(mki_indexer_check_output(x, "scores", &d->scores, MK_F32));
  MKI_TRY(mki_indexer_check_output(x, "indices", &d->indices, MK_I32));
  MKI_REQUIRE(mki_present(&d->scores) || mki_present(&d->indices), "scores and indices are both absent");
  MKI_REQUIRE(d->slab_bytes >= 0, "slab_bytes is %lld; it must not be negative", (long long)d->slab_bytes);
  MKI_REQUIRE(mki_present(&d->indices) || !d->slab_bytes, "slab_bytes is given without indices");
  MKI_REQUIRE(mki_present(&d->indices) || !d->physical, "physical is set without indices");
  return MK_OK;
}

static inline mk_status mki_indexer_check_data(const mk_indexer_desc *d) {
  MKI_TRY(mki_check_data("q", &d->q, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("weights", &d->weights, 0));
  MKI_TRY(mki_check_data("k", &d->k, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("k_scale", &d->k_scale, 0));
  MKI_TRY(mki_check_data("page_table", &d->page_table, 0));
  MKI_TRY(mki_check_data("start", &d->start, 0));
  MKI_TRY(mki_check_data("end", &d->end, 0));
  MKI_TRY(mki_check_data("scores", &d->scores, 0));
  return mki_check_data("indices", &d->indices, 0);
}

/* Of a tensor whose first axes are the queries', or the keys'. */
static inline mk_view mki_indexer_view(const mki_indexer *x, const mk_tensor *tensor) {
  mk_view view = {(char *)tensor->data, 0, 0, 0};
  if (!mki_present(tensor)) return view;
  view.batch_stride = x->query_axes == 2 ? mki_stride(tensor, 0) : 0;
  view.row_stride = mki_stride(tensor, x->query_axes - 1);
  view.head_stride = tensor->rank > x->query_axes ? mki_stride(tensor, x->query_axes) : 0;
  return view;
}

/* Host copies; NULL where absent. */
typedef struct mki_indexer_lists {
  int32_t *start, *end, *page_table;
} mki_indexer_lists;

/* Checks a query's entry of start or end. `value` keeps its default if there is none. */
static inline mk_status mki_indexer_check_bound(const mki_indexer *x, const char *name, const mk_tensor *tensor,
                                                const int32_t *host, int64_t sequence, int64_t query, int64_t *value) {
  const mk_view view = mki_indexer_view(x, tensor);
  char place[48];
  if (host) *value = host[(sequence * view.batch_stride + query * view.row_stride) / (int64_t)sizeof *host];
  if (*value >= 0 && *value <= x->keys) return MK_OK;
  const int used = x->query_axes == 2 ? snprintf(place, sizeof place, "[%d]", (int)sequence) : 0;
  (void)snprintf(place + used, sizeof place - (size_t)used, "[%d]", (int)query);
  return MKI_FAIL(MK_ERROR_INVALID, "%s%s is %lld; it must be from 0 to %lld", name, place, (long long)*value,
                  (long long)x->keys);
}

static inline mk_status mki_indexer_check_query(const mki_indexer *x, const mki_indexer_lists *host, int64_t sequence,
                                                int64_t query) {
  const mk_indexer_desc *d = &x->desc;
  int64_t start = 0, end = x->keys;
  MKI_TRY(mki_indexer_check_bound(x, "start", &d->start, host->start, sequence, query, &start));
  MKI_TRY(mki_indexer_check_bound(x, "end", &d->end, host->end, sequence, query, &end));
  if (!host->page_table || start >= end) return MK_OK;
  const int32_t *pages = host->page_table + sequence * mki_stride(&d->page_table, 0) / (int64_t)sizeof *pages;
  for (int64_t column = start / x->page_size; column * x->page_size < end; column++)
    MKI_REQUIRE(pages[column] >= 0 && pages[column] < x->pages, "page_table[%lld][%lld] is %d; k has %lld pages",
                (long long)sequence, (long long)column, pages[column], (long long)x->pages);
  return MK_OK;
}

static inline mk_status mki_indexer_read_and_check(const mk_context *context, const mki_indexer *x, mk_stream stream,
                                                   mki_indexer_lists *host) {
  MKI_TRY(mki_read_back(context, &x->desc.start, stream, &host->start));
  MKI_TRY(mki_read_back(context, &x->desc.end, stream, &host->end));
  MKI_TRY(mki_read_back(context, &x->desc.page_table, stream, &host->page_table));
  for (int64_t each = 0; each < x->sequences * x->queries; each++)
    MKI_TRY(mki_indexer_check_query(x, host, each / x->queries, each % x->queries));
  return MK_OK;
}

MK_API mk_status mk_indexer_check(mk_context *context, const mk_indexer_desc *desc, mk_stream stream) {
  mki_indexer indexer;
  mki_indexer_lists host = {NULL, NULL, NULL};
  bool pushed = false;
  MKI_REQUIRE(context, "context is NULL");
  MKI_TRY(mki_indexer_validate(desc, &indexer));
  MKI_TRY(mki_indexer_check_data(&indexer.desc));
  MKI_TRY(mki_enter(context, &pushed));
  const mk_status status = mki_indexer_read_and_check(context, &indexer, stream, &host);
  free(host.start);
  free(host.end);
  free(host.page_table);
  return mki_leave(context, pushed, status);
}

MK_API mk_status mk_indexer_plan(const mk_device *device, const mk_indexer_desc *desc, mk_plan *plan) {
  (void)device, (void)desc, (void)plan;
  return mki_refuse_absent("indexer", "dtype", device, plan);
}

MK_API mk_status mk_indexer(mk_context *context, const mk_indexer_desc *desc, void *workspace, size_t workspace_bytes,
                            mk_stream stream) {
  (void)context, (void)desc, (void)workspace, (void)workspace_bytes, (void)stream;
  return mki_refuse_absent("indexer", "dtype", mk_device_of(context), NULL);
}

/* The activations of templates/moe/activations/, in the order that kernels' traits number them. */

typedef struct mki_activation {
  const char *name;
  bool gated, takes_limit;
  float alpha; /* the default; 0 if it takes none */
} mki_activation;

static inline const mki_activation *mki_activation_at(int32_t index) {
  static const mki_activation all[] = {
      {"capped_swiglu", true, true, 0.0f},
      {"clamped_swiglu", true, true, 0.0f},
      {"geglu", true, false, 0.0f},
      {"oss_swiglu", true, true, 1.702f},
      {"relu2", false, false, 0.0f},
      {"swiglu", true, false, 0.0f},
  };
  return &all[index];
}

static inline mk_status mki_find_activation(const char *name, int32_t *index) {
  for (*index = 0; *index < 6; ++*index)
    if (strcmp(mki_activation_at(*index)->name, name ? name : "swiglu") == 0) return MK_OK;
  return MKI_FAIL(MK_ERROR_UNSUPPORTED, "activation is \"%.100s\"; it must be one of %s", name,
                  "capped_swiglu, clamped_swiglu, geglu, oss_swiglu, relu2, swiglu");
}

/* What a format adds to a layer's descriptor. It is checked and taken out first, which leaves a plain layer. */

typedef struct mki_moe_quantized {
  const mki_format *format;
  mk_tensor w_up, w_down; /* as they were given */
} mki_moe_quantized;

static inline mk_status mki_moe_check_blocks(const char *name, const mk_tensor *w, const char *scale_name,
                                             const mk_tensor *scales) {
  MKI_TRY(mki_check_tensor(name, w, MKI_DTYPE(MK_E4M3), 3, 3));
  MKI_TRY(mki_check_rows(name, w));
  return mki_check_block_scales(scale_name, scales, w);
}

static inline mk_status mki_moe_check_block_scaled(const mk_moe_desc *d) {
  MKI_SUPPORT(d->x.dtype == MK_BF16, "x.dtype is %s; format fp8_block takes bf16", mk_dtype_name(d->x.dtype));
  MKI_TRY(mki_moe_check_blocks("w_up", &d->w_up, "up_scale", &d->up_scale));
  MKI_TRY(mki_moe_check_blocks("w_down", &d->w_down, "down_scale", &d->down_scale));
  MKI_SUPPORT(d->x.shape[1] % 16 == 0 && d->w_down.shape[2] % MK_SCALE_BLOCK == 0,
              "D and I are %lld and %lld; format fp8_block needs multiples of 16 and of 128", (long long)d->x.shape[1],
              (long long)d->w_down.shape[2]);
  return MK_OK;
}

/* An up projection that follows its gate must start a strip. */
static inline mk_status mki_moe_check_packed(const mk_moe_desc *d, const mki_format *format, bool gated,
                                             int64_t *units) {
  MKI_TRY(mki_check_packed("w_up", &d->w_up, format, d->x.shape[1]));
  *units = d->w_up.shape[1] / (gated ? 2 : 1);
  MKI_SUPPORT(!gated || d->interleaved || *units % MK_STRIP_COLUMNS == 0,
              "I is %lld; unless w_up is interleaved, format %s needs a multiple of 64", (long long)*units,
              format->name);
  return mki_check_packed("w_down", &d->w_down, format, *units);
}

/* The weights give way to ones with their meaning's shape, in x's dtype. */
static inline mk_status mki_moe_take_format(mk_moe_desc *d, bool gated, mki_moe_quantized *q) {
  const bool has_blocks = d->format == MK_FORMAT_FP8_BLOCK;
  MKI_TRY(mki_find_format(d->format, &q->format));
  MKI_REQUIRE(has_blocks || (mki_absent(&d->up_scale) && mki_absent(&d->down_scale) && !d->power_of_two),
              "up_scale, down_scale and power_of_two go with format fp8_block, not %s", q->format->name);
  q->w_up = d->w_up;
  q->w_down = d->w_down;
  if (d->format == MK_FORMAT_PLAIN) return MK_OK;
  MKI_SUPPORT(mki_absent(&d->pre_activations), "pre_activations is for backward, which format %s lacks",
              q->format->name);
  MKI_TRY(mki_check_tensor("x", &d->x, MKI_HALVES, 2, 2));
  int64_t units = d->w_down.shape[2];
  MKI_TRY(has_blocks ? mki_moe_check_block_scaled(d) : mki_moe_check_packed(d, q->format, gated, &units));
  const int64_t width = has_blocks ? d->w_up.shape[2] : d->x.shape[1];
  d->w_up = mk_tensor3(d->w_up.data, d->x.dtype, d->w_up.shape[0], d->w_up.shape[1], width);
  d->w_down = mk_tensor3(d->w_down.data, d->x.dtype, d->w_down.shape[0], d->w_down.shape[1], units);
  return MK_OK;
}

/* Validating the descriptor of a layer of experts. */

typedef struct mki_moe {
  mk_moe_desc desc;
  mki_moe_quantized quantized;
  int32_t activation;
  int64_t tokens, width, groups, units; /* T, D, G and I */
  int64_t rows, columns;                /* T * C and N */
} mki_moe;

MK_API mk_moe_desc mk_moe_desc_init(void) {
  mk_moe_desc desc;
  memset(&desc, 0, sizeof desc);
  desc.size = sizeof desc;
  return desc;
}

static inline mk_status mki_moe_check_activation(mki_moe *m) {
  const mk_moe_desc *d = &m->desc;
  MKI_TRY(mki_find_activation(d->activation, &m->activation));
  const mki_activation *a = mki_activation_at(m->activation);
  MKI_REQUIRE(!a->takes_limit || d->limit > 0, "limit is %g; for %s it must be positive", (double)d->limit, a->name);
  MKI_REQUIRE(a->takes_limit || d->limit == 0, "limit is %g, but %s does not clamp", (double)d->limit, a->name);
  MKI_REQUIRE(a->alpha != 0 || d->alpha == 0, "alpha is %g, but %s takes none", (double)d->alpha, a->name);
  MKI_REQUIRE(isfinite(d->alpha), "alpha is %g; it must be finite", (double)d->alpha);
  MKI_REQUIRE(a->gated || !d->interleaved, "interleaved is set, but %s has no gate", a->name);
  return MK_OK;
}

static inline mk_status mki_moe_find_sizes(mki_moe *m) {
  const mk_moe_desc *d = &m->desc;
  MKI_TRY(mki_check_tensor("x", &d->x, MKI_HALVES, 2, 2));
  MKI_TRY(mki_check_tensor("experts", &d->experts, MKI_DTYPE(MK_I32), 2, 2));
  MKI_TRY(mki_check_tensor("weights", &d->weights, MKI_DTYPE(MK_F32), 2, 2));
  MKI_TRY(mki_check_tensor("w_up", &d->w_up, MKI_DTYPE(d->x.dtype), 3, 3));
  MKI_TRY(mki_check_tensor("w_down", &d->w_down, MKI_DTYPE(d->x.dtype), 3, 3));
  m->tokens = d->x.shape[0];
  m->width = d->x.shape[1];
  m->groups = d->w_down.shape[0];
  m->units = d->w_down.shape[2];
  m->rows = m->tokens * d->experts.shape[1];
  m->columns = m->units * (mki_activation_at(m->activation)->gated ? 2 : 1);
  MKI_TRY(mki_check_size("experts", &d->experts, 0, m->tokens, "the rows of x"));
  MKI_TRY(mki_check_size("w_down", &d->w_down, 1, m->width, "the width of x"));
  MKI_TRY(mki_check_size("w_up", &d->w_up, 0, m->groups, "the experts in w_down"));
  MKI_TRY(mki_check_size("w_up", &d->w_up, 1, m->columns, "I, or twice that if the activation has a gate"));
  MKI_TRY(mki_check_size("w_up", &d->w_up, 2, m->width, "the width of x"));
  MKI_REQUIRE(m->groups > 0, "w_down.shape[0] is 0; there must be an expert");
  MKI_SUPPORT(m->width > 0 && m->width % 8 == 0 && m->units > 0 && m->units % 8 == 0,
              "D and I are %lld and %lld; each must be a positive multiple of 8", (long long)m->width,
              (long long)m->units);
  MKI_SUPPORT(m->rows <= MKI_MAX_GEMM_SIZE && (double)m->rows * (double)(m->width + m->columns) < 0x1p40 &&
                  (double)m->tokens * (double)m->width < 0x1p40,
              "x and experts make %lld rows; there may be at most 2^30, of 2^40 elements in all", (long long)m->rows);
  return MK_OK;
}

/* A matrix for each expert, whose rows or whose columns are made of aligned chunks. */
static inline mk_status mki_moe_check_matrices(const char *name, const mk_tensor *w) {
  if (!mki_present(w)) return MK_OK;
  const int32_t outer = w->stride[2] == 1 ? 1 : 2;
  MKI_SUPPORT(w->stride[3 - outer] == 1, "%s.stride[1] and %s.stride[2] are %lld and %lld; one of them must be 1", name,
              name, (long long)w->stride[1], (long long)w->stride[2]);
  for (int32_t axis = 0; axis <= outer; axis += outer)
    MKI_SUPPORT(mki_stride(w, axis) % MKI_DATA_ALIGNMENT == 0,
                "%s.stride[%d] is %lld; it must be a multiple of 16 bytes", name, axis, (long long)w->stride[axis]);
  return MK_OK;
}

/* An optional matrix in x's dtype. */
static inline mk_status mki_moe_check_matrix(const mki_moe *m, const char *name, const mk_tensor *tensor, int64_t rows,
                                             int64_t columns) {
  const mk_tensor expected = mk_tensor2(NULL, m->desc.x.dtype, rows, columns);
  MKI_TRY(mki_check_like(name, tensor, &expected));
  return mki_check_rows(name, tensor);
}

static inline mk_status mki_moe_check_output(const mki_moe *m, const char *name, const mk_tensor *tensor, int64_t rows,
                                             int64_t columns) {
  MKI_TRY(mki_moe_check_matrix(m, name, tensor, rows, columns));
  return mki_check_writable(name, tensor);
}

static inline mk_status mki_moe_validate(const char *name, const mk_moe_desc *desc, mki_moe *m) {
  const mk_moe_desc *d = &m->desc;
  MKI_TRY(mki_import(name, desc, &m->desc, sizeof m->desc));
  MKI_CLEAR_ABSENT(mk_moe_desc, &m->desc, x, pre_activations);
  MKI_TRY(mki_check_reserved(name, d->reserved, sizeof d->reserved));
  MKI_REQUIRE(d->first_expert >= 0, "first_expert is %d; it must not be negative", d->first_expert);
  MKI_TRY(mki_moe_check_activation(m));
  MKI_TRY(mki_moe_take_format(&m->desc, mki_activation_at(m->activation)->gated, &m->quantized));
  MKI_TRY(mki_moe_find_sizes(m));
  MKI_TRY(mki_route_check_choices(&d->experts, &d->weights));
  MKI_TRY(mki_check_rows("x", &d->x));
  MKI_TRY(mki_moe_check_matrices("w_up", &d->w_up));
  MKI_TRY(mki_moe_check_matrices("w_down", &d->w_down));
  MKI_TRY(mki_moe_check_matrix(m, "up_bias", &d->up_bias, m->groups, m->columns));
  MKI_TRY(mki_moe_check_matrix(m, "down_bias", &d->down_bias, m->groups, m->width));
  MKI_TRY(mki_moe_check_output(m, "y", &d->y, m->tokens, m->width));
  return mki_moe_check_output(m, "pre_activations", &d->pre_activations, m->rows, m->columns);
}

/* Of all but y, which backward does not read. */
static inline mk_status mki_moe_check_data(const mk_moe_desc *d) {
  MKI_TRY(mki_check_data("x", &d->x, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("experts", &d->experts, 0));
  MKI_TRY(mki_check_data("weights", &d->weights, 0));
  MKI_TRY(mki_check_data("w_up", &d->w_up, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("w_down", &d->w_down, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("up_scale", &d->up_scale, 0));
  MKI_TRY(mki_check_data("down_scale", &d->down_scale, 0));
  MKI_TRY(mki_check_data("up_bias", &d->up_bias, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("down_bias", &d->down_bias, MKI_DATA_ALIGNMENT));
  return mki_check_data("pre_activations", &d->pre_activations, MKI_DATA_ALIGNMENT);
}

/* The steps that a layer and its backward share: the sort, the fused product, plain products and the helper kernels. */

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

/* A layer for a token or a few, in two launches: with so few choices, sorting them would share no weights. */

static inline bool mki_moe_is_thin(const mki_moe_pass *pass) {
  return ((const mki_moe_traits *)pass->fused.row->traits)->tile_m == 1;
}

static inline mk_status mki_moe_run_thin(mk_context *context, const mki_moe_pass *pass, const mki_row *down_row,
                                         mk_stream stream) {
  const mki_moe *m = &pass->moe;
  const mk_moe_desc *d = &m->desc;
  const mki_gemm_launch *fused = &pass->fused;
  const mk_moe_choices choices = {(const int32_t *)d->experts.data, (int32_t)d->experts.shape[1], d->first_expert,
                                  (int32_t)m->groups};
  mk_moe_thin_up_params up = {fused->gemm.problem, pass->epilogue, choices, fused->schedule.column_tiles};
  mk_moe_thin_down_params down = {
      pass->epilogue.activations,
      mki_matrices_of(&d->w_down),
      mki_matrices_of(&d->down_bias),
      mki_matrices_of(&d->y),
      choices,
      (const float *)d->weights.data,
      (int32_t)m->width,
      (int32_t)m->units,
      (int32_t)mki_ceil_div(m->width, ((const mki_moe_traits *)fused->row->traits)->tile_n)};
  if (m->rows) MKI_TRY(mki_launch(context, fused->row, &up, m->rows * up.column_tiles, 1, stream));
  return m->tokens ? mki_launch(context, down_row, &down, m->tokens * down.column_tiles, 1, stream) : MK_OK;
}

/* Planning and launching a layer of experts. */

typedef struct mki_moe_launch {
  mki_moe_pass pass;
  mki_gemm_launch down;
  const mki_row *thin_down;
  mki_quantizing x_codes, activation_codes; /* with no blocks where there is nothing to do */
} mki_moe_launch;

/* Gives a product block-scaled codes for its x, in the workspace. Rows that are not gathered want M contiguous. */
static inline mk_quantize_desc mki_moe_use_codes(mki_moe_pass *pass, mk_grouped_gemm_desc *product) {
  const int64_t rows = product->x.shape[0], columns = product->x.shape[1];
  const int64_t blocks = mki_ceil_div(columns, MK_SCALE_BLOCK);
  const bool gathers = mki_present(&product->x_rows);
  mk_quantize_desc d = mk_quantize_desc_init();
  d.power_of_two = pass->moe.desc.power_of_two;
  d.x = product->x;
  d.codes = mk_tensor2(mki_moe_reserve(pass, rows * columns), MK_E4M3, rows, columns);
  d.scales = mk_tensor2_strided(mki_moe_reserve(pass, rows * blocks * 4), MK_F32, rows, blocks, gathers ? blocks : 1,
                                gathers ? 1 : rows);
  product->x = d.codes;
  product->x_scale = d.scales;
  return d;
}

static inline mk_status mki_moe_plan_codes(mki_moe_pass *pass, const mk_quantize_desc *d, mki_quantizing *q) {
  return mki_moe_adopt(pass, mki_quantize_prepare(&pass->device, d, q), &q->plan);
}

/* The activations are quantised by the fused product if its tiles are wide enough, and otherwise by a kernel. */
static inline mk_status mki_moe_plan_block_scales(mki_moe_launch *l, const mk_quantize_desc *x_codes,
                                                  mk_grouped_gemm_desc *down) {
  mki_moe_pass *pass = &l->pass;
  const mk_quantize_desc codes = mki_moe_use_codes(pass, down);
  MKI_TRY(mki_moe_plan_codes(pass, x_codes, &l->x_codes));
  if (!((const mki_moe_traits *)pass->fused.row->traits)->requantizes)
    return mki_moe_plan_codes(pass, &codes, &l->activation_codes);
  pass->epilogue.activations = mki_matrices_of(&codes.codes);
  pass->epilogue.scales = (float *)codes.scales.data;
  pass->epilogue.scale_stride = codes.scales.stride[1];
  pass->epilogue.power_of_two = codes.power_of_two;
  return MK_OK;
}

static inline mk_status mki_moe_prepare(const mk_device *device, const mk_moe_desc *desc, void *workspace,
                                        mki_moe_launch *l) {
  mki_moe_pass *pass = &l->pass;
  const mki_moe *m = &pass->moe;
  const mk_moe_desc *d = &m->desc;
  const mk_tensor absent = mk_tensor_of(NULL, MK_NONE, 0, NULL, NULL);
  pass->plan = mk_plan_init();
  MKI_TRY(mki_moe_validate("desc", desc, &pass->moe));
  MKI_TRY(mki_moe_begin(pass, device, "moe", d->family, workspace));
  pass->plan.outputs[pass->plan.output_count++] = mk_tensor2(NULL, d->x.dtype, m->tokens, m->width);
  pass->plan.outputs[pass->plan.output_count++] = mk_tensor2(NULL, d->x.dtype, m->rows, m->columns);
  const mk_tensor activations = mki_moe_matrix(pass, m->units), outputs = mki_moe_matrix(pass, m->width);

  mk_grouped_gemm_desc up = mki_moe_product(pass, MK_GEMM_FORWARD, d->x, m->quantized.w_up, absent);
  up.x_rows = pass->sort.desc.tokens;
  up.w_scale = d->up_scale;
  const bool has_blocks = d->format == MK_FORMAT_FP8_BLOCK;
  const mk_quantize_desc x_codes = has_blocks ? mki_moe_use_codes(pass, &up) : mk_quantize_desc_init();
  MKI_TRY(mki_moe_plan_fused(pass, &up, d->kernel));
  pass->fused.gemm.problem.up_column = m->columns > m->units && !d->interleaved ? (int32_t)m->units : 0;
  pass->epilogue.activations = mki_matrices_of(&activations);
  pass->epilogue.bias = mki_matrices_of(&d->up_bias);
  if (mki_moe_is_thin(pass)) return mki_moe_find_helper(pass, "moe_thin_down", &l->thin_down);

  mk_grouped_gemm_desc down = mki_moe_product(pass, MK_GEMM_FORWARD, activations, m->quantized.w_down, outputs);
  down.bias = d->down_bias;
  down.w_scale = d->down_scale;
  l->x_codes.blocks = l->activation_codes.blocks = 0;
  if (has_blocks) MKI_TRY(mki_moe_plan_block_scales(l, &x_codes, &down));
  MKI_TRY(mki_moe_plan_product(pass, &down, &l->down));
  MKI_TRY(mki_moe_find_helper(pass, "moe_combine", &pass->combine));
  return mki_moe_plan_sort(pass);
}

static inline mk_status mki_moe_run(mk_context *context, mki_moe_launch *l, mk_stream stream) {
  const mk_moe_desc *d = &l->pass.moe.desc;
  if (mki_moe_is_thin(&l->pass)) return mki_moe_run_thin(context, &l->pass, l->thin_down, stream);
  MKI_TRY(mki_quantize_run(context, &l->x_codes, stream));
  MKI_TRY(mki_moe_run_fused(context, &l->pass, stream));
  MKI_TRY(mki_quantize_run(context, &l->activation_codes, stream));
  MKI_TRY(mki_gemm_run(context, &l->down, stream));
  return mki_moe_combine(context, &l->pass, &l->down.gemm.out, d->weights.data, &d->y, stream);
}

MK_API mk_status mk_moe_plan(const mk_device *device, const mk_moe_desc *desc, mk_plan *plan) {
  mki_moe_launch launch;
  return mki_export_plan(mki_moe_prepare(device, desc, NULL, &launch), &launch.pass.plan, plan);
}

MK_API mk_status mk_moe(mk_context *context, const mk_moe_desc *desc, void *workspace, size_t workspace_bytes,
                        mk_stream stream) {
  mki_moe_launch launch;
  const mk_moe_desc *d = &launch.pass.moe.desc;
  bool pushed = false;
  MKI_REQUIRE(context, "context is NULL");
  MKI_TRY(mki_moe_prepare(&context->device, desc, workspace, &launch));
  MKI_REQUIRE(mki_present(&d->y), "y is absent; only a plan can do without it");
  MKI_TRY(mki_moe_check_data(d));
  MKI_TRY(mki_check_data("y", &d->y, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_workspace(&launch.pass.plan, workspace, workspace_bytes));
  MKI_TRY(mki_enter(context, &pushed));
  return mki_leave(context, pushed, mki_moe_run(context, &launch, stream));
}

/* Validating the descriptor of a layer's backward pass. */

MK_API mk_moe_backward_desc mk_moe_backward_desc_init(void) {
  mk_moe_backward_desc desc;
  memset(&desc, 0, sizeof desc);
  desc.size = sizeof desc;
  return desc;
}

static inline mk_status mki_moe_check_dw(const char *name, const mk_tensor *dw, const mk_tensor *w) {
  MKI_TRY(mki_check_like(name, dw, w));
  MKI_TRY(mki_moe_check_matrices(name, dw));
  return mki_check_writable(name, dw);
}

static inline mk_status mki_moe_backward_validate(const mk_moe_backward_desc *desc, mk_moe_backward_desc *d,
                                                  mki_moe *m) {
  const mk_moe_desc *f = &m->desc;
  MKI_TRY(mki_import("desc", desc, d, sizeof *d));
  MKI_CLEAR_ABSENT(mk_moe_backward_desc, d, dy, ddown_bias);
  MKI_TRY(mki_moe_validate("forward", d->forward, m));
  MKI_SUPPORT(f->format == MK_FORMAT_PLAIN, "format is %s, which has no backward", m->quantized.format->name);
  MKI_REQUIRE(!mki_absent(&d->dy), "dy is absent");
  MKI_TRY(mki_moe_check_matrix(m, "dy", &d->dy, m->tokens, m->width));
  MKI_TRY(mki_moe_check_output(m, "dx", &d->dx, m->tokens, m->width));
  MKI_TRY(mki_check_like("dweights", &d->dweights, &f->weights));
  MKI_TRY(mki_check_contiguous_matrix("dweights", &d->dweights));
  MKI_TRY(mki_moe_check_dw("dw_up", &d->dw_up, &f->w_up));
  MKI_TRY(mki_moe_check_dw("dw_down", &d->dw_down, &f->w_down));
  MKI_REQUIRE(mki_present(&f->up_bias) || mki_absent(&d->dup_bias), "dup_bias is asked for without up_bias");
  MKI_REQUIRE(mki_present(&f->down_bias) || mki_absent(&d->ddown_bias), "ddown_bias is asked for without down_bias");
  MKI_TRY(mki_moe_check_output(m, "dup_bias", &d->dup_bias, m->groups, m->columns));
  return mki_moe_check_output(m, "ddown_bias", &d->ddown_bias, m->groups, m->width);
}

static inline mk_status mki_moe_backward_check_data(const mk_moe_backward_desc *d, const mk_moe_desc *forward) {
  MKI_REQUIRE(mki_present(&forward->pre_activations), "pre_activations is absent; only a plan can do without it");
  MKI_TRY(mki_moe_check_data(forward));
  MKI_TRY(mki_check_data("dy", &d->dy, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("dx", &d->dx, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("dweights", &d->dweights, 0));
  MKI_TRY(mki_check_data("dw_up", &d->dw_up, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("dw_down", &d->dw_down, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("dup_bias", &d->dup_bias, MKI_DATA_ALIGNMENT));
  return mki_check_data("ddown_bias", &d->ddown_bias, MKI_DATA_ALIGNMENT);
}

/* Planning and launching a layer's backward pass. */

/* dx is found for a slab of its columns at a time, so that the rows which are summed into it can take the workspace
 * that the activations had. A very narrow expert would need too many slabs for that. */
#define MKI_MOE_MOST_SLABS 4

typedef mki_moe_traits mki_moe_backward_traits;
typedef mki_moe_combine_traits mki_moe_dweights_traits;
typedef mki_moe_combine_traits mki_moe_dbias_traits;

typedef struct mki_moe_backward_launch {
  mk_moe_backward_desc desc;
  mki_moe_pass pass;
  mk_tensor dpre_activations;
  mki_gemm_launch dw_down, dw_up, dx[MKI_MOE_MOST_SLABS];
  int64_t slab_columns;
  const mki_row *dweights, *dbias;
} mki_moe_backward_launch;

/* Some entries of a tensor's last axis. */
static inline mk_tensor mki_moe_slab(mk_tensor tensor, int64_t first, int64_t columns) {
  if (tensor.data) tensor.data = (char *)tensor.data + first * mki_stride(&tensor, tensor.rank - 1);
  tensor.shape[tensor.rank - 1] = columns;
  return tensor;
}

static inline mk_status mki_moe_plan_plain_products(mki_moe_backward_launch *l, mk_tensor activations) {
  mki_moe_pass *pass = &l->pass;
  const mki_moe *m = &pass->moe;
  mk_grouped_gemm_desc d = mki_moe_product(pass, MK_GEMM_DW, activations, l->desc.dw_down, l->desc.dy);
  d.y_rows = pass->sort.desc.tokens;
  MKI_TRY(mki_moe_plan_product(pass, &d, &l->dw_down));
  d = mki_moe_product(pass, MK_GEMM_DW, m->desc.x, l->desc.dw_up, l->dpre_activations);
  d.x_rows = pass->sort.desc.tokens;
  MKI_TRY(mki_moe_plan_product(pass, &d, &l->dw_up));
  for (int64_t slab = 0, first = 0; first < m->width; slab++, first += l->slab_columns) {
    const int64_t columns = mki_min(l->slab_columns, m->width - first);
    const mk_tensor rows = mk_tensor2(activations.data, activations.dtype, m->rows, columns); /* dw_down is done */
    d = mki_moe_product(pass, MK_GEMM_DX, rows, mki_moe_slab(m->desc.w_up, first, columns), l->dpre_activations);
    MKI_TRY(mki_moe_plan_product(pass, &d, &l->dx[slab]));
  }
  return MK_OK;
}

static inline void mki_moe_list_gradients(const mki_moe *m, mk_plan *plan) {
  const mk_dtype dtype = m->desc.x.dtype;
  plan->outputs[plan->output_count++] = mk_tensor2(NULL, dtype, m->tokens, m->width);
  plan->outputs[plan->output_count++] = mk_tensor2(NULL, MK_F32, m->tokens, m->desc.experts.shape[1]);
  plan->outputs[plan->output_count++] = mk_tensor3(NULL, dtype, m->groups, m->columns, m->width);
  plan->outputs[plan->output_count++] = mk_tensor3(NULL, dtype, m->groups, m->width, m->units);
  plan->outputs[plan->output_count++] = mk_tensor2(NULL, dtype, m->groups, m->columns);
  plan->outputs[plan->output_count++] = mk_tensor2(NULL, dtype, m->groups, m->width);
}

static inline mk_status mki_moe_backward_prepare(const mk_device *device, const mk_moe_backward_desc *desc,
                                                 void *workspace, mki_moe_backward_launch *l) {
  enum { NARROWEST_TILE = 128, PAIR_COLUMNS = 256 };
  mki_moe_pass *pass = &l->pass;
  const mki_moe *m = &pass->moe;
  const mk_tensor absent = mk_tensor_of(NULL, MK_NONE, 0, NULL, NULL);
  pass->plan = mk_plan_init();
  MKI_TRY(mki_moe_backward_validate(desc, &l->desc, &pass->moe));
  MKI_TRY(mki_moe_begin(pass, device, "moe_backward", l->desc.family, workspace));
  mki_moe_list_gradients(m, &pass->plan);
  pass->sort.desc.weights = m->desc.weights;
  pass->sort.desc.token_weights = mki_moe_vector(pass, MK_F32);
  l->dpre_activations = mki_moe_matrix(pass, m->columns);
  const int64_t narrowest_slab = mki_round_up(mki_ceil_div(m->width, MKI_MOE_MOST_SLABS), PAIR_COLUMNS);
  l->slab_columns = mki_min(mki_max(m->units / PAIR_COLUMNS * PAIR_COLUMNS, narrowest_slab), m->width);
  const mk_tensor scratch = mki_moe_matrix(pass, mki_max(m->units, l->slab_columns));
  const mk_tensor activations = mk_tensor2(scratch.data, scratch.dtype, m->rows, m->units);

  mk_grouped_gemm_desc fused = mki_moe_product(pass, MK_GEMM_DX, absent, m->desc.w_down, l->desc.dy);
  fused.y_rows = pass->sort.desc.tokens;
  MKI_TRY(mki_moe_plan_fused(pass, &fused, l->desc.kernel));
  pass->epilogue.activations = mki_matrices_of(&activations);
  pass->epilogue.dpre_activations = mki_matrices_of(&l->dpre_activations);
  pass->epilogue.row_weights = (const float *)pass->sort.desc.token_weights.data;
  pass->epilogue.dots = (float *)mki_moe_reserve(pass, m->rows * mki_ceil_div(m->units, NARROWEST_TILE) * 4);
  pass->epilogue.dots_per_row = pass->fused.schedule.column_tiles;

  MKI_TRY(mki_moe_plan_plain_products(l, activations));
  MKI_TRY(mki_moe_find_helper(pass, "moe_combine", &pass->combine));
  MKI_TRY(mki_moe_find_helper(pass, "moe_dweights", &l->dweights));
  MKI_TRY(mki_moe_find_helper(pass, "moe_dbias", &l->dbias));
  return mki_moe_plan_sort(pass);
}

static inline mk_status mki_moe_run_dweights(mk_context *context, const mki_moe_backward_launch *l, mk_stream stream) {
  const mki_moe *m = &l->pass.moe;
  mk_moe_dweights_params params = {mki_matrices_of(&l->desc.dy),
                                   mki_matrices_of(&m->desc.down_bias),
                                   (const int32_t *)m->desc.experts.data,
                                   (const int32_t *)l->pass.choice_rows.data,
                                   l->pass.epilogue.dots,
                                   (float *)l->desc.dweights.data,
                                   (int32_t)m->rows,
                                   (int32_t)m->desc.experts.shape[1],
                                   m->desc.first_expert,
                                   (int32_t)m->width,
                                   l->pass.epilogue.dots_per_row};
  const int64_t blocks = mki_ceil_div(m->rows * MK_MOE_CHOICE_LANES, l->dweights->info.threads);
  return blocks ? mki_launch(context, l->dweights, &params, blocks, 1, stream) : MK_OK;
}

/* `in` has a row for each choice, or else for each token, which then counts by its choice's weight. */
static inline mk_status mki_moe_run_dbias(mk_context *context, const mki_moe_backward_launch *l, const mk_tensor *in,
                                          bool by_token, const mk_tensor *out, mk_stream stream) {
  const mk_route_desc *sort = &l->pass.sort.desc;
  mk_moe_dbias_params params = {mki_matrices_of(in),
                                mki_matrices_of(out),
                                (const int32_t *)sort->offsets.data,
                                by_token ? (const int32_t *)sort->tokens.data : NULL,
                                by_token ? (const float *)sort->token_weights.data : NULL,
                                (int32_t)in->shape[1],
                                (int32_t)mki_ceil_div(in->shape[1], MK_MOE_BIAS_COLUMNS)};
  return mki_launch(context, l->dbias, &params, l->pass.moe.groups * params.column_blocks, 1, stream);
}

static inline mk_status mki_moe_backward_run(mk_context *context, mki_moe_backward_launch *l, mk_stream stream) {
  const mk_moe_backward_desc *d = &l->desc;
  MKI_TRY(mki_moe_run_fused(context, &l->pass, stream));
  if (mki_present(&d->dweights)) MKI_TRY(mki_moe_run_dweights(context, l, stream));
  if (mki_present(&d->ddown_bias)) MKI_TRY(mki_moe_run_dbias(context, l, &d->dy, true, &d->ddown_bias, stream));
  if (mki_present(&d->dup_bias))
    MKI_TRY(mki_moe_run_dbias(context, l, &l->dpre_activations, false, &d->dup_bias, stream));
  if (mki_present(&d->dw_down)) MKI_TRY(mki_gemm_run(context, &l->dw_down, stream));
  if (mki_present(&d->dw_up)) MKI_TRY(mki_gemm_run(context, &l->dw_up, stream));
  for (int64_t slab = 0, first = 0; mki_present(&d->dx) && first < l->pass.moe.width; first += l->slab_columns) {
    const mki_gemm_launch *product = &l->dx[slab++];
    const mk_tensor dx = mki_moe_slab(d->dx, first, product->gemm.k);
    MKI_TRY(mki_gemm_run(context, product, stream));
    MKI_TRY(mki_moe_combine(context, &l->pass, &product->gemm.out, NULL, &dx, stream));
  }
  return MK_OK;
}

MK_API mk_status mk_moe_backward_plan(const mk_device *device, const mk_moe_backward_desc *desc, mk_plan *plan) {
  mki_moe_backward_launch launch;
  return mki_export_plan(mki_moe_backward_prepare(device, desc, NULL, &launch), &launch.pass.plan, plan);
}

MK_API mk_status mk_moe_backward(mk_context *context, const mk_moe_backward_desc *desc, void *workspace,
                                 size_t workspace_bytes, mk_stream stream) {
  mki_moe_backward_launch launch;
  bool pushed = false;
  MKI_REQUIRE(context, "context is NULL");
  MKI_TRY(mki_moe_backward_prepare(&context->device, desc, workspace, &launch));
  MKI_TRY(mki_moe_backward_check_data(&launch.desc, &launch.pass.moe.desc));
  MKI_TRY(mki_check_workspace(&launch.pass.plan, workspace, workspace_bytes));
  MKI_TRY(mki_enter(context, &pushed));
  return mki_leave(context, pushed, mki_moe_backward_run(context, &launch, stream));
}

/* Validating a thd descriptor. */

MK_API mk_thd_desc mk_thd_desc_init(void) {
  mk_thd_desc desc;
  memset(&desc, 0, sizeof desc);
  desc.size = sizeof desc;
  return desc;
}

typedef enum mki_thd_work { MKI_THD_COPY, MKI_THD_BLEND, MKI_THD_LSE, MKI_THD_INDEX } mki_thd_work;

/* Sets of the descriptor's fields. */
enum {
  MKI_THD_OUT = 1,
  MKI_THD_INPUT = 2,
  MKI_THD_ROWS = MKI_THD_OUT | MKI_THD_INPUT,
  MKI_THD_PRIOR = 4,
  MKI_THD_LSES = 8,
  MKI_THD_SEQLENS = 16,
  MKI_THD_RANKS = 32,
  MKI_THD_RANK = 64,
  MKI_THD_PART = 128,
  MKI_THD_UPDATES = 256
};

typedef struct mki_thd_rules {
  const char *name;
  mki_thd_work work;
  int32_t fields;
  mk_status (*check_shapes)(mk_thd_desc *d); /* also fills in the shapes of absent outputs */
} mki_thd_rules;

#define MKI_THD_ANY_DTYPE (MKI_REALS | MKI_DTYPE(MK_I32))

static inline int64_t mki_thd_batch(const mk_thd_desc *d) { return d->cu_seqlens.shape[0] - 1; }

/* The same, but for the size of one axis, counted from the end. */
static inline mk_tensor mki_thd_resized(const mk_tensor *tensor, int32_t from_end, int64_t size) {
  mk_tensor resized = *tensor;
  resized.shape[tensor->rank - from_end] = size;
  return mk_tensor_of(NULL, resized.dtype, resized.rank, resized.shape, NULL);
}

/* The tensor has the shape of `like` and one of these dtypes. */
static inline mk_status mki_thd_match(const char *name, const mk_tensor *tensor, const mk_tensor *like,
                                      uint32_t dtypes) {
  mk_tensor expected = *like;
  MKI_TRY(mki_check_tensor(name, tensor, dtypes, like->rank, like->rank));
  expected.dtype = tensor->dtype;
  return mki_check_like(name, tensor, &expected);
}

/* An absent output becomes `like`, with no data, which a plan accepts and a launch does not. */
static inline mk_status mki_thd_output(const char *name, mk_tensor *tensor, const mk_tensor *like, uint32_t dtypes) {
  if (mki_absent(tensor)) *tensor = mk_tensor_of(NULL, like->dtype, like->rank, like->shape, NULL);
  return mki_thd_match(name, tensor, like, dtypes);
}

/* Packed or padded, with room for this many tokens. */
static inline mk_status mki_thd_whole_lse(const char *name, const mk_tensor *lse, const mk_thd_desc *d,
                                          int64_t tokens) {
  MKI_TRY(mki_check_tensor(name, lse, MKI_DTYPE(MK_F32), 2, 3));
  if (lse->rank == 3) return mki_check_size(name, lse, 0, mki_thd_batch(d), "the number of sequences");
  return lse->shape[1] >= tokens ? MK_OK : mki_check_size(name, lse, 1, tokens, "the number of tokens, or more");
}

/* Laid out like `whole`, for the tokens of one of its `pieces`. */
static inline mk_status mki_thd_piece_lse(const char *name, const mk_tensor *lse, const mk_tensor *whole,
                                          int64_t pieces) {
  int64_t columns = mki_size_from_end(whole, 1) / pieces;
  if (whole->rank == 2) columns = mki_max(columns, lse->shape[1]);
  const mk_tensor like = mki_thd_resized(whole, 1, columns);
  return mki_thd_match(name, lse, &like, MKI_DTYPE(MK_F32));
}

static inline mk_status mki_thd_copy_shapes(mk_thd_desc *d) {
  MKI_TRY(mki_check_tensor("input", &d->input, MKI_THD_ANY_DTYPE, 3, 4));
  const int32_t tokens = mki_size_from_end(&d->input, 3);
  const mk_tensor like = mki_thd_resized(&d->input, 3, d->op == MK_THD_READ_HALF ? tokens / 2 : tokens);
  MKI_REQUIRE(d->op != MK_THD_READ_HALF || d->part != MK_THD_WHOLE, "part is MK_THD_WHOLE; it must name a half");
  MKI_REQUIRE(!d->ranks || tokens % (2 * d->ranks) == 0,
              "input has %d tokens; they must be a multiple of 2 * ranks, %d", tokens, 2 * d->ranks);
  if (d->op == MK_THD_COPY_VALID) return mki_thd_match("out", &d->out, &like, MKI_DTYPE(like.dtype));
  return mki_thd_output("out", &d->out, &like, MKI_DTYPE(like.dtype));
}

static inline mk_status mki_thd_correct_lse_shapes(mk_thd_desc *d) {
  MKI_TRY(mki_thd_whole_lse("lse", &d->lse, d, 0));
  return mki_thd_piece_lse("input_lse", &d->input_lse, &d->lse, 2);
}

static inline mk_status mki_thd_read_lse_shapes(mk_thd_desc *d) {
  MKI_TRY(mki_thd_whole_lse("input_lse", &d->input_lse, d, 0));
  if (mki_present(&d->lse)) return mki_thd_piece_lse("lse", &d->lse, &d->input_lse, 2);
  const mk_tensor like = mki_thd_resized(&d->input_lse, 1, mki_size_from_end(&d->input_lse, 1) / 2);
  return mki_thd_output("lse", &d->lse, &like, MKI_DTYPE(MK_F32));
}

static inline mk_status mki_thd_correct_out_shapes(mk_thd_desc *d) {
  const int64_t pieces = d->part == MK_THD_WHOLE ? 1 : 2;
  MKI_TRY(mki_check_tensor("out", &d->out, MKI_FLOATS, 3, 3));
  const mk_tensor like = mki_thd_resized(&d->out, 3, d->out.shape[0] / pieces);
  MKI_TRY(mki_thd_match("input", &d->input, &like, MKI_DTYPE(like.dtype)));
  MKI_TRY(mki_thd_whole_lse("lse", &d->lse, d, d->out.shape[0]));
  MKI_TRY(mki_check_size("lse", &d->lse, d->lse.rank - 2, d->out.shape[1], "the number of heads"));
  return mki_thd_piece_lse("input_lse", &d->input_lse, &d->lse, pieces);
}

static inline mk_status mki_thd_correct_grad_shapes(mk_thd_desc *d) {
  const int64_t pieces = d->first_half == MK_THD_KEEP || d->second_half == MK_THD_KEEP ? 2 : 1;
  MKI_REQUIRE(d->first_half || d->second_half, "first_half and second_half are both MK_THD_KEEP; they must differ");
  MKI_SUPPORT(d->first_half != d->second_half, "first_half and second_half are both %d; they must differ",
              (int)d->first_half);
  MKI_TRY(mki_check_tensor("out", &d->out, MKI_FLOATS, 3, 4));
  const mk_tensor like = mki_thd_resized(&d->out, 3, mki_size_from_end(&d->out, 3) / pieces);
  return mki_thd_match("input", &d->input, &like, MKI_DTYPE(like.dtype));
}

static inline mk_status mki_thd_partition_shapes(mk_thd_desc *d) {
  MKI_TRY(mki_check_tensor("out", &d->out, MKI_DTYPE(MK_I32), 1, 1));
  const long long rows = d->out.shape[0];
  MKI_REQUIRE(rows % 2 == 0, "out.shape[0] is %lld; it must be even, as a rank holds two equal chunks", rows);
  MKI_SUPPORT(rows * d->ranks <= INT32_MAX, "the batch has %lld tokens; it must have under 2^31", rows * d->ranks);
  return mki_check_unit_stride("out", &d->out);
}

/* The table that MK_THD_RING_SPANS writes and the schedule reads. */
static inline mk_status mki_check_spans(const char *name, const mk_tensor *spans, int32_t ranks, int64_t entries) {
  const mk_tensor like = mk_tensor4(NULL, MK_I32, ranks, 3, 2, entries);
  MKI_TRY(mki_thd_match(name, spans, &like, MKI_DTYPE(MK_I32)));
  for (int32_t axis = 0; axis < like.rank; axis++)
    MKI_SUPPORT(mki_stride(spans, axis) == mki_stride(&like, axis), "%s.stride[%d] is %lld; it must be contiguous",
                name, axis, (long long)spans->stride[axis]);
  return MK_OK;
}

static inline mk_status mki_thd_spans_shapes(mk_thd_desc *d) {
  const mk_tensor like = mk_tensor4(NULL, MK_I32, d->ranks, 3, 2, d->cu_seqlens.shape[0]);
  MKI_TRY(mki_thd_output("out", &d->out, &like, MKI_DTYPE(MK_I32)));
  return mki_check_spans("out", &d->out, d->ranks, d->cu_seqlens.shape[0]);
}

static inline mk_status mki_thd_accumulate_shapes(mk_thd_desc *d) {
  MKI_TRY(mki_check_tensor("input", &d->input, MKI_FLOATS, 3, 4));
  if (mki_present(&d->prior)) MKI_TRY(mki_thd_match("prior", &d->prior, &d->input, MKI_FLOATS));
  return mki_thd_output("out", &d->out, &d->input, MKI_FLOATS);
}

static inline mk_status mki_thd_fold_shapes(mk_thd_desc *d) {
  MKI_TRY(mki_thd_accumulate_shapes(d));
  const int32_t packed = d->input.rank == 3;
  const int64_t shape[] = {d->input.shape[0], mki_size_from_end(&d->input, 2), mki_size_from_end(&d->input, 3)};
  const mk_tensor like = mk_tensor_of(NULL, MK_F32, 3 - packed, shape + packed, NULL);
  MKI_REQUIRE(mki_present(&d->prior) == mki_present(&d->prior_lse), "prior and prior_lse must come together");
  MKI_TRY(mki_thd_match("input_lse", &d->input_lse, &like, MKI_DTYPE(MK_F32)));
  MKI_TRY(mki_check_like("prior_lse", &d->prior_lse, &like));
  return mki_thd_output("lse", &d->lse, &like, MKI_DTYPE(MK_F32));
}

static inline const mki_thd_rules *mki_thd_rules_of(mk_thd_op op) {
  static const mki_thd_rules rules[] = {
      {"READ_HALF", MKI_THD_COPY, MKI_THD_ROWS | MKI_THD_PART, mki_thd_copy_shapes},
      {"CORRECT_SECOND_HALF_LSE", MKI_THD_LSE, MKI_THD_LSES, mki_thd_correct_lse_shapes},
      {"READ_SECOND_HALF_LSE", MKI_THD_LSE, MKI_THD_LSES, mki_thd_read_lse_shapes},
      {"CORRECT_OUT", MKI_THD_BLEND, MKI_THD_ROWS | MKI_THD_LSES | MKI_THD_PART, mki_thd_correct_out_shapes},
      {"CORRECT_GRAD", MKI_THD_BLEND, MKI_THD_ROWS | MKI_THD_UPDATES, mki_thd_correct_grad_shapes},
      {"PARTITION", MKI_THD_INDEX, MKI_THD_OUT | MKI_THD_RANKS | MKI_THD_RANK, mki_thd_partition_shapes},
      {"TO_RANK_ORDER", MKI_THD_COPY, MKI_THD_ROWS | MKI_THD_RANKS, mki_thd_copy_shapes},
      {"TO_SEQUENCE_ORDER", MKI_THD_COPY, MKI_THD_ROWS | MKI_THD_RANKS, mki_thd_copy_shapes},
      {"RING_SPANS", MKI_THD_INDEX, MKI_THD_OUT | MKI_THD_SEQLENS | MKI_THD_RANKS, mki_thd_spans_shapes},
      {"COPY_VALID", MKI_THD_COPY, MKI_THD_ROWS | MKI_THD_SEQLENS, mki_thd_copy_shapes},
      {"FOLD", MKI_THD_BLEND, MKI_THD_ROWS | MKI_THD_PRIOR | MKI_THD_LSES | MKI_THD_SEQLENS, mki_thd_fold_shapes},
      {"ACCUMULATE", MKI_THD_BLEND, MKI_THD_ROWS | MKI_THD_PRIOR | MKI_THD_SEQLENS, mki_thd_accumulate_shapes}};
  return (size_t)op - 1 < sizeof rules / sizeof *rules ? &rules[op - 1] : NULL;
}

static inline mk_status mki_thd_check_fields(const mk_thd_desc *d, const mki_thd_rules *rules) {
#define MKI_TAKES(field, is_set, needed)                                                                               \
  MKI_REQUIRE(!(is_set) || (rules->fields & (needed)) == (needed), "MK_THD_%s takes no " #field, rules->name)
#define MKI_TAKES_TENSOR(field, needed)                                                                                \
  MKI_TRY(mki_check_optional(#field, &d->field, MKI_THD_ANY_DTYPE, 1, 4));                                             \
  MKI_TAKES(field, mki_present(&d->field), needed)
  MKI_TAKES_TENSOR(out, MKI_THD_OUT);
  MKI_TAKES_TENSOR(input, MKI_THD_INPUT);
  MKI_TAKES_TENSOR(prior, MKI_THD_PRIOR);
  MKI_TAKES_TENSOR(lse, MKI_THD_LSES);
  MKI_TAKES_TENSOR(input_lse, MKI_THD_LSES);
  MKI_TAKES_TENSOR(prior_lse, MKI_THD_PRIOR | MKI_THD_LSES);
  MKI_TAKES_TENSOR(seqlens, MKI_THD_SEQLENS);
  MKI_TAKES(ranks, d->ranks, MKI_THD_RANKS);
  MKI_TAKES(rank, d->rank, MKI_THD_RANK);
  MKI_TAKES(part, d->part, MKI_THD_PART);
  MKI_TAKES(first_half, d->first_half, MKI_THD_UPDATES);
  MKI_TAKES(second_half, d->second_half, MKI_THD_UPDATES);
#undef MKI_TAKES_TENSOR
#undef MKI_TAKES
  MKI_SUPPORT(!d->reserved, "desc sets a field that this bundle does not know");
  MKI_REQUIRE((size_t)d->part <= MK_THD_SECOND_HALF, "part is %d, which is no mk_thd_part", (int)d->part);
  MKI_REQUIRE((size_t)d->first_half <= MK_THD_COPY && (size_t)d->second_half <= MK_THD_COPY,
              "first_half and second_half are %d and %d; each must be an mk_thd_update", (int)d->first_half,
              (int)d->second_half);
  return MK_OK;
}

static inline mk_status mki_check_ranks(int32_t ranks, int32_t rank) {
  MKI_REQUIRE(ranks > 0, "ranks is %d; it must be positive", ranks);
  MKI_SUPPORT(ranks <= 1 << 20, "ranks is %d; it may be at most 2^20", ranks);
  MKI_REQUIRE(rank >= 0 && rank < ranks, "rank is %d; it must be from 0 to %d", rank, ranks - 1);
  return MK_OK;
}

static inline mk_status mki_thd_check_sequences(const mk_thd_desc *d, const mki_thd_rules *rules) {
  MKI_TRY(mki_check_indices("cu_seqlens", &d->cu_seqlens, 1, -1, ""));
  if (!mki_present(&d->cu_seqlens)) {
    MKI_REQUIRE(rules->fields & MKI_THD_PRIOR, "MK_THD_%s needs cu_seqlens", rules->name);
    MKI_REQUIRE(!mki_present(&d->seqlens), "seqlens needs cu_seqlens");
    return MK_OK;
  }
  const long long batch = mki_thd_batch(d);
  MKI_REQUIRE(batch >= 0, "cu_seqlens.shape[0] is 0; it must be one more than the number of sequences");
  MKI_SUPPORT(batch < 1 << 27, "there are %lld sequences; there must be fewer than 2^27", batch);
  return mki_check_indices("seqlens", &d->seqlens, 1, d->seqlens.shape[0] == batch + 1 ? -1 : batch,
                           "the number of sequences, or one more for a running sum");
}

/* Checks all but strides and data. */
static inline mk_status mki_thd_import(const mk_thd_desc *theirs, mk_thd_desc *d, const mki_thd_rules **rules) {
  MKI_TRY(mki_import("desc", theirs, d, sizeof *d));
  MKI_CLEAR_ABSENT(mk_thd_desc, d, out, seqlens);
  *rules = mki_thd_rules_of(d->op);
  MKI_REQUIRE(*rules, "op is %d, which is no mk_thd_op", (int)d->op);
  MKI_TRY(mki_thd_check_fields(d, *rules));
  if ((*rules)->fields & MKI_THD_RANKS) MKI_TRY(mki_check_ranks(d->ranks, d->rank));
  MKI_TRY(mki_thd_check_sequences(d, *rules));
  return (*rules)->check_shapes(d);
}

MK_API mk_ring_desc mk_ring_desc_init(void) {
  mk_ring_desc desc;
  memset(&desc, 0, sizeof desc);
  desc.size = sizeof desc;
  return desc;
}

MK_API mk_ring_step mk_ring_step_init(void) {
  mk_ring_step step;
  memset(&step, 0, sizeof step);
  step.size = sizeof step;
  step.send_kv_to = step.receive_kv_from = step.send_dkv_to = step.receive_dkv_from = MK_NO_RANK;
  return step;
}

static inline mk_status mki_ring_import(const mk_ring_desc *theirs, int32_t index, mk_ring_desc *d) {
  MKI_TRY(mki_import("desc", theirs, d, sizeof *d));
  MKI_TRY(mki_check_reserved("desc", d->reserved, sizeof d->reserved));
  MKI_TRY(mki_check_ranks(d->ranks, d->rank));
  MKI_REQUIRE(index >= 0 && index < d->ranks, "index is %d; it must be from 0 to %d", index, d->ranks - 1);
  MKI_TRY(mki_check_optional("spans", &d->spans, MKI_DTYPE(MK_I32), 4, 4));
  if (!mki_present(&d->spans)) return mki_check_data("spans", &d->spans, 0);
  return mki_check_spans("spans", &d->spans, d->ranks, mki_max(d->spans.shape[3], 1));
}

static inline void mki_ring_span(const mk_tensor *spans, int64_t rank, mk_thd_part part, mk_tensor *cu_seqlens,
                                 mk_tensor *seqlens) {
  const int64_t entries = spans->shape[3];
  const int32_t *starts = spans->data ? mki_indices(spans) + (rank * 3 + part) * 2 * entries : NULL;
  *cu_seqlens = mk_tensor1(starts, MK_I32, entries);
  *seqlens = mk_tensor1(starts ? starts + entries : NULL, MK_I32, entries - 1);
}

/* Under a causal mask, an earlier rank's first chunk precedes both of ours and its second follows both; both chunks of
 * a later rank lie between ours. */
static inline mk_ring_step mki_ring_work(const mk_ring_desc *d, int32_t kv_rank) {
  mk_ring_step step = mk_ring_step_init();
  step.kv_rank = kv_rank;
  step.causal = d->causal && kv_rank == d->rank;
  step.queries = d->causal && kv_rank > d->rank ? MK_THD_SECOND_HALF : MK_THD_WHOLE;
  step.keys = d->causal && kv_rank < d->rank ? MK_THD_FIRST_HALF : MK_THD_WHOLE;
  if (mki_present(&d->spans)) {
    mki_ring_span(&d->spans, d->rank, step.queries, &step.cu_seqlens_q, &step.seqlens_q);
    mki_ring_span(&d->spans, kv_rank, step.keys, &step.cu_seqlens_k, &step.seqlens_k);
  }
  return step;
}

static inline int32_t mki_ring_neighbour(const mk_ring_desc *d, int32_t ahead) {
  return (d->rank + d->ranks + ahead) % d->ranks;
}

MK_API mk_status mk_ring_forward_step(const mk_ring_desc *desc, int32_t index, mk_ring_step *step) {
  mk_ring_desc d;
  MKI_TRY(mki_ring_import(desc, index, &d));
  mk_ring_step ours = mki_ring_work(&d, mki_ring_neighbour(&d, -index));
  if (index < d.ranks - 1) {
    ours.send_kv_to = mki_ring_neighbour(&d, 1);
    ours.receive_kv_from = mki_ring_neighbour(&d, -1);
  }
  return mki_export("step", step, &ours, sizeof ours);
}

MK_API mk_status mk_ring_backward_step(const mk_ring_desc *desc, int32_t index, mk_ring_step *step) {
  mk_ring_desc d;
  MKI_TRY(mki_ring_import(desc, index, &d));
  mk_ring_step ours = mki_ring_work(&d, mki_ring_neighbour(&d, index + 1));
  if (index < d.ranks - 1) {
    ours.send_kv_to = mki_ring_neighbour(&d, -1);
    ours.receive_kv_from = mki_ring_neighbour(&d, 1);
  }
  if (index > 0) {
    ours.send_dkv_to = mki_ring_neighbour(&d, -1);
    ours.receive_dkv_from = mki_ring_neighbour(&d, 1);
  }
  return mki_export("step", step, &ours, sizeof ours);
}

/* Planning and launching the router and its backward. */

typedef struct mki_router {
  mk_router_desc desc;
  mk_router_backward_desc backward;
  const mki_row *row;
  mk_plan plan;
} mki_router;

MK_API mk_router_desc mk_router_desc_init(void) {
  mk_router_desc desc;
  memset(&desc, 0, sizeof desc);
  desc.size = sizeof desc;
  return desc;
}

MK_API mk_router_backward_desc mk_router_backward_desc_init(void) {
  mk_router_backward_desc desc;
  memset(&desc, 0, sizeof desc);
  desc.size = sizeof desc;
  return desc;
}

static inline mk_status mki_router_check_counts(const mk_router_desc *d) {
  const long long count = d->logits.shape[1];
  MKI_REQUIRE(d->top > 0 && d->top <= count, "top is %d; it must be from 1 to the %lld experts", d->top, count);
  MKI_SUPPORT(d->top <= 32, "top is %d; it may be at most 32", d->top);
  MKI_SUPPORT(count <= MK_ROUTER_MOST_EXPERTS, "logits.shape[1] is %lld; it may be at most %d", count,
              MK_ROUTER_MOST_EXPERTS);
  if (!d->groups && !d->top_groups) return MK_OK;
  MKI_REQUIRE(d->groups > 0 && count % d->groups == 0 && count / d->groups >= 2,
              "groups is %d; it must divide the %lld experts into spans of two or more", d->groups, count);
  MKI_SUPPORT(d->groups <= 32, "groups is %d; it may be at most 32", d->groups);
  MKI_REQUIRE(d->top_groups <= d->groups && d->top_groups * (count / d->groups) >= d->top,
              "top_groups is %d; it must be at most groups, and leave %d experts to choose", d->top_groups, d->top);
  return MK_OK;
}

/* An optional, contiguous [T, C]. */
static inline mk_status mki_router_check_choices(const mk_router_desc *d, const char *name, const mk_tensor *tensor,
                                                 mk_dtype dtype) {
  const mk_tensor expected = mk_tensor2(NULL, dtype, d->logits.shape[0], d->top);
  MKI_TRY(mki_check_like(name, tensor, &expected));
  return mki_check_contiguous_matrix(name, tensor);
}

static inline mk_status mki_router_validate(const char *name, const mk_router_desc *desc, mk_router_desc *d) {
  MKI_TRY(mki_import(name, desc, d, sizeof *d));
  MKI_CLEAR_ABSENT(mk_router_desc, d, logits, weights);
  MKI_TRY(mki_check_reserved(name, d->reserved, sizeof d->reserved));
  MKI_REQUIRE((size_t)d->scoring <= MK_SCORING_SQRT_SOFTPLUS, "scoring is %d, which is no mk_scoring", (int)d->scoring);
  MKI_REQUIRE(isfinite(d->scale), "scale is %g; it must be finite", (double)d->scale);
  MKI_TRY(mki_check_tensor("logits", &d->logits, MKI_FLOATS, 2, 2));
  MKI_TRY(mki_check_unit_stride("logits", &d->logits));
  MKI_TRY(mki_router_check_counts(d));
  const mk_tensor bias = mk_tensor1(NULL, MK_F32, d->logits.shape[1]);
  MKI_TRY(mki_check_like("bias", &d->bias, &bias));
  MKI_TRY(mki_check_unit_stride("bias", &d->bias));
  MKI_TRY(mki_router_check_choices(d, "experts", &d->experts, MK_I32));
  return mki_router_check_choices(d, "weights", &d->weights, MK_F32);
}

static inline double mki_router_cost(const mki_row *row, const mk_device *device, const void *call) {
  (void)row, (void)device, (void)call;
  return 1;
}

static inline void mki_router_describe(const void *call, char *text, size_t size) {
  (void)call, (void)size;
  *text = '\0';
}

static inline mk_status mki_router_select(const mk_device *their_device, const char *role, mki_router *r) {
  const mki_request request = {"router", role, MK_FAMILY_ANY, NULL, r, mki_router_cost, mki_router_describe};
  mk_device device;
  MKI_TRY(mki_import_device(their_device, &device));
  r->plan.data_alignment = sizeof(float);
  return mki_select(&device, &request, &r->plan, &r->row);
}

static inline mk_status mki_router_prepare(const mk_device *device, const mk_router_desc *desc, mki_router *r) {
  const mk_router_desc *d = &r->desc;
  memset(r, 0, sizeof *r);
  r->plan = mk_plan_init();
  MKI_TRY(mki_router_validate("desc", desc, &r->desc));
  r->plan.outputs[r->plan.output_count++] = mk_tensor2(NULL, MK_I32, d->logits.shape[0], d->top);
  r->plan.outputs[r->plan.output_count++] = mk_tensor2(NULL, MK_F32, d->logits.shape[0], d->top);
  return mki_router_select(device, "router", r);
}

static inline mk_status mki_router_backward_prepare(const mk_device *device, const mk_router_backward_desc *desc,
                                                    mki_router *r) {
  const mk_router_backward_desc *b = &r->backward;
  const mk_tensor *logits = &r->desc.logits;
  r->plan = mk_plan_init();
  MKI_TRY(mki_import("desc", desc, &r->backward, sizeof r->backward));
  MKI_CLEAR_ABSENT(mk_router_backward_desc, &r->backward, dweights, dlogits);
  MKI_TRY(mki_check_reserved("desc", b->reserved, sizeof b->reserved));
  MKI_TRY(mki_router_validate("forward", b->forward, &r->desc));
  MKI_REQUIRE(!mki_absent(&b->dweights), "dweights is absent");
  MKI_TRY(mki_router_check_choices(&r->desc, "dweights", &b->dweights, MK_F32));
  MKI_TRY(mki_check_like("dlogits", &b->dlogits, logits));
  MKI_TRY(mki_check_unit_stride("dlogits", &b->dlogits));
  MKI_TRY(mki_check_writable("dlogits", &b->dlogits));
  r->plan.outputs[r->plan.output_count++] = mk_tensor2(NULL, logits->dtype, logits->shape[0], logits->shape[1]);
  return mki_router_select(device, "router_backward", r);
}

/* `weights` are forward's results, or their gradient. */
static inline mk_status mki_router_launch(mk_context *context, const mki_router *r, const mk_tensor *weights,
                                          mk_stream stream) {
  const mk_router_desc *d = &r->desc;
  const int64_t blocks = mki_ceil_div(d->logits.shape[0], r->row->info.threads / 32);
  bool pushed = false;
  MKI_REQUIRE(mki_present(&d->experts), "experts is absent; only a plan can do without it");
  MKI_TRY(mki_check_data("logits", &d->logits, 0));
  MKI_TRY(mki_check_data("bias", &d->bias, 0));
  MKI_TRY(mki_check_data("experts", &d->experts, 0));
  if (blocks == 0) return MK_OK;
  mk_router_params params = {(const char *)d->logits.data,
                             (char *)r->backward.dlogits.data,
                             mki_stride(&d->logits, 0),
                             mki_stride(&r->backward.dlogits, 0),
                             (const float *)d->bias.data,
                             (int32_t *)d->experts.data,
                             (float *)weights->data,
                             (int32_t)d->logits.shape[0],
                             (int32_t)d->logits.shape[1],
                             d->top,
                             d->groups,
                             d->top_groups,
                             d->logits.dtype == MK_F32,
                             d->logits.dtype == MK_BF16,
                             d->scoring == MK_SCORING_SOFTMAX,
                             d->scoring == MK_SCORING_SIGMOID,
                             d->normalize,
                             d->scale != 0 ? d->scale : 1};
  MKI_TRY(mki_enter(context, &pushed));
  return mki_leave(context, pushed, mki_launch(context, r->row, &params, blocks, 1, stream));
}

MK_API mk_status mk_router_plan(const mk_device *device, const mk_router_desc *desc, mk_plan *plan) {
  mki_router router;
  return mki_export_plan(mki_router_prepare(device, desc, &router), &router.plan, plan);
}

MK_API mk_status mk_router(mk_context *context, const mk_router_desc *desc, void *workspace, size_t workspace_bytes,
                           mk_stream stream) {
  mki_router router;
  MKI_REQUIRE(context, "context is NULL");
  MKI_TRY(mki_router_prepare(&context->device, desc, &router));
  MKI_REQUIRE(mki_present(&router.desc.weights), "weights is absent; only a plan can do without it");
  MKI_TRY(mki_check_data("weights", &router.desc.weights, 0));
  MKI_TRY(mki_check_workspace(&router.plan, workspace, workspace_bytes));
  return mki_router_launch(context, &router, &router.desc.weights, stream);
}

MK_API mk_status mk_router_backward_plan(const mk_device *device, const mk_router_backward_desc *desc, mk_plan *plan) {
  mki_router router;
  return mki_export_plan(mki_router_backward_prepare(device, desc, &router), &router.plan, plan);
}

MK_API mk_status mk_router_backward(mk_context *context, const mk_router_backward_desc *desc, void *workspace,
                                    size_t workspace_bytes, mk_stream stream) {
  mki_router router;
  MKI_REQUIRE(context, "context is NULL");
  MKI_TRY(mki_router_backward_prepare(&context->device, desc, &router));
  MKI_REQUIRE(mki_present(&router.backward.dlogits), "dlogits is absent; only a plan can do without it");
  MKI_TRY(mki_check_data("dweights", &router.backward.dweights, 0));
  MKI_TRY(mki_check_data("dlogits", &router.backward.dlogits, 0));
  MKI_TRY(mki_check_workspace(&router.plan, workspace, workspace_bytes));
  return mki_router_launch(context, &router, &router.backward.dweights, stream);
}

#define MKI_SPARSE_WIDEST_K 576

typedef struct mki_sparse {
  mk_sparse_attention_desc desc;
  mk_sparse_problem problem;
  int32_t head_dim, v_head_dim;
  mk_tensor out, lse; /* as the plan gives them */
} mki_sparse;

/* The fields that belong to one of the two caches. */
typedef struct mki_sparse_side {
  const char *k_name, *v_name, *indices_name, *lengths_name;
  const mk_tensor *k, *v, *indices, *lengths;
} mki_sparse_side;

static inline mki_sparse_side mki_sparse_side_of(const mk_sparse_attention_desc *d, int32_t cache) {
  const mki_sparse_side sides[] = {{"k", "v", "indices", "lengths", &d->k, &d->v, &d->indices, &d->lengths},
                                   {"extra_k", "extra_v", "extra_indices", "extra_lengths", &d->extra_k, &d->extra_v,
                                    &d->extra_indices, &d->extra_lengths}};
  return sides[cache];
}

MK_API mk_sparse_attention_desc mk_sparse_attention_desc_init(void) {
  mk_sparse_attention_desc desc;
  memset(&desc, 0, sizeof desc);
  desc.size = sizeof desc;
  return desc;
}

/* An optional i32 tensor that starts with the tokens of q, and has up to `more_axes` axes after them. */
static inline mk_status mki_sparse_by_token(const mki_sparse *s, const char *name, const mk_tensor *tensor,
                                            int32_t more_axes, mk_view *view) {
  const int32_t axes = s->desc.q.rank - 2;
  MKI_TRY(mki_check_optional(name, tensor, MKI_DTYPE(MK_I32), axes + (more_axes > 0), axes + more_axes));
  if (!mki_present(tensor)) return MK_OK;
  for (int32_t axis = 0; axis < axes; axis++)
    MKI_TRY(mki_check_size(name, tensor, axis, s->desc.q.shape[axis], "to match q"));
  view->data = (char *)tensor->data;
  view->batch_stride = axes == 2 ? mki_stride(tensor, 0) : 0;
  view->row_stride = mki_stride(tensor, axes - 1);
  if (tensor->rank < axes + 2 || tensor->shape[axes] == 1) return MK_OK;
  view->head_stride = mki_stride(tensor, axes);
  return mki_check_size(name, tensor, axes, s->problem.kv_heads, "the number of key heads, or 1");
}

static inline mk_status mki_sparse_queries(mki_sparse *s) {
  const mk_tensor *q = &s->desc.q, *v = &s->desc.v;
  mk_sparse_problem *p = &s->problem;
  MKI_TRY(mki_check_tensor("q", q, MKI_HALVES, 3, 4));
  MKI_TRY(mki_check_optional("v", v, MKI_DTYPE(q->dtype), 3, 4));
  p->q = mki_view_of(q);
  p->batch = q->rank == 4 ? (int32_t)q->shape[0] : 1;
  p->tokens = mki_size_from_end(q, 3);
  p->heads = mki_size_from_end(q, 2);
  s->head_dim = mki_size_from_end(q, 1);
  s->v_head_dim = mki_present(v) ? mki_size_from_end(v, 1) : (int32_t)mki_min(s->head_dim, MKI_WIDEST_V);
  MKI_REQUIRE(s->head_dim > 0 && s->v_head_dim > 0, "the head dims of q and v are %d and %d; they must be positive",
              s->head_dim, s->v_head_dim);
  MKI_SUPPORT(s->head_dim % 8 == 0 && s->v_head_dim % 8 == 0 && s->head_dim <= MKI_SPARSE_WIDEST_K &&
                  s->v_head_dim <= MKI_WIDEST_V,
              "the head dims of q and v are %d and %d; they must be multiples of 8, at most %d and %d", s->head_dim,
              s->v_head_dim, MKI_SPARSE_WIDEST_K, MKI_WIDEST_V);
  MKI_SUPPORT((double)p->batch * p->tokens * p->heads < 0x1p30, "q has %.0f rows of %d heads; the limit is 2^30 in all",
              (double)p->batch * p->tokens, p->heads);
  return mki_check_rows("q", q);
}

static inline mk_status mki_sparse_rows(mki_sparse *s, const mki_sparse_side *side, mk_sparse_cache *cache) {
  const mk_sparse_attention_desc *d = &s->desc;
  mk_sparse_problem *p = &s->problem;
  mki_cache stored;
  MKI_TRY(mki_cache_rows(side->k_name, side->k, d->k_format, MKI_DTYPE(d->q.dtype), &stored));
  MKI_REQUIRE(stored.columns == s->head_dim, "the head dim of %s is %d; it must be that of q, %d", side->k_name,
              stored.columns, s->head_dim);
  if (!d->k_format) MKI_TRY(mki_check_rows(side->k_name, side->k));
  if (side->k == &d->k) p->kv_heads = mki_size_from_end(side->k, 2);
  MKI_REQUIRE(p->kv_heads > 0 && p->heads > 0 && p->heads % p->kv_heads == 0,
              "q has %d heads; that must be a positive multiple of the %d of k", p->heads, p->kv_heads);
  MKI_TRY(mki_check_size(side->k_name, side->k, side->k->rank - 2, p->kv_heads, "to match k"));
  p->group = p->heads / p->kv_heads;

  mk_tensor values = *side->k;
  values.shape[values.rank - 1] = s->v_head_dim;
  MKI_REQUIRE(mki_absent(side->v) == mki_absent(&d->v), "extra_v and v must both be present, or both absent");
  MKI_TRY(mki_check_like(side->v_name, side->v, &values));
  MKI_TRY(mki_check_rows(side->v_name, side->v));
  cache->k = stored.rows;
  cache->scales = stored.scales;
  cache->v = mki_view_of(side->v);
  return MK_OK;
}

/* Works out which rows are the keys of a token's sequence. */
static inline mk_status mki_sparse_sequences(const mki_sparse *s, const mki_sparse_side *side, mk_sparse_cache *cache) {
  const mk_sparse_attention_desc *d = &s->desc;
  const mk_tensor *k = side->k, *table = &d->page_table;
  const bool has_sequences = d->q.rank == 4 || mki_present(&d->batch_idx), is_paged = mki_present(table) && k == &d->k;
  MKI_REQUIRE(!is_paged || has_sequences, "page_table is present, so a packed q needs batch_idx");
  MKI_REQUIRE(k != &d->k || k->rank == 4 || (!is_paged && !mki_present(&d->batch_idx)),
              "k.rank is 3; with page_table or batch_idx it must be 4");
  cache->is_shared = !is_paged && (!has_sequences || k->rank == 3 || mki_present(table));
  if (!cache->is_shared && !mki_present(&d->batch_idx))
    MKI_TRY(mki_check_size(is_paged ? "page_table" : side->k_name, is_paged ? table : k, 0, s->problem.batch,
                           "the batch of q"));

  const int32_t page_size = mki_size_from_end(k, 3);
  const long long pages = is_paged ? table->shape[1] : cache->is_shared && k->rank == 4 ? k->shape[0] : 1;
  MKI_SUPPORT(pages * page_size <= INT32_MAX, "%s has %lld keys for a token; they must be under 2^31", side->k_name,
              pages * page_size);
  cache->keys = mki_is_empty(k) ? 0 : (int32_t)pages * page_size;
  cache->pages.page_size = page_size;
  cache->pages.by_page_size = mki_divisor(mki_max(page_size, 1));
  cache->pages.table = is_paged ? mki_indices(table) : NULL;
  cache->pages.table_stride = is_paged ? mki_stride(table, 0) / (int64_t)sizeof(int32_t) : 0;
  return MK_OK;
}

static inline mk_status mki_sparse_lists(const mki_sparse *s, const mki_sparse_side *side, int32_t block_size,
                                         mk_sparse_cache *cache) {
  MKI_REQUIRE(!mki_absent(side->indices), "%s is absent", side->indices_name);
  MKI_TRY(mki_sparse_by_token(s, side->indices_name, side->indices, 2, &cache->indices));
  MKI_TRY(mki_check_unit_stride(side->indices_name, side->indices));
  MKI_TRY(mki_sparse_by_token(s, side->lengths_name, side->lengths, 0, &cache->lengths));
  cache->entries = mki_size_from_end(side->indices, 1);
  MKI_SUPPORT((int64_t)cache->entries * block_size <= MK_MAX_ROWS,
              "%s lists %d blocks of %d keys; the limit is 2^28 keys", side->indices_name, cache->entries, block_size);
  cache->block_size = block_size;
  cache->by_block_size = mki_divisor(block_size);
  cache->blocks = (int32_t)mki_ceil_div(cache->keys, block_size);
  return MK_OK;
}

static inline mk_status mki_sparse_cache(mki_sparse *s, int32_t index, int32_t block_size) {
  const mki_sparse_side side = mki_sparse_side_of(&s->desc, index);
  mk_sparse_cache *cache = &s->problem.caches[index];
  if (index > 0 && mki_absent(side.k)) {
    MKI_REQUIRE(mki_absent(side.v) && mki_absent(side.indices) && mki_absent(side.lengths),
                "extra_k is absent, so extra_v, extra_indices and extra_lengths must be too");
    return MK_OK;
  }
  MKI_TRY(mki_sparse_rows(s, &side, cache));
  MKI_TRY(mki_sparse_sequences(s, &side, cache));
  return mki_sparse_lists(s, &side, block_size, cache);
}

static inline mk_status mki_sparse_check_format(const mk_sparse_attention_desc *d) {
  const mki_cache_format *format = mki_cache_format_of(d->k_format);
  MKI_REQUIRE(format, "k_format is %d, which is no mk_cache_format", (int)d->k_format);
  if (!d->k_format) return MK_OK;
  MKI_SUPPORT(format->is_latent, "k_format is %s; it must be plain or one of the MLA forms", format->name);
  MKI_REQUIRE(!mki_present(&d->v), "v is present, but the rows of %s are the values too", format->name);
  MKI_SUPPORT(d->q.dtype == MK_BF16, "q.dtype is %s; over %s it must be bf16", mk_dtype_name(d->q.dtype), format->name);
  return MK_OK;
}

static inline mk_status mki_sparse_logits(mki_sparse *s) {
  const mk_sparse_attention_desc *d = &s->desc;
  mk_sparse_problem *p = &s->problem;
  MKI_REQUIRE(isfinite(d->scale), "scale is %g; it must be finite", (double)d->scale);
  MKI_SUPPORT(d->scale >= 0, "scale is %g; it must not be negative", (double)d->scale);
  p->scale = d->scale > 0 || d->has_scale ? d->scale : 1 / sqrtf((float)s->head_dim);
  if (p->scale < 1e-30f) p->scale = 1e-30f; /* as good as 0, but a hidden key's -inf stays -inf */

  MKI_TRY(mki_sparse_by_token(s, "positions", &d->positions, 0, &p->positions));
  p->is_causal = d->causal && !mki_present(&d->positions);
  MKI_REQUIRE(!p->is_causal || (d->q.rank == 4 && d->k.rank == 4 && !mki_present(&d->page_table)),
              "causal needs positions, unless q and k are both dense");

  const mk_tensor sinks = mk_tensor1(NULL, MK_F32, p->heads);
  MKI_TRY(mki_check_like("sinks", &d->sinks, &sinks));
  p->sinks.data = (char *)d->sinks.data;
  p->sinks.head_stride = mki_stride(&d->sinks, 0);
  p->lse_without_sinks = d->lse_without_sinks;
  return MK_OK;
}

/* An optional tensor that a call writes, in the shape of `expected`. */
static inline mk_status mki_sparse_result(const char *name, const mk_tensor *tensor, const mk_tensor *expected) {
  MKI_TRY(mki_check_like(name, tensor, expected));
  return mki_check_writable(name, tensor);
}

static inline mk_status mki_sparse_results(mki_sparse *s) {
  const mk_sparse_attention_desc *d = &s->desc;
  mk_sparse_problem *p = &s->problem;
  const int64_t out[] = {p->batch, p->tokens, p->heads, s->v_head_dim}, lse[] = {p->batch, p->heads, p->tokens};
  const int32_t is_packed = d->q.rank == 3;
  s->out = mk_tensor_of(NULL, d->q.dtype, 4 - is_packed, out + is_packed, NULL);
  s->lse = mk_tensor_of(NULL, MK_F32, 3 - is_packed, lse + is_packed, NULL);
  MKI_TRY(mki_sparse_result("out", &d->out, &s->out));
  MKI_TRY(mki_check_rows("out", &d->out));
  MKI_TRY(mki_sparse_result("lse", &d->lse, &s->lse));
  MKI_TRY(mki_sparse_result("max_logits", &d->max_logits, &s->lse));
  p->out = mki_view_of(&d->out);
  p->lse = mki_lse_view(&d->lse);
  p->max_logits = mki_lse_view(&d->max_logits);
  return MK_OK;
}

static inline mk_status mki_sparse_validate(const char *name, const mk_sparse_attention_desc *desc, mki_sparse *s) {
  const mk_sparse_attention_desc *d = &s->desc;
  memset(s, 0, sizeof *s);
  MKI_TRY(mki_import(name, desc, &s->desc, sizeof s->desc));
  MKI_CLEAR_ABSENT(mk_sparse_attention_desc, &s->desc, q, extra_lengths);
  MKI_TRY(mki_check_reserved(name, d->reserved, sizeof d->reserved));
  MKI_REQUIRE(d->block_size >= 0, "block_size is %d; it must not be negative", d->block_size);
  MKI_TRY(mki_sparse_queries(s));
  MKI_TRY(mki_sparse_check_format(d));
  MKI_TRY(mki_sparse_by_token(s, "batch_idx", &d->batch_idx, 0, &s->problem.batch_idx));
  MKI_TRY(mki_check_optional("page_table", &d->page_table, MKI_DTYPE(MK_I32), 2, 2));
  MKI_TRY(mki_check_unit_stride("page_table", &d->page_table));
  MKI_TRY(mki_sparse_cache(s, 0, (int32_t)mki_max(d->block_size, 1)));
  MKI_TRY(mki_sparse_cache(s, 1, 1));
  MKI_TRY(mki_sparse_logits(s));
  return mki_sparse_results(s);
}

/* For a launch or a check. */
static inline mk_status mki_sparse_data(const mk_sparse_attention_desc *d) {
  for (int32_t cache = 0; cache < 2; cache++) {
    const mki_sparse_side side = mki_sparse_side_of(d, cache);
    MKI_TRY(mki_check_data(side.k_name, side.k, MKI_DATA_ALIGNMENT));
    MKI_TRY(mki_check_data(side.v_name, side.v, MKI_DATA_ALIGNMENT));
    MKI_TRY(mki_check_data(side.indices_name, side.indices, 0));
    MKI_TRY(mki_check_data(side.lengths_name, side.lengths, 0));
  }
  MKI_TRY(mki_check_data("q", &d->q, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("out", &d->out, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("lse", &d->lse, 0));
  MKI_TRY(mki_check_data("max_logits", &d->max_logits, 0));
  MKI_TRY(mki_check_data("positions", &d->positions, 0));
  MKI_TRY(mki_check_data("batch_idx", &d->batch_idx, 0));
  MKI_TRY(mki_check_data("page_table", &d->page_table, 0));
  return mki_check_data("sinks", &d->sinks, 0);
}

/* One token of a call whose index tensors are copies on the host. */
typedef struct mki_sparse_token {
  const mki_sparse *call;
  int32_t batch, token, sequence;
  char subscripts[32]; /* such as "[1][7]" */
} mki_sparse_token;

static inline const int32_t *mki_token_values(const mki_sparse_token *t, const mk_view *view, int32_t head) {
  const int64_t offset = t->batch * view->batch_stride + t->token * view->row_stride + head * view->head_stride;
  return (const int32_t *)(const void *)(view->data + offset);
}

/* The pages of those keys of a block that the token sees. */
static inline mk_status mki_check_listed_pages(const mki_sparse_token *t, const mk_sparse_cache *cache, int64_t block) {
  const mk_pages *pages = &cache->pages;
  const mk_view *positions = &t->call->problem.positions;
  const long long count = t->call->desc.k.shape[0];
  int64_t first = block * cache->block_size, end = mki_min(first + cache->block_size, cache->keys);
  if (positions->data) end = mki_min(end, (int64_t)*mki_token_values(t, positions, 0) + 1);
  for (int64_t column = first / pages->page_size; first < end && column * pages->page_size < end; column++) {
    const int32_t page = pages->table[t->sequence * pages->table_stride + column];
    MKI_REQUIRE(page >= 0 && page < count, "page_table[%d][%lld] is %d; k has %lld pages", t->sequence,
                (long long)column, page, count);
  }
  return MK_OK;
}

static inline mk_status mki_check_token_lists(const mki_sparse_token *t, int32_t index) {
  const mk_sparse_attention_desc *d = &t->call->desc;
  const mki_sparse_side side = mki_sparse_side_of(d, index);
  const mk_sparse_cache *cache = &t->call->problem.caches[index];
  const bool is_paged = index == 0 && mki_present(&d->page_table), by_head = side.indices->rank == d->q.rank;
  const long long sequences = (is_paged ? &d->page_table : side.k)->shape[0];
  MKI_REQUIRE(cache->is_shared || (t->sequence >= 0 && t->sequence < sequences),
              "batch_idx%s is %d; %s has %lld sequences", t->subscripts, t->sequence,
              is_paged ? "page_table" : side.k_name, sequences);
  const int32_t length = cache->lengths.data ? *mki_token_values(t, &cache->lengths, 0) : cache->entries;
  MKI_REQUIRE(length >= 0 && length <= cache->entries, "%s%s is %d; it must be from 0 to %d", side.lengths_name,
              t->subscripts, length, cache->entries);
  for (int32_t head = 0; head < (by_head ? mki_size_from_end(side.indices, 2) : 1); head++) {
    char head_subscript[16] = "";
    if (by_head) (void)snprintf(head_subscript, sizeof head_subscript, "[%d]", head);
    for (int32_t place = 0; place < length; place++) {
      const int32_t entry = mki_token_values(t, &cache->indices, head)[place];
      MKI_REQUIRE(entry >= -1 && entry < cache->blocks, "%s%s%s[%d] is %d; it must be from -1 to %d", side.indices_name,
                  t->subscripts, head_subscript, place, entry, cache->blocks - 1);
      if (cache->pages.table && entry >= 0) MKI_TRY(mki_check_listed_pages(t, cache, entry));
    }
  }
  return MK_OK;
}

static inline mk_status mki_check_sparse_tokens(const mk_sparse_attention_desc *on_host) {
  mki_sparse call;
  MKI_TRY(mki_sparse_validate("desc", on_host, &call));
  const mk_sparse_problem *p = &call.problem;
  for (int32_t index = 0; index < p->batch * p->tokens; index++) {
    mki_sparse_token t = {&call, index / p->tokens, index % p->tokens, index / p->tokens, ""};
    if (on_host->q.rank == 4)
      (void)snprintf(t.subscripts, sizeof t.subscripts, "[%d][%d]", t.batch, t.token);
    else
      (void)snprintf(t.subscripts, sizeof t.subscripts, "[%d]", t.token);
    if (p->batch_idx.data) t.sequence = *mki_token_values(&t, &p->batch_idx, 0);
    MKI_TRY(mki_check_token_lists(&t, 0));
    if (mki_present(&on_host->extra_k)) MKI_TRY(mki_check_token_lists(&t, 1));
  }
  return MK_OK;
}

MK_API mk_status mk_sparse_attention_check(mk_context *context, const mk_sparse_attention_desc *desc,
                                           mk_stream stream) {
  enum { TENSORS = 7 };
  mki_sparse call;
  mk_sparse_attention_desc *d = &call.desc;
  mk_tensor *const tensors[TENSORS] = {&d->indices,    &d->lengths,       &d->positions,    &d->batch_idx,
                                       &d->page_table, &d->extra_indices, &d->extra_lengths};
  int32_t *copies[TENSORS] = {NULL};
  bool pushed = false;
  MKI_REQUIRE(context, "context is NULL");
  MKI_TRY(mki_sparse_validate("desc", desc, &call));
  MKI_TRY(mki_sparse_data(d));
  MKI_TRY(mki_enter(context, &pushed));
  mk_status status = MK_OK;
  for (int32_t index = 0; index < TENSORS && status == MK_OK; index++) {
    status = mki_read_back(context, tensors[index], stream, &copies[index]);
    tensors[index]->data = copies[index];
  }
  if (status == MK_OK) status = mki_check_sparse_tokens(d);
  for (int32_t index = 0; index < TENSORS; index++) free(copies[index]);
  return mki_leave(context, pushed, status);
}

MK_API mk_status mk_sparse_attention_plan(const mk_device *device, const mk_sparse_attention_desc *desc,
                                          mk_plan *plan) {
  (void)device, (void)desc, (void)plan;
  return mki_refuse_absent("sparse_attention", "head_dim", device, plan);
}

MK_API mk_status mk_sparse_attention(mk_context *context, const mk_sparse_attention_desc *desc, void *workspace,
                                     size_t workspace_bytes, mk_stream stream) {
  (void)context, (void)desc, (void)workspace, (void)workspace_bytes, (void)stream;
  return mki_refuse_absent("sparse_attention", "head_dim", mk_device_of(context), NULL);
}

MK_API mk_sparse_attention_backward_desc mk_sparse_attention_backward_desc_init(void) {
  mk_sparse_attention_backward_desc desc;
  memset(&desc, 0, sizeof desc);
  desc.size = sizeof desc;
  return desc;
}

MK_API mk_status mk_sparse_attention_backward_plan(const mk_device *device,
                                                   const mk_sparse_attention_backward_desc *desc, mk_plan *plan) {
  (void)device, (void)desc, (void)plan;
  return mki_refuse_absent("sparse_attention_backward", "head_dim", device, plan);
}

MK_API mk_status mk_sparse_attention_backward(mk_context *context, const mk_sparse_attention_backward_desc *desc,
                                              void *workspace, size_t workspace_bytes, mk_stream stream) {
  (void)context, (void)desc, (void)workspace, (void)workspace_bytes, (void)stream;
  return mki_refuse_absent("sparse_attention_backward", "head_dim", mk_device_of(context), NULL);
}

/* Planning and launching thd. */

typedef struct mki_thd_traits {
  mki_thd_work work;
  int32_t items; /* that a thread does, in a block with a full load */
} mki_thd_traits;

typedef struct mki_thd_call {
  mk_thd_desc desc;
  const mki_thd_rules *rules;
  const mki_row *row;
  mk_plan plan;
  int64_t blocks;
  union {
    mk_thd_copy_params copy;
    mk_thd_blend_params blend;
    mk_thd_lse_params lse;
    mk_thd_index_params index;
  } params;
} mki_thd_call;

static inline double mki_thd_cost(const mki_row *row, const mk_device *device, const void *call) {
  (void)device;
  return ((const mki_thd_traits *)row->traits)->work == ((const mki_thd_call *)call)->rules->work ? 1 : MKI_NO_FIT;
}

static inline void mki_thd_describe(const void *call, char *text, size_t size) {
  (void)call;
  (void)snprintf(text, size, "family = \"mma\"");
}

static inline int64_t mki_thd_items(const mki_thd_call *c) { return ((const mki_thd_traits *)c->row->traits)->items; }

static inline mk_status mki_thd_count(double count, const char *what, uint32_t *result) {
  MKI_SUPPORT(count <= INT32_MAX, "the call has %.0f %s; it must have under 2^31", count, what);
  *result = (uint32_t)count;
  return MK_OK;
}

/* The part of each sequence that the smaller tensors hold. */
static inline mk_thd_part mki_thd_part_of(const mki_thd_call *c) {
  const mk_thd_desc *d = &c->desc;
  if (c->rules->work == MKI_THD_LSE) return MK_THD_SECOND_HALF;
  if (d->op != MK_THD_CORRECT_GRAD) return d->part;
  return d->first_half == MK_THD_KEEP    ? MK_THD_SECOND_HALF
         : d->second_half == MK_THD_KEEP ? MK_THD_FIRST_HALF
                                         : MK_THD_WHOLE;
}

static inline mk_thd_map mki_thd_map_of(const mki_thd_call *c) {
  const mk_thd_desc *d = &c->desc;
  const mk_thd_part part = mki_thd_part_of(c);
  mk_thd_map map;
  map.starts = mki_indices(&d->cu_seqlens);
  map.lengths = mki_indices(&d->seqlens);
  map.lengths_are_summed = d->seqlens.shape[0] == d->cu_seqlens.shape[0];
  map.batch = (int32_t)mki_thd_batch(d);
  map.search_step = 1;
  while (map.search_step * MK_THD_SEARCH_WAYS <= map.batch + 1) map.search_step *= MK_THD_SEARCH_WAYS;
  map.pieces = d->ranks ? d->ranks : part == MK_THD_WHOLE ? 1 : 2;
  map.piece = d->ranks ? d->rank : part == MK_THD_SECOND_HALF;
  map.rank_rows = d->op == MK_THD_PARTITION            ? (int32_t)d->out.shape[0]
                  : d->ranks && mki_present(&d->input) ? mki_size_from_end(&d->input, 3) / d->ranks
                                                       : 0;
  return map;
}

static inline bool mki_thd_heads_adjoin(const mk_tensor *rows) {
  return !mki_present(rows) || mki_size_from_end(rows, 2) == 1 ||
         rows->stride[rows->rank - 2] == mki_size_from_end(rows, 1);
}

/* Every segment is contiguous, and a whole number of aligned 16 bytes. */
static inline mk_status mki_thd_check_segments(const char *name, const mk_tensor *rows, bool heads_together) {
  if (!mki_present(rows) || mki_is_empty(rows)) return MK_OK;
  mk_tensor segments = *rows;
  const int32_t last = rows->rank - 1;
  MKI_TRY(mki_check_unit_stride(name, rows));
  if (heads_together) {
    segments.shape[last] *= segments.shape[last - 1];
    segments.shape[last - 1] = segments.stride[last] = 1;
  }
  const double bytes = (double)segments.shape[last] * (double)mk_dtype_bytes(rows->dtype);
  MKI_SUPPORT(bytes <= 0x1p30 && (int64_t)bytes % MKI_DATA_ALIGNMENT == 0,
              "a %s of %s has %.0f bytes; they must be a multiple of 16, up to 2^30", heads_together ? "token" : "head",
              name, bytes);
  return mki_check_rows(name, &segments);
}

/* Cuts the tensors of rows into segments, and deals those to blocks. */
static inline mk_status mki_thd_plan_segments(mki_thd_call *c, int64_t unit_elements, mk_thd_segments *segments) {
  const mk_thd_desc *d = &c->desc;
  const mk_tensor *indexed = d->op == MK_THD_READ_HALF ? &d->out : &d->input;
  const bool together = !mki_present(&d->lse) && mki_thd_heads_adjoin(&d->out) && mki_thd_heads_adjoin(&d->input) &&
                        mki_thd_heads_adjoin(&d->prior);
  MKI_TRY(mki_thd_check_segments("input", &d->input, together));
  MKI_TRY(mki_thd_check_segments("prior", &d->prior, together));
  MKI_TRY(mki_thd_check_segments("out", &d->out, together));
  MKI_SUPPORT(mki_size_from_end(indexed, 1) > 0, "the head dim is 0; it must be positive");
  if (mki_is_empty(indexed)) return MK_OK;
  const int64_t heads = mki_size_from_end(indexed, 2), threads = c->row->info.threads;
  const double slices = indexed->rank == 4 ? (double)indexed->shape[0] : 1;
  segments->indices = (uint32_t)mki_size_from_end(indexed, 3);
  segments->heads = together ? 1 : (uint32_t)heads;
  segments->units = (uint32_t)((together ? heads : 1) * mki_size_from_end(indexed, 1) / unit_elements);
  segments->per_block = (uint32_t)mki_min(mki_max(threads * mki_thd_items(c) / segments->units, 1), threads);
  MKI_TRY(mki_thd_count(slices * segments->indices * segments->heads, together ? "tokens" : "heads of tokens",
                        &segments->count));
  c->blocks = mki_ceil_div(segments->count, segments->per_block);
  return MK_OK;
}

static inline mk_status mki_thd_plan_copy(mki_thd_call *c) {
  const mk_thd_desc *d = &c->desc;
  mk_thd_copy_params *p = &c->params.copy;
  p->map = mki_thd_map_of(c);
  p->out = mki_view_of(&d->out);
  p->input = mki_view_of(&d->input);
  p->scatters = d->op == MK_THD_TO_SEQUENCE_ORDER;
  return mki_thd_plan_segments(c, 16 / mki_max((int64_t)mk_dtype_bytes(d->input.dtype), 1), &p->segments);
}

static inline mk_thd_floats mki_thd_floats_of(const mk_tensor *rows) {
  const mk_thd_floats floats = {mki_view_of(rows), rows->dtype == MK_F32, rows->dtype == MK_BF16};
  return floats;
}

static inline mk_status mki_thd_plan_blend(mki_thd_call *c) {
  const mk_thd_desc *d = &c->desc;
  mk_thd_blend_params *p = &c->params.blend;
  p->map = mki_thd_map_of(c);
  p->out = mki_thd_floats_of(&d->out);
  p->prior = mki_thd_floats_of(c->rules->fields & MKI_THD_PRIOR ? &d->prior : &d->out);
  p->input = mki_thd_floats_of(&d->input);
  p->lse = mki_lse_view(&d->lse);
  p->prior_lse = mki_lse_view(&d->prior_lse);
  p->input_lse = mki_lse_view(&d->input_lse);
  p->folds = d->op == MK_THD_FOLD;
  p->corrects = d->op == MK_THD_CORRECT_OUT;
  p->lse_is_padded = p->corrects && d->lse.rank == 3;
  p->drops_first_half = d->first_half == MK_THD_COPY;
  p->drops_second_half = d->second_half == MK_THD_COPY;
  return mki_thd_plan_segments(c, 4, &p->segments);
}

static inline mk_status mki_thd_plan_lse(mki_thd_call *c) {
  const mk_thd_desc *d = &c->desc;
  mk_thd_lse_params *p = &c->params.lse;
  uint32_t blocks = 0;
  p->merges = d->op == MK_THD_CORRECT_SECOND_HALF_LSE;
  const mk_tensor *half = p->merges ? &d->input_lse : &d->lse;
  p->map = mki_thd_map_of(c);
  p->whole = mki_lse_view(p->merges ? &d->lse : &d->input_lse);
  p->half = mki_lse_view(half);
  p->is_padded = half->rank == 3;
  p->columns = (uint32_t)mki_size_from_end(half, 1);
  p->heads = (uint32_t)mki_size_from_end(half, 2);
  MKI_SUPPORT(p->columns < 1u << 30, "the half LSE has %u columns; it must have under 2^30", (unsigned)p->columns);
  MKI_TRY(mki_thd_count((p->is_padded ? (double)half->shape[0] : 1) * p->columns, "columns", &p->positions));
  MKI_TRY(mki_thd_count((double)mki_ceil_div(p->positions, c->row->info.threads) *
                            (double)mki_ceil_div(p->heads, mki_thd_items(c)),
                        "blocks", &blocks));
  c->blocks = blocks;
  return MK_OK;
}

static inline mk_status mki_thd_plan_index(mki_thd_call *c) {
  const mk_thd_desc *d = &c->desc;
  mk_thd_index_params *p = &c->params.index;
  p->map = mki_thd_map_of(c);
  p->out = (int32_t *)d->out.data;
  p->for_spans = d->op == MK_THD_RING_SPANS;
  MKI_TRY(mki_thd_count((double)d->out.shape[0] * (p->for_spans ? p->map.batch + 1 : 1), "entries", &p->count));
  c->blocks = mki_ceil_div(p->count, c->row->info.threads * mki_thd_items(c));
  return MK_OK;
}

static inline mk_status mki_thd_add_output(const char *name, const mk_tensor *tensor, mk_plan *plan) {
  plan->outputs[plan->output_count++] = mk_tensor_of(NULL, tensor->dtype, tensor->rank, tensor->shape, NULL);
  return mki_check_writable(name, tensor);
}

static inline mk_status mki_thd_prepare(const mk_device *their_device, const mk_thd_desc *desc, mki_thd_call *c) {
  static mk_status (*const plan_work[])(mki_thd_call *) = {mki_thd_plan_copy, mki_thd_plan_blend, mki_thd_plan_lse,
                                                           mki_thd_plan_index};
  const mki_request request = {"thd", "thd", MK_FAMILY_ANY, NULL, c, mki_thd_cost, mki_thd_describe};
  const mk_thd_desc *d = &c->desc;
  mk_device device;
  memset(c, 0, sizeof *c);
  MKI_TRY(mki_import_device(their_device, &device));
  MKI_TRY(mki_thd_import(desc, &c->desc, &c->rules));
  c->plan = mk_plan_init();
  if (mki_present(&d->out)) MKI_TRY(mki_thd_add_output("out", &d->out, &c->plan));
  if (mki_present(&d->lse) && d->op != MK_THD_CORRECT_OUT) MKI_TRY(mki_thd_add_output("lse", &d->lse, &c->plan));
  MKI_TRY(mki_select(&device, &request, &c->plan, &c->row));
  return plan_work[c->rules->work](c);
}

/* An output may be one of the inputs only where each element is computed from those at its own place. */
static inline mk_status mki_thd_check_alias(const mki_thd_call *c, const char *out_name, const mk_tensor *out,
                                            const char *name, const mk_tensor *tensor) {
  if (!mki_present(tensor) || mki_is_empty(tensor) || tensor->data != out->data) return MK_OK;
  bool alike = (c->rules->fields & MKI_THD_SEQLENS) && out->dtype == tensor->dtype;
  for (int32_t axis = 0; axis < out->rank; axis++) alike = alike && mki_stride(out, axis) == mki_stride(tensor, axis);
  MKI_REQUIRE(alike, "%s and %s have the same data; MK_THD_%s cannot work in place like that", out_name, name,
              c->rules->name);
  return MK_OK;
}

/* What only a launch needs: the pointers. */
static inline mk_status mki_thd_data(const mki_thd_call *c) {
  const mk_thd_desc *d = &c->desc;
  MKI_TRY(mki_check_data("out", &d->out, c->rules->work == MKI_THD_INDEX ? 0 : MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("input", &d->input, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("prior", &d->prior, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("lse", &d->lse, 0));
  MKI_TRY(mki_check_data("input_lse", &d->input_lse, 0));
  MKI_TRY(mki_check_data("prior_lse", &d->prior_lse, 0));
  MKI_TRY(mki_check_data("cu_seqlens", &d->cu_seqlens, 0));
  MKI_TRY(mki_check_data("seqlens", &d->seqlens, 0));
  MKI_TRY(mki_thd_check_alias(c, "out", &d->out, "input", &d->input));
  MKI_TRY(mki_thd_check_alias(c, "out", &d->out, "prior", &d->prior));
  MKI_TRY(mki_thd_check_alias(c, "lse", &d->lse, "prior_lse", &d->prior_lse));
  return d->op == MK_THD_CORRECT_OUT ? MK_OK : mki_thd_check_alias(c, "lse", &d->lse, "input_lse", &d->input_lse);
}

MK_API mk_status mk_thd_plan(const mk_device *device, const mk_thd_desc *desc, mk_plan *plan) {
  mki_thd_call call;
  return mki_export_plan(mki_thd_prepare(device, desc, &call), &call.plan, plan);
}

MK_API mk_status mk_thd(mk_context *context, const mk_thd_desc *desc, void *workspace, size_t workspace_bytes,
                        mk_stream stream) {
  mki_thd_call call;
  bool pushed = false;
  MKI_REQUIRE(context, "context is NULL");
  MKI_TRY(mki_thd_prepare(&context->device, desc, &call));
  MKI_TRY(mki_thd_data(&call));
  MKI_TRY(mki_check_workspace(&call.plan, workspace, workspace_bytes));
  if (call.blocks == 0) return MK_OK;
  MKI_TRY(mki_enter(context, &pushed));
  return mki_leave(context, pushed, mki_launch(context, call.row, &call.params, call.blocks, 1, stream));
}

/* The opt-in check of the promises that a thd descriptor's index tensors make. */

/* What the tensors have room for, and what the op needs of every entry of cu_seqlens. */
typedef struct mki_thd_limits {
  int64_t tokens, longest;
  int32_t multiple;
  bool starts_at_zero, fills_tokens;
} mki_thd_limits;

static inline mki_thd_limits mki_thd_limits_of(const mki_thd_call *c) {
  const mk_thd_desc *d = &c->desc;
  const mk_tensor *rows = d->op == MK_THD_READ_HALF ? &d->input : &d->out;
  const mk_tensor *lse = d->op == MK_THD_READ_SECOND_HALF_LSE ? &d->input_lse : &d->lse;
  const bool halved = mki_thd_part_of(c) != MK_THD_WHOLE || d->op == MK_THD_CORRECT_GRAD;
  mki_thd_limits limits = {INT32_MAX, INT32_MAX, 1, false, false};
  if (c->rules->fields & MKI_THD_INPUT) limits.tokens = mki_size_from_end(rows, 3);
  if (d->op == MK_THD_PARTITION) limits.tokens = d->out.shape[0] * d->ranks;
  if (lse->rank == 2) limits.tokens = mki_min(limits.tokens, lse->shape[1]);
  if (lse->rank == 3) limits.longest = lse->shape[2];
  limits.multiple = d->ranks ? 2 * d->ranks : halved ? 2 : 1;
  limits.starts_at_zero = d->ranks || !(c->rules->fields & MKI_THD_SEQLENS);
  limits.fills_tokens = d->ranks && d->op != MK_THD_RING_SPANS;
  return limits;
}

static inline mk_status mki_thd_check_lengths(const mk_thd_desc *d, const int32_t *lengths, int32_t sequence,
                                              int32_t room) {
  const bool summed = d->seqlens.shape[0] == d->cu_seqlens.shape[0];
  const long long base = summed ? lengths[sequence] : 0, value = lengths[sequence + summed];
  MKI_REQUIRE(value >= base && value <= base + room, "seqlens[%d] is %lld; it must be from %lld to %lld",
              sequence + summed, value, base, base + room);
  return MK_OK;
}

static inline mk_status mki_thd_check_indices(const mki_thd_call *c, const int32_t *starts, const int32_t *lengths) {
  const mki_thd_limits limits = mki_thd_limits_of(c);
  const int32_t batch = (int32_t)mki_thd_batch(&c->desc);
  MKI_REQUIRE(starts[0] == 0 || (starts[0] > 0 && !limits.starts_at_zero), "cu_seqlens[0] is %d; it must %s", starts[0],
              limits.starts_at_zero ? "be 0" : "not be negative");
  for (int32_t entry = 1; entry <= batch; entry++) {
    const int32_t start = starts[entry - 1], end = starts[entry];
    MKI_REQUIRE(end >= start, "cu_seqlens[%d] is %d; it must not be below the entry before it, %d", entry, end, start);
    MKI_REQUIRE(end % limits.multiple == 0, "cu_seqlens[%d] is %d; it must be a multiple of %d", entry, end,
                limits.multiple);
    MKI_REQUIRE(end <= limits.tokens, "cu_seqlens[%d] is %d, which is past the %lld tokens", entry, end,
                (long long)limits.tokens);
    MKI_REQUIRE(end - start <= limits.longest, "cu_seqlens[%d] ends a sequence of %d tokens; the LSE has room for %lld",
                entry, end - start, (long long)limits.longest);
    if (lengths) MKI_TRY(mki_thd_check_lengths(&c->desc, lengths, entry - 1, end - start));
  }
  MKI_REQUIRE(!limits.fills_tokens || starts[batch] == limits.tokens,
              "cu_seqlens[%d] is %d; it must be the number of tokens, %lld", batch, starts[batch],
              (long long)limits.tokens);
  return MK_OK;
}

MK_API mk_status mk_thd_check(mk_context *context, const mk_thd_desc *desc, mk_stream stream) {
  mki_thd_call call;
  int32_t *starts = NULL, *lengths = NULL;
  bool pushed = false;
  MKI_REQUIRE(context, "context is NULL");
  memset(&call, 0, sizeof call);
  MKI_TRY(mki_thd_import(desc, &call.desc, &call.rules));
  MKI_TRY(mki_thd_data(&call));
  MKI_TRY(mki_enter(context, &pushed));
  mk_status status = mki_read_back(context, &call.desc.cu_seqlens, stream, &starts);
  if (status == MK_OK) status = mki_read_back(context, &call.desc.seqlens, stream, &lengths);
  if (status == MK_OK && starts) status = mki_thd_check_indices(&call, starts, lengths);
  free(starts);
  free(lengths);
  return mki_leave(context, pushed, status);
}

/* The dispatch table. */

#ifdef MKI_KEEP_attention_backward_d64_bf16_64x128_mma_portable
static const mki_attention_backward_traits mki_traits_attention_backward_d64_bf16_64x128_mma_portable = {64, 64, MK_BF16, 0, 0, 0, 0, 0, 64, 128, 1, 64, 4, 300, 0, 0};
#endif
#ifdef MKI_KEEP_attention_backward_d64_f16_64x128_mma_portable
static const mki_attention_backward_traits mki_traits_attention_backward_d64_f16_64x128_mma_portable = {64, 64, MK_F16, 0, 0, 0, 0, 0, 64, 128, 1, 64, 4, 300, 0, 0};
#endif
#ifdef MKI_KEEP_attention_backward_d128_bf16_64x128_mma_portable
static const mki_attention_backward_traits mki_traits_attention_backward_d128_bf16_64x128_mma_portable = {128, 128, MK_BF16, 0, 0, 0, 0, 0, 64, 128, 1, 128, 4, 300, 0, 0};
#endif
#ifdef MKI_KEEP_attention_backward_d128_f16_64x128_mma_portable
static const mki_attention_backward_traits mki_traits_attention_backward_d128_f16_64x128_mma_portable = {128, 128, MK_F16, 0, 0, 0, 0, 0, 64, 128, 1, 128, 4, 300, 0, 0};
#endif
#ifdef MKI_KEEP_attention_backward_d256_bf16_32x64_mma_portable
static const mki_attention_backward_traits mki_traits_attention_backward_d256_bf16_32x64_mma_portable = {256, 256, MK_BF16, 0, 0, 0, 0, 0, 32, 64, 1, 256, 4, 230, 0, 0};
#endif
#ifdef MKI_KEEP_attention_backward_d256_f16_32x64_mma_portable
static const mki_attention_backward_traits mki_traits_attention_backward_d256_f16_32x64_mma_portable = {256, 256, MK_F16, 0, 0, 0, 0, 0, 32, 64, 1, 256, 4, 230, 0, 0};
#endif
#ifdef MKI_KEEP_attention_backward_d64_bf16_128x128_wgmma_sm90a
static const mki_attention_backward_traits mki_traits_attention_backward_d64_bf16_128x128_wgmma_sm90a = {64, 64, MK_BF16, 0, 0, 0, 0, 0, 128, 128, 1, 64, 4, 620, 0, 0};
#endif
#ifdef MKI_KEEP_attention_backward_d64_f16_128x128_wgmma_sm90a
static const mki_attention_backward_traits mki_traits_attention_backward_d64_f16_128x128_wgmma_sm90a = {64, 64, MK_F16, 0, 0, 0, 0, 0, 128, 128, 1, 64, 4, 620, 0, 0};
#endif
#ifdef MKI_KEEP_attention_backward_d80_bf16_64x128_wgmma_sm90a
static const mki_attention_backward_traits mki_traits_attention_backward_d80_bf16_64x128_wgmma_sm90a = {80, 80, MK_BF16, 0, 0, 0, 0, 0, 64, 128, 1, 128, 4, 620, 0, 0};
#endif
#ifdef MKI_KEEP_attention_backward_d96_bf16_64x128_wgmma_sm90a
static const mki_attention_backward_traits mki_traits_attention_backward_d96_bf16_64x128_wgmma_sm90a = {96, 96, MK_BF16, 0, 0, 0, 0, 0, 64, 128, 1, 128, 4, 620, 0, 0};
#endif
#ifdef MKI_KEEP_attention_backward_d128_bf16_64x128_wgmma_sm90a
static const mki_attention_backward_traits mki_traits_attention_backward_d128_bf16_64x128_wgmma_sm90a = {128, 128, MK_BF16, 0, 0, 0, 0, 0, 64, 128, 1, 128, 4, 620, 0, 0};
#endif
#ifdef MKI_KEEP_attention_backward_d128_f16_64x128_wgmma_sm90a
static const mki_attention_backward_traits mki_traits_attention_backward_d128_f16_64x128_wgmma_sm90a = {128, 128, MK_F16, 0, 0, 0, 0, 0, 64, 128, 1, 128, 4, 620, 0, 0};
#endif
#ifdef MKI_KEEP_attention_backward_d192_v128_bf16_64x128_wgmma_sm90a
static const mki_attention_backward_traits mki_traits_attention_backward_d192_v128_bf16_64x128_wgmma_sm90a = {192, 128, MK_BF16, 0, 0, 0, 0, 0, 64, 128, 1, 192, 4, 620, 0, 0};
static const char *const mki_aliases_attention_backward_d192_v128_bf16_64x128_wgmma_sm90a[] = {"attention_backward_d192_v128_bf16_64x64_wgmma_sm90a", NULL};
#endif
#ifdef MKI_KEEP_attention_backward_d256_bf16_64x64_wgmma_sm90a
static const mki_attention_backward_traits mki_traits_attention_backward_d256_bf16_64x64_wgmma_sm90a = {256, 256, MK_BF16, 0, 0, 0, 0, 0, 64, 64, 2, 256, 4, 560, 0, 0};
#endif
#ifdef MKI_KEEP_attention_backward_d256_f16_64x64_wgmma_sm90a
static const mki_attention_backward_traits mki_traits_attention_backward_d256_f16_64x64_wgmma_sm90a = {256, 256, MK_F16, 0, 0, 0, 0, 0, 64, 64, 2, 256, 4, 560, 0, 0};
#endif
#ifdef MKI_KEEP_attention_decode_d64_bf16_mma_portable
static const mki_attention_decode_traits mki_traits_attention_decode_d64_bf16_mma_portable = {64, 64, MK_BF16, MK_BF16, 64, 128, (mk_cache_format)0, (mk_cache_format)0};
#endif
#ifdef MKI_KEEP_attention_decode_d64_bf16_e4m3_mma_portable
static const mki_attention_decode_traits mki_traits_attention_decode_d64_bf16_e4m3_mma_portable = {64, 64, MK_BF16, MK_E4M3, 64, 128, (mk_cache_format)0, (mk_cache_format)0};
#endif
#ifdef MKI_KEEP_attention_decode_d64_f16_mma_portable
static const mki_attention_decode_traits mki_traits_attention_decode_d64_f16_mma_portable = {64, 64, MK_F16, MK_F16, 64, 128, (mk_cache_format)0, (mk_cache_format)0};
#endif
#ifdef MKI_KEEP_attention_decode_d128_bf16_mma_portable
static const mki_attention_decode_traits mki_traits_attention_decode_d128_bf16_mma_portable = {128, 128, MK_BF16, MK_BF16, 64, 64, (mk_cache_format)0, (mk_cache_format)0};
#endif
#ifdef MKI_KEEP_attention_decode_d128_bf16_e4m3_mma_portable
static const mki_attention_decode_traits mki_traits_attention_decode_d128_bf16_e4m3_mma_portable = {128, 128, MK_BF16, MK_E4M3, 64, 128, (mk_cache_format)0, (mk_cache_format)0};
#endif
#ifdef MKI_KEEP_attention_decode_d128_f16_e4m3_mma_portable
static const mki_attention_decode_traits mki_traits_attention_decode_d128_f16_e4m3_mma_portable = {128, 128, MK_F16, MK_E4M3, 64, 128, (mk_cache_format)0, (mk_cache_format)0};
#endif
#ifdef MKI_KEEP_attention_decode_d128_f16_mma_portable
static const mki_attention_decode_traits mki_traits_attention_decode_d128_f16_mma_portable = {128, 128, MK_F16, MK_F16, 64, 64, (mk_cache_format)0, (mk_cache_format)0};
#endif
#ifdef MKI_KEEP_attention_decode_d256_bf16_mma_portable
static const mki_attention_decode_traits mki_traits_attention_decode_d256_bf16_mma_portable = {256, 256, MK_BF16, MK_BF16, 32, 32, (mk_cache_format)0, (mk_cache_format)0};
#endif
#ifdef MKI_KEEP_attention_decode_d256_bf16_e4m3_mma_portable
static const mki_attention_decode_traits mki_traits_attention_decode_d256_bf16_e4m3_mma_portable = {256, 256, MK_BF16, MK_E4M3, 32, 64, (mk_cache_format)0, (mk_cache_format)0};
#endif
#ifdef MKI_KEEP_attention_decode_d256_f16_mma_portable
static const mki_attention_decode_traits mki_traits_attention_decode_d256_f16_mma_portable = {256, 256, MK_F16, MK_F16, 32, 32, (mk_cache_format)0, (mk_cache_format)0};
#endif
#ifdef MKI_KEEP_attention_decode_d512_bf16_mma_portable
static const mki_attention_decode_traits mki_traits_attention_decode_d512_bf16_mma_portable = {512, 512, MK_BF16, MK_BF16, 32, 16, (mk_cache_format)0, (mk_cache_format)0};
#endif
#ifdef MKI_KEEP_attention_decode_d512_f16_mma_portable
static const mki_attention_decode_traits mki_traits_attention_decode_d512_f16_mma_portable = {512, 512, MK_F16, MK_F16, 32, 16, (mk_cache_format)0, (mk_cache_format)0};
#endif
#ifdef MKI_KEEP_attention_decode_d576_bf16_mma_portable
static const mki_attention_decode_traits mki_traits_attention_decode_d576_bf16_mma_portable = {576, 512, MK_BF16, MK_BF16, 16, 32, (mk_cache_format)0, (mk_cache_format)0};
#endif
#ifdef MKI_KEEP_attention_decode_d576_f16_mma_portable
static const mki_attention_decode_traits mki_traits_attention_decode_d576_f16_mma_portable = {576, 512, MK_F16, MK_F16, 16, 32, (mk_cache_format)0, (mk_cache_format)0};
#endif
#ifdef MKI_KEEP_attention_decode_d576_bf16_mma_sm90a
static const mki_attention_decode_traits mki_traits_attention_decode_d576_bf16_mma_sm90a = {576, 512, MK_BF16, MK_BF16, 64, 32, (mk_cache_format)0, (mk_cache_format)0};
#endif
#ifdef MKI_KEEP_attention_forward_d64_bf16_128x128_mma_portable
static const mki_attention_forward_traits mki_traits_attention_forward_d64_bf16_128x128_mma_portable = {64, 64, MK_BF16, MK_BF16, MK_BF16, 0, 0, 0, 0, 0, 0, 128, 128, 1, 342, 0, 0, (mk_cache_format)0, (mk_cache_format)0, 0, 0, 0};
#endif
#ifdef MKI_KEEP_attention_forward_d64_bf16_split_64x64_mma_portable
static const mki_attention_forward_traits mki_traits_attention_forward_d64_bf16_split_64x64_mma_portable = {64, 64, MK_BF16, MK_BF16, MK_BF16, 0, 0, 0, 0, 0, 0, 64, 64, 1, 256, 1, 0, (mk_cache_format)0, (mk_cache_format)0, 0, 0, 0};
#endif
#ifdef MKI_KEEP_attention_forward_d64_f16_128x128_mma_portable
static const mki_attention_forward_traits mki_traits_attention_forward_d64_f16_128x128_mma_portable = {64, 64, MK_F16, MK_F16, MK_F16, 0, 0, 0, 0, 0, 0, 128, 128, 1, 342, 0, 0, (mk_cache_format)0, (mk_cache_format)0, 0, 0, 0};
#endif
#ifdef MKI_KEEP_attention_forward_d128_bf16_128x64_mma_portable
static const mki_attention_forward_traits mki_traits_attention_forward_d128_bf16_128x64_mma_portable = {128, 128, MK_BF16, MK_BF16, MK_BF16, 0, 0, 0, 0, 0, 0, 128, 64, 1, 389, 0, 0, (mk_cache_format)0, (mk_cache_format)0, 0, 0, 0};
#endif
#ifdef MKI_KEEP_attention_forward_d128_bf16_split_64x64_mma_portable
static const mki_attention_forward_traits mki_traits_attention_forward_d128_bf16_split_64x64_mma_portable = {128, 128, MK_BF16, MK_BF16, MK_BF16, 0, 0, 0, 0, 0, 0, 64, 64, 1, 291, 1, 0, (mk_cache_format)0, (mk_cache_format)0, 0, 0, 0};
#endif
#ifdef MKI_KEEP_attention_forward_d128_bf16_paged_64x64_mma_portable
static const mki_attention_forward_traits mki_traits_attention_forward_d128_bf16_paged_64x64_mma_portable = {128, 128, MK_BF16, MK_BF16, MK_BF16, 1, 0, 0, 0, 0, 0, 64, 64, 1, 291, 0, 0, (mk_cache_format)0, (mk_cache_format)0, 0, 0, 0};
#endif
#ifdef MKI_KEEP_attention_forward_d128_f16_128x64_mma_portable
static const mki_attention_forward_traits mki_traits_attention_forward_d128_f16_128x64_mma_portable = {128, 128, MK_F16, MK_F16, MK_F16, 0, 0, 0, 0, 0, 0, 128, 64, 1, 389, 0, 0, (mk_cache_format)0, (mk_cache_format)0, 0, 0, 0};
#endif
#ifdef MKI_KEEP_attention_forward_d256_bf16_64x64_mma_portable
static const mki_attention_forward_traits mki_traits_attention_forward_d256_bf16_64x64_mma_portable = {256, 256, MK_BF16, MK_BF16, MK_BF16, 0, 0, 0, 0, 0, 0, 64, 64, 1, 333, 0, 0, (mk_cache_format)0, (mk_cache_format)0, 0, 0, 0};
#endif
#ifdef MKI_KEEP_attention_forward_d256_f16_64x64_mma_portable
static const mki_attention_forward_traits mki_traits_attention_forward_d256_f16_64x64_mma_portable = {256, 256, MK_F16, MK_F16, MK_F16, 0, 0, 0, 0, 0, 0, 64, 64, 1, 333, 0, 0, (mk_cache_format)0, (mk_cache_format)0, 0, 0, 0};
#endif
#ifdef MKI_KEEP_attention_forward_d64_bf16_192x128_wgmma_sm90a
static const mki_attention_forward_traits mki_traits_attention_forward_d64_bf16_192x128_wgmma_sm90a = {64, 64, MK_BF16, MK_BF16, MK_BF16, 0, 0, 0, 0, 0, 0, 192, 128, 1, 600, 0, 0, (mk_cache_format)0, (mk_cache_format)0, 0, 1, 0};
#endif
#ifdef MKI_KEEP_attention_forward_d64_bf16_128x128_wgmma_sm90a
static const mki_attention_forward_traits mki_traits_attention_forward_d64_bf16_128x128_wgmma_sm90a = {64, 64, MK_BF16, MK_BF16, MK_BF16, 0, 0, 0, 0, 0, 0, 128, 128, 1, 533, 0, 0, (mk_cache_format)0, (mk_cache_format)0, 0, 0, 0};
#endif
#ifdef MKI_KEEP_attention_forward_d64_bf16_split_128x128_wgmma_sm90a
static const mki_attention_forward_traits mki_traits_attention_forward_d64_bf16_split_128x128_wgmma_sm90a = {64, 64, MK_BF16, MK_BF16, MK_BF16, 0, 0, 0, 0, 0, 0, 128, 128, 1, 600, 1, 0, (mk_cache_format)0, (mk_cache_format)0, 0, 0, 0};
#endif
#ifdef MKI_KEEP_attention_forward_d64_f16_192x128_wgmma_sm90a
static const mki_attention_forward_traits mki_traits_attention_forward_d64_f16_192x128_wgmma_sm90a = {64, 64, MK_F16, MK_F16, MK_F16, 0, 0, 0, 0, 0, 0, 192, 128, 1, 600, 0, 0, (mk_cache_format)0, (mk_cache_format)0, 0, 1, 0};
#endif
#ifdef MKI_KEEP_attention_forward_d64_f16_128x128_wgmma_sm90a
static const mki_attention_forward_traits mki_traits_attention_forward_d64_f16_128x128_wgmma_sm90a = {64, 64, MK_F16, MK_F16, MK_F16, 0, 0, 0, 0, 0, 0, 128, 128, 1, 533, 0, 0, (mk_cache_format)0, (mk_cache_format)0, 0, 0, 0};
#endif
#ifdef MKI_KEEP_attention_forward_d80_bf16_128x128_wgmma_sm90a
static const mki_attention_forward_traits mki_traits_attention_forward_d80_bf16_128x128_wgmma_sm90a = {80, 80, MK_BF16, MK_BF16, MK_BF16, 0, 0, 0, 0, 0, 0, 128, 128, 1, 642, 0, 0, (mk_cache_format)0, (mk_cache_format)0, 0, 0, 0};
#endif
#ifdef MKI_KEEP_attention_forward_d96_bf16_128x128_wgmma_sm90a
static const mki_attention_forward_traits mki_traits_attention_forward_d96_bf16_128x128_wgmma_sm90a = {96, 96, MK_BF16, MK_BF16, MK_BF16, 0, 0, 0, 0, 0, 0, 128, 128, 1, 675, 0, 0, (mk_cache_format)0, (mk_cache_format)0, 0, 0, 0};
#endif
#ifdef MKI_KEEP_attention_forward_d128_bf16_128x128_wgmma_sm90a
static const mki_attention_forward_traits mki_traits_attention_forward_d128_bf16_128x128_wgmma_sm90a = {128, 128, MK_BF16, MK_BF16, MK_BF16, 0, 0, 0, 0, 0, 0, 128, 128, 1, 756, 0, 0, (mk_cache_format)0, (mk_cache_format)0, 0, 0, 0};
static const char *const mki_aliases_attention_forward_d128_bf16_128x128_wgmma_sm90a[] = {"attention_forward_d128_bf16_128x160_wgmma_sm90a", NULL};
#endif
#ifdef MKI_KEEP_attention_forward_d128_bf16_192x128_wgmma_sm90a
static const mki_attention_forward_traits mki_traits_attention_forward_d128_bf16_192x128_wgmma_sm90a = {128, 128, MK_BF16, MK_BF16, MK_BF16, 0, 0, 0, 0, 0, 0, 192, 128, 1, 792, 0, 0, (mk_cache_format)0, (mk_cache_format)0, 0, 1, 0};
static const char *const mki_aliases_attention_forward_d128_bf16_192x128_wgmma_sm90a[] = {"attention_forward_d128_bf16_192x80_wgmma_sm90a", NULL};
#endif
#ifdef MKI_KEEP_attention_forward_d128_bf16_split_128x128_wgmma_sm90a
static const mki_attention_forward_traits mki_traits_attention_forward_d128_bf16_split_128x128_wgmma_sm90a = {128, 128, MK_BF16, MK_BF16, MK_BF16, 0, 0, 0, 0, 0, 0, 128, 128, 1, 720, 1, 0, (mk_cache_format)0, (mk_cache_format)0, 0, 0, 0};
#endif
#ifdef MKI_KEEP_attention_forward_d128_bf16_paged_128x128_wgmma_sm90a
static const mki_attention_forward_traits mki_traits_attention_forward_d128_bf16_paged_128x128_wgmma_sm90a = {128, 128, MK_BF16, MK_BF16, MK_BF16, 1, 0, 0, 0, 0, 0, 128, 128, 1, 720, 0, 0, (mk_cache_format)0, (mk_cache_format)0, 0, 0, 0};
#endif
#ifdef MKI_KEEP_attention_forward_d128_e4m3_obf16_128x128_wgmma_sm90a
static const mki_attention_forward_traits mki_traits_attention_forward_d128_e4m3_obf16_128x128_wgmma_sm90a = {128, 128, MK_E4M3, MK_E4M3, MK_BF16, 0, 0, 0, 0, 0, 0, 128, 128, 1, 720, 0, 0, (mk_cache_format)0, (mk_cache_format)0, 0, 0, 0};
#endif
#ifdef MKI_KEEP_attention_forward_d128_e4m3_obf16_fast_128x192_wgmma_sm90a
static const mki_attention_forward_traits mki_traits_attention_forward_d128_e4m3_obf16_fast_128x192_wgmma_sm90a = {128, 128, MK_E4M3, MK_E4M3, MK_BF16, 0, 0, 0, 0, 0, 1, 128, 192, 1, 977, 0, 0, (mk_cache_format)0, (mk_cache_format)0, 0, 1, 0};
#endif
#ifdef MKI_KEEP_attention_forward_d128_e4m3_obf16_fast_192x128_wgmma_sm90a
static const mki_attention_forward_traits mki_traits_attention_forward_d128_e4m3_obf16_fast_192x128_wgmma_sm90a = {128, 128, MK_E4M3, MK_E4M3, MK_BF16, 0, 0, 0, 0, 0, 1, 192, 128, 1, 1081, 0, 0, (mk_cache_format)0, (mk_cache_format)0, 0, 1, 0};
static const char *const mki_aliases_attention_forward_d128_e4m3_obf16_fast_192x128_wgmma_sm90a[] = {"attention_forward_d128_e4m3_obf16_fast_192x96_wgmma_sm90a", NULL};
#endif
#ifdef MKI_KEEP_attention_forward_d128_f16_128x128_wgmma_sm90a
static const mki_attention_forward_traits mki_traits_attention_forward_d128_f16_128x128_wgmma_sm90a = {128, 128, MK_F16, MK_F16, MK_F16, 0, 0, 0, 0, 0, 0, 128, 128, 1, 756, 0, 0, (mk_cache_format)0, (mk_cache_format)0, 0, 0, 0};
static const char *const mki_aliases_attention_forward_d128_f16_128x128_wgmma_sm90a[] = {"attention_forward_d128_f16_128x160_wgmma_sm90a", NULL};
#endif
#ifdef MKI_KEEP_attention_forward_d128_f16_192x128_wgmma_sm90a
static const mki_attention_forward_traits mki_traits_attention_forward_d128_f16_192x128_wgmma_sm90a = {128, 128, MK_F16, MK_F16, MK_F16, 0, 0, 0, 0, 0, 0, 192, 128, 1, 792, 0, 0, (mk_cache_format)0, (mk_cache_format)0, 0, 1, 0};
static const char *const mki_aliases_attention_forward_d128_f16_192x128_wgmma_sm90a[] = {"attention_forward_d128_f16_192x80_wgmma_sm90a", NULL};
#endif
#ifdef MKI_KEEP_attention_forward_d128_f16_split_128x128_wgmma_sm90a
static const mki_attention_forward_traits mki_traits_attention_forward_d128_f16_split_128x128_wgmma_sm90a = {128, 128, MK_F16, MK_F16, MK_F16, 0, 0, 0, 0, 0, 0, 128, 128, 1, 720, 1, 0, (mk_cache_format)0, (mk_cache_format)0, 0, 0, 0};
#endif
#ifdef MKI_KEEP_attention_forward_d192v128_bf16_128x128_wgmma_sm90a
static const mki_attention_forward_traits mki_traits_attention_forward_d192v128_bf16_128x128_wgmma_sm90a = {192, 128, MK_BF16, MK_BF16, MK_BF16, 0, 0, 0, 0, 0, 0, 128, 128, 1, 750, 0, 0, (mk_cache_format)0, (mk_cache_format)0, 0, 0, 0};
#endif
#ifdef MKI_KEEP_attention_forward_d256_bf16_128x80_wgmma_sm90a
static const mki_attention_forward_traits mki_traits_attention_forward_d256_bf16_128x80_wgmma_sm90a = {256, 256, MK_BF16, MK_BF16, MK_BF16, 0, 0, 0, 0, 0, 0, 128, 80, 1, 800, 0, 0, (mk_cache_format)0, (mk_cache_format)0, 0, 1, 0};
#endif
#ifdef MKI_KEEP_attention_forward_d256_bf16_split_128x64_wgmma_sm90a
static const mki_attention_forward_traits mki_traits_attention_forward_d256_bf16_split_128x64_wgmma_sm90a = {256, 256, MK_BF16, MK_BF16, MK_BF16, 0, 0, 0, 0, 0, 0, 128, 64, 1, 711, 1, 0, (mk_cache_format)0, (mk_cache_format)0, 0, 0, 0};
#endif
#ifdef MKI_KEEP_attention_forward_d256_f16_128x80_wgmma_sm90a
static const mki_attention_forward_traits mki_traits_attention_forward_d256_f16_128x80_wgmma_sm90a = {256, 256, MK_F16, MK_F16, MK_F16, 0, 0, 0, 0, 0, 0, 128, 80, 1, 800, 0, 0, (mk_cache_format)0, (mk_cache_format)0, 0, 1, 0};
#endif
#ifdef MKI_KEEP_attention_forward_d576v512_bf16_split_64x64_wgmma_sm90a
static const mki_attention_forward_traits mki_traits_attention_forward_d576v512_bf16_split_64x64_wgmma_sm90a = {576, 512, MK_BF16, MK_BF16, MK_BF16, 0, 0, 0, 0, 0, 0, 64, 64, 1, 700, 1, 0, (mk_cache_format)0, (mk_cache_format)0, 0, 0, 0};
#endif
#ifdef MKI_KEEP_cache_append_plain
static const mki_cache_append_traits mki_traits_cache_append_plain = {0};
#endif
#ifdef MKI_KEEP_causal_conv_bf16_mma_portable
static const mki_gated_delta_traits mki_traits_causal_conv_bf16_mma_portable = {MKI_DELTA_CONV, MK_BF16, 0, 0};
#endif
#ifdef MKI_KEEP_gated_delta_decode_d128_bf16_mma_portable
static const mki_gated_delta_traits mki_traits_gated_delta_decode_d128_bf16_mma_portable = {MKI_DELTA_DECODE, MK_BF16, 128, 0};
#endif
#ifdef MKI_KEEP_gated_delta_forward_d128_bf16_mma_portable
static const mki_gated_delta_traits mki_traits_gated_delta_forward_d128_bf16_mma_portable = {MKI_DELTA_FORWARD, MK_BF16, 128, 0};
#endif
#ifdef MKI_KEEP_gated_delta_prepare_d128_bf16_mma_portable
static const mki_delta_helper_traits mki_traits_gated_delta_prepare_d128_bf16_mma_portable = {MKI_DELTA_PREPARE, MK_BF16, 128, 0, 11264};
#endif
#ifdef MKI_KEEP_gated_delta_backward_d128_bf16_wgmma_sm90a
static const mki_gated_delta_traits mki_traits_gated_delta_backward_d128_bf16_wgmma_sm90a = {MKI_DELTA_BACKWARD, MK_BF16, 128, 0};
#endif
#ifdef MKI_KEEP_gated_delta_replay_d128_bf16_wgmma_sm90a
static const mki_delta_helper_traits mki_traits_gated_delta_replay_d128_bf16_wgmma_sm90a = {MKI_DELTA_REPLAY, MK_BF16, 128, 0, 11264};
#endif
#ifdef MKI_KEEP_gated_delta_gradients_d128_bf16_mma_sm90a
static const mki_delta_helper_traits mki_traits_gated_delta_gradients_d128_bf16_mma_sm90a = {MKI_DELTA_GRADIENTS, MK_BF16, 128, 0, 11264};
#endif
#ifdef MKI_KEEP_gated_delta_forward_d128_bf16_wgmma_sm90a
static const mki_gated_delta_traits mki_traits_gated_delta_forward_d128_bf16_wgmma_sm90a = {MKI_DELTA_FORWARD, MK_BF16, 128, 0};
#endif
#ifdef MKI_KEEP_grouped_gemm_dw_bf16_128x128_mma_portable
static const mki_grouped_gemm_traits mki_traits_grouped_gemm_dw_bf16_128x128_mma_portable = {MK_BF16, MK_GEMM_DW, 0, 128, 128, 0, 0, 300, (mk_format)0, 0};
#endif
#ifdef MKI_KEEP_grouped_gemm_dx_bf16_128x128_mma_portable
static const mki_grouped_gemm_traits mki_traits_grouped_gemm_dx_bf16_128x128_mma_portable = {MK_BF16, MK_GEMM_DX, 0, 128, 128, 0, 0, 300, (mk_format)0, 0};
#endif
#ifdef MKI_KEEP_grouped_gemm_bf16_128x128_mma_portable
static const mki_grouped_gemm_traits mki_traits_grouped_gemm_bf16_128x128_mma_portable = {MK_BF16, MK_GEMM_FORWARD, 0, 128, 128, 0, 0, 300, (mk_format)0, 0};
#endif
#ifdef MKI_KEEP_grouped_gemm_e4m3_128x128_mma_portable
static const mki_grouped_gemm_traits mki_traits_grouped_gemm_e4m3_128x128_mma_portable = {MK_E4M3, MK_GEMM_FORWARD, 0, 128, 128, 0, 0, 300, (mk_format)0, 0};
#endif
#ifdef MKI_KEEP_grouped_gemm_e4m3_fp8_block_64x128_mma_portable
static const mki_grouped_gemm_traits mki_traits_grouped_gemm_e4m3_fp8_block_64x128_mma_portable = {MK_E4M3, MK_GEMM_FORWARD, 0, 64, 128, 0, 0, 300, MK_FORMAT_FP8_BLOCK, 0};
#endif
#ifdef MKI_KEEP_grouped_gemm_dw_f16_128x128_mma_portable
static const mki_grouped_gemm_traits mki_traits_grouped_gemm_dw_f16_128x128_mma_portable = {MK_F16, MK_GEMM_DW, 0, 128, 128, 0, 0, 300, (mk_format)0, 0};
#endif
#ifdef MKI_KEEP_grouped_gemm_dx_f16_128x128_mma_portable
static const mki_grouped_gemm_traits mki_traits_grouped_gemm_dx_f16_128x128_mma_portable = {MK_F16, MK_GEMM_DX, 0, 128, 128, 0, 0, 300, (mk_format)0, 0};
#endif
#ifdef MKI_KEEP_grouped_gemm_f16_128x128_mma_portable
static const mki_grouped_gemm_traits mki_traits_grouped_gemm_f16_128x128_mma_portable = {MK_F16, MK_GEMM_FORWARD, 0, 128, 128, 0, 0, 300, (mk_format)0, 0};
#endif
#ifdef MKI_KEEP_grouped_gemm_dw_bf16_256x128_wgmma_sm90a
static const mki_grouped_gemm_traits mki_traits_grouped_gemm_dw_bf16_256x128_wgmma_sm90a = {MK_BF16, MK_GEMM_DW, 0, 256, 128, 0, 0, 780, (mk_format)0, 0};
#endif
#ifdef MKI_KEEP_grouped_gemm_dx_bf16_256x128_wgmma_sm90a
static const mki_grouped_gemm_traits mki_traits_grouped_gemm_dx_bf16_256x128_wgmma_sm90a = {MK_BF16, MK_GEMM_DX, 0, 256, 128, 0, 0, 780, (mk_format)0, 0};
#endif
#ifdef MKI_KEEP_grouped_gemm_bf16_256x128_wgmma_sm90a
static const mki_grouped_gemm_traits mki_traits_grouped_gemm_bf16_256x128_wgmma_sm90a = {MK_BF16, MK_GEMM_FORWARD, 0, 256, 128, 0, 0, 780, (mk_format)0, 0};
#endif
#ifdef MKI_KEEP_grouped_gemm_bf16_64x128_wgmma_sm90a
static const mki_grouped_gemm_traits mki_traits_grouped_gemm_bf16_64x128_wgmma_sm90a = {MK_BF16, MK_GEMM_FORWARD, 0, 64, 128, 0, 0, 780, (mk_format)0, 0};
#endif
#ifdef MKI_KEEP_grouped_gemm_e4m3_256x128_wgmma_sm90a
static const mki_grouped_gemm_traits mki_traits_grouped_gemm_e4m3_256x128_wgmma_sm90a = {MK_E4M3, MK_GEMM_FORWARD, 0, 256, 128, 0, 0, 1350, (mk_format)0, 0};
#endif
#ifdef MKI_KEEP_grouped_gemm_e4m3_fp8_block_192x128_wgmma_sm90a
static const mki_grouped_gemm_traits mki_traits_grouped_gemm_e4m3_fp8_block_192x128_wgmma_sm90a = {MK_E4M3, MK_GEMM_FORWARD, 0, 192, 128, 0, 0, 1350, MK_FORMAT_FP8_BLOCK, 0};
static const char *const mki_aliases_grouped_gemm_e4m3_fp8_block_192x128_wgmma_sm90a[] = {"grouped_gemm_e4m3_fp8_block_256x128_wgmma_sm90a", NULL};
#endif
#ifdef MKI_KEEP_grouped_gemm_e4m3_fp8_block_64x128_wgmma_sm90a
static const mki_grouped_gemm_traits mki_traits_grouped_gemm_e4m3_fp8_block_64x128_wgmma_sm90a = {MK_E4M3, MK_GEMM_FORWARD, 0, 64, 128, 0, 0, 1350, MK_FORMAT_FP8_BLOCK, 0};
#endif
#ifdef MKI_KEEP_grouped_gemm_e4m3_64x128_wgmma_sm90a
static const mki_grouped_gemm_traits mki_traits_grouped_gemm_e4m3_64x128_wgmma_sm90a = {MK_E4M3, MK_GEMM_FORWARD, 0, 64, 128, 0, 0, 1350, (mk_format)0, 0};
#endif
#ifdef MKI_KEEP_grouped_gemm_e4m3_fast_256x128_wgmma_sm90a
static const mki_grouped_gemm_traits mki_traits_grouped_gemm_e4m3_fast_256x128_wgmma_sm90a = {MK_E4M3, MK_GEMM_FORWARD, 1, 256, 128, 0, 0, 1500, (mk_format)0, 0};
#endif
#ifdef MKI_KEEP_grouped_gemm_dw_f16_256x128_wgmma_sm90a
static const mki_grouped_gemm_traits mki_traits_grouped_gemm_dw_f16_256x128_wgmma_sm90a = {MK_F16, MK_GEMM_DW, 0, 256, 128, 0, 0, 780, (mk_format)0, 0};
#endif
#ifdef MKI_KEEP_grouped_gemm_dx_f16_256x128_wgmma_sm90a
static const mki_grouped_gemm_traits mki_traits_grouped_gemm_dx_f16_256x128_wgmma_sm90a = {MK_F16, MK_GEMM_DX, 0, 256, 128, 0, 0, 780, (mk_format)0, 0};
#endif
#ifdef MKI_KEEP_grouped_gemm_f16_256x128_wgmma_sm90a
static const mki_grouped_gemm_traits mki_traits_grouped_gemm_f16_256x128_wgmma_sm90a = {MK_F16, MK_GEMM_FORWARD, 0, 256, 128, 0, 0, 780, (mk_format)0, 0};
#endif
#ifdef MKI_KEEP_moe_swiglu_bf16_128x128_mma_portable
static const mki_moe_traits mki_traits_moe_swiglu_bf16_128x128_mma_portable = {MK_BF16, 5, 0, 128, 128, 300, (mk_format)0, 0};
#endif
#ifdef MKI_KEEP_moe_swiglu_bf16_1x16_mma_portable
static const mki_moe_traits mki_traits_moe_swiglu_bf16_1x16_mma_portable = {MK_BF16, 5, 0, 1, 16, 110, (mk_format)0, 0};
#endif
#ifdef MKI_KEEP_moe_thin_down_bf16
static const mki_moe_thin_down_traits mki_traits_moe_thin_down_bf16 = {MK_BF16};
#endif
#ifdef MKI_KEEP_moe_combine_bf16
static const mki_moe_combine_traits mki_traits_moe_combine_bf16 = {MK_BF16};
#endif
#ifdef MKI_KEEP_moe_swiglu_bf16_192x256_wgmma_sm90a
static const mki_moe_traits mki_traits_moe_swiglu_bf16_192x256_wgmma_sm90a = {MK_BF16, 5, 0, 192, 256, 780, (mk_format)0, 0};
#endif
#ifdef MKI_KEEP_moe_swiglu_bf16_64x128_wgmma_sm90a
static const mki_moe_traits mki_traits_moe_swiglu_bf16_64x128_wgmma_sm90a = {MK_BF16, 5, 0, 64, 128, 780, (mk_format)0, 0};
#endif
#ifdef MKI_KEEP_moe_backward_swiglu_bf16_128x128_mma_portable
static const mki_moe_backward_traits mki_traits_moe_backward_swiglu_bf16_128x128_mma_portable = {MK_BF16, 5, 0, 128, 128, 300, (mk_format)0, 0};
#endif
#ifdef MKI_KEEP_moe_dweights_bf16
static const mki_moe_dweights_traits mki_traits_moe_dweights_bf16 = {MK_BF16};
#endif
#ifdef MKI_KEEP_moe_dbias_bf16
static const mki_moe_dbias_traits mki_traits_moe_dbias_bf16 = {MK_BF16};
#endif
#ifdef MKI_KEEP_moe_backward_swiglu_bf16_192x256_wgmma_sm90a
static const mki_moe_backward_traits mki_traits_moe_backward_swiglu_bf16_192x256_wgmma_sm90a = {MK_BF16, 5, 0, 192, 256, 780, (mk_format)0, 0};
#endif
#ifdef MKI_KEEP_thd_copy_mma_portable
static const mki_thd_traits mki_traits_thd_copy_mma_portable = {MKI_THD_COPY, 8};
#endif
#ifdef MKI_KEEP_thd_blend_mma_portable
static const mki_thd_traits mki_traits_thd_blend_mma_portable = {MKI_THD_BLEND, 8};
#endif
#ifdef MKI_KEEP_thd_lse_mma_portable
static const mki_thd_traits mki_traits_thd_lse_mma_portable = {MKI_THD_LSE, 8};
#endif
#ifdef MKI_KEEP_thd_index_mma_portable
static const mki_thd_traits mki_traits_thd_index_mma_portable = {MKI_THD_INDEX, 64};
#endif

static const mki_row mki_table[] = {
#ifdef MKI_KEEP_attention_backward_d64_bf16_64x128_mma_portable
    {{"attention_backward_d64_bf16_64x128_mma_portable", "attention_backward", "attention_backward", "portable",
      "head_dim=64 v_head_dim=64 dtype=bf16 softcap=0 alibi=0 mask=0 dropout=0 walks=0 tile_m=64 tile_n=128 cluster=1 accum_columns=64 dkv_counters=4 speed=300 gradients=0 pattern=0", MK_FAMILY_MMA, 128, 49712},
     "mk_attention_backward_d64_bf16_64x128_mma_portable", 0, 2, &mki_traits_attention_backward_d64_bf16_64x128_mma_portable,
     mk_attention_backward_d64_bf16_64x128_mma_portable_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_tile_table_mma_portable
    {{"tile_table_mma_portable", "attention_backward", "tile_table", "portable",
      "", MK_FAMILY_MMA, 128, 128},
     "mk_tile_table_mma_portable", 0, 1, NULL,
     mk_tile_table_mma_portable_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_backward_prepare_mma_portable
    {{"backward_prepare_mma_portable", "attention_backward", "backward_prepare", "portable",
      "", MK_FAMILY_MMA, 256, 0},
     "mk_backward_prepare_mma_portable", 0, 4, NULL,
     mk_backward_prepare_mma_portable_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_backward_sinks_mma_portable
    {{"backward_sinks_mma_portable", "attention_backward", "backward_sinks", "portable",
      "", MK_FAMILY_MMA, 1024, 128},
     "mk_backward_sinks_mma_portable", 0, 1, NULL,
     mk_backward_sinks_mma_portable_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_attention_backward_d64_f16_64x128_mma_portable
    {{"attention_backward_d64_f16_64x128_mma_portable", "attention_backward", "attention_backward", "portable",
      "head_dim=64 v_head_dim=64 dtype=f16 softcap=0 alibi=0 mask=0 dropout=0 walks=0 tile_m=64 tile_n=128 cluster=1 accum_columns=64 dkv_counters=4 speed=300 gradients=0 pattern=0", MK_FAMILY_MMA, 128, 49712},
     "mk_attention_backward_d64_f16_64x128_mma_portable", 0, 2, &mki_traits_attention_backward_d64_f16_64x128_mma_portable,
     mk_attention_backward_d64_f16_64x128_mma_portable_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_attention_backward_d128_bf16_64x128_mma_portable
    {{"attention_backward_d128_bf16_64x128_mma_portable", "attention_backward", "attention_backward", "portable",
      "head_dim=128 v_head_dim=128 dtype=bf16 softcap=0 alibi=0 mask=0 dropout=0 walks=0 tile_m=64 tile_n=128 cluster=1 accum_columns=128 dkv_counters=4 speed=300 gradients=0 pattern=0", MK_FAMILY_MMA, 256, 98864},
     "mk_attention_backward_d128_bf16_64x128_mma_portable", 0, 1, &mki_traits_attention_backward_d128_bf16_64x128_mma_portable,
     mk_attention_backward_d128_bf16_64x128_mma_portable_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_attention_backward_d128_f16_64x128_mma_portable
    {{"attention_backward_d128_f16_64x128_mma_portable", "attention_backward", "attention_backward", "portable",
      "head_dim=128 v_head_dim=128 dtype=f16 softcap=0 alibi=0 mask=0 dropout=0 walks=0 tile_m=64 tile_n=128 cluster=1 accum_columns=128 dkv_counters=4 speed=300 gradients=0 pattern=0", MK_FAMILY_MMA, 256, 98864},
     "mk_attention_backward_d128_f16_64x128_mma_portable", 0, 1, &mki_traits_attention_backward_d128_f16_64x128_mma_portable,
     mk_attention_backward_d128_f16_64x128_mma_portable_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_attention_backward_d256_bf16_32x64_mma_portable
    {{"attention_backward_d256_bf16_32x64_mma_portable", "attention_backward", "attention_backward", "portable",
      "head_dim=256 v_head_dim=256 dtype=bf16 softcap=0 alibi=0 mask=0 dropout=0 walks=0 tile_m=32 tile_n=64 cluster=1 accum_columns=256 dkv_counters=4 speed=230 gradients=0 pattern=0", MK_FAMILY_MMA, 256, 98608},
     "mk_attention_backward_d256_bf16_32x64_mma_portable", 0, 1, &mki_traits_attention_backward_d256_bf16_32x64_mma_portable,
     mk_attention_backward_d256_bf16_32x64_mma_portable_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_attention_backward_d256_f16_32x64_mma_portable
    {{"attention_backward_d256_f16_32x64_mma_portable", "attention_backward", "attention_backward", "portable",
      "head_dim=256 v_head_dim=256 dtype=f16 softcap=0 alibi=0 mask=0 dropout=0 walks=0 tile_m=32 tile_n=64 cluster=1 accum_columns=256 dkv_counters=4 speed=230 gradients=0 pattern=0", MK_FAMILY_MMA, 256, 98608},
     "mk_attention_backward_d256_f16_32x64_mma_portable", 0, 1, &mki_traits_attention_backward_d256_f16_32x64_mma_portable,
     mk_attention_backward_d256_f16_32x64_mma_portable_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_attention_backward_d64_bf16_128x128_wgmma_sm90a
    {{"attention_backward_d64_bf16_128x128_wgmma_sm90a", "attention_backward", "attention_backward", "sm_90a",
      "head_dim=64 v_head_dim=64 dtype=bf16 softcap=0 alibi=0 mask=0 dropout=0 walks=0 tile_m=128 tile_n=128 cluster=1 accum_columns=64 dkv_counters=4 speed=620 gradients=0 pattern=0", MK_FAMILY_WGMMA, 384, 215488},
     "mk_attention_backward_d64_bf16_128x128_wgmma_sm90a", 90, 1, &mki_traits_attention_backward_d64_bf16_128x128_wgmma_sm90a,
     mk_attention_backward_d64_bf16_128x128_wgmma_sm90a_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_tile_table_wgmma_sm90a
    {{"tile_table_wgmma_sm90a", "attention_backward", "tile_table", "sm_90a",
      "", MK_FAMILY_WGMMA, 128, 128},
     "mk_tile_table_wgmma_sm90a", 90, 1, NULL,
     mk_tile_table_wgmma_sm90a_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_backward_prepare_wgmma_sm90a
    {{"backward_prepare_wgmma_sm90a", "attention_backward", "backward_prepare", "sm_90a",
      "", MK_FAMILY_WGMMA, 256, 0},
     "mk_backward_prepare_wgmma_sm90a", 90, 4, NULL,
     mk_backward_prepare_wgmma_sm90a_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_backward_sinks_wgmma_sm90a
    {{"backward_sinks_wgmma_sm90a", "attention_backward", "backward_sinks", "sm_90a",
      "", MK_FAMILY_WGMMA, 1024, 128},
     "mk_backward_sinks_wgmma_sm90a", 90, 1, NULL,
     mk_backward_sinks_wgmma_sm90a_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_attention_backward_d64_f16_128x128_wgmma_sm90a
    {{"attention_backward_d64_f16_128x128_wgmma_sm90a", "attention_backward", "attention_backward", "sm_90a",
      "head_dim=64 v_head_dim=64 dtype=f16 softcap=0 alibi=0 mask=0 dropout=0 walks=0 tile_m=128 tile_n=128 cluster=1 accum_columns=64 dkv_counters=4 speed=620 gradients=0 pattern=0", MK_FAMILY_WGMMA, 384, 215488},
     "mk_attention_backward_d64_f16_128x128_wgmma_sm90a", 90, 1, &mki_traits_attention_backward_d64_f16_128x128_wgmma_sm90a,
     mk_attention_backward_d64_f16_128x128_wgmma_sm90a_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_attention_backward_d80_bf16_64x128_wgmma_sm90a
    {{"attention_backward_d80_bf16_64x128_wgmma_sm90a", "attention_backward", "attention_backward", "sm_90a",
      "head_dim=80 v_head_dim=80 dtype=bf16 softcap=0 alibi=0 mask=0 dropout=0 walks=0 tile_m=64 tile_n=128 cluster=1 accum_columns=128 dkv_counters=4 speed=620 gradients=0 pattern=0", MK_FAMILY_WGMMA, 384, 230848},
     "mk_attention_backward_d80_bf16_64x128_wgmma_sm90a", 90, 1, &mki_traits_attention_backward_d80_bf16_64x128_wgmma_sm90a,
     mk_attention_backward_d80_bf16_64x128_wgmma_sm90a_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_attention_backward_d96_bf16_64x128_wgmma_sm90a
    {{"attention_backward_d96_bf16_64x128_wgmma_sm90a", "attention_backward", "attention_backward", "sm_90a",
      "head_dim=96 v_head_dim=96 dtype=bf16 softcap=0 alibi=0 mask=0 dropout=0 walks=0 tile_m=64 tile_n=128 cluster=1 accum_columns=128 dkv_counters=4 speed=620 gradients=0 pattern=0", MK_FAMILY_WGMMA, 384, 230848},
     "mk_attention_backward_d96_bf16_64x128_wgmma_sm90a", 90, 1, &mki_traits_attention_backward_d96_bf16_64x128_wgmma_sm90a,
     mk_attention_backward_d96_bf16_64x128_wgmma_sm90a_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_attention_backward_d128_bf16_64x128_wgmma_sm90a
    {{"attention_backward_d128_bf16_64x128_wgmma_sm90a", "attention_backward", "attention_backward", "sm_90a",
      "head_dim=128 v_head_dim=128 dtype=bf16 softcap=0 alibi=0 mask=0 dropout=0 walks=0 tile_m=64 tile_n=128 cluster=1 accum_columns=128 dkv_counters=4 speed=620 gradients=0 pattern=0", MK_FAMILY_WGMMA, 384, 230848},
     "mk_attention_backward_d128_bf16_64x128_wgmma_sm90a", 90, 1, &mki_traits_attention_backward_d128_bf16_64x128_wgmma_sm90a,
     mk_attention_backward_d128_bf16_64x128_wgmma_sm90a_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_attention_backward_d128_f16_64x128_wgmma_sm90a
    {{"attention_backward_d128_f16_64x128_wgmma_sm90a", "attention_backward", "attention_backward", "sm_90a",
      "head_dim=128 v_head_dim=128 dtype=f16 softcap=0 alibi=0 mask=0 dropout=0 walks=0 tile_m=64 tile_n=128 cluster=1 accum_columns=128 dkv_counters=4 speed=620 gradients=0 pattern=0", MK_FAMILY_WGMMA, 384, 230848},
     "mk_attention_backward_d128_f16_64x128_wgmma_sm90a", 90, 1, &mki_traits_attention_backward_d128_f16_64x128_wgmma_sm90a,
     mk_attention_backward_d128_f16_64x128_wgmma_sm90a_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_attention_backward_d192_v128_bf16_64x128_wgmma_sm90a
    {{"attention_backward_d192_v128_bf16_64x128_wgmma_sm90a", "attention_backward", "attention_backward", "sm_90a",
      "head_dim=192 v_head_dim=128 dtype=bf16 softcap=0 alibi=0 mask=0 dropout=0 walks=0 tile_m=64 tile_n=128 cluster=1 accum_columns=192 dkv_counters=4 speed=620 gradients=0 pattern=0", MK_FAMILY_WGMMA, 384, 230832},
     "mk_attention_backward_d192_v128_bf16_64x128_wgmma_sm90a", 90, 1, &mki_traits_attention_backward_d192_v128_bf16_64x128_wgmma_sm90a,
     mk_attention_backward_d192_v128_bf16_64x128_wgmma_sm90a_find, NULL, 0,
     false, mki_aliases_attention_backward_d192_v128_bf16_64x128_wgmma_sm90a},
#endif
#ifdef MKI_KEEP_attention_backward_d256_bf16_64x64_wgmma_sm90a
    {{"attention_backward_d256_bf16_64x64_wgmma_sm90a", "attention_backward", "attention_backward", "sm_90a",
      "head_dim=256 v_head_dim=256 dtype=bf16 softcap=0 alibi=0 mask=0 dropout=0 walks=0 tile_m=64 tile_n=64 cluster=2 accum_columns=256 dkv_counters=4 speed=560 gradients=0 pattern=0", MK_FAMILY_WGMMA, 384, 230848},
     "mk_attention_backward_d256_bf16_64x64_wgmma_sm90a", 90, 1, &mki_traits_attention_backward_d256_bf16_64x64_wgmma_sm90a,
     mk_attention_backward_d256_bf16_64x64_wgmma_sm90a_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_attention_backward_d256_f16_64x64_wgmma_sm90a
    {{"attention_backward_d256_f16_64x64_wgmma_sm90a", "attention_backward", "attention_backward", "sm_90a",
      "head_dim=256 v_head_dim=256 dtype=f16 softcap=0 alibi=0 mask=0 dropout=0 walks=0 tile_m=64 tile_n=64 cluster=2 accum_columns=256 dkv_counters=4 speed=560 gradients=0 pattern=0", MK_FAMILY_WGMMA, 384, 230848},
     "mk_attention_backward_d256_f16_64x64_wgmma_sm90a", 90, 1, &mki_traits_attention_backward_d256_f16_64x64_wgmma_sm90a,
     mk_attention_backward_d256_f16_64x64_wgmma_sm90a_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_attention_decode_d64_bf16_mma_portable
    {{"attention_decode_d64_bf16_mma_portable", "attention_decode", "attention_decode", "portable",
      "head_dim=64 v_head_dim=64 dtype=bf16 kv_dtype=bf16 tile_m=64 tile_n=128 k_format=0 v_format=0", MK_FAMILY_MMA, 128, 99328},
     "mk_attention_decode_d64_bf16_mma_portable", 0, 2, &mki_traits_attention_decode_d64_bf16_mma_portable,
     mk_attention_decode_d64_bf16_mma_portable_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_decode_combine_mma_portable
    {{"decode_combine_mma_portable", "attention_decode", "decode_combine", "portable",
      "", MK_FAMILY_MMA, 128, 0},
     "mk_decode_combine_mma_portable", 0, 7, NULL,
     mk_decode_combine_mma_portable_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_attention_merge_mma_portable
    {{"attention_merge_mma_portable", "attention_decode", "attention_merge", "portable",
      "", MK_FAMILY_MMA, 128, 0},
     "mk_attention_merge_mma_portable", 0, 7, NULL,
     mk_attention_merge_mma_portable_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_attention_decode_d64_bf16_e4m3_mma_portable
    {{"attention_decode_d64_bf16_e4m3_mma_portable", "attention_decode", "attention_decode", "portable",
      "head_dim=64 v_head_dim=64 dtype=bf16 kv_dtype=e4m3 tile_m=64 tile_n=128 k_format=0 v_format=0", MK_FAMILY_MMA, 128, 99328},
     "mk_attention_decode_d64_bf16_e4m3_mma_portable", 0, 2, &mki_traits_attention_decode_d64_bf16_e4m3_mma_portable,
     mk_attention_decode_d64_bf16_e4m3_mma_portable_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_attention_decode_d64_f16_mma_portable
    {{"attention_decode_d64_f16_mma_portable", "attention_decode", "attention_decode", "portable",
      "head_dim=64 v_head_dim=64 dtype=f16 kv_dtype=f16 tile_m=64 tile_n=128 k_format=0 v_format=0", MK_FAMILY_MMA, 128, 99328},
     "mk_attention_decode_d64_f16_mma_portable", 0, 2, &mki_traits_attention_decode_d64_f16_mma_portable,
     mk_attention_decode_d64_f16_mma_portable_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_attention_decode_d128_bf16_mma_portable
    {{"attention_decode_d128_bf16_mma_portable", "attention_decode", "attention_decode", "portable",
      "head_dim=128 v_head_dim=128 dtype=bf16 kv_dtype=bf16 tile_m=64 tile_n=64 k_format=0 v_format=0", MK_FAMILY_MMA, 128, 99328},
     "mk_attention_decode_d128_bf16_mma_portable", 0, 2, &mki_traits_attention_decode_d128_bf16_mma_portable,
     mk_attention_decode_d128_bf16_mma_portable_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_attention_decode_d128_bf16_e4m3_mma_portable
    {{"attention_decode_d128_bf16_e4m3_mma_portable", "attention_decode", "attention_decode", "portable",
      "head_dim=128 v_head_dim=128 dtype=bf16 kv_dtype=e4m3 tile_m=64 tile_n=128 k_format=0 v_format=0", MK_FAMILY_MMA, 128, 99328},
     "mk_attention_decode_d128_bf16_e4m3_mma_portable", 0, 2, &mki_traits_attention_decode_d128_bf16_e4m3_mma_portable,
     mk_attention_decode_d128_bf16_e4m3_mma_portable_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_attention_decode_d128_f16_e4m3_mma_portable
    {{"attention_decode_d128_f16_e4m3_mma_portable", "attention_decode", "attention_decode", "portable",
      "head_dim=128 v_head_dim=128 dtype=f16 kv_dtype=e4m3 tile_m=64 tile_n=128 k_format=0 v_format=0", MK_FAMILY_MMA, 128, 99328},
     "mk_attention_decode_d128_f16_e4m3_mma_portable", 0, 2, &mki_traits_attention_decode_d128_f16_e4m3_mma_portable,
     mk_attention_decode_d128_f16_e4m3_mma_portable_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_attention_decode_d128_f16_mma_portable
    {{"attention_decode_d128_f16_mma_portable", "attention_decode", "attention_decode", "portable",
      "head_dim=128 v_head_dim=128 dtype=f16 kv_dtype=f16 tile_m=64 tile_n=64 k_format=0 v_format=0", MK_FAMILY_MMA, 128, 99328},
     "mk_attention_decode_d128_f16_mma_portable", 0, 2, &mki_traits_attention_decode_d128_f16_mma_portable,
     mk_attention_decode_d128_f16_mma_portable_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_attention_decode_d256_bf16_mma_portable
    {{"attention_decode_d256_bf16_mma_portable", "attention_decode", "attention_decode", "portable",
      "head_dim=256 v_head_dim=256 dtype=bf16 kv_dtype=bf16 tile_m=32 tile_n=32 k_format=0 v_format=0", MK_FAMILY_MMA, 128, 99328},
     "mk_attention_decode_d256_bf16_mma_portable", 0, 2, &mki_traits_attention_decode_d256_bf16_mma_portable,
     mk_attention_decode_d256_bf16_mma_portable_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_attention_decode_d256_bf16_e4m3_mma_portable
    {{"attention_decode_d256_bf16_e4m3_mma_portable", "attention_decode", "attention_decode", "portable",
      "head_dim=256 v_head_dim=256 dtype=bf16 kv_dtype=e4m3 tile_m=32 tile_n=64 k_format=0 v_format=0", MK_FAMILY_MMA, 128, 99328},
     "mk_attention_decode_d256_bf16_e4m3_mma_portable", 0, 2, &mki_traits_attention_decode_d256_bf16_e4m3_mma_portable,
     mk_attention_decode_d256_bf16_e4m3_mma_portable_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_attention_decode_d256_f16_mma_portable
    {{"attention_decode_d256_f16_mma_portable", "attention_decode", "attention_decode", "portable",
      "head_dim=256 v_head_dim=256 dtype=f16 kv_dtype=f16 tile_m=32 tile_n=32 k_format=0 v_format=0", MK_FAMILY_MMA, 128, 99328},
     "mk_attention_decode_d256_f16_mma_portable", 0, 2, &mki_traits_attention_decode_d256_f16_mma_portable,
     mk_attention_decode_d256_f16_mma_portable_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_attention_decode_d512_bf16_mma_portable
    {{"attention_decode_d512_bf16_mma_portable", "attention_decode", "attention_decode", "portable",
      "head_dim=512 v_head_dim=512 dtype=bf16 kv_dtype=bf16 tile_m=32 tile_n=16 k_format=0 v_format=0", MK_FAMILY_MMA, 128, 99328},
     "mk_attention_decode_d512_bf16_mma_portable", 0, 1, &mki_traits_attention_decode_d512_bf16_mma_portable,
     mk_attention_decode_d512_bf16_mma_portable_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_attention_decode_d512_f16_mma_portable
    {{"attention_decode_d512_f16_mma_portable", "attention_decode", "attention_decode", "portable",
      "head_dim=512 v_head_dim=512 dtype=f16 kv_dtype=f16 tile_m=32 tile_n=16 k_format=0 v_format=0", MK_FAMILY_MMA, 128, 99328},
     "mk_attention_decode_d512_f16_mma_portable", 0, 1, &mki_traits_attention_decode_d512_f16_mma_portable,
     mk_attention_decode_d512_f16_mma_portable_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_attention_decode_d576_bf16_mma_portable
    {{"attention_decode_d576_bf16_mma_portable", "attention_decode", "attention_decode", "portable",
      "head_dim=576 v_head_dim=512 dtype=bf16 kv_dtype=bf16 tile_m=16 tile_n=32 k_format=0 v_format=0", MK_FAMILY_MMA, 128, 93184},
     "mk_attention_decode_d576_bf16_mma_portable", 0, 1, &mki_traits_attention_decode_d576_bf16_mma_portable,
     mk_attention_decode_d576_bf16_mma_portable_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_attention_decode_d576_f16_mma_portable
    {{"attention_decode_d576_f16_mma_portable", "attention_decode", "attention_decode", "portable",
      "head_dim=576 v_head_dim=512 dtype=f16 kv_dtype=f16 tile_m=16 tile_n=32 k_format=0 v_format=0", MK_FAMILY_MMA, 128, 93184},
     "mk_attention_decode_d576_f16_mma_portable", 0, 1, &mki_traits_attention_decode_d576_f16_mma_portable,
     mk_attention_decode_d576_f16_mma_portable_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_attention_decode_d576_bf16_mma_sm90a
    {{"attention_decode_d576_bf16_mma_sm90a", "attention_decode", "attention_decode", "sm_90a",
      "head_dim=576 v_head_dim=512 dtype=bf16 kv_dtype=bf16 tile_m=64 tile_n=32 k_format=0 v_format=0", MK_FAMILY_MMA, 256, 185344},
     "mk_attention_decode_d576_bf16_mma_sm90a", 90, 1, &mki_traits_attention_decode_d576_bf16_mma_sm90a,
     mk_attention_decode_d576_bf16_mma_sm90a_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_attention_forward_d64_bf16_128x128_mma_portable
    {{"attention_forward_d64_bf16_128x128_mma_portable", "attention_forward", "attention_forward", "portable",
      "head_dim=64 v_head_dim=64 dtype=bf16 q_dtype=bf16 out_dtype=bf16 paged=0 softcap=0 alibi=0 mask=0 dropout=0 fast_fp8=0 tile_m=128 tile_n=128 v_parts=1 speed=342 split=0 walks=0 k_format=0 v_format=0 fold=0 short_tile_first=0 pattern=0", MK_FAMILY_MMA, 128, 49232},
     "mk_attention_forward_d64_bf16_128x128_mma_portable", 0, 2, &mki_traits_attention_forward_d64_bf16_128x128_mma_portable,
     mk_attention_forward_d64_bf16_128x128_mma_portable_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_attention_forward_d64_bf16_split_64x64_mma_portable
    {{"attention_forward_d64_bf16_split_64x64_mma_portable", "attention_forward", "attention_forward", "portable",
      "head_dim=64 v_head_dim=64 dtype=bf16 q_dtype=bf16 out_dtype=bf16 paged=0 softcap=0 alibi=0 mask=0 dropout=0 fast_fp8=0 tile_m=64 tile_n=64 v_parts=1 speed=256 split=1 walks=0 k_format=0 v_format=0 fold=0 short_tile_first=0 pattern=0", MK_FAMILY_MMA, 128, 24656},
     "mk_attention_forward_d64_bf16_split_64x64_mma_portable", 0, 2, &mki_traits_attention_forward_d64_bf16_split_64x64_mma_portable,
     mk_attention_forward_d64_bf16_split_64x64_mma_portable_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_split_schedule_mma_portable
    {{"split_schedule_mma_portable", "attention_forward", "split_schedule", "portable",
      "", MK_FAMILY_MMA, 512, 12552},
     "mk_split_schedule_mma_portable", 0, 1, NULL,
     mk_split_schedule_mma_portable_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_split_merge_mma_portable
    {{"split_merge_mma_portable", "attention_forward", "split_merge", "portable",
      "", MK_FAMILY_MMA, 256, 0},
     "mk_split_merge_mma_portable", 0, 4, NULL,
     mk_split_merge_mma_portable_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_attention_forward_d64_f16_128x128_mma_portable
    {{"attention_forward_d64_f16_128x128_mma_portable", "attention_forward", "attention_forward", "portable",
      "head_dim=64 v_head_dim=64 dtype=f16 q_dtype=f16 out_dtype=f16 paged=0 softcap=0 alibi=0 mask=0 dropout=0 fast_fp8=0 tile_m=128 tile_n=128 v_parts=1 speed=342 split=0 walks=0 k_format=0 v_format=0 fold=0 short_tile_first=0 pattern=0", MK_FAMILY_MMA, 128, 49232},
     "mk_attention_forward_d64_f16_128x128_mma_portable", 0, 2, &mki_traits_attention_forward_d64_f16_128x128_mma_portable,
     mk_attention_forward_d64_f16_128x128_mma_portable_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_attention_forward_d128_bf16_128x64_mma_portable
    {{"attention_forward_d128_bf16_128x64_mma_portable", "attention_forward", "attention_forward", "portable",
      "head_dim=128 v_head_dim=128 dtype=bf16 q_dtype=bf16 out_dtype=bf16 paged=0 softcap=0 alibi=0 mask=0 dropout=0 fast_fp8=0 tile_m=128 tile_n=64 v_parts=1 speed=389 split=0 walks=0 k_format=0 v_format=0 fold=0 short_tile_first=0 pattern=0", MK_FAMILY_MMA, 128, 65616},
     "mk_attention_forward_d128_bf16_128x64_mma_portable", 0, 2, &mki_traits_attention_forward_d128_bf16_128x64_mma_portable,
     mk_attention_forward_d128_bf16_128x64_mma_portable_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_attention_forward_d128_bf16_split_64x64_mma_portable
    {{"attention_forward_d128_bf16_split_64x64_mma_portable", "attention_forward", "attention_forward", "portable",
      "head_dim=128 v_head_dim=128 dtype=bf16 q_dtype=bf16 out_dtype=bf16 paged=0 softcap=0 alibi=0 mask=0 dropout=0 fast_fp8=0 tile_m=64 tile_n=64 v_parts=1 speed=291 split=1 walks=0 k_format=0 v_format=0 fold=0 short_tile_first=0 pattern=0", MK_FAMILY_MMA, 128, 49232},
     "mk_attention_forward_d128_bf16_split_64x64_mma_portable", 0, 2, &mki_traits_attention_forward_d128_bf16_split_64x64_mma_portable,
     mk_attention_forward_d128_bf16_split_64x64_mma_portable_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_attention_forward_d128_bf16_paged_64x64_mma_portable
    {{"attention_forward_d128_bf16_paged_64x64_mma_portable", "attention_forward", "attention_forward", "portable",
      "head_dim=128 v_head_dim=128 dtype=bf16 q_dtype=bf16 out_dtype=bf16 paged=1 softcap=0 alibi=0 mask=0 dropout=0 fast_fp8=0 tile_m=64 tile_n=64 v_parts=1 speed=291 split=0 walks=0 k_format=0 v_format=0 fold=0 short_tile_first=0 pattern=0", MK_FAMILY_MMA, 128, 49232},
     "mk_attention_forward_d128_bf16_paged_64x64_mma_portable", 0, 2, &mki_traits_attention_forward_d128_bf16_paged_64x64_mma_portable,
     mk_attention_forward_d128_bf16_paged_64x64_mma_portable_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_attention_forward_d128_f16_128x64_mma_portable
    {{"attention_forward_d128_f16_128x64_mma_portable", "attention_forward", "attention_forward", "portable",
      "head_dim=128 v_head_dim=128 dtype=f16 q_dtype=f16 out_dtype=f16 paged=0 softcap=0 alibi=0 mask=0 dropout=0 fast_fp8=0 tile_m=128 tile_n=64 v_parts=1 speed=389 split=0 walks=0 k_format=0 v_format=0 fold=0 short_tile_first=0 pattern=0", MK_FAMILY_MMA, 128, 65616},
     "mk_attention_forward_d128_f16_128x64_mma_portable", 0, 2, &mki_traits_attention_forward_d128_f16_128x64_mma_portable,
     mk_attention_forward_d128_f16_128x64_mma_portable_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_attention_forward_d256_bf16_64x64_mma_portable
    {{"attention_forward_d256_bf16_64x64_mma_portable", "attention_forward", "attention_forward", "portable",
      "head_dim=256 v_head_dim=256 dtype=bf16 q_dtype=bf16 out_dtype=bf16 paged=0 softcap=0 alibi=0 mask=0 dropout=0 fast_fp8=0 tile_m=64 tile_n=64 v_parts=1 speed=333 split=0 walks=0 k_format=0 v_format=0 fold=0 short_tile_first=0 pattern=0", MK_FAMILY_MMA, 128, 98384},
     "mk_attention_forward_d256_bf16_64x64_mma_portable", 0, 2, &mki_traits_attention_forward_d256_bf16_64x64_mma_portable,
     mk_attention_forward_d256_bf16_64x64_mma_portable_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_attention_forward_d256_f16_64x64_mma_portable
    {{"attention_forward_d256_f16_64x64_mma_portable", "attention_forward", "attention_forward", "portable",
      "head_dim=256 v_head_dim=256 dtype=f16 q_dtype=f16 out_dtype=f16 paged=0 softcap=0 alibi=0 mask=0 dropout=0 fast_fp8=0 tile_m=64 tile_n=64 v_parts=1 speed=333 split=0 walks=0 k_format=0 v_format=0 fold=0 short_tile_first=0 pattern=0", MK_FAMILY_MMA, 128, 98384},
     "mk_attention_forward_d256_f16_64x64_mma_portable", 0, 2, &mki_traits_attention_forward_d256_f16_64x64_mma_portable,
     mk_attention_forward_d256_f16_64x64_mma_portable_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_attention_forward_d64_bf16_192x128_wgmma_sm90a
    {{"attention_forward_d64_bf16_192x128_wgmma_sm90a", "attention_forward", "attention_forward", "sm_90a",
      "head_dim=64 v_head_dim=64 dtype=bf16 q_dtype=bf16 out_dtype=bf16 paged=0 softcap=0 alibi=0 mask=0 dropout=0 fast_fp8=0 tile_m=192 tile_n=128 v_parts=1 speed=600 split=0 walks=0 k_format=0 v_format=0 fold=0 short_tile_first=1 pattern=0", MK_FAMILY_WGMMA, 512, 205784},
     "mk_attention_forward_d64_bf16_192x128_wgmma_sm90a", 90, 1, &mki_traits_attention_forward_d64_bf16_192x128_wgmma_sm90a,
     mk_attention_forward_d64_bf16_192x128_wgmma_sm90a_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_attention_forward_d64_bf16_128x128_wgmma_sm90a
    {{"attention_forward_d64_bf16_128x128_wgmma_sm90a", "attention_forward", "attention_forward", "sm_90a",
      "head_dim=64 v_head_dim=64 dtype=bf16 q_dtype=bf16 out_dtype=bf16 paged=0 softcap=0 alibi=0 mask=0 dropout=0 fast_fp8=0 tile_m=128 tile_n=128 v_parts=1 speed=533 split=0 walks=0 k_format=0 v_format=0 fold=0 short_tile_first=0 pattern=0", MK_FAMILY_WGMMA, 384, 181160},
     "mk_attention_forward_d64_bf16_128x128_wgmma_sm90a", 90, 1, &mki_traits_attention_forward_d64_bf16_128x128_wgmma_sm90a,
     mk_attention_forward_d64_bf16_128x128_wgmma_sm90a_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_attention_forward_d64_bf16_split_128x128_wgmma_sm90a
    {{"attention_forward_d64_bf16_split_128x128_wgmma_sm90a", "attention_forward", "attention_forward", "sm_90a",
      "head_dim=64 v_head_dim=64 dtype=bf16 q_dtype=bf16 out_dtype=bf16 paged=0 softcap=0 alibi=0 mask=0 dropout=0 fast_fp8=0 tile_m=128 tile_n=128 v_parts=1 speed=600 split=1 walks=0 k_format=0 v_format=0 fold=0 short_tile_first=0 pattern=0", MK_FAMILY_WGMMA, 384, 164776},
     "mk_attention_forward_d64_bf16_split_128x128_wgmma_sm90a", 90, 1, &mki_traits_attention_forward_d64_bf16_split_128x128_wgmma_sm90a,
     mk_attention_forward_d64_bf16_split_128x128_wgmma_sm90a_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_split_schedule_wgmma_sm90a
    {{"split_schedule_wgmma_sm90a", "attention_forward", "split_schedule", "sm_90a",
      "", MK_FAMILY_WGMMA, 512, 12552},
     "mk_split_schedule_wgmma_sm90a", 90, 1, NULL,
     mk_split_schedule_wgmma_sm90a_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_split_merge_wgmma_sm90a
    {{"split_merge_wgmma_sm90a", "attention_forward", "split_merge", "sm_90a",
      "", MK_FAMILY_WGMMA, 256, 0},
     "mk_split_merge_wgmma_sm90a", 90, 4, NULL,
     mk_split_merge_wgmma_sm90a_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_attention_forward_d64_f16_192x128_wgmma_sm90a
    {{"attention_forward_d64_f16_192x128_wgmma_sm90a", "attention_forward", "attention_forward", "sm_90a",
      "head_dim=64 v_head_dim=64 dtype=f16 q_dtype=f16 out_dtype=f16 paged=0 softcap=0 alibi=0 mask=0 dropout=0 fast_fp8=0 tile_m=192 tile_n=128 v_parts=1 speed=600 split=0 walks=0 k_format=0 v_format=0 fold=0 short_tile_first=1 pattern=0", MK_FAMILY_WGMMA, 512, 205784},
     "mk_attention_forward_d64_f16_192x128_wgmma_sm90a", 90, 1, &mki_traits_attention_forward_d64_f16_192x128_wgmma_sm90a,
     mk_attention_forward_d64_f16_192x128_wgmma_sm90a_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_attention_forward_d64_f16_128x128_wgmma_sm90a
    {{"attention_forward_d64_f16_128x128_wgmma_sm90a", "attention_forward", "attention_forward", "sm_90a",
      "head_dim=64 v_head_dim=64 dtype=f16 q_dtype=f16 out_dtype=f16 paged=0 softcap=0 alibi=0 mask=0 dropout=0 fast_fp8=0 tile_m=128 tile_n=128 v_parts=1 speed=533 split=0 walks=0 k_format=0 v_format=0 fold=0 short_tile_first=0 pattern=0", MK_FAMILY_WGMMA, 384, 181160},
     "mk_attention_forward_d64_f16_128x128_wgmma_sm90a", 90, 1, &mki_traits_attention_forward_d64_f16_128x128_wgmma_sm90a,
     mk_attention_forward_d64_f16_128x128_wgmma_sm90a_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_attention_forward_d80_bf16_128x128_wgmma_sm90a
    {{"attention_forward_d80_bf16_128x128_wgmma_sm90a", "attention_forward", "attention_forward", "sm_90a",
      "head_dim=80 v_head_dim=80 dtype=bf16 q_dtype=bf16 out_dtype=bf16 paged=0 softcap=0 alibi=0 mask=0 dropout=0 fast_fp8=0 tile_m=128 tile_n=128 v_parts=1 speed=642 split=0 walks=0 k_format=0 v_format=0 fold=0 short_tile_first=0 pattern=0", MK_FAMILY_WGMMA, 384, 230248},
     "mk_attention_forward_d80_bf16_128x128_wgmma_sm90a", 90, 1, &mki_traits_attention_forward_d80_bf16_128x128_wgmma_sm90a,
     mk_attention_forward_d80_bf16_128x128_wgmma_sm90a_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_attention_forward_d96_bf16_128x128_wgmma_sm90a
    {{"attention_forward_d96_bf16_128x128_wgmma_sm90a", "attention_forward", "attention_forward", "sm_90a",
      "head_dim=96 v_head_dim=96 dtype=bf16 q_dtype=bf16 out_dtype=bf16 paged=0 softcap=0 alibi=0 mask=0 dropout=0 fast_fp8=0 tile_m=128 tile_n=128 v_parts=1 speed=675 split=0 walks=0 k_format=0 v_format=0 fold=0 short_tile_first=0 pattern=0", MK_FAMILY_WGMMA, 384, 230248},
     "mk_attention_forward_d96_bf16_128x128_wgmma_sm90a", 90, 1, &mki_traits_attention_forward_d96_bf16_128x128_wgmma_sm90a,
     mk_attention_forward_d96_bf16_128x128_wgmma_sm90a_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_attention_forward_d128_bf16_128x128_wgmma_sm90a
    {{"attention_forward_d128_bf16_128x128_wgmma_sm90a", "attention_forward", "attention_forward", "sm_90a",
      "head_dim=128 v_head_dim=128 dtype=bf16 q_dtype=bf16 out_dtype=bf16 paged=0 softcap=0 alibi=0 mask=0 dropout=0 fast_fp8=0 tile_m=128 tile_n=128 v_parts=1 speed=756 split=0 walks=0 k_format=0 v_format=0 fold=0 short_tile_first=0 pattern=0", MK_FAMILY_WGMMA, 384, 230248},
     "mk_attention_forward_d128_bf16_128x128_wgmma_sm90a", 90, 1, &mki_traits_attention_forward_d128_bf16_128x128_wgmma_sm90a,
     mk_attention_forward_d128_bf16_128x128_wgmma_sm90a_find, NULL, 0,
     false, mki_aliases_attention_forward_d128_bf16_128x128_wgmma_sm90a},
#endif
#ifdef MKI_KEEP_attention_forward_d128_bf16_192x128_wgmma_sm90a
    {{"attention_forward_d128_bf16_192x128_wgmma_sm90a", "attention_forward", "attention_forward", "sm_90a",
      "head_dim=128 v_head_dim=128 dtype=bf16 q_dtype=bf16 out_dtype=bf16 paged=0 softcap=0 alibi=0 mask=0 dropout=0 fast_fp8=0 tile_m=192 tile_n=128 v_parts=1 speed=792 split=0 walks=0 k_format=0 v_format=0 fold=0 short_tile_first=1 pattern=0", MK_FAMILY_WGMMA, 512, 230248},
     "mk_attention_forward_d128_bf16_192x128_wgmma_sm90a", 90, 1, &mki_traits_attention_forward_d128_bf16_192x128_wgmma_sm90a,
     mk_attention_forward_d128_bf16_192x128_wgmma_sm90a_find, NULL, 0,
     false, mki_aliases_attention_forward_d128_bf16_192x128_wgmma_sm90a},
#endif
#ifdef MKI_KEEP_attention_forward_d128_bf16_split_128x128_wgmma_sm90a
    {{"attention_forward_d128_bf16_split_128x128_wgmma_sm90a", "attention_forward", "attention_forward", "sm_90a",
      "head_dim=128 v_head_dim=128 dtype=bf16 q_dtype=bf16 out_dtype=bf16 paged=0 softcap=0 alibi=0 mask=0 dropout=0 fast_fp8=0 tile_m=128 tile_n=128 v_parts=1 speed=720 split=1 walks=0 k_format=0 v_format=0 fold=0 short_tile_first=0 pattern=0", MK_FAMILY_WGMMA, 384, 230248},
     "mk_attention_forward_d128_bf16_split_128x128_wgmma_sm90a", 90, 1, &mki_traits_attention_forward_d128_bf16_split_128x128_wgmma_sm90a,
     mk_attention_forward_d128_bf16_split_128x128_wgmma_sm90a_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_attention_forward_d128_bf16_paged_128x128_wgmma_sm90a
    {{"attention_forward_d128_bf16_paged_128x128_wgmma_sm90a", "attention_forward", "attention_forward", "sm_90a",
      "head_dim=128 v_head_dim=128 dtype=bf16 q_dtype=bf16 out_dtype=bf16 paged=1 softcap=0 alibi=0 mask=0 dropout=0 fast_fp8=0 tile_m=128 tile_n=128 v_parts=1 speed=720 split=0 walks=0 k_format=0 v_format=0 fold=0 short_tile_first=0 pattern=0", MK_FAMILY_WGMMA, 384, 230248},
     "mk_attention_forward_d128_bf16_paged_128x128_wgmma_sm90a", 90, 1, &mki_traits_attention_forward_d128_bf16_paged_128x128_wgmma_sm90a,
     mk_attention_forward_d128_bf16_paged_128x128_wgmma_sm90a_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_attention_forward_d128_e4m3_obf16_128x128_wgmma_sm90a
    {{"attention_forward_d128_e4m3_obf16_128x128_wgmma_sm90a", "attention_forward", "attention_forward", "sm_90a",
      "head_dim=128 v_head_dim=128 dtype=e4m3 q_dtype=e4m3 out_dtype=bf16 paged=0 softcap=0 alibi=0 mask=0 dropout=0 fast_fp8=0 tile_m=128 tile_n=128 v_parts=1 speed=720 split=0 walks=0 k_format=0 v_format=0 fold=0 short_tile_first=0 pattern=0", MK_FAMILY_WGMMA, 384, 230312},
     "mk_attention_forward_d128_e4m3_obf16_128x128_wgmma_sm90a", 90, 1, &mki_traits_attention_forward_d128_e4m3_obf16_128x128_wgmma_sm90a,
     mk_attention_forward_d128_e4m3_obf16_128x128_wgmma_sm90a_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_attention_forward_d128_e4m3_obf16_fast_128x192_wgmma_sm90a
    {{"attention_forward_d128_e4m3_obf16_fast_128x192_wgmma_sm90a", "attention_forward", "attention_forward", "sm_90a",
      "head_dim=128 v_head_dim=128 dtype=e4m3 q_dtype=e4m3 out_dtype=bf16 paged=0 softcap=0 alibi=0 mask=0 dropout=0 fast_fp8=1 tile_m=128 tile_n=192 v_parts=1 speed=977 split=0 walks=0 k_format=0 v_format=0 fold=0 short_tile_first=1 pattern=0", MK_FAMILY_WGMMA, 384, 230280},
     "mk_attention_forward_d128_e4m3_obf16_fast_128x192_wgmma_sm90a", 90, 1, &mki_traits_attention_forward_d128_e4m3_obf16_fast_128x192_wgmma_sm90a,
     mk_attention_forward_d128_e4m3_obf16_fast_128x192_wgmma_sm90a_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_attention_forward_d128_e4m3_obf16_fast_192x128_wgmma_sm90a
    {{"attention_forward_d128_e4m3_obf16_fast_192x128_wgmma_sm90a", "attention_forward", "attention_forward", "sm_90a",
      "head_dim=128 v_head_dim=128 dtype=e4m3 q_dtype=e4m3 out_dtype=bf16 paged=0 softcap=0 alibi=0 mask=0 dropout=0 fast_fp8=1 tile_m=192 tile_n=128 v_parts=1 speed=1081 split=0 walks=0 k_format=0 v_format=0 fold=0 short_tile_first=1 pattern=0", MK_FAMILY_WGMMA, 512, 232408},
     "mk_attention_forward_d128_e4m3_obf16_fast_192x128_wgmma_sm90a", 90, 1, &mki_traits_attention_forward_d128_e4m3_obf16_fast_192x128_wgmma_sm90a,
     mk_attention_forward_d128_e4m3_obf16_fast_192x128_wgmma_sm90a_find, NULL, 0,
     false, mki_aliases_attention_forward_d128_e4m3_obf16_fast_192x128_wgmma_sm90a},
#endif
#ifdef MKI_KEEP_attention_forward_d128_f16_128x128_wgmma_sm90a
    {{"attention_forward_d128_f16_128x128_wgmma_sm90a", "attention_forward", "attention_forward", "sm_90a",
      "head_dim=128 v_head_dim=128 dtype=f16 q_dtype=f16 out_dtype=f16 paged=0 softcap=0 alibi=0 mask=0 dropout=0 fast_fp8=0 tile_m=128 tile_n=128 v_parts=1 speed=756 split=0 walks=0 k_format=0 v_format=0 fold=0 short_tile_first=0 pattern=0", MK_FAMILY_WGMMA, 384, 230248},
     "mk_attention_forward_d128_f16_128x128_wgmma_sm90a", 90, 1, &mki_traits_attention_forward_d128_f16_128x128_wgmma_sm90a,
     mk_attention_forward_d128_f16_128x128_wgmma_sm90a_find, NULL, 0,
     false, mki_aliases_attention_forward_d128_f16_128x128_wgmma_sm90a},
#endif
#ifdef MKI_KEEP_attention_forward_d128_f16_192x128_wgmma_sm90a
    {{"attention_forward_d128_f16_192x128_wgmma_sm90a", "attention_forward", "attention_forward", "sm_90a",
      "head_dim=128 v_head_dim=128 dtype=f16 q_dtype=f16 out_dtype=f16 paged=0 softcap=0 alibi=0 mask=0 dropout=0 fast_fp8=0 tile_m=192 tile_n=128 v_parts=1 speed=792 split=0 walks=0 k_format=0 v_format=0 fold=0 short_tile_first=1 pattern=0", MK_FAMILY_WGMMA, 512, 230248},
     "mk_attention_forward_d128_f16_192x128_wgmma_sm90a", 90, 1, &mki_traits_attention_forward_d128_f16_192x128_wgmma_sm90a,
     mk_attention_forward_d128_f16_192x128_wgmma_sm90a_find, NULL, 0,
     false, mki_aliases_attention_forward_d128_f16_192x128_wgmma_sm90a},
#endif
#ifdef MKI_KEEP_attention_forward_d128_f16_split_128x128_wgmma_sm90a
    {{"attention_forward_d128_f16_split_128x128_wgmma_sm90a", "attention_forward", "attention_forward", "sm_90a",
      "head_dim=128 v_head_dim=128 dtype=f16 q_dtype=f16 out_dtype=f16 paged=0 softcap=0 alibi=0 mask=0 dropout=0 fast_fp8=0 tile_m=128 tile_n=128 v_parts=1 speed=720 split=1 walks=0 k_format=0 v_format=0 fold=0 short_tile_first=0 pattern=0", MK_FAMILY_WGMMA, 384, 230248},
     "mk_attention_forward_d128_f16_split_128x128_wgmma_sm90a", 90, 1, &mki_traits_attention_forward_d128_f16_split_128x128_wgmma_sm90a,
     mk_attention_forward_d128_f16_split_128x128_wgmma_sm90a_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_attention_forward_d192v128_bf16_128x128_wgmma_sm90a
    {{"attention_forward_d192v128_bf16_128x128_wgmma_sm90a", "attention_forward", "attention_forward", "sm_90a",
      "head_dim=192 v_head_dim=128 dtype=bf16 q_dtype=bf16 out_dtype=bf16 paged=0 softcap=0 alibi=0 mask=0 dropout=0 fast_fp8=0 tile_m=128 tile_n=128 v_parts=1 speed=750 split=0 walks=0 k_format=0 v_format=0 fold=0 short_tile_first=0 pattern=0", MK_FAMILY_WGMMA, 384, 213832},
     "mk_attention_forward_d192v128_bf16_128x128_wgmma_sm90a", 90, 1, &mki_traits_attention_forward_d192v128_bf16_128x128_wgmma_sm90a,
     mk_attention_forward_d192v128_bf16_128x128_wgmma_sm90a_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_attention_forward_d256_bf16_128x80_wgmma_sm90a
    {{"attention_forward_d256_bf16_128x80_wgmma_sm90a", "attention_forward", "attention_forward", "sm_90a",
      "head_dim=256 v_head_dim=256 dtype=bf16 q_dtype=bf16 out_dtype=bf16 paged=0 softcap=0 alibi=0 mask=0 dropout=0 fast_fp8=0 tile_m=128 tile_n=80 v_parts=1 speed=800 split=0 walks=0 k_format=0 v_format=0 fold=0 short_tile_first=1 pattern=0", MK_FAMILY_WGMMA, 384, 230216},
     "mk_attention_forward_d256_bf16_128x80_wgmma_sm90a", 90, 1, &mki_traits_attention_forward_d256_bf16_128x80_wgmma_sm90a,
     mk_attention_forward_d256_bf16_128x80_wgmma_sm90a_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_attention_forward_d256_bf16_split_128x64_wgmma_sm90a
    {{"attention_forward_d256_bf16_split_128x64_wgmma_sm90a", "attention_forward", "attention_forward", "sm_90a",
      "head_dim=256 v_head_dim=256 dtype=bf16 q_dtype=bf16 out_dtype=bf16 paged=0 softcap=0 alibi=0 mask=0 dropout=0 fast_fp8=0 tile_m=128 tile_n=64 v_parts=1 speed=711 split=1 walks=0 k_format=0 v_format=0 fold=0 short_tile_first=0 pattern=0", MK_FAMILY_WGMMA, 384, 197448},
     "mk_attention_forward_d256_bf16_split_128x64_wgmma_sm90a", 90, 1, &mki_traits_attention_forward_d256_bf16_split_128x64_wgmma_sm90a,
     mk_attention_forward_d256_bf16_split_128x64_wgmma_sm90a_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_attention_forward_d256_f16_128x80_wgmma_sm90a
    {{"attention_forward_d256_f16_128x80_wgmma_sm90a", "attention_forward", "attention_forward", "sm_90a",
      "head_dim=256 v_head_dim=256 dtype=f16 q_dtype=f16 out_dtype=f16 paged=0 softcap=0 alibi=0 mask=0 dropout=0 fast_fp8=0 tile_m=128 tile_n=80 v_parts=1 speed=800 split=0 walks=0 k_format=0 v_format=0 fold=0 short_tile_first=1 pattern=0", MK_FAMILY_WGMMA, 384, 230216},
     "mk_attention_forward_d256_f16_128x80_wgmma_sm90a", 90, 1, &mki_traits_attention_forward_d256_f16_128x80_wgmma_sm90a,
     mk_attention_forward_d256_f16_128x80_wgmma_sm90a_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_attention_forward_d576v512_bf16_split_64x64_wgmma_sm90a
    {{"attention_forward_d576v512_bf16_split_64x64_wgmma_sm90a", "attention_forward", "attention_forward", "sm_90a",
      "head_dim=576 v_head_dim=512 dtype=bf16 q_dtype=bf16 out_dtype=bf16 paged=0 softcap=0 alibi=0 mask=0 dropout=0 fast_fp8=0 tile_m=64 tile_n=64 v_parts=1 speed=700 split=1 walks=0 k_format=0 v_format=0 fold=0 short_tile_first=0 pattern=0", MK_FAMILY_WGMMA, 512, 231832},
     "mk_attention_forward_d576v512_bf16_split_64x64_wgmma_sm90a", 90, 1, &mki_traits_attention_forward_d576v512_bf16_split_64x64_wgmma_sm90a,
     mk_attention_forward_d576v512_bf16_split_64x64_wgmma_sm90a_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_cache_append_plain
    {{"cache_append_plain", "cache_append", "cache_append", "portable",
      "quantized=0", MK_FAMILY_MMA, 128, 16384},
     "mk_cache_append_plain", 0, 6, &mki_traits_cache_append_plain,
     mk_cache_append_plain_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_causal_conv_bf16_mma_portable
    {{"causal_conv_bf16_mma_portable", "gated_delta", "gated_delta", "portable",
      "form=conv dtype=bf16 head_dim=0 by_channel=0", MK_FAMILY_MMA, 128, 0},
     "mk_causal_conv_bf16_mma_portable", 0, 4, &mki_traits_causal_conv_bf16_mma_portable,
     mk_causal_conv_bf16_mma_portable_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_gated_delta_decode_d128_bf16_mma_portable
    {{"gated_delta_decode_d128_bf16_mma_portable", "gated_delta", "gated_delta", "portable",
      "form=decode dtype=bf16 head_dim=128 by_channel=0", MK_FAMILY_MMA, 64, 0},
     "mk_gated_delta_decode_d128_bf16_mma_portable", 0, 2, &mki_traits_gated_delta_decode_d128_bf16_mma_portable,
     mk_gated_delta_decode_d128_bf16_mma_portable_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_gated_delta_forward_d128_bf16_mma_portable
    {{"gated_delta_forward_d128_bf16_mma_portable", "gated_delta", "gated_delta", "portable",
      "form=forward dtype=bf16 head_dim=128 by_channel=0", MK_FAMILY_MMA, 128, 100368},
     "mk_gated_delta_forward_d128_bf16_mma_portable", 0, 2, &mki_traits_gated_delta_forward_d128_bf16_mma_portable,
     mk_gated_delta_forward_d128_bf16_mma_portable_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_gated_delta_prepare_d128_bf16_mma_portable
    {{"gated_delta_prepare_d128_bf16_mma_portable", "gated_delta", "delta_helper", "portable",
      "step=prepare dtype=bf16 head_dim=128 by_channel=0 record_bytes=11264", MK_FAMILY_MMA, 128, 35328},
     "mk_gated_delta_prepare_d128_bf16_mma_portable", 0, 3, &mki_traits_gated_delta_prepare_d128_bf16_mma_portable,
     mk_gated_delta_prepare_d128_bf16_mma_portable_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_gated_delta_backward_d128_bf16_wgmma_sm90a
    {{"gated_delta_backward_d128_bf16_wgmma_sm90a", "gated_delta", "gated_delta", "sm_90a",
      "form=backward dtype=bf16 head_dim=128 by_channel=0", MK_FAMILY_WGMMA, 128, 100368},
     "mk_gated_delta_backward_d128_bf16_wgmma_sm90a", 90, 2, &mki_traits_gated_delta_backward_d128_bf16_wgmma_sm90a,
     mk_gated_delta_backward_d128_bf16_wgmma_sm90a_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_gated_delta_replay_d128_bf16_wgmma_sm90a
    {{"gated_delta_replay_d128_bf16_wgmma_sm90a", "gated_delta", "delta_helper", "sm_90a",
      "step=replay dtype=bf16 head_dim=128 by_channel=0 record_bytes=11264", MK_FAMILY_WGMMA, 128, 76824},
     "mk_gated_delta_replay_d128_bf16_wgmma_sm90a", 90, 2, &mki_traits_gated_delta_replay_d128_bf16_wgmma_sm90a,
     mk_gated_delta_replay_d128_bf16_wgmma_sm90a_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_gated_delta_gradients_d128_bf16_mma_sm90a
    {{"gated_delta_gradients_d128_bf16_mma_sm90a", "gated_delta", "delta_helper", "sm_90a",
      "step=gradients dtype=bf16 head_dim=128 by_channel=0 record_bytes=11264", MK_FAMILY_MMA, 256, 151840},
     "mk_gated_delta_gradients_d128_bf16_mma_sm90a", 90, 1, &mki_traits_gated_delta_gradients_d128_bf16_mma_sm90a,
     mk_gated_delta_gradients_d128_bf16_mma_sm90a_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_gated_delta_forward_d128_bf16_wgmma_sm90a
    {{"gated_delta_forward_d128_bf16_wgmma_sm90a", "gated_delta", "gated_delta", "sm_90a",
      "form=forward dtype=bf16 head_dim=128 by_channel=0", MK_FAMILY_WGMMA, 128, 100368},
     "mk_gated_delta_forward_d128_bf16_wgmma_sm90a", 90, 2, &mki_traits_gated_delta_forward_d128_bf16_wgmma_sm90a,
     mk_gated_delta_forward_d128_bf16_wgmma_sm90a_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_grouped_gemm_dw_bf16_128x128_mma_portable
    {{"grouped_gemm_dw_bf16_128x128_mma_portable", "grouped_gemm", "grouped_gemm", "portable",
      "dtype=bf16 form=dw fast_accum=0 tile_m=128 tile_n=128 n=0 k=0 speed=300 format=0 f32_out=0", MK_FAMILY_MMA, 256, 98304},
     "mk_grouped_gemm_dw_bf16_128x128_mma_portable", 0, 1, &mki_traits_grouped_gemm_dw_bf16_128x128_mma_portable,
     mk_grouped_gemm_dw_bf16_128x128_mma_portable_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_route_choices
    {{"route_choices", "grouped_gemm", "route", "portable",
      "", MK_FAMILY_MMA, 512, 36928},
     "mk_route_choices", 0, 2, NULL,
     mk_route_choices_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_grouped_gemm_dx_bf16_128x128_mma_portable
    {{"grouped_gemm_dx_bf16_128x128_mma_portable", "grouped_gemm", "grouped_gemm", "portable",
      "dtype=bf16 form=dx fast_accum=0 tile_m=128 tile_n=128 n=0 k=0 speed=300 format=0 f32_out=0", MK_FAMILY_MMA, 256, 98304},
     "mk_grouped_gemm_dx_bf16_128x128_mma_portable", 0, 1, &mki_traits_grouped_gemm_dx_bf16_128x128_mma_portable,
     mk_grouped_gemm_dx_bf16_128x128_mma_portable_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_grouped_gemm_bf16_128x128_mma_portable
    {{"grouped_gemm_bf16_128x128_mma_portable", "grouped_gemm", "grouped_gemm", "portable",
      "dtype=bf16 form=forward fast_accum=0 tile_m=128 tile_n=128 n=0 k=0 speed=300 format=0 f32_out=0", MK_FAMILY_MMA, 256, 98304},
     "mk_grouped_gemm_bf16_128x128_mma_portable", 0, 1, &mki_traits_grouped_gemm_bf16_128x128_mma_portable,
     mk_grouped_gemm_bf16_128x128_mma_portable_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_grouped_gemm_e4m3_128x128_mma_portable
    {{"grouped_gemm_e4m3_128x128_mma_portable", "grouped_gemm", "grouped_gemm", "portable",
      "dtype=e4m3 form=forward fast_accum=0 tile_m=128 tile_n=128 n=0 k=0 speed=300 format=0 f32_out=0", MK_FAMILY_MMA, 256, 98304},
     "mk_grouped_gemm_e4m3_128x128_mma_portable", 0, 1, &mki_traits_grouped_gemm_e4m3_128x128_mma_portable,
     mk_grouped_gemm_e4m3_128x128_mma_portable_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_grouped_gemm_e4m3_fp8_block_64x128_mma_portable
    {{"grouped_gemm_e4m3_fp8_block_64x128_mma_portable", "grouped_gemm", "grouped_gemm", "portable",
      "dtype=e4m3 form=forward fast_accum=0 tile_m=64 tile_n=128 n=0 k=0 speed=300 format=fp8_block f32_out=0", MK_FAMILY_MMA, 256, 98304},
     "mk_grouped_gemm_e4m3_fp8_block_64x128_mma_portable", 0, 1, &mki_traits_grouped_gemm_e4m3_fp8_block_64x128_mma_portable,
     mk_grouped_gemm_e4m3_fp8_block_64x128_mma_portable_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_quantize_rows
    {{"quantize_rows", "grouped_gemm", "quantize", "portable",
      "", MK_FAMILY_MMA, 256, 0},
     "mk_quantize_rows", 0, 3, NULL,
     mk_quantize_rows_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_grouped_gemm_dw_f16_128x128_mma_portable
    {{"grouped_gemm_dw_f16_128x128_mma_portable", "grouped_gemm", "grouped_gemm", "portable",
      "dtype=f16 form=dw fast_accum=0 tile_m=128 tile_n=128 n=0 k=0 speed=300 format=0 f32_out=0", MK_FAMILY_MMA, 256, 98304},
     "mk_grouped_gemm_dw_f16_128x128_mma_portable", 0, 1, &mki_traits_grouped_gemm_dw_f16_128x128_mma_portable,
     mk_grouped_gemm_dw_f16_128x128_mma_portable_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_grouped_gemm_dx_f16_128x128_mma_portable
    {{"grouped_gemm_dx_f16_128x128_mma_portable", "grouped_gemm", "grouped_gemm", "portable",
      "dtype=f16 form=dx fast_accum=0 tile_m=128 tile_n=128 n=0 k=0 speed=300 format=0 f32_out=0", MK_FAMILY_MMA, 256, 98304},
     "mk_grouped_gemm_dx_f16_128x128_mma_portable", 0, 1, &mki_traits_grouped_gemm_dx_f16_128x128_mma_portable,
     mk_grouped_gemm_dx_f16_128x128_mma_portable_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_grouped_gemm_f16_128x128_mma_portable
    {{"grouped_gemm_f16_128x128_mma_portable", "grouped_gemm", "grouped_gemm", "portable",
      "dtype=f16 form=forward fast_accum=0 tile_m=128 tile_n=128 n=0 k=0 speed=300 format=0 f32_out=0", MK_FAMILY_MMA, 256, 98304},
     "mk_grouped_gemm_f16_128x128_mma_portable", 0, 1, &mki_traits_grouped_gemm_f16_128x128_mma_portable,
     mk_grouped_gemm_f16_128x128_mma_portable_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_grouped_gemm_dw_bf16_256x128_wgmma_sm90a
    {{"grouped_gemm_dw_bf16_256x128_wgmma_sm90a", "grouped_gemm", "grouped_gemm", "sm_90a",
      "dtype=bf16 form=dw fast_accum=0 tile_m=256 tile_n=128 n=0 k=0 speed=780 format=0 f32_out=0", MK_FAMILY_WGMMA, 384, 231616},
     "mk_grouped_gemm_dw_bf16_256x128_wgmma_sm90a", 90, 1, &mki_traits_grouped_gemm_dw_bf16_256x128_wgmma_sm90a,
     mk_grouped_gemm_dw_bf16_256x128_wgmma_sm90a_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_grouped_gemm_dx_bf16_256x128_wgmma_sm90a
    {{"grouped_gemm_dx_bf16_256x128_wgmma_sm90a", "grouped_gemm", "grouped_gemm", "sm_90a",
      "dtype=bf16 form=dx fast_accum=0 tile_m=256 tile_n=128 n=0 k=0 speed=780 format=0 f32_out=0", MK_FAMILY_WGMMA, 384, 231616},
     "mk_grouped_gemm_dx_bf16_256x128_wgmma_sm90a", 90, 1, &mki_traits_grouped_gemm_dx_bf16_256x128_wgmma_sm90a,
     mk_grouped_gemm_dx_bf16_256x128_wgmma_sm90a_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_grouped_gemm_bf16_256x128_wgmma_sm90a
    {{"grouped_gemm_bf16_256x128_wgmma_sm90a", "grouped_gemm", "grouped_gemm", "sm_90a",
      "dtype=bf16 form=forward fast_accum=0 tile_m=256 tile_n=128 n=0 k=0 speed=780 format=0 f32_out=0", MK_FAMILY_WGMMA, 384, 231616},
     "mk_grouped_gemm_bf16_256x128_wgmma_sm90a", 90, 1, &mki_traits_grouped_gemm_bf16_256x128_wgmma_sm90a,
     mk_grouped_gemm_bf16_256x128_wgmma_sm90a_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_grouped_gemm_bf16_64x128_wgmma_sm90a
    {{"grouped_gemm_bf16_64x128_wgmma_sm90a", "grouped_gemm", "grouped_gemm", "sm_90a",
      "dtype=bf16 form=forward fast_accum=0 tile_m=64 tile_n=128 n=0 k=0 speed=780 format=0 f32_out=0", MK_FAMILY_WGMMA, 384, 215424},
     "mk_grouped_gemm_bf16_64x128_wgmma_sm90a", 90, 1, &mki_traits_grouped_gemm_bf16_64x128_wgmma_sm90a,
     mk_grouped_gemm_bf16_64x128_wgmma_sm90a_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_grouped_gemm_e4m3_256x128_wgmma_sm90a
    {{"grouped_gemm_e4m3_256x128_wgmma_sm90a", "grouped_gemm", "grouped_gemm", "sm_90a",
      "dtype=e4m3 form=forward fast_accum=0 tile_m=256 tile_n=128 n=0 k=0 speed=1350 format=0 f32_out=0", MK_FAMILY_WGMMA, 384, 215184},
     "mk_grouped_gemm_e4m3_256x128_wgmma_sm90a", 90, 1, &mki_traits_grouped_gemm_e4m3_256x128_wgmma_sm90a,
     mk_grouped_gemm_e4m3_256x128_wgmma_sm90a_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_grouped_gemm_e4m3_fp8_block_192x128_wgmma_sm90a
    {{"grouped_gemm_e4m3_fp8_block_192x128_wgmma_sm90a", "grouped_gemm", "grouped_gemm", "sm_90a",
      "dtype=e4m3 form=forward fast_accum=0 tile_m=192 tile_n=128 n=0 k=0 speed=1350 format=fp8_block f32_out=0", MK_FAMILY_WGMMA, 512, 219328},
     "mk_grouped_gemm_e4m3_fp8_block_192x128_wgmma_sm90a", 90, 1, &mki_traits_grouped_gemm_e4m3_fp8_block_192x128_wgmma_sm90a,
     mk_grouped_gemm_e4m3_fp8_block_192x128_wgmma_sm90a_find, NULL, 0,
     false, mki_aliases_grouped_gemm_e4m3_fp8_block_192x128_wgmma_sm90a},
#endif
#ifdef MKI_KEEP_grouped_gemm_e4m3_fp8_block_64x128_wgmma_sm90a
    {{"grouped_gemm_e4m3_fp8_block_64x128_wgmma_sm90a", "grouped_gemm", "grouped_gemm", "sm_90a",
      "dtype=e4m3 form=forward fast_accum=0 tile_m=64 tile_n=128 n=0 k=0 speed=1350 format=fp8_block f32_out=0", MK_FAMILY_WGMMA, 384, 217472},
     "mk_grouped_gemm_e4m3_fp8_block_64x128_wgmma_sm90a", 90, 1, &mki_traits_grouped_gemm_e4m3_fp8_block_64x128_wgmma_sm90a,
     mk_grouped_gemm_e4m3_fp8_block_64x128_wgmma_sm90a_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_grouped_gemm_e4m3_64x128_wgmma_sm90a
    {{"grouped_gemm_e4m3_64x128_wgmma_sm90a", "grouped_gemm", "grouped_gemm", "sm_90a",
      "dtype=e4m3 form=forward fast_accum=0 tile_m=64 tile_n=128 n=0 k=0 speed=1350 format=0 f32_out=0", MK_FAMILY_WGMMA, 384, 215424},
     "mk_grouped_gemm_e4m3_64x128_wgmma_sm90a", 90, 1, &mki_traits_grouped_gemm_e4m3_64x128_wgmma_sm90a,
     mk_grouped_gemm_e4m3_64x128_wgmma_sm90a_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_grouped_gemm_e4m3_fast_256x128_wgmma_sm90a
    {{"grouped_gemm_e4m3_fast_256x128_wgmma_sm90a", "grouped_gemm", "grouped_gemm", "sm_90a",
      "dtype=e4m3 form=forward fast_accum=1 tile_m=256 tile_n=128 n=0 k=0 speed=1500 format=0 f32_out=0", MK_FAMILY_WGMMA, 384, 231616},
     "mk_grouped_gemm_e4m3_fast_256x128_wgmma_sm90a", 90, 1, &mki_traits_grouped_gemm_e4m3_fast_256x128_wgmma_sm90a,
     mk_grouped_gemm_e4m3_fast_256x128_wgmma_sm90a_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_grouped_gemm_dw_f16_256x128_wgmma_sm90a
    {{"grouped_gemm_dw_f16_256x128_wgmma_sm90a", "grouped_gemm", "grouped_gemm", "sm_90a",
      "dtype=f16 form=dw fast_accum=0 tile_m=256 tile_n=128 n=0 k=0 speed=780 format=0 f32_out=0", MK_FAMILY_WGMMA, 384, 231616},
     "mk_grouped_gemm_dw_f16_256x128_wgmma_sm90a", 90, 1, &mki_traits_grouped_gemm_dw_f16_256x128_wgmma_sm90a,
     mk_grouped_gemm_dw_f16_256x128_wgmma_sm90a_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_grouped_gemm_dx_f16_256x128_wgmma_sm90a
    {{"grouped_gemm_dx_f16_256x128_wgmma_sm90a", "grouped_gemm", "grouped_gemm", "sm_90a",
      "dtype=f16 form=dx fast_accum=0 tile_m=256 tile_n=128 n=0 k=0 speed=780 format=0 f32_out=0", MK_FAMILY_WGMMA, 384, 231616},
     "mk_grouped_gemm_dx_f16_256x128_wgmma_sm90a", 90, 1, &mki_traits_grouped_gemm_dx_f16_256x128_wgmma_sm90a,
     mk_grouped_gemm_dx_f16_256x128_wgmma_sm90a_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_grouped_gemm_f16_256x128_wgmma_sm90a
    {{"grouped_gemm_f16_256x128_wgmma_sm90a", "grouped_gemm", "grouped_gemm", "sm_90a",
      "dtype=f16 form=forward fast_accum=0 tile_m=256 tile_n=128 n=0 k=0 speed=780 format=0 f32_out=0", MK_FAMILY_WGMMA, 384, 231616},
     "mk_grouped_gemm_f16_256x128_wgmma_sm90a", 90, 1, &mki_traits_grouped_gemm_f16_256x128_wgmma_sm90a,
     mk_grouped_gemm_f16_256x128_wgmma_sm90a_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_moe_swiglu_bf16_128x128_mma_portable
    {{"moe_swiglu_bf16_128x128_mma_portable", "moe", "moe", "portable",
      "dtype=bf16 activation=swiglu transposed=0 tile_m=128 tile_n=128 speed=300 format=0 requantizes=0", MK_FAMILY_MMA, 256, 98304},
     "mk_moe_swiglu_bf16_128x128_mma_portable", 0, 1, &mki_traits_moe_swiglu_bf16_128x128_mma_portable,
     mk_moe_swiglu_bf16_128x128_mma_portable_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_moe_swiglu_bf16_1x16_mma_portable
    {{"moe_swiglu_bf16_1x16_mma_portable", "moe", "moe", "portable",
      "dtype=bf16 activation=swiglu transposed=0 tile_m=1 tile_n=16 speed=110 format=0 requantizes=0", MK_FAMILY_MMA, 256, 5120},
     "mk_moe_swiglu_bf16_1x16_mma_portable", 0, 3, &mki_traits_moe_swiglu_bf16_1x16_mma_portable,
     mk_moe_swiglu_bf16_1x16_mma_portable_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_moe_thin_down_bf16
    {{"moe_thin_down_bf16", "moe", "moe_thin_down", "portable",
      "dtype=bf16", MK_FAMILY_MMA, 512, 10240},
     "mk_moe_thin_down_bf16", 0, 1, &mki_traits_moe_thin_down_bf16,
     mk_moe_thin_down_bf16_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_moe_combine_bf16
    {{"moe_combine_bf16", "moe", "moe_combine", "portable",
      "dtype=bf16", MK_FAMILY_MMA, 256, 0},
     "mk_moe_combine_bf16", 0, 3, &mki_traits_moe_combine_bf16,
     mk_moe_combine_bf16_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_moe_swiglu_bf16_192x256_wgmma_sm90a
    {{"moe_swiglu_bf16_192x256_wgmma_sm90a", "moe", "moe", "sm_90a",
      "dtype=bf16 activation=swiglu transposed=0 tile_m=192 tile_n=256 speed=780 format=0 requantizes=0", MK_FAMILY_WGMMA, 384, 221328},
     "mk_moe_swiglu_bf16_192x256_wgmma_sm90a", 90, 1, &mki_traits_moe_swiglu_bf16_192x256_wgmma_sm90a,
     mk_moe_swiglu_bf16_192x256_wgmma_sm90a_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_moe_swiglu_bf16_64x128_wgmma_sm90a
    {{"moe_swiglu_bf16_64x128_wgmma_sm90a", "moe", "moe", "sm_90a",
      "dtype=bf16 activation=swiglu transposed=0 tile_m=64 tile_n=128 speed=780 format=0 requantizes=0", MK_FAMILY_WGMMA, 384, 213376},
     "mk_moe_swiglu_bf16_64x128_wgmma_sm90a", 90, 1, &mki_traits_moe_swiglu_bf16_64x128_wgmma_sm90a,
     mk_moe_swiglu_bf16_64x128_wgmma_sm90a_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_moe_backward_swiglu_bf16_128x128_mma_portable
    {{"moe_backward_swiglu_bf16_128x128_mma_portable", "moe_backward", "moe_backward", "portable",
      "dtype=bf16 activation=swiglu transposed=0 tile_m=128 tile_n=128 speed=300 format=0 requantizes=0", MK_FAMILY_MMA, 256, 98304},
     "mk_moe_backward_swiglu_bf16_128x128_mma_portable", 0, 1, &mki_traits_moe_backward_swiglu_bf16_128x128_mma_portable,
     mk_moe_backward_swiglu_bf16_128x128_mma_portable_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_moe_dweights_bf16
    {{"moe_dweights_bf16", "moe_backward", "moe_dweights", "portable",
      "dtype=bf16", MK_FAMILY_MMA, 256, 0},
     "mk_moe_dweights_bf16", 0, 3, &mki_traits_moe_dweights_bf16,
     mk_moe_dweights_bf16_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_moe_dbias_bf16
    {{"moe_dbias_bf16", "moe_backward", "moe_dbias", "portable",
      "dtype=bf16", MK_FAMILY_MMA, 256, 8192},
     "mk_moe_dbias_bf16", 0, 3, &mki_traits_moe_dbias_bf16,
     mk_moe_dbias_bf16_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_moe_backward_swiglu_bf16_192x256_wgmma_sm90a
    {{"moe_backward_swiglu_bf16_192x256_wgmma_sm90a", "moe_backward", "moe_backward", "sm_90a",
      "dtype=bf16 activation=swiglu transposed=0 tile_m=192 tile_n=256 speed=780 format=0 requantizes=0", MK_FAMILY_WGMMA, 384, 221328},
     "mk_moe_backward_swiglu_bf16_192x256_wgmma_sm90a", 90, 1, &mki_traits_moe_backward_swiglu_bf16_192x256_wgmma_sm90a,
     mk_moe_backward_swiglu_bf16_192x256_wgmma_sm90a_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_router_top_k
    {{"router_top_k", "router", "router", "portable",
      "", MK_FAMILY_MMA, 128, 32768},
     "mk_router_top_k", 0, 6, NULL,
     mk_router_top_k_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_router_backward_top_k
    {{"router_backward_top_k", "router", "router_backward", "portable",
      "", MK_FAMILY_MMA, 128, 0},
     "mk_router_backward_top_k", 0, 6, NULL,
     mk_router_backward_top_k_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_thd_copy_mma_portable
    {{"thd_copy_mma_portable", "thd", "thd", "portable",
      "work=copy items=8", MK_FAMILY_MMA, 256, 4096},
     "mk_thd_copy_mma_portable", 0, 6, &mki_traits_thd_copy_mma_portable,
     mk_thd_copy_mma_portable_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_thd_blend_mma_portable
    {{"thd_blend_mma_portable", "thd", "thd", "portable",
      "work=blend items=8", MK_FAMILY_MMA, 256, 8192},
     "mk_thd_blend_mma_portable", 0, 4, &mki_traits_thd_blend_mma_portable,
     mk_thd_blend_mma_portable_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_thd_lse_mma_portable
    {{"thd_lse_mma_portable", "thd", "thd", "portable",
      "work=lse items=8", MK_FAMILY_MMA, 256, 0},
     "mk_thd_lse_mma_portable", 0, 6, &mki_traits_thd_lse_mma_portable,
     mk_thd_lse_mma_portable_find, NULL, 0,
     false, NULL},
#endif
#ifdef MKI_KEEP_thd_index_mma_portable
    {{"thd_index_mma_portable", "thd", "thd", "portable",
      "work=index items=64", MK_FAMILY_MMA, 256, 0},
     "mk_thd_index_mma_portable", 0, 8, &mki_traits_thd_index_mma_portable,
     mk_thd_index_mma_portable_find, NULL, 0,
     false, NULL},
#endif
    /* Not a kernel: C has no empty arrays, and macros may leave every kernel out. */
    {{"", "", "", "", "", MK_FAMILY_ANY, 0, 0}, "", 0, 0, NULL, NULL, NULL, 0, false, NULL},
};

static const mki_row *mki_rows(void) { return mki_table; }

MK_API int32_t mk_kernel_count(void) { return (int32_t)(sizeof mki_table / sizeof *mki_table) - 1; }

#endif /* MOONKILN_IMPLEMENTATION */

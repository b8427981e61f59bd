/* Tensors, devices, contexts, plans and statuses: what every operation shares. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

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

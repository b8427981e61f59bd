/* Tensors, devices, plans and statuses: what every operation shares. */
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

#define MK_ABI_VERSION 1
#define MK_MAX_RANK 5
#define MK_MAX_OUTPUTS 6

typedef enum mk_status {
  MK_OK = 0,
  MK_ERROR_INVALID = 1,       /* the call contradicts itself or breaks a rule of the API */
  MK_ERROR_UNSUPPORTED = 2,   /* it makes sense, but no manifest gives a kernel for it */
  MK_ERROR_NOT_IN_BUNDLE = 3, /* regenerate with the manifest line in mk_last_error() */
  MK_ERROR_WORKSPACE = 4,     /* less workspace than the plan asks for */
  MK_ERROR_NO_DRIVER = 5,     /* no usable NVIDIA driver, or no GPU */
  MK_ERROR_CUDA = 6           /* the driver reported an error */
} mk_status;

typedef enum mk_dtype { MK_NONE = 0, MK_F32 = 1, MK_F16 = 2, MK_BF16 = 3, MK_E4M3 = 4, MK_I32 = 5 } mk_dtype;

typedef enum mk_family {
  MK_FAMILY_ANY = 0,
  MK_FAMILY_MMA = 1,    /* mma.sync: every GPU from Ampere on */
  MK_FAMILY_WGMMA = 2,  /* wgmma and TMA: Hopper */
  MK_FAMILY_TCGEN05 = 3 /* tcgen05, tensor memory and TMA: sm_100. These kernels have not run on hardware. */
} mk_family;

/* Device memory and its layout. Strides count elements. A zeroed tensor is absent. */
typedef struct mk_tensor {
  void *data;
  mk_dtype dtype;
  int32_t rank;
  int64_t shape[MK_MAX_RANK];
  int64_t stride[MK_MAX_RANK];
} mk_tensor;

/* All that planning needs to know about a GPU. */
typedef struct mk_device {
  uint32_t size;
  int32_t compute_capability; /* 90 for 9.0 */
  int32_t sm_count;
  int32_t shared_bytes_per_block;
  int32_t shared_bytes_per_sm;
  uint32_t families_left_out; /* bit (1 << family): this program was not compiled to run that family here */
} mk_device;

typedef struct mk_plan {
  uint32_t size;
  int32_t output_count;
  const char *kernel;   /* the main kernel's name */
  const char *left_out; /* a better kernel that the compiler's -gencode flags left out, or NULL */
  size_t workspace_bytes;
  size_t workspace_alignment;
  size_t data_alignment;
  mk_tensor outputs[MK_MAX_OUTPUTS]; /* contiguous, with no data, in the order that the operation documents */
} mk_plan;

typedef struct mk_kernel_info {
  const char *name;
  const char *op;
  const char *role;   /* equal to op for a main kernel; otherwise what the helper kernel does */
  const char *arch;   /* the GPU that its tiles were chosen for */
  const char *traits; /* such as "head_dim=128 dtype=bf16 tile_m=128" */
  mk_family family;
  int32_t threads;
  int32_t shared_bytes;
} mk_kernel_info;

typedef struct mk_context mk_context;

/* A CUstream or cudaStream_t; NULL is the default stream. */
typedef void *mk_stream;

MK_API int32_t mk_abi_version(void);

/* Why this thread's last failed call failed: the field, the value and the rule. */
MK_API const char *mk_last_error(void);
MK_API const char *mk_status_name(mk_status status);

/* Holds the device's primary context until mk_destroy. Any number of threads and streams may share the result. */
MK_API mk_status mk_create(mk_context **context, int32_t device_ordinal);
MK_API void mk_destroy(mk_context *context);
MK_API const mk_device *mk_device_of(const mk_context *context);

/* A typical GPU of this compute capability, for planning where there is none. */
MK_API mk_device mk_device_init(int32_t compute_capability);
MK_API mk_plan mk_plan_init(void);

/* The kernels of this bundle. An index out of range gives NULL. */
MK_API int32_t mk_kernel_count(void);
MK_API const mk_kernel_info *mk_kernel_at(int32_t index);

MK_API size_t mk_dtype_bytes(mk_dtype dtype);
MK_API const char *mk_dtype_name(mk_dtype dtype);

/* Contiguous tensors, outermost axis first. */
MK_API mk_tensor mk_tensor1(const void *data, mk_dtype dtype, int64_t n0);
MK_API mk_tensor mk_tensor2(const void *data, mk_dtype dtype, int64_t n0, int64_t n1);
MK_API mk_tensor mk_tensor3(const void *data, mk_dtype dtype, int64_t n0, int64_t n1, int64_t n2);
MK_API mk_tensor mk_tensor4(const void *data, mk_dtype dtype, int64_t n0, int64_t n1, int64_t n2, int64_t n3);

/* The shape, then a stride for each axis. */
MK_API mk_tensor mk_tensor2_strided(const void *data, mk_dtype dtype, int64_t n0, int64_t n1, int64_t s0, int64_t s1);
MK_API mk_tensor mk_tensor3_strided(const void *data, mk_dtype dtype, int64_t n0, int64_t n1, int64_t n2, int64_t s0,
                                    int64_t s1, int64_t s2);
MK_API mk_tensor mk_tensor4_strided(const void *data, mk_dtype dtype, int64_t n0, int64_t n1, int64_t n2, int64_t n3,
                                    int64_t s0, int64_t s1, int64_t s2, int64_t s3);

/* Any rank up to MK_MAX_RANK; contiguous if stride is NULL. */
MK_API mk_tensor mk_tensor_of(const void *data, mk_dtype dtype, int32_t rank, const int64_t *shape,
                              const int64_t *stride);

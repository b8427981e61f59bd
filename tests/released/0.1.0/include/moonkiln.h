/* What the default bundle of Moonkiln 0.1.0 declares, without its comments. */
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MK_HAS_ATTENTION_BACKWARD 1
#define MK_HAS_ATTENTION_DECODE 1
#define MK_HAS_ATTENTION_FORWARD 1
#define MK_HAS_BF16 1
#define MK_HAS_E4M3 1
#define MK_HAS_F16 1
#define MK_HAS_GROUPED_GEMM 1
#define MK_HAS_HEAD_DIM_128 1
#define MK_HAS_HEAD_DIM_256 1
#define MK_HAS_HEAD_DIM_512 1
#define MK_HAS_HEAD_DIM_576 1
#define MK_HAS_HEAD_DIM_64 1
#define MK_HAS_PORTABLE 1
#define MK_HAS_SM_90A 1
#define MK_HAS_THD 1

#define MK_API extern
#define MK_ABI_VERSION 1
#define MK_MAX_RANK 5
#define MK_MAX_OUTPUTS 6

typedef enum mk_status {
  MK_OK = 0,
  MK_ERROR_INVALID = 1,
  MK_ERROR_UNSUPPORTED = 2,
  MK_ERROR_NOT_IN_BUNDLE = 3,
  MK_ERROR_WORKSPACE = 4,
  MK_ERROR_NO_DRIVER = 5,
  MK_ERROR_CUDA = 6
} mk_status;

typedef enum mk_dtype { MK_NONE = 0, MK_F32 = 1, MK_F16 = 2, MK_BF16 = 3, MK_E4M3 = 4, MK_I32 = 5 } mk_dtype;

typedef enum mk_family { MK_FAMILY_ANY = 0, MK_FAMILY_MMA = 1, MK_FAMILY_WGMMA = 2, MK_FAMILY_TCGEN05 = 3 } mk_family;

typedef struct mk_tensor {
  void *data;
  mk_dtype dtype;
  int32_t rank;
  int64_t shape[MK_MAX_RANK];
  int64_t stride[MK_MAX_RANK];
} mk_tensor;

typedef struct mk_device {
  uint32_t size;
  int32_t compute_capability;
  int32_t sm_count;
  int32_t shared_bytes_per_block;
  int32_t shared_bytes_per_sm;
  uint32_t families_left_out;
} mk_device;

typedef struct mk_plan {
  uint32_t size;
  int32_t output_count;
  const char *kernel;
  const char *left_out;
  size_t workspace_bytes;
  size_t workspace_alignment;
  size_t data_alignment;
  mk_tensor outputs[MK_MAX_OUTPUTS];
} mk_plan;

typedef struct mk_kernel_info {
  const char *name;
  const char *op;
  const char *role;
  const char *arch;
  const char *traits;
  mk_family family;
  int32_t threads;
  int32_t shared_bytes;
} mk_kernel_info;
typedef struct mk_context mk_context;
typedef void *mk_stream;
MK_API int32_t mk_abi_version(void);
MK_API const char *mk_last_error(void);
MK_API const char *mk_status_name(mk_status status);
MK_API mk_status mk_create(mk_context **context, int32_t device_ordinal);
MK_API void mk_destroy(mk_context *context);
MK_API const mk_device *mk_device_of(const mk_context *context);
MK_API mk_device mk_device_init(int32_t compute_capability);
MK_API mk_plan mk_plan_init(void);
MK_API int32_t mk_kernel_count(void);
MK_API const mk_kernel_info *mk_kernel_at(int32_t index);
MK_API size_t mk_dtype_bytes(mk_dtype dtype);
MK_API const char *mk_dtype_name(mk_dtype dtype);
MK_API mk_tensor mk_tensor1(const void *data, mk_dtype dtype, int64_t n0);
MK_API mk_tensor mk_tensor2(const void *data, mk_dtype dtype, int64_t n0, int64_t n1);
MK_API mk_tensor mk_tensor3(const void *data, mk_dtype dtype, int64_t n0, int64_t n1, int64_t n2);
MK_API mk_tensor mk_tensor4(const void *data, mk_dtype dtype, int64_t n0, int64_t n1, int64_t n2, int64_t n3);
MK_API mk_tensor mk_tensor2_strided(const void *data, mk_dtype dtype, int64_t n0, int64_t n1, int64_t s0, int64_t s1);
MK_API mk_tensor mk_tensor3_strided(const void *data, mk_dtype dtype, int64_t n0, int64_t n1, int64_t n2, int64_t s0,
                                    int64_t s1, int64_t s2);
MK_API mk_tensor mk_tensor4_strided(const void *data, mk_dtype dtype, int64_t n0, int64_t n1, int64_t n2, int64_t n3,
                                    int64_t s0, int64_t s1, int64_t s2, int64_t s3);
MK_API mk_tensor mk_tensor_of(const void *data, mk_dtype dtype, int32_t rank, const int64_t *shape,
                              const int64_t *stride);

typedef struct mk_attention_desc {
  uint32_t size;
  mk_family family;
  const char *kernel;
  mk_tensor q;
  mk_tensor k;
  mk_tensor v;
  mk_tensor out;
  mk_tensor lse;
  mk_tensor cu_seqlens_q;
  mk_tensor cu_seqlens_k;
  mk_tensor seqlens_q;
  mk_tensor seqlens_k;
  mk_tensor page_table;
  mk_tensor batch_idx;
  mk_tensor q_scale;
  mk_tensor k_scale;
  mk_tensor v_scale;
  mk_tensor alibi_slopes;
  mk_tensor mask;
  mk_tensor sinks;
  float scale;
  float softcap;
  int32_t window_left;
  int32_t window_right;
  bool causal;
  bool top_left;
  bool has_window_left;
  bool has_window_right;
  bool has_scale;
  bool fast_fp8;
  bool reserved[2];
} mk_attention_desc;
MK_API mk_attention_desc mk_attention_desc_init(void);
MK_API mk_status mk_attention_forward_plan(const mk_device *device, const mk_attention_desc *desc, mk_plan *plan);
MK_API mk_status mk_attention_forward(mk_context *context, const mk_attention_desc *desc, void *workspace,
                                      size_t workspace_bytes, mk_stream stream);
MK_API mk_status mk_attention_check(mk_context *context, const mk_attention_desc *desc, mk_stream stream);

typedef struct mk_attention_backward_desc {
  uint32_t size;
  mk_family family;
  const char *kernel;
  const mk_attention_desc *forward;
  mk_tensor dout;
  mk_tensor dlse;
  mk_tensor dq;
  mk_tensor dk;
  mk_tensor dv;
  mk_tensor dsinks;
  bool deterministic;
  bool reserved[7];
} mk_attention_backward_desc;
MK_API mk_attention_backward_desc mk_attention_backward_desc_init(void);
MK_API mk_status mk_attention_backward_plan(const mk_device *device, const mk_attention_backward_desc *desc,
                                            mk_plan *plan);
MK_API mk_status mk_attention_backward(mk_context *context, const mk_attention_backward_desc *desc, void *workspace,
                                       size_t workspace_bytes, mk_stream stream);

typedef struct mk_attention_decode_desc {
  uint32_t size;
  int32_t max_seqlen_q;
  const mk_attention_desc *attention;
  mk_tensor split_out;
  mk_tensor split_lse;
  int32_t split_size;
  bool unmerged;
  bool reserved[3];
} mk_attention_decode_desc;
MK_API mk_attention_decode_desc mk_attention_decode_desc_init(void);
MK_API mk_status mk_attention_decode_plan(const mk_device *device, const mk_attention_decode_desc *desc, mk_plan *plan);
MK_API mk_status mk_attention_decode(mk_context *context, const mk_attention_decode_desc *desc, void *workspace,
                                     size_t workspace_bytes, mk_stream stream);
MK_API mk_status mk_attention_decode_check(mk_context *context, const mk_attention_decode_desc *desc, mk_stream stream);

typedef struct mk_attention_merge_desc {
  uint32_t size;
  int32_t count;
  const mk_tensor *outs;
  const mk_tensor *lses;
  mk_tensor out;
  mk_tensor lse;
  bool stacked;
  bool reserved[7];
} mk_attention_merge_desc;
MK_API mk_attention_merge_desc mk_attention_merge_desc_init(void);
MK_API mk_status mk_attention_merge_plan(const mk_device *device, const mk_attention_merge_desc *desc, mk_plan *plan);
MK_API mk_status mk_attention_merge(mk_context *context, const mk_attention_merge_desc *desc, void *workspace,
                                    size_t workspace_bytes, mk_stream stream);

typedef enum mk_gemm_form { MK_GEMM_FORWARD = 0, MK_GEMM_DX = 1, MK_GEMM_DW = 2 } mk_gemm_form;

typedef struct mk_grouped_gemm_desc {
  uint32_t size;
  mk_family family;
  const char *kernel;
  mk_tensor x;
  mk_tensor w;
  mk_tensor y;
  mk_tensor sizes;
  mk_tensor offsets;
  mk_tensor x_scale;
  mk_tensor w_scale;
  mk_tensor bias;
  mk_tensor token_weights;
  mk_tensor x_rows;
  mk_tensor y_rows;
  mk_gemm_form form;
  bool add;
  bool fast_accum;
  bool reserved[2];
} mk_grouped_gemm_desc;
MK_API mk_grouped_gemm_desc mk_grouped_gemm_desc_init(void);
MK_API mk_status mk_grouped_gemm_plan(const mk_device *device, const mk_grouped_gemm_desc *desc, mk_plan *plan);
MK_API mk_status mk_grouped_gemm(mk_context *context, const mk_grouped_gemm_desc *desc, void *workspace,
                                 size_t workspace_bytes, mk_stream stream);
MK_API mk_status mk_grouped_gemm_check(mk_context *context, const mk_grouped_gemm_desc *desc, mk_stream stream);

typedef struct mk_route_desc {
  uint32_t size;
  int32_t groups;
  mk_tensor experts;
  mk_tensor weights;
  mk_tensor offsets;
  mk_tensor tokens;
  mk_tensor choices;
  mk_tensor token_weights;
} mk_route_desc;
MK_API mk_route_desc mk_route_desc_init(void);
MK_API mk_status mk_route_plan(const mk_device *device, const mk_route_desc *desc, mk_plan *plan);
MK_API mk_status mk_route(mk_context *context, const mk_route_desc *desc, void *workspace, size_t workspace_bytes,
                          mk_stream stream);

typedef enum mk_thd_op {
  MK_THD_READ_HALF = 1,
  MK_THD_CORRECT_SECOND_HALF_LSE = 2,
  MK_THD_READ_SECOND_HALF_LSE = 3,
  MK_THD_CORRECT_OUT = 4,
  MK_THD_CORRECT_GRAD = 5,
  MK_THD_PARTITION = 6,
  MK_THD_TO_RANK_ORDER = 7,
  MK_THD_TO_SEQUENCE_ORDER = 8,
  MK_THD_RING_SPANS = 9,
  MK_THD_COPY_VALID = 10,
  MK_THD_FOLD = 11,
  MK_THD_ACCUMULATE = 12
} mk_thd_op;

typedef enum mk_thd_part { MK_THD_WHOLE = 0, MK_THD_FIRST_HALF = 1, MK_THD_SECOND_HALF = 2 } mk_thd_part;

typedef enum mk_thd_update { MK_THD_KEEP = 0, MK_THD_ADD = 1, MK_THD_COPY = 2 } mk_thd_update;

typedef struct mk_thd_desc {
  uint32_t size;
  mk_thd_op op;
  mk_tensor out;
  mk_tensor input;
  mk_tensor prior;
  mk_tensor lse;
  mk_tensor input_lse;
  mk_tensor prior_lse;
  mk_tensor cu_seqlens;
  mk_tensor seqlens;
  int32_t ranks;
  int32_t rank;
  mk_thd_part part;
  mk_thd_update first_half;
  mk_thd_update second_half;
  int32_t reserved;
} mk_thd_desc;
MK_API mk_thd_desc mk_thd_desc_init(void);
MK_API mk_status mk_thd_plan(const mk_device *device, const mk_thd_desc *desc, mk_plan *plan);
MK_API mk_status mk_thd(mk_context *context, const mk_thd_desc *desc, void *workspace, size_t workspace_bytes,
                        mk_stream stream);
MK_API mk_status mk_thd_check(mk_context *context, const mk_thd_desc *desc, mk_stream stream);
#define MK_NO_RANK (-1)

typedef struct mk_ring_desc {
  uint32_t size;
  int32_t ranks;
  int32_t rank;
  bool causal;
  bool reserved[3];
  mk_tensor spans;
} mk_ring_desc;

typedef struct mk_ring_step {
  uint32_t size;
  int32_t kv_rank;
  mk_thd_part queries;
  mk_thd_part keys;
  bool causal;
  bool reserved[7];
  mk_tensor cu_seqlens_q;
  mk_tensor cu_seqlens_k;
  mk_tensor seqlens_q;
  mk_tensor seqlens_k;
  int32_t send_kv_to;
  int32_t receive_kv_from;
  int32_t send_dkv_to;
  int32_t receive_dkv_from;
} mk_ring_step;
MK_API mk_ring_desc mk_ring_desc_init(void);
MK_API mk_ring_step mk_ring_step_init(void);
MK_API mk_status mk_ring_forward_step(const mk_ring_desc *desc, int32_t index, mk_ring_step *step);
MK_API mk_status mk_ring_backward_step(const mk_ring_desc *desc, int32_t index, mk_ring_step *step);

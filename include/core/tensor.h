/* Making tensors, and the checks that every operation puts them through. */
#pragma once

#include "error.h"
#include "params.h"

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

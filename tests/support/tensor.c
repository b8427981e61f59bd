#include "support/tensor.h"

#include <stdlib.h>
#include <string.h>

#include "support/case.h"
#include "support/gpu.h"

enum { POISON = 0xff, GUARD_BYTES = 1024, ALIGNMENT = 16 };
// A larger allocation is taken to be mostly gaps: it is copied row by row, and only its ends are guarded.
static const size_t SPARSE_BYTES = (size_t)1 << 30;

const char *layout_name(layout l) {
  static const char *const names[] = {"contiguous",  "heads-first", "tokens-first", "sliced",
                                      "far-batches", "far-tokens",  "far-heads"};
  return names[l];
}

static void find_strides(const int64_t shape[4], mk_dtype dtype, layout l, int64_t strides[4]) {
  static const int inner_to_outer[][3] = {{2, 1, 0}, [HEADS_FIRST] = {1, 2, 0}, [TOKENS_FIRST] = {2, 0, 1}};
  const int *axes = inner_to_outer[l <= TOKENS_FIRST ? l : CONTIGUOUS];
  int64_t gap = l == SLICED ? ALIGNMENT / (int64_t)mk_dtype_bytes(dtype) : 0, extent = shape[3];
  strides[3] = 1;
  for (int i = 0; i < 3; i++) {
    strides[axes[i]] = extent + gap;
    extent = strides[axes[i]] * (shape[axes[i]] ? shape[axes[i]] : 1);
  }
  if (l >= FAR_BATCHES) {
    int axis = (int)(l - FAR_BATCHES);
    case_assert(shape[axis] > 1, "a far axis needs two entries");
    strides[axis] =
        (((int64_t)1 << 32) / (int64_t)mk_dtype_bytes(dtype) / (shape[axis] - 1) / ALIGNMENT + 1) * ALIGNMENT;
  }
}

static int64_t row_count(const tensor *t) { return t->shape[0] * t->shape[1] * t->shape[2]; }
static size_t row_bytes(const tensor *t) { return t->shape[3] * mk_dtype_bytes(t->dtype); }
static bool is_sparse(const tensor *t) { return t->bytes > SPARSE_BYTES; }

// In bytes from the start of the allocation.
static size_t row_offset(const tensor *t, int64_t row) {
  int64_t elements = 0;
  for (int axis = 2; axis >= 0; axis--) {
    elements += row % t->shape[axis] * t->strides[axis];
    row /= t->shape[axis];
  }
  return t->data - t->allocation + elements * mk_dtype_bytes(t->dtype);
}

static size_t end_offset(const tensor *t) {
  return row_count(t) ? row_offset(t, row_count(t) - 1) + row_bytes(t) : (size_t)(t->data - t->allocation);
}

static tensor allocate(const int64_t shape[4], mk_dtype dtype, const int64_t strides[4], size_t before, size_t after) {
  tensor t = {.dtype = dtype};
  memcpy(t.shape, shape, sizeof t.shape);
  memcpy(t.strides, strides, sizeof t.strides);
  t.bytes = before + end_offset(&t) + after;
  // compute-sanitizer counts all 16 bytes of a copy that stops early, as a quantised row's last one does.
  if (dtype == MK_U8 && !after) t.bytes = (t.bytes + 15) / 16 * 16;
  t.allocation = gpu_alloc(t.bytes);
  t.data = t.allocation + before;
  return t;
}

static tensor allocate_input(const array *values, mk_dtype dtype, const int64_t strides[4], size_t before) {
  if (!values->values) return (tensor){0};
  tensor t = allocate(values->shape, dtype, strides, before, 0);
  tensor_upload(&t, values);
  return t;
}

tensor tensor_input(const array *values, mk_dtype dtype, layout l) {
  int64_t strides[4];
  find_strides(values->shape, dtype, l, strides);
  return allocate_input(values, dtype, strides, l == SLICED ? ALIGNMENT : 0);
}

tensor tensor_input_strided(const array *values, mk_dtype dtype, const int64_t strides[4]) {
  return allocate_input(values, dtype, strides, 0);
}

tensor tensor_indices(const int *values, int count) {
  array wide = array_new(1, 1, 1, count);
  for (int i = 0; i < count; i++) wide.values[i] = values[i];
  tensor t = tensor_input(&wide, MK_I32, CONTIGUOUS);
  array_free(&wide);
  return t;
}

tensor tensor_output(const array *like, mk_dtype dtype, layout l) {
  int64_t strides[4];
  find_strides(like->shape, dtype, l, strides);
  tensor t = allocate(like->shape, dtype, strides, GUARD_BYTES + (l == SLICED ? ALIGNMENT : 0), GUARD_BYTES);
  tensor_poison(&t);
  return t;
}

tensor tensor_workspace(size_t bytes) {
  return tensor_output(&(array){.shape = {1, 1, 1, (int64_t)bytes}}, MK_E4M3, CONTIGUOUS);
}

void tensor_free(tensor *t) {
  if (t->allocation) gpu_free(t->allocation);
  *t = (tensor){0};
}

void tensor_poison(const tensor *t) {
  if (!is_sparse(t)) {
    gpu_fill(t->allocation, POISON, t->bytes);
    return;
  }
  gpu_fill(t->allocation, POISON, t->data - t->allocation);
  gpu_fill(t->allocation + end_offset(t), POISON, t->bytes - end_offset(t));
  for (int64_t row = 0; row < row_count(t); row++) gpu_fill(t->allocation + row_offset(t, row), POISON, row_bytes(t));
}

// Host memory for the whole allocation or, if that is sparse, for one row.
static char *staging_for(const tensor *t) {
  size_t bytes = is_sparse(t) ? row_bytes(t) : t->bytes;
  char *staging = malloc(bytes + 1);
  if (!staging) abort();
  return memset(staging, POISON, bytes);
}

void tensor_upload(const tensor *t, const array *values) {
  char *staging = staging_for(t);
  size_t element_bytes = mk_dtype_bytes(t->dtype);
  const double *value = values->values;
  for (int64_t row = 0; row < row_count(t); row++) {
    char *start = is_sparse(t) ? staging : staging + row_offset(t, row);
    for (int64_t i = 0; i < t->shape[3]; i++) dtype_store(t->dtype, start + i * element_bytes, *value++);
    if (is_sparse(t)) gpu_upload(t->allocation + row_offset(t, row), staging, row_bytes(t));
  }
  if (!is_sparse(t)) gpu_upload(t->allocation, staging, t->bytes);
  free(staging);
}

// `bytes` is a copy of the allocation from `offset` on.
static void expect_poison(const char *name, const tensor *t, const char *bytes, size_t offset, size_t count) {
  size_t i = 0;
  while (i < count && (unsigned char)bytes[i] == POISON) i++;
  case_expect(i == count, "a store outside %s's elements, at byte %td from its start", name,
              t->allocation + offset + i - t->data);
}

void tensor_check_guards(const char *name, const tensor *t) {
  char guard[GUARD_BYTES];
  if (t->bytes == end_offset(t)) return;
  size_t offsets[] = {t->data - t->allocation - GUARD_BYTES, end_offset(t)};
  for (int side = 0; side < 2; side++) {
    gpu_download(guard, t->allocation + offsets[side], GUARD_BYTES);
    expect_poison(name, t, guard, offsets[side], GUARD_BYTES);
  }
}

array tensor_download(const char *name, const tensor *t) {
  if (!t->data) return (array){0};
  array values = array_new(t->shape[0], t->shape[1], t->shape[2], t->shape[3]);
  char *staging = staging_for(t);
  size_t element_bytes = mk_dtype_bytes(t->dtype);
  double *value = values.values;
  if (!is_sparse(t)) gpu_download(staging, t->allocation, t->bytes);
  for (int64_t row = 0; row < row_count(t); row++) {
    char *start = is_sparse(t) ? staging : staging + row_offset(t, row);
    if (is_sparse(t)) gpu_download(staging, t->allocation + row_offset(t, row), row_bytes(t));
    for (int64_t i = 0; i < t->shape[3]; i++) *value++ = dtype_load(t->dtype, start + i * element_bytes);
    memset(start, POISON, row_bytes(t));
  }
  if (is_sparse(t))
    tensor_check_guards(name, t);
  else
    expect_poison(name, t, staging, 0, t->bytes);
  free(staging);
  return values;
}

mk_tensor tensor_describe(const tensor *t, int rank) {
  return t->data ? mk_tensor_of(t->data, t->dtype, rank, t->shape + 4 - rank, t->strides + 4 - rank) : (mk_tensor){0};
}

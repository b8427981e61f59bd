/* A call's pattern: checking its arguments, and matching them with the parameters that the manifest declared. */
#pragma once

#include "../core/tensor.h"
#include "api.h"
#include "params.h"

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

/* The gradients of a pattern's tensors: checking them, and putting them where the kernel looks. */
#pragma once

#include "../attention/pattern.h"
#include "api.h"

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

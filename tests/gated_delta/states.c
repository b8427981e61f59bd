// States that pass between calls, and pools of them.
#include <string.h>

#include "rule.h"

static bool has_final_state(const test_kernel *kernel) {
  return form_of(kernel->info) == FORWARD || form_of(kernel->info) == DECODE;
}

static void keep_tokens(mk_gated_delta_desc *d, int first, int count) {
  mk_tensor *by_token[] = {&d->q, &d->k, &d->v, &d->g, &d->beta, &d->out};
  for (int i = 0; i < COUNT_OF(by_token); i++) {
    mk_tensor *t = by_token[i];
    t->data = (char *)t->data + first * t->stride[1] * mk_dtype_bytes(t->dtype);
    t->shape[1] = count;
  }
}

KERNEL_TEST(gated_delta, cut_in_two, "gated_delta") {
  const int length = form_of(kernel->info) == DECODE ? 9 : 110, cut = length / 3;
  const rule_case c = {1, {length}, .gates = MILD_GATES};
  if (!has_final_state(kernel) || !rule_case_begin("cut in two", &c)) return;
  rule_data data = rule_data_new(&c, kernel->info);
  rule_call call;
  rule_call_open(&call, &data, kernel);
  keep_tokens(&call.desc, 0, cut);
  rule_run(&call);
  keep_tokens(&call.desc, cut, length - cut);
  call.desc.state = call.desc.final_state;
  rule_run(&call);
  expect_like_reference(&call, &data);
  rule_call_close(&call);
  rule_data_free(&data);
}

static void move_state(array *to, int to_slot, const array *from, int from_slot) {
  memcpy(array_row(to, to_slot, 0, 0), array_row(from, from_slot, 0, 0),
         array_count(to) / to->shape[0] * sizeof(double));
}

// The pool is updated in place. With `drafts`, each token has a slot for the state after it.
static void check_pool(const test_kernel *kernel, bool drafts) {
  enum { SEQUENCES = 3, TOKENS = 3, POOL = 7 };
  static const int slots[SEQUENCES] = {4, -1, 0}, token_slots[SEQUENCES * TOKENS] = {4, 1, 2, -1, 3, POOL, 6, -1, 0};
  const rule_case c = {SEQUENCES, {TOKENS}, .group = 2};
  if (!rule_case_begin(drafts ? "drafts" : "pool", &c)) return;
  rule_data data = rule_data_new(&c, kernel->info);
  array *state = &data.inputs[STATE], pool = array_new(POOL, state->shape[1], state->shape[2], state->shape[3]);
  array_fill(&pool, 0);
  move_state(state, 1, &pool, 0);
  array_fill(&pool, 1);
  move_state(&pool, slots[0], state, 0);
  move_state(&pool, slots[2], state, 2);

  rule_call call;
  rule_call_open(&call, &data, kernel);
  tensor on_device = tensor_output(&pool, MK_F32, SLICED), indices = tensor_indices(slots, SEQUENCES);
  tensor token_indices = tensor_indices(token_slots, SEQUENCES * TOKENS);
  tensor_upload(&on_device, &pool);
  call.desc.state = call.desc.final_state = tensor_describe(&on_device, 4);
  call.desc.slots = tensor_describe(&indices, 1);
  if (drafts) call.desc.final_slots = mk_tensor2(token_indices.data, MK_I32, SEQUENCES, TOKENS);
  rule_run(&call);

  for (int sequence = 0; sequence < SEQUENCES; sequence++)
    for (int token = drafts ? 0 : TOKENS - 1; token < TOKENS; token++) {
      const int slot = drafts ? token_slots[sequence * TOKENS + token] : slots[sequence];
      if (slot < 0 || slot >= POOL) continue;
      rule_data prefix = data;
      array wanted[OUTPUTS];
      prefix.starts[sequence + 1] = prefix.starts[sequence] + token + 1;
      rule_reference(&prefix, false, wanted);
      move_state(&pool, slot, &wanted[FINAL_STATE], sequence);
      free_arrays(wanted, OUTPUTS);
    }
  expect_near("the pool", &on_device, &pool, call.form == DECODE ? 2e-6 : dtype_epsilon(data.dtype));
  tensor_free(&call.outputs[FINAL_STATE]);
  call.outputs[FINAL_STATE] = (tensor){0};
  expect_like_reference(&call, &data);

  tensor_free(&on_device), tensor_free(&indices), tensor_free(&token_indices);
  array_free(&pool);
  rule_call_close(&call);
  rule_data_free(&data);
}

KERNEL_TEST(gated_delta, pools, "gated_delta") {
  if (has_final_state(kernel)) check_pool(kernel, false);
  if (form_of(kernel->info) == DECODE) check_pool(kernel, true);
}

// Every kernel of the rule against the recurrence.
#include "rule.h"

KERNEL_TEST(gated_delta, edge_cases, "gated_delta") {
  const int n = form_of(kernel->info) == DECODE ? 8 : 64; // a chunk, where there are any
  check_rule("plain", (rule_case){1, {2 * n + 9}, .group = 2, .v_dim = 128}, kernel);
  check_rule("lengths", (rule_case){6, {0, 1, n + 1, 0, n, n - 1}, .packed = true, .layout = SLICED}, kernel);
  check_rule("gates to -1e8", (rule_case){1, {n + 30}, .gates = WILD_GATES}, kernel);
  check_rule("repeated keys", (rule_case){1, {2 * n}, .gates = NO_DECAY, .repeated_keys = true}, kernel);
  check_rule("softplus", (rule_case){2, {n + 1}, .key_heads = 2, .gates = SOFTPLUS_GATES, .half_gates = true}, kernel);
  if (tests_are_quick()) return;
  check_rule("bounded", (rule_case){1, {n + 20}, .group = 2, .gates = BOUNDED_GATES, .layout = HEADS_FIRST}, kernel);
  check_rule("raw", (rule_case){1, {n + 5}, .gates = STRONG_GATES, .unnormalized = true, .stateless = true}, kernel);
  check_rule("many heads to a key", (rule_case){1, {20}, .key_heads = 2, .group = 5}, kernel);
  check_rule("wide", (rule_case){1, {n + 1}, .v_dim = 256}, kernel);
  check_rule("no tokens", (rule_case){2, {0}, .gates = MILD_GATES}, kernel);
  check_rule("no sequences", (rule_case){0, {0}, .packed = true}, kernel);
  if (kernel->emulated || n < 64) return;
  check_rule("long memory", (rule_case){1, {1500}, .gates = NO_DECAY}, kernel);
}

KERNEL_TEST(gated_delta, sweep, "gated_delta") {
  static const layout layouts[] = {CONTIGUOUS, HEADS_FIRST, TOKENS_FIRST, SLICED};
  rng r = rng_named(kernel->info->name);
  for (int round = 0; round < (tests_are_quick() ? 1 : kernel->emulated ? 2 : 8); round++) {
    rule_case c = {.sequences = rng_between(&r, 1, 3)};
    for (int i = 0; i < c.sequences; i++) c.lengths[i] = rng_between(&r, 1, form_of(kernel->info) == DECODE ? 16 : 140);
    c.packed = rng_one_in(&r, 2), c.group = rng_between(&r, 1, 2), c.layout = RNG_PICK(&r, layouts);
    c.gates = rng_between(&r, 0, GATE_KINDS - 1), c.half_gates = rng_one_in(&r, 2);
    c.unnormalized = rng_one_in(&r, 4), c.stateless = rng_one_in(&r, 4);
    check_rule("random", c, kernel);
  }
}

KERNEL_TEST(gated_delta, graph_and_repeats, "gated_delta") {
  const rule_case c = {2, {3, kernel->emulated ? 66 : 300}, .packed = true, .group = kernel->emulated ? 1 : 4};
  if (form_of(kernel->info) == CONV || !rule_case_begin("graph", &c)) return;
  rule_data data = rule_data_new(&c, kernel->info);
  rule_call call;
  rule_call_open(&call, &data, kernel);
  recording graph = record_call(rule_launch, &call);
  replay(&graph);
  expect_like_reference(&call, &data);
  const tensor *out = call.outputs, *forward[] = {&out[OUT], &out[FINAL_STATE], NULL};
  const tensor *backward[] = {&out[DQ], &out[DK], &out[DV], &out[DG], &out[DBETA], &out[DSTATE], NULL};
  expect_same_bits(rule_launch, &call, call.form == BACKWARD ? backward : forward, kernel->emulated ? 1 : 10);
  recording_free(&graph);
  rule_call_close(&call);
  rule_data_free(&data);
}

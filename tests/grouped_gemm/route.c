// The routing kernel against a plain stable sort.
#include <stdlib.h>

#include "gemm.h"

typedef struct {
  array offsets, tokens, choices, token_weights;
} routing;

// What is not written stays all ones: -1 as an index, NaN as a float.
static routing sort_choices(const array *experts, const array *weights, int groups) {
  const int64_t count = array_count(experts), per_token = experts->shape[3];
  const routing r = {array_new(1, 1, 1, groups), array_new(1, 1, 1, count), array_new(1, 1, 1, count),
                     array_new(1, 1, 1, count)};
  int64_t row = 0;
  for (int group = 0; group < groups; group++) {
    for (int64_t choice = 0; choice < count; choice++) {
      if (experts->values[choice] != group) continue;
      const int64_t token = choice / per_token;
      r.tokens.values[row] = (double)token;
      r.choices.values[row] = (double)choice;
      r.token_weights.values[row++] = weights->values[choice];
    }
    r.offsets.values[group] = (double)row;
  }
  for (; row < count; row++) r.tokens.values[row] = r.choices.values[row] = -1;
  return r;
}

static void expect_output(const char *name, tensor *device, array *wanted) {
  if (device->data) {
    array got = tensor_download(name, device);
    expect_equal(name, &got, wanted);
    array_free(&got);
  }
  array_free(wanted);
  tensor_free(device);
}

// Choices are drawn from `lowest` to `highest`.
static void check_sort(int tokens, int per_token, int groups, int lowest, int highest, bool all_outputs,
                       bool with_workspace) {
  if (!case_begin("route %d x %d choices from %d to %d into %d groups%s", tokens, per_token, lowest, highest, groups,
                  with_workspace ? "" : ", with no workspace"))
    return;
  rng r = rng_named(case_label());
  array experts = array_new(1, 1, tokens, per_token), weights = array_like(&experts);
  for (int64_t i = 0; i < array_count(&experts); i++) experts.values[i] = rng_between(&r, lowest, highest);
  array_fill_normal(&weights, MK_F32, &r);
  routing wanted = sort_choices(&experts, &weights, groups);

  tensor inputs[] = {tensor_input(&experts, MK_I32, CONTIGUOUS), tensor_input(&weights, MK_F32, CONTIGUOUS)};
  tensor offsets = tensor_output(&wanted.offsets, MK_I32, CONTIGUOUS), token_rows = {0}, choices = {0},
         token_weights = {0};
  if (all_outputs) {
    token_rows = tensor_output(&wanted.tokens, MK_I32, CONTIGUOUS);
    choices = tensor_output(&wanted.choices, MK_I32, CONTIGUOUS);
    token_weights = tensor_output(&wanted.token_weights, MK_F32, CONTIGUOUS);
  }
  mk_route_desc d = mk_route_desc_init();
  d.groups = groups;
  d.experts = tensor_describe(&inputs[0], 2);
  if (all_outputs) d.weights = tensor_describe(&inputs[1], 2);
  d.offsets = tensor_describe(&offsets, 1);
  d.tokens = tensor_describe(&token_rows, 1);
  d.choices = tensor_describe(&choices, 1);
  d.token_weights = tensor_describe(&token_weights, 1);
  mk_plan plan = mk_plan_init();
  EXPECT_OK(mk_route_plan(mk_device_of(test_context()), &d, &plan));
  const size_t bytes = with_workspace ? plan.workspace_bytes : 0;
  tensor workspace = tensor_workspace(bytes);
  EXPECT_OK(mk_route(test_context(), &d, workspace.data, bytes, NULL));
  gpu_finish();
  tensor_check_guards("the workspace", &workspace);
  tensor_free(&workspace);

  expect_output("offsets", &offsets, &wanted.offsets);
  expect_output("tokens", &token_rows, &wanted.tokens);
  expect_output("choices", &choices, &wanted.choices);
  expect_output("token_weights", &token_weights, &wanted.token_weights);
  for (int i = 0; i < COUNT_OF(inputs); i++) tensor_free(&inputs[i]);
  array_free(&experts);
  array_free(&weights);
}

static void check_routing(int tokens, int per_token, int groups, int lowest, int highest, bool all_outputs) {
  check_sort(tokens, per_token, groups, lowest, highest, all_outputs, true);
  check_sort(tokens, per_token, groups, lowest, highest, all_outputs, false);
}

KERNEL_TEST(grouped_gemm, route, "route") {
  check_routing(5, 2, 4, 0, 3, true);
  check_routing(0, 2, 3, 0, 2, true);
  check_routing(1, 1, 1, 0, 0, true);
  check_routing(4, 8, 5, -2, 6, true); // as many as a warp sorts by itself
  check_routing(3, 11, 5, -2, 6, true);
  check_routing(2, 8, 1100, -3, 1103, true);
  check_routing(100, 3, 5, 0, 4, false);
  check_routing(300, 8, 6, -2, 8, true); // some are dropped
  check_routing(2049, 2, 3, 1, 1, true); // one group gets them all
  check_routing(1501, 6, 16, 0, 15, true);
  check_routing(40, 8, 1100, -3, 1103, true); // several slices of groups
  check_routing(1100, 4, 520, 0, 519, true);
  if (!kernel->emulated) check_routing(8192, 8, 1024, 0, 1023, true);
}

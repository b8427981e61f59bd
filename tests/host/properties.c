// What holds for every call of every operation: a plan ignores pointers, what it accepts launches, and the bound holds.
#include <stdlib.h>
#include <string.h>

#include "operations.h"
#include "support/gpu.h"
#include "support/tensor.h"

// Each order of magnitude is as likely as the next, and 0 comes up too.
static int size_up_to(rng *r, int bits) {
  return rng_one_in(r, 20) ? 0 : rng_between(r, 1, 1 << rng_between(r, 0, bits));
}

static sizes large_sizes(rng *r) { return (sizes){size_up_to(r, 8), size_up_to(r, 12), size_up_to(r, 16)}; }

static mk_device any_device(rng *r) {
  static const int capabilities[] = {80, 86, 90, 90, 90, 100, 120};
  mk_device device = mk_device_init(RNG_PICK(r, capabilities));
  if (rng_one_in(r, 2)) device.sm_count = rng_between(r, 1, 200);
  return device;
}

static call drawn(const operation *op, rng *r, sizes n) {
  call c = {0};
  op->draw(&c, r, n);
  return c;
}

// As if each absent tensor had been another once, and lost only its dtype and rank.
static void leave_stale_shapes(call *c, rng *r) {
  mk_tensor *list[MOST_TENSORS];
  for (int i = tensors_of(c, list) - 1; i >= 0; i--) {
    if (list[i]->dtype || list[i]->rank) continue;
    *list[i] = mk_tensor4(NULL, MK_NONE, rng_one_in(r, 4) ? INT32_MAX : 1, 1, 8, 8);
    list[i]->rank = 0;
  }
}

// Changes one number of one tensor, or one size wherever it stands.
static void damage(call *c, rng *r) {
  static const int64_t values[] = {0,    1,       -1,      2,       3,         4,         5,         8,        64,
                                   1000, 1 << 20, 1 << 28, 1 << 30, INT32_MAX, INT32_MIN, INT64_MAX, INT64_MIN};
  mk_tensor *list[MOST_TENSORS], *t;
  const int count = tensors_of(c, list);
  do t = list[rng_between(r, 0, count - 1)];
  while (!t->dtype);
  const int axis = rng_between(r, 0, t->rank - 1), field = rng_between(r, 0, 5);
  const int64_t value = RNG_PICK(r, values), size = t->shape[axis];
  if (field == 0) t->dtype = (mk_dtype)value;
  if (field == 1) t->rank = (int32_t)value;
  if (field == 2) t->shape[axis] = value;
  if (field == 3) t->stride[axis] = value;
  for (int i = 0; field > 3 && i < count; i++) {
    if (!(t = list[i])->dtype) continue;
    for (int each = 0; each < t->rank; each++)
      if (t->shape[each] == size) t->shape[each] = value;
    *t = mk_tensor_of(NULL, t->dtype, t->rank, t->shape, NULL);
  }
}

static call maybe_damaged(const operation *op, rng *r) {
  call c = drawn(op, r, large_sizes(r));
  if (rng_one_in(r, 2)) damage(&c, r);
  return c;
}

static bool same_plans(const mk_plan *a, const mk_plan *b) { return memcmp(a, b, sizeof *a) == 0; }

static void for_each_operation(const char *property, int rounds, bool (*round)(const operation *op, rng *r)) {
  for (const operation *op = operations; op < operations + OPERATION_COUNT; op++) {
    int accepted = 0, begun = 0;
    for (int index = 0; index < rounds; index++) {
      if (!case_begin("%s of %s, round %d", property, op->name, index)) continue;
      rng r = rng_named(case_label());
      accepted += round(op, &r);
      begun++;
    }
    cr_expect(4 * accepted >= begun, "only %d of %d calls of %s were accepted", accepted, begun, op->name);
  }
}

static bool plan_ignores_pointers(const operation *op, rng *r) {
  const mk_device device = any_device(r);
  call bare = maybe_damaged(op, r), pointed = bare;
  mk_tensor *list[MOST_TENSORS];
  mk_plan without = mk_plan_init(), with = mk_plan_init();
  if (rng_one_in(r, 2)) leave_stale_shapes(&pointed, r);
  for (int i = tensors_of(&pointed, list) - 1; i >= 0; i--) list[i]->data = (void *)(uintptr_t)rng_next(r);
  const mk_status status = op->plan(&device, &bare, &without);
  case_expect(op->plan(&device, &pointed, &with) == status, "the status differs: %s", mk_last_error());
  case_expect(same_plans(&without, &with), "%zu bytes without pointers, %zu with", without.workspace_bytes,
              with.workspace_bytes);
  return status == MK_OK;
}

Test(properties, a_plan_ignores_pointers_and_absent_tensors) {
  for_each_operation("plan", 3000, plan_ignores_pointers);
}

static int at_most(rng *r, int size) {
  return rng_one_in(r, 3) ? size : rng_between(r, 0, size >> rng_between(r, 0, 6));
}

static bool bound_holds(const operation *op, rng *r) {
  const mk_device device = any_device(r);
  const sizes most = large_sizes(r);
  const rng features = {rng_next(r)};
  call largest = drawn(op, &(rng){features.state}, most);
  mk_plan plan = mk_plan_init();
  size_t bound = 0;
  if (op->plan(&device, &largest, &plan) != MK_OK) return false;
  if (op->bound) EXPECT_OK(op->bound(&device, &largest, &bound));
  sizes n = most;
  for (int trial = 0; trial < 12; trial++) {
    call smaller = drawn(op, &(rng){features.state}, n);
    if (op->plan(&device, &smaller, &plan) == MK_OK)
      case_expect(plan.workspace_bytes <= bound, "(%d, %d, %d) takes %zu bytes; the bound for (%d, %d, %d) is %zu",
                  n.batch, n.queries, n.keys, plan.workspace_bytes, most.batch, most.queries, most.keys, bound);
    n = (sizes){at_most(r, most.batch), at_most(r, most.queries), at_most(r, most.keys)};
  }
  return true;
}

Test(properties, the_bound_holds_for_every_smaller_call) { for_each_operation("bound", 600, bound_holds); }

// The driver checks a launch that is captured as it does any other, but nothing runs, so any size will do.
static bool accepted_call_launches(const operation *op, rng *r) {
  static void *stream;
  mk_context *context = test_context();
  call c = maybe_damaged(op, r);
  mk_plan plan = mk_plan_init();
  if (op->plan(mk_device_of(context), &c, &plan) != MK_OK) return false;
  if (!stream) stream = gpu_stream_create();
  call_point(&c);
  gpu_capture_begin(stream);
  EXPECT_OK(op->launch(context, &c, plan.workspace_bytes ? (void *)0x6000000000 : NULL, plan.workspace_bytes, stream));
  gpu_graph_destroy(gpu_capture_end(stream));
  return true;
}

Test(properties, an_accepted_call_launches) {
  setenv("MOONKILN_EMULATE_SMS", "132", 0);
  for_each_operation("launch", 2000, accepted_call_launches);
}

static bool accepted_call_runs(const operation *op, rng *r) {
  mk_context *context = test_context();
  call c = drawn(op, r, (sizes){size_up_to(r, 1), size_up_to(r, 4), rng_one_in(r, 10) ? 0 : rng_between(r, 1, 300)});
  mk_plan plan = mk_plan_init();
  leave_stale_shapes(&c, r);
  if (op->plan(mk_device_of(context), &c, &plan) != MK_OK) return false;
  tensor workspace = tensor_workspace(plan.workspace_bytes);
  call_allocate(&c);
  EXPECT_OK(op->launch(context, &c, workspace.data, plan.workspace_bytes, NULL));
  gpu_finish();
  tensor_check_guards("workspace", &workspace);
  tensor_free(&workspace);
  call_free(&c);
  return true;
}

Test(properties, an_accepted_call_runs_within_its_tensors_and_workspace) {
  for_each_operation("run", 16, accepted_call_runs);
}

#include "operations.h"

#include <stdlib.h>

#include "support/gpu.h"

static const mk_attention_desc *attention_forward_of(call *c) { return &c->attention; }
static const mk_grouped_gemm_desc *grouped_gemm_of(call *c) { return &c->gemm; }
static const mk_route_desc *route_of(call *c) { return &c->route; }
static const mk_moe_desc *moe_of(call *c) { return &c->moe; }
static const mk_router_desc *router_of(call *c) { return &c->router; }
static const mk_indexer_desc *indexer_of(call *c) { return &c->indexer; }
static const mk_thd_desc *thd_of(call *c) { return &c->thd; }

static const mk_attention_backward_desc *attention_backward_of(call *c) {
  c->backward.forward = &c->attention;
  return &c->backward;
}

static const mk_moe_backward_desc *moe_backward_of(call *c) {
  c->moe_backward.forward = &c->moe;
  return &c->moe_backward;
}

static const mk_attention_decode_desc *attention_decode_of(call *c) {
  c->decode.attention = &c->attention;
  return &c->decode;
}

static const mk_attention_merge_desc *attention_merge_of(call *c) {
  c->merge.outs = c->outs;
  c->merge.lses = c->lses;
  return &c->merge;
}

#define PLAN_AND_LAUNCH(op)                                                                                            \
  static mk_status plan_##op(const mk_device *device, call *c, mk_plan *plan) {                                        \
    return mk_##op##_plan(device, op##_of(c), plan);                                                                   \
  }                                                                                                                    \
  static mk_status launch_##op(mk_context *context, call *c, void *workspace, size_t bytes, mk_stream stream) {        \
    return mk_##op(context, op##_of(c), workspace, bytes, stream);                                                     \
  }
#define WITH_BOUND(op)                                                                                                 \
  PLAN_AND_LAUNCH(op)                                                                                                  \
  static mk_status bound_##op(const mk_device *device, call *c, size_t *bytes) {                                       \
    return mk_##op##_workspace_bound(device, op##_of(c), bytes);                                                       \
  }
// For an operation whose workspace never shrinks as its sizes grow.
#define PLAN_IS_BOUND(op)                                                                                              \
  PLAN_AND_LAUNCH(op)                                                                                                  \
  static mk_status bound_##op(const mk_device *device, call *c, size_t *bytes) {                                       \
    mk_plan plan = mk_plan_init();                                                                                     \
    const mk_status status = plan_##op(device, c, &plan);                                                              \
    *bytes = plan.workspace_bytes;                                                                                     \
    return status;                                                                                                     \
  }

WITH_BOUND(attention_forward)
WITH_BOUND(attention_backward)
WITH_BOUND(attention_decode)
PLAN_AND_LAUNCH(attention_merge)
PLAN_AND_LAUNCH(grouped_gemm)
PLAN_IS_BOUND(route)
PLAN_IS_BOUND(moe)
PLAN_IS_BOUND(moe_backward)
PLAN_AND_LAUNCH(router)
PLAN_IS_BOUND(indexer)
PLAN_AND_LAUNCH(thd)

const operation operations[OPERATION_COUNT] = {
    [FORWARD] = {"forward", draw_forward, plan_attention_forward, launch_attention_forward, bound_attention_forward},
    [BACKWARD] = {"backward", draw_backward, plan_attention_backward, launch_attention_backward,
                  bound_attention_backward},
    [DECODE] = {"decode", draw_decode, plan_attention_decode, launch_attention_decode, bound_attention_decode},
    [MERGE] = {"merge", draw_merge, plan_attention_merge, launch_attention_merge, NULL},
    [GEMM] = {"grouped_gemm", draw_gemm, plan_grouped_gemm, launch_grouped_gemm, NULL},
    [ROUTE] = {"route", draw_route, plan_route, launch_route, bound_route},
    [MOE] = {"moe", draw_moe, plan_moe, launch_moe, bound_moe},
    [MOE_BACKWARD] = {"moe_backward", draw_moe_backward, plan_moe_backward, launch_moe_backward, bound_moe_backward},
    [ROUTER] = {"router", draw_router, plan_router, launch_router, NULL},
    [INDEXER] = {"indexer", draw_indexer, plan_indexer, launch_indexer, bound_indexer},
    [THD] = {"thd", draw_thd, plan_thd, launch_thd, NULL}};

int tensors_of(call *c, mk_tensor *list[MOST_TENSORS]) {
  mk_tensor *const runs[][2] = {{&c->attention.q, &c->attention.sinks},
                                {&c->decode.split_out, &c->decode.split_lse},
                                {&c->backward.dout, &c->backward.dsinks},
                                {&c->merge.out, &c->merge.lse},
                                {c->outs, &c->lses[MERGED_STATES - 1]},
                                {&c->gemm.x, &c->gemm.y_rows},
                                {&c->route.experts, &c->route.token_weights},
                                {&c->moe.x, &c->moe.pre_activations},
                                {&c->moe_backward.dy, &c->moe_backward.ddown_bias},
                                {&c->router.logits, &c->router.weights},
                                {&c->indexer.q, &c->indexer.indices},
                                {&c->thd.out, &c->thd.seqlens}};
  int count = 0;
  for (int run = 0; run < COUNT_OF(runs); run++)
    for (mk_tensor *t = runs[run][0]; t <= runs[run][1]; t++) list[count++] = t;
  return count;
}

size_t span_of(const mk_tensor *t) {
  int64_t elements = 1;
  for (int axis = 0; axis < t->rank; axis++) {
    if (t->shape[axis] == 0) return 0;
    elements += (t->shape[axis] - 1) * t->stride[axis];
  }
  return elements * mk_dtype_bytes(t->dtype);
}

static bool values_are_in_keys(const call *c) { return c->attention.k.shape[3] > 512; }

static void upload_ramp(const mk_tensor *t, ramp values) {
  int32_t *host = malloc(span_of(t) + 1);
  for (size_t i = 0; i < span_of(t) / sizeof *host; i++) host[i] = values.first + (int)i * values.step;
  gpu_upload(t->data, host, span_of(t));
  free(host);
}

void call_allocate(call *c) {
  mk_tensor *list[MOST_TENSORS];
  for (int i = 0, count = tensors_of(c, list); i < count; i++) {
    mk_tensor *t = list[i];
    if (!t->dtype) continue;
    if (t == &c->attention.v && values_are_in_keys(c)) {
      t->data = c->attention.k.data;
      continue;
    }
    t->data = gpu_alloc(span_of(t));
    gpu_fill(t->data, 0, span_of(t));
    if (t->dtype == MK_I32) upload_ramp(t, c->ramps[i]);
  }
}

void call_free(call *c) {
  mk_tensor *list[MOST_TENSORS];
  if (values_are_in_keys(c)) c->attention.v.data = NULL;
  for (int i = 0, count = tensors_of(c, list); i < count; i++)
    if (list[i]->data) gpu_free(list[i]->data);
}

void call_point(call *c) {
  mk_tensor *list[MOST_TENSORS];
  for (int i = 0, count = tensors_of(c, list); i < count; i++)
    if (list[i]->dtype) list[i]->data = (char *)0x7000000000 + ((int64_t)i << 24);
  if (values_are_in_keys(c) && c->attention.v.dtype) c->attention.v.data = c->attention.k.data;
}

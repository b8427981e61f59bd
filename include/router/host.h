/* Planning and launching the router and its backward. */
#pragma once

#include "../core/launch.h"
#include "api.h"
#include "params.h"

#include <math.h>

typedef struct mki_router {
  mk_router_desc desc;
  mk_router_backward_desc backward;
  const mki_row *row;
  mk_plan plan;
} mki_router;

MK_API mk_router_desc mk_router_desc_init(void) {
  mk_router_desc desc;
  memset(&desc, 0, sizeof desc);
  desc.size = sizeof desc;
  return desc;
}

MK_API mk_router_backward_desc mk_router_backward_desc_init(void) {
  mk_router_backward_desc desc;
  memset(&desc, 0, sizeof desc);
  desc.size = sizeof desc;
  return desc;
}

static inline mk_status mki_router_check_counts(const mk_router_desc *d) {
  const long long count = d->logits.shape[1];
  MKI_REQUIRE(d->top > 0 && d->top <= count, "top is %d; it must be from 1 to the %lld experts", d->top, count);
  MKI_SUPPORT(d->top <= 32, "top is %d; it may be at most 32", d->top);
  MKI_SUPPORT(count <= MK_ROUTER_MOST_EXPERTS, "logits.shape[1] is %lld; it may be at most %d", count,
              MK_ROUTER_MOST_EXPERTS);
  if (!d->groups && !d->top_groups) return MK_OK;
  MKI_REQUIRE(d->groups > 0 && count % d->groups == 0 && count / d->groups >= 2,
              "groups is %d; it must divide the %lld experts into spans of two or more", d->groups, count);
  MKI_SUPPORT(d->groups <= 32, "groups is %d; it may be at most 32", d->groups);
  MKI_REQUIRE(d->top_groups <= d->groups && d->top_groups * (count / d->groups) >= d->top,
              "top_groups is %d; it must be at most groups, and leave %d experts to choose", d->top_groups, d->top);
  return MK_OK;
}

/* An optional, contiguous [T, C]. */
static inline mk_status mki_router_check_choices(const mk_router_desc *d, const char *name, const mk_tensor *tensor,
                                                 mk_dtype dtype) {
  const mk_tensor expected = mk_tensor2(NULL, dtype, d->logits.shape[0], d->top);
  MKI_TRY(mki_check_like(name, tensor, &expected));
  return mki_check_contiguous_matrix(name, tensor);
}

static inline mk_status mki_router_validate(const char *name, const mk_router_desc *desc, mk_router_desc *d) {
  MKI_TRY(mki_import(name, desc, d, sizeof *d));
  MKI_CLEAR_ABSENT(mk_router_desc, d, logits, weights);
  MKI_TRY(mki_check_reserved(name, d->reserved, sizeof d->reserved));
  MKI_REQUIRE((size_t)d->scoring <= MK_SCORING_SQRT_SOFTPLUS, "scoring is %d, which is no mk_scoring", (int)d->scoring);
  MKI_REQUIRE(isfinite(d->scale), "scale is %g; it must be finite", (double)d->scale);
  MKI_TRY(mki_check_tensor("logits", &d->logits, MKI_FLOATS, 2, 2));
  MKI_TRY(mki_check_unit_stride("logits", &d->logits));
  MKI_TRY(mki_router_check_counts(d));
  const mk_tensor bias = mk_tensor1(NULL, MK_F32, d->logits.shape[1]);
  MKI_TRY(mki_check_like("bias", &d->bias, &bias));
  MKI_TRY(mki_check_unit_stride("bias", &d->bias));
  MKI_TRY(mki_router_check_choices(d, "experts", &d->experts, MK_I32));
  return mki_router_check_choices(d, "weights", &d->weights, MK_F32);
}

static inline double mki_router_cost(const mki_row *row, const mk_device *device, const void *call) {
  (void)row, (void)device, (void)call;
  return 1;
}

static inline void mki_router_describe(const void *call, char *text, size_t size) {
  (void)call, (void)size;
  *text = '\0';
}

static inline mk_status mki_router_select(const mk_device *their_device, const char *role, mki_router *r) {
  const mki_request request = {"router", role, MK_FAMILY_ANY, NULL, r, mki_router_cost, mki_router_describe};
  mk_device device;
  MKI_TRY(mki_import_device(their_device, &device));
  r->plan.data_alignment = sizeof(float);
  return mki_select(&device, &request, &r->plan, &r->row);
}

static inline mk_status mki_router_prepare(const mk_device *device, const mk_router_desc *desc, mki_router *r) {
  const mk_router_desc *d = &r->desc;
  memset(r, 0, sizeof *r);
  r->plan = mk_plan_init();
  MKI_TRY(mki_router_validate("desc", desc, &r->desc));
  r->plan.outputs[r->plan.output_count++] = mk_tensor2(NULL, MK_I32, d->logits.shape[0], d->top);
  r->plan.outputs[r->plan.output_count++] = mk_tensor2(NULL, MK_F32, d->logits.shape[0], d->top);
  return mki_router_select(device, "router", r);
}

static inline mk_status mki_router_backward_prepare(const mk_device *device, const mk_router_backward_desc *desc,
                                                    mki_router *r) {
  const mk_router_backward_desc *b = &r->backward;
  const mk_tensor *logits = &r->desc.logits;
  r->plan = mk_plan_init();
  MKI_TRY(mki_import("desc", desc, &r->backward, sizeof r->backward));
  MKI_CLEAR_ABSENT(mk_router_backward_desc, &r->backward, dweights, dlogits);
  MKI_TRY(mki_check_reserved("desc", b->reserved, sizeof b->reserved));
  MKI_TRY(mki_router_validate("forward", b->forward, &r->desc));
  MKI_REQUIRE(!mki_absent(&b->dweights), "dweights is absent");
  MKI_TRY(mki_router_check_choices(&r->desc, "dweights", &b->dweights, MK_F32));
  MKI_TRY(mki_check_like("dlogits", &b->dlogits, logits));
  MKI_TRY(mki_check_unit_stride("dlogits", &b->dlogits));
  MKI_TRY(mki_check_writable("dlogits", &b->dlogits));
  r->plan.outputs[r->plan.output_count++] = mk_tensor2(NULL, logits->dtype, logits->shape[0], logits->shape[1]);
  return mki_router_select(device, "router_backward", r);
}

/* `weights` are forward's results, or their gradient. */
static inline mk_status mki_router_launch(mk_context *context, const mki_router *r, const mk_tensor *weights,
                                          mk_stream stream) {
  const mk_router_desc *d = &r->desc;
  const int64_t blocks = mki_ceil_div(d->logits.shape[0], r->row->info.threads / 32);
  bool pushed = false;
  MKI_REQUIRE(mki_present(&d->experts), "experts is absent; only a plan can do without it");
  MKI_TRY(mki_check_data("logits", &d->logits, 0));
  MKI_TRY(mki_check_data("bias", &d->bias, 0));
  MKI_TRY(mki_check_data("experts", &d->experts, 0));
  if (blocks == 0) return MK_OK;
  mk_router_params params = {(const char *)d->logits.data,
                             (char *)r->backward.dlogits.data,
                             mki_stride(&d->logits, 0),
                             mki_stride(&r->backward.dlogits, 0),
                             (const float *)d->bias.data,
                             (int32_t *)d->experts.data,
                             (float *)weights->data,
                             (int32_t)d->logits.shape[0],
                             (int32_t)d->logits.shape[1],
                             d->top,
                             d->groups,
                             d->top_groups,
                             d->logits.dtype == MK_F32,
                             d->logits.dtype == MK_BF16,
                             d->scoring == MK_SCORING_SOFTMAX,
                             d->scoring == MK_SCORING_SIGMOID,
                             d->normalize,
                             d->scale != 0 ? d->scale : 1};
  MKI_TRY(mki_enter(context, &pushed));
  return mki_leave(context, pushed, mki_launch(context, r->row, &params, blocks, 1, stream));
}

MK_API mk_status mk_router_plan(const mk_device *device, const mk_router_desc *desc, mk_plan *plan) {
  mki_router router;
  return mki_export_plan(mki_router_prepare(device, desc, &router), &router.plan, plan);
}

MK_API mk_status mk_router(mk_context *context, const mk_router_desc *desc, void *workspace, size_t workspace_bytes,
                           mk_stream stream) {
  mki_router router;
  MKI_REQUIRE(context, "context is NULL");
  MKI_TRY(mki_router_prepare(&context->device, desc, &router));
  MKI_REQUIRE(mki_present(&router.desc.weights), "weights is absent; only a plan can do without it");
  MKI_TRY(mki_check_data("weights", &router.desc.weights, 0));
  MKI_TRY(mki_check_workspace(&router.plan, workspace, workspace_bytes));
  return mki_router_launch(context, &router, &router.desc.weights, stream);
}

MK_API mk_status mk_router_backward_plan(const mk_device *device, const mk_router_backward_desc *desc, mk_plan *plan) {
  mki_router router;
  return mki_export_plan(mki_router_backward_prepare(device, desc, &router), &router.plan, plan);
}

MK_API mk_status mk_router_backward(mk_context *context, const mk_router_backward_desc *desc, void *workspace,
                                    size_t workspace_bytes, mk_stream stream) {
  mki_router router;
  MKI_REQUIRE(context, "context is NULL");
  MKI_TRY(mki_router_backward_prepare(&context->device, desc, &router));
  MKI_REQUIRE(mki_present(&router.backward.dlogits), "dlogits is absent; only a plan can do without it");
  MKI_TRY(mki_check_data("dweights", &router.backward.dweights, 0));
  MKI_TRY(mki_check_data("dlogits", &router.backward.dlogits, 0));
  MKI_TRY(mki_check_workspace(&router.plan, workspace, workspace_bytes));
  return mki_router_launch(context, &router, &router.backward.dweights, stream);
}

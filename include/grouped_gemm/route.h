/* Planning and launching the kernel that sorts tokens' choices of experts into groups. */
#pragma once

#include "../core/launch.h"
#include "desc.h"

typedef struct mki_routing {
  mk_route_desc desc;
  const mki_row *row;
  mk_plan plan;
} mki_routing;

MK_API mk_route_desc mk_route_desc_init(void) {
  mk_route_desc desc;
  memset(&desc, 0, sizeof desc);
  desc.size = sizeof desc;
  return desc;
}

static inline mk_status mki_route_check_matrix(const char *name, const mk_tensor *tensor) {
  if (!mki_present(tensor) || mki_is_empty(tensor)) return MK_OK;
  MKI_SUPPORT(tensor->shape[0] == 1 || tensor->stride[0] == tensor->shape[1], "%s.stride[0] is %lld; it must be %lld",
              name, (long long)tensor->stride[0], (long long)tensor->shape[1]);
  return mki_check_unit_stride(name, tensor);
}

static inline mk_status mki_route_validate(const mk_route_desc *d, mk_plan *plan) {
  MKI_REQUIRE(d->groups > 0, "groups is %d; it must be positive", d->groups);
  MKI_TRY(mki_check_tensor("experts", &d->experts, MKI_DTYPE(MK_I32), 2, 2));
  const int64_t rows = d->experts.shape[0] * d->experts.shape[1];
  const mk_tensor weights = mk_tensor2(NULL, MK_F32, d->experts.shape[0], d->experts.shape[1]);
  MKI_SUPPORT(rows <= MKI_MAX_GEMM_SIZE, "experts has %lld entries; it may have at most 2^30", (long long)rows);
  MKI_TRY(mki_check_like("weights", &d->weights, &weights));
  MKI_TRY(mki_route_check_matrix("experts", &d->experts));
  MKI_TRY(mki_route_check_matrix("weights", &d->weights));
  MKI_TRY(mki_check_gemm_vector("offsets", &d->offsets, MK_I32, d->groups, "the number of groups"));
  MKI_TRY(mki_check_gemm_vector("tokens", &d->tokens, MK_I32, rows, "the entries in experts"));
  MKI_TRY(mki_check_gemm_vector("choices", &d->choices, MK_I32, rows, "the entries in experts"));
  MKI_TRY(mki_check_gemm_vector("token_weights", &d->token_weights, MK_F32, rows, "the entries in experts"));
  MKI_REQUIRE(mki_present(&d->weights) || !mki_present(&d->token_weights),
              "token_weights is asked for without weights");
  *plan = mk_plan_init();
  plan->data_alignment = sizeof(int32_t);
  plan->outputs[plan->output_count++] = mk_tensor1(NULL, MK_I32, d->groups);
  plan->outputs[plan->output_count++] = mk_tensor1(NULL, MK_I32, rows);
  plan->outputs[plan->output_count++] = mk_tensor1(NULL, MK_I32, rows);
  plan->outputs[plan->output_count++] = mk_tensor1(NULL, MK_F32, rows);
  return MK_OK;
}

static inline double mki_route_cost(const mki_row *row, const mk_device *device, const void *call) {
  (void)row, (void)device, (void)call;
  return 1;
}

/* Every grouped_gemm brings the routing kernel along. */
static inline void mki_route_describe(const void *call, char *text, size_t size) {
  (void)call;
  (void)snprintf(text, size, "dtype = \"bf16\"");
}

static inline mk_status mki_route_prepare(const mk_device *their_device, const mk_route_desc *desc, mki_routing *r) {
  const mki_request request = {"grouped_gemm", "route", MK_FAMILY_ANY, NULL, NULL, mki_route_cost, mki_route_describe};
  mk_device device;
  MKI_TRY(mki_import_device(their_device, &device));
  MKI_TRY(mki_import("desc", desc, &r->desc, sizeof r->desc));
  MKI_CLEAR_ABSENT(mk_route_desc, &r->desc, experts, token_weights);
  MKI_TRY(mki_route_validate(&r->desc, &r->plan));
  return mki_select(&device, &request, &r->plan, &r->row);
}

static inline mk_status mki_route_check_data(const mk_route_desc *d) {
  MKI_REQUIRE(mki_present(&d->offsets), "offsets is absent; only a plan can do without it");
  MKI_TRY(mki_check_data("experts", &d->experts, 0));
  MKI_TRY(mki_check_data("weights", &d->weights, 0));
  MKI_TRY(mki_check_data("offsets", &d->offsets, 0));
  MKI_TRY(mki_check_data("tokens", &d->tokens, 0));
  MKI_TRY(mki_check_data("choices", &d->choices, 0));
  return mki_check_data("token_weights", &d->token_weights, 0);
}

MK_API mk_status mk_route_plan(const mk_device *device, const mk_route_desc *desc, mk_plan *plan) {
  mki_routing routing;
  return mki_export_plan(mki_route_prepare(device, desc, &routing), &routing.plan, plan);
}

MK_API mk_status mk_route(mk_context *context, const mk_route_desc *desc, void *workspace, size_t workspace_bytes,
                          mk_stream stream) {
  mki_routing routing;
  const mk_route_desc *d = &routing.desc;
  bool pushed = false;
  MKI_REQUIRE(context, "context is NULL");
  MKI_TRY(mki_route_prepare(&context->device, desc, &routing));
  MKI_TRY(mki_route_check_data(d));
  MKI_TRY(mki_check_workspace(&routing.plan, workspace, workspace_bytes));
  mk_route_params params = {(const int32_t *)d->experts.data,
                            (const float *)d->weights.data,
                            (int32_t *)d->offsets.data,
                            (int32_t *)d->tokens.data,
                            (int32_t *)d->choices.data,
                            (float *)d->token_weights.data,
                            (int32_t)(d->experts.shape[0] * d->experts.shape[1]),
                            (int32_t)d->experts.shape[1]};
  MKI_TRY(mki_enter(context, &pushed));
  return mki_leave(context, pushed, mki_launch(context, routing.row, &params, d->groups, 1, stream));
}

/* Planning and launching the kernel that sorts tokens' choices of experts into groups. */
#pragma once

#include "../core/launch.h"
#include "../core/workspace.h"
#include "desc.h"

typedef struct mki_routing {
  mk_route_desc desc;
  const mki_row *row;
  mk_route_params params;
  mk_plan plan;
} mki_routing;

MK_API mk_route_desc mk_route_desc_init(void) {
  mk_route_desc desc;
  memset(&desc, 0, sizeof desc);
  desc.size = sizeof desc;
  return desc;
}

static inline mk_status mki_route_check_choices(const mk_tensor *experts, const mk_tensor *weights) {
  const mk_tensor expected = mk_tensor2(NULL, MK_F32, experts->shape[0], experts->shape[1]);
  MKI_TRY(mki_check_like("weights", weights, &expected));
  MKI_TRY(mki_check_contiguous_matrix("experts", experts));
  return mki_check_contiguous_matrix("weights", weights);
}

static inline mk_status mki_route_validate(const mk_route_desc *d, mk_plan *plan) {
  MKI_REQUIRE(d->groups > 0, "groups is %d; it must be positive", d->groups);
  MKI_TRY(mki_check_tensor("experts", &d->experts, MKI_DTYPE(MK_I32), 2, 2));
  const int64_t rows = d->experts.shape[0] * d->experts.shape[1];
  MKI_SUPPORT(rows <= MKI_MAX_GEMM_SIZE, "experts has %lld entries; it may have at most 2^30", (long long)rows);
  MKI_TRY(mki_route_check_choices(&d->experts, &d->weights));
  MKI_TRY(mki_check_gemm_vector("offsets", &d->offsets, MK_I32, d->groups, "the number of groups"));
  MKI_TRY(mki_check_gemm_vector("tokens", &d->tokens, MK_I32, rows, "the entries in experts"));
  MKI_TRY(mki_check_gemm_vector("choices", &d->choices, MK_I32, rows, "the entries in experts"));
  MKI_TRY(mki_check_gemm_vector("token_weights", &d->token_weights, MK_F32, rows, "the entries in experts"));
  MKI_REQUIRE(mki_present(&d->weights) || !mki_present(&d->token_weights),
              "token_weights is asked for without weights");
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

/* Deals the choices and the groups to blocks. Several chunks take a workspace, unless the sort must be frugal. */
static inline void mki_route_schedule(const mk_device *device, bool frugal, mki_routing *r) {
  enum { WARPS = MK_ROUTE_BINS / 32, CHUNK_CHOICES = 2048, FEW_CHOICES = 2 * CHUNK_CHOICES };
  mk_route_params *p = &r->params;
  const int64_t groups = r->desc.groups;
  const int64_t choices = r->desc.experts.shape[0] * r->desc.experts.shape[1];
  memset(p, 0, sizeof *p);
  p->groups = (int32_t)groups;
  p->choice_count = (int32_t)choices;
  p->choices_per_token = (int32_t)r->desc.experts.shape[1];
  p->slices = (int32_t)mki_ceil_div(groups, MK_ROUTE_BINS - 1);
  p->slice_groups = (int32_t)mki_ceil_div(groups, p->slices);
  const int64_t most_chunks = choices > FEW_CHOICES ? mki_max(device->sm_count / p->slices, 1) : 1;
  p->chunks = (int32_t)mki_min(mki_ceil_div(mki_max(choices, 1), CHUNK_CHOICES), most_chunks);
  p->span_choices = (int32_t)mki_round_up(mki_ceil_div(choices, (int64_t)p->chunks * WARPS), 32);
  if (p->chunks > 1 && !frugal)
    mki_reserve(&r->plan, (int64_t)p->chunks * p->slices * MK_ROUTE_BINS * (int64_t)sizeof(int32_t));
}

static inline mk_status mki_route_prepare(const mk_device *their_device, const mk_route_desc *desc, bool frugal,
                                          mki_routing *r) {
  const mki_request request = {"grouped_gemm", "route", MK_FAMILY_ANY, NULL, NULL, mki_route_cost, mki_route_describe};
  mk_device device;
  r->plan = mk_plan_init();
  MKI_TRY(mki_import_device(their_device, &device));
  MKI_TRY(mki_import("desc", desc, &r->desc, sizeof r->desc));
  MKI_CLEAR_ABSENT(mk_route_desc, &r->desc, experts, token_weights);
  MKI_TRY(mki_route_validate(&r->desc, &r->plan));
  mki_route_schedule(&device, frugal, r);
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

static inline mk_status mki_route_run(mk_context *context, mki_routing *r, void *workspace, mk_stream stream) {
  const mk_route_desc *d = &r->desc;
  mk_route_params *p = &r->params;
  const int64_t blocks = (int64_t)p->chunks * p->slices;
  p->experts = (const int32_t *)d->experts.data;
  p->weights = (const float *)d->weights.data;
  p->offsets = (int32_t *)d->offsets.data;
  p->tokens = (int32_t *)d->tokens.data;
  p->choices = (int32_t *)d->choices.data;
  p->token_weights = (float *)d->token_weights.data;
  p->counts = r->plan.workspace_bytes ? (int32_t *)workspace : NULL;
  p->only_counts = true;
  if (p->counts) MKI_TRY(mki_launch(context, r->row, p, blocks, 1, stream));
  p->only_counts = false;
  return mki_launch(context, r->row, p, blocks, 1, stream);
}

MK_API mk_status mk_route_plan(const mk_device *device, const mk_route_desc *desc, mk_plan *plan) {
  mki_routing routing;
  return mki_export_plan(mki_route_prepare(device, desc, false, &routing), &routing.plan, plan);
}

MK_API mk_status mk_route(mk_context *context, const mk_route_desc *desc, void *workspace, size_t workspace_bytes,
                          mk_stream stream) {
  mki_routing routing;
  const mk_route_desc *d = &routing.desc;
  bool pushed = false;
  MKI_REQUIRE(context, "context is NULL");
  MKI_TRY(mki_route_prepare(&context->device, desc, false, &routing));
  if (mki_falls_short(&routing.plan, workspace, workspace_bytes))
    MKI_TRY(mki_route_prepare(&context->device, desc, true, &routing));
  MKI_TRY(mki_route_check_data(d));
  MKI_TRY(mki_check_workspace(&routing.plan, workspace, workspace_bytes));
  MKI_TRY(mki_enter(context, &pushed));
  return mki_leave(context, pushed, mki_route_run(context, &routing, workspace, stream));
}

/* Planning and launching attention_merge. */
#pragma once

#include "../attention/desc.h"
#include "../core/launch.h"
#include "api.h"
#include "params.h"

typedef struct mki_merge {
  mk_attention_merge_desc desc;
  mk_attention_merge_params params;
  const mki_row *row;
  mk_plan plan;
} mki_merge;

MK_API mk_attention_merge_desc mk_attention_merge_desc_init(void) {
  mk_attention_merge_desc desc;
  memset(&desc, 0, sizeof desc);
  desc.size = sizeof desc;
  return desc;
}

/* `count` contiguous tensors of the shape of `one`, along a new leading axis. */
static inline mk_tensor mki_stack_of(const mk_tensor *one, mk_dtype dtype, int64_t count) {
  int64_t shape[MK_MAX_RANK] = {count};
  memcpy(shape + 1, one->shape, (MK_MAX_RANK - 1) * sizeof *shape);
  return mk_tensor_of(NULL, dtype, one->rank + 1, shape, NULL);
}

static inline mk_tensor mki_first_in(const mk_tensor *stack, bool stacked) {
  if (!stacked || !mki_present(stack)) return *stack;
  return mk_tensor_of(stack->data, stack->dtype, stack->rank - 1, stack->shape + 1, stack->stride + 1);
}

static inline mk_state_stack mki_states_in(const mk_tensor *out, const mk_tensor *lse, bool stacked) {
  const mk_tensor first_out = mki_first_in(out, stacked), first_lse = mki_first_in(lse, stacked);
  const mk_state_stack stack = {mki_view_of(&first_out),
                                mki_lse_view(&first_lse),
                                stacked ? mki_stride(out, 0) : 0,
                                stacked ? mki_stride(lse, 0) : 0,
                                stacked ? (int32_t)out->shape[0] : 1,
                                out->dtype};
  return stack;
}

/* Where present, out has this shape, in any float dtype, and lse that one. */
static inline mk_status mki_check_state(const char *out_name, const mk_tensor *out, mk_tensor out_shape,
                                        const char *lse_name, const mk_tensor *lse, mk_tensor lse_shape) {
  MKI_TRY(mki_check_optional(out_name, out, MKI_FLOATS, out_shape.rank, out_shape.rank));
  if (mki_present(out)) out_shape.dtype = out->dtype;
  MKI_TRY(mki_check_like(out_name, out, &out_shape));
  MKI_TRY(mki_check_rows(out_name, out));
  return mki_check_like(lse_name, lse, &lse_shape);
}

static inline mk_status mki_merge_input(mki_merge *m, int32_t index, bool with_data) {
  const mk_tensor *out = &m->desc.outs[index], *lse = &m->desc.lses[index], *shapes = m->plan.outputs;
  const bool stacked = m->desc.stacked;
  char out_name[32], lse_name[32];
  (void)snprintf(out_name, sizeof out_name, "outs[%d]", index);
  (void)snprintf(lse_name, sizeof lse_name, "lses[%d]", index);
  MKI_REQUIRE(mki_present(out) && mki_present(lse), "%s is absent", mki_present(out) ? lse_name : out_name);
  MKI_TRY(mki_check_state(out_name, out, stacked ? mki_stack_of(&shapes[0], MK_F32, out->shape[0]) : shapes[0],
                          lse_name, lse, stacked ? mki_stack_of(&shapes[1], MK_F32, out->shape[0]) : shapes[1]));
  m->params.inputs[index] = mki_states_in(out, lse, stacked);
  if (!with_data) return MK_OK;
  MKI_TRY(mki_check_data(out_name, out, MKI_DATA_ALIGNMENT));
  return mki_check_data(lse_name, lse, 0);
}

/* The first input gives the shapes of the outputs. */
static inline mk_status mki_merge_shapes(mki_merge *m) {
  const mk_attention_merge_desc *d = &m->desc;
  mk_attention_merge_params *p = &m->params;
  MKI_TRY(mki_check_tensor("outs[0]", d->outs, MKI_FLOATS, 3 + d->stacked, 4 + d->stacked));
  const mk_tensor first = mki_first_in(d->outs, d->stacked);
  const int32_t packed = first.rank == 3;
  p->batch = packed ? 1 : (int32_t)first.shape[0];
  p->rows = mki_size_from_end(&first, 3);
  p->heads = mki_size_from_end(&first, 2);
  p->columns = mki_size_from_end(&first, 1);
  MKI_SUPPORT(p->columns > 0 && p->columns % 4 == 0,
              "the head dim of outs[0] is %d; it must be a positive multiple of 4", p->columns);
  MKI_SUPPORT((double)p->batch * p->rows * p->heads < 0x1p31, "outs[0] has %.0f rows; it must have fewer than 2^31",
              (double)p->batch * p->rows * p->heads);
  const int64_t lse_shape[] = {p->batch, p->heads, p->rows};
  const mk_dtype dtype = mki_present(&d->out) ? d->out.dtype : first.dtype;
  m->plan.outputs[m->plan.output_count++] = mk_tensor_of(NULL, dtype, first.rank, first.shape, NULL);
  m->plan.outputs[m->plan.output_count++] = mk_tensor_of(NULL, MK_F32, 3 - packed, lse_shape + packed, NULL);
  return MK_OK;
}

static inline double mki_any_helper(const mki_row *row, const mk_device *device, const void *call) {
  (void)row, (void)device, (void)call;
  return 1;
}

static inline void mki_any_decode_variant(const void *call, char *text, size_t size) {
  (void)call;
  (void)snprintf(text, size, "head_dim = 128");
}

/* Every decode variant brings the same helper kernels. */
static inline mk_status mki_decode_helper(const mk_device *device, const char *role, mk_plan *plan,
                                          const mki_row **row) {
  const mki_request request = {"attention_decode",    role, MK_FAMILY_ANY, NULL, NULL, mki_any_helper,
                               mki_any_decode_variant};
  return mki_select(device, &request, plan, row);
}

static inline mk_status mki_merge_prepare(const mk_device *their_device, const mk_attention_merge_desc *desc,
                                          bool with_data, mki_merge *m) {
  const mk_attention_merge_desc *d = &m->desc;
  mk_device device;
  memset(m, 0, sizeof *m);
  m->plan = mk_plan_init();
  MKI_TRY(mki_import_device(their_device, &device));
  MKI_TRY(mki_import("desc", desc, &m->desc, sizeof m->desc));
  MKI_TRY(mki_check_reserved("desc", d->reserved, sizeof d->reserved));
  MKI_CLEAR_ABSENT(mk_attention_merge_desc, &m->desc, out, lse);
  MKI_REQUIRE(d->count > 0, "count is %d; it must be positive", d->count);
  MKI_SUPPORT(d->count <= MK_MAX_MERGE_INPUTS, "count is %d; it may be at most %d, so stack the states", d->count,
              MK_MAX_MERGE_INPUTS);
  MKI_REQUIRE(d->outs && d->lses, "%s is NULL", d->outs ? "lses" : "outs");
  MKI_TRY(mki_merge_shapes(m));
  for (int32_t index = 0; index < d->count; index++) MKI_TRY(mki_merge_input(m, index, with_data));
  MKI_TRY(mki_check_state("out", &d->out, m->plan.outputs[0], "lse", &d->lse, m->plan.outputs[1]));
  MKI_TRY(mki_check_writable("out", &d->out));
  MKI_TRY(mki_check_writable("lse", &d->lse));
  m->params.input_count = d->count;
  m->params.result = mki_states_in(&d->out, &d->lse, false);
  return mki_decode_helper(&device, "attention_merge", &m->plan, &m->row);
}

MK_API mk_status mk_attention_merge_plan(const mk_device *device, const mk_attention_merge_desc *desc, mk_plan *plan) {
  mki_merge merge;
  return mki_export_plan(mki_merge_prepare(device, desc, false, &merge), &merge.plan, plan);
}

MK_API mk_status mk_attention_merge(mk_context *context, const mk_attention_merge_desc *desc, void *workspace,
                                    size_t workspace_bytes, mk_stream stream) {
  mki_merge merge;
  bool pushed = false;
  MKI_REQUIRE(context, "context is NULL");
  MKI_TRY(mki_merge_prepare(&context->device, desc, true, &merge));
  MKI_REQUIRE(mki_present(&merge.desc.out), "out is absent; only a plan can do without it");
  MKI_TRY(mki_check_data("out", &merge.desc.out, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("lse", &merge.desc.lse, 0));
  MKI_TRY(mki_check_workspace(&merge.plan, workspace, workspace_bytes));
  const int64_t rows = (int64_t)merge.params.batch * merge.params.rows * merge.params.heads;
  const int64_t blocks = mki_ceil_div(rows, merge.row->info.threads / 32);
  if (blocks == 0) return MK_OK;
  MKI_TRY(mki_enter(context, &pushed));
  return mki_leave(context, pushed, mki_launch(context, merge.row, &merge.params, blocks, 1, stream));
}

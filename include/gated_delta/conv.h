/* Validating, planning and launching the short causal convolution. */
#pragma once

#include "../core/launch.h"
#include "desc.h"

typedef struct mki_conv {
  mk_causal_conv_desc desc;
  mk_causal_conv_params params;
  mk_plan plan;
  const mki_row *row;
} mki_conv;

MK_API mk_causal_conv_desc mk_causal_conv_desc_init(void) {
  mk_causal_conv_desc desc;
  memset(&desc, 0, sizeof desc);
  desc.size = sizeof desc;
  return desc;
}

static inline mki_delta_states mki_conv_states_of(const mk_causal_conv_desc *d) {
  const mki_delta_states states = {&d->state, &d->final_state, &d->slots, &d->final_slots};
  return states;
}

static inline mk_status mki_conv_read_taps(const mk_causal_conv_desc *d, mk_causal_conv_params *p) {
  MKI_TRY(mki_check_tensor("weight", &d->weight, MKI_FLOATS, 2, 2));
  MKI_TRY(mki_check_size("weight", &d->weight, 0, p->channels, "the channels of x"));
  MKI_TRY(mki_check_optional("bias", &d->bias, MKI_FLOATS, 1, 1));
  if (mki_present(&d->bias)) MKI_TRY(mki_check_size("bias", &d->bias, 0, p->channels, "the channels of x"));
  p->width = (int32_t)d->weight.shape[1];
  MKI_REQUIRE(p->width > 0, "weight.shape[1] is 0; there must be a tap");
  MKI_SUPPORT(p->width <= MK_CONV_WIDTH, "weight.shape[1] is %d; it may be at most 4", p->width);
  const mk_view weight = {(char *)d->weight.data, 0, mki_stride(&d->weight, 1), mki_stride(&d->weight, 0)};
  const mk_view bias = {(char *)d->bias.data, 0, 0, mki_stride(&d->bias, 0)};
  p->weight = mki_delta_values(weight, d->weight.dtype), p->bias = mki_delta_values(bias, d->bias.dtype);
  return MK_OK;
}

/* Gives a state for each sequence. */
static inline mk_status mki_conv_read_states(const mk_causal_conv_desc *d, mk_causal_conv_params *p, mk_tensor *each) {
  const bool has_state = !mki_absent(&d->state);
  const mk_tensor *either = has_state ? &d->state : &d->final_state;
  const char *name = has_state ? "state" : "final_state";
  MKI_TRY(mki_check_optional(name, either, MKI_DTYPE(d->x.dtype), 3, 3));
  p->state_rows = mki_present(either) ? (int32_t)either->shape[2] : p->width - 1;
  MKI_REQUIRE(p->state_rows >= p->width - 1, "%s.shape[2] is %d; %d taps need %d or more", name, p->state_rows,
              p->width, p->width - 1);
  MKI_SUPPORT(p->state_rows <= MK_CONV_WIDTH, "%s.shape[2] is %d; it may be at most 4", name, p->state_rows);
  *each = mk_tensor3(NULL, d->x.dtype, p->batch.count, p->channels, p->state_rows);
  MKI_TRY(mki_delta_read_pools(mki_conv_states_of(d), each, &p->state, &p->final_state));
  MKI_SUPPORT(p->final_state.token_slots <= MK_DELTA_CHUNK, "final_slots.shape[1] is %d; it may be at most 64",
              p->final_state.token_slots);
  return MK_OK;
}

static inline mk_status mki_conv_plan(const mk_device *their_device, const mk_causal_conv_desc *desc, mki_conv *c) {
  mk_causal_conv_desc *d = &c->desc;
  mk_causal_conv_params *p = &c->params;
  mk_device device;
  c->plan = mk_plan_init();
  MKI_TRY(mki_import_device(their_device, &device));
  MKI_TRY(mki_import("desc", desc, d, sizeof *d));
  MKI_TRY(mki_check_reserved("desc", d->reserved, sizeof d->reserved));
  MKI_CLEAR_ABSENT(mk_causal_conv_desc, d, x, final_slots);
  MKI_TRY(mki_check_tensor("x", &d->x, MKI_HALVES, 2, 3));
  MKI_TRY(mki_delta_read_batch("x", &d->x, 3, &d->cu_seqlens, &p->batch));
  p->channels = (int32_t)d->x.shape[d->x.rank - 1];
  MKI_SUPPORT(p->channels % 8 == 0, "x.shape[%d] is %d; it must be a multiple of 8", d->x.rank - 1, p->channels);
  MKI_TRY(mki_delta_check_grid(&p->batch, (double)mki_ceil_div(p->channels, MK_CONV_CHANNELS)));
  MKI_TRY(mki_check_rows("x", &d->x));
  MKI_TRY(mki_delta_check_output("out", &d->out, &d->x));
  MKI_TRY(mki_conv_read_taps(d, p));
  p->x = mki_delta_view(&d->x, &p->batch), p->out = mki_delta_view(&d->out, &p->batch), p->silu = d->silu;

  const mki_gated_delta_traits wanted = {MKI_DELTA_CONV, d->x.dtype, 0, 0};
  c->plan.outputs[c->plan.output_count++] = mki_delta_output(&d->x, d->x.dtype);
  MKI_TRY(mki_conv_read_states(d, p, &c->plan.outputs[c->plan.output_count++]));
  return mki_delta_select(&device, &wanted, d->family, d->kernel, &c->plan, &c->row);
}

static inline mk_status mki_conv_check_data(const mk_causal_conv_desc *d) {
  MKI_REQUIRE(mki_present(&d->out), "out is absent; only a plan can do without it");
  MKI_TRY(mki_check_data("x", &d->x, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("out", &d->out, MKI_DATA_ALIGNMENT));
  MKI_REQUIRE(d->out.data != d->x.data || mki_is_empty(&d->x), "out.data is x.data; they must be apart");
  MKI_TRY(mki_check_data("weight", &d->weight, 0));
  MKI_TRY(mki_check_data("bias", &d->bias, 0));
  MKI_TRY(mki_check_data("cu_seqlens", &d->cu_seqlens, 0));
  return mki_delta_check_pool_data(mki_conv_states_of(d), 0);
}

MK_API mk_status mk_causal_conv_plan(const mk_device *device, const mk_causal_conv_desc *desc, mk_plan *plan) {
  mki_conv conv;
  return mki_export_plan(mki_conv_plan(device, desc, &conv), &conv.plan, plan);
}

MK_API mk_status mk_causal_conv(mk_context *context, const mk_causal_conv_desc *desc, void *workspace,
                                size_t workspace_bytes, mk_stream stream) {
  mki_conv conv;
  bool pushed = false;
  MKI_REQUIRE(context, "context is NULL");
  MKI_TRY(mki_conv_plan(&context->device, desc, &conv));
  MKI_TRY(mki_conv_check_data(&conv.desc));
  MKI_TRY(mki_check_workspace(&conv.plan, workspace, workspace_bytes));
  const int64_t blocks = mki_delta_chunks(&conv.params.batch) * mki_ceil_div(conv.params.channels, MK_CONV_CHANNELS);
  if (blocks == 0) return MK_OK;
  MKI_TRY(mki_enter(context, &pushed));
  return mki_leave(context, pushed, mki_launch(context, conv.row, &conv.params, blocks, 1, stream));
}

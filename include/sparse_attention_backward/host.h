/* Planning and launching the backward pass of sparse attention. */
#pragma once

#include "../core/launch.h"
#include "../sparse_attention/select.h"
#include "api.h"
#include "params.h"

typedef mki_sparse_attention_traits mki_sparse_attention_backward_traits;

typedef struct mki_sparse_backward {
  mk_sparse_attention_backward_desc desc;
  mki_sparse forward;
  const mki_row *row;
  mk_plan plan;
} mki_sparse_backward;

MK_API mk_sparse_attention_backward_desc mk_sparse_attention_backward_desc_init(void) {
  mk_sparse_attention_backward_desc desc;
  memset(&desc, 0, sizeof desc);
  desc.size = sizeof desc;
  return desc;
}

typedef struct mki_sparse_gradient {
  const char *name;
  const mk_tensor *tensor, *input;
} mki_sparse_gradient;

enum { MKI_SPARSE_GRADIENTS = 6 };

/* In the order of the plan's outputs. */
static inline mki_sparse_gradient mki_sparse_gradient_at(const mki_sparse_backward *b, int32_t index) {
  const mk_sparse_attention_backward_desc *d = &b->desc;
  const mk_sparse_attention_desc *f = &b->forward.desc;
  const mki_sparse_gradient all[MKI_SPARSE_GRADIENTS] = {{"dq", &d->dq, &f->q},
                                                         {"dk", &d->dk, &f->k},
                                                         {"dv", &d->dv, &f->v},
                                                         {"dextra_k", &d->dextra_k, &f->extra_k},
                                                         {"dextra_v", &d->dextra_v, &f->extra_v},
                                                         {"dsinks", &d->dsinks, &f->sinks}};
  return all[index];
}

static inline mk_status mki_sparse_gradients(mki_sparse_backward *b) {
  for (int32_t index = 0; index < MKI_SPARSE_GRADIENTS; index++) {
    const mki_sparse_gradient g = mki_sparse_gradient_at(b, index);
    MKI_REQUIRE(mki_present(g.input) || mki_absent(g.tensor), "%s is present, but forward has no %s", g.name,
                g.name + 1);
    if (!mki_present(g.input)) continue;
    mk_tensor *output = &b->plan.outputs[b->plan.output_count++];
    *output = mk_tensor_of(NULL, index == 0 ? g.input->dtype : MK_F32, g.input->rank, g.input->shape, NULL);
    MKI_TRY(mki_sparse_result(g.name, g.tensor, output));
    if (g.tensor->rank > 1) MKI_TRY(mki_check_rows(g.name, g.tensor));
  }
  return MK_OK;
}

static inline mk_status mki_plan_sparse_backward(const mk_device *their_device,
                                                 const mk_sparse_attention_backward_desc *desc,
                                                 mki_sparse_backward *b) {
  const mk_sparse_attention_backward_desc *d = &b->desc;
  const mk_sparse_attention_desc *f = &b->forward.desc;
  mk_device device;
  b->plan = mk_plan_init();
  MKI_TRY(mki_import("desc", desc, &b->desc, sizeof b->desc));
  MKI_CLEAR_ABSENT(mk_sparse_attention_backward_desc, &b->desc, dout, dsinks);
  MKI_TRY(mki_sparse_validate("forward", d->forward, &b->forward));
  MKI_SUPPORT(!f->k_format, "k_format is %s; only a plain cache has a gradient",
              mki_cache_format_of(f->k_format)->name);
  MKI_SUPPORT(!f->lse_without_sinks || !mki_present(&f->sinks),
              "lse_without_sinks is set; backward needs the whole LSE");
  MKI_REQUIRE(!mki_absent(&d->dout), "dout is absent");
  MKI_TRY(mki_check_like("dout", &d->dout, &b->forward.out));
  MKI_TRY(mki_check_rows("dout", &d->dout));
  MKI_TRY(mki_check_like("dlse", &d->dlse, &b->forward.lse));
  MKI_TRY(mki_sparse_gradients(b));
  MKI_TRY(mki_import_device(their_device, &device));
  MKI_SUPPORT(d->family != MK_FAMILY_WGMMA, "family is wgmma; the backward of sparse attention has only mma");
  const char *const op = "sparse_attention_backward";
  const mki_request request = {op, op, d->family, d->kernel, &b->forward, mki_sparse_cost, mki_sparse_describe};
  return mki_select(&device, &request, &b->plan, &b->row);
}

static inline mk_status mki_sparse_backward_data(const mki_sparse_backward *b) {
  const mk_sparse_attention_desc *f = &b->forward.desc;
  MKI_REQUIRE(mki_present(&f->out) && mki_present(&f->lse), "forward must have the out and lse that it wrote");
  MKI_TRY(mki_sparse_data(f));
  for (int32_t index = 0; index < MKI_SPARSE_GRADIENTS; index++) {
    const mki_sparse_gradient g = mki_sparse_gradient_at(b, index);
    const bool is_optional = g.tensor == &b->desc.dsinks;
    MKI_REQUIRE(mki_present(g.tensor) || !mki_present(g.input) || is_optional,
                "%s is absent; only a plan can do without it", g.name);
    MKI_TRY(mki_check_data(g.name, g.tensor, is_optional ? 0 : MKI_DATA_ALIGNMENT));
  }
  MKI_TRY(mki_check_data("dout", &b->desc.dout, MKI_DATA_ALIGNMENT));
  return mki_check_data("dlse", &b->desc.dlse, 0);
}

MK_API mk_status mk_sparse_attention_backward_plan(const mk_device *device,
                                                   const mk_sparse_attention_backward_desc *desc, mk_plan *plan) {
  mki_sparse_backward backward;
  return mki_export_plan(mki_plan_sparse_backward(device, desc, &backward), &backward.plan, plan);
}

MK_API mk_status mk_sparse_attention_backward(mk_context *context, const mk_sparse_attention_backward_desc *desc,
                                              void *workspace, size_t workspace_bytes, mk_stream stream) {
  mki_sparse_backward backward;
  const mk_sparse_attention_backward_desc *d = &backward.desc;
  bool pushed = false;
  MKI_REQUIRE(context, "context is NULL");
  MKI_TRY(mki_plan_sparse_backward(&context->device, desc, &backward));
  MKI_TRY(mki_sparse_backward_data(&backward));
  MKI_TRY(mki_check_workspace(&backward.plan, workspace, workspace_bytes));
  mk_sparse_backward_params params = {mki_sparse_tiles(&backward.forward, backward.row),
                                      mki_view_of(&d->dout),
                                      mki_lse_view(&d->dlse),
                                      mki_view_of(&d->dq),
                                      {(char *)d->dsinks.data, 0, 0, mki_stride(&d->dsinks, 0)},
                                      {mki_view_of(&d->dk), mki_view_of(&d->dextra_k)},
                                      {mki_view_of(&d->dv), mki_view_of(&d->dextra_v)}};
  if (params.forward.tiles == 0) return MK_OK;
  MKI_TRY(mki_enter(context, &pushed));
  return mki_leave(context, pushed, mki_launch(context, backward.row, &params, params.forward.tiles, 1, stream));
}

/* Validating an attention_backward descriptor. */
#pragma once

#include "../attention/desc.h"
#include "api.h"
#include "params.h"
#include "pattern_gradients.h"

MK_API mk_attention_backward_desc mk_attention_backward_desc_init(void) {
  mk_attention_backward_desc desc;
  memset(&desc, 0, sizeof desc);
  desc.size = sizeof desc;
  return desc;
}

/* A valid descriptor and what follows from it. */
typedef struct mki_gradients {
  mk_attention_backward_desc desc;
  mki_attention forward;
  mk_tensor dq, dk, dv, dsinks, dmask; /* the shapes that the outputs must have */
} mki_gradients;

static inline mk_status mki_backward_supported(const mki_attention *a) {
  const mk_attention_desc *d = &a->desc;
  MKI_SUPPORT(a->problem.head_dim <= 512 && a->problem.v_head_dim <= 512,
              "the head dims are %d and %d; for attention_backward they may be at most 512", a->problem.head_dim,
              a->problem.v_head_dim);
  MKI_SUPPORT(MKI_DTYPE(d->q.dtype) & MKI_HALVES && d->k.dtype == d->q.dtype && a->out.dtype == d->q.dtype,
              "q, k and out are %s, %s and %s; for attention_backward they must be all bf16 or all f16",
              mk_dtype_name(d->q.dtype), mk_dtype_name(d->k.dtype), mk_dtype_name(a->out.dtype));
  MKI_SUPPORT(!mki_present(&d->page_table), "attention_backward takes no page_table");
  MKI_SUPPORT(!mki_present(&d->batch_idx), "attention_backward takes no batch_idx");
  MKI_SUPPORT(!d->fold, "attention_backward takes no fold");
  return MK_OK;
}

static inline mk_status mki_check_rows_like(const char *name, const mk_tensor *tensor, const mk_tensor *like) {
  MKI_TRY(mki_check_like(name, tensor, like));
  return mki_check_rows(name, tensor);
}

/* Checks the gradient of `input`, if present, and gives the shape that it must have. */
static inline mk_status mki_check_gradient(const char *name, const mk_tensor *gradient, const mk_tensor *input,
                                           mk_tensor *shape) {
  *shape = mk_tensor_of(NULL, input->dtype, input->rank, input->shape, NULL);
  MKI_TRY(mki_check_rows_like(name, gradient, shape));
  return mki_check_writable(name, gradient);
}

static inline double mki_dmask_tiles(const mk_tensor *dmask) {
  return (double)dmask->shape[0] * (double)dmask->shape[1] * (double)mki_ceil_div(dmask->shape[2], MK_DMASK_TILE_M) *
         (double)mki_ceil_div(dmask->shape[3], MK_DMASK_TILE_N);
}

static inline mk_status mki_check_dmask(mki_gradients *g) {
  const mk_tensor *mask = &g->forward.desc.mask, *dmask = &g->desc.dmask;
  if (mki_absent(dmask)) return MK_OK;
  MKI_REQUIRE(mki_present(mask), "dmask is given, but forward has no mask");
  g->dmask = mk_tensor_of(NULL, MK_F32, mask->rank, mask->shape, NULL);
  MKI_TRY(mki_check_like("dmask", dmask, &g->dmask));
  MKI_SUPPORT(mki_dmask_tiles(dmask) < 0x1p30, "dmask has %.0f tiles; it must have fewer than 2^30",
              mki_dmask_tiles(dmask));
  return mki_check_writable("dmask", dmask);
}

static inline mk_status mki_backward_inputs(const mk_attention_backward_desc *desc, mki_gradients *g) {
  const mk_attention_backward_desc *d = &g->desc;
  mki_attention *a = &g->forward;
  MKI_TRY(mki_import("desc", desc, &g->desc, sizeof g->desc));
  MKI_TRY(mki_check_reserved("desc", d->reserved, sizeof d->reserved));
  MKI_CLEAR_ABSENT(mk_attention_backward_desc, &g->desc, dout, dsinks);
  MKI_REQUIRE(d->forward, "forward is NULL; it must point to the forward call's descriptor");
  MKI_TRY(mki_attention_inputs(d->forward, a));
  MKI_TRY(mki_backward_supported(a));

  MKI_TRY(mki_check_rows_like("out", &a->desc.out, &a->out));
  MKI_TRY(mki_check_like("lse", &a->desc.lse, &a->lse));
  a->problem.out = mki_view_of(&a->desc.out);
  a->problem.lse = mki_lse_view(&a->desc.lse);
  MKI_TRY(mki_check_rows_like("dout", &d->dout, &a->out));
  MKI_TRY(mki_check_like("dlse", &d->dlse, &a->lse));
  MKI_TRY(mki_check_gradient("dq", &d->dq, &a->desc.q, &g->dq));
  MKI_TRY(mki_check_gradient("dk", &d->dk, &a->desc.k, &g->dk));
  MKI_TRY(mki_check_gradient("dv", &d->dv, &a->desc.v, &g->dv));
  MKI_TRY(mki_check_dmask(g));
  g->dsinks = mk_tensor1(NULL, MK_F32, a->problem.heads);
  MKI_REQUIRE(mki_present(&a->desc.sinks) || !mki_present(&d->dsinks), "dsinks is given, but forward has no sinks");
  MKI_TRY(mki_check_like("dsinks", &d->dsinks, &g->dsinks));
  return mki_check_writable("dsinks", &d->dsinks);
}

static inline mk_status mki_check_needed(const char *name, const mk_tensor *tensor, size_t alignment) {
  MKI_REQUIRE(mki_present(tensor), "%s is absent; only a plan can do without it", name);
  return mki_check_data(name, tensor, alignment);
}

/* What only a launch needs: the pointers. */
static inline mk_status mki_backward_data(const mki_gradients *g) {
  MKI_TRY(mki_attention_data(&g->forward.desc));
  MKI_TRY(mki_check_needed("out", &g->forward.desc.out, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_needed("lse", &g->forward.desc.lse, 0));
  MKI_TRY(mki_check_needed("dout", &g->desc.dout, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_needed("dq", &g->desc.dq, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_needed("dk", &g->desc.dk, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_needed("dv", &g->desc.dv, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("dlse", &g->desc.dlse, 0));
  MKI_TRY(mki_check_data("dmask", &g->desc.dmask, 0));
  MKI_TRY(mki_pattern_gradient_data(&g->desc));
  return mki_check_data("dsinks", &g->desc.dsinks, 0);
}

/* Planning and launching the kernel that quantises rows to block-scaled e4m3. */
#pragma once

#include "../core/launch.h"
#include "../formats/facts.h"

typedef struct mki_quantizing {
  mk_quantize_desc desc;
  const mki_row *row;
  int64_t row_blocks, blocks;
  mk_plan plan;
} mki_quantizing;

MK_API mk_quantize_desc mk_quantize_desc_init(void) {
  mk_quantize_desc desc;
  memset(&desc, 0, sizeof desc);
  desc.size = sizeof desc;
  return desc;
}

static inline mk_status mki_quantize_validate(mki_quantizing *q) {
  const mk_quantize_desc *d = &q->desc;
  MKI_TRY(mki_check_reserved("desc", d->reserved, sizeof d->reserved));
  MKI_TRY(mki_check_tensor("x", &d->x, MKI_FLOATS, 2, 2));
  const long long m = d->x.shape[0], k = d->x.shape[1];
  q->row_blocks = mki_ceil_div(k, MK_SCALE_BLOCK);
  MKI_SUPPORT(k % 8 == 0 && k <= 1 << 30, "x.shape[1] is %lld; it must be a multiple of 8, up to 2^30", k);
  MKI_SUPPORT(m * q->row_blocks <= INT32_MAX, "x has 2^31 blocks or more");
  q->plan.outputs[q->plan.output_count++] = mk_tensor2(NULL, MK_E4M3, m, k);
  q->plan.outputs[q->plan.output_count++] = mk_tensor2(NULL, MK_F32, m, q->row_blocks);
  MKI_TRY(mki_check_rows("x", &d->x));
  MKI_TRY(mki_check_like("codes", &d->codes, &q->plan.outputs[0]));
  MKI_TRY(mki_check_like("scales", &d->scales, &q->plan.outputs[1]));
  MKI_TRY(mki_check_unit_stride("codes", &d->codes));
  MKI_SUPPORT(k == 0 || mki_stride(&d->codes, 0) % 8 == 0, "codes.stride[0] is %lld; it must be a multiple of 8",
              (long long)d->codes.stride[0]);
  MKI_TRY(mki_check_writable("codes", &d->codes));
  return mki_check_writable("scales", &d->scales);
}

static inline double mki_quantize_cost(const mki_row *row, const mk_device *device, const void *call) {
  (void)row, (void)device, (void)call;
  return 1;
}

/* The block-scaled products bring this kernel along. */
static inline void mki_quantize_describe(const void *call, char *text, size_t size) {
  (void)call;
  (void)snprintf(text, size, "dtype = \"e4m3\", form = \"forward\", format = \"fp8_block\"");
}

static inline mk_status mki_quantize_prepare(const mk_device *their_device, const mk_quantize_desc *desc,
                                             mki_quantizing *q) {
  const mki_request request = {"grouped_gemm", "quantize",        MK_FAMILY_ANY,        NULL,
                               NULL,           mki_quantize_cost, mki_quantize_describe};
  mk_device device;
  q->plan = mk_plan_init();
  MKI_TRY(mki_import_device(their_device, &device));
  MKI_TRY(mki_import("desc", desc, &q->desc, sizeof q->desc));
  MKI_CLEAR_ABSENT(mk_quantize_desc, &q->desc, x, scales);
  MKI_TRY(mki_quantize_validate(q));
  MKI_TRY(mki_select(&device, &request, &q->plan, &q->row));
  q->blocks = mki_ceil_div(q->desc.x.shape[0] * q->row_blocks, q->row->info.threads / 16);
  return MK_OK;
}

static inline mk_status mki_quantize_run(mk_context *context, const mki_quantizing *q, mk_stream stream) {
  const mk_quantize_desc *d = &q->desc;
  if (q->blocks == 0) return MK_OK;
  mk_quantize_params params = {mki_matrices_of(&d->x),        mki_matrices_of(&d->codes),
                               (float *)d->scales.data,       mki_stride(&d->scales, 0) / 4,
                               mki_stride(&d->scales, 1) / 4, (uint32_t)d->x.shape[0],
                               (uint32_t)q->row_blocks,       (int32_t)d->x.shape[1],
                               mki_scale_kind(d->x.dtype),    d->power_of_two};
  return mki_launch(context, q->row, &params, q->blocks, 1, stream);
}

MK_API mk_status mk_quantize_plan(const mk_device *device, const mk_quantize_desc *desc, mk_plan *plan) {
  mki_quantizing quantizing;
  return mki_export_plan(mki_quantize_prepare(device, desc, &quantizing), &quantizing.plan, plan);
}

MK_API mk_status mk_quantize(mk_context *context, const mk_quantize_desc *desc, void *workspace, size_t workspace_bytes,
                             mk_stream stream) {
  mki_quantizing q;
  const mk_quantize_desc *d = &q.desc;
  bool pushed = false;
  MKI_REQUIRE(context, "context is NULL");
  MKI_TRY(mki_quantize_prepare(&context->device, desc, &q));
  MKI_REQUIRE(mki_present(&d->codes) && mki_present(&d->scales), "%s is absent; only a plan can do without it",
              mki_present(&d->codes) ? "scales" : "codes");
  MKI_TRY(mki_check_data("x", &d->x, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("codes", &d->codes, 8));
  MKI_TRY(mki_check_data("scales", &d->scales, 0));
  MKI_TRY(mki_check_workspace(&q.plan, workspace, workspace_bytes));
  MKI_TRY(mki_enter(context, &pushed));
  return mki_leave(context, pushed, mki_quantize_run(context, &q, stream));
}

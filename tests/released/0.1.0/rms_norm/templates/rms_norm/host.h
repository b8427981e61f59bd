/* Validating, choosing and launching rms_norm. */
#include "launch.h"

/* The generator fills one for each kernel, from its traits. */
typedef struct mki_rms_norm_traits {
  int32_t width;
} mki_rms_norm_traits;

static inline double rms_norm_cost(const mki_row *row, const mk_device *device, const void *call) {
  (void)device;
  const int64_t width = ((const mk_rms_norm_desc *)call)->x.shape[1];
  return ((const mki_rms_norm_traits *)row->traits)->width == width ? 1 : MKI_NO_FIT;
}

/* For the message that names the manifest line to add. */
static inline void rms_norm_describe(const void *call, char *text, size_t size) {
  (void)snprintf(text, size, "width = %d", (int)((const mk_rms_norm_desc *)call)->x.shape[1]);
}

static inline mk_status rms_norm_prepare(const mk_device *device, const mk_rms_norm_desc *d, mk_plan *plan,
                                         const mki_row **row) {
  MKI_TRY(mki_check_tensor("x", &d->x, MKI_DTYPE(MK_BF16), 2, 2));
  MKI_TRY(mki_check_rows("x", &d->x));
  MKI_TRY(mki_check_tensor("weight", &d->weight, MKI_DTYPE(MK_BF16), 1, 1));
  MKI_TRY(mki_check_size("weight", &d->weight, 0, d->x.shape[1], "the width of x"));
  MKI_TRY(mki_check_unit_stride("weight", &d->weight));
  const mki_request request = {"rms_norm", "rms_norm", MK_FAMILY_ANY, d->kernel, d, rms_norm_cost, rms_norm_describe};
  plan->output_count = 1;
  plan->outputs[0] = mk_tensor2(NULL, MK_BF16, d->x.shape[0], d->x.shape[1]);
  return mki_select(device, &request, plan, row);
}

MK_API mk_status mk_rms_norm_plan(const mk_device *device, const mk_rms_norm_desc *desc, mk_plan *plan) {
  const mki_row *row = NULL;
  return rms_norm_prepare(device, desc, plan, &row);
}

MK_API mk_status mk_rms_norm(mk_context *context, const mk_rms_norm_desc *desc, void *workspace, size_t workspace_bytes,
                             mk_stream stream) {
  const mki_row *row = NULL;
  mk_plan plan = mk_plan_init();
  bool pushed = false;
  (void)workspace, (void)workspace_bytes;
  MKI_TRY(rms_norm_prepare(&context->device, desc, &plan, &row));
  MKI_REQUIRE(mki_present(&desc->out), "out is absent");
  MKI_TRY(mki_check_like("out", &desc->out, &desc->x));
  MKI_TRY(mki_check_rows("out", &desc->out));
  if (desc->x.shape[0] == 0) return MK_OK;

  mk_rms_norm_params params = {(const uint32_t *)desc->x.data, (const uint32_t *)desc->weight.data,
                               (uint32_t *)desc->out.data,     desc->x.stride[0] / 2,
                               desc->out.stride[0] / 2,        desc->epsilon};
  MKI_TRY(mki_enter(context, &pushed));
  return mki_leave(context, pushed, mki_launch(context, row, &params, desc->x.shape[0], 1, stream));
}

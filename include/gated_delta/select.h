/* Choosing the kernels of gated_delta. */
#pragma once

#include "../core/dispatch.h"

typedef enum mki_delta_form { MKI_DELTA_FORWARD, MKI_DELTA_BACKWARD, MKI_DELTA_DECODE, MKI_DELTA_CONV } mki_delta_form;
typedef enum mki_delta_step { MKI_DELTA_PREPARE, MKI_DELTA_REPLAY, MKI_DELTA_GRADIENTS } mki_delta_step;

/* A kernel has these, and a call asks for them. */
typedef struct mki_gated_delta_traits {
  mki_delta_form form;
  mk_dtype dtype;
  int32_t head_dim;
  int32_t by_channel;
} mki_gated_delta_traits;

typedef struct mki_delta_helper_traits {
  mki_delta_step step;
  mk_dtype dtype;
  int32_t head_dim;
  int32_t by_channel;
  int32_t record_bytes; /* of the workspace, for each chunk and head */
} mki_delta_helper_traits;

static inline double mki_delta_cost(const mki_row *row, const mk_device *device, const void *call) {
  const mki_gated_delta_traits *has = (const mki_gated_delta_traits *)row->traits;
  const mki_gated_delta_traits *wanted = (const mki_gated_delta_traits *)call;
  const bool fits = has->form == wanted->form && has->dtype == wanted->dtype && has->head_dim == wanted->head_dim &&
                    has->by_channel == wanted->by_channel;
  (void)device;
  return !fits ? MKI_NO_FIT : row->info.family == MK_FAMILY_WGMMA ? 1 : 1.5;
}

static inline void mki_delta_describe(const void *call, char *text, size_t size) {
  static const char *const forms[] = {"forward", "backward", "decode", "conv"};
  const mki_gated_delta_traits *wanted = (const mki_gated_delta_traits *)call;
  if (wanted->head_dim) (void)snprintf(text, size, "head_dim = %d", wanted->head_dim);
  mki_describe_text(text, size, "dtype", mk_dtype_name(wanted->dtype));
  if (wanted->by_channel) mki_describe_text(text, size, "gate", "channel");
  mki_describe_text(text, size, "form", forms[wanted->form]);
}

static inline mk_status mki_delta_select(const mk_device *device, const mki_gated_delta_traits *wanted,
                                         mk_family family, const char *kernel, mk_plan *plan, const mki_row **row) {
  const mki_request request = {"gated_delta",  "gated_delta",     family, kernel, wanted,
                               mki_delta_cost, mki_delta_describe};
  const bool has_products = wanted->form == MKI_DELTA_FORWARD || wanted->form == MKI_DELTA_BACKWARD;
  MKI_SUPPORT(family != MK_FAMILY_TCGEN05 && (family != MK_FAMILY_WGMMA || has_products),
              "family is %s, which has no kernels for this call", mki_facts_of(family)->name);
  return mki_select(device, &request, plan, row);
}

typedef struct mki_delta_need {
  mki_gated_delta_traits call; /* first, for mki_delta_describe */
  mki_delta_step step;
} mki_delta_need;

static inline double mki_delta_helper_cost(const mki_row *row, const mk_device *device, const void *call) {
  const mki_delta_helper_traits *has = (const mki_delta_helper_traits *)row->traits;
  const mki_delta_need *need = (const mki_delta_need *)call;
  const bool fits = has->step == need->step && has->dtype == need->call.dtype && has->head_dim == need->call.head_dim &&
                    has->by_channel == need->call.by_channel;
  (void)device;
  return fits ? 1 : MKI_NO_FIT;
}

/* Helpers may be of another family or arch than the main kernel, so they are ranked too. */
static inline mk_status mki_delta_select_helper(const mk_device *device, const mki_gated_delta_traits *wanted,
                                                mki_delta_step step, mk_family family, mk_plan *plan,
                                                const mki_row **row) {
  const mki_delta_need need = {*wanted, step};
  const mki_request request = {"gated_delta",         "delta_helper",    family, NULL, &need,
                               mki_delta_helper_cost, mki_delta_describe};
  const char *kernel = plan->kernel, *left_out = plan->left_out;
  MKI_TRY(mki_select(device, &request, plan, row));
  plan->kernel = kernel, plan->left_out = left_out;
  return MK_OK;
}

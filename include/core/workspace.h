/* Bounding the workspace of all calls up to a given one, and doing with less than the plan asks for. */
#pragma once

#include "dispatch.h"

/* Reserves in `plan` as much as `row`'s kernel needs for any call up to `largest`. */
typedef mk_status (*mki_reserve_most)(const mki_row *row, const void *largest, mk_plan *plan);

static inline bool mki_may_serve(const mki_row *row, const mk_device *device, const mki_request *request) {
  double cost = MKI_NO_FIT;
  if (strcmp(row->info.role, request->role) != 0) return false;
  const mki_verdict verdict = mki_judge(row, device, request, NULL, &cost);
  return verdict == MKI_FITS || verdict == MKI_TUNED_FOR_OTHERS;
}

/* A smaller call may get another kernel, so this takes the most over all that fit the request. Whether a kernel fits
 * must not depend on the sizes that the bound ranges over. */
static inline mk_status mki_bound_workspace(const mk_device *device, const mki_request *request,
                                            mki_reserve_most reserve_most, const void *largest, size_t *bytes) {
  size_t most = 0;
  MKI_REQUIRE(bytes, "bytes is NULL");
  for (int32_t index = 0; index < mk_kernel_count(); index++) {
    const mki_row *row = &mki_rows()[index];
    mk_plan plan = mk_plan_init();
    if (!mki_may_serve(row, device, request)) continue;
    MKI_TRY(reserve_most(row, largest, &plan));
    if (plan.workspace_bytes > most) most = plan.workspace_bytes;
  }
  *bytes = most;
  return MK_OK;
}

/* A caller may have sized its workspace by an earlier release's plan. The launch then plans again, frugally. */
static inline bool mki_falls_short(const mk_plan *plan, const void *workspace, size_t bytes) {
  return plan->workspace_bytes > (workspace ? bytes : 0);
}

/* Where even the frugal plan does not fit, the refusal names the one that the caller can see. */
static inline mk_status mki_check_frugal_workspace(const mk_plan *planned, const mk_plan *frugal, const void *workspace,
                                                   size_t bytes) {
  return mki_check_workspace(mki_falls_short(frugal, workspace, bytes) ? planned : frugal, workspace, bytes);
}

/* The opt-in check of the promises that a grouped GEMM's index tensors make. */
#pragma once

#include "../core/launch.h"
#include "desc.h"

/* Host copies; NULL where absent. */
typedef struct mki_gemm_indices {
  int32_t *sizes, *offsets, *x_rows, *y_rows;
  bool *written; /* for each row of the output */
} mki_gemm_indices;

/* Checks the groups, and gives the number of rows that they use. */
static inline mk_status mki_check_groups(const mki_gemm *g, const mki_gemm_indices *host, int64_t *used) {
  *used = g->problem.group_count == 1 && !host->sizes && !host->offsets ? g->m : 0;
  for (int32_t group = 0; (host->sizes || host->offsets) && group < g->problem.group_count; group++) {
    const char *name = host->sizes ? "sizes" : "offsets";
    const int32_t entry = host->sizes ? host->sizes[group] : host->offsets[group];
    MKI_REQUIRE(!g->desc.capacity || entry <= g->desc.capacity, "sizes[%d] is %d; capacity is %d", group, entry,
                g->desc.capacity);
    const int64_t before = host->sizes ? *used : 0;
    MKI_REQUIRE(before + entry >= *used && before + entry <= g->m, "%s[%d] is %d; it must be from %lld to %lld", name,
                group, entry, (long long)(*used - before), (long long)(g->m - before));
    *used = before + entry;
  }
  return MK_OK;
}

/* With `written`, no row may come twice. */
static inline mk_status mki_check_row_indices(char side, const int32_t *indices, int64_t used, int64_t rows,
                                              bool *written) {
  for (int32_t row = 0; indices && row < used; row++) {
    const int32_t index = indices[row];
    MKI_REQUIRE(index >= 0 && index < rows, "%c_rows[%d] is %d; %c has %lld rows", side, row, index, side,
                (long long)rows);
    if (!written) continue;
    MKI_REQUIRE(!written[index], "%c_rows[%d] is %d, like an earlier entry; only add allows that", side, row, index);
    written[index] = true;
  }
  return MK_OK;
}

static inline mk_status mki_gemm_read_and_check(const mk_context *context, const mki_gemm *g, mk_stream stream,
                                                mki_gemm_indices *host) {
  const mk_grouped_gemm_desc *d = &g->desc;
  const bool dx = d->form == MK_GEMM_DX;
  int64_t used = 0;
  MKI_TRY(mki_read_back(context, &d->sizes, stream, &host->sizes));
  MKI_TRY(mki_read_back(context, &d->offsets, stream, &host->offsets));
  MKI_TRY(mki_read_back(context, &d->x_rows, stream, &host->x_rows));
  MKI_TRY(mki_read_back(context, &d->y_rows, stream, &host->y_rows));
  MKI_TRY(mki_check_groups(g, host, &used));
  if (g->problem.out_rows && !d->add) {
    host->written = (bool *)calloc((size_t)g->out.shape[0] + 1, sizeof(bool));
    if (!host->written) return MKI_FAIL(MK_ERROR_CUDA, "no host memory to check the output's rows");
  }
  MKI_TRY(mki_check_row_indices('x', host->x_rows, used, d->x.shape[0], dx ? host->written : NULL));
  return mki_check_row_indices('y', host->y_rows, used, d->y.shape[0],
                               d->form == MK_GEMM_FORWARD ? host->written : NULL);
}

MK_API mk_status mk_grouped_gemm_check(mk_context *context, const mk_grouped_gemm_desc *desc, mk_stream stream) {
  mki_gemm gemm;
  mki_gemm_indices host = {NULL, NULL, NULL, NULL, NULL};
  bool pushed = false;
  MKI_REQUIRE(context, "context is NULL");
  MKI_TRY(mki_gemm_validate(desc, &gemm));
  MKI_TRY(mki_gemm_check_data(&gemm));
  MKI_TRY(mki_enter(context, &pushed));
  const mk_status status = mki_gemm_read_and_check(context, &gemm, stream, &host);
  free(host.sizes);
  free(host.offsets);
  free(host.x_rows);
  free(host.y_rows);
  free(host.written);
  return mki_leave(context, pushed, status);
}

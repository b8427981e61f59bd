/* Planning and launching thd. */
#pragma once

#include "../core/launch.h"
#include "desc.h"
#include "params.h"

typedef struct mki_thd_traits {
  mki_thd_work work;
  int32_t items; /* that a thread does, in a block with a full load */
} mki_thd_traits;

typedef struct mki_thd_call {
  mk_thd_desc desc;
  const mki_thd_rules *rules;
  const mki_row *row;
  mk_plan plan;
  int64_t blocks;
  union {
    mk_thd_copy_params copy;
    mk_thd_blend_params blend;
    mk_thd_lse_params lse;
    mk_thd_index_params index;
  } params;
} mki_thd_call;

static inline double mki_thd_cost(const mki_row *row, const mk_device *device, const void *call) {
  (void)device;
  return ((const mki_thd_traits *)row->traits)->work == ((const mki_thd_call *)call)->rules->work ? 1 : MKI_NO_FIT;
}

static inline void mki_thd_describe(const void *call, char *text, size_t size) {
  (void)call;
  (void)snprintf(text, size, "family = \"mma\"");
}

static inline int64_t mki_thd_items(const mki_thd_call *c) { return ((const mki_thd_traits *)c->row->traits)->items; }

static inline mk_status mki_thd_count(double count, const char *what, uint32_t *result) {
  MKI_SUPPORT(count <= INT32_MAX, "the call has %.0f %s; it must have under 2^31", count, what);
  *result = (uint32_t)count;
  return MK_OK;
}

/* The part of each sequence that the smaller tensors hold. */
static inline mk_thd_part mki_thd_part_of(const mki_thd_call *c) {
  const mk_thd_desc *d = &c->desc;
  if (c->rules->work == MKI_THD_LSE) return MK_THD_SECOND_HALF;
  if (d->op != MK_THD_CORRECT_GRAD) return d->part;
  return d->first_half == MK_THD_KEEP    ? MK_THD_SECOND_HALF
         : d->second_half == MK_THD_KEEP ? MK_THD_FIRST_HALF
                                         : MK_THD_WHOLE;
}

static inline mk_thd_map mki_thd_map_of(const mki_thd_call *c) {
  const mk_thd_desc *d = &c->desc;
  const mk_thd_part part = mki_thd_part_of(c);
  mk_thd_map map;
  map.starts = mki_indices(&d->cu_seqlens);
  map.lengths = mki_indices(&d->seqlens);
  map.lengths_are_summed = d->seqlens.shape[0] == d->cu_seqlens.shape[0];
  map.batch = (int32_t)mki_thd_batch(d);
  map.search_step = 1;
  while (map.search_step * MK_THD_SEARCH_WAYS <= map.batch + 1) map.search_step *= MK_THD_SEARCH_WAYS;
  map.pieces = d->ranks ? d->ranks : part == MK_THD_WHOLE ? 1 : 2;
  map.piece = d->ranks ? d->rank : part == MK_THD_SECOND_HALF;
  map.rank_rows = d->op == MK_THD_PARTITION            ? (int32_t)d->out.shape[0]
                  : d->ranks && mki_present(&d->input) ? mki_size_from_end(&d->input, 3) / d->ranks
                                                       : 0;
  return map;
}

static inline bool mki_thd_heads_adjoin(const mk_tensor *rows) {
  return !mki_present(rows) || mki_size_from_end(rows, 2) == 1 ||
         rows->stride[rows->rank - 2] == mki_size_from_end(rows, 1);
}

/* Every segment is contiguous, and a whole number of aligned 16 bytes. */
static inline mk_status mki_thd_check_segments(const char *name, const mk_tensor *rows, bool heads_together) {
  if (!mki_present(rows) || mki_is_empty(rows)) return MK_OK;
  mk_tensor segments = *rows;
  const int32_t last = rows->rank - 1;
  MKI_TRY(mki_check_unit_stride(name, rows));
  if (heads_together) {
    segments.shape[last] *= segments.shape[last - 1];
    segments.shape[last - 1] = segments.stride[last] = 1;
  }
  const double bytes = (double)segments.shape[last] * (double)mk_dtype_bytes(rows->dtype);
  MKI_SUPPORT(bytes <= 0x1p30 && (int64_t)bytes % MKI_DATA_ALIGNMENT == 0,
              "a %s of %s has %.0f bytes; they must be a multiple of 16, up to 2^30", heads_together ? "token" : "head",
              name, bytes);
  return mki_check_rows(name, &segments);
}

/* Cuts the tensors of rows into segments, and deals those to blocks. */
static inline mk_status mki_thd_plan_segments(mki_thd_call *c, int64_t unit_elements, mk_thd_segments *segments) {
  const mk_thd_desc *d = &c->desc;
  const mk_tensor *indexed = d->op == MK_THD_READ_HALF ? &d->out : &d->input;
  const bool together = !mki_present(&d->lse) && mki_thd_heads_adjoin(&d->out) && mki_thd_heads_adjoin(&d->input) &&
                        mki_thd_heads_adjoin(&d->prior);
  MKI_TRY(mki_thd_check_segments("input", &d->input, together));
  MKI_TRY(mki_thd_check_segments("prior", &d->prior, together));
  MKI_TRY(mki_thd_check_segments("out", &d->out, together));
  MKI_SUPPORT(mki_size_from_end(indexed, 1) > 0, "the head dim is 0; it must be positive");
  if (mki_is_empty(indexed)) return MK_OK;
  const int64_t heads = mki_size_from_end(indexed, 2), threads = c->row->info.threads;
  const double slices = indexed->rank == 4 ? (double)indexed->shape[0] : 1;
  segments->indices = (uint32_t)mki_size_from_end(indexed, 3);
  segments->heads = together ? 1 : (uint32_t)heads;
  segments->units = (uint32_t)((together ? heads : 1) * mki_size_from_end(indexed, 1) / unit_elements);
  segments->per_block = (uint32_t)mki_min(mki_max(threads * mki_thd_items(c) / segments->units, 1), threads);
  MKI_TRY(mki_thd_count(slices * segments->indices * segments->heads, together ? "tokens" : "heads of tokens",
                        &segments->count));
  c->blocks = mki_ceil_div(segments->count, segments->per_block);
  return MK_OK;
}

static inline mk_status mki_thd_plan_copy(mki_thd_call *c) {
  const mk_thd_desc *d = &c->desc;
  mk_thd_copy_params *p = &c->params.copy;
  p->map = mki_thd_map_of(c);
  p->out = mki_view_of(&d->out);
  p->input = mki_view_of(&d->input);
  p->scatters = d->op == MK_THD_TO_SEQUENCE_ORDER;
  return mki_thd_plan_segments(c, 16 / mki_max((int64_t)mk_dtype_bytes(d->input.dtype), 1), &p->segments);
}

static inline mk_thd_floats mki_thd_floats_of(const mk_tensor *rows) {
  const mk_thd_floats floats = {mki_view_of(rows), rows->dtype == MK_F32, rows->dtype == MK_BF16};
  return floats;
}

static inline mk_status mki_thd_plan_blend(mki_thd_call *c) {
  const mk_thd_desc *d = &c->desc;
  mk_thd_blend_params *p = &c->params.blend;
  p->map = mki_thd_map_of(c);
  p->out = mki_thd_floats_of(&d->out);
  p->prior = mki_thd_floats_of(c->rules->fields & MKI_THD_PRIOR ? &d->prior : &d->out);
  p->input = mki_thd_floats_of(&d->input);
  p->lse = mki_lse_view(&d->lse);
  p->prior_lse = mki_lse_view(&d->prior_lse);
  p->input_lse = mki_lse_view(&d->input_lse);
  p->folds = d->op == MK_THD_FOLD;
  p->corrects = d->op == MK_THD_CORRECT_OUT;
  p->lse_is_padded = p->corrects && d->lse.rank == 3;
  p->drops_first_half = d->first_half == MK_THD_COPY;
  p->drops_second_half = d->second_half == MK_THD_COPY;
  return mki_thd_plan_segments(c, 4, &p->segments);
}

static inline mk_status mki_thd_plan_lse(mki_thd_call *c) {
  const mk_thd_desc *d = &c->desc;
  mk_thd_lse_params *p = &c->params.lse;
  uint32_t blocks = 0;
  p->merges = d->op == MK_THD_CORRECT_SECOND_HALF_LSE;
  const mk_tensor *half = p->merges ? &d->input_lse : &d->lse;
  p->map = mki_thd_map_of(c);
  p->whole = mki_lse_view(p->merges ? &d->lse : &d->input_lse);
  p->half = mki_lse_view(half);
  p->is_padded = half->rank == 3;
  p->columns = (uint32_t)mki_size_from_end(half, 1);
  p->heads = (uint32_t)mki_size_from_end(half, 2);
  MKI_SUPPORT(p->columns < 1u << 30, "the half LSE has %u columns; it must have under 2^30", (unsigned)p->columns);
  MKI_TRY(mki_thd_count((p->is_padded ? (double)half->shape[0] : 1) * p->columns, "columns", &p->positions));
  MKI_TRY(mki_thd_count((double)mki_ceil_div(p->positions, c->row->info.threads) *
                            (double)mki_ceil_div(p->heads, mki_thd_items(c)),
                        "blocks", &blocks));
  c->blocks = blocks;
  return MK_OK;
}

static inline mk_status mki_thd_plan_index(mki_thd_call *c) {
  const mk_thd_desc *d = &c->desc;
  mk_thd_index_params *p = &c->params.index;
  p->map = mki_thd_map_of(c);
  p->out = (int32_t *)d->out.data;
  p->for_spans = d->op == MK_THD_RING_SPANS;
  MKI_TRY(mki_thd_count((double)d->out.shape[0] * (p->for_spans ? p->map.batch + 1 : 1), "entries", &p->count));
  c->blocks = mki_ceil_div(p->count, c->row->info.threads * mki_thd_items(c));
  return MK_OK;
}

static inline mk_status mki_thd_add_output(const char *name, const mk_tensor *tensor, mk_plan *plan) {
  plan->outputs[plan->output_count++] = mk_tensor_of(NULL, tensor->dtype, tensor->rank, tensor->shape, NULL);
  return mki_check_writable(name, tensor);
}

static inline mk_status mki_thd_prepare(const mk_device *their_device, const mk_thd_desc *desc, mki_thd_call *c) {
  static mk_status (*const plan_work[])(mki_thd_call *) = {mki_thd_plan_copy, mki_thd_plan_blend, mki_thd_plan_lse,
                                                           mki_thd_plan_index};
  const mki_request request = {"thd", "thd", MK_FAMILY_ANY, NULL, c, mki_thd_cost, mki_thd_describe};
  const mk_thd_desc *d = &c->desc;
  mk_device device;
  memset(c, 0, sizeof *c);
  MKI_TRY(mki_import_device(their_device, &device));
  MKI_TRY(mki_thd_import(desc, &c->desc, &c->rules));
  c->plan = mk_plan_init();
  if (mki_present(&d->out)) MKI_TRY(mki_thd_add_output("out", &d->out, &c->plan));
  if (mki_present(&d->lse) && d->op != MK_THD_CORRECT_OUT) MKI_TRY(mki_thd_add_output("lse", &d->lse, &c->plan));
  MKI_TRY(mki_select(&device, &request, &c->plan, &c->row));
  return plan_work[c->rules->work](c);
}

/* An output may be one of the inputs only where each element is computed from those at its own place. */
static inline mk_status mki_thd_check_alias(const mki_thd_call *c, const char *out_name, const mk_tensor *out,
                                            const char *name, const mk_tensor *tensor) {
  if (!mki_present(tensor) || mki_is_empty(tensor) || tensor->data != out->data) return MK_OK;
  bool alike = (c->rules->fields & MKI_THD_SEQLENS) && out->dtype == tensor->dtype;
  for (int32_t axis = 0; axis < out->rank; axis++) alike = alike && mki_stride(out, axis) == mki_stride(tensor, axis);
  MKI_REQUIRE(alike, "%s and %s have the same data; MK_THD_%s cannot work in place like that", out_name, name,
              c->rules->name);
  return MK_OK;
}

/* What only a launch needs: the pointers. */
static inline mk_status mki_thd_data(const mki_thd_call *c) {
  const mk_thd_desc *d = &c->desc;
  MKI_TRY(mki_check_data("out", &d->out, c->rules->work == MKI_THD_INDEX ? 0 : MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("input", &d->input, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("prior", &d->prior, MKI_DATA_ALIGNMENT));
  MKI_TRY(mki_check_data("lse", &d->lse, 0));
  MKI_TRY(mki_check_data("input_lse", &d->input_lse, 0));
  MKI_TRY(mki_check_data("prior_lse", &d->prior_lse, 0));
  MKI_TRY(mki_check_data("cu_seqlens", &d->cu_seqlens, 0));
  MKI_TRY(mki_check_data("seqlens", &d->seqlens, 0));
  MKI_TRY(mki_thd_check_alias(c, "out", &d->out, "input", &d->input));
  MKI_TRY(mki_thd_check_alias(c, "out", &d->out, "prior", &d->prior));
  MKI_TRY(mki_thd_check_alias(c, "lse", &d->lse, "prior_lse", &d->prior_lse));
  return d->op == MK_THD_CORRECT_OUT ? MK_OK : mki_thd_check_alias(c, "lse", &d->lse, "input_lse", &d->input_lse);
}

MK_API mk_status mk_thd_plan(const mk_device *device, const mk_thd_desc *desc, mk_plan *plan) {
  mki_thd_call call;
  return mki_export_plan(mki_thd_prepare(device, desc, &call), &call.plan, plan);
}

MK_API mk_status mk_thd(mk_context *context, const mk_thd_desc *desc, void *workspace, size_t workspace_bytes,
                        mk_stream stream) {
  mki_thd_call call;
  bool pushed = false;
  MKI_REQUIRE(context, "context is NULL");
  MKI_TRY(mki_thd_prepare(&context->device, desc, &call));
  MKI_TRY(mki_thd_data(&call));
  MKI_TRY(mki_check_workspace(&call.plan, workspace, workspace_bytes));
  if (call.blocks == 0) return MK_OK;
  MKI_TRY(mki_enter(context, &pushed));
  return mki_leave(context, pushed, mki_launch(context, call.row, &call.params, call.blocks, 1, stream));
}

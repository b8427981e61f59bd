/* Planning and launching mk_block_mask. */
#pragma once

#include "../attention/tile_map.h"
#include "api.h"

typedef struct mki_block_mask {
  mki_attention attention;
  mki_tile_map_plan map;
  mk_plan plan;
} mki_block_mask;

static inline double mki_block_mask_cost(const mki_row *row, const mk_device *device, const void *call) {
  (void)device;
  return mki_is_pattern(mki_map_traits(row)->pattern, ((const mki_attention *)call)->desc.pattern) ? 1 : MKI_NO_FIT;
}

static inline void mki_block_mask_describe(const void *call, char *text, size_t size) {
  const char *pattern = ((const mki_attention *)call)->desc.pattern;
  if (pattern) mki_describe_text(text, size, "pattern", pattern);
}

/* Lists that are given may be larger than the plan's outputs. Where lengths are on the device they may also be
 * smaller, and that they cover every sequence is the caller's promise. */
static inline mk_status mki_check_list_outputs(const mk_attention_desc *d, const mk_tensor *least) {
  if (!mki_present(&d->kv_num_blocks)) return MK_OK;
  MKI_REQUIRE(mki_present(&d->full_kv_num_blocks), "full_kv_num_blocks is absent; mk_block_mask fills all four lists");
  if (least->shape[0] != 1)
    MKI_TRY(mki_check_size("kv_num_blocks", &d->kv_num_blocks, 0, least->shape[0], "as sequences differ"));
  if (least->shape[1] != 1)
    MKI_TRY(mki_check_size("kv_num_blocks", &d->kv_num_blocks, 1, least->shape[1], "as heads differ"));
  MKI_TRY(mki_check_like("full_kv_indices", &d->full_kv_indices, &d->kv_indices));
  if (!mki_present(&d->cu_seqlens_k) && !mki_present(&d->seqlens_k) && d->kv_indices.shape[3] < least->shape[3])
    return mki_check_size("kv_indices", &d->kv_indices, 3, least->shape[3], "the number of blocks of keys, or more");
  const int64_t *shape = d->kv_num_blocks.shape;
  MKI_SUPPORT((double)shape[0] * (double)shape[1] * (double)shape[2] < 0x1p30,
              "kv_num_blocks is too large; it must have fewer than 2^30 entries");
  MKI_TRY(mki_check_writable("kv_num_blocks", &d->kv_num_blocks));
  MKI_TRY(mki_check_writable("kv_indices", &d->kv_indices));
  MKI_TRY(mki_check_writable("full_kv_num_blocks", &d->full_kv_num_blocks));
  return mki_check_writable("full_kv_indices", &d->full_kv_indices);
}

static inline mk_status mki_block_mask_prepare(const mk_device *theirs, const mk_attention_desc *desc,
                                               mki_block_mask *m) {
  mki_attention *a = &m->attention;
  mk_device device;
  const mki_row *row = NULL;
  m->plan = mk_plan_init();
  MKI_TRY(mki_import_device(theirs, &device));
  MKI_TRY(mki_attention_inputs_with_qv(desc, a));
  const mki_request request = {"block_mask",        "block_mask",           MK_FAMILY_ANY, NULL, a,
                               mki_block_mask_cost, mki_block_mask_describe};
  const int32_t block_q = mki_block_size(a->desc.block_q), block_k = mki_block_size(a->desc.block_k);
  MKI_TRY(mki_select(&device, &request, &m->plan, &row));
  MKI_TRY(mki_bind_pattern(mki_map_traits(row)->pattern, &a->desc, &a->problem.pattern));
  MKI_TRY(mki_plan_map_with(&device, row, a, block_q, block_k, MKI_MAP_FOR_LISTS, &m->map, &m->plan));
  const int64_t shape[] = {m->map.params.batch, m->map.params.heads, mki_ceil_div(a->problem.queries.rows, block_q),
                           mki_ceil_div(a->problem.keys.rows, block_k)};
  for (int32_t list = 0; list < 4; list++)
    m->plan.outputs[m->plan.output_count++] = mk_tensor_of(NULL, MK_I32, 3 + list % 2, shape, NULL);
  return mki_check_list_outputs(&a->desc, &m->plan.outputs[1]);
}

MK_API mk_status mk_block_mask_plan(const mk_device *device, const mk_attention_desc *desc, mk_plan *plan) {
  mki_block_mask mask;
  return mki_export_plan(mki_block_mask_prepare(device, desc, &mask), &mask.plan, plan);
}

MK_API mk_status mk_block_mask(mk_context *context, const mk_attention_desc *desc, void *workspace,
                               size_t workspace_bytes, mk_stream stream) {
  mki_block_mask mask;
  mk_tile_map map;
  bool pushed = false;
  MKI_REQUIRE(context, "context is NULL");
  MKI_TRY(mki_block_mask_prepare(&context->device, desc, &mask));
  MKI_REQUIRE(mki_present(&mask.attention.desc.kv_num_blocks),
              "kv_num_blocks is absent; only a plan can do without it");
  MKI_TRY(mki_visibility_data(&mask.attention.desc));
  MKI_TRY(mki_check_workspace(&mask.plan, workspace, workspace_bytes));
  if (mask.attention.problem.batch == 0) return MK_OK;
  MKI_TRY(mki_enter(context, &pushed));
  return mki_leave(context, pushed, mki_launch_tile_map(context, &mask.map, workspace, stream, &map));
}

/* Launching the helper kernels that give the gradients of a mask tensor and of a pattern's tensors. */
#pragma once

#include "../core/launch.h"
#include "params.h"
#include "plan.h"

/* They have only a dtype and features. */
typedef mki_attention_backward_traits mki_backward_dmask_traits;
typedef mki_attention_backward_traits mki_backward_dpattern_traits;

static inline bool mki_has_same_logits(const mki_row *helper, const mki_row *main_row) {
  const mki_attention_backward_traits *a = (const mki_attention_backward_traits *)helper->traits;
  const mki_attention_backward_traits *b = (const mki_attention_backward_traits *)main_row->traits;
  return a->dtype == b->dtype && MKI_FEATURES_OF(a) == MKI_FEATURES_OF(b) &&
         strcmp(a->pattern ? a->pattern : "", b->pattern ? b->pattern : "") == 0;
}

static inline mk_backward_logits mki_backward_logits(const mk_attention_backward_params *params) {
  const mk_backward_logits logits = {params->problem, params->dout,      params->dlse,
                                     params->map,     params->slot_rows, params->tile_keys};
  return logits;
}

static inline mk_status mki_launch_dmask(mk_context *context, const mki_backward *b,
                                         const mk_attention_backward_params *main_params, mk_stream stream) {
  const mk_tensor *dmask = &b->gradients.desc.dmask;
  const mki_row *row = mki_helper(b->row, "backward_dmask", mki_has_same_logits);
  mk_backward_dmask_params params = {
      mki_backward_logits(main_params),
      {(char *)dmask->data, mki_stride(dmask, 0), mki_stride(dmask, 2), mki_stride(dmask, 1)},
      mki_stride(dmask, 3),
      (int32_t)dmask->shape[0],
      (int32_t)dmask->shape[1],
      (int32_t)dmask->shape[2],
      (int32_t)dmask->shape[3]};
  const int64_t blocks = mki_ceil_div((int64_t)mki_dmask_tiles(dmask), row->info.threads / 32);
  return blocks ? mki_launch(context, row, &params, blocks, 1, stream) : MK_OK;
}

static inline mk_status mki_launch_dpattern(mk_context *context, const mki_backward *b,
                                            const mk_attention_backward_params *main_params, mk_stream stream) {
  const mki_row *row = mki_helper(b->row, "backward_dpattern", mki_has_same_logits);
  const int64_t entries = b->slots * main_params->problem.heads;
  mk_backward_dpattern_params params;
  memset(&params, 0, sizeof params);
  params.logits = mki_backward_logits(main_params);
  memcpy(params.gradients, b->pattern_gradients, sizeof params.gradients);
  params.clears = true;
  MKI_TRY(mki_launch(context, row, &params, (int64_t)b->device.sm_count * row->blocks_per_sm, 1, stream));
  params.clears = false;
  return entries ? mki_launch(context, row, &params, entries, 1, stream) : MK_OK;
}

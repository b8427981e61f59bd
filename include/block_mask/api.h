/* Lists of the blocks that attention must visit, made once for all layers. */
#pragma once

#include "../attention/api.h"

/* Says whether and how mk_block_mask would run. Needs no GPU and no data pointers. The plan's outputs, which may be
 * absent here, are kv_num_blocks, kv_indices, full_kv_num_blocks and full_kv_indices, at their smallest. */
MK_API mk_status mk_block_mask_plan(const mk_device *device, const mk_attention_desc *desc, mk_plan *plan);

/* Fills the descriptor's four lists from its pattern's `visible`, its mask, its window and its lengths. Of q, k and v
 * it needs only the shapes. The same descriptor then serves forward and backward. */
MK_API mk_status mk_block_mask(mk_context *context, const mk_attention_desc *desc, void *workspace,
                               size_t workspace_bytes, mk_stream stream);

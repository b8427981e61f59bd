/* Describing tensors to TMA. */
#pragma once

#include "context.h"

#define MKI_PANEL_BYTES 128 /* the width of a swizzled tile's panels */

/* Dimensions go from the innermost outwards. */
typedef struct mki_map_layout {
  uintptr_t address;
  size_t element_bytes;
  uint32_t rank;
  uint64_t shape[5];
  uint64_t stride[4]; /* in bytes, of dimensions 1 and up */
  uint32_t box[5];    /* what one copy moves; box[0] spans a panel */
} mki_map_layout;

static inline mk_status mki_encode_map(const mk_context *context, const mki_map_layout *layout, mk_tensor_map *map) {
  enum { NO_INTERLEAVE = 0, SWIZZLE_128B = 3, PROMOTE_128B = 2, FILL_WITH_ZERO = 0 };
  static const uint32_t element_steps[5] = {1, 1, 1, 1, 1};
  const int unsigned_type = (int)(layout->element_bytes / 2); /* uint8, uint16, uint32 */
  void *address = NULL;
  memcpy((void *)&address, &layout->address, sizeof address);
  MKI_TRY(MKI_CUDA(&context->driver, TensorMapEncodeTiled, map, unsigned_type, layout->rank, address, layout->shape,
                   layout->stride, layout->box, element_steps, NO_INTERLEAVE, SWIZZLE_128B, PROMOTE_128B,
                   FILL_WITH_ZERO));
  /* On 10.x, a driver may set this bit, with which a map that is not dense can fault now and then. Ours seldom are
   * dense, and the sizes that they claim say nothing of the tensor's own, so it is always cleared. */
  if (context->device.compute_capability / 10 == 10) map->opaque[1] &= ~((uint64_t)1 << 21);
  return MK_OK;
}

/* A map over [batch, rows, heads, dim] or [rows, heads, dim] whose copies stop at the end of any sequence: loads give
 * zeros past it, and stores skip it. Its dimensions are (column, row, fine, coarse). A sequence is placed so that it
 * ends at row MK_MAX_ROWS, the map's edge; the last two dimensions add the 64-bit offset that undoes this, wrapping
 * around if it is negative. The map's own address must stay valid, or boxes wholly out of bounds fault. */
static inline mk_status mki_sequence_map(const mk_context *context, const mk_tensor *tensor, int32_t box_rows,
                                         mk_tensor_map *map) {
  const size_t element_bytes = (size_t)mki_max((int64_t)mk_dtype_bytes(tensor->dtype), 1);
  const mki_map_layout layout = {(uintptr_t)tensor->data,
                                 element_bytes,
                                 4,
                                 {(uint64_t)tensor->shape[tensor->rank - 1], MK_MAX_ROWS, 1 << 30, 1 << 30},
                                 {(uint64_t)mki_view_of(tensor).row_stride, 16, (uint64_t)16 << 30},
                                 {(uint32_t)(MKI_PANEL_BYTES / element_bytes), (uint32_t)box_rows, 1, 1}};
  return mki_encode_map(context, &layout, map);
}

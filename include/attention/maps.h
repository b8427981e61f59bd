/* Describing keys and values to TMA. */
#pragma once

#include "../core/tensor_map.h"
#include "desc.h"

/* The most rows that one TMA copy can take from a paged cache. */
static inline int32_t mki_page_run(int32_t page_size, int32_t tile_n) {
  while (page_size) {
    const int32_t rest = tile_n % page_size;
    tile_n = page_size;
    page_size = rest;
  }
  return tile_n;
}

/* Maps whose copies take `run` rows. */
static inline mk_status mki_cache_maps(const mk_context *context, const mk_attention_desc *d, int32_t run,
                                       mk_tensor_map *k_map, mk_tensor_map *v_map) {
  /* No map can describe an empty tensor. With no keys every load is out of bounds, so one row of anything will do. */
  const mk_tensor no_keys = mk_tensor4(d->q.data, d->k.dtype, 1, 1, 1, 16);
  MKI_TRY(mki_sequence_map(context, mki_is_empty(&d->k) ? &no_keys : &d->k, run, k_map));
  return mki_sequence_map(context, mki_is_empty(&d->k) ? &no_keys : &d->v, run, v_map);
}

/* Choosing a kernel of sparse attention or of its backward, and cutting a call into its tiles. */
#pragma once

#include "../core/dispatch.h"
#include "desc.h"

typedef struct mki_sparse_attention_traits {
  int32_t head_dim, v_head_dim;
  mk_dtype dtype;
  mk_cache_format k_format;
  bool v_in_k;
  int32_t tile_m, tile_n;
} mki_sparse_attention_traits;

static inline const mki_sparse_attention_traits *mki_sparse_traits(const mki_row *row) {
  return (const mki_sparse_attention_traits *)row->traits;
}

static inline double mki_sparse_cost(const mki_row *row, const mk_device *device, const void *call) {
  const mki_sparse_attention_traits *t = mki_sparse_traits(row);
  const mki_sparse *s = (const mki_sparse *)call;
  (void)device;
  if (t->head_dim != s->head_dim || t->v_head_dim != s->v_head_dim || t->dtype != s->desc.q.dtype ||
      t->k_format != s->desc.k_format || t->v_in_k == mki_present(&s->desc.v))
    return MKI_NO_FIT;
  return row->info.family == MK_FAMILY_WGMMA ? 1 : 2;
}

static inline void mki_sparse_describe(const void *call, char *text, size_t size) {
  const mki_sparse *s = (const mki_sparse *)call;
  (void)snprintf(text, size, "head_dim = %d, v_head_dim = %d, dtype = \"%s\", v_in_k = %s", s->head_dim, s->v_head_dim,
                 mk_dtype_name(s->desc.q.dtype), mki_present(&s->desc.v) ? "false" : "true");
  if (s->desc.k_format) mki_describe_text(text, size, "k_format", mki_cache_format_of(s->desc.k_format)->name);
}

/* With lists that are not split. */
static inline mk_sparse_params mki_sparse_tiles(const mki_sparse *s, const mki_row *row) {
  const mk_sparse_problem *p = &s->problem;
  mk_sparse_params params;
  memset(&params, 0, sizeof params);
  params.problem = *p;
  params.head_tiles = (int32_t)mki_ceil_div(p->group, mki_sparse_traits(row)->tile_m);
  params.tiles = p->batch * p->tokens * p->kv_heads * params.head_tiles;
  params.splits = 1;
  params.v_head_dim = s->v_head_dim;
  params.out_element = s->out.dtype;
  return params;
}

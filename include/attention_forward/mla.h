/* The host's half of the wgmma kernel for multi-head latent attention. */
#pragma once

#include "../attention/maps.h"
#include "../core/dispatch.h"
#include "params.h"

static inline bool mki_suits_mla_kernel(const mki_attention *a, const mk_device *device) {
  const mk_attention_desc *d = &a->desc;
  return (a->v_in_k || mki_present(&d->qv)) && d->k.dtype != MK_E4M3 && d->q.dtype == d->k.dtype &&
         (d->family == MK_FAMILY_ANY || d->family == MK_FAMILY_WGMMA) && mki_family_runs(MK_FAMILY_WGMMA, device);
}

/* The kernel takes every call in the form of qv: it finds the latent columns through v, and the rotary ones through k.
 */
static inline mk_status mki_mla_params(const mk_context *context, const mki_attention *a,
                                       mk_attention_forward_params *params) {
  mk_attention_desc cache = a->desc;
  mk_mla_queries *q = &params->mla;
  q->rope = a->problem.q;
  if (a->v_in_k) {
    cache.v = cache.k; /* v may be narrower than the latent columns */
    q->latent = a->problem.q;
    q->latent_dim = q->rope_column = MKI_WIDEST_V;
    q->rope.data += MKI_WIDEST_V * mk_dtype_bytes(cache.q.dtype);
  } else {
    q->latent = mki_view_of(&cache.qv);
    q->latent_dim = a->problem.v_head_dim;
  }
  q->rope_dim = a->problem.head_dim - q->rope_column;
  return mki_cache_maps(context, &cache, params->page_run, &params->k_map, &params->v_map);
}

--- ALiBi: a logit falls with the distance from query to key, at a slope for each head.
---@type Feature
return {
  name = "alibi",
  about = "can take ALiBi slopes",
  order = 2,
  reads = "place",
  fields = "mk_head_values alibi_slopes;",
  take = 'return mki_head_values("alibi_slopes", &d->alibi_slopes, 2, p->batch, p->heads, &p->alibi_slopes);',
  wanted = "mki_present(&d->alibi_slopes)",
  active = "p->alibi_slopes.data",
  of_head = "head_value(&p->alibi_slopes, batch, head)",
  score = "fmaf(-of_head * ptx_rcp(scale), fabsf(at.distance), s)",
  scale = "scale",
}

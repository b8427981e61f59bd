--- A mask tensor is added to the logits. Frameworks write a dtype's lowest value for "hidden", which must stay finite
--- in base 2; -inf hides even a NaN.
---@type Feature
return {
  name = "mask",
  about = "can take an additive mask tensor",
  order = 3,
  reads = "tensor",
  wanted = "mki_present(&d->mask)",
  active = "p->mask.rows.data",
  has_tile_flags = true,
  switch = { name = "is_f32", test = "p->mask.is_f32" },
  score = "masked(s * scale, mask_value(&p->mask, at, is_f32))",
  definitions = [[
MK_DEVICE float mask_value(const mk_mask_tensor *mask, logit_place at, bool is_f32) {
  const char *value = address_of(&mask->rows, at.batch, at.query, at.head) + at.key * mask->key_stride;
  if (is_f32) return at.exists ? *(const float *)value : 0;
  const uint32_t bits = at.exists ? *(const uint16_t *)value : 0;
  return mask->is_bf16 ? ptx_unpack_bf16(bits).x : ptx_unpack_f16(bits).x;
}

MK_DEVICE float masked(float logit, float bias) {
  return bias == -INFINITY ? bias : logit + (bias < -1e38f ? -1e38f : bias);
}]],
}

--- A mask tensor is added to the logits. Frameworks write a dtype's lowest value for "hidden", which must stay finite
--- in base 2; -inf hides even a NaN.
---@type Feature
return {
  name = "mask",
  about = "can take an additive mask tensor",
  order = 3,
  reads = "tensor",
  fields = "mk_mask_tensor mask;",
  take = [[
const mk_tensor *mask = &d->mask;
MKI_TRY(mki_check_optional("mask", mask, MKI_FLOATS, 4, 4));
if (!mki_present(mask)) return MK_OK;
/* Where the lengths are on the device, that the mask covers them is the caller's promise. */
const bool rows_known = d->q.rank == 4 && !mki_present(&d->seqlens_q);
const bool keys_known = !mki_present(&d->cu_seqlens_k) && !mki_present(&d->seqlens_k);
if (mask->shape[0] != 1) MKI_TRY(mki_check_size("mask", mask, 0, p->batch, "the number of sequences, or 1"));
if (mask->shape[1] != 1) MKI_TRY(mki_check_size("mask", mask, 1, p->heads, "the number of heads, or 1"));
if (rows_known && mask->shape[2] != 1 && mask->shape[2] < p->queries.rows)
  return mki_check_size("mask", mask, 2, p->queries.rows, "the number of queries, or more, or 1");
if (keys_known && mask->shape[3] != 1 && mask->shape[3] < p->keys.rows)
  return mki_check_size("mask", mask, 3, p->keys.rows, "the number of keys, or more, or 1");
p->mask.rows.data = (char *)mask->data;
p->mask.rows.batch_stride = mki_stride(mask, 0);
p->mask.rows.head_stride = mki_stride(mask, 1);
p->mask.rows.row_stride = mki_stride(mask, 2);
p->mask.key_stride = mki_stride(mask, 3);
p->mask.is_f32 = mask->dtype == MK_F32;
p->mask.is_bf16 = mask->dtype == MK_BF16;
return MK_OK;]],
  wanted = "mki_present(&d->mask)",
  active = "p->mask.rows.data",
  has_tile_flags = true,
  switch = { name = "is_f32", test = "p->mask.is_f32" },
  score = "masked(s, scale, mask_value(&p->mask, at, is_f32))",
  definitions = [[
MK_DEVICE float mask_value(const mk_mask_tensor *mask, logit_place at, bool is_f32) {
  const char *value = address_of(&mask->rows, at.batch, at.query, at.head) + at.key * mask->key_stride;
  if (is_f32) return at.exists ? *(const float *)value : 0;
  const uint32_t bits = at.exists ? *(const uint16_t *)value : 0;
  return mask->is_bf16 ? ptx_unpack_bf16(bits).x : ptx_unpack_f16(bits).x;
}

// Left to itself, the compiler may fuse in some of a lane's rows only, and a token's bits would depend on its place.
MK_DEVICE float masked(float s, float scale, float bias) {
  const float sum = fmaf(s, scale, bias < -1e38f ? -1e38f : bias);
  return bias == -INFINITY ? bias : sum;
}]],
}

--- Dropout zeroes weights at random, after the softmax has summed them.
---@type Feature
return {
  name = "dropout",
  about = "can drop weights at random",
  order = 4,
  reads = "score",
  fields = "mk_dropout dropout;",
  take = [[
const mk_tensor *seed = &d->dropout_seed;
MKI_REQUIRE(d->dropout >= 0 && d->dropout < 1, "dropout is %g; it must be from 0 to under 1", (double)d->dropout);
MKI_TRY(mki_check_optional("dropout_seed", seed, MKI_DTYPE(MK_I64) | MKI_DTYPE(MK_I32), 1, 1));
if (!mki_present(seed)) return d->dropout > 0 ? MKI_FAIL(MK_ERROR_INVALID, "dropout needs dropout_seed") : MK_OK;
MKI_TRY(mki_check_size("dropout_seed", seed, 0, seed->dtype == MK_I64 ? 2 : 4, "for a seed and an offset"));
MKI_TRY(mki_check_unit_stride("dropout_seed", seed));
if (d->dropout == 0) return MK_OK;
p->dropout.seed = (const uint64_t *)seed->data;
p->dropout.threshold = (uint32_t)(d->dropout * 0x1p32);
p->dropout.scale = (float)(1 / (1 - p->dropout.threshold * 0x1p-32));
return MK_OK;]],
  wanted = "d->dropout > 0",
  active = "p->dropout.seed",
  after_softmax = "attention/dropout",
  trial = {
    about = "weights are dropped at random",
    set = "a.dropout = 0.1f, a.dropout_seed = series(t, mk_tensor1(NULL, MK_I32, 4), 1, 1);",
  },
}

--- A logit z becomes softcap * tanh(z / softcap), as in Gemma 2.
---@type Feature
return {
  name = "softcap",
  about = "can cap the logits",
  order = 1,
  reads = "score",
  fields = "float softcap, inverse_softcap;",
  take = [[
MKI_REQUIRE(d->softcap >= 0 && d->softcap <= FLT_MAX, "softcap is %g; it must be finite and not negative",
            (double)d->softcap);
p->softcap = d->softcap;
p->inverse_softcap = d->softcap > 0 ? 1 / d->softcap : 0;
return MK_OK;]],
  wanted = "d->softcap > 0",
  active = "p->softcap > 0",
  score = "ptx_tanh(s * (scale * p->inverse_softcap))",
  scale = "p->softcap",
  derivative = "fminf(fmaxf(fmaf(-y, y, 1), 0), 1)", -- one instruction, which saturates
  may_precede_masks = true,
  trial = { about = "logits are capped", set = "a.softcap = 30;" },
}

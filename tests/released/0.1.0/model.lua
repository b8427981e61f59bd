-- The kernels for one model. `moonkiln list` shows what else an entry can say. To make the bundle:
--   moonkiln generate THIS_FILE -o FOLDER
return {
  arch = "sm_90a",
  kernels = {
    -- The gradients of attention.
    { op = "attention_backward", head_dim = 256, dtype = "bf16", softcap = true },
    -- Decoding, from a contiguous or paged cache. Add kv_dtype = "e4m3" for an 8-bit one.
    { op = "attention_decode", head_dim = 256, dtype = "bf16" },
    -- Prefill. Add paged = { false, true } to attend to a paged cache.
    { op = "attention_forward", head_dim = 256, dtype = "bf16", softcap = true },
  },
}

local forward = "attention_forward"

return {
  arch = "portable",
  patterns = {
    band = {
      tensors = { doc = "i32" },
      scalars = { width = "i32" },
      visible = "doc[b, i] == doc[b, j] && p - j < width",
    },
    sieve = { tensors = { mask = "f32" }, visible = "mask[b, 0, i, j] == 0" }, -- see tests/attention/case.h
  },
  kernels = {
    { op = forward, head_dim = 16, dtype = "bf16", pattern = "band", split = false },
    { op = forward, head_dim = 16, dtype = "bf16", pattern = "sieve", dropout = true, tile_n = 32 },
    { op = forward, head_dim = 32, dtype = "bf16", pattern = "sieve", arch = "sm_90a", split = false },
    { op = forward, head_dim = 32, dtype = "f16", block_mask = true, dropout = true, arch = "sm_90a" },
    { op = forward, head_dim = 16, dtype = "bf16", block_mask = true, softcap = true, arch = "sm_90a", split = false },
    { op = "attention_decode", head_dim = 16, dtype = "bf16" },
  },
}

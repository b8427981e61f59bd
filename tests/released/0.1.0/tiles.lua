-- Tiles that were given beside the tuned ones, or at the limit of the registers.
local op = "attention_forward"
return {
  arch = "sm_90a",
  kernels = {
    { op = op, head_dim = 128, dtype = "bf16", softcap = { false, true } },
    { op = op, head_dim = 128, dtype = "bf16", tile_m = 128 },
    { op = op, head_dim = 128, dtype = "bf16", softcap = true, tile_m = 192 },
    { op = op, head_dim = 16, dtype = "bf16", paged = true, softcap = true, tile_n = 256 },
  },
}

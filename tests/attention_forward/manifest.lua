-- The default bundle's forward kernels, then the tiles and head dims that it lacks.
return {
  arch = { "portable", "sm_90a" },
  kernels = {
    { op = "attention_forward", head_dim = { 64, 128, 256 }, dtype = { "bf16", "f16" } },
    { op = "attention_forward", head_dim = 80, dtype = "bf16" },
    { op = "attention_forward", head_dim = { 128, 256 }, dtype = "bf16", arch = "sm_80" },
  },
}

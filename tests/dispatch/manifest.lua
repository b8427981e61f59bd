-- Uneven on purpose, so that what dispatch picks depends on the device and the call.
return {
  kernels = {
    { op = "attention_forward", head_dim = { 64, 128 }, dtype = "bf16", arch = { "portable", "sm_90a" } },
    { op = "attention_forward", head_dim = 256, dtype = "bf16", arch = "sm_80", tile_m = 128 },
    { op = "attention_forward", head_dim = 128, dtype = "f16", arch = "sm_90a" },
  },
}

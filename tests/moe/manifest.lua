-- The default bundle's layer and router, then each other activation, with f16, transposed weights and other tiles.
local both = { "moe", "moe_backward" }
return {
  arch = { "portable", "sm_90a" },
  kernels = {
    { op = both, dtype = "bf16" },
    { op = "router", arch = "portable" },
    { op = both, dtype = "bf16", activation = "oss_swiglu", transposed = true },
    { op = both, dtype = "bf16", activation = "relu2", tile_m = 128, arch = "sm_90a" },
    { op = both, dtype = "f16", activation = "geglu", tile_m = 64, arch = "portable" },
    { op = both, dtype = "bf16", activation = "clamped_swiglu", tile_m = 64, arch = "sm_90a" },
    { op = both, dtype = "bf16", activation = "capped_swiglu", arch = "portable" },
    { op = "moe", dtype = "f16", activation = "relu2", arch = "portable" },
  },
}

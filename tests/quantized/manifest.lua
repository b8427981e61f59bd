-- Every format in both families. The tall wgmma tiles are slow to compile, so each main loop has one.
return {
  arch = { "portable", "sm_90a" },
  kernels = {
    { op = "moe", dtype = "bf16", format = { "fp8_block", "mxfp4" } }, -- these bring their plain products
    { op = "moe", dtype = "bf16", format = "fp8_block", activation = "relu2", tile_m = 64, arch = "sm_90a" },
    { op = "moe", dtype = "bf16", format = "nvfp4", tile_m = 64, arch = "sm_90a" },
    { op = "moe", dtype = "f16", format = "nvfp4", activation = "oss_swiglu", tile_m = 64, arch = "sm_90a" },
    { op = "grouped_gemm", dtype = "e4m3", format = "fp8_block", tile_m = 256, arch = "sm_90a" }, -- two bands each
    { op = "grouped_gemm", dtype = "bf16", format = { "fp8", "nvfp4", "int4", "int4_g32" }, tile_m = 64 },
    { op = "grouped_gemm", dtype = "f16", format = { "fp8", "mxfp4", "int4" }, tile_m = 64, arch = "portable" },
    { op = "grouped_gemm", dtype = "f16", format = "nvfp4", tile_m = 64, arch = "sm_90a" },
  },
}

-- The default bundle's grouped GEMM kernels, then the tiles, fixed sizes and f32 rows that it lacks.
return {
  arch = { "portable", "sm_90a" },
  kernels = {
    { op = "grouped_gemm", dtype = { "bf16", "f16" }, form = { "forward", "dx", "dw" } },
    { op = "grouped_gemm", dtype = "e4m3", fast_accum = { false, true } },
    { op = "grouped_gemm", dtype = { "bf16", "e4m3" }, tile_m = 64, arch = "sm_90a" },
    { op = "grouped_gemm", dtype = "bf16", form = { "forward", "dx", "dw" }, tile_m = 64, n = 264, k = 200 },
    { op = "grouped_gemm", dtype = "bf16", tile_m = 8 },
    { op = "grouped_gemm", dtype = "f16", tile_m = 8, f32_out = true },
    { op = "grouped_gemm", dtype = "bf16", f32_in = true, f32_out = true },
    { op = "grouped_gemm", dtype = "f16", form = "dw", tile_m = 64, f32_out = true },
    { op = "grouped_gemm", dtype = "e4m3", tile_m = 64, f32_out = true, arch = "sm_90a" },
    { op = "grouped_gemm", dtype = "bf16", form = { "forward", "dx", "dw" }, arch = "sm_100a", family = "tcgen05" },
    { op = "grouped_gemm", dtype = { "f16", "e4m3" }, arch = "sm_100a", family = "tcgen05" },
    { op = "grouped_gemm", dtype = "bf16", tile_m = 64, arch = "sm_100a", family = "tcgen05" },
    { op = "grouped_gemm", dtype = "f16", form = "dw", tile_m = 192, arch = "sm_100a", family = "tcgen05" },
  },
}

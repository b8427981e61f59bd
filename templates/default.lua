-- The default manifest: generated/ is its bundle. Keep it at or under 120 kernels.
return {
  arch = { "portable", "sm_90a" },
  kernels = {
    { op = "attention_forward", head_dim = { 64, 128, 256 }, dtype = { "bf16", "f16" } },
    { op = "attention_forward", head_dim = 128, dtype = "bf16", paged = true },
    { op = "attention_forward", head_dim = 128, dtype = "e4m3", fast_fp8 = { false, true }, arch = "sm_90a" },
    { op = "attention_backward", head_dim = { 64, 128, 256 }, dtype = { "bf16", "f16" } },
    { op = "thd", arch = "portable" },
    { op = "attention_decode", head_dim = { 64, 128, 256, 512, 576 }, dtype = { "bf16", "f16" }, arch = "portable" },
    { op = "attention_decode", head_dim = { 64, 128, 256 }, dtype = "bf16", kv_dtype = "e4m3", arch = "portable" },
    { op = "attention_decode", head_dim = 128, dtype = "f16", kv_dtype = "e4m3", arch = "portable" },
    { op = "attention_decode", head_dim = 576, dtype = "bf16", arch = "sm_90a" },
    { op = "grouped_gemm", dtype = { "bf16", "f16" }, form = { "forward", "dx", "dw" } },
    { op = "grouped_gemm", dtype = "e4m3", fast_accum = { false, true } },
    { op = "grouped_gemm", dtype = { "bf16", "e4m3" }, tile_m = 64, arch = "sm_90a" },
    { op = "grouped_gemm", dtype = "e4m3", format = "fp8_block", arch = "sm_90a" },
    { op = "grouped_gemm", dtype = "e4m3", format = "fp8_block", tile_m = 64, arch = "portable" },
    { op = { "moe", "moe_backward" }, dtype = "bf16" },
    { op = "router", arch = "portable" },
  },
}

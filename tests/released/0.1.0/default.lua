-- What this Moonkiln bundle holds. To change it, edit this file and run, in this folder:
--   moonkiln generate manifest.lua -o .
return {
  kernels = {
    { op = "attention_backward", arch = { "portable", "sm_90a" }, head_dim = { 64, 128, 256 }, dtype = { "bf16", "f16" } },
    { op = "attention_decode", arch = "portable", head_dim = { 64, 128, 256, 512, 576 } },
    { op = "attention_decode", arch = "portable", head_dim = { 64, 128, 256 }, kv_dtype = "e4m3" },
    { op = "attention_decode", arch = "portable", head_dim = { 64, 128, 256, 512, 576 }, dtype = "f16" },
    { op = "attention_decode", arch = "portable", head_dim = 128, dtype = "f16", kv_dtype = "e4m3" },
    { op = "attention_decode", arch = "sm_90a", head_dim = 576 },
    { op = "attention_forward", arch = "portable", head_dim = { 64, 128, 256 }, dtype = { "bf16", "f16" } },
    { op = "attention_forward", arch = { "portable", "sm_90a" }, head_dim = 128, dtype = "bf16", paged = true },
    { op = "attention_forward", arch = "sm_90a", head_dim = { 64, 256 }, dtype = { "bf16", "f16" } },
    { op = "attention_forward", arch = "sm_90a", head_dim = 128, dtype = { "bf16", "e4m3", "f16" } },
    { op = "attention_forward", arch = "sm_90a", head_dim = 128, dtype = "e4m3", fast_fp8 = true },
    { op = "grouped_gemm", arch = { "portable", "sm_90a" }, dtype = { "bf16", "f16" }, form = { "dw", "dx" } },
    { op = "grouped_gemm", arch = { "portable", "sm_90a" }, dtype = { "bf16", "e4m3", "f16" } },
    { op = "grouped_gemm", arch = { "portable", "sm_90a" }, dtype = "e4m3", fast_accum = true },
    { op = "grouped_gemm", arch = "sm_90a", dtype = { "bf16", "e4m3" }, tile_m = 64 },
    { op = "thd", arch = "portable" },
  },
}

-- Far more tcgen05 kernels than CI has time for. To check their machine code:
--   tests/blackwell/test_machine_code tests/blackwell/matrix.lua
local forward, both, dims = "attention_forward", { false, true }, { 64, 128, 256 }
return {
  arch = "sm_100a",
  family = "tcgen05",
  kernels = {
    { op = forward, dtype = "f16", head_dim = { 16, 48, 96, 144, 192, 240 } },
    { op = forward, dtype = "bf16", head_dim = { 192, 256 }, v_head_dim = 128, out_dtype = { "bf16", "f32" } },
    { op = forward, dtype = "bf16", head_dim = dims, paged = true },
    { op = forward, dtype = "bf16", head_dim = dims, softcap = true, alibi = both },
    { op = forward, dtype = "bf16", head_dim = dims, paged = true, softcap = true, alibi = true, mask = true },
    { op = forward, dtype = "e4m3", head_dim = { 32, 64, 192, 256 }, fast_fp8 = both },
    { op = forward, dtype = "e4m3", head_dim = dims, fast_fp8 = both, paged = true, softcap = true, mask = both },
    { op = forward, dtype = "f16", head_dim = 128, tile_m = { 128, 256 }, tile_n = { 32, 96 } },
    { op = forward, dtype = "f16", head_dim = 128, tile_n = 128, mask = true },
    { op = "attention_backward", dtype = "bf16", head_dim = { 64, 128 }, v_head_dim = { 64, 128 }, softcap = both },
    { op = "attention_decode", head_dim = { 16, 64, 96, 144, 192, 256 }, kv_dtype = { "bf16", "e4m3" } },
    { op = "grouped_gemm", dtype = "bf16", form = { "forward", "dx", "dw" }, tile_m = { 64, 128, 192 } },
    { op = "grouped_gemm", dtype = "e4m3", tile_m = { 64, 128, 192 } },
    { op = "grouped_gemm", dtype = "f16", form = { "forward", "dx", "dw" }, n = 264, k = 200 },
  },
}

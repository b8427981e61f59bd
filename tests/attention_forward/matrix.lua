-- Far more forward kernels than CI has time for. To check that all compile without spills:
--   build/moonkiln generate tests/attention_forward/matrix.lua --embed -o build/matrix
local op, dims, both = "attention_forward", { 64, 128, 192, 256, 512 }, { false, true }
return {
  arch = { "portable", "sm_90a" },
  kernels = {
    { op = op, dtype = "f16", head_dim = { 16, 32, 48, 96, 112, 144, 160, 176, 192, 208, 224, 240, 320, 384 } },
    { op = op, dtype = "f16", head_dim = { 96, 128, 192, 256, 512 }, arch = { "sm_80", "sm_89", "sm_100a", "sm_120" } },
    { op = op, dtype = "bf16", head_dim = dims, paged = true },
    { op = op, dtype = "bf16", head_dim = dims, softcap = true },
    { op = op, dtype = "f16", head_dim = dims, q_dtype = "f32", mask = true },
    { op = op, dtype = "bf16", head_dim = dims, paged = true, softcap = true, alibi = true, mask = true },
    { op = op, dtype = "e4m3", head_dim = dims, fast_fp8 = both },
    { op = op, dtype = "e4m3", head_dim = { 128, 256 }, fast_fp8 = both, paged = true, softcap = true, mask = true },
  },
}

-- The default bundle's forward kernels, then the tiles, head dims and features that it lacks.
local op = "attention_forward"

local function blackwell(entry)
  entry.op, entry.arch, entry.family = op, "sm_100a", "tcgen05"
  return entry
end

return {
  arch = { "portable", "sm_90a" },
  patterns = {
    twin = { -- see as_pattern in tests/attention/case.h
      tensors = { slopes = "f32", mask = "f32" },
      scalars = { cap = "f32", top_left = "i32" },
      score = "cap * tanh(s / cap) - slopes[b, h] * abs(p - j) + mask[b, h, i, j]",
      visible = "mask[b, h, i, j] != -inf && i < Lq && j < Lk && p == (top_left ? i : i + Lk - Lq)",
    },
  },
  kernels = {
    { op = op, head_dim = { 64, 128, 256 }, dtype = "bf16" },
    { op = op, head_dim = 128, dtype = "f16" },
    { op = op, head_dim = { 64, 256 }, dtype = "f16", split = false },
    { op = op, head_dim = { 80, 512 }, dtype = "bf16", split = false },
    { op = op, head_dim = 96, dtype = "bf16", arch = "sm_90a", tile_m = 128 },
    { op = op, head_dim = 32, dtype = "bf16", pattern = "twin", arch = "sm_90a" },
    { op = op, head_dim = 32, dtype = "bf16", pattern = "twin", arch = "portable", paged = true, split = false },
    blackwell({ head_dim = 64, dtype = "bf16", pattern = "twin", tile_n = 32 }),
    { op = op, head_dim = 512, dtype = "bf16", arch = "sm_80" },
    { op = op, head_dim = 576, dtype = "bf16" },
    { op = op, head_dim = 576, dtype = "f16", arch = "sm_90a" },
    { op = op, head_dim = 192, v_head_dim = 128, dtype = "bf16", split = false },
    { op = op, head_dim = 128, dtype = "bf16", paged = true },
    { op = op, head_dim = 64, dtype = "f16", q_dtype = "f32", softcap = true, alibi = true, mask = true },
    { op = op, head_dim = 48, dtype = "f16", mask = true, arch = "portable" },
    { op = op, head_dim = 128, dtype = "bf16", softcap = true, arch = "sm_90a", split = false },
    { op = op, head_dim = 64, dtype = "bf16", alibi = true, arch = "sm_90a", split = false },
    { op = op, head_dim = 128, dtype = "e4m3", split = false },
    { op = op, head_dim = 128, dtype = "e4m3", fast_fp8 = true, arch = "sm_90a" },
    { op = op, head_dim = 128, dtype = "e4m3", q_dtype = "bf16" },
    { op = op, head_dim = 64, dtype = "e4m3", out_dtype = "f16", paged = true, mask = true, arch = "sm_90a" },
    blackwell({ head_dim = { 64, 128 }, dtype = { "bf16", "f16" } }),
    blackwell({ head_dim = 64, dtype = "e4m3" }),
    blackwell({ head_dim = 128, dtype = "e4m3", fast_fp8 = { false, true } }),
    blackwell({ head_dim = 256, dtype = "bf16", paged = true }),
    blackwell({ head_dim = 80, dtype = "f16", out_dtype = "f32", softcap = true, alibi = true, mask = true }),
  },
}

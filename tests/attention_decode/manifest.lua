-- The default bundle's decode kernels, then the shapes that it lacks.
local function blackwell(entry)
  entry.op, entry.arch, entry.family = "attention_decode", "sm_100a", "tcgen05"
  return entry
end

return {
  arch = "portable",
  kernels = {
    { op = "attention_decode", head_dim = { 64, 128, 256, 512, 576 }, dtype = { "bf16", "f16" } },
    { op = "attention_decode", head_dim = { 64, 128, 256 }, dtype = "bf16", kv_dtype = "e4m3" },
    { op = "attention_decode", head_dim = 128, dtype = "f16", kv_dtype = "e4m3" },
    { op = "attention_decode", head_dim = 576, dtype = "bf16", kv_dtype = { "bf16", "e4m3" }, arch = "sm_90a" },
    { op = "attention_decode", head_dim = 80, dtype = "f16", arch = "sm_80" },
    blackwell({ head_dim = { 64, 128 }, dtype = "bf16" }),
    blackwell({ head_dim = 80, dtype = "f16" }),
    blackwell({ head_dim = 128, dtype = "bf16", kv_dtype = "e4m3" }),
    blackwell({ head_dim = 256, dtype = "f16", kv_dtype = "e4m3" }),
  },
}

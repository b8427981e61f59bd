--- The keys of DeepSeek's indexer, as DeepGEMM reads them.
---@type CacheFormat
return {
  name = "fp8_page",
  codes = "e4m3",
  scales = "f32",
  scales_lie = "after_page",
  alignment = 4,
  scale = "ptx_divide(fmaxf(fabsf(peak), 1e-4f), 448)",
  code = "ptx_divide(x, scale)",
}

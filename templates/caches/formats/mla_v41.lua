--- The fp8 cache of DeepSeek V4.1, as vLLM describes it.
---@type CacheFormat
return {
  name = "mla_v41",
  codes = "e4m3",
  scales = "e8m0",
  scales_lie = "after_row",
  group = 32,
  columns = 512,
  alignment = 16,
  scale = "power_of_two_from(fmaxf(ptx_divide(fabsf(peak), 448), 1e-4f))",
  code = "ptx_divide(x, scale)",
}

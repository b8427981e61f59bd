--- FlashMLA's fp8 cache for DeepSeek V4.
---@type CacheFormat
return {
  name = "mla_v4",
  codes = "e4m3",
  scales = "e8m0",
  scales_lie = "after_page",
  group = 64,
  columns = 512,
  rotary = 64,
  alignment = 16,
  scale = "power_of_two_from(fmaxf(ptx_divide(fabsf(peak), 448), 1e-4f))",
  code = "ptx_divide(x, scale)",
}

--- FlashMLA's fp8 cache for DeepSeek V3.2.
---@type CacheFormat
return {
  name = "mla_v32",
  codes = "e4m3",
  scales = "f32",
  scales_lie = "after_row",
  group = 128,
  columns = 576,
  rotary = 64,
  alignment = 16,
  scale = "power_of_two_from(fmaxf(ptx_divide(fabsf(peak), 448), 1e-4f))",
  code = "ptx_divide(x, scale)",
}

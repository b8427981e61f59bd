--- ggml's q8_0.
---@type CacheFormat
return {
  name = "q8_0",
  codes = "int8",
  scales = "f16",
  scales_lie = "before_group",
  group = 32,
  alignment = 2,
  scale = "ptx_divide(fabsf(peak), 127)",
  code = "roundf(x * (scale != 0 ? ptx_divide(1, scale) : 0))",
}

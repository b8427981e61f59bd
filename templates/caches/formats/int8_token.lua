--- vLLM's int8_per_token_head.
---@type CacheFormat
return {
  name = "int8_token",
  codes = "int8",
  scales = "f32",
  scales_lie = "after_row",
  alignment = 4,
  scale = "fmaxf(ptx_divide(fabsf(peak), 127), 1e-6f)",
  code = "roundf(ptx_divide(x, scale))",
}

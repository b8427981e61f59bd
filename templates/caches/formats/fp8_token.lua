--- vLLM's fp8_per_token_head.
---@type CacheFormat
return {
  name = "fp8_token",
  codes = "e4m3",
  scales = "f32",
  scales_lie = "after_row",
  alignment = 4,
  scale = "fmaxf(ptx_divide(fabsf(peak), 448), 1e-6f)",
  code = "ptx_divide(x, scale)",
}

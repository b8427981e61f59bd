--- ggml's q4_0. The fmaf keeps the product's rounding apart from the sum's.
---@type CacheFormat
return {
  name = "q4_0",
  codes = "int4",
  scales = "f16",
  scales_lie = "before_group",
  group = 32,
  alignment = 2,
  scale = "peak * -0.125f",
  code = "fminf(fmaf(x, scale != 0 ? ptx_divide(1, scale) : 0, 0) + 8.5f, 15)",
}

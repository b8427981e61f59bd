return {
  arch = "portable",
  patterns = {
    band = {
      tensors = { doc = "i32" },
      scalars = { width = "i32" },
      visible = "doc[b, i] == doc[b, j] && p - j < width",
    },
  },
  kernels = {
    { op = "attention_forward", head_dim = 16, dtype = "bf16", pattern = "band", split = false },
    { op = "attention_decode", head_dim = 16, dtype = "bf16" },
  },
}

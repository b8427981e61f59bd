return {
  arch = { "portable", "sm_90a" },
  kernels = {
    { op = "attention_forward", head_dim = 64, dtype = "bf16", out_dtype = "f32", fold = true, split = false },
    { op = "attention_backward", head_dim = 64, dtype = "bf16" },
    {
      op = "attention_forward",
      head_dim = 64,
      dtype = "f16",
      out_dtype = "f32",
      fold = true,
      split = false,
      arch = "portable",
    },
    { op = "attention_backward", head_dim = 64, dtype = "f16", arch = "portable" },
    { op = "thd", arch = "portable" },
  },
}

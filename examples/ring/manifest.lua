return {
  arch = { "portable", "sm_90a" },
  kernels = {
    { op = "attention_forward", head_dim = 128, dtype = "bf16", out_dtype = "f32", fold = true, split = false },
    { op = "attention_backward", head_dim = 128, dtype = "bf16" },
    { op = "thd", arch = "portable" },
  },
}

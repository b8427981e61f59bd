return {
  arch = "sm_90a",
  kernels = {
    { op = "attention_forward", head_dim = 128, dtype = "bf16" },
  },
}

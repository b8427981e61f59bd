-- The kernels that training.c needs.
return {
  arch = { "portable", "sm_90a" },
  kernels = {
    { op = "attention_forward", head_dim = 32, dtype = "bf16" },
    { op = "attention_backward", head_dim = 32, dtype = "bf16" },
  },
}

-- One real kernel of each family, to plant faults in.
return {
  arch = { "portable", "sm_90a" },
  kernels = {
    { op = "attention_forward", head_dim = 128, dtype = "bf16" },
    { op = "attention_forward", head_dim = 128, dtype = "bf16", arch = "sm_100a", family = "tcgen05" },
  },
}

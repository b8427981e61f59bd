-- One real kernel of each operation and family, to plant faults in.
return {
  arch = { "portable", "sm_90a" },
  kernels = {
    { op = "attention_forward", head_dim = 64, dtype = "bf16", tile_m = 128 },
    { op = "attention_forward", head_dim = 128, dtype = "bf16", arch = "sm_100a", family = "tcgen05" },
    { op = "attention_backward", head_dim = 128, dtype = "bf16" },
    { op = "attention_decode", head_dim = 128, dtype = "bf16", arch = "portable" },
    { op = "grouped_gemm", dtype = "bf16", arch = "portable" },
    { op = "grouped_gemm", dtype = "bf16", tile_m = 64, arch = "sm_90a" },
  },
}

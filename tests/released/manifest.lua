-- Today's implementation, for a program that was compiled against the released header.
return {
  arch = "sm_90a",
  kernels = {
    { op = { "attention_forward", "attention_backward" }, head_dim = 64, dtype = "bf16" },
    { op = "attention_decode", head_dim = 64, dtype = "bf16", arch = "portable" },
    { op = "grouped_gemm", dtype = "bf16", tile_m = 64 },
  },
}

-- Some of every operation. Other suites check these kernels' results, and share their object files.
return {
  arch = { "portable", "sm_90a" },
  kernels = {
    { op = "attention_forward", head_dim = 64, dtype = "bf16" },
    { op = "attention_forward", head_dim = 128, dtype = "bf16", paged = true },
    {
      op = "attention_forward",
      head_dim = 64,
      dtype = "f16",
      q_dtype = "f32",
      softcap = true,
      alibi = true,
      mask = true,
    },
    { op = "attention_backward", head_dim = 64, dtype = "bf16" },
    { op = "attention_decode", head_dim = { 64, 128 }, dtype = "bf16", arch = "portable" },
    { op = "attention_decode", head_dim = 576, dtype = "bf16", arch = "sm_90a" },
    { op = "grouped_gemm", dtype = "bf16", form = { "forward", "dx", "dw" } },
    { op = { "moe", "moe_backward" }, dtype = "bf16" },
    { op = "router", arch = "portable" },
    { op = "indexer", dtype = "e4m3" },
    { op = "thd", arch = "portable" },
  },
}

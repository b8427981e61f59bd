-- Just the kernels that forward.c calls, for any GPU and any bf16 model with heads of 64, such as SmolLM2.
-- The Makefile has no need of this file: --model chooses them, and a few spare ones, from config.json.
return {
  arch = "portable",
  kernels = {
    { op = "glue", dtype = "bf16" },
    { op = "grouped_gemm", dtype = "bf16" },
    { op = "grouped_gemm", dtype = "bf16", tile_m = 8 },
    { op = "cache_append" },
    { op = "attention_forward", head_dim = 64, dtype = "bf16", paged = true },
    { op = "attention_decode", head_dim = 64, dtype = "bf16" },
    { op = "router" },
    { op = "moe", dtype = "bf16" },
  },
}

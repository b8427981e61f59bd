-- Both families with 8 and with 16 bits, and every count of heads.
return {
  arch = { "portable", "sm_90a" },
  kernels = {
    { op = "indexer", dtype = "e4m3" },
    { op = "indexer", dtype = "bf16", heads = 32, arch = "sm_90a" },
    { op = "indexer", dtype = "f16", heads = 16, arch = "portable" },
  },
}

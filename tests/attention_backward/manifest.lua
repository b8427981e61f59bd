-- The default bundle's backward kernels, then the features, head dims and tiles that it lacks.
return {
  arch = { "portable", "sm_90a" },
  kernels = {
    { op = "attention_backward", head_dim = { 64, 128, 256 }, dtype = { "bf16", "f16" } },
    { op = "attention_backward", head_dim = 128, dtype = "f16", softcap = true },
    { op = "attention_backward", head_dim = 256, dtype = "f16", softcap = true, arch = "sm_90a" },
    { op = "attention_backward", head_dim = 64, dtype = "bf16", alibi = true, arch = "sm_90a" },
    { op = "attention_backward", head_dim = 128, dtype = "bf16", mask = true, arch = "sm_90a" },
    { op = "attention_backward", head_dim = 256, dtype = "bf16", alibi = true, mask = true, arch = "sm_90a" },
    { op = "attention_backward", head_dim = 64, dtype = "f16", softcap = true, alibi = true, mask = true },
    { op = "attention_backward", head_dim = 64, dtype = "f16", tile_n = 64, arch = "sm_90a" },
    { op = "attention_backward", head_dim = 80, dtype = "bf16" },
    { op = "attention_backward", head_dim = 192, v_head_dim = 128, dtype = "bf16" },
    { op = "attention_backward", head_dim = 128, dtype = "bf16", arch = "sm_80" },
    { op = "attention_backward", head_dim = { 64, 128 }, dtype = "bf16", arch = "sm_100a", family = "tcgen05" },
    { op = "attention_backward", head_dim = 128, dtype = "f16", softcap = true, arch = "sm_100a", family = "tcgen05" },
    {
      op = "attention_backward",
      head_dim = 64,
      dtype = "bf16",
      alibi = true,
      mask = true,
      arch = "sm_100a",
      family = "tcgen05",
    },
    { op = "attention_backward", head_dim = 128, v_head_dim = 64, dtype = "f16", arch = "sm_100a", family = "tcgen05" },
  },
}

-- Every format is read by some kernel, and every way of loading one is taken.
return {
  arch = "portable",
  kernels = {
    { op = "attention_decode", head_dim = 128, k_format = "int8_token", v_format = "int8_token", arch = "sm_90a" },
    { op = "attention_decode", head_dim = 128, dtype = "f16", k_format = "q8_0", v_format = "q4_0" },
    { op = "attention_decode", head_dim = 64, k_format = "q4_0", v_format = "q8_0", arch = "sm_90a" },
    { op = "attention_decode", head_dim = 64, k_format = "fp8_token", v_format = "plain" },
    { op = "attention_decode", head_dim = 512, k_format = "mla_v4" },
    {
      op = "attention_forward",
      head_dim = 128,
      dtype = "bf16",
      k_format = "q4_0",
      v_format = "fp8_page",
      arch = "sm_90a",
    },
    {
      op = "attention_forward",
      head_dim = 96,
      dtype = "f16",
      k_format = "plain",
      v_format = "q8_0",
      tile_n = 64,
      arch = "sm_90a",
    },
    {
      op = "attention_forward",
      head_dim = 64,
      dtype = "f16",
      q_dtype = "f32",
      k_format = "q8_0",
      v_format = "int8_token",
      split = false,
    },
    { op = "attention_forward", head_dim = 576, dtype = "bf16", k_format = "mla_v32", arch = "sm_90a" },
    { op = "attention_forward", head_dim = 512, dtype = "bf16", k_format = "mla_v41", paged = true },
  },
}

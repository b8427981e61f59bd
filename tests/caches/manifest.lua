-- Every format is read by some kernel, and every way of loading one is taken.
return {
  arch = "portable",
  kernels = {
    { op = "attention_decode", head_dim = 128, k_format = "int8_token", v_format = "int8_token", arch = "sm_90a" },
    { op = "attention_decode", head_dim = 128, dtype = "f16", k_format = "q8_0", v_format = "q4_0" },
    { op = "attention_decode", head_dim = 64, k_format = "fp8_token", v_format = "plain" },
    { op = "attention_decode", head_dim = 512, k_format = "mla_v4" },
  },
}

-- Each template's choices at least once.
local BOTH = { "sparse_attention", "sparse_attention_backward" }
return {
  kernels = {
    { op = "sparse_attention", head_dim = 576, k_format = { "plain", "mla_v32" }, arch = "sm_90a" },
    { op = "sparse_attention", head_dim = 512, k_format = "mla_v4", arch = "sm_90a" },
    { op = "sparse_attention", head_dim = 512, k_format = "mla_v41", arch = "portable" },
    { op = "sparse_attention_backward", head_dim = 576, arch = "sm_90a" },
    { op = BOTH, head_dim = 72, v_head_dim = 136, dtype = "f16", arch = "portable" },
  },
}

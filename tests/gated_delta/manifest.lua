-- Every form with the usual sizes, and each template's other choices at least once.
local CHUNKED = { "forward", "backward" }
return {
  arch = { "portable", "sm_90a" },
  kernels = {
    { op = "gated_delta", form = { "forward", "backward", "decode", "conv" } },
    { op = "gated_delta", form = CHUNKED, gate = "channel", arch = "sm_90a" },
    { op = "gated_delta", form = CHUNKED, gate = "channel", head_dim = 64, dtype = "f16", arch = "portable" },
    { op = "gated_delta", form = CHUNKED, head_dim = 64, dtype = "f16", arch = "sm_90a" },
    { op = "gated_delta", form = CHUNKED, gate = "channel", arch = "portable" },
    { op = "gated_delta", form = { "decode", "conv" }, gate = "channel", head_dim = 64, dtype = "f16" },
  },
}

-- These tests launch nothing; the support code only needs a bundle's header.
return { kernels = { { op = "attention_forward", head_dim = 64, dtype = "bf16", arch = "portable" } } }

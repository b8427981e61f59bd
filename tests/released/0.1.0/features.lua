-- Every key of an entry that the default manifest leaves out, and other spellings of values.
local kernels = {
  { op = "attention_forward", head_dim = "64", dtype = "half", q_dtype = "fp32", softcap = true, alibi = true, mask = true },
  { op = "attention_forward", head_dim = 192, v_head_dim = 128, dtype = "bfloat16", family = "mma.sync", arch = "sm89" },
  { op = "attention_forward", head_dim = 128, dtype = "bf16", tile_m = 128, tile_n = 160 },
  { op = "attention_forward", head_dim = 64, dtype = "fp8", out_dtype = "f16" },
  { op = "attention_backward", head_dim = 128, dtype = "f16", softcap = true },
  { op = "grouped_gemm", dtype = "bf16", n = 264, k = 200 },
}
for _, op in ipairs({ "attention_forward", "attention_backward", "attention_decode" }) do
  kernels[#kernels + 1] = { op = op, head_dim = 128, dtype = "bf16", arch = "sm_100a", family = "tcgen05" }
end
return { arch = "9.0a", kernels = kernels }

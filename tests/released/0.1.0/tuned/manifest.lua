-- What this Moonkiln bundle holds. To change it, edit this file and run, in this folder:
--   moonkiln generate manifest.lua -o .
return {
  prefix = "llm_",
  tuning = "tuning.json",
  kernels = {
    { op = "attention_forward", arch = { "portable", "sm_90a" }, head_dim = 128, dtype = "bf16" },
  },
}

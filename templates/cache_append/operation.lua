--- cache_append: one short kernel, which takes dtypes, head dims and options at run time.
local layout = require("templates.shared.layout")
local portable = require("templates.shared.portable")

local THREADS = 128
local RUNS = 4 -- MK_APPEND_RUNS

---@param variant Variant
---@return table[]
local function kernels(variant)
  local memory = layout.new()
  memory:region("exchange", RUNS * 8 * 4 * THREADS)
  return {
    portable.kernel({
      name = variant.quantized and "cache_append_quantized" or "cache_append_plain",
      template = "cache_append/kernel",
      params = "mk_cache_append_params",
      threads = THREADS,
      blocks_per_sm = 6,
      memory = memory,
      quantized = variant.quantized,
      traits = { quantized = variant.quantized },
    }),
  }
end

return {
  summary = "storing new keys and values in a cache, with the norm and the rotary embedding of q and k",
  families = { "mma" },
  parameters = {
    { name = "quantized", kind = "boolean", default = false, about = "it also writes every k_format and v_format" },
  },
  kernels = kernels,
}

--- rms_norm: what a manifest may ask for, and the kernel for each choice.
local layout = require("templates.shared.layout")
local naming = require("templates.shared.naming")

---@param variant Variant
---@return table[]
local function kernels(variant)
  local memory = layout.new()
  memory:region("warp_sums", 4, variant.threads // 32)
  local kernel = {
    name = naming.kernel(variant, "rms_norm", "w" .. variant.width, "t" .. variant.threads),
    template = "rms_norm/kernel",
    params = "mk_rms_norm_params",
    threads = variant.threads,
    blocks_per_sm = 1,
    memory = memory,
    shared_bytes = memory.size,
    width = variant.width,
    traits = { width = variant.width },
  }
  return { kernel }
end

return {
  summary = "scales each bf16 row to a root mean square of 1, then by a weight",
  families = { "mma" }, -- runs on every GPU
  parameters = {
    { name = "width", kind = "integer", min = 8, multiple_of = 8, about = "elements in a row" },
    { name = "threads", kind = "integer", values = { 32, 64, 128, 256 }, default = 128, about = "for each row" },
  },
  kernels = kernels,
}

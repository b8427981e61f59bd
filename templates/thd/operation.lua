--- thd: four kernels that are bound by memory, and so take dtypes and shapes at run time.
local hopper_code = require("templates.shared.hopper_code")
local layout = require("templates.shared.layout")
local naming = require("templates.shared.naming")

local THREADS = 256

---@class ThdKernel
---@field work string
---@field items integer that a thread does, in a block with a full load
---@field blocks_per_sm integer
---@field record_bytes integer? of shared memory for each segment

---@type ThdKernel[]
local KERNELS = {
  { work = "copy", items = 8, blocks_per_sm = 6, record_bytes = 16 },
  { work = "blend", items = 8, blocks_per_sm = 4, record_bytes = 32 },
  { work = "lse", items = 8, blocks_per_sm = 6 },
  { work = "index", items = 64, blocks_per_sm = 8 },
}

---@param variant Variant
---@return table[]
local function kernels(variant)
  local list = {}
  for index, kernel in ipairs(KERNELS) do
    local memory = layout.new()
    if kernel.record_bytes then
      memory:region("records", kernel.record_bytes, THREADS)
    end
    list[index] = {
      name = naming.kernel(variant, "thd", kernel.work),
      template = "thd/" .. kernel.work,
      params = ("mk_thd_%s_params"):format(kernel.work),
      extra_gencode = variant.arch.name == "portable" and hopper_code or nil,
      threads = THREADS,
      blocks_per_sm = kernel.blocks_per_sm,
      memory = memory,
      shared_bytes = memory.size,
      traits = { work = { name = kernel.work, enum = "MKI_THD_" .. kernel.work:upper() }, items = kernel.items },
    }
  end
  return list
end

return {
  summary = "moving and merging packed sequences in any dtype, for context parallelism and ring attention",
  families = { "mma" },
  parameters = {},
  kernels = kernels,
}

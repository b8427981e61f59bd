--- glue: the short kernels between a transformer's products.
local layout = require("templates.shared.layout")
local portable = require("templates.shared.portable")
local tables = require("gen.tables")

local KERNELS = {
  { role = "gather", threads = 256 },
  { role = "add_and_norm", threads = 512 },
  { role = "swiglu", threads = 128 }, -- MK_SWIGLU_BLOCK / 8
  { role = "argmax", threads = 1024 },
}

---@param variant Variant
---@return table[]
local function kernels(variant)
  return tables.map(KERNELS, function(each)
    local memory = layout.new()
    memory:region("warp_results", 4, each.threads // 32)
    return portable.kernel({
      name = ("%s_%s"):format(each.role, variant.dtype.name),
      role = each.role,
      template = "glue/" .. each.role,
      params = "mk_glue_params",
      threads = each.threads,
      blocks_per_sm = 1,
      memory = memory,
      dtype = variant.dtype,
      traits = { dtype = variant.dtype },
    })
  end)
end

return {
  summary = "embedding, residual and norm, SwiGLU and argmax",
  families = { "mma" },
  parameters = {
    { name = "dtype", kind = "dtype", values = { "bf16", "f16" }, about = "of the matrices" },
  },
  kernels = kernels,
}

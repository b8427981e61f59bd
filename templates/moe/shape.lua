--- Shapes of moe and moe_backward, for `moonkiln explain` and `moonkiln tune`.
local formats = require("templates.grouped_gemm.formats")
local layer = require("templates.moe.layer")

---@param s table<string, any>
---@return ShapeKey
local function key(s)
  return {
    call_type = "mki_moe_pass",
    equal = { ["call->moe.width"] = s.width, ["call->moe.units"] = s.units }, -- a kernel's name says the rest
    near = { ["call->moe.groups"] = s.experts, ["call->moe.rows"] = s.tokens * s.top },
  }
end

return {
  parameters = {
    { name = "tokens", kind = "integer", min = 1, about = "T" },
    { name = "top", kind = "integer", min = 1, about = "C, the experts that a token chooses" },
    { name = "experts", kind = "integer", min = 1, about = "G" },
    { name = "width", kind = "integer", min = 8, multiple_of = 8, about = "D" },
    { name = "units", kind = "integer", min = 8, multiple_of = 8, about = "I" },
    { name = "dtype", kind = "dtype", values = { "bf16", "f16" }, default = "bf16", about = "of x and the weights" },
    layer.ACTIVATION,
    layer.TRANSPOSED,
    formats.PARAMETER,
  },
  tunable = { "tile_m" },
  key = key,
}

--- Shapes of grouped_gemm, for `moonkiln explain` and `moonkiln tune`.
local formats = require("templates.grouped_gemm.formats")

---@param s table<string, any>
---@return ShapeKey
local function key(s)
  return {
    call_type = "mki_gemm",
    equal = {
      ["call->desc.w.dtype"] = s.dtype.enum,
      ["call->desc.form"] = "MK_GEMM_" .. s.form:upper(),
      ["call->desc.fast_accum"] = s.fast_accum,
      ["call->desc.format"] = s.format and formats.find(s.format).enum,
      ["call->n"] = s.n,
      ["call->k"] = s.k,
    },
    near = { ["call->problem.group_count"] = s.groups, ["call->m"] = s.groups * s.rows },
  }
end

return {
  parameters = {
    { name = "groups", kind = "integer", min = 1, about = "G" },
    { name = "rows", kind = "integer", min = 1, about = "in each group" },
    { name = "n", kind = "integer", min = 1, about = "columns of y" },
    { name = "k", kind = "integer", min = 1, about = "columns of x" },
    {
      name = "dtype",
      kind = "dtype",
      values = { "bf16", "f16", "e4m3" },
      default = "bf16",
      about = "of x and plain w",
    },
    { name = "form", kind = "choice", values = { "forward", "dx", "dw" }, default = "forward", about = "the product" },
    { name = "fast_accum", kind = "boolean", default = false, about = "e4m3 sums may stay in the tensor cores" },
    formats.PARAMETER,
  },
  tunable = { "tile_m" },
  key = key,
}

--- Kernel names, which spell out what tells one kernel from another.
local naming = {}

--- Joins the parts that are not false, then the family and the arch.
---@param variant Variant
---@param ... string|false|nil
---@return string
function naming.kernel(variant, ...)
  local parts = {}
  for index = 1, select("#", ...) do
    parts[#parts + 1] = select(index, ...) or nil
  end
  return ("%s_%s_%s"):format(table.concat(parts, "_"), variant.family, (variant.arch.name:gsub("_", "")))
end

return naming

--- The tiles of a grouped GEMM's two operands, which keep in shared memory the orientation that they have in global.
local formats = require("templates.grouped_gemm.formats")

local operands = {}

---@param k table the kernel
---@param memory Layout
---@param stages integer
---@return Tile x
---@return Tile|Region w
function operands.lay_out(k, memory, stages)
  ---@param name string
  ---@param extent integer
  ---@return Tile
  local function tile(name, extent)
    if k.form[name .. "_transposed"] then
      return memory:tile(name, k.tile_k, extent, k.dtype, stages)
    end
    return memory:tile(name, extent, k.tile_k, k.dtype, stages)
  end
  return tile("x", k.tile_m), formats.is_packed(k) and formats.packed_tile(k, memory, stages) or tile("w", k.tile_n)
end

return operands

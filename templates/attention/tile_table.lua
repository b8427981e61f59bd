--- The helper kernel that fills the table behind schedule.cu.in.
local layout = require("templates.shared.layout")
local naming = require("templates.shared.naming")

---@param variant Variant
---@return table kernel
return function(variant)
  local memory = layout.new()
  memory:region("class_slots", 4, 32)
  return {
    name = naming.kernel(variant, "tile_table"),
    role = "tile_table",
    template = "attention/tile_table",
    params = "mk_tile_table_params",
    threads = 128,
    blocks_per_sm = 1,
    memory = memory,
    shared_bytes = memory.size,
  }
end

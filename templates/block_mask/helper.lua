--- The kernel that maps the tiles which a call shows. Every kernel that walks such a map brings it along.
local layout = require("templates.shared.layout")
local naming = require("templates.shared.naming")
local pattern = require("templates.attention.patterns.pattern")

local MOST_ORDERED_LINES = 2048 -- as in include/attention/tile_map_params.h

---@param variant Variant
---@return table kernel
return function(variant)
  local of, memory = variant.pattern, layout.new()
  local visible = of and of.visible and pattern.visible_feature(of) or false
  memory:region("counts", 4, MOST_ORDERED_LINES)
  return {
    name = naming.kernel(variant, of and "pattern_tiles" or "mask_tiles", of and of.name),
    role = "block_mask",
    template = "block_mask/kernel",
    params = "mk_block_mask_params",
    threads = 384, -- with more, the scan would be short of registers
    blocks_per_sm = 1,
    memory = memory,
    shared_bytes = memory.size,
    visible = visible,
    traits = {
      pattern = of and pattern.trait(of),
      has_visible = visible and true,
      by_batch = visible and of.reads.visible.b,
      by_head = visible and of.reads.visible.h,
    },
  }
end

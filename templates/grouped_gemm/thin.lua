--- The kernels for a row or a few, whose time is that of reading w. See thin_loop.cu.in.
local layout = require("templates.shared.layout")
local portable = require("templates.shared.portable")

local thin = { TILE_M = 8, TILE_N = 16 } -- the two sides of one mma.sync

local RESIDENT_THREADS = 768 -- on an SM, which leaves each the registers for all its loads

---@param k table the kernel, which gains its threads and memory, and serves every GPU
---@param warps integer
---@param declare_more? fun(memory: Layout)
---@return table k
function thin.configure(k, warps, declare_more)
  k.tile_n, k.row_step, k.stages = thin.TILE_N, thin.TILE_M, 1
  k.threads = 32 * warps
  k.blocks_per_sm = RESIDENT_THREADS // k.threads
  k.speed = 110 -- so that one tile beats a taller kernel's, and two do not on Hopper
  k.memory = layout.new()
  k.memory:region("shares", 4 * thin.TILE_M * thin.TILE_N, warps)
  if declare_more then
    declare_more(k.memory)
  end
  return portable.kernel(k)
end

return thin

--- Tiles and shared memory of the mma.sync forward kernel.
local fault = require("gen.fault")
local layout = require("templates.shared.layout")

local mma = {}

local ACCUMULATOR_LIMIT = 200 -- of 255 registers; addresses and operands need the rest

---@param shape table
---@param arch Arch
---@return ForwardTile[]
function mma.tiles(shape, arch)
  if shape.qk_dim <= 64 then
    return { { m = 128, n = 128, speed = 320 } }
  elseif shape.qk_dim <= 128 then
    return { { m = 128, n = 64, speed = 370 } }
  elseif arch.shared_limit >= 128 * 1024 then
    return { { m = 128, n = 64, speed = 340 } }
  end
  return { { m = 64, n = 64, speed = 320 } }
end

---@param k table the kernel, which gains its threads and memory
function mma.configure(k)
  local per_fragment = (k.tile_n + k.v_dim) // 2
  if per_fragment > ACCUMULATOR_LIMIT then
    local most = (2 * ACCUMULATOR_LIMIT - k.v_dim) // 16 * 16
    fault.raise("tile_n = %d is over the register budget at this head dim; legal values: 16 to %d", k.tile_n, most)
  end
  -- Two fragments for each warp halve the reads of K and V, where registers allow.
  k.fragments = k.tile_m >= 128 and 2 * per_fragment <= ACCUMULATOR_LIMIT and 2 or 1
  k.threads = k.tile_m // (16 * k.fragments) * 32
  if k.threads > 256 then
    fault.raise("tile_m = %d is over the register budget at this head dim; legal values: 64, 128", k.tile_m)
  end
  k.blocks_per_sm = 256 // k.threads
  k.memory = layout.new()
  k.q = k.memory:tile("q", k.tile_m, k.qk_dim, k.dtype)
  k.k = k.memory:tile("k", k.tile_n, k.qk_dim, k.dtype)
  k.v = k.memory:tile("v", k.tile_n, k.v_dim, k.dtype)
end

return mma

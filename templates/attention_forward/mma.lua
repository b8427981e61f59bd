--- Tiles and shared memory of the mma.sync forward kernel.
local dtype = require("gen.dtype")
local fault = require("gen.fault")
local features = require("templates.attention.features")
local layout = require("templates.shared.layout")

local mma = {}

local ACCUMULATOR_LIMIT = 192 -- of 255 registers; addresses and operands need the rest

---@param shape ForwardShape
---@return boolean
local function is_plain(shape)
  return not (
    features.read(shape.features, "place")
    or shape.skips_tiles
    or shape.after_softmax
    or shape.is_quantized
    or shape.paged
    or shape.split
    or shape.dtype.name == "e4m3"
  )
end

---@param shape ForwardShape
---@param arch Arch
---@return ForwardTile[]
function mma.tiles(shape, arch)
  local dim, roomy = math.max(shape.qk_dim, shape.v_dim), arch.shared_limit > 128 * 1024
  local speed = 450 * dim // (dim + 20) -- the softmax costs about as much as 20 more columns
  if dim > 256 then
    return { { m = 64, n = roomy and 32 or 16, speed = speed // 2 } }
  elseif dim > 128 then
    return { { m = 64, n = is_plain(shape) and 64 or 32, speed = speed * 8 // 10 } }
  elseif not is_plain(shape) then
    return { { m = 64, n = 64, speed = speed * 3 // 4 } }
  end
  return { { m = 128, n = dim <= 64 and not shape.has_features and 128 or 64, speed = speed } }
end

---@param k ForwardKernel gains its threads and memory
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
  k.prob_dtype = k.qk_dtype.bytes == 1 and dtype.find("f16") or k.qk_dtype -- e4m3 is widened as it is loaded
  k.memory = layout.new()
  k.q = k.memory:tile("q", k.tile_m, k.qk_dim, k.prob_dtype)
  k.k = k.memory:tile("k", k.tile_n, k.qk_dim, k.prob_dtype)
  k.v = k.memory:tile("v", k.tile_n, k.v_dim, k.prob_dtype)
  k.work = k.memory:region("work", 80)
end

return mma

--- Registers and shared memory of the wgmma kernel for multi-head latent attention. See docs/kernels/mla.md.
local fault = require("gen.fault")
local layout = require("templates.shared.layout")

local mla = {}

mla.LATENT, mla.ROPE = 512, 64 -- columns of a cached row

local ROWS, KEYS, HALF = 64, 64, mla.LATENT // 2
local WARPS = 4 -- of a warpgroup

---@param variant Variant
---@return ForwardTile
function mla.tile(variant)
  return { m = variant.tile_m or ROWS, n = variant.tile_n or KEYS, speed = 700 }
end

--- What the dense and the sparse kernel have in common.
---@param k table with a dtype; gains its threads, registers and memory
---@param writers integer the arrivals that fill a stage
function mla.lay_out(k, writers)
  k.threads, k.blocks_per_sm = 512, 1
  k.producer_registers, k.score_registers, k.output_registers = 40, 152, 160

  local memory = layout.new()
  k.q_high = memory:tile("q_high", ROWS, HALF, k.dtype)
  k.q_rope = memory:tile("q_rope", ROWS, mla.ROPE, k.dtype)
  local low = memory:tile("low", KEYS, HALF, k.dtype, 2)
  local high = memory:tile("high", KEYS, HALF, k.dtype, 3)
  local rope = memory:tile("rope", KEYS, mla.ROPE, k.dtype, 3)
  k.factors = memory:region("factors", 8 * ROWS, rope.count)
  k.work = memory:region("work", 80, 8)
  k.low_pipe = memory:pipeline("low", low, WARPS, writers)
  k.high_pipe = memory:pipeline("high", high, WARPS, writers)
  k.rope_pipe = memory:pipeline("rope", rope, 2 * WARPS, writers)
  memory:barriers("probs_ready", WARPS, rope.count)
  memory:barriers("high_turn", WARPS, rope.count)
  memory:barriers("work_announced", 1, k.work.count)
  k.memory = memory
end

---@param k ForwardKernel gains its threads, registers and memory
function mla.configure(k)
  if k.tile_m ~= ROWS or k.tile_n ~= KEYS then
    fault.raise("a tile of %d x %d does not suit MLA; legal values: %d x %d", k.tile_m, k.tile_n, ROWS, KEYS)
  end
  k.q_pipe = false -- the warps that multiply Q fetch it themselves
  k.prob_dtype, k.has_rope = k.dtype, true
  mla.lay_out(k, 1)
  k.memory:barriers("work_wanted", 1)
end

return mla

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
---@param k table with a dtype and `gathers`; gains its threads, registers and memory
---@param writers integer the arrivals that fill a stage of a low quarter
---@param high_writers integer and those of the high half, with the rotary columns
---@param producer_registers integer the score warps get what is left
function mla.lay_out(k, writers, high_writers, producer_registers)
  k.threads, k.blocks_per_sm = 512, 1
  k.producer_registers, k.output_registers = producer_registers, 160
  k.score_registers = 512 - producer_registers - 2 * k.output_registers

  local memory = layout.new()
  k.q_high = memory:tile("q_high", ROWS, HALF, k.dtype)
  k.q_rope = memory:tile("q_rope", ROWS, mla.ROPE, k.dtype)
  local first = memory:tile("first", KEYS, HALF // 2, k.dtype, 2)
  local second = memory:tile("second", KEYS, HALF // 2, k.dtype, 2)
  local high = memory:tile("high", KEYS, HALF, k.dtype, 3)
  local rope = memory:tile("rope", KEYS, mla.ROPE, k.dtype, high.count)
  k.factors = memory:region("factors", 8 * ROWS, rope.count)
  k.work = memory:region("work", 80, 8)
  k.low_pipes = { memory:pipeline("first", first, WARPS, writers), memory:pipeline("second", second, WARPS, writers) }
  k.high_pipe = memory:pipeline("high", high, 2 * WARPS, high_writers)
  k.rope_pipe = { name = "rope", buffer = rope, full = k.high_pipe.full, empty = k.high_pipe.empty }
  for name in ("probs_ready scores_issued low_issued finished"):gmatch("%S+") do
    memory:barriers(name, WARPS, rope.count)
  end
  memory:barriers("work_announced", 1, k.work.count)
  k.memory = memory
end

---@param k ForwardKernel gains its threads, registers and memory
function mla.configure(k)
  if k.tile_m ~= ROWS or k.tile_n ~= KEYS then
    fault.raise("a tile of %d x %d does not suit MLA; legal values: %d x %d", k.tile_m, k.tile_n, ROWS, KEYS)
  end
  k.q_pipe = false -- the warps that multiply Q fetch it themselves
  k.prob_dtype, k.has_rope, k.gathers = k.dtype, true, false
  mla.lay_out(k, 1, 2, k.has_features and 32 or 40)
  k.memory:barriers("work_wanted", 1)
end

return mla

--- Tiles, registers and shared memory of the wgmma backward kernel.
local fault = require("gen.fault")
local layout = require("templates.shared.layout")

local wgmma = {}

local CONSUMER_WARPS = 8
local STAGES = 2 -- of Q and dO

--- Fills in the tile. Each warpgroup takes 64 keys if it can hold their dK and dV; if not, one takes each gradient.
---@param k table
local function choose_tile(k)
  local widest = math.max(k.qk_dim, k.v_dim)
  k.tile_n = k.tile_n or (widest <= 128 and 128 or 64)
  if k.tile_n == 128 and widest > 128 then
    fault.raise("tile_n = 128 is over the register budget at this head dim; legal values: 64")
  end
  local most_queries = k.tile_n == 128 and widest <= 64 and not k.softcap and 128 or 64
  k.tile_m = k.tile_m or most_queries
  if k.tile_m < 64 or k.tile_m > most_queries then
    local format = "tile_m = %d does not suit wgmma at this head dim; legal values: %s"
    fault.raise(format, k.tile_m, most_queries == 128 and "64, 128" or "64")
  end
  k.split = k.tile_n == 128 and "by_keys" or "by_gradient"
  k.speed = k.tile_n == 64 and 380 or 570
end

---@param k table
---@param stage_dq boolean whether dQ leaves through shared memory
---@param stage_dk boolean the same for dK and dV
---@return integer bytes
local function lay_out(k, stage_dq, stage_dk)
  local memory, by_keys = layout.new(), k.split == "by_keys"
  k.k = memory:tile("k", k.tile_n, k.qk_dim, k.dtype) -- a product may run past its columns, into V
  k.v = memory:tile("v", k.tile_n, k.v_dim, k.dtype)
  k.q = memory:tile("q", k.tile_m, k.qk_dim, k.dtype, STAGES)
  k.dout = memory:tile("dout", k.tile_m, k.v_dim, k.dtype, STAGES)
  k.ds = memory:tile("ds", k.tile_n, k.tile_m, k.dtype, by_keys and 2 or 1)
  k.out = stage_dk and memory:tile("out", 16, k.qk_dim, k.dtype, CONSUMER_WARPS)
  k.dq = stage_dq and memory:region("dq_stage", 64 * k.dq_columns * 4, 2, 128)
  k.weights = not by_keys and memory:region("weights", k.tile_n * k.tile_m * 4)
  k.statistics = memory:region("statistics", 2 * k.tile_m * 4, STAGES)
  k.work = memory:pipeline("work", memory:region("work", 48, 2), CONSUMER_WARPS + 2)
  memory:barriers("work_wanted", 1)
  memory:region("dq_turn", 16, 2)
  k.keys = memory:pipeline("keys", k.k, CONSUMER_WARPS)
  k.queries = memory:pipeline("queries", k.q, CONSUMER_WARPS)
  k.ds_ring = memory:pipeline("ds", k.ds, CONSUMER_WARPS, by_keys and CONSUMER_WARPS or CONSUMER_WARPS // 2)
  memory:barriers("dq_wanted", 1, 2)
  memory:barriers("dq_given", CONSUMER_WARPS // 2, 2)
  k.memory = memory
  return memory.size
end

---@param k table the kernel, which gains its tile, threads and memory
---@param variant Variant
function wgmma.configure(k, variant)
  choose_tile(k)
  k.threads, k.blocks_per_sm = 384, 1
  -- Each warpgroup computes 64 rows of dQ: half of the tile's rows, or else half of its panels.
  k.dq_columns = k.tile_m == 128 and k.qk_dim or layout.round_up(k.qk_dim, 128) // 2
  k.sum_columns = 2 * 64 * k.dq_columns // k.tile_m
  local by_keys = k.split == "by_keys"
  if lay_out(k, true, by_keys and k.qk_dim == k.v_dim) > variant.arch.shared_limit then
    lay_out(k, false, false)
  end
end

return wgmma

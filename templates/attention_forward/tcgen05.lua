--- Tiles, registers and memory of the tcgen05 forward kernel.
local attention_tcgen05 = require("templates.attention.tcgen05")
local dtype = require("gen.dtype")
local fault = require("gen.fault")
local formats = require("templates.caches.formats")
local layout = require("templates.shared.layout")

local tcgen05 = {}

local LANES = attention_tcgen05.LANES
local WIDEST_HEAD = 256
local WIDEST_V_FOR_TWO = 128 -- consumers, whose outputs must fit tensor memory
local WIDEST_QK_FOR_TWO = 192 -- whose queries must leave shared memory room for 64 keys
local MOST_KEYS = 128 -- whose scores a thread's registers hold
local CONVERTER_WARPS = 2
local ASSUMED_SPEED = 1000 -- none has been measured

--- TMA cannot convert queries, and wider heads leave shared memory no room for keys. Dropout suits fragments.
---@param variant Variant
---@return boolean
function tcgen05.covers(variant)
  return variant.q_dtype == variant.dtype
    and not (variant.dropout or variant.fold)
    and not formats.any(variant)
    and math.max(variant.head_dim, variant.v_head_dim) <= WIDEST_HEAD
end

---@param shape ForwardShape
---@return ForwardTile[]
function tcgen05.tiles(shape)
  local consumers = shape.v_dim <= WIDEST_V_FOR_TWO and shape.qk_dim <= WIDEST_QK_FOR_TWO and 2 or 1
  return { { m = consumers * LANES, n = shape.skips_tiles and 64 or MOST_KEYS, speed = ASSUMED_SPEED } }
end

---@param k ForwardKernel
---@param stages integer of K and of V
---@param q_stages integer
---@return integer bytes
local function lay_out(k, stages, q_stages)
  local memory, widens = layout.new(), k.prob_dtype ~= k.dtype
  k.memory = memory
  k.q = memory:tile("q", LANES, k.qk_dim, k.dtype, k.consumers * q_stages)
  local keys = memory:tile("k", k.tile_n, k.qk_dim, k.dtype, stages)
  local stored = widens and memory:tile("stored_v", k.tile_n, k.v_dim, k.dtype, 2)
  local values = memory:tile("v", k.tile_n, k.v_dim, k.prob_dtype, widens and 2 or stages)
  k.out = memory:tile("out", 32, layout.PANEL_WIDTH // k.out_dtype.bytes, k.out_dtype, 4 * k.consumers)
  k.work = memory:region("work", 80, 8)
  k.notes = false -- its warps each read the map of tiles
  k.q_pipe = memory:pipeline("q", k.q, 1)
  k.k_pipe = memory:pipeline("k", keys, 1)
  k.stored_v_pipe = stored and memory:pipeline("stored_v", stored, CONVERTER_WARPS)
  k.v_pipe = memory:pipeline("v", values, 1, widens and CONVERTER_WARPS or 1)
  memory:barriers("work_announced", 1, k.work.count)
  memory:barriers("work_wanted", 1)
  attention_tcgen05.lay_out(k --[[@as TensorAttention]])
  return memory.size
end

--- Arguments of lay_out, from the roomiest to the leanest.
local LAYOUTS = { { stages = 4, q_stages = 2 }, { stages = 2, q_stages = 2 }, { stages = 2, q_stages = 1 } }

---@param k ForwardKernel gains its threads and memory
---@param variant Variant
function tcgen05.configure(k, variant)
  if k.tile_m % LANES ~= 0 then
    fault.raise("tile_m = %d does not suit tcgen05; legal values: 128, 256", k.tile_m)
  end
  k.producer_registers, k.consumer_registers, k.runs_at_once = 56, 200, 2
  k.v_lag, k.stored_k_pipe = 0, false
  k.consumers, k.sub_tile = k.tile_m // LANES, k.tile_n
  k.threads, k.blocks_per_sm = 128 * (k.consumers + 2), 1
  k.prob_dtype = k.dtype.name == "e4m3" and not k.fast and dtype.find("f16") or k.dtype
  for _, choice in ipairs(LAYOUTS) do
    if lay_out(k, choice.stages, choice.q_stages) <= variant.arch.shared_limit then
      break
    end
  end
  -- After the layout, so that a search through narrower tiles ends by naming the memory that ran out.
  if k.tile_n % 32 ~= 0 or k.tile_n > MOST_KEYS then
    fault.raise("tile_n = %d does not suit tcgen05; legal values: multiples of 32 up to %d", k.tile_n, MOST_KEYS)
  end
  k.tensor_columns = k.tensor.allocated
end

return tcgen05

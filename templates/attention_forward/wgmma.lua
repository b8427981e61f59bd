--- Tiles, registers and shared memory of the wgmma forward kernel.
local fault = require("gen.fault")
local layout = require("templates.shared.layout")

local wgmma = {}

--- Registers for each thread of a consumer and of the producer, by the number of consumers.
local REGISTERS = { [2] = { 232, 40 }, [3] = { 160, 32 } }
local SPARE_REGISTERS = 28 -- for all but the tiles

---@param shape table
---@return ForwardTile[]
function wgmma.tiles(shape)
  if shape.qk_dim <= 64 then
    return { { m = 192, n = 128, speed = 580 }, { m = 128, n = 128, speed = 520 } }
  elseif shape.qk_dim <= 128 then
    return { { m = 128, n = 128, speed = 770 } }
  elseif shape.qk_dim <= 192 then
    return { { m = 128, n = 112, speed = 780 } }
  end
  return { { m = 128, n = 80, speed = 790 } }
end

---@param k table
---@param stages integer of K and of V
---@param q_stages integer
---@param stage_output boolean whether results leave through shared memory and TMA
---@return integer bytes
local function lay_out(k, stages, q_stages, stage_output)
  local memory, warps = layout.new(), 4 * k.consumers
  local queries = memory:tile("q", 64, k.qk_dim, k.dtype, k.consumers * q_stages)
  local keys = memory:tile("k", k.tile_n, k.qk_dim, k.dtype, stages)
  local values = memory:tile("v", k.tile_n, k.v_dim, k.dtype, stages)
  k.out = stage_output and memory:tile("out", 16, k.v_dim, k.dtype, warps)
  k.work = memory:region("work", 80, 8)
  k.q = memory:pipeline("q", queries, 4)
  k.k = memory:pipeline("k", keys, warps)
  k.v = memory:pipeline("v", values, warps)
  memory:barriers("work_announced", 1, k.work.count)
  memory:barriers("work_wanted", 1)
  k.memory = memory
  return memory.size
end

--- Arguments of lay_out, from the roomiest to the leanest.
local LAYOUTS = { { 4, 2, true }, { 2, 2, true }, { 2, 1, true }, { 2, 1, false } }

---@param k table the kernel, which gains its threads, registers and memory
---@param variant Variant
function wgmma.configure(k, variant)
  local x = variant.x or ""
  k.consumers = k.tile_m // 64
  k.x_turns = not x:find("noturn")
  k.x_policy = x:find("normal") and "normal" or "evict_last"
  k.x_ahead = tonumber(x:match("ahead(%d+)")) or 2
  k.q_in_registers = x:find("qreg")
  k.x_early = x:find("early")
  local registers = REGISTERS[k.consumers]
    or fault.raise("tile_m = %d does not suit wgmma; legal values: 128, 192", k.tile_m)
  k.consumer_registers, k.producer_registers = registers[1], registers[2]
  local most_keys = (k.consumer_registers - SPARE_REGISTERS - k.v_dim // 2) * 4 // 3 // 16 * 16
  if k.tile_n > most_keys then
    local format = "a tile of %d x %d is over the register budget at this head dim; legal values of tile_n: %s"
    fault.raise(format, k.tile_m, k.tile_n, most_keys >= 16 and "16 to " .. most_keys or "none at this tile_m")
  end
  k.threads, k.blocks_per_sm = 128 * (k.consumers + 1), 1
  for _, choice in ipairs(LAYOUTS) do
    if lay_out(k, table.unpack(choice)) <= variant.arch.shared_limit then
      break
    end
  end
  if x:find("direct") then
    lay_out(k, 2, 2, false)
  end
end

return wgmma

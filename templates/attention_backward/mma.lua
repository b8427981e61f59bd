--- Tiles, warps and shared memory of the mma.sync backward kernel.
local fault = require("gen.fault")
local layout = require("templates.shared.layout")

local mma = {}

local RESERVED_PER_BLOCK = 1024

--- A warp holds dK and dV for `fragments` x 16 keys. Where they are too wide for one, two warps take half each.
---@param k table
local function deal_to_warps(k)
  local widest = math.max(k.qk_dim, k.v_dim)
  k.fragments, k.warps_per_key = widest <= 64 and 2 or 1, widest > 128 and 2 or 1
  if k.warps_per_key > 1 then
    k.qk_dim, k.v_dim = layout.round_up(k.qk_dim, 128), layout.round_up(k.v_dim, 128)
  end
  k.tile_n = k.tile_n or (128 // k.warps_per_key)
  k.warps = k.tile_n // (16 * k.fragments) * k.warps_per_key
  if k.warps > 8 then
    fault.raise("tile_n = %d is over the register budget at this head dim; legal values: 64", k.tile_n)
  end
  k.threads, k.blocks_per_sm = 32 * k.warps, 8 // k.warps
  k.speed = ({ 300, 230 })[k.warps_per_key] -- TFLOP/s on an H100
end

---@param k table
---@param tile_m integer
---@param stages integer of Q and dO
---@param v_in_registers integer columns of V that stay in registers
---@return integer bytes
local function lay_out(k, tile_m, stages, v_in_registers)
  local memory = layout.new()
  k.tile_m, k.v_in_registers = tile_m, math.min(v_in_registers, k.v_dim)
  k.k = memory:tile("k", k.tile_n, k.qk_dim, k.dtype)
  k.v = k.v_in_registers < k.v_dim and memory:tile("v", k.tile_n, k.v_dim - k.v_in_registers, k.dtype)
  k.q = memory:tile("q", tile_m, k.qk_dim, k.dtype, stages)
  k.dout = memory:tile("dout", tile_m, k.v_dim, k.dtype, stages)
  k.ds = memory:tile("ds", k.tile_n, tile_m * k.warps_per_key, k.dtype)
  k.lse_delta = memory:region("lse_delta", 2 * tile_m * 4, stages)
  k.work = memory:region("work", k.work_bytes)
  k.memory = memory
  return memory.size
end

--- Stages, and columns of V in registers, from the roomiest layout to the leanest.
local LAYOUTS = { { 2, 0 }, { 1, 0 }, { 1, 64 } }

---@param k table the kernel, which gains its tile, threads and memory
---@param variant Variant
function mma.configure(k, variant)
  deal_to_warps(k)
  local budget = variant.arch.shared_per_sm // k.blocks_per_sm - RESERVED_PER_BLOCK
  for _, tile_m in ipairs(k.tile_m and { k.tile_m } or { 64, 32 }) do
    for _, choice in ipairs(LAYOUTS) do
      if not k.memory or k.memory.size > budget then
        lay_out(k, tile_m, table.unpack(choice))
      end
    end
  end
  k.fragment_queries = math.min(32 // k.fragments, k.tile_m // k.warps_per_key)
  -- dQ is dealt to the warps in pieces of 32 x 32.
  k.accum_columns = layout.round_up(k.qk_dim, 32)
end

return mma

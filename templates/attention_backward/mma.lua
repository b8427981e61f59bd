--- Tiles, warps and shared memory of the mma.sync backward kernel.
local fault = require("gen.fault")
local layout = require("templates.shared.layout")
local tables = require("gen.tables")

local mma = {}

local RESERVED_PER_BLOCK = 1024
local LEGAL_TILE_N = { { 64, 128 }, { 64 }, [4] = { 32 } } -- by the warps that share a key

--- A warp holds dK and dV for `fragments` x 16 keys. Where they are too wide for one, warps share the columns.
---@param k table
local function deal_to_warps(k)
  local widest = math.max(k.qk_dim, k.v_dim)
  k.fragments, k.warps_per_key = widest <= 64 and 2 or 1, widest > 256 and 4 or widest > 128 and 2 or 1
  if k.warps_per_key > 1 then
    local whole_panels = 64 * k.warps_per_key
    k.qk_dim, k.v_dim = layout.round_up(k.qk_dim, whole_panels), layout.round_up(k.v_dim, whole_panels)
  end
  k.tile_n = k.tile_n or (128 // k.warps_per_key)
  k.warps = k.tile_n // (16 * k.fragments) * k.warps_per_key
  local legal = LEGAL_TILE_N[k.warps_per_key]
  if not tables.index_of(legal, k.tile_n) then
    local why = k.warps > 8 and "is over the register budget" or "is too small"
    fault.raise("tile_n = %d %s at this head dim; legal values: %s", k.tile_n, why, table.concat(legal, ", "))
  end
  k.threads, k.blocks_per_sm = 32 * k.warps, 8 // k.warps
  k.speed = ({ 300, 230, [4] = 130 })[k.warps_per_key] -- TFLOP/s on an H100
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
  k.ds = memory:tile("ds", k.tile_n, k.warps_per_key > 1 and 2 * tile_m or tile_m, k.dtype)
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
  if k.tile_m == 16 and k.warps_per_key < 4 then
    fault.raise("tile_m = 16 is too small at this head dim; legal values: 32, 64, 128")
  end
  for _, tile_m in ipairs(k.tile_m and { k.tile_m } or k.warps_per_key < 4 and { 64, 32 } or { 64, 32, 16 }) do
    for _, choice in ipairs(LAYOUTS) do
      if not k.memory or k.memory.size > budget then
        lay_out(k, tile_m, table.unpack(choice))
      end
    end
  end
  k.fragment_queries = math.max(math.min(32 // k.fragments, k.tile_m // k.warps_per_key), 16)
  k.dq_rows = math.min(k.tile_m, 32) -- dQ is dealt to the warps in pieces of that many rows and 32 columns
  k.accum_columns = layout.round_up(k.qk_dim, 32)
end

return mma

--- Tiles, warps and shared memory of the decode kernel.
local layout = require("templates.shared.layout")

local mma = {}

local WIDEST_FOR_ONE_WARP = 128 -- beyond this, two warps each hold half of the output
local WIDEST_IN_REGISTERS = 256
local WIDEST_V = 512
local STAGE_BYTES = 32 * 1024
local MOST_STAGES = 3
local ROW_PADDING = 32 -- spreads a fragment's rows over the banks
local RESERVED_PER_BLOCK = 1024

--- Queries stay in registers. Where two blocks fit an SM, one streams while the other is between sequences.
---@param k table
---@param arch Arch
local function shape_narrow(k, arch)
  local row_bytes = 2 * layout.round_up(k.qk_dim * k.kv_dtype.bytes, layout.PANEL_WIDTH)
  k.warps, k.tile_m = 4, 64 // k.v_parts
  k.tile_n = 32
  while 2 * k.tile_n * row_bytes <= STAGE_BYTES do
    k.tile_n = 2 * k.tile_n
  end
  k.sub_tile = math.max(16, k.tile_n * k.v_parts // k.warps)
  local half_an_sm = arch.shared_per_sm // 2 - RESERVED_PER_BLOCK
  k.budget = half_an_sm >= 2 * STAGE_BYTES and half_an_sm or arch.shared_limit
  k.blocks_per_sm = 2
end

--- Queries stay in shared memory.
---@param k table
---@param arch Arch
local function shape_wide(k, arch)
  local roomy = arch.shared_limit >= 200 * 1024
  k.warps = roomy and 8 or 4
  k.tile_m = roomy and 64 or k.v_is_k and 16 or 32
  k.tile_n = (roomy or k.v_is_k or k.kv_dtype.bytes == 1) and 32 or 16
  k.sub_tile = 16
  k.budget = arch.shared_limit
  k.blocks_per_sm = 1
end

---@param k table the kernel, which has its dtypes and gains the rest
---@param variant Variant
function mma.configure(k, variant)
  local wide = variant.head_dim > WIDEST_IN_REGISTERS
  k.v_parts = variant.head_dim > WIDEST_FOR_ONE_WARP and 2 or 1
  local step = k.v_parts == 2 and 2 * layout.PANEL_WIDTH or 32 -- in bytes
  k.v_is_k = variant.head_dim > WIDEST_V
  k.qk_dim = k.v_is_k and 576 or layout.round_up(variant.head_dim, step // k.kv_dtype.bytes)
  k.v_dim = math.min(k.qk_dim, WIDEST_V)
  local shape = wide and shape_wide or shape_narrow
  shape(k, variant.arch)
  k.threads = 32 * k.warps
  k.q_in_registers = not wide

  k.memory = layout.new()
  k.q = (wide and k.memory or layout.new()):tile("q", k.tile_m, k.qk_dim, k.dtype)
  k.stage_bytes = layout.new():tile("stage", k.tile_n, k.qk_dim, k.kv_dtype, k.v_is_k and 1 or 2).bytes
    * (k.v_is_k and 1 or 2)
  k.stages = math.min(MOST_STAGES, (k.budget - k.memory.size) // k.stage_bytes)
  k.cache = k.memory:tile("cache", k.tile_n, k.qk_dim, k.kv_dtype, k.stages * (k.v_is_k and 1 or 2))
  assert(k.stages >= 2 and (wide or k.q.bytes <= k.stage_bytes))

  -- When a split ends, the warps exchange their results over everything else.
  k.result_bytes = 4 * k.v_dim + ROW_PADDING
  k.memory.size = math.max(k.memory.size, 16 * k.warps // k.v_parts * k.result_bytes)
end

return mma

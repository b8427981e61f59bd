--- Tiles, warps and shared memory of the decode kernel.
local fault = require("gen.fault")
local formats = require("templates.caches.formats")
local layout = require("templates.shared.layout")

local mma = {}

local WIDEST_FOR_ONE_WARP = 128 -- beyond this, two warps each hold half of the output
local WIDEST_IN_REGISTERS = 256
local WIDEST_V = 512
local STAGE_BYTES = 32 * 1024
local STAGED_BYTES = 47 * 1024 -- of a quantised cache, whose slots have room to spare
local MOST_STAGES = 3
local ROW_PADDING = 32 -- spreads a fragment's rows over the banks
local RESERVED_PER_BLOCK = 1024
local MASK_BYTES, DEAL_BYTES = 1024, 16 -- how tiles are dealt, then a pair of words for every 32 pieces of a mask

--- Places a tile of k and one of v in a stage: swizzled if plain, and otherwise as their rows are stored.
---@param k table
local function lay_out_stage(k)
  k.cache = layout.new():tile("cache", k.tile_n, k.qk_dim, k.kv_dtype)
  k.staged = { k = formats.staged(k.k_format, k.tile_n, k.qk_dim), v = formats.staged(k.v_format, k.tile_n, k.qk_dim) }
  k.v_in_stage = k.v_is_k and 0 or (k.staged.k or k.cache).bytes
  k.stage_bytes = k.v_in_stage + (k.staged.v or k.cache).bytes
end

--- Queries stay in registers. Where two blocks fit an SM, one streams while the other is between sequences.
---@param k table
---@param arch Arch
local function shape_narrow(k, arch)
  k.warps, k.tile_m, k.tile_n = 4, 64 // k.v_parts, 128
  lay_out_stage(k)
  local most = (k.k_format or k.v_format) and STAGED_BYTES or STAGE_BYTES
  while k.stage_bytes > most and k.tile_n > 32 do
    k.tile_n = k.tile_n // 2
    lay_out_stage(k)
  end
  k.sub_tile = math.max(16, k.tile_n * k.v_parts // k.warps)
  local half_an_sm = arch.shared_per_sm // 2 - RESERVED_PER_BLOCK
  k.budget = half_an_sm > 2 * math.max(k.stage_bytes, STAGE_BYTES) and half_an_sm or arch.shared_limit
  k.blocks_per_sm = 2
end

--- Queries stay in shared memory.
---@param k table
---@param arch Arch
local function shape_wide(k, arch)
  local roomy = arch.shared_limit >= 200 * 1024
  k.warps = roomy and 8 or 4
  if (k.k_format == false) ~= (k.v_format == false) then
    fault.raise("over head_dim = %d, k and v must both have a format, or neither", WIDEST_IN_REGISTERS)
  end
  k.tile_m = roomy and 64 or (k.v_is_k or k.k_format) and 16 or 32
  k.tile_n = (roomy or k.v_is_k or k.kv_dtype.bytes == 1 or k.k_format) and 32 or 16
  lay_out_stage(k)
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
  step = (k.k_format or k.v_format) and 64 * k.v_parts or step // k.kv_dtype.bytes
  k.v_is_k = variant.head_dim > WIDEST_V or k.k_format and k.k_format.columns ~= nil
  k.qk_dim = variant.head_dim > WIDEST_V and 576 or layout.round_up(variant.head_dim, step)
  k.v_dim = math.min(k.qk_dim, WIDEST_V)
  local shape = wide and shape_wide or shape_narrow
  shape(k, variant.arch)
  k.threads = 32 * k.warps
  k.q_in_registers = not wide
  k.always_rescales = not wide

  k.memory = layout.new()
  k.q = (wide and k.memory or layout.new()):tile("q", k.tile_m, k.qk_dim, k.dtype)
  k.stage_bytes = math.max(k.stage_bytes, wide and 0 or k.q.bytes) -- queries pass through a stage
  k.stages = math.min(MOST_STAGES, (k.budget - k.memory.size - MASK_BYTES) // k.stage_bytes)
  k.memory:region("cache", k.stage_bytes, k.stages, layout.PANEL_WIDTH)
  k.memory:region("deal", DEAL_BYTES)
  k.mask_flags = k.memory:region("mask_flags", 8, (MASK_BYTES - DEAL_BYTES) // 8)
  assert(k.stages >= 2)

  -- When a split ends, the warps exchange their results over everything else.
  k.result_bytes = 4 * k.v_dim + ROW_PADDING
  k.memory.size = math.max(k.memory.size, 16 * k.warps // k.v_parts * k.result_bytes)
end

return mma

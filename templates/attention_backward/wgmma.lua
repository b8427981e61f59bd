--- Tiles, registers and shared memory of the wgmma backward kernel.
local fault = require("gen.fault")
local features = require("templates.attention.features")
local layout = require("templates.shared.layout")

local wgmma = {}

local CONSUMER_WARPS = 8
local STAGES = 2 -- of Q and dO
-- Of K and V together. With more, dQ has no room of its own and is staged where the step's dO was, which delays loads.
local MOST_PANELS_WITH_DQ_STAGE = 6

-- What a consumer's 232 registers allow.
local WIDEST_FOR_BOTH_GRADIENTS = 128 -- dK and dV take half of the head dim each
local WIDEST_QK_WHEN_CROWDED = 192 -- with 240, no feature, and half of dP at a time
local WIDEST_FOR_128_QUERIES = 64 -- S and dP then take 128, which leaves none for a feature

-- How many of them wgmma's operands may take: of 232, and of 240, which leaves the producers only 24.
local USUAL_FOR_PRODUCTS, MOST_FOR_PRODUCTS = 192, 208

local WIDEST_HEAD = 256

---@param variant Variant
---@return boolean
function wgmma.covers(variant)
  return math.max(variant.head_dim, variant.v_head_dim) <= WIDEST_HEAD
end

--- Fills in the tile, which has 128 keys. Each warpgroup takes 64 if it can hold their dK and dV. If not, each block of
--- a pair does, which the manifest calls tile_n = 64, and one of its warpgroups takes each gradient.
---@param k table
local function choose_tile(k)
  local widest = math.max(k.qk_dim, k.v_dim)
  if widest > WIDEST_HEAD then
    fault.raise("wgmma serves head dims up to %d; leave the family out", WIDEST_HEAD)
  end
  if k.tile_n == 32 then
    fault.raise("tile_n = 32 does not suit wgmma; legal values: 64, 128")
  end
  local is_plain = not (k.has_features or k.visible or k.dropout)
  local widest_qk = is_plain and not k.walks and WIDEST_QK_WHEN_CROWDED or WIDEST_FOR_BOTH_GRADIENTS
  local holds_both = k.qk_dim <= widest_qk and k.v_dim <= WIDEST_FOR_BOTH_GRADIENTS
  k.tile_n = k.tile_n or (holds_both and 128 or 64)
  if k.tile_n == 128 and not holds_both then
    fault.raise("tile_n = 128 is over the register budget at this head dim; legal values: 64")
  end
  local most_queries = k.tile_n == 128 and widest <= WIDEST_FOR_128_QUERIES and is_plain and 128 or 64
  k.tile_m = k.tile_m or most_queries
  if k.tile_m < 64 or k.tile_m > most_queries then
    local format = "tile_m = %d does not suit wgmma at this head dim; legal values: %s"
    fault.raise(format, k.tile_m, most_queries == 128 and "64, 128" or "64")
  end
  k.paired = k.tile_n == 64
  k.crowded = not k.paired and widest > WIDEST_FOR_BOTH_GRADIENTS
  k.speed = k.paired and 560 or 620 -- TFLOP/s on an H100
  k.takes_tickets = k.walks and not k.paired -- the blocks of two pairs could draw theirs in opposite orders
  k.cluster = k.paired and 2 or 1
  k.fragment_queries = k.crowded and k.tile_m // 2 or k.tile_m
  k.tile_n = 128
end

--- Shared memory's bandwidth bounds a step, so registers that no feature needs hold columns of V, and then of K.
---@param k table
local function deal_registers(k)
  local reads_place = features.read(k.features, "place")
  local is_light = not (k.paired or k.crowded or reads_place or k.walks or k.dropout)
  local has_spare = is_light and not k.has_features
  local taken = (k.qk_dim + k.v_dim) // 2 + k.tile_m -- by dK, dV, S and dP
  for _, operand in ipairs({ { "v_in_registers", k.v_dim }, { "k_in_registers", k.qk_dim } }) do
    local room, columns = has_spare and 4 * (MOST_FOR_PRODUCTS - taken) or 0, operand[2]
    k[operand[1]] = columns <= room and columns or room // 64 * 64
    taken = taken + k[operand[1]] // 4
  end
  local needs_most = k.crowded or is_light and k.has_features or not k.paired and taken > USUAL_FOR_PRODUCTS
  k.producer_registers = needs_most and 24 or 40
  k.early_queries = is_light and 8 or k.paired and not reads_place and 16 or 0
end

---@param k table
local function lay_out(k)
  local memory, paired = layout.new(), k.paired
  local keys = k.tile_n // k.cluster
  local panels = (layout.round_up(k.qk_dim, 64) + layout.round_up(k.v_dim, 64)) // 64
  k.dq_replaces_dout = panels > MOST_PANELS_WITH_DQ_STAGE
  k.k = memory:tile("k", keys, k.qk_dim, k.dtype) -- a product may run past its columns, into V
  k.v = memory:tile("v", keys, k.v_dim, k.dtype)
  k.q = memory:tile("q", k.tile_m, k.qk_dim, k.dtype, STAGES)
  k.ds = memory:tile("ds", keys, k.tile_m, k.dtype, (paired or k.crowded) and 1 or 2)
  if k.dq_replaces_dout then
    k.dout = layout.new():tile("dout", k.tile_m, k.v_dim, k.dtype)
    k.dout_stride = memory:tile("dout", k.tile_m, 256, k.dtype, STAGES).bytes -- as much as two pieces of dQ
  else
    k.dout = memory:tile("dout", k.tile_m, k.v_dim, k.dtype, STAGES)
    k.dout_stride = k.dout.bytes
  end
  if paired then
    k.other_k = memory:tile("other_k", keys, 128, k.dtype)
    memory:tile("other_ds", keys, k.tile_m, k.dtype)
    memory:barriers("partner_ready", 1)
    memory:barriers("partner_has_room", CONSUMER_WARPS // 2)
  else
    k.dkv_stage = k.qk_dim == k.v_dim and memory:tile("dkv", 16, k.qk_dim, k.dtype, CONSUMER_WARPS)
  end
  if not k.dq_replaces_dout then
    memory:region("dq_stage", k.dq_piece_bytes, 2, 128)
  end
  k.lse_delta = memory:region("lse_delta", 2 * k.tile_m * 4, STAGES)
  k.work = memory:pipeline("work", memory:region("work", k.work_bytes, 2), CONSUMER_WARPS)
  local step_bytes = (k.walks or k.dropout) and 48 or 32 -- room for a step_work
  k.steps = memory:pipeline("steps", memory:region("steps", step_bytes, 2 * STAGES), 1)
  k.keys = memory:pipeline("keys", k.k, CONSUMER_WARPS)
  local releasers = k.dq_replaces_dout and 1 or CONSUMER_WARPS -- in each block: a store warp, or the consumers
  k.queries = memory:pipeline("queries", k.q, k.cluster * releasers)
  k.ds_ring = memory:pipeline("ds", k.ds, k.cluster * CONSUMER_WARPS, CONSUMER_WARPS)
  memory:barriers("dq_stage_free", 1, 2)
  memory:barriers("dq_stage_offered", 1, 2)
  memory:barriers("dq_stage_used", CONSUMER_WARPS // 2, 2)
  k.memory = memory
end

---@param k table the kernel, which gains its tile, threads and memory
function wgmma.configure(k)
  choose_tile(k)
  deal_registers(k)
  k.threads, k.blocks_per_sm = 384, 1
  -- Each warpgroup computes 64 rows of dQ: half of the tile's rows, or else one of its panels.
  k.dq_columns = k.tile_m == 128 and k.qk_dim or k.crowded and 96 or 64
  k.dq_piece_bytes = 64 * k.dq_columns * 4
  k.accum_columns = 2 * k.cluster * 64 * k.dq_columns // k.tile_m
  lay_out(k)
end

return wgmma

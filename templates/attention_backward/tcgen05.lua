--- Tiles, shared memory and tensor memory of the tcgen05 backward kernel.
local dtype = require("gen.dtype")
local fault = require("gen.fault")
local layout = require("templates.shared.layout")
local tcgen05_layout = require("templates.shared.tcgen05_layout")

local tcgen05 = {}

local TILE = 128 -- keys are the lanes of S, dK and dV, and queries those of dQ
local WIDEST_HEAD = 128 -- whose dK and dV take the half of tensor memory that S and dP leave
local COMPUTE_WARPS, STORE_WARPS = 8, 4
local F32 = assert(dtype.find("f32"))

---@param variant Variant
---@return boolean
function tcgen05.covers(variant)
  return math.max(variant.head_dim, variant.v_head_dim) <= WIDEST_HEAD and not (variant.dropout or variant.block_mask)
end

---@param k table
local function lay_out_shared_memory(k)
  local memory = layout.new()
  local stages = k.qk_dim + k.v_dim <= 128 and 3 or 2 -- as many as fit
  k.k = memory:tile("k", TILE, k.qk_dim, k.dtype)
  k.v = memory:tile("v", TILE, k.v_dim, k.dtype)
  k.q = memory:tile("q", TILE, k.qk_dim, k.dtype, stages)
  k.dout = memory:tile("dout", TILE, k.v_dim, k.dtype, stages)
  k.dout_stride = k.dout.bytes
  k.ds = memory:tile("ds", TILE, TILE, k.dtype)
  k.lse_delta = memory:region("lse_delta", 2 * TILE * 4, stages)
  k.work = memory:pipeline("work", memory:region("work", k.work_bytes, 2), COMPUTE_WARPS + STORE_WARPS + 1)
  memory:barriers("work_wanted", 1)
  k.keys = memory:pipeline("keys", k.k, 1)
  k.queries = memory:pipeline("queries", k.q, 1)
  for _, name in ipairs({ "scores_ready", "dp_ready", "probs_used", "dq_ready", "gradients_ready" }) do
    memory:barriers(name, 1)
  end
  memory:barriers("probs_ready", COMPUTE_WARPS)
  memory:barriers("ds_ready", COMPUTE_WARPS)
  memory:barriers("dq_taken", STORE_WARPS)
  k.memory = memory
end

---@param k table
local function lay_out_tensor_memory(k)
  local tensor = tcgen05_layout.new(k.memory)
  k.probs = tensor:overlay("probs", TILE, k.dtype, tensor:columns("scores", TILE, F32))
  tensor:overlay("dq", k.qk_dim, F32, tensor:columns("dp", TILE, F32))
  tensor:columns("dk", k.qk_dim, F32)
  tensor:columns("dv", k.v_dim, F32)
  k.tensor, k.tensor_columns = tensor, tensor.allocated
end

---@param k table the kernel, which gains its tile, threads and memory
function tcgen05.configure(k)
  for _, side in ipairs({ "tile_m", "tile_n" }) do
    if (k[side] or TILE) ~= TILE then
      fault.raise("%s = %d does not suit tcgen05; legal values: %d", side, k[side], TILE)
    end
    k[side] = TILE
  end
  k.qk_dim, k.v_dim = layout.round_up(k.qk_dim, 64), layout.round_up(k.v_dim, 64) -- transposed operands: whole panels
  k.threads, k.blocks_per_sm = 32 * (4 + COMPUTE_WARPS + STORE_WARPS), 1
  k.fragment_queries = TILE // 2 -- as many as registers take at a time
  k.accum_columns = k.qk_dim
  k.speed = 1 -- not measured
  lay_out_shared_memory(k)
  lay_out_tensor_memory(k)
end

return tcgen05

--- Tiles, warps and memory of the tcgen05 decode kernel.
local attention_tcgen05 = require("templates.attention.tcgen05")
local formats = require("templates.caches.formats")
local layout = require("templates.shared.layout")

local tcgen05 = {}

local WIDEST_HEAD = 256 -- whose queries and output fit tensor memory
local WIDEST_FOR_128_KEYS = 128
local MOST_STAGES = 6
local WARPS = 4 -- of the consumer, and of the converters
local ROW_PADDING = 16 -- holds an offset and a sum, and spreads rows over the banks

---@param variant Variant
---@return boolean
function tcgen05.covers(variant)
  return variant.head_dim <= WIDEST_HEAD and not formats.any(variant)
end

---@param k table
---@param stages integer of the cache, as it is stored
---@return integer bytes
local function lay_out(k, stages)
  local memory, tiles = layout.new(), {}
  k.memory = memory
  for _, name in ipairs({ "k", "v" }) do
    tiles["stored_" .. name] = k.widens and memory:tile("stored_" .. name, k.tile_n, k.qk_dim, k.kv_dtype, stages)
    tiles[name] = memory:tile(name, k.tile_n, k.qk_dim, k.dtype, k.widens and 1 or stages)
  end
  for _, name in ipairs({ "k", "v" }) do
    local stored = "stored_" .. name
    k[stored .. "_pipe"] = k.widens and memory:pipeline(stored, tiles[stored], WARPS)
    k[name .. "_pipe"] = memory:pipeline(name, tiles[name], 1, k.widens and WARPS or 1)
  end
  k.work_pipe = memory:pipeline("work", memory:region("work", 64, 4), k.threads // 32 - 1)
  memory:barriers("queries_full", WARPS)
  attention_tcgen05.lay_out(k)
  k.q = k.tensor:columns("q", k.qk_dim, k.dtype)
  k.results = memory:region("results", 4 * k.output_part + ROW_PADDING, attention_tcgen05.LANES)
  return memory.size
end

---@param k table the kernel, which has its dtypes and gains the rest
---@param variant Variant
function tcgen05.configure(k, variant)
  k.params = "mk_attention_decode_tma_params"
  k.qk_dim = layout.round_up(variant.head_dim, 32 // k.kv_dtype.bytes)
  k.v_dim, k.prob_dtype, k.widens = k.qk_dim, k.dtype, k.kv_dtype ~= k.dtype
  k.tile_m, k.tile_n = 32, k.qk_dim <= WIDEST_FOR_128_KEYS and 128 or 64
  k.consumers, k.sub_tile = 1, k.tile_n // WARPS
  k.threads, k.blocks_per_sm = k.widens and 384 or 256, 1
  for stages = MOST_STAGES, 2, -1 do
    if lay_out(k, stages) <= variant.arch.shared_limit then
      break
    end
  end
  k.tensor_columns = k.tensor.allocated
end

return tcgen05

--- indexer: a kernel that scores keys, and one that lists each query's best.
local dtype = require("gen.dtype")
local layout = require("templates.shared.layout")
local naming = require("templates.shared.naming")
local portable = require("templates.shared.portable")

local WARPGROUPS = 2
local WARPGROUP_ROWS = 128 -- heads, of as many queries as fit
local HEAD_DIM = 128
local TILE_BYTES = 96 * 1024 -- q and the stages: every GPU has them, and Hopper twice

---@param variant Variant
---@return table kernel
local function scores(variant)
  local is_wgmma = variant.family == "wgmma"
  local k = {
    template = "indexer/scores",
    params = "mk_indexer_params",
    products = "indexer/" .. variant.family,
    dtype = variant.dtype,
    heads = variant.heads,
    tile_m = WARPGROUPS * WARPGROUP_ROWS // variant.heads,
    tile_n = is_wgmma and 128 // variant.dtype.bytes or 64,
    threads = 128 * WARPGROUPS,
    blocks_per_sm = is_wgmma and 2 or 1,
    memory = layout.new(),
  }
  k.widens = variant.dtype.bytes == 1 and not is_wgmma
  k.q = k.memory:tile("q", WARPGROUP_ROWS, HEAD_DIM, k.widens and assert(dtype.find("f16")) or k.dtype, WARPGROUPS)
  k.stages = (TILE_BYTES - k.memory.size) // (k.tile_n * HEAD_DIM * k.dtype.bytes)
  k.keys = k.memory:tile("key", k.tile_n, HEAD_DIM, k.dtype, k.stages)
  k.memory:region("key_scales", 4 * k.tile_n, k.stages)
  k.shared_bytes = k.memory.size
  k.name = naming.kernel(variant, "indexer", "h" .. k.heads, k.dtype.name)
  k.traits = { dtype = k.dtype, heads = k.heads, tile_m = k.tile_m, tile_n = k.tile_n }
  return k
end

---@return table kernel
local function selection()
  local threads, run, cached_batches, digit_bits = 512, 16, 2, 11 -- the run is MK_INDEXER_RUN
  local memory = layout.new()
  memory:region("cached_ranks", 4 * threads * run, cached_batches)
  memory:region("histogram", 4 << digit_bits)
  memory:region("warp_totals", 4 * threads // 32)
  memory:region("verdict", 16)
  return portable.kernel({
    name = "indexer_select",
    role = "indexer_select",
    template = "indexer/select",
    params = "mk_indexer_select_params",
    threads = threads,
    blocks_per_sm = 2,
    cached_batches = cached_batches,
    digit_bits = digit_bits,
    memory = memory,
  })
end

---@param variant Variant
---@return table[]
local function kernels(variant)
  return { scores(variant), selection() }
end

return {
  summary = "scoring keys for top-k sparse attention, and listing each query's best",
  families = { "wgmma", "mma" },
  parameters = {
    { name = "dtype", kind = "dtype", values = { "e4m3", "bf16", "f16" }, about = "of q and k" },
    { name = "heads", kind = "integer", values = { 16, 32, 64 }, default = 64, about = "the most heads served" },
  },
  kernels = kernels,
}

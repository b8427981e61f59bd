--- sparse_attention_backward: one mma.sync kernel, in which a warp has 64 columns of every gradient.
local layout = require("templates.shared.layout")
local common = require("templates.sparse_attention.common")

local PANEL = 64 -- columns
local WARPS_OF_AN_SM = 12 -- that may each have 168 registers

---@param variant Variant
---@param tile_m integer
---@param tile_n integer
---@return SparseKernel
local function kernel(variant, tile_m, tile_n)
  local k = common.kernel(variant, "mma", tile_m, tile_n)
  local qk_dim, v_dim = layout.round_up(k.head_dim, PANEL), layout.round_up(k.v_head_dim, PANEL)
  k.template, k.params = "sparse_attention_backward/mma", "mk_sparse_backward_params"
  k.threads = 32 * math.max(qk_dim, v_dim) // PANEL
  k.q = k.memory:tile("q", tile_m, qk_dim, k.dtype)
  k.dout = k.memory:tile("dout", tile_m, v_dim, k.dtype)
  k.k = k.memory:tile("k", tile_n, qk_dim, k.dtype)
  k.v = k.v_in_k and k.k or k.memory:tile("v", tile_n, v_dim, k.dtype)
  k.weights = k.memory:tile("weights", tile_m, PANEL, k.dtype)
  k.memory:region("row_stats", 8, tile_m)
  k.shared_bytes = k.memory.size
  k.blocks_per_sm = math.min(k.arch.shared_per_sm // (k.shared_bytes + 1024), WARPS_OF_AN_SM * 32 // k.threads)
  return k
end

--- More heads in a tile mean fewer atomic sums, but only MLA's groups are large enough to fill 32 rows.
---@param variant Variant
---@return table[]
local function kernels(variant)
  local tile_m = variant.v_in_k and 32 or 16
  local k = kernel(variant, tile_m, 32)
  return { k.shared_bytes <= variant.arch.shared_limit and k or kernel(variant, tile_m, 16) }
end

return {
  summary = "the gradients of sparse attention",
  families = { "mma" },
  parameters = common.parameters(),
  kernels = kernels,
}

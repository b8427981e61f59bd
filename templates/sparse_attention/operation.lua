--- sparse_attention: its parameters, and the kernels for one choice of them. See docs/kernels/sparse_attention.md.
local fault = require("gen.fault")
local formats = require("templates.caches.formats")
local layout = require("templates.shared.layout")
local mla = require("templates.attention_forward.mla")
local naming = require("templates.shared.naming")
local common = require("templates.sparse_attention.common")
local tables = require("gen.tables")

local MOST_OUTPUT_COLUMNS = 256 -- that a warp's registers hold
local GATHERERS = 128 -- threads
local WARPS_OF_AN_SM = 8 -- that may each have all the registers

---@param variant Variant
local function check_format(variant)
  local format = formats.find(variant.k_format)
  formats.check(format, "k_format", variant.head_dim)
  if format and (variant.dtype.name ~= "bf16" or not variant.v_in_k) then
    fault.raise('k_format = %s needs dtype = "bf16" and v_in_k = true', format.name)
  end
end

---@param variant Variant
---@return SparseKernel
local function mma_kernel(variant)
  local is_wide = math.max(variant.head_dim, variant.v_head_dim) > MOST_OUTPUT_COLUMNS
  local k = common.kernel(variant, "mma", is_wide and variant.v_in_k and 32 or 16, is_wide and 16 or 32)
  k.template = "sparse_attention/mma"
  k.v_parts = k.v_head_dim > MOST_OUTPUT_COLUMNS and 2 or 1
  k.part_dim = k.v_parts > 1 and layout.round_up(k.v_head_dim, 128) // 2 or layout.round_up(k.v_head_dim, 16)
  k.threads = 32 * k.v_parts * k.tile_m // 16

  local qk_dim, v_dim = layout.round_up(k.head_dim, 16), k.v_parts * k.part_dim
  k.q = k.memory:tile("q", k.tile_m, qk_dim, k.dtype)
  k.k = k.memory:tile("k", k.tile_n, k.v_in_k and math.max(qk_dim, v_dim) or qk_dim, k.dtype, 2)
  k.v = k.v_in_k and k.k or k.memory:tile("v", k.tile_n, v_dim, k.dtype, 2)
  k.blocks_per_sm = math.min(k.arch.shared_per_sm // (k.memory.size + 1024), WARPS_OF_AN_SM * 32 // k.threads)
  return k
end

---@param variant Variant
---@return SparseKernel
local function wgmma_kernel(variant)
  local tile = mla.tile(variant)
  local k = common.kernel(variant, "wgmma", tile.m, tile.n)
  k.template, k.has_rope = "sparse_attention/wgmma", k.head_dim > mla.LATENT
  k.gathers, k.out_dtype = true, k.dtype
  if k.format then
    mla.lay_out(k, GATHERERS, GATHERERS, 64)
  else -- arrivals that follow copies publish nothing else, so each word of visible keys has its own
    mla.lay_out(k, GATHERERS, GATHERERS + 2, 56)
  end
  k.visible = k.memory:region("visible", 8, k.rope_pipe.buffer.count)
  return k
end

---@param main SparseKernel
---@return table kernel
local function merge_kernel(main)
  return {
    name = naming.kernel(main --[[@as Variant]], "sparse_merge"),
    role = "sparse_merge",
    family = main.family,
    template = "sparse_attention/merge",
    params = "mk_sparse_params",
    threads = 128,
    blocks_per_sm = 4,
    shared_bytes = 0,
  }
end

---@param variant Variant
---@return table[]
local function kernels(variant)
  check_format(variant)
  local is_mla = variant.v_in_k and (variant.head_dim == mla.LATENT or variant.head_dim == mla.LATENT + mla.ROPE)
  local k = (variant.family == "wgmma" and is_mla and wgmma_kernel or mma_kernel)(variant)
  k.params, k.shared_bytes = "mk_sparse_params", k.memory.size
  return { k, merge_kernel(k) }
end

return {
  summary = "attention over the keys, or blocks of keys, that a list names for each token",
  families = { "wgmma", "mma" },
  parameters = tables.join(common.parameters(), { common.FORMAT }),
  kernels = kernels,
}

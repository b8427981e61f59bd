--- attention_backward: its parameters, and the kernels for one choice of them.
local block_mask = require("templates.block_mask.helper")
local features = require("templates.attention.features")
local layout = require("templates.shared.layout")
local naming = require("templates.shared.naming")
local parameters = require("templates.attention.parameters")
local tables = require("gen.tables")
local tile_table = require("templates.attention.tile_table")

local FAMILIES = {
  mma = require("templates.attention_backward.mma"),
  wgmma = require("templates.attention_backward.wgmma"),
  tcgen05 = require("templates.attention_backward.tcgen05"),
}

---@param variant Variant
---@return boolean
local function walks_a_map(variant)
  return variant.family ~= "tcgen05" and features.walks(variant) and true or false
end

---@param variant Variant
---@return integer set with a bit for the slot of each of the pattern's tensors that has a gradient
local function gradient_set(variant)
  local set = 0
  for _, tensor in ipairs(variant.pattern and variant.pattern.tensors or {}) do
    set = set | (tensor.has_gradient and 1 << tensor.slot or 0)
  end
  return set
end

---@param variant Variant
---@return table kernel
local function main_kernel(variant)
  local all_features, walks = features.of(variant), walks_a_map(variant)
  local own_features = features.of_logits(all_features, walks)
  local k = {
    template = "attention_backward/" .. variant.family,
    params = "mk_attention_backward_params",
    qk_dim = layout.round_up(variant.head_dim, 16),
    v_dim = layout.round_up(variant.v_head_dim, 16),
    dtype = variant.dtype,
    features = own_features, -- those that change each logit
    walks = walks,
    visible = walks and tables.named(all_features, "visible") or false,
    dropout = features.any(all_features, "after_softmax"), -- its template
    takes_tickets = false,
    early_queries = 0, -- of a lane's, whose LSEs and deltas load before they are needed
    has_features = #own_features > 0,
    early_feature = #own_features == 1 and own_features[1].may_precede_masks and own_features[1] or false,
    has_derivative = features.any(own_features, "derivative") and true,
    tile_m = variant.tile_m,
    tile_n = variant.tile_n,
    cluster = 1, -- blocks that share a tile
    paired = false,
    work_bytes = 48, -- room for a tile_work
  }
  FAMILIES[variant.family].configure(k, variant)
  k.shared_bytes = k.memory.size
  k.dkv_counters = math.max(k.qk_dim, k.v_dim) > 256 and 8 or 4
  local block_keys = k.tile_n // k.cluster
  local stem = { "attention_backward", "d" .. k.qk_dim, k.v_dim ~= k.qk_dim and "v" .. k.v_dim, k.dtype.name }
  local function named(keys)
    local parts = tables.join(stem, { features.label(all_features, walks), ("%dx%d"):format(k.tile_m, keys) })
    return naming.kernel(variant, table.unpack(parts))
  end
  k.name = named(block_keys)
  k.aliases = k.crowded and { named(64) } or nil -- pairs of blocks once served these head dims
  k.traits = features.with_traits(all_features, {
    walks = walks,
    gradients = gradient_set(variant) > 0 and gradient_set(variant) or nil,
    head_dim = k.qk_dim,
    v_head_dim = k.v_dim,
    dtype = k.dtype,
    tile_m = k.tile_m,
    tile_n = block_keys,
    cluster = k.cluster,
    accum_columns = k.accum_columns,
    dkv_counters = k.dkv_counters,
    speed = k.speed,
  })
  return k
end

--- The helpers serve every head dim, dtype and tile.
---@param variant Variant
---@param name string
---@param threads integer
---@param memory Layout
---@return table kernel
local function helper(variant, name, threads, memory)
  return {
    name = naming.kernel(variant, "backward_" .. name),
    role = "backward_" .. name,
    template = "attention_backward/" .. name,
    params = "mk_attention_backward_params",
    threads = threads,
    blocks_per_sm = 1024 // threads,
    memory = memory,
    shared_bytes = memory.size,
  }
end

--- These helpers recompute the logits, so there is one for each dtype and set of features.
---@param variant Variant
---@param name "dmask"|"dpattern"
---@param memory Layout
---@return table kernel
local function dz_kernel(variant, name, memory)
  local k = helper(variant, name, 128, memory)
  local all_features = features.of(variant)
  k.features, k.dtype = features.of_logits(all_features, true), variant.dtype
  k.visible, k.dropout = tables.named(all_features, "visible") or false, features.any(all_features, "after_softmax")
  k.name = naming.kernel(variant, k.role, k.dtype.name, features.label(all_features))
  k.params, k.blocks_per_sm = ("mk_%s_params"):format(k.role), 2
  k.traits = features.with_traits(all_features, { dtype = k.dtype })
  return k
end

---@param variant Variant
---@return table kernel
local function dpattern_kernel(variant)
  local memory = layout.new()
  memory:region("values", 128 * 16 * 8) -- each thread's 16 values of dZ, and their scores
  local k = dz_kernel(variant, "dpattern", memory)
  k.reads = variant.pattern.gradients
  return k
end

---@param variant Variant
---@return table[]
local function kernels(variant)
  local warp_sums = layout.new()
  warp_sums:region("warp_sums", 4, 32)
  local always = {
    main_kernel(variant),
    tile_table(variant),
    helper(variant, "prepare", 256, layout.new()),
    helper(variant, "sinks", 1024, warp_sums),
  }
  return tables.join(
    always,
    { walks_a_map(variant) and block_mask(variant) or nil },
    { variant.mask and dz_kernel(variant, "dmask", layout.new()) or nil },
    { gradient_set(variant) > 0 and dpattern_kernel(variant) or nil }
  )
end

return {
  summary = "the gradients of attention, with an option to repeat them bit for bit",
  families = { "wgmma", "mma", "tcgen05" },
  covers = { wgmma = FAMILIES.wgmma.covers, tcgen05 = FAMILIES.tcgen05.covers },
  parameters = tables.join(
    {
      parameters.head_dim(512, "the largest head dim served"),
      parameters.v_head_dim(512, "the same for v, if it differs"),
      { name = "dtype", kind = "dtype", values = { "bf16", "f16" }, about = "of q, k, v, out and their gradients" },
    },
    features.parameters(),
    {
      {
        name = "tile_m",
        kind = "integer",
        values = { 16, 32, 64, 128 },
        optional = true,
        about = "queries in a step, in place of the tuned choice",
      },
      {
        name = "tile_n",
        kind = "integer",
        values = { 32, 64, 128 },
        optional = true,
        about = "keys in a tile, in place of the tuned choice",
      },
    }
  ),
  kernels = kernels,
}

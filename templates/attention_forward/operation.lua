--- attention_forward: its parameters, and the kernels for one choice of them.
local block_mask = require("templates.block_mask.helper")
local fault = require("gen.fault")
local features = require("templates.attention.features")
local formats = require("templates.caches.formats")
local layout = require("templates.shared.layout")
local mla = require("templates.attention_forward.mla")
local naming = require("templates.shared.naming")
local parameters = require("templates.attention.parameters")
local pattern = require("templates.attention.patterns.pattern")
local split_helpers = require("templates.attention_forward.split_helpers")
local tables = require("gen.tables")
local tile_table = require("templates.attention.tile_table")

local FAMILIES = {
  mma = require("templates.attention_forward.mma"),
  tcgen05 = require("templates.attention_forward.tcgen05"),
  wgmma = require("templates.attention_forward.wgmma"),
}

local MOST_OUTPUT_COLUMNS = 256 -- that registers hold
local LIST_BLOCK = 128 -- as in include/attention/block_lists.h

---@class ForwardShape What the kernels of one variant have in common.
---@field qk_dim integer
---@field v_dim integer of one part of a head
---@field v_parts integer
---@field dtype Dtype of K and V
---@field k_format CacheFormat|false
---@field v_format CacheFormat|false
---@field is_quantized boolean either has one, and is unpacked to `dtype`
---@field q_dtype Dtype
---@field qk_dtype Dtype in which Q and K are multiplied
---@field out_dtype Dtype
---@field all_features Feature[]
---@field features Feature[] those that the score hook applies
---@field has_features boolean
---@field skips_tiles boolean it walks a map of tiles
---@field visible Feature|false a pattern's, if it is applied as bits
---@field after_softmax string|false the template that changes the weights
---@field paged boolean
---@field split boolean heads are packed into rows, and keys are split by load; it serves caches paged or not
---@field work_blocks string the template that defines its unit of work
---@field fast boolean weights are e4m3
---@field fold boolean it can merge its result into the one that out and lse hold

---@class ForwardKernel: ForwardShape
---@field tile_m integer queries
---@field tile_n integer keys
---@field [string] any

---@class ForwardTile
---@field m integer
---@field n integer
---@field speed integer in TFLOP/s on an H100 over whole tiles, for ranking kernels
---@field succeeds { m: integer, n: integer }? a tile of earlier releases, whose kernel's name now means this one

---@param variant Variant
local function check_dtypes(variant)
  local stored, q, out = variant.dtype.name, variant.q_dtype.name, variant.out_dtype.name
  local q_dtypes = stored == "e4m3" and { "e4m3", "bf16", "f16" } or { stored, "f32" }
  local out_dtypes = q == "e4m3" and { "bf16", "f16" } or stored == "e4m3" and { q } or { stored, "f32" }
  local format = "%s = %s does not go with dtype = %s; legal values: %s"
  if not tables.index_of(q_dtypes, q) then
    fault.raise(format, "q_dtype", q, stored, table.concat(q_dtypes, ", "))
  elseif not tables.index_of(out_dtypes, out) then
    fault.raise(format, "out_dtype", out, stored, table.concat(out_dtypes, ", "))
  elseif variant.head_dim > mla.LATENT and (stored == "e4m3" or q ~= stored) then
    fault.raise("head_dim = %d needs one dtype for q and k; legal values: bf16, f16", variant.head_dim)
  elseif variant.head_dim > mla.LATENT and (variant.dropout or variant.block_mask) then
    fault.raise("dropout and block_mask do not go with head_dim = %d; legal values: up to 512", variant.head_dim)
  elseif
    variant.fold and (out ~= "f32" or variant.v_head_dim > MOST_OUTPUT_COLUMNS or variant.head_dim > mla.LATENT)
  then
    fault.raise("fold needs out_dtype = f32, a head_dim up to 512 and a v_head_dim up to %d", MOST_OUTPUT_COLUMNS)
  elseif variant.fast_fp8 and stored ~= "e4m3" then
    fault.raise("fast_fp8 does not go with dtype = %s; legal values: e4m3", stored)
  elseif variant.fast_fp8 and q ~= "e4m3" then
    fault.raise("fast_fp8 does not go with q_dtype = %s; legal values: e4m3", q)
  end
end

---@param variant Variant
---@return boolean
local function wgmma_covers(variant)
  return not formats.any(variant) or math.max(variant.head_dim, variant.v_head_dim) <= MOST_OUTPUT_COLUMNS
end

---@param variant Variant
---@return boolean
local function is_mla(variant)
  return variant.family == "wgmma" and variant.head_dim > mla.LATENT
end

---@param variant Variant
---@param split boolean
---@return ForwardShape
local function shape_of(variant, split)
  local step = 32 // variant.dtype.bytes -- the columns that one tensor-core instruction takes
  local v_parts = variant.v_head_dim > MOST_OUTPUT_COLUMNS and 2 or 1
  local used, by_bits = features.of(variant), not split and variant.family ~= "tcgen05"
  local of_logits = tables.map(features.of_logits(used, by_bits), function(feature)
    local own = tables.copy(feature)
    own.reads = feature.reads_by_key or feature.reads
    return own
  end)
  local k_format, v_format = formats.of(variant, variant.dtype)
  return {
    qk_dim = layout.round_up(variant.head_dim, step),
    v_dim = v_parts > 1 and layout.round_up(variant.v_head_dim, 128) // 2 or layout.round_up(variant.v_head_dim, step),
    v_parts = v_parts,
    dtype = variant.dtype,
    k_format = k_format,
    v_format = v_format,
    is_quantized = (k_format or v_format) and true,
    q_dtype = variant.q_dtype,
    qk_dtype = variant.q_dtype.bytes == 2 and variant.q_dtype or variant.dtype,
    out_dtype = variant.out_dtype,
    all_features = used,
    features = of_logits,
    has_features = #of_logits > 0,
    skips_tiles = not split and features.walks(variant),
    visible = by_bits and variant.pattern and variant.pattern.visible and pattern.visible_feature(variant.pattern)
      or false,
    after_softmax = features.any(used, "after_softmax"),
    paged = variant.paged and not split,
    split = split,
    work_blocks = split and "attention_forward/split_work" or "attention_forward/work",
    fast = variant.fast_fp8 and variant.family ~= "mma",
    fold = variant.fold and not split,
  }
end

---@param variant Variant
---@param k ForwardKernel
---@param tile { m: integer, n: integer }
---@return string
local function name_of(variant, k, tile)
  local v_head_dim = k.v_dim * k.v_parts
  return naming.kernel(
    variant,
    "attention_forward",
    "d" .. k.qk_dim .. (v_head_dim ~= k.qk_dim and "v" .. v_head_dim or ""),
    k.dtype.name,
    formats.label(k.k_format, k.v_format),
    k.q_dtype ~= k.dtype and "q" .. k.q_dtype.name,
    k.out_dtype ~= k.dtype and "o" .. k.out_dtype.name,
    k.fast and "fast",
    k.paged and "paged",
    k.split and "split",
    k.fold and "fold",
    features.label(k.all_features, k.skips_tiles),
    ("%dx%d"):format(tile.m, tile.n)
  )
end

---@param variant Variant
---@param shape ForwardShape
---@param tile ForwardTile
---@return ForwardKernel
local function main_kernel(variant, shape, tile)
  local k = tables.copy(shape) --[[@as ForwardKernel]]
  k.tile_m, k.tile_n = tile.m, tile.n
  k.name = name_of(variant, k, tile)
  k.aliases = tile.succeeds and { name_of(variant, k, tile.succeeds) }
  k.template = "attention_forward/" .. (is_mla(variant) and "mla" or variant.family)
  k.params = "mk_attention_forward_params"
  k.traits = { head_dim = k.qk_dim, v_head_dim = k.v_dim * k.v_parts, fast_fp8 = k.fast, speed = tile.speed }
  for name in ("dtype q_dtype out_dtype paged tile_m tile_n v_parts split fold"):gmatch("%S+") do
    k.traits[name] = k[name]
  end
  k.traits.k_format, k.traits.v_format = k.k_format or nil, k.v_format or nil
  k.traits.walks = k.skips_tiles
  k.short_tile_first, k.aligns_rows = false, false
  features.with_traits(k.all_features, k.traits)
  local configure = is_mla(variant) and mla.configure or FAMILIES[variant.family].configure
  configure(k, variant)
  k.shared_bytes, k.traits.short_tile_first = k.memory.size, k.short_tile_first
  return k
end

--- The kernel with this tile, or with as many of its keys as the arch's registers and shared memory allow.
---@param variant Variant
---@param shape ForwardShape
---@param tile ForwardTile
---@return ForwardKernel
local function widest_kernel(variant, shape, tile)
  for keys = tile.n, 32, -16 do
    local narrower = tables.copy(tile)
    narrower.n = keys
    local over_budget, k = fault.catch(main_kernel, variant, shape, narrower)
    if not over_budget and k.shared_bytes <= variant.arch.shared_limit then
      return k
    end
  end
  return main_kernel(variant, shape, { m = tile.m, n = 16, speed = tile.speed })
end

--- Lists of blocks need a tile that divides a block.
---@param variant Variant
---@param shape ForwardShape
---@param tile ForwardTile
---@return ForwardKernel
local function kernel_for_lists(variant, shape, tile)
  local within = { m = math.min(tile.m, LIST_BLOCK), n = LIST_BLOCK, speed = tile.speed }
  local widest = widest_kernel(variant, shape, { m = within.m, n = tile.n, speed = tile.speed })
  while within.n > widest.tile_n do
    within.n = within.n // 2
  end
  return within.m == widest.tile_m and within.n == widest.tile_n and widest or main_kernel(variant, shape, within)
end

--- Earlier releases took a narrower tile for a pattern that reads a tensor anywhere, or is a cap.
---@param variant Variant
---@param list ForwardKernel[] the first gains the name
local function add_earlier_name(variant, list)
  local shape = shape_of(variant, list[1].split)
  for _, feature in ipairs(shape.all_features) do
    if feature.pattern and feature.reads == "score" then
      feature.reads, feature.is_arbitrary = "place", true
    end
  end
  shape.features, shape.has_features = features.of_logits(shape.all_features), true
  local name = widest_kernel(variant, shape, FAMILIES[variant.family].tiles(shape, variant.arch)[1]).name
  list[1].aliases = not tables.named(list, name) and { name } or nil
end

---@param variant Variant
---@return table[]
local function split_kernels(variant)
  local shape = shape_of(variant, true)
  if not variant.split or shape.v_parts > 1 or shape.after_softmax or variant.family == "tcgen05" then
    return {}
  end
  local tile = FAMILIES[variant.family].tiles(shape, variant.arch)[1]
  local k = widest_kernel(variant, shape, tile)
  if variant.pattern then
    add_earlier_name(variant, { k })
  end
  return tables.join({ k }, split_helpers(variant))
end

--- One split-KV kernel serves every MLA call.
---@param variant Variant
---@return table[]
local function mla_kernels(variant)
  local shape = shape_of(variant, true)
  shape.qk_dim, shape.v_dim, shape.v_parts = mla.LATENT + mla.ROPE, mla.LATENT, 1
  return tables.join({ main_kernel(variant, shape, mla.tile(variant)) }, split_helpers(variant))
end

---@param variant Variant
---@return table[]
local function kernels(variant)
  check_dtypes(variant)
  if variant.family == "wgmma" and not wgmma_covers(variant) then
    fault.raise("over head_dim = %d, k_format and v_format need the family mma", MOST_OUTPUT_COLUMNS)
  elseif is_mla(variant) then
    return mla_kernels(variant)
  end
  local shape = shape_of(variant, false)
  local tiles = FAMILIES[variant.family].tiles(shape, variant.arch)
  local has_own_tile = variant.tile_m or variant.tile_n
  if has_own_tile then
    tiles = { { m = variant.tile_m or tiles[1].m, n = variant.tile_n or tiles[1].n, speed = tiles[1].speed } }
  end
  local list = tables.map(tiles, function(tile)
    local build = variant.tile_n and main_kernel or variant.block_mask and kernel_for_lists or widest_kernel
    return build(variant, shape, tile)
  end)
  if variant.block_mask and (LIST_BLOCK % list[1].tile_n ~= 0 or LIST_BLOCK % tiles[1].m ~= 0 and has_own_tile) then
    fault.raise("block_mask needs a tile_m and a tile_n that divide %d", LIST_BLOCK)
  elseif variant.pattern and not variant.tile_n then
    add_earlier_name(variant, list)
  end
  local helpers = { tile_table(variant), shape.skips_tiles and block_mask(variant) or nil }
  return tables.join(list, helpers, split_kernels(variant))
end

---@param name string
---@param step integer
---@param about string
---@return Parameter
local function tile_size(name, step, about)
  return { name = name, kind = "integer", min = step, max = 256, multiple_of = step, optional = true, about = about }
end

return {
  summary = "attention over dense, packed or paged batches, with causal masks, windows, grouped heads and sinks",
  families = { "wgmma", "mma", "tcgen05" },
  covers = { wgmma = wgmma_covers, tcgen05 = FAMILIES.tcgen05.covers },
  parameters = tables.join(
    {
      parameters.head_dim(576, "the largest, of q and k; over 512, v is the first columns of k (MLA)"),
      parameters.v_head_dim(512, "the largest, of v and out; by default head_dim, up to 512"),
      { name = "dtype", kind = "dtype", values = { "bf16", "f16", "e4m3" }, about = "of k and v" },
      {
        name = "q_dtype",
        kind = "dtype",
        values = { "bf16", "f16", "e4m3", "f32" },
        default = function(variant)
          return variant.dtype
        end,
        about = "dtype (the default), f32 over 16 bits, or 16 bits over e4m3",
      },
      parameters.out_dtype("by default q_dtype, or bf16 for e4m3"),
      parameters.flag("paged", "k and v are reached through a page table"),
    },
    features.parameters(),
    formats.PARAMETERS,
    {
      parameters.flag("fast_fp8", "rounds the softmax's weights to e4m3 too, where that is faster"),
      parameters.flag("fold", "can merge its result into the one that an f32 out and lse hold"),
      tile_size("tile_m", 64, "queries in a tile, in place of the tuned choice"),
      tile_size("tile_n", 16, "keys in a tile, in place of the tuned choice"),
      {
        name = "split",
        kind = "boolean",
        default = function(variant)
          return not (variant.tile_m or variant.tile_n)
        end,
        about = "adds the split-KV kernel, for few queries and mixed batches; by default, unless a tile is given",
      },
    }
  ),
  kernels = kernels,
}

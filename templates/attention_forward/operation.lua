--- attention_forward: its parameters, and the kernels for one choice of them.
local layout = require("templates.shared.layout")
local naming = require("templates.shared.naming")
local tile_table = require("templates.shared.tile_table")

local FAMILIES = {
  mma = require("templates.attention_forward.mma"),
  wgmma = require("templates.attention_forward.wgmma"),
}

---@class ForwardTile
---@field m integer queries
---@field n integer keys
---@field speed integer in TFLOP/s on an H100 over whole tiles, for ranking kernels

---@param variant Variant
---@param shape table what the variant's kernels have in common
---@return ForwardTile[]
local function tiles_for(variant, shape)
  local tiles = FAMILIES[variant.family].tiles(shape, variant.arch)
  if variant.tile_m or variant.tile_n then
    return { { m = variant.tile_m or tiles[1].m, n = variant.tile_n or tiles[1].n, speed = tiles[1].speed } }
  end
  return tiles
end

---@param variant Variant
---@return table[]
local function kernels(variant)
  local dim = layout.round_up(variant.head_dim, 16)
  local shape = { qk_dim = dim, v_dim = dim, dtype = variant.dtype }
  local list = {}
  for index, tile in ipairs(tiles_for(variant, shape)) do
    local k = {
      name = naming.kernel(
        variant,
        "attention_forward",
        "d" .. dim,
        variant.dtype.name,
        ("%dx%d"):format(tile.m, tile.n),
        variant.x
      ),
      template = "attention_forward/" .. variant.family,
      params = "mk_attention_forward_params",
      tile_m = tile.m,
      tile_n = tile.n,
      traits = {
        head_dim = shape.qk_dim,
        v_head_dim = shape.v_dim,
        dtype = shape.dtype,
        tile_m = tile.m,
        tile_n = tile.n,
        speed = tile.speed,
      },
    }
    for key, value in pairs(shape) do
      k[key] = value
    end
    FAMILIES[variant.family].configure(k, variant)
    k.shared_bytes = k.memory.size
    list[index] = k
  end
  list[#list + 1] = tile_table(variant)
  return list
end

return {
  summary = "attention over dense or packed batches, with causal masks, windows and grouped heads",
  families = { "wgmma", "mma" },
  parameters = {
    { name = "head_dim", kind = "integer", min = 8, max = 256, multiple_of = 8, about = "the largest head dim served" },
    { name = "dtype", kind = "dtype", values = { "bf16", "f16" }, about = "of q, k, v and out" },
    {
      name = "tile_m",
      kind = "integer",
      min = 64,
      max = 256,
      multiple_of = 64,
      optional = true,
      about = "queries in a tile, in place of the tuned choice",
    },
    {
      name = "tile_n",
      kind = "integer",
      min = 16,
      max = 256,
      multiple_of = 16,
      optional = true,
      about = "keys in a tile, in place of the tuned choice",
    },
  },
  kernels = kernels,
}

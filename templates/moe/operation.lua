--- moe: a sort, the first product with its activation, a plain second product, and the sum of each token's rows.
local layer = require("templates.moe.layer")
local tables = require("gen.tables")

---@param variant Variant
---@return integer[] heights of the fused product's tiles; unless the manifest chooses, Hopper has one for decoding too
local function tiles(variant)
  if variant.tile_m then
    return { variant.tile_m }
  end
  return { layer.TILE_M[variant.family], variant.family == "wgmma" and layer.DECODE_TILE_M or nil }
end

---@param variant Variant
---@return table[]
local function kernels(variant)
  local products = tables.map(tiles(variant), function(tile_m)
    return layer.fused_product(variant, "forward", tile_m)
  end)
  return tables.join(products, { layer.helper(variant, "moe/combine") })
end

---@param variant Variant
---@return table[]
local function uses(variant)
  return tables.map(tiles(variant), function(tile_m)
    return layer.plain_product(variant, layer.stored_form(variant, "forward"), tile_m == 64 and tile_m or nil)
  end)
end

return {
  summary = "a whole layer of experts, from tokens and their chosen experts",
  families = { "wgmma", "mma" },
  parameters = layer.PARAMETERS,
  kernels = kernels,
  uses = uses,
}

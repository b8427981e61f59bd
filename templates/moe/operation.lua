--- moe: a sort, the first product with its activation, a plain second product, and the sum of each token's rows.
local fault = require("gen.fault")
local formats = require("templates.grouped_gemm.formats")
local layer = require("templates.moe.layer")
local tables = require("gen.tables")

local QUANTIZED_TILE_M = { packed = 256, block_scaled = 128 } -- on Hopper

---@param variant Variant
---@return integer[] heights of the fused product's tiles; unless the manifest chooses, decoding may have its own
local function tiles(variant)
  local format = formats.find(variant.format)
  if variant.tile_m then
    return { variant.tile_m }
  elseif format then
    local tallest = variant.family == "wgmma" and QUANTIZED_TILE_M[format.pack and "packed" or "block_scaled"]
    return { tallest or layer.TILE_M[variant.family], layer.DECODE_TILE_M }
  end
  return { layer.TILE_M[variant.family], variant.family == "wgmma" and layer.DECODE_TILE_M or nil }
end

---@param variant Variant
---@return table[]
local function kernels(variant)
  if variant.format and variant.transposed then
    fault.raise("format = %s takes no transposed weights", variant.format)
  elseif variant.format == "fp8_block" and variant.dtype.name ~= "bf16" then
    fault.raise("format = fp8_block takes no %s; legal values of dtype: bf16", variant.dtype.name)
  end
  local products = tables.map(tiles(variant), function(tile_m)
    return layer.fused_product(variant, "forward", tile_m)
  end)
  if not (variant.tile_m or variant.format or variant.transposed) then
    local thin = { layer.fused_product(variant, "forward", layer.THIN_TILE_M), layer.thin_down(variant) }
    products = tables.join(products, thin)
  end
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
  parameters = tables.join(layer.PARAMETERS, { formats.PARAMETER }),
  kernels = kernels,
  uses = uses,
}

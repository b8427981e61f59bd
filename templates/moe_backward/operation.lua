--- moe_backward: a fused product that differentiates the activation, and plain ones for x and the weights.
local layer = require("templates.moe.layer")
local layout = require("templates.shared.layout")

---@param variant Variant
---@return table[]
local function kernels(variant)
  local memory = layout.new()
  memory:region("partial_sums", 8 * 4, layer.HELPER_THREADS)
  return {
    layer.fused_product(variant, "dx", variant.tile_m or layer.TILE_M[variant.family]),
    layer.helper(variant, "moe/combine"),
    layer.helper(variant, "moe_backward/dweights"),
    layer.helper(variant, "moe_backward/dbias", memory),
  }
end

---@param variant Variant
---@return table[]
local function uses(variant)
  return { layer.plain_product(variant, layer.stored_form(variant, "dx")), layer.plain_product(variant, "dw") }
end

return {
  summary = "the gradients of a layer of experts",
  families = { "wgmma", "mma" },
  parameters = layer.PARAMETERS,
  kernels = kernels,
  uses = uses,
}

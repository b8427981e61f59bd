--- What moe and moe_backward share: their parameters, their fused product, and the kernels around it.
local activations = require("templates.moe.activations")
local dtype = require("gen.dtype")
local formats = require("templates.grouped_gemm.formats")
local forms = require("templates.grouped_gemm.forms")
local layout = require("templates.shared.layout")
local mma = require("templates.grouped_gemm.mma")
local naming = require("templates.shared.naming")
local portable = require("templates.shared.portable")
local tables = require("gen.tables")
local thin = require("templates.grouped_gemm.thin")
local tma = require("templates.grouped_gemm.tma")
local wgmma = require("templates.grouped_gemm.wgmma")

local layer = {}

local ACTIVATION_NAMES = tables.names(activations)
local CONSUMER_WARPS, THIN_UP_WARPS, THIN_DOWN_WARPS = 8, 8, 16

layer.HELPER_THREADS = 256
layer.THIN_TILE_M, layer.DECODE_TILE_M = 1, 64
layer.TILE_M = { wgmma = 192, mma = mma.TILE_M }

--- Rows that are staged at a time: the most that leave the tile's ring its stages.
local STAGED_ROWS = { [64] = 64, [128] = 64, [192] = 96, [256] = 128 }
local STAGED_ROWS_BESIDE_SCALES = 32
local MOST_SCALED_ROWS = 128 -- whose sums for one block fit the registers beside the tile's

---@type Parameter
layer.ACTIVATION = {
  name = "activation",
  kind = "choice",
  values = ACTIVATION_NAMES,
  default = "swiglu",
  about = "between the two products",
}

---@type Parameter
layer.TRANSPOSED = {
  name = "transposed",
  kind = "boolean",
  default = false,
  about = "the weights' last two axes are stored swapped",
}

---@type Parameter[]
layer.PARAMETERS = {
  { name = "dtype", kind = "dtype", values = { "bf16", "f16" }, about = "of x and the weights" },
  layer.ACTIVATION,
  layer.TRANSPOSED,
  {
    name = "tile_m",
    kind = "integer",
    values = { 64, 128, 192 },
    optional = true,
    about = "the most rows in a tile of the fused product; 64 suits experts with few rows",
  },
}

---@type table<string, fun(k: table, variant: Variant)>
local FAMILIES = {}

function FAMILIES.mma(k)
  k.tile_n = 128
  mma.configure(k)
  k.w_part = layout.new():tile("w_half", k.tile_n // 2, k.tile_k, k.dtype) -- a square, if w may be stored either way
end

function FAMILIES.thin_up(k)
  k.params = "mk_moe_thin_up_params"
  thin.configure(k, THIN_UP_WARPS, function(memory)
    memory:tile("staging", thin.TILE_M, thin.TILE_N, k.out_dtype)
  end)
end

--- A decoding step has few tiles, so narrow ones reach more SMs. Packed weights are unpacked once for each tile, so
--- theirs are tall and narrow.
function FAMILIES.wgmma(k, variant)
  local has_blocks = formats.is_block_scaled(k)
  k.row_step, k.promotes = 16, false
  k.widest_product = has_blocks and math.min(k.tile_m, MOST_SCALED_ROWS) or k.tile_m
  k.tile_n = (k.tile_m == layer.DECODE_TILE_M or formats.is_packed(k) or k.widest_product < k.tile_m) and 128 or 256
  k.heights, k.speed = wgmma.heights(k), 780
  k.threads, k.blocks_per_sm, k.gather_warps = 32 * (4 + CONSUMER_WARPS), 1, 3
  k.consumer_registers, k.producer_registers = 232, 40
  local staged_rows = has_blocks and k.tile_n == 256 and STAGED_ROWS_BESIDE_SCALES or STAGED_ROWS[k.tile_m]
  tma.lay_out(k, wgmma.share_sm(k, variant.arch.shared_limit), CONSUMER_WARPS, function(_, memory)
    k.staging = memory:tile("staging", staged_rows, k.tile_n, k.out_dtype)
  end)
end

---@param name string
---@return Activation
function layer.activation_named(name)
  return activations[tables.index_of(ACTIVATION_NAMES, name)]
end

--- The layer quantises x for block-scaled weights.
---@param variant Variant
---@return Dtype
local function operand_dtype(variant)
  return variant.format == "fp8_block" and assert(dtype.find("e4m3")) or variant.dtype
end

--- The product whose rows are gathered, and whose sums go to the operation's epilogue hook.
---@param variant Variant
---@param form "forward"|"dx" with weights that are not transposed
---@param tile_m integer
---@return table kernel
function layer.fused_product(variant, form, tile_m)
  local activation, operands = layer.activation_named(variant.activation), operand_dtype(variant)
  local family = tile_m == layer.THIN_TILE_M and "thin_up" or variant.family
  local k = {
    template = "moe/" .. family,
    params = "mk_moe_params",
    epilogue = variant.op .. "/epilogue",
    activation = activation,
    dtype = operands,
    out_dtype = variant.dtype,
    form = forms[layer.stored_form(variant, form)],
    scaled = operands.bytes == 1,
    format = formats.find(variant.format),
    pairs_split = "rows",
    tile_m = tile_m,
    tile_k = layout.PANEL_WIDTH // operands.bytes,
    fixed = {},
  }
  FAMILIES[family](k, variant)
  k.shared_bytes = k.memory.size
  k.requantizes = k.scaled and activation.gate ~= nil and k.tile_n == 256 -- its units are then one block
  local tile = ("%dx%d"):format(k.tile_m, k.tile_n)
  local weights = variant.transposed and "transposed" or variant.format
  k.name = naming.kernel(k.arch and k or variant, variant.op, activation.name, variant.dtype.name, weights, tile)
  k.traits = {
    dtype = variant.dtype,
    activation = activation,
    transposed = variant.transposed,
    tile_m = k.tile_m,
    tile_n = k.tile_n,
    speed = k.speed,
    format = k.format,
    requantizes = k.requantizes,
  }
  return k
end

--- Transposed weights trade forward for dx, and dx for forward.
---@param variant Variant
---@param form "forward"|"dx"
---@return "forward"|"dx"
function layer.stored_form(variant, form)
  return (form == "dx") ~= variant.transposed and "dx" or "forward"
end

---@param variant Variant
---@param form string
---@param tile_m integer?
---@return table variant of grouped_gemm
function layer.plain_product(variant, form, tile_m)
  local product = { op = "grouped_gemm", form = form, fast_accum = false, tile_m = tile_m }
  product.dtype, product.format = operand_dtype(variant), variant.format
  return product
end

---@param variant Variant
---@param template string such as "moe/combine"
---@param memory Layout?
---@return table kernel
function layer.helper(variant, template, memory)
  local role = "moe_" .. template:match("[^/]+$")
  return portable.kernel({
    name = role .. "_" .. variant.dtype.name,
    role = role,
    template = template,
    params = ("mk_%s_params"):format(role),
    dtype = variant.dtype,
    threads = layer.HELPER_THREADS,
    blocks_per_sm = 3,
    memory = memory,
    traits = { dtype = variant.dtype },
  })
end

--- What follows the fused product of THIN_TILE_M rows.
---@param variant Variant
---@return table kernel
function layer.thin_down(variant)
  return thin.configure(layer.helper(variant, "moe/thin_down"), THIN_DOWN_WARPS, function(memory)
    memory:region("outputs", 8 * thin.TILE_N, THIN_DOWN_WARPS)
  end)
end

return layer

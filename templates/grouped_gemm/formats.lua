--- The formats of quantised weights: each file in templates/formats/ is one. docs/kernels/quantized.md tells how to add
--- another.
local assets = require("gen.assets")
local fault = require("gen.fault")
local layout = require("templates.shared.layout")
local portable = require("templates.shared.portable")
local tables = require("gen.tables")
local template = require("gen.template")

---@class Format
---@field name string
---@field enum string its name in C
---@field dtypes string[] of x
---@field loops string the template whose blocks load and multiply it
---@field bits integer of a code
---@field group integer the depth that shares a scale
---@field pack fun()? the block that defines packed_code and packed_scale, if mk_pack_weights must shuffle it
---@field unpack fun(dtype: Dtype)? the block that defines unpack_pair
---@field scale_bits integer? of a packed scale
---@field headroom table<string, integer>? by dtype: unpack_pair's weights are too small by this power of two
---@field column_bytes integer? packed, for each step of one column

local formats = {}

formats.PACKED_DEPTH = 64 -- MK_PACKED_DEPTH
local STRIP_COLUMNS = 64 -- MK_STRIP_COLUMNS

---@type Format[]
formats.ALL = tables.map(assets.list("templates/formats/"), function(path)
  local format = template.use(path:match("^templates/(.*)%.cu%.in$"))
  format.enum = "MK_FORMAT_" .. format.name:upper()
  format.column_bytes = format.pack and formats.PACKED_DEPTH * (format.bits + format.scale_bits / format.group) // 8 | 0
  return format
end)

---@type Parameter
formats.PARAMETER = {
  name = "format",
  kind = "choice",
  values = tables.names(formats.ALL),
  optional = true,
  about = "how the weights are quantised",
}

---@param name string?
---@return Format|false
function formats.find(name)
  return formats.ALL[tables.index_of(formats.PARAMETER.values, name)] or false
end

--- The format that a grouped GEMM asks for, if it is legal.
---@param variant Variant
---@return Format|false
function formats.of(variant)
  local format = formats.find(variant.format)
  if format and (variant.form ~= "forward" or variant.fast_accum) then
    fault.raise("format = %s takes neither fast_accum nor a form other than forward", format.name)
  elseif format and not tables.index_of(format.dtypes, variant.dtype.name) then
    local legal = table.concat(format.dtypes, ", ")
    fault.raise("format = %s takes no %s; legal values of dtype: %s", format.name, variant.dtype.name, legal)
  end
  return format
end

---@param k table the kernel
---@return boolean
function formats.is_packed(k)
  return k.format and k.format.pack ~= nil
end

---@param k table the kernel
---@return boolean
function formats.is_block_scaled(k)
  return k.format and not k.format.pack
end

---@param format Format
---@param depth integer
---@return integer
function formats.packed_row_bytes(format, depth)
  return 4 + layout.round_up(depth, formats.PACKED_DEPTH) // formats.PACKED_DEPTH * format.column_bytes
end

--- For each strip, its columns' factors and then one step.
---@param k table the kernel
---@param memory Layout
---@param stages integer
---@return Region
function formats.packed_tile(k, memory, stages)
  local strip = STRIP_COLUMNS * (4 + k.format.column_bytes)
  return memory:region("w_tile", k.tile_n // STRIP_COLUMNS * strip, stages, layout.PANEL_WIDTH)
end

--- What makes a format's operands: the kernel of mk_pack_weights, or that of mk_quantize.
---@param format Format
---@return table kernel
function formats.helper(format)
  local role = format.pack and "pack_weights" or "quantize"
  return portable.kernel({
    name = format.pack and "pack_weights_" .. format.name or "quantize_rows",
    role = role,
    template = "grouped_gemm/" .. role,
    params = ("mk_%s_params"):format(role),
    format = format,
    threads = 256,
    blocks_per_sm = 3,
    traits = format.pack and { format = format },
  })
end

return formats

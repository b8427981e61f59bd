--- The formats of a quantised KV cache: each file in formats/ is one. Its place in manifests and names, the host's
--- checks, and the code that reads and writes its rows all follow from that file.
local assets = require("gen.assets")
local fault = require("gen.fault")
local layout = require("templates.shared.layout")
local tables = require("gen.tables")

---@class CacheFormat
---@field name string
---@field enum string? its name in C, which follows from that
---@field codes "int8"|"e4m3"|"int4" int4 counts from -8, and a group's first half is in the low bits of its bytes
---@field scales "f32"|"f16"|"e8m0"
---@field scales_lie "before_group"|"after_row"|"after_page" after its codes, or after all else of the page's rows
---@field group integer? the columns that share a scale; by default a whole row
---@field columns integer? the only head dim that it has; its rows are then both keys and values
---@field rotary integer? the last columns, which end the row and stay bf16
---@field alignment integer in bytes, of a row
---@field scale string C for the scale, over `peak`, the group's first value of the largest size
---@field code string C for the float that is then cut to an integer, or rounded to e4m3, over `x` and `scale`

local formats = {}

local WIDEST_V = 512 -- wider keys are MLA's, and hold the values

formats.CODE_BITS = { int8 = 8, e4m3 = 8, int4 = 4 }
formats.SCALE_BYTES = { f32 = 4, f16 = 2, e8m0 = 1 }

---@type CacheFormat[]
formats.ALL = tables.map(assets.list("templates/caches/formats/"), function(path)
  local format = require((path:gsub("%.lua$", ""):gsub("/", ".")))
  format.enum = "MK_CACHE_" .. format.name:upper()
  return format
end)

local NAMES = tables.join({ "plain" }, tables.names(formats.ALL))

--- A manifest key such as k_format. Its value is a name, for formats.find.
---@param name string
---@param about string
---@return Parameter
function formats.parameter(name, about)
  return { name = name, kind = "choice", values = NAMES, optional = true, about = about }
end

formats.PARAMETERS = {
  formats.parameter("k_format", "how k is quantised"),
  formats.parameter("v_format", "how v is quantised; by default as k"),
}

---@param name string?
---@return CacheFormat|false format false for a plain cache
function formats.find(name)
  return formats.ALL[tables.index_of(tables.names(formats.ALL), name)] or false
end

--- The head dim is a multiple of this.
---@param format CacheFormat
---@return integer
function formats.column_step(format)
  return format.columns or format.group or 16
end

--- The bytes of a row's scales, where those lie together.
---@param format CacheFormat
---@return integer
function formats.scale_bytes(format)
  local count = format.columns and (format.columns - (format.rotary or 0)) // format.group or 1
  return format.scales_lie == "before_group" and 0 or layout.round_up(count * formats.SCALE_BYTES[format.scales], 4)
end

--- The bytes of a row's first columns, with the scales that lie among them.
---@param format CacheFormat
---@param columns integer
---@return integer
function formats.code_bytes(format, columns)
  local among = format.scales_lie == "before_group" and columns // format.group * formats.SCALE_BYTES[format.scales]
  return columns * formats.CODE_BITS[format.codes] // 8 + (among or 0)
end

--- All that a row of this many columns takes.
---@param format CacheFormat
---@param columns integer
---@return integer
function formats.row_bytes(format, columns)
  local rotary = format.rotary or 0
  return formats.code_bytes(format, columns - rotary) + formats.scale_bytes(format) + 2 * rotary
end

--- Where the rotary columns start in a row.
---@param format CacheFormat
---@return integer
function formats.rotary_offset(format)
  local scales = format.scales_lie == "after_row" and formats.scale_bytes(format) or 0
  return formats.code_bytes(format, format.columns - format.rotary) + scales
end

---@class Staged Rows in shared memory as they are stored, each in a slot; see staging.cu.in.
---@field format CacheFormat
---@field chunks integer of 16 bytes, the most that a row touches
---@field slot_bytes integer an odd number of chunks, which spreads the rows over the banks
---@field table integer its offset
---@field bytes integer

---@param format CacheFormat|false
---@param rows integer
---@param columns integer
---@return Staged|false
function formats.staged(format, rows, columns)
  if not format then
    return false
  end
  local apart = format.scales_lie == "after_page" -- so that they take a chunk of their own
  local bytes = formats.row_bytes(format, columns) - (apart and formats.scale_bytes(format) or 0)
  local chunks = layout.round_up(bytes + 16 - format.alignment, 16) // 16
  local slot_bytes = 16 * (chunks + (apart and 1 or 0) | 1)
  local size = layout.round_up(rows * (slot_bytes + 4), layout.PANEL_WIDTH)
  return { format = format, chunks = chunks, slot_bytes = slot_bytes, table = rows * slot_bytes, bytes = size }
end

--- Refuses a head dim that the format does not have.
---@param format CacheFormat|false
---@param key string that named the format
---@param head_dim integer
function formats.check(format, key, head_dim)
  if format and format.columns and head_dim ~= format.columns then
    fault.raise("%s = %s does not go with head_dim = %d; legal values: %d", key, format.name, head_dim, format.columns)
  end
end

---@param variant table<string, any> or a shape
---@return boolean -- whether its k or v has a format
function formats.any(variant)
  return (formats.find(variant.k_format) or formats.find(variant.v_format)) and true
end

--- The formats that an attention variant asks for, if they are legal.
---@param variant Variant
---@param plain Dtype of a k or v that has no format
---@return CacheFormat|false k
---@return CacheFormat|false v
function formats.of(variant, plain)
  local k, v = formats.find(variant.k_format), formats.find(variant.v_format or variant.k_format)
  local latent = k and k.columns or v and v.columns
  if (k or v) and plain.bytes ~= 2 then
    fault.raise("k_format and v_format do not go with a cache of %s; legal values: bf16, f16", plain.name)
  elseif k ~= v and (latent or variant.head_dim > WIDEST_V) then
    fault.raise("v is the first columns of k here, so v_format must be k_format")
  end
  formats.check(k, "k_format", variant.head_dim)
  return k, v
end

--- Part of a kernel's name.
---@param k CacheFormat|false
---@param v CacheFormat|false
---@return string|false
function formats.label(k, v)
  if k == v then
    return k and k.name
  end
  return ("k%s_v%s"):format(k and k.name or "plain", v and v.name or "plain")
end

return formats

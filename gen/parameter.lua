-- Reads and describes the values of an operation's parameters.

local dtype = require("gen.dtype")
local fault = require("gen.fault")
local tables = require("gen.tables")

---@class Parameter
---@field name string
---@field kind "integer"|"dtype"|"boolean"|"choice"|"entry"
---@field about string
---@field values (string|integer)[]? The legal values; dtypes go by name.
---@field section ManifestSection? Of an entry: the part of the manifest that defines its values.
---@field min integer?
---@field max integer?
---@field multiple_of integer?
---@field default any A value, or a function of the variant's earlier parameters.
---@field optional boolean? It may stay nil.

local parameter = {}

local LARGEST_INTEGER = 0x7fffffff
local BOOLEANS = { ["true"] = true, yes = true, on = true, ["false"] = false, no = false, off = false }

---Each returns nil for what it cannot read.
---@type table<string, fun(value: any, declared: Parameter): any>
local READERS = {}

function READERS.integer(value, declared)
  local number = tonumber(value)
  local integer = number and math.tointeger(number)
  local is_legal = integer
    and integer >= (declared.min or 0)
    and integer <= (declared.max or LARGEST_INTEGER)
    and integer % (declared.multiple_of or 1) == 0
  return is_legal and integer or nil
end

function READERS.dtype(value)
  return dtype.find(value)
end

function READERS.boolean(value)
  return BOOLEANS[tostring(value):lower()]
end

function READERS.choice(value, declared)
  for _, choice in ipairs(declared.values) do
    if tostring(choice):lower() == tostring(value):lower() then
      return choice
    end
  end
  return nil
end

---A value as a manifest spells it: table entries go by name.
---@param value any
---@return string|integer|boolean
function parameter.plain(value)
  return type(value) == "table" and value.name or value
end

---@param declared Parameter
---@return string
function parameter.legal_values(declared)
  if declared.values then
    return table.concat(declared.values, ", ")
  elseif declared.kind == "dtype" then
    return table.concat(tables.names(dtype.all()), ", ")
  elseif declared.kind == "boolean" then
    return "true, false"
  elseif declared.section then
    return "the names in the manifest's " .. declared.section.name
  end
  return ("%s from %d%s"):format(
    declared.multiple_of and "multiples of " .. declared.multiple_of or "integers",
    declared.min or 0,
    declared.max and " to " .. declared.max or " up"
  )
end

---@param declared Parameter
---@param spelling any
---@param definitions Definitions? Those of the manifest, for an entry.
---@return any
function parameter.parse(declared, spelling, definitions)
  if declared.section then
    local entries = assert(definitions)[declared.section.name]
    local names = next(entries) and tables.sorted_keys(entries)
      or { "none, as the manifest has no " .. declared.section.name }
    return entries[spelling] or fault.unknown(declared.name, spelling, names)
  end
  local value = READERS[declared.kind](spelling, declared)
  if value == nil or (declared.values and not tables.index_of(declared.values, parameter.plain(value))) then
    local legal = parameter.legal_values(declared)
    fault.raise("%s cannot be %s; legal values: %s", declared.name, fault.show(spelling), legal)
  end
  return value
end

---@param declared Parameter One with `values`, or a boolean, or an integer with a `max`.
---@return any[]
function parameter.all_values(declared)
  local spellings = declared.values or declared.kind == "boolean" and { "false", "true" } or {}
  if #spellings == 0 then
    for value = declared.min or 0, assert(declared.max, "a tunable integer needs a max") do
      spellings[#spellings + 1] = READERS.integer(value, declared)
    end
  end
  return tables.map(spellings, function(spelling)
    return parameter.parse(declared, spelling)
  end)
end

---@param declared Parameter
---@param variant Variant Holds the parameters declared before this one.
---@return any
function parameter.default(declared, variant)
  local default = declared.default
  if type(default) == "function" then
    default = default(variant)
  end
  if declared.kind == "dtype" and type(default) == "string" then
    return dtype.find(default)
  end
  return default
end

---@param name string A manifest key.
---@return string
function parameter.flag(name)
  return "--" .. name:gsub("_", "-")
end

return parameter

-- Reads and writes JSON files.

local disk = require("gen.disk")
local dkjson = require("dkjson")
local fault = require("gen.fault")
local tables = require("gen.tables")
local version = require("gen.version")

local json = {}

json.null = dkjson.null

local MAX_MEGABYTES = 16

---@param value any
---@return boolean
function json.is_object(value)
  return type(value) == "table" and (getmetatable(value) or {}).__jsontype == "object"
end

---@param text string
---@return any value In it, null is `json.null`.
---@return string? problem
function json.decode(text)
  local decoded, value, position, message = pcall(dkjson.decode, text, 1, json.null)
  if not decoded and tostring(value):find("not enough memory") then
    error(value, 0)
  elseif not decoded or message then
    return nil, message or "it is nested too deeply, or malformed"
  end
  return value, text:find("%S", position) and "more text follows the value" or nil
end

---@alias Schema "string"|"integer"|{ each: Schema?, fields: table<string, Schema>?, optional: Schema? }

---`each` stands for a list or an object whose values are all alike, and `optional` for a value that may be absent.
---@param value any
---@param schema Schema
---@return boolean
function json.conforms(value, schema)
  if type(schema) == "string" then
    return (type(value) == "number" and math.type(value) or type(value)) == schema
  elseif schema.optional then
    return value == nil or json.conforms(value, schema.optional)
  elseif type(value) ~= "table" or value == json.null then
    return false
  end
  for key in pairs(schema.fields or value) do
    if not json.conforms(value[key], schema.each or schema.fields[key]) then
      return false
    end
  end
  return true
end

---@param path string
---@return table object In it, null is `json.null`.
function json.read(path)
  local text = disk.read_text(path, MAX_MEGABYTES)
  for _, word in ipairs({ "NaN", "%-?Infinity" }) do -- Python writes these, though JSON lacks them.
    text = text:gsub("([:%[,]%s*)(" .. word .. ")%f[%s,%]}]", '%1"%2"')
  end
  local value, problem = json.decode(text)
  if problem then
    fault.raise_at(path, "is not JSON: %s", problem)
  elseif not json.is_object(value) then
    fault.raise_at(path, "must hold a JSON object, in braces")
  end
  return value --[[@as table]]
end

---Reads a file of Moonkiln's own, which states its format.
---@param path string
---@param format integer
---@param what string Such as "a tuning file".
---@return table
function json.read_versioned(path, format, what)
  local data = json.read(path)
  if math.type(data.format) == "integer" and data.format > format then
    fault.raise_at(
      path,
      "has format %d, and moonkiln %s reads format %d; use a newer one",
      data.format,
      version,
      format
    )
  elseif data.format ~= format then
    fault.raise_at(path, "is not %s", what)
  end
  return data
end

---@param value any
---@return any copy Whose objects are written in the order of their keys.
local function ordered(value)
  if type(value) ~= "table" or value == json.null then
    return value
  end
  local copy = {}
  for key, item in pairs(value) do
    copy[key] = ordered(item)
  end
  return setmetatable(copy, { __jsonorder = tables.sorted_keys(copy) })
end

---@param data table
---@return string text The same for equal data.
function json.encode(data)
  return dkjson.encode(ordered(data), { indent = true }) .. "\n"
end

return json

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

---@param path string
---@return table object In it, null is `json.null`.
function json.read(path)
  local text = disk.read_text(path, MAX_MEGABYTES)
  for _, word in ipairs({ "NaN", "%-?Infinity" }) do -- Python writes these, though JSON lacks them.
    text = text:gsub("([:%[,]%s*)(" .. word .. ")%f[%s,%]}]", '%1"%2"')
  end
  local decoded, value, position, message = pcall(dkjson.decode, text, 1, json.null)
  if not decoded or message then
    fault.raise_at(path, "is not JSON: %s", message or "it is nested too deeply, or malformed")
  elseif not json.is_object(value) then
    fault.raise_at(path, "must hold a JSON object, in braces")
  elseif text:find("%S", position) then
    fault.raise_at(path, "is not JSON: more text follows the closing brace")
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

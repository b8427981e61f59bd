-- Reads a manifest, or the flags that stand for one, and checks every key and value.

local arch = require("gen.arch")
local disk = require("gen.disk")
local fault = require("gen.fault")
local fields = require("gen.manifest.fields")
local operations = require("gen.operations")
local parameter = require("gen.parameter")
local sandbox = require("gen.manifest.sandbox")
local sections = require("gen.manifest.sections")
local tables = require("gen.tables")

---@class Request One entry of `kernels`, for one operation.
---@field operation Operation
---@field choices table<string, any[]> The distinct values given for arch, family and each parameter.
---@field place string?

---@class Manifest
---@field prefix string
---@field embed boolean
---@field tuning string? The path of a tuning file.
---@field definitions Definitions?
---@field requests Request[]

---@alias Locator fun(map: table, key: any): string? The place of a field, or with no key of the table.

local manifest = {}

local MAX_MEGABYTES = 1
local MAX_PREFIX_LENGTH = 32
local TOP_KEYS = { "arch", "family", "kernels", "prefix", "embed", "tuning" }
local TARGET_PARSERS = { arch = arch.parse, family = arch.parse_family }
local EXAMPLE = 'return { arch = "sm_90a", kernels = { { op = "NAME", ... } } }'

---@param list table
---@return boolean
local function is_plain_list(list)
  local count = 0
  for _ in pairs(list) do
    count = count + 1
    if list[count] == nil then
      return false
    end
  end
  return count > 0
end

---Reads a field that holds one value or a list of them.
---@param map table
---@param key string
---@param parse fun(value: any): any
---@param locate Locator
---@return any[]? values Distinct; nil if the field is absent.
local function read_values(map, key, parse, locate)
  local given = map[key]
  if given == nil then
    return nil
  end
  local list = type(given) == "table" and given or { given }
  if not is_plain_list(list) then
    fault.raise_at(locate(map, key), "%s must be one value, or a list of one or more without keys or nil", key)
  end
  local values, seen = {}, {}
  for index, spelling in ipairs(list) do
    local trimmed = type(spelling) == "string" and (spelling:match("%S.*") or ""):match("^.*%S") or spelling
    local value = fault.within(list == given and locate(list, index) or locate(map, key), parse, trimmed)
    if not seen[value] then
      values[#values + 1], seen[value] = value, true
    end
  end
  return values
end

---@param spelling any
---@return Operation
function manifest.parse_operation(spelling)
  local name = tostring(spelling):lower():gsub("%-", "_")
  return operations.find(name) or fault.unknown("op", spelling, operations.names())
end

---@param entry table
---@param operation Operation
---@param inherited table<string, any[]> The top level's arch and family.
---@param definitions Definitions
---@param locate Locator
---@return Request
local function read_request(entry, operation, inherited, definitions, locate)
  fields.check_keys(entry, tables.join({ "op", "arch", "family" }, tables.names(operation.parameters)), locate)
  local choices = {}
  for _, key in ipairs(tables.sorted_keys(TARGET_PARSERS)) do
    choices[key] = read_values(entry, key, TARGET_PARSERS[key], locate) or inherited[key]
  end
  for _, declared in ipairs(operation.parameters) do
    choices[declared.name] = read_values(entry, declared.name, function(spelling)
      return parameter.parse(declared, spelling, definitions)
    end, locate)
  end
  if not choices.arch then
    fault.raise_at(locate(entry), "arch is missing; legal values: %s", table.concat(tables.names(arch.all()), ", "))
  end
  return { operation = operation, choices = choices, place = locate(entry) }
end

---@param spelling any
---@return string prefix Empty, or an identifier that ends in an underscore.
function manifest.parse_prefix(spelling)
  if spelling == "" then
    return ""
  end
  local prefix = type(spelling) == "string" and spelling:gsub("_$", "") .. "_" or ""
  if #prefix > MAX_PREFIX_LENGTH or not prefix:match("^%a[%w_]*$") then
    local rule = "a letter, then letters, digits or underscores"
    fault.raise("prefix cannot be %s; it is %s, under %d in all", fault.show(spelling), rule, MAX_PREFIX_LENGTH)
  end
  return prefix
end

---@param data table
---@param locate Locator
---@return Manifest
function manifest.from_table(data, locate)
  fields.check_keys(data, tables.join(TOP_KEYS, tables.names(sections.all())), locate)
  local inherited, definitions = {}, sections.read(data, locate)
  for _, key in ipairs(tables.sorted_keys(TARGET_PARSERS)) do
    inherited[key] = read_values(data, key, TARGET_PARSERS[key], locate)
  end
  local entries = data.kernels
  if type(entries) ~= "table" or not is_plain_list(entries) then
    fault.raise_at(locate(data, "kernels"), "kernels must be a list of one or more entries, as in %s", EXAMPLE)
  end

  local requests = {}
  for index, entry in ipairs(entries) do
    if type(entry) ~= "table" or entry.op == nil then
      local legal = table.concat(operations.names(), ", ")
      fault.raise_at(locate(entries, index), 'an entry needs an op, as in { op = "NAME" }; legal values: %s', legal)
    end
    for _, operation in ipairs(read_values(entry, "op", manifest.parse_operation, locate) or {}) do
      requests[#requests + 1] = read_request(entry, operation, inherited, definitions, locate)
    end
  end

  if data.tuning ~= nil and (type(data.tuning) ~= "string" or not data.tuning:match("^[^%c]+$")) then
    fault.raise_at(locate(data, "tuning"), "tuning cannot be %s; it is the path of a file", fault.show(data.tuning))
  end
  local embed = { name = "embed", kind = "boolean" }
  return {
    prefix = data.prefix ~= nil and fault.within(locate(data, "prefix"), manifest.parse_prefix, data.prefix) or "",
    embed = data.embed ~= nil and fault.within(locate(data, "embed"), parameter.parse, embed, data.embed),
    tuning = data.tuning,
    definitions = definitions,
    requests = requests,
  }
end

---@param text string
---@param path string Where it is from.
---@return Manifest
function manifest.parse(text, path)
  if text:sub(1, 1) == "\x1B" then
    fault.raise_at(
      path .. ":1",
      "starts with an escape character, as compiled Lua or coloured text does; use plain text"
    )
  end
  local data, lines = sandbox.run(text, path)
  if type(data) ~= "table" then
    fault.raise_at(path .. ":1", "a manifest must return a table, as in %s", EXAMPLE)
  end
  local parsed = manifest.from_table(data, function(map, key)
    local known = lines[map] or lines[data] or { [0] = 1 }
    return ("%s:%d"):format(path, known[key] or known[0])
  end)
  if parsed.tuning and not parsed.tuning:match("^/") then
    parsed.tuning = path:gsub("[^/]*$", "", 1) .. parsed.tuning
  end
  return parsed
end

---@param path string
---@return Manifest
function manifest.read(path)
  return manifest.parse(disk.read_text(path, MAX_MEGABYTES), path)
end

return manifest

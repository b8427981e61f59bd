-- Writes variants back as a manifest. Every spelling of the same variants gives the same text.

local extensions = require("gen.extensions")
local operations = require("gen.operations")
local parameter = require("gen.parameter")
local sections = require("gen.manifest.sections")
local tables = require("gen.tables")
local variants = require("gen.manifest.variants")

---@alias EntryRow table<string, string[]> For each key that is given, its values as Lua text.

local canonical = {}

canonical.TUNING_NAME = "tuning.json"

local HEADER = [[
-- What this Moonkiln bundle holds. To change it, edit this file and run, in this folder:
--   moonkiln generate manifest.lua -o .]]

---Leaves out whatever has its default value.
---@param variant Variant
---@param operation Operation
---@return EntryRow
local function row_of(variant, operation)
  local defaults = { family = variants.families(operation, variant.arch)[1] }
  local earlier = { op = variant.op, arch = variant.arch, family = variant.family }
  for _, declared in ipairs(operation.parameters) do
    defaults[declared.name] = parameter.default(declared, earlier)
    earlier[declared.name] = variant[declared.name]
  end
  local row = {}
  for _, key in ipairs(variants.keys(operation)) do
    if variant[key] ~= defaults[key] then
      row[key] = { ("%q"):format(parameter.plain(variant[key])) }
    end
  end
  return row
end

---@param row EntryRow
---@param keys string[]
---@param except string?
---@return string
local function fields(row, keys, except)
  local given = tables.map(keys, function(key)
    local values = key ~= except and row[key] or nil
    return values and (#values == 1 and "%s = %s" or "%s = { %s }"):format(key, table.concat(values, ", "))
  end)
  return table.concat(given, ", ")
end

---Joins the rows that differ only in one key.
---@param rows EntryRow[]
---@param keys string[]
---@param key string
---@return EntryRow[]
local function merge(rows, keys, key)
  local by_rest = {}
  return tables.map(rows, function(row)
    if not row[key] then
      return row
    end
    local rest = fields(row, keys, key)
    local first = by_rest[rest]
    if first then
      first[key] = tables.join(first[key], row[key])
      return nil
    end
    by_rest[rest] = row
    return row
  end)
end

---@param manifest Manifest
---@param list Variant[]
---@return string
function canonical.manifest(manifest, list)
  local lines = { HEADER .. (next(extensions.sources) and " --templates templates" or ""), "return {" }
  lines[#lines + 1] = manifest.prefix ~= "" and ("  prefix = %q,"):format(manifest.prefix) or nil
  lines[#lines + 1] = manifest.embed and "  embed = true," or nil
  lines[#lines + 1] = manifest.tuning and ("  tuning = %q,"):format(canonical.TUNING_NAME) or nil
  lines = tables.join(lines, sections.lines(manifest.definitions or {}), { "  kernels = {" })
  for _, operation in ipairs(operations.all()) do
    local keys = variants.keys(operation)
    local rows = tables.map(list, function(variant)
      return variant.op == operation.name and row_of(variant, operation) or nil
    end)
    for index = #keys, 1, -1 do
      rows = merge(rows, keys, keys[index])
    end
    for _, row in ipairs(rows) do
      lines[#lines + 1] = ("    { op = %q, %s },"):format(operation.name, fields(row, keys))
    end
  end
  lines[#lines + 1] = "  },\n}\n"
  return table.concat(lines, "\n")
end

return canonical

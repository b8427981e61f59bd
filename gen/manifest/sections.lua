-- Sections are the top-level tables of a manifest that operations declare. Each holds definitions by name, and a
-- parameter of the kind "entry" takes one of those names.

local fault = require("gen.fault")
local fields = require("gen.manifest.fields")
local operations = require("gen.operations")
local tables = require("gen.tables")

---@class ManifestSection
---@field name string Its key in a manifest.
---@field read fun(name: string, definition: table, locate: Locator): SectionEntry Refuses a bad one with a fault.

---@class SectionEntry
---@field name string
---@field fields string[] Its definition in a canonical manifest, each field as Lua text.

---@alias Definitions table<string, table<string, SectionEntry>> By section, and then by name.

local sections = {}

local MAX_NAME_LENGTH = 31

---@return ManifestSection[]
function sections.all()
  local found = {}
  for _, operation in ipairs(operations.all()) do
    for _, declared in ipairs(operation.parameters) do
      found[#found + 1] = declared.section
    end
  end
  return tables.distinct(found)
end

---Names become part of the names of kernels and files.
---@param section ManifestSection
---@param given table
---@param locate Locator
---@return table<string, SectionEntry>
local function read_entries(section, given, locate)
  local entries = {}
  for _, name in ipairs(fields.keys(given)) do
    if type(name) ~= "string" or #name > MAX_NAME_LENGTH or not name:match("^%l[%l%d_]*$") then
      local format = "%s is no name in %s; a name is a small letter, then those, digits or underscores, up to %d in all"
      fault.raise_at(locate(given, name), format, fault.show(name), section.name, MAX_NAME_LENGTH)
    elseif type(given[name]) ~= "table" then
      fault.raise_at(locate(given, name), "%s cannot be %s; it is a table", name, fault.show(given[name]))
    end
    entries[name] = section.read(name, given[name], locate)
  end
  return entries
end

---@param data table A whole manifest.
---@param locate Locator
---@return Definitions
function sections.read(data, locate)
  local definitions = {}
  for _, section in ipairs(sections.all()) do
    local given = data[section.name] == nil and {} or data[section.name]
    if type(given) ~= "table" then
      fault.raise_at(locate(data, section.name), "%s must be a table, as in { name = { ... } }", section.name)
    end
    definitions[section.name] = read_entries(section, given, locate)
  end
  return definitions
end

---@param definitions Definitions
---@return string[] lines Of a canonical manifest.
function sections.lines(definitions)
  return tables.map(tables.sorted_keys(definitions), function(section)
    local entries = tables.map(tables.sorted_keys(definitions[section]), function(name)
      local body = table.concat(definitions[section][name].fields, ",\n      ")
      return ("    %s = {\n      %s,\n    },\n"):format(fields.key_text(name), body)
    end)
    return entries[1] and ("  %s = {\n%s  },"):format(section, table.concat(entries))
  end)
end

return sections

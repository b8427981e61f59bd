-- Writes the manifest for a model. Each operation's model.lua says what it would add.

local disk = require("gen.disk")
local fault = require("gen.fault")
local manifest = require("gen.manifest.reader")
local model = require("templates.models.config")
local operations = require("gen.operations")
local tables = require("gen.tables")
local variants = require("gen.manifest.variants")

---@class Need A manifest entry, without its arch.
---@field op string? If it is not the operation that asks.
---@field why string Its comment.
---@field note string? What the user must be told.
---@field [string] any

---@alias ModelHook fun(tower: Tower, train: boolean): Need[]

---@class ModelOptions
---@field path string A config.json, or its folder.
---@field archs string[]
---@field dtype string?
---@field train boolean?

local init = {}

---@param value any
---@return string
local function literal(value)
  if type(value) ~= "table" then
    return ("%q"):format(value)
  end
  return #value == 1 and literal(value[1]) or ("{ %s }"):format(table.concat(tables.map(value, literal), ", "))
end

---@param operation Operation
---@param need Need
---@return string
local function entry_text(operation, need)
  local fields = tables.map(tables.names(operation.parameters), function(name)
    return need[name] and ("%s = %s"):format(name, literal(need[name])) or nil
  end)
  return ("{ %s }"):format(table.concat(tables.join({ ("op = %q"):format(operation.name) }, fields), ", "))
end

---@param operation Operation
---@param need Need
---@param archs string[]
local function try_entry(operation, need, archs)
  local entry = tables.copy(need)
  entry.op, entry.why, entry.note = operation.name, nil, nil
  variants.kernels(variants.expand(manifest.from_table({ arch = archs, kernels = { entry } }, function() end)))
end

---@param tower Tower
---@param options ModelOptions
---@param notes string[] Gains what cannot be served.
---@param written table<string, boolean> The entries so far, which are not repeated.
---@return string[] lines
local function lines_for(tower, options, notes, written)
  local lines, part = {}, tower.name == "" and "" or tower.name .. ": "
  for _, operation in ipairs(operations.all()) do
    local refusal, needs =
      fault.catch(operations.hook(operation, "model") or function() end, tower, options.train or false)
    for _, need in ipairs(needs or {}) do
      local needed = need.op and assert(operations.find(need.op)) or operation
      local entry = entry_text(needed, need)
      local problem = not written[entry] and fault.catch(try_entry, needed, need, options.archs) or nil
      if not problem then
        lines[#lines + 1] = not written[entry] and ("    -- %s%s\n    %s,"):format(part, need.why, entry) or nil
        notes[#notes + 1], written[entry] = need.note and part .. need.note, true
      end
      refusal = refusal or problem
    end
    notes[#notes + 1] = refusal and ("%s%s cannot serve this model: %s"):format(part, operation.name, refusal.message)
  end
  return lines
end

---@param options ModelOptions
---@return string text
---@return string[] notes What could not be told or served; the text has them too.
function init.manifest(options)
  local path = disk.kind(options.path) == "directory" and options.path .. "/config.json" or options.path
  local described, entries, written = model.read(path, options.dtype), {}, {}
  for _, tower in ipairs(described.towers) do
    entries = tables.join(entries, lines_for(tower, options, described.notes, written))
  end
  local notes = tables.map(tables.distinct(described.notes), function(note)
    return (note:gsub("%c", "?")) -- A note may quote a key, and stands in a comment.
  end)
  if #entries == 0 then
    fault.raise_at(path, "no kernel serves this model:\n  %s", table.concat(notes, "\n  "))
  end
  local lines = tables.join(
    {
      "-- The kernels for one model. `moonkiln list` shows what else an entry can say. To make the bundle:",
      "--   moonkiln generate THIS_FILE -o FOLDER",
    },
    tables.map(notes, function(note)
      return "-- Note: " .. note
    end),
    { "return {", ("  arch = %s,"):format(literal(options.archs)), "  kernels = {" },
    entries,
    { "  },\n}\n" }
  )
  return table.concat(lines, "\n"), notes
end

return init

-- Shapes: single calls of an operation, written as "batch=4,seq=4096,causal".

local fault = require("gen.fault")
local operations = require("gen.operations")
local parameter = require("gen.parameter")
local tables = require("gen.tables")
local template = require("gen.template")

---@class ShapeHook What templates/OP/shape.lua returns. Beside it, shape.c.in makes the call.
---@field parameters Parameter[]
---@field tunable string[]? The manifest parameters whose legal values are tried.
---@field key (fun(values: table<string, any>): ShapeKey)? Needed if anything is tunable.

---@class ShapeKey How dispatch knows a shape: C expressions over `call`, with their values.
---@field call_type string What `call` points to; the operation passes it to mki_select.
---@field equal table<string, string|integer|boolean> These must match.
---@field near table<string, integer> These sizes may differ a little.

---@class Shape
---@field operation Operation
---@field hook ShapeHook
---@field values table<string, any>
---@field text string The same for every spelling.

local shape = {}

---@param text string
---@param legal string[]
---@return table<string, string> spellings A name alone means true.
local function split(text, legal)
  local given = {}
  for field in text:gsub("%s*=%s*", "="):gmatch("[^,%s]+") do
    local name, value = field:match("^([^=]*)=?(.*)$")
    name = name:gsub("%-", "_")
    if not tables.index_of(legal, name) then
      fault.unknown("key", name, legal)
    elseif given[name] then
      fault.raise("%s is given twice", name)
    end
    given[name] = field:find("=") and value or "true"
  end
  return given
end

---@param operation Operation
---@param text string
---@return Shape
function shape.parse(operation, text)
  local hook = operations.hook(operation, "shape") or fault.raise("%s has no shapes to choose by", operation.name)
  local given, values, fields = split(text, tables.names(hook.parameters)), {}, {}
  for _, declared in ipairs(hook.parameters) do
    local value = parameter.default(declared, values)
    if given[declared.name] then
      value = parameter.parse(declared, given[declared.name])
    elseif value == nil and not declared.optional then
      fault.raise("a shape of %s needs %s: %s", operation.name, declared.name, declared.about)
    end
    values[declared.name] = value
    if value then
      fields[#fields + 1] = value == true and declared.name or declared.name .. "=" .. parameter.plain(value)
    elseif value == false and declared.default then
      fields[#fields + 1] = declared.name .. "=false"
    end
  end
  return { operation = operation, hook = hook, values = values, text = table.concat(fields, ",") }
end

---@param main "explain"|"measure" A header in templates/trials/.
---@param shapes Shape[]
---@param stubs string[] Kernels' finders that it must define.
---@return string source A C program that makes these calls through the moonkiln.h beside it.
function shape.program(main, shapes, stubs)
  local calls = tables.map(shapes, function(each)
    local path = ("templates/%s/shape.c.in"):format(each.operation.name)
    return { text = each.text, body = template.render(path, { s = each.values }):gsub("\n$", "") }
  end)
  return template.render("templates/trials/program.c.in", { main = main, calls = calls, stubs = stubs })
end

return shape

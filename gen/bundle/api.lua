--- Describes the public API as data, for a bundle's record and the reference. docs/reference.md gives the format.
local c_syntax = require("gen.bundle.c_syntax")
local dkjson = require("dkjson")
local headers = require("gen.bundle.headers")
local tables = require("gen.tables")

local api = {}

---@class Enumerator
---@field name string
---@field value string|integer
---@field about string?
---@field note string?

---@class Declaration: Typed
---@field kind "section"|"macro"|"enum"|"struct"|"alias"|"function"
---@field name string
---@field text string? what a macro stands for
---@field value integer? the same, if that is a number
---@field values Enumerator[]?
---@field fields Typed[]?
---@field result Typed?
---@field parameters Typed[]?

local KEY_ORDER = { "kind", "name", "const", "type", "pointers", "count", "text", "value", "note", "about" }
KEY_ORDER = tables.join(KEY_ORDER, { "result", "parameters", "fields", "values" })

--- Lua reads these operators as C does.
---@param expression string|integer
---@param constants table<string, integer>
---@return integer?
local function evaluate(expression, constants)
  local text = tostring(expression):gsub("%f[%w_](%d%w-)[uUlL]+%f[^%w_]", "%1")
  local is_shared = not (text:find("[^%w_%s()+*<|-]") or text:find("%f[%w_]0%d"))
  local succeeded, number = pcall(load("return " .. text, "", "t", constants) or error)
  return is_shared and succeeded and math.type(number) == "integer" and number or nil
end

--- Turns its counts and values into numbers.
---@param declaration Declaration
---@param constants table<string, integer> gains those that it defines
---@return boolean is_known
local function work_out(declaration, constants)
  if declaration.kind == "macro" then
    declaration.value = evaluate(declaration.text, constants)
    constants[declaration.name] = declaration.value
  end
  local previous = -1
  for _, item in ipairs(declaration.values or {}) do
    local number = evaluate(item.value or previous + 1, constants)
    if not number then
      return false
    end
    item.value, constants[item.name], previous = number, number, number
  end
  for _, typed in ipairs(declaration.fields or { declaration }) do
    if typed.count then
      typed.count = evaluate(typed.count, constants)
      if not typed.count then
        return false
      end
    end
  end
  return true
end

---@type Declaration[]?
local parsed

--- What c_syntax.parse cannot read is left out, and so is MK_API, which is no part of the binary interface.
---@return Declaration[] declarations in the header's order, with a section before those of each folder
function api.declarations()
  if parsed then
    return parsed
  end
  local declarations, constants = {}, {}
  for _, header in ipairs(headers.of("api")) do
    local opening = header.chunks[1]
    local about = opening and opening.kind == "remark" and opening.above[1] or nil
    declarations[#declarations + 1] = { kind = "section", name = header.folder, about = about }
    for _, chunk in ipairs(header.chunks) do
      local declaration = c_syntax.parse(chunk)
      if declaration and declaration.name ~= "MK_API" and work_out(declaration, constants) then
        declarations[#declarations + 1] = declaration
      end
    end
  end
  parsed = declarations
  return declarations
end

---@return { name: string, code: string }[] prototypes of all public functions, whatever their types
function api.prototypes()
  local prototypes = {}
  for _, header in ipairs(headers.of("api")) do
    for _, chunk in ipairs(header.chunks) do
      if chunk.kind == "declaration" and chunk.code:find("^MK_API%s") then
        prototypes[#prototypes + 1] = { name = c_syntax.names(chunk)[1], code = chunk.code }
      end
    end
  end
  return prototypes
end

---@return table value that dkjson writes as the list of declarations, one to a line
function api.as_json()
  local lines = tables.map(api.declarations(), function(declaration)
    return "\n    " .. dkjson.encode(declaration, { keyorder = KEY_ORDER })
  end)
  return setmetatable({}, {
    __tojson = function()
      return "[" .. table.concat(lines, ",") .. "\n  ]"
    end,
  })
end

---@param type_name string
---@return boolean
function api.is_enum(type_name)
  for _, declaration in ipairs(api.declarations()) do
    if declaration.kind == "enum" and declaration.name == type_name then
      return true
    end
  end
  return false
end

return api

-- Finds the operations: each templates/NAME/operation.lua describes one.

local assets = require("gen.assets")
local tables = require("gen.tables")

---@class Operation
---@field name string
---@field summary string
---@field families string[]
---@field covers table<string, fun(variant: Variant): boolean>? By family, if that serves only some variants.
---@field parameters Parameter[]
---@field kernels fun(variant: Variant): Kernel[] Refuses an illegal variant by raising a fault.
---@field uses (fun(variant: Variant): table[])? The `op` and parameters of other operations that its calls launch.
---@field [string] any

local operations = {}

---@return string[] names Sorted.
function operations.names()
  local names = tables.map(assets.list("templates/"), function(path)
    return path:match("^templates/([%w_]+)/operation%.lua$")
  end)
  table.sort(names)
  return names
end

---@param name string
---@return Operation
local function load_operation(name)
  local operation = require("templates." .. name .. ".operation")
  operation.name = name
  return operation
end

---@return Operation[] operations Sorted by name.
function operations.all()
  return tables.map(operations.names(), load_operation)
end

---@param name any
---@return Operation?
function operations.find(name)
  return assets.read(("templates/%s/operation.lua"):format(name)) and load_operation(name) or nil
end

---An operation's other Lua files say what it needs for a model, and how it is tried on a shape.
---@param operation Operation
---@param name "model"|"shape"
---@return any hook Nil if the operation has no such file.
function operations.hook(operation, name)
  local module = ("templates.%s.%s"):format(operation.name, name)
  return assets.read(module:gsub("%.", "/") .. ".lua") and require(module)
end

return operations

--- The activations of an expert, each a file in activations/. Manifests, kernels and host code all follow from it.
local assets = require("gen.assets")
local tables = require("gen.tables")

--- The result is gate(a) * up(u). Both are the bodies of C functions that give a value and its slope; they may read
--- `e->limit` and `e->alpha`, and call what activation.cu.in defines.
---@class Activation
---@field formula string
---@field gate string? none if the first product has only u
---@field up string
---@field takes_limit boolean? a call must then give one
---@field alpha number? the default, if a call may give one
---@field name string? its file's
---@field enum integer? its place in the list

local names = tables.map(assets.list("templates/moe/activations/"), function(path)
  return path:match("([%w_]+)%.lua$")
end)
table.sort(names)

---@type Activation[]
local activations = {}
for index, name in ipairs(names) do
  activations[index] = require("templates.moe.activations." .. name)
  activations[index].name, activations[index].enum = name, index - 1
end

return activations

-- The files packed into the executable, by their path in the source tree.

local tables = require("gen.tables")
---@type table<string, string>
local packed = require("host.assets")

local assets = {}

---@param path string
---@return string?
function assets.read(path)
  return packed[path]
end

---@param prefix string
---@return string[] paths Sorted.
function assets.list(prefix)
  return tables.map(tables.sorted_keys(packed), function(path)
    return path:sub(1, #prefix) == prefix and path or nil
  end)
end

return assets

-- The files packed into the executable, by their path in the source tree.

---@type table<string, string>
local packed = require("host.assets")

local assets = {}

---@param path string
---@return string?
function assets.read(path)
  return packed[path]
end

---@param path string
---@param text string
function assets.add(path, text)
  packed[path] = text
end

---@param prefix string
---@return string[] paths Sorted.
function assets.list(prefix)
  local paths = {}
  for path in pairs(packed) do
    paths[#paths + 1] = path:sub(1, #prefix) == prefix and path or nil
  end
  table.sort(paths)
  return paths
end

return assets

-- The keys of a manifest's tables: listing, checking and spelling them.

local fault = require("gen.fault")
local tables = require("gen.tables")

local fields = {}

---@param map table
---@return any[] keys In an order that is the same in every run, whatever their types.
function fields.keys(map)
  local keys = {}
  for key in pairs(map) do
    keys[#keys + 1] = key
  end
  table.sort(keys, function(a, b)
    return fault.show(a) < fault.show(b)
  end)
  return keys
end

---@param map table
---@param legal string[]
---@param locate Locator
function fields.check_keys(map, legal, locate)
  for _, key in ipairs(fields.keys(map)) do
    if type(key) == "number" then
      local format = "%s has no key; put several values in braces: key = { a, b }"
      fault.raise_at(locate(map, key), format, fault.show(map[key]))
    elseif not tables.index_of(legal, key) then
      fault.raise_at(locate(map, key), "unknown key %s; legal keys: %s", fault.show(key), table.concat(legal, ", "))
    end
  end
end

---@param name string An identifier, which may be one of Lua's keywords.
---@return string key As it stands before = in a table.
function fields.key_text(name)
  return load(("return { %s = 0 }"):format(name), "", "t") and name or ("[%q]"):format(name)
end

return fields

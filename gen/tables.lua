-- Small helpers for lists and maps.

local tables = {}

---The keys in order, since output must not depend on the order of `pairs`.
---@generic K
---@param map table<K, any>
---@return K[]
function tables.sorted_keys(map)
  local keys = {}
  for key in pairs(map) do
    keys[#keys + 1] = key
  end
  table.sort(keys)
  return keys
end

---@generic T
---@param list T[]
---@param transform fun(item: T): any A nil result leaves the item out.
---@return any[]
function tables.map(list, transform)
  local result = {}
  for _, item in ipairs(list) do
    result[#result + 1] = transform(item)
  end
  return result
end

---@param list { name: string }[]
---@return string[]
function tables.names(list)
  return tables.map(list, function(item)
    return item.name
  end)
end

---@param list any[]
---@param wanted any
---@return integer?
function tables.index_of(list, wanted)
  for index, item in ipairs(list) do
    if item == wanted then
      return index
    end
  end
  return nil
end

---@generic T
---@param list T[]
---@param name string
---@return T?
function tables.named(list, name)
  return list[tables.index_of(tables.names(list), name)]
end

---@param list any[]
---@return any[] items The first of each.
function tables.distinct(list)
  local seen = {}
  return tables.map(list, function(item)
    local is_new = not seen[item]
    seen[item] = true
    return is_new and item or nil
  end)
end

---@param ... any[]
---@return any[]
function tables.join(...)
  local result = {}
  for _, list in ipairs({ ... }) do
    table.move(list, 1, #list, #result + 1, result)
  end
  return result
end

---A shallow copy.
---@generic T: table
---@param map T
---@return T
function tables.copy(map)
  local result = {}
  for key, value in pairs(map) do
    result[key] = value
  end
  return result
end

return tables

--- What a model needs of cache_append.

local WIDEST_HEAD = 576 -- that attention reads from a cache

---@param tower Tower
---@return Need[]
return function(tower)
  local why = "Rotating new tokens, and storing them in the cache. Add quantized = true for a k_format."
  return tower.generates and tower.head_dim <= WIDEST_HEAD and { { why = why } } or {}
end

--- What a model needs of indexer.

---@param tower Tower
---@return Need[]
return function(tower)
  local heads = 16
  if (tower.index_heads or 0) == 0 then
    return {}
  end
  while heads < tower.index_heads do
    heads = 2 * heads
  end
  local why = "Choosing each token's keys, from a cache in e4m3 or in the model's dtype."
  return heads <= 64 and { { why = why, dtype = { "e4m3", tower.dtype }, heads = heads } } or {}
end

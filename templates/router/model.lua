--- What a model needs of router.

---@param tower Tower
---@return Need[]
return function(tower)
  return tower.experts and { { why = "Choosing each token's experts." } } or {}
end

--- What a model needs of moe.

---@param tower Tower
---@param train boolean
---@return Need[]
return function(tower, train)
  local experts = (train or not tower.format) and tower.experts
  if not (experts and experts.activation and experts.width % 8 == 0 and experts.inner % 8 == 0) then
    return {}
  end
  return {
    {
      why = "A whole layer of experts.",
      dtype = tower.dtype,
      activation = experts.activation,
      transposed = experts.transposed or nil,
    },
  }
end

--- What a model needs of moe.

---@param tower Tower
---@param train boolean
---@return Need[]
return function(tower, train)
  local experts, format = tower.experts, not train and tower.format or nil
  if not (experts and experts.activation and experts.width % 8 == 0 and experts.inner % 8 == 0) then
    return {}
  elseif format and (experts.width % 16 ~= 0 or experts.inner % (format == "fp8_block" and 128 or 64) ~= 0) then
    return {}
  end
  return {
    {
      why = "A whole layer of experts.",
      dtype = format == "fp8_block" and "bf16" or tower.dtype,
      activation = experts.activation,
      transposed = not format and experts.transposed or nil,
      format = format,
    },
  }
end

--- What a model needs of grouped_gemm.

---@param tower Tower
---@param train boolean
---@return Need[]
return function(tower, train)
  local experts, dtype = tower.experts, tower.dtype
  if not experts then
    return {}
  end
  if tower.format and not train then
    local why = ("The %d experts, as the checkpoint quantizes them."):format(experts.count)
    return { { why = why, dtype = tower.format == "fp8_block" and "e4m3" or dtype, format = tower.format } }
  end
  local width, inner = experts.width, experts.inner
  local first = experts.gated and "The gate and up projections of %d experts, fused."
    or "The up projection of %d experts."
  return {
    { why = first:format(experts.count), dtype = dtype, n = experts.gated and 2 * inner or inner, k = width },
    { why = "Their down projection.", dtype = dtype, n = width, k = inner },
    {
      why = "Any other size, as when experts are sharded; dx also serves weights that are stored as [G, K, N].",
      dtype = dtype,
      form = train and { "forward", "dx", "dw" } or { "forward", "dx" },
    },
  }
end

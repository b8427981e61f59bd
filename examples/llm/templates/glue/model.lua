--- What forward.c calls, besides the kernels that --model picks for any program.

---@param tower Tower
---@return Need[]
return function(tower)
  local dtype = tower.dtype
  return {
    { why = "The kernels between the products.", dtype = dtype },
    { why = "Prefill, from pages.", op = "attention_forward", head_dim = tower.head_dim, dtype = dtype, paged = true },
    { why = "The projections in prefill.", op = "grouped_gemm", dtype = dtype },
    { why = "The projections in decode.", op = "grouped_gemm", dtype = dtype, tile_m = 8 },
  }
end

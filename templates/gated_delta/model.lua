--- What a model needs of gated_delta.

---@param tower Tower
---@param train boolean
---@return Need[]
return function(tower, train)
  local heads = tower.linear
  if not heads then
    return {}
  end
  local forms = train and { "forward", "backward", "decode" } or { "forward", "decode" }
  return {
    {
      why = heads.by_channel and "The KDA layers." or "The gated delta layers.",
      head_dim = heads.head_dim,
      dtype = tower.dtype,
      gate = heads.by_channel and "channel" or "head",
      form = forms,
    },
    { why = "The short convolution before them.", dtype = tower.dtype, form = "conv" },
  }
end

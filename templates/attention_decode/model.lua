--- What a model needs of attention_decode.
local layout = require("templates.shared.layout")

local LATENT_RANK, WIDEST_LATENT = 512, 576 -- that the MLA kernel reads

---@param tower Tower
---@return Need[]
return function(tower)
  local latent = tower.latent
  if not tower.generates then
    return {}
  elseif latent and latent.rank <= LATENT_RANK and latent.rank + latent.rope <= WIDEST_LATENT then
    local why = ("Decoding from the latent cache, of %d + %d columns."):format(latent.rank, latent.rope)
    return { { why = why, head_dim = layout.round_up(latent.rank + latent.rope, 8), dtype = tower.dtype } }
  end
  return {
    {
      why = 'Decoding, from a contiguous or paged cache. Add kv_dtype = "e4m3" or a k_format for a quantised one.',
      note = latent and "the latent cache is too wide, so decoding takes expanded keys and values",
      head_dim = layout.round_up(math.max(tower.head_dim, tower.v_head_dim), 8),
      dtype = tower.dtype,
    },
  }
end

--- What a model needs of sparse_attention. With MLA, its lists are of the latent cache.
local layout = require("templates.shared.layout")
local mla = require("templates.attention_forward.mla")

---@param tower Tower
---@return Need[]
return function(tower)
  local latent = tower.latent
  local head_dim = layout.round_up(latent and latent.rank + latent.rope or tower.head_dim, 8)
  local v_head_dim = layout.round_up(latent and latent.rank or tower.v_head_dim, 8)
  if not tower.sparse or head_dim > mla.LATENT + mla.ROPE or v_head_dim > mla.LATENT then
    return {}
  end
  local need = { why = "Attention over each token's list of keys.", head_dim = head_dim, dtype = tower.dtype }
  need.v_head_dim = v_head_dim ~= math.min(head_dim, mla.LATENT) and v_head_dim or nil
  return { need }
end

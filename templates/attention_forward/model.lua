--- What a model needs of attention_forward.
local attention_need = require("templates.attention.model")
local mla = require("templates.attention_forward.mla")

---@param tower Tower
---@param train boolean
---@return Need[]
return function(tower, train)
  local why = tower.generates and "Prefill. Add paged = { false, true } to attend to a paged cache." or "The encoder."
  local needs =
    { attention_need("attention_forward", tower, why .. (tower.sinks and " Every kernel takes sinks." or ""), train) }
  local latent = tower.latent
  if tower.generates and latent and latent.rank == mla.LATENT and latent.rope <= mla.ROPE then
    local latent_why = "Attention over the latent cache, for decodes, drafts and prefill alike."
    needs[2] = { why = latent_why, head_dim = mla.LATENT + mla.ROPE, dtype = tower.dtype }
  end
  return needs
end

--- What a model needs of attention_forward.
local attention_need = require("templates.attention.model")

---@param tower Tower
---@return Need[]
return function(tower)
  local why = tower.generates and "Prefill. Add paged = { false, true } to attend to a paged cache." or "The encoder."
  return { attention_need("attention_forward", tower, why .. (tower.sinks and " Every kernel takes sinks." or "")) }
end

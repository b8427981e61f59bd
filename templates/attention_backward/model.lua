--- What a model needs of attention_backward.
local attention_need = require("templates.attention.model")
local fault = require("gen.fault")

---@param tower Tower
---@param train boolean
---@return Need[]
return function(tower, train)
  if train and tower.alibi then
    fault.raise("it takes no ALiBi slopes")
  end
  return train and { attention_need(tower, "The gradients of attention.") } or {}
end

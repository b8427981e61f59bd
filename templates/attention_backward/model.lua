--- What a model needs of attention_backward.
local attention_need = require("templates.attention.model")

---@param tower Tower
---@param train boolean
---@return Need[]
return function(tower, train)
  return train and { attention_need("attention_backward", tower, "The gradients of attention.", train) } or {}
end

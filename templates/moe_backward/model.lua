--- What a model needs of moe_backward.
local forward_needs = require("templates.moe.model")

---@param tower Tower
---@param train boolean
---@return Need[]
return function(tower, train)
  local needs = train and forward_needs(tower, train) or {}
  for _, need in ipairs(needs) do
    need.why = "The gradients of a layer of experts."
  end
  return needs
end

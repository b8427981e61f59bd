--- What a model needs of sparse_attention_backward.
local forward_needs = require("templates.sparse_attention.model")

---@param tower Tower
---@param train boolean
---@return Need[]
return function(tower, train)
  local needs = train and forward_needs(tower) or {}
  for _, need in ipairs(needs) do
    need.why = "The gradients of sparse attention."
  end
  return needs
end

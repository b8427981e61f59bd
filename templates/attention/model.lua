--- What forward and backward attention have in common for a model.
local fault = require("gen.fault")
local layout = require("templates.shared.layout")
local operations = require("gen.operations")
local tables = require("gen.tables")

---@param op string
---@param tower Tower
---@param why string
---@param train boolean
---@return Need
return function(op, tower, why, train)
  local head_dim, v_head_dim = layout.round_up(tower.head_dim, 8), layout.round_up(tower.v_head_dim, 8)
  ---@type Need
  local need = { why = why, head_dim = head_dim, dtype = tower.dtype }
  need.v_head_dim = v_head_dim ~= head_dim and v_head_dim or nil
  need.dropout = train and tower.dropout and { false, true } or nil
  if head_dim ~= tower.head_dim or v_head_dim ~= tower.v_head_dim then
    need.note = ("pad the heads of %d to a multiple of 8, and set scale"):format(tower.head_dim)
  end
  for _, feature in ipairs(tower.features) do
    if not tables.named(assert(operations.find(op)).parameters, feature.parameter) then
      fault.raise("it takes no %s", feature.about)
    end
    need[feature.parameter] = true
  end
  return need
end

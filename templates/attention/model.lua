--- What forward and backward attention have in common for a model.
local layout = require("templates.shared.layout")

---@param tower Tower
---@param why string
---@return Need
return function(tower, why)
  local head_dim, v_head_dim = layout.round_up(tower.head_dim, 8), layout.round_up(tower.v_head_dim, 8)
  local is_padded = head_dim ~= tower.head_dim or v_head_dim ~= tower.v_head_dim
  return {
    why = why,
    note = is_padded and ("pad the heads of %d to a multiple of 8, and set scale"):format(tower.head_dim) or nil,
    head_dim = head_dim,
    v_head_dim = v_head_dim ~= head_dim and v_head_dim or nil,
    dtype = tower.dtype,
    softcap = tower.softcap or nil,
  }
end

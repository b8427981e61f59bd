--- As in Nemotron. It has no gate.
---@type Activation
return {
  formula = "max(u, 0)^2",
  up = [[
const float positive = u < 0 ? 0 : u;
return {positive * positive, 2 * positive};]],
}

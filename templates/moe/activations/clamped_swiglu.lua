--- As in DeepSeek V4.
---@type Activation
return {
  formula = "silu(min(a, limit)) clamp(u, -limit, limit)",
  takes_limit = true,
  gate = [[
const graded capped = at_most({a, 1}, e->limit), y = silu(capped.value);
return {y.value, y.slope * capped.slope};]],
  up = "return within(u, e->limit);",
}

--- As in gpt-oss and MiniMax M3.
---@type Activation
return {
  formula = "b sigmoid(alpha b) (clamp(u, -limit, limit) + 1), with b = min(a, limit)",
  takes_limit = true,
  alpha = 1.702,
  gate = [[
const graded b = at_most({a, 1}, e->limit);
const float s = sigmoid(e->alpha * b.value);
return {b.value * s, (s + e->alpha * b.value * s * (1 - s)) * b.slope};]],
  up = [[
const graded clamped = within(u, e->limit);
return {clamped.value + 1, clamped.slope};]],
}

--- As in Gemma. GELU's tanh form is a sigmoid of a cubic.
---@type Activation
return {
  formula = "gelu_tanh(a) u",
  gate = [[
const float linear = 1.59576912f, cubic = 0.0713548163f * a * a, s = sigmoid(a * (linear + cubic));
return {a * s, s + a * s * (1 - s) * (linear + 3 * cubic)};]],
  up = "return {u, 1};",
}

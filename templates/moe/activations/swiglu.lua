---@type Activation
return {
  formula = "silu(a) u",
  gate = "return silu(a);",
  up = "return {u, 1};",
}

--- As in Step 3.
---@type Activation
return {
  formula = "min(silu(a), limit) clamp(u, -limit, limit)",
  takes_limit = true,
  gate = "return at_most(silu(a), e->limit);",
  up = "return within(u, e->limit);",
}

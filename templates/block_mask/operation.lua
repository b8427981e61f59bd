--- block_mask: its parameters, and its one kernel.
local helper = require("templates.block_mask.helper")
local pattern = require("templates.attention.patterns.pattern")

return {
  summary = "lists the blocks of attention's logits that a pattern, a mask tensor and a window leave visible",
  families = { "mma" },
  parameters = { pattern.PARAMETER },
  kernels = function(variant)
    return { helper(variant) }
  end,
}

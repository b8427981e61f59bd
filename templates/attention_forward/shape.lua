--- Shapes of attention_forward, for `moonkiln explain` and `moonkiln tune`.
local attention = require("templates.attention.shape")

return {
  parameters = attention.parameters(nil, { attention.PAGE_SIZE, attention.flag("fast_fp8", "weights may be e4m3") }),
  tunable = { "tile_m", "tile_n" },
  key = attention.key,
}

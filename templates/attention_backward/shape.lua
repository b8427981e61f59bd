--- Shapes of attention_backward, for `moonkiln explain` and `moonkiln tune`.
local attention = require("templates.attention.shape")

return { parameters = attention.parameters(nil, {}), tunable = { "tile_m", "tile_n" }, key = attention.key }

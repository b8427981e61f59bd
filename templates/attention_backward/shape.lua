--- Shapes of attention_backward, for `moonkiln explain` and `moonkiln tune`.
local attention = require("templates.shared.attention_shape")

return { parameters = attention.parameters(nil, {}), tunable = { "tile_m", "tile_n" }, key = attention.key }

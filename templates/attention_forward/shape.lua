--- Shapes of attention_forward, for `moonkiln explain` and `moonkiln tune`.
local attention = require("templates.attention.shape")
local formats = require("templates.caches.formats")
local tables = require("gen.tables")

local FAST_FP8 = attention.flag("fast_fp8", "weights may be e4m3")

return {
  parameters = attention.parameters(nil, tables.join({ attention.PAGE_SIZE, FAST_FP8 }, formats.PARAMETERS)),
  tunable = { "tile_m", "tile_n" },
  key = attention.key,
}

--- Shapes of attention_decode, for `moonkiln explain`. Its tiles follow from the head dim, so nothing is tunable.
local attention = require("templates.attention.shape")
local formats = require("templates.caches.formats")
local tables = require("gen.tables")

local KV_DTYPE = {
  name = "kv_dtype",
  kind = "dtype",
  values = { "bf16", "f16", "e4m3" },
  optional = true,
  about = "of the cache, if not dtype",
}

return { parameters = attention.parameters(1, tables.join({ attention.PAGE_SIZE, KV_DTYPE }, formats.PARAMETERS)) }

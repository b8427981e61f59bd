--- Shapes of cache_append, for `moonkiln explain`.
local formats = require("templates.caches.formats")

return {
  parameters = {
    { name = "batch", kind = "integer", min = 1, default = 1, about = "sequences" },
    { name = "seq", kind = "integer", min = 1, default = 1, about = "new tokens in a sequence" },
    { name = "kv_heads", kind = "integer", min = 1, about = "key heads" },
    { name = "head_dim", kind = "integer", min = 1, about = "of k" },
    { name = "dtype", kind = "dtype", values = { "bf16", "f16" }, default = "bf16", about = "of k" },
    formats.parameter("k_format", "of the cache"),
  },
}

--- Shapes of sparse_attention and its backward, for `moonkiln explain`.
local common = require("templates.sparse_attention.common")
local tables = require("gen.tables")

return {
  parameters = tables.join({
    { name = "tokens", kind = "integer", min = 1, about = "queries" },
    { name = "keys", kind = "integer", min = 1, about = "rows of the cache" },
    { name = "entries", kind = "integer", min = 1, about = "in a token's list" },
    { name = "block_size", kind = "integer", min = 1, default = 1, about = "the keys that an entry lists" },
    { name = "heads", kind = "integer", min = 1, about = "of q" },
    { name = "kv_heads", kind = "integer", min = 1, default = 1, about = "of k and v" },
  }, common.parameters(), { common.FORMAT }),
}

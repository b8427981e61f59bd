--- Shapes of indexer, for `moonkiln explain`.
return {
  parameters = {
    { name = "queries", kind = "integer", min = 1, about = "T" },
    { name = "keys", kind = "integer", min = 1, about = "N, which all the queries see" },
    { name = "heads", kind = "integer", min = 1, default = 64, about = "H" },
    { name = "head_dim", kind = "integer", min = 1, default = 128, about = "D" },
    { name = "top", kind = "integer", min = 1, default = 2048, about = "the length of a list" },
    { name = "dtype", kind = "dtype", values = { "e4m3", "bf16", "f16" }, default = "e4m3", about = "of q and k" },
  },
}

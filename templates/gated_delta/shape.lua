--- Shapes of gated_delta, for `moonkiln explain`.
return {
  parameters = {
    { name = "batch", kind = "integer", min = 1, default = 1, about = "sequences" },
    { name = "seq", kind = "integer", min = 1, about = "tokens in each" },
    { name = "heads", kind = "integer", min = 1, about = "of q and k" },
    {
      name = "v_heads",
      kind = "integer",
      min = 1,
      default = function(s)
        return s.heads
      end,
      about = "of v",
    },
    { name = "head_dim", kind = "integer", min = 1, default = 128, about = "of q and k" },
    {
      name = "v_head_dim",
      kind = "integer",
      min = 1,
      default = function(s)
        return s.head_dim
      end,
      about = "of v",
    },
    { name = "dtype", kind = "dtype", values = { "bf16", "f16" }, default = "bf16", about = "of q, k and v" },
    { name = "gate", kind = "choice", values = { "head", "channel" }, default = "head", about = "what has a decay" },
    {
      name = "form",
      kind = "choice",
      values = { "forward", "backward", "decode", "conv" },
      default = "forward",
      about = "the call; conv takes the channels of q, k and v together",
    },
  },
}

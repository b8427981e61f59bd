--- Shapes of router, for `moonkiln explain`.
return {
  parameters = {
    { name = "tokens", kind = "integer", min = 1, about = "T" },
    { name = "top", kind = "integer", min = 1, about = "C, the experts that a token chooses" },
    { name = "experts", kind = "integer", min = 1, about = "G" },
  },
}

--- Optional: lets `moonkiln explain` and `moonkiln tune` work on rms_norm, with shape.c.in.
return {
  parameters = {
    { name = "rows", kind = "integer", min = 1, about = "of x" },
    { name = "width", kind = "integer", min = 1, about = "of a row" },
  },
  tunable = { "threads" },
  ---@param s table<string, any>
  ---@return ShapeKey
  key = function(s)
    local equal, near = { ["call->x.shape[1]"] = s.width }, { ["call->x.shape[0]"] = s.rows }
    return { call_type = "mk_rms_norm_desc", equal = equal, near = near }
  end,
}

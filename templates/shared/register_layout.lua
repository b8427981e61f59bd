--- How a warp's rows of a product lie in its lanes' registers. The softmax, the masks and the score hook take either.
local register_layout = {}

---@class RegisterLayout
---@field rows integer of which one lane holds values; they lie 8 apart
---@field lanes integer that share a row
---@field first_row string in C, this lane's
---@field first_column string likewise
---@field values fun(columns: integer): integer how many a lane holds

--- The 16 rows of an mma.sync or wgmma product; see fragment.cu.in.
---@type RegisterLayout
register_layout.FRAGMENT = {
  rows = 2,
  lanes = 4,
  first_row = "lane() / 4",
  first_column = "lane() % 4 * 2",
  values = function(columns)
    return columns // 2
  end,
}

--- 32 rows of tensor memory, a whole one in each lane.
---@type RegisterLayout
register_layout.ROW = {
  rows = 1,
  lanes = 1,
  first_row = "lane()",
  first_column = "0",
  values = function(columns)
    return columns
  end,
}

return register_layout

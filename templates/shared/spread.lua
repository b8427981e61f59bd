--- The ways in which a warp's rows of scores are spread over its lanes. The softmax, masks and logits take either.
local spread = {}

---@class Spread
---@field rows integer of which one lane holds values; they lie 8 apart
---@field lanes integer that share a row
---@field first_row string in C, this lane's
---@field first_column string likewise
---@field values fun(columns: integer): integer how many a lane holds

--- The 16 rows of an mma.sync or wgmma product; see fragment.cu.in.
---@type Spread
spread.FRAGMENT = {
  rows = 2,
  lanes = 4,
  first_row = "lane() / 4",
  first_column = "lane() % 4 * 2",
  values = function(columns)
    return columns // 2
  end,
}

--- 32 rows of tensor memory, a whole one in each lane.
---@type Spread
spread.ROW = {
  rows = 1,
  lanes = 1,
  first_row = "lane()",
  first_column = "0",
  values = function(columns)
    return columns
  end,
}

return spread

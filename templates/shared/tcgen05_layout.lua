--- A kernel's tensor memory, declared once: its columns' offsets and the size of the allocation follow from it.
--- There are 128 lanes, one for each row of a product, of 512 columns of 32 bits.
local fault = require("gen.fault")
local layout = require("templates.shared.layout")

local tcgen05_layout = {}

local FEWEST_COLUMNS, MOST_COLUMNS = 32, 512
local ALIGNMENT = 16 -- columns

---@class Columns A matrix of 128 rows. Values narrower than 32 bits are packed, the first in a column's low bits.
---@field name string its constant in C
---@field offset integer
---@field width integer columns of one copy
---@field count integer copies
---@field stride integer from one copy to the next
---@field values integer in a row
---@field dtype Dtype
---@field under Columns? what it overwrites

---@class TensorLayout
---@field regions Columns[]
---@field used integer
---@field allocated integer a power of two
local TensorLayout = {}
TensorLayout.__index = TensorLayout

---@param memory Layout gains the word to which the allocation's address is written
---@return TensorLayout
function tcgen05_layout.new(memory)
  memory:region("tensor_address", 4)
  return setmetatable({ regions = {}, used = 0, allocated = FEWEST_COLUMNS }, TensorLayout)
end

---@param name string
---@param values integer
---@param dtype Dtype
---@return Columns
local function matrix(name, values, dtype)
  return { name = name:upper() .. "_COLUMNS", width = values * dtype.bytes // 4, values = values, dtype = dtype }
end

---@param name string
---@param values integer in a row
---@param dtype Dtype f32 for sums
---@param count? integer
---@return Columns
function TensorLayout:columns(name, values, dtype, count)
  local region = matrix(name, values, dtype)
  region.offset, region.count, region.stride = self.used, count or 1, layout.round_up(region.width, ALIGNMENT)
  self.regions[#self.regions + 1] = region
  self.used = region.offset + region.stride * region.count
  if self.used > MOST_COLUMNS then
    fault.raise("the tile needs %d columns of tensor memory or more; there are %d", self.used, MOST_COLUMNS)
  end
  while self.allocated < self.used do
    self.allocated = 2 * self.allocated
  end
  return region
end

--- A matrix that takes turns with another in the same columns, with a copy in each of that one's.
---@param name string
---@param values integer in a row
---@param dtype Dtype
---@param under Columns
---@param skipped? integer columns of `under` that come before it
---@return Columns
function TensorLayout:overlay(name, values, dtype, under, skipped)
  local region = matrix(name, values, dtype)
  region.offset, region.count, region.stride = under.offset + (skipped or 0), under.count, under.stride
  region.under = under
  assert(region.offset + region.width <= under.offset + under.width, region.name .. " must fit in " .. under.name)
  self.regions[#self.regions + 1] = region
  return region
end

return tcgen05_layout

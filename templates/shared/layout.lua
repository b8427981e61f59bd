--- A kernel's shared memory, declared once: offsets, barriers and the launch's size all follow from it.
local layout = {}

--- Tiles are stored as panels of this width under the 128-byte swizzle, which TMA, wgmma and ldmatrix all suit.
layout.PANEL_WIDTH = 128
local SWIZZLE_PERIOD = 8 * layout.PANEL_WIDTH
local BARRIER_BYTES = 8

---@class Region
---@field name string its constant in C
---@field offset integer
---@field bytes integer of one copy
---@field count integer copies, one after another
---@field arrivals (integer|string)? for barriers

---@class Tile: Region
---@field rows integer
---@field columns integer
---@field dtype Dtype
---@field panels integer
---@field panel_columns integer
---@field panel_bytes integer

---@class Pipeline A ring of buffers, each with a barrier that says it is full and one that says it is empty.
---@field name string
---@field buffer Region|Tile
---@field full Region
---@field empty Region

---@class Layout
---@field regions Region[]
---@field size integer
local Layout = {}
Layout.__index = Layout

---@param value integer
---@param step integer
---@return integer
function layout.round_up(value, step)
  return (value + step - 1) // step * step
end

---@return Layout
function layout.new()
  return setmetatable({ regions = {}, size = 0 }, Layout)
end

--- To waste nothing on alignment, declare tiles first.
---@param name string
---@param bytes integer
---@param count? integer
---@param alignment? integer
---@return Region
function Layout:region(name, bytes, count, alignment)
  local offset = layout.round_up(self.size, alignment or 16)
  local region = { name = name:upper(), offset = offset, bytes = bytes, count = count or 1 }
  self.regions[#self.regions + 1] = region
  self.size = offset + bytes * region.count
  return region
end

---@param name string
---@param rows integer a multiple of 8
---@param columns integer
---@param dtype Dtype
---@param count? integer
---@return Tile
function Layout:tile(name, rows, columns, dtype, count)
  local panel_columns = layout.PANEL_WIDTH // dtype.bytes
  local panels = layout.round_up(columns, panel_columns) // panel_columns
  local tile = self:region(name .. "_tile", panels * rows * layout.PANEL_WIDTH, count, SWIZZLE_PERIOD) --[[@as Tile]]
  tile.rows, tile.columns, tile.dtype = rows, columns, dtype
  tile.panels, tile.panel_columns, tile.panel_bytes = panels, panel_columns, rows * layout.PANEL_WIDTH
  return tile
end

---@param name string
---@param arrivals integer|string that complete a phase, or an expression in C
---@param count? integer
---@return Region
function Layout:barriers(name, arrivals, count)
  local barriers = self:region(name, BARRIER_BYTES, count, BARRIER_BYTES)
  barriers.arrivals = arrivals
  return barriers
end

---@param name string
---@param buffer Region|Tile a copy for each stage
---@param readers integer warps that release each stage
---@param writers? integer arrivals that fill it; 1 for TMA
---@return Pipeline
function Layout:pipeline(name, buffer, readers, writers)
  return {
    name = name,
    buffer = buffer,
    full = self:barriers(name .. "_full", writers or 1, buffer.count),
    empty = self:barriers(name .. "_empty", readers, buffer.count),
  }
end

return layout

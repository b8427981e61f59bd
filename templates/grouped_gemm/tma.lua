--- The shared memory that the producers of tma_load.cu.in and the consumers of tma_store.cu.in use.
local layout = require("templates.shared.layout")
local operands = require("templates.grouped_gemm.operands")

local tma = {}

local CONSUMERS = 2
local MOST_STAGES = 8

---@param k table the kernel, which gains its memory, with as many stages as fit
---@param limit integer bytes
function tma.lay_out(k, limit)
  for stages = MOST_STAGES, 2, -1 do
    local memory = layout.new()
    k.left, k.right = operands.lay_out(k, memory, stages)
    k.out = memory:tile("out", k.out_rows, k.tile_n // CONSUMERS, k.out_dtype, CONSUMERS)
    k.row_words = memory:region("row_words", 4 * 256, CONSUMERS)
    k.announced = memory:region("announced", 32, stages)
    memory:region("full", 8, stages)
    memory:region("empty", 8, stages)
    k.memory, k.stages = memory, stages
    if memory.size <= limit then
      return
    end
  end
end

return tma

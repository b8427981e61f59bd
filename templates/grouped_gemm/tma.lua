--- The shared memory of the kernels that use TMA: the ring of ring.cu.in, and the staging of tma_store.cu.in.
local layout = require("templates.shared.layout")
local operands = require("templates.grouped_gemm.operands")

local tma = {}

local CONSUMERS = 2
local MOST_STAGES = 8

---@param k table the kernel, which gains its memory, with as many stages as fit
---@param limit integer bytes
---@param releases integer how many times each block of a cluster releases a stage
function tma.lay_out(k, limit, releases)
  k.gathers = k.form.ragged == "rows"
  for stages = MOST_STAGES, 2, -1 do
    local memory = layout.new()
    k.x, k.w = operands.lay_out(k, memory, stages)
    k.staging = memory:tile("staging", k.staged_rows, k.tile_n // CONSUMERS, k.out_dtype, CONSUMERS)
    k.row_words = memory:region("row_words", 4 * 256, CONSUMERS)
    k.announced = memory:region("announced", 32, stages)
    k.full = memory:barriers("full", "params->problem.x_rows ? 1 + 32 * GATHER_WARPS : 1", stages)
    memory.size = layout.round_up(memory.size, 16)
    k.empty = memory:barriers("empty", releases .. " * params->schedule.cluster_blocks", stages)
    k.memory, k.stages = memory, stages
    if memory.size <= limit then
      return
    end
  end
end

return tma

--- The shared memory of the kernels that use TMA.
local formats = require("templates.grouped_gemm.formats")
local layout = require("templates.shared.layout")
local operands = require("templates.grouped_gemm.operands")

local tma = {}

local CONSUMERS = 2
local MOST_STAGES = 8

--- What the epilogue of tma_store.cu.in needs.
---@param k table the kernel
---@param memory Layout
function tma.staging(k, memory)
  local consumers = k.consumers or CONSUMERS
  k.staging = not k.f32_out and memory:tile("staging", k.staged_rows, k.tile_n // CONSUMERS, k.out_dtype, consumers)
  k.row_words = memory:region("row_words", 4 * 256, consumers)
end

--- The ring of ring.cu.in, with as many stages as fit beside the epilogue's memory.
---@param k table the kernel, which gains its memory
---@param limit integer bytes
---@param releases integer how many times each block of a cluster releases a stage
---@param lay_out_epilogue fun(k: table, memory: Layout)
function tma.lay_out(k, limit, releases, lay_out_epilogue)
  for stages = MOST_STAGES, 2, -1 do
    local memory = layout.new()
    k.x, k.w = operands.lay_out(k, memory, stages)
    lay_out_epilogue(k, memory)
    k.announced = memory:region("announced", 32, stages)
    local writers = "gathers(&params->problem) ? 1 + 32 * GATHER_WARPS : 1"
    if formats.is_block_scaled(k) then
      k.row_scales = memory:region("row_scales", 4 * k.tile_m * (k.epilogue and 2 or 1), stages)
      writers = ("GATHER_WARPS + (%s)"):format(writers)
    end
    memory:barriers("full", writers, stages)
    memory:barriers("empty", releases .. " * params->schedule.cluster_blocks", stages)
    k.memory, k.stages = memory, stages
    if memory.size <= limit then
      return
    end
  end
end

return tma

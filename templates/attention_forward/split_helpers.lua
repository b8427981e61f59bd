--- The kernels that run before and after a split-KV kernel. They serve every head dim, dtype and family.
local arch = require("gen.arch")
local hopper_code = require("templates.shared.hopper_code")
local layout = require("templates.shared.layout")

local SCHEDULE_THREADS = 512
local SUMS = 6 -- that the schedule takes over the batch at once

---@param role string
---@param threads integer
---@param blocks_per_sm integer
---@param memory Layout
---@return table kernel
local function helper(role, threads, blocks_per_sm, memory)
  return {
    name = role .. "_mma_portable",
    role = role,
    arch = arch.parse("portable"),
    family = "mma",
    extra_gencode = hopper_code,
    template = "attention_forward/" .. role,
    params = "mk_split_params",
    threads = threads,
    blocks_per_sm = blocks_per_sm,
    memory = memory,
    shared_bytes = memory.size,
    sums = SUMS,
  }
end

---@return table[] kernels
return function()
  local memory = layout.new()
  memory:region("warp_sums", 4 * SUMS, SCHEDULE_THREADS)
  memory:region("class_slots", 4, 64)
  memory:region("counts", 4, 2)
  return { helper("split_schedule", SCHEDULE_THREADS, 1, memory), helper("split_merge", 256, 3, layout.new()) }
end

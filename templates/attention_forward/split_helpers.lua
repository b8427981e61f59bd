--- The kernels that run before and after a split-KV kernel. They serve every head dim and dtype.
local layout = require("templates.shared.layout")
local naming = require("templates.shared.naming")

local SCHEDULE_THREADS = 512
local SUMS = 6 -- that the schedule takes over the batch at once

---@param variant Variant
---@param role string
---@param threads integer
---@param blocks_per_sm integer
---@param memory Layout
---@return table kernel
local function helper(variant, role, threads, blocks_per_sm, memory)
  return {
    name = naming.kernel(variant, role),
    role = role,
    template = "attention_forward/" .. role,
    params = "mk_split_params",
    threads = threads,
    blocks_per_sm = blocks_per_sm,
    memory = memory,
    shared_bytes = memory.size,
    sums = SUMS,
  }
end

---@param variant Variant
---@return table[] kernels
return function(variant)
  local memory = layout.new()
  memory:region("warp_sums", 4 * SUMS, SCHEDULE_THREADS)
  memory:region("class_slots", 4, 64)
  memory:region("counts", 4, 2)
  return {
    helper(variant, "split_schedule", SCHEDULE_THREADS, 1, memory),
    helper(variant, "split_merge", 256, 4, layout.new()),
  }
end

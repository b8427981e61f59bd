--- The shared memory of each gated_delta kernel, and the record that passes between them.
local layout = require("templates.shared.layout")

local memories = {}

local CHUNK, COLUMNS, SHARED_HEADS = 64, 64, 4 -- as in params.h
local VECTOR, TRIANGLE, FACTORS, BARRIER = 4 * CHUNK, 10 * 512, 1024, 8

---@param head_dim integer
---@param by_channel boolean
---@return Layout
function memories.record(head_dim, by_channel)
  local record = layout.new()
  record:region("n", TRIANGLE)
  record:region("m", TRIANGLE)
  record:region("factors", FACTORS)
  for _, name in ipairs(by_channel and { "read_q", "read_k", "write_k" } or {}) do
    record:region(name, CHUNK * head_dim * 2)
  end
  return record
end

--- Rows are padded, so that a warp's loads of several spread over the banks: by 8 floats wholly, and by 4 in part.
---@param k table
---@param memory Layout
---@param padding integer
local function channel_logs(k, memory, padding)
  k.log_stride = k.head_dim + padding
  memory:region("logs", CHUNK * k.log_stride * 4)
end

---@param k table
---@return table k
function memories.prepare(k)
  local memory = layout.new()
  k.q = memory:tile("q", CHUNK, k.head_dim, k.dtype)
  memory:tile("k", CHUNK, k.head_dim, k.dtype)
  if k.by_channel then
    channel_logs(k, memory, 8)
  else
    memory:region("logs", VECTOR, SHARED_HEADS)
  end
  memory:region("betas", VECTOR, k.by_channel and 1 or SHARED_HEADS)
  memory:region("q_norms", VECTOR)
  memory:region("k_norms", VECTOR)
  k.memory, k.shared_bytes, k.blocks_per_sm = memory, memory.size, 3
  return k
end

--- `memory` is one stage. An operand's source is a tensor of the call or, with gates by channel, a part of the record.
---@param k table
---@param has_queries boolean
---@return table k
function memories.scan(k, has_queries)
  local memory = layout.new()
  k.operands, k.triangles = {}, has_queries and { "N", "M" } or { "N" }
  local function operand(name, in_record)
    local tile = memory:tile(name, CHUNK, k.head_dim, k.dtype) --[[@as table]]
    tile.source = k.by_channel and in_record or name
    k.operands[#k.operands + 1] = tile
  end
  operand("k", "read_k")
  if k.by_channel then
    operand("write_k", "write_k")
  end
  if has_queries then
    operand("q", "read_q")
  end
  for _, name in ipairs(k.triangles) do
    k.triangle = memory:tile(name, CHUNK, CHUNK, k.dtype)
  end
  memory:region("factors", FACTORS)
  k.memory, k.keys, k.has_queries = memory, k.operands[1], has_queries
  k.factor_bytes = k.by_channel and 4 * k.head_dim or FACTORS
  local three_are_free = k.arch.shared_per_sm > 2 * 3 * (memory.size + 1024) -- two blocks still share an SM
  k.stages = k.family == "wgmma" and three_are_free and 3 or math.min(k.arch.shared_limit // memory.size, 2)
  k.shared_bytes, k.blocks_per_sm = k.stages * (memory.size + BARRIER), 2
  return k
end

--- A stage holds the operands for some columns of v. Once a head's last are used, it holds the scratch instead.
---@param k table
---@return table k
function memories.gradients(k)
  local memory, operands, scratch = layout.new(), layout.new(), layout.new()
  k.state = operands:tile("state", COLUMNS, k.head_dim, k.dtype)
  operands:tile("dstate", COLUMNS, k.head_dim, k.dtype)
  k.tokens = operands:tile("dout", CHUNK, COLUMNS, k.dtype)
  operands:tile("dv", CHUNK, COLUMNS, k.dtype)
  operands:tile("residual", CHUNK, COLUMNS, k.dtype)

  scratch:tile("dm", CHUNK, CHUNK, k.dtype)
  scratch:tile("dl", CHUNK, CHUNK, k.dtype)
  if k.by_channel then
    scratch:tile("low_dm", CHUNK, CHUNK, k.dtype)
    scratch:tile("low_dl", CHUNK, CHUNK, k.dtype)
    channel_logs(k, scratch, k.arch.shared_limit > 100 * 1024 and 8 or 4)
  else
    scratch:tile("beta_dm", CHUNK, CHUNK, k.dtype)
    scratch:tile("beta_dl", CHUNK, CHUNK, k.dtype)
  end

  k.stage_bytes = layout.round_up(math.max(operands.size, scratch.size), 1024)
  k.stages = k.arch.shared_limit > 3 * k.stage_bytes and 2 or 1
  k.q = memory:tile("q", CHUNK, k.head_dim, k.dtype)
  memory:tile("k", CHUNK, k.head_dim, k.dtype)
  memory:region("first_stage", k.stage_bytes, k.stages)
  for _, name in ipairs({ "q_norms", "k_norms", "betas", "diagonal" }) do
    memory:region(name, VECTOR)
  end
  memory:region("dbetas", VECTOR, 2)
  if not k.by_channel then
    memory:region("logs", VECTOR)
    memory:region("dlogs", VECTOR, 2)
    memory:region("written", VECTOR, k.threads // 32)
    memory:region("dlast", 4, k.threads // 32)
  end
  k.memory, k.operands, k.scratch, k.shared_bytes, k.blocks_per_sm = memory, operands, scratch, memory.size, 1
  return k
end

return memories

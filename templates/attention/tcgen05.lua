--- The tensor memory and the barriers of attention_tcgen05.cu.in.
local dtype = require("gen.dtype")
local tcgen05_layout = require("templates.shared.tcgen05_layout")

local attention_tcgen05 = {}

attention_tcgen05.LANES = 128
local WARPS = 4 -- of a consumer

---@class TensorAttention The fields of a kernel that those blocks read.
---@field consumers integer warpgroups, each with 128 rows of its own
---@field tile_n integer keys in a step
---@field sub_tile integer of those, how many one warp takes
---@field qk_dim integer
---@field v_dim integer
---@field prob_dtype Dtype
---@field memory Layout
---@field [string] any

---@param k TensorAttention gains its tensor memory, and barriers in its shared memory
function attention_tcgen05.lay_out(k)
  local f32 = assert(dtype.find("f32"))
  k.tensor = tcgen05_layout.new(k.memory)
  k.tensor:columns("scores", k.tile_n, f32)
  k.probs = k.tensor:columns("probs", k.tile_n, k.prob_dtype, k.consumers)
  k.output = k.tensor:columns("output", k.v_dim, f32, k.consumers)
  k.output_part = k.v_dim % 32 == 0 and 32 or 16
  k.memory:barriers("scores_full", 1, k.consumers)
  k.memory:barriers("scores_empty", WARPS, k.consumers)
  k.memory:barriers("probs_full", WARPS, k.consumers)
  k.memory:barriers("output_full", 1, k.consumers)
end

return attention_tcgen05

--- Warps, registers, shared memory and tensor memory of the tcgen05 grouped GEMM.
local dtype = require("gen.dtype")
local tcgen05_layout = require("templates.shared.tcgen05_layout")
local tma = require("templates.grouped_gemm.tma")

local tcgen05 = { TILE_M = 256 }

local CONSUMER_WARPS = 8
local ACCUMULATORS = 2 -- one fills while the other leaves
local OWN_BYTES = 64 -- of shared memory, for their barriers and address

---@param k table the kernel, which gains its threads and memory
---@param variant Variant
function tcgen05.configure(k, variant)
  k.staged_rows = k.tile_m == tcgen05.TILE_M and k.tile_m // 2 or k.tile_m -- which buys a fourth stage
  k.row_step = k.form.x_transposed and 64 or 16
  k.speed = 1 -- not measured
  k.threads, k.blocks_per_sm = 32 * (4 + CONSUMER_WARPS), 1
  k.gather_warps = 2
  tma.lay_out(k, variant.arch.shared_limit - OWN_BYTES, 1, tma.staging)
  k.memory:barriers("sums_full", 1, ACCUMULATORS)
  k.memory:barriers("sums_empty", CONSUMER_WARPS, ACCUMULATORS)
  k.tensor = tcgen05_layout.new(k.memory)
  k.sums = k.tensor:columns("sums", k.tile_m, assert(dtype.find("f32")), ACCUMULATORS)
  k.tensor_columns = k.tensor.allocated
end

return tcgen05

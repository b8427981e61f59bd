--- Warps, stages and shared memory of the mma.sync grouped GEMM.
local fault = require("gen.fault")
local formats = require("templates.grouped_gemm.formats")
local layout = require("templates.shared.layout")
local operands = require("templates.grouped_gemm.operands")

local mma = { TILE_M = 128 }

local WARPS, WARP_ROWS = 8, 32

---@param k table the kernel, which gains its threads and memory
function mma.configure(k)
  if k.tile_m > 128 then
    fault.raise("tile_m = %d does not suit mma; legal values: 64, 128", k.tile_m)
  end
  k.threads, k.blocks_per_sm = 32 * WARPS, 1
  k.warp_rows = WARP_ROWS
  k.stages = k.tile_m == 128 and 3 or 4 -- 96 KB, which every GPU has
  if formats.is_packed(k) then -- taller warps unpack each weight less often, and two short tiles fit an SM
    k.warp_rows, k.stages, k.blocks_per_sm = 2 * WARP_ROWS, 3, 128 // k.tile_m
  end
  k.warp_columns = k.tile_n * (k.tile_m // k.warp_rows) // WARPS
  k.row_step, k.speed = 16, 300 -- TFLOP/s on an H100, as in wgmma.lua
  k.memory = layout.new()
  k.x, k.w = operands.lay_out(k, k.memory, k.stages)
  k.w_part = k.w -- that one copy fills
end

return mma

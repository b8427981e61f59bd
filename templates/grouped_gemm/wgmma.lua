--- Stages, registers and shared memory of the wgmma grouped GEMM.
local formats = require("templates.grouped_gemm.formats")
local tma = require("templates.grouped_gemm.tma")

local wgmma = { TILE_M = 256, BLOCK_SCALED_TILE_M = 192 }

local CONSUMERS = 2
local MOST_PROMOTED = 128 -- rows whose narrow sums fit the registers beside a whole tile's f32 ones

--- The heights of tile that get a main loop of their own. One that takes two products has two equal ones.
---@param k table
---@return integer[]
function wgmma.heights(k)
  local list = {}
  for rows = k.row_step, k.tile_m, k.row_step do
    if rows <= k.widest_product or rows % (2 * k.row_step) == 0 then
      list[#list + 1] = rows
    end
  end
  return list
end

--- With packed weights and few rows, unpacking takes the time, and a second block on the SM hides its latency.
---@param k table the kernel, whose blocks and registers may change
---@param limit integer bytes of shared memory for a block that is alone
---@return integer bytes for this kernel's
function wgmma.share_sm(k, limit)
  if not (formats.is_packed(k) and k.tile_m == 64) then
    return limit
  end
  k.blocks_per_sm, k.consumer_registers, k.producer_registers = 2, 96, 48
  return limit // 2 - 1024
end

---@param k table the kernel, which gains its threads, registers and memory
---@param variant Variant
function wgmma.configure(k, variant)
  k.promotes = k.scaled and not k.fast_accum
  -- Staging half of the tallest tile at a time buys a fourth stage, where registers can hold the other half meanwhile.
  k.defers = k.tile_m == wgmma.TILE_M and not k.promotes and not k.format and not k.f32_out
  k.upright = formats.is_block_scaled(k) and k.tile_m >= 128 -- see upright.cu.in
  k.consumers = k.upright and k.tile_m == wgmma.BLOCK_SCALED_TILE_M and 3 or CONSUMERS
  k.staged_rows = k.defers and k.tile_m // 2 or k.tile_m * CONSUMERS // k.consumers
  k.row_step = (k.form.x_transposed or k.upright) and 64 or 16
  k.widest_product = k.promotes and math.min(k.tile_m, MOST_PROMOTED) or k.tile_m
  k.heights = wgmma.heights(k)
  k.speed = k.promotes and 1350 or k.scaled and 1500 or 780 -- TFLOP/s on an H100, for dispatch to compare
  k.threads, k.blocks_per_sm = 128 * (k.consumers + 1), 1
  k.consumer_registers, k.producer_registers = table.unpack(k.promotes and { 232, 40 } or { 224, 56 })
  if k.consumers > CONSUMERS then
    k.consumer_registers, k.producer_registers = 152, 56
  end
  k.gather_warps = 3
  tma.lay_out(k, wgmma.share_sm(k, variant.arch.shared_limit), 4 * k.consumers, tma.staging)
end

return wgmma

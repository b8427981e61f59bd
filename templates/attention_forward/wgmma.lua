--- Tiles, registers and shared memory of the wgmma forward kernel.
local dtype = require("gen.dtype")
local fault = require("gen.fault")
local features = require("templates.attention.features")
local formats = require("templates.caches.formats")
local layout = require("templates.shared.layout")

local wgmma = {}

--- Registers for each thread of a consumer and of the producer, by the number of consumers.
local REGISTERS = { [2] = { 232, 40 }, [3] = { 160, 32 } }
local BUSY_PRODUCER_REGISTERS = { 224, 56 }
local UNPACKER_REGISTERS = { 208, 88 }
local SPARE_REGISTERS = 28 -- for all but the tiles
local CONVERTER_WARPS = 2
local UNPACKER_WARPS, UNPACKED_ROWS = 3, 32 -- of a quantised cache: each warp takes at most so many rows of a tile

--- The softmax costs about as much as 32 more columns of each product.
---@param shape ForwardShape
---@param m integer
---@param n integer
---@param peak integer the speed at an endless head dim
---@return ForwardTile
local function tile(shape, m, n, peak)
  local dim = (shape.qk_dim + shape.v_dim) // 2
  return { m = m, n = n, speed = (shape.fast and 13 or 10) * peak * dim // (dim + 32) // 10 }
end

--- For three consumers whose output takes 64 registers. With an f32 result, the epilogue has no room for the wider one.
---@param shape ForwardShape
---@param peak integer
---@return ForwardTile
local function tall_tile(shape, peak)
  local tall = tile(shape, 192, shape.out_dtype.bytes == 2 and 128 or 80, peak)
  tall.succeeds = tall.n == 128 and { m = 192, n = 80 } or nil
  return tall
end

--- Whether the producer only copies whole tiles, one after another.
---@param shape ForwardShape
---@return boolean
local function loads_directly(shape)
  local converts = shape.dtype.name == "e4m3" or shape.is_quantized or shape.q_dtype ~= shape.dtype
  return not (converts or shape.skips_tiles or shape.paged or shape.split)
end

--- Whether nothing but the products and the softmax asks for registers.
---@param shape ForwardShape
---@return boolean
local function is_plain(shape)
  return loads_directly(shape) and #shape.all_features == 0
end

---@param shape ForwardShape
---@return boolean
local function has_spare_registers(shape)
  local is_known = not (shape.after_softmax or features.any(shape.all_features, "is_arbitrary"))
  return is_known and loads_directly(shape) and shape.qk_dim <= 256 and shape.v_parts == 1
end

--- With one feature, a second tile serves long sequences or short ones better, at the common head dims.
---@param shape ForwardShape
---@return ForwardTile[]?
local function tiles_with_one_feature(shape)
  local is_biased = features.read(shape.features, "place")
  if shape.qk_dim ~= shape.v_dim or shape.out_dtype.bytes ~= 2 then
    return nil
  elseif shape.v_dim == 64 then
    return { tile(shape, 128, 128, 900), tile(shape, 192, 128, 990) }
  elseif shape.v_dim == 128 and not is_biased then
    return { tile(shape, 128, 128, 900), tile(shape, 192, 80, 960) }
  elseif shape.v_dim == 256 then
    local wide, narrow = tile(shape, 128, 80, 900), tile(shape, 128, 64, 880)
    return is_biased and { narrow, wide } or { wide, narrow }
  end
end

---@param shape ForwardShape
---@return ForwardTile[]
function wgmma.tiles(shape)
  local dim, fp8 = math.max(shape.qk_dim, shape.v_dim), shape.dtype.name == "e4m3"
  local reads_tensor = features.read(shape.features, "tensor")
  local plain = is_plain(shape)
  local two_tiles = #shape.all_features == 1 and has_spare_registers(shape) and tiles_with_one_feature(shape)
  if two_tiles then
    return two_tiles
  elseif shape.is_quantized then
    return { tile(shape, 128, dim <= 128 and UNPACKER_WARPS * UNPACKED_ROWS or 48, 600) }
  elseif dim > 256 or (shape.v_dim > 128 and reads_tensor) then
    return { tile(shape, 128, 32, 600) }
  elseif
    shape.v_dim > 128
    and (fp8 or features.read(shape.all_features, "place") or shape.after_softmax or shape.paged or shape.split)
  then
    return { tile(shape, 128, shape.fast and #shape.all_features == 0 and 96 or 64, 800) }
  elseif shape.v_dim > 128 or dim > 192 then
    return { tile(shape, 128, dim > 192 and 80 or 96, 900) }
  elseif dim <= 64 and plain then
    return { tile(shape, 192, 128, 900), tile(shape, 128, 128, 800) }
  elseif dim == 128 and plain then
    local square = tile(shape, 128, 128, 945)
    square.succeeds = { m = 128, n = 160 }
    return { square, tall_tile(shape, 990) }
  elseif dim < 128 and plain then
    return { tile(shape, 128, 128, 900), shape.v_dim <= 96 and tile(shape, 192, 96, 1000) or tall_tile(shape, 1000) }
  elseif shape.fast and #shape.all_features == 0 and not shape.skips_tiles then
    local tall = tile(shape, 192, 128, 1040)
    tall.succeeds = { m = 192, n = 96 }
    return { tile(shape, 128, 192, 940), dim == 128 and not (shape.paged or shape.split) and tall or nil }
  end
  return { tile(shape, 128, reads_tensor and 96 or 128, 900) }
end

---@param k ForwardKernel
---@param stages integer of K and of V
---@param q_stages integer
---@param stage_output boolean whether results leave through shared memory and TMA
---@return integer bytes
local function lay_out(k, stages, q_stages, stage_output)
  local memory, warps, loaders = layout.new(), 4 * k.consumers, k.is_quantized and UNPACKER_WARPS or 1
  local producer_loads_q = k.q_dtype == k.qk_dtype and not (k.split and (k.dtype.name == "e4m3" or k.is_quantized))
  k.q = memory:tile("q", 64, k.qk_dim, k.qk_dtype, k.consumers * (producer_loads_q and q_stages or 1))
  local stored_keys = k.qk_dtype ~= k.dtype and memory:tile("stored_k", k.tile_n, k.qk_dim, k.dtype, 2)
  local keys = memory:tile("k", k.tile_n, k.qk_dim, k.qk_dtype, stored_keys and 2 or stages)
  local stored = k.dtype.name == "e4m3" and memory:tile("stored_v", k.tile_n, k.v_dim, k.dtype, 2)
  local values = k.fast and memory:tile("v", k.v_dim + (k.sums_in_product and 8 or 0), k.tile_n, k.prob_dtype, 2)
    or memory:tile("v", k.tile_n, k.v_dim, k.prob_dtype, stored and 2 or stages)
  k.out = stage_output
    and not k.split
    and k.out_dtype.bytes == 2
    and memory:tile("out", 16, k.v_dim, k.out_dtype, warps)
  for _, name in ipairs({ "k", "v" }) do
    if k.staged[name] then
      memory:region("staged_" .. name, k.staged[name].bytes)
    end
  end
  k.work = memory:region("work", 80, 8)
  k.notes = k.skips_tiles and memory:region("notes", 8, 8)
  memory:region("flat_lanes", 4, warps)
  k.q_pipe = producer_loads_q and memory:pipeline("q", k.q, 4)
  k.stored_k_pipe = stored_keys and memory:pipeline("stored_k", stored_keys, CONVERTER_WARPS)
  k.k_pipe = memory:pipeline("k", keys, warps, stored_keys and CONVERTER_WARPS or loaders)
  k.stored_v_pipe = stored and memory:pipeline("stored_v", stored, CONVERTER_WARPS)
  k.v_pipe = memory:pipeline("v", values, warps, stored and CONVERTER_WARPS or loaders)
  memory:barriers("work_announced", 1, k.work.count)
  memory:barriers("work_wanted", 1)
  k.memory, k.maps = memory, k.split and { "k", "v" } or { "q", "k", "v", k.out and "out" or nil }
  if k.is_quantized then
    k.maps = k.split and {} or { "q", k.out and "out" or nil }
  end
  return memory.size
end

--- Arguments of lay_out, from the roomiest to the leanest.
local LAYOUTS = {
  { stages = 4, q_stages = 2, stage_output = true },
  { stages = 3, q_stages = 1, stage_output = false, is_for_split = true }, -- light tiles need many loads in flight
  { stages = 2, q_stages = 2, stage_output = true },
  { stages = 2, q_stages = 1, stage_output = true },
  { stages = 2, q_stages = 1, stage_output = false },
}

--- The keys for which the registers hold a step's scores and, with overlap, the last step's probabilities too.
---@param k ForwardKernel
---@param overlaps boolean
---@param registers integer? of a consumer, if not the kernel's
---@return integer
local function most_keys(k, overlaps, registers)
  local free = (registers or k.consumer_registers) - SPARE_REGISTERS - k.v_dim // 2
  return free * 8 // (4 + (overlaps and k.prob_dtype.bytes or 0))
end

---@param k ForwardKernel
local function check_tile(k)
  local step = 32 // k.prob_dtype.bytes
  local widest = k.is_quantized and UNPACKER_WARPS * UNPACKED_ROWS or 256
  local most = math.min(most_keys(k, k.overlaps), widest) // step * step
  if k.tile_n > most or k.tile_n % step ~= 0 then
    local legal = most >= step and ("multiples of %d up to %d"):format(step, most) or "none at this tile_m"
    local format = "a tile of %d x %d does not fit the register budget at this head dim; legal values of tile_n: %s"
    fault.raise(format, k.tile_m, k.tile_n, legal)
  end
end

--- Decides which loops the kernel has besides that of the edge steps, and how they spare the softmax work.
---@param k ForwardKernel
local function choose_softmax(k)
  local is_narrow = k.v_dim <= 128 and k.qk_dim <= 192
  k.is_biased = features.read(k.features, "place") -- so that logits may be far below 0, and rise with every step
  local is_roomy = has_spare_registers(k)
  k.keeps_queries = is_roomy and k.has_features and not k.fold -- folding needs those registers
  k.always_rescales = k.keeps_queries and (k.is_biased or k.qk_dim <= 128 or k.tile_n <= 64)
  -- Speculation lacks the range for e4m3 probabilities, and gains nothing at a wide head without features.
  k.looks_first = #k.all_features == 0 and (is_narrow and k.fast and not k.skips_tiles or not is_narrow and is_roomy)
  -- Where the map says which tiles the one feature leaves alone, those can be steady steps.
  k.scores_edges_only = k.skips_tiles
    and #k.all_features == 1
    and features.any(k.features, "has_tile_flags")
    and k.qk_dim <= 128
  local may_be_steady = k.scores_edges_only or not (k.skips_tiles and k.has_features)
  k.has_steady_steps = is_roomy or is_narrow and may_be_steady
  k.speculates = k.has_steady_steps
    and not k.looks_first
    and (k.qk_dim <= 128 or is_roomy)
    and (k.scores_edges_only or not k.is_biased)
    and not (k.fast or k.after_softmax or k.split and k.dtype.bytes == 1)
end

---@param k ForwardKernel gains its threads, registers and memory
---@param variant Variant
function wgmma.configure(k, variant)
  choose_softmax(k)
  k.v_lag = 1
  k.consumers = k.tile_m // 64
  k.threads, k.blocks_per_sm = 128 * (k.consumers + 1), 1
  k.prob_dtype = k.dtype.name == "e4m3" and not k.fast and dtype.find("f16") or k.dtype -- the quickest to widen to
  local registers = REGISTERS[k.consumers]
    or fault.raise("tile_m = %d does not suit wgmma; legal values: 128, 192", k.tile_m)
  local spares_for_pages = k.paged and k.tile_n <= most_keys(k, true, BUSY_PRODUCER_REGISTERS[1])
  if k.is_quantized and k.consumers == 2 then
    registers = UNPACKER_REGISTERS
  elseif k.split or (k.dtype.name == "e4m3" or spares_for_pages) and k.consumers == 2 and k.v_dim <= 128 then
    registers = BUSY_PRODUCER_REGISTERS
  end
  k.consumer_registers, k.producer_registers = registers[1], registers[2]
  k.runs_at_once = registers == BUSY_PRODUCER_REGISTERS and 4 or 1 -- of a page's rows; each takes three registers
  k.unpacked_rows = layout.round_up(k.tile_n, 8 * UNPACKER_WARPS) // UNPACKER_WARPS
  k.staged = {
    k = formats.staged(k.k_format, UNPACKER_WARPS * k.unpacked_rows, layout.round_up(k.qk_dim, 32)),
    v = formats.staged(k.v_format, UNPACKER_WARPS * k.unpacked_rows, layout.round_up(k.v_dim, 32)),
  }
  local is_bare = k.fast and k.looks_first or is_plain(k) and k.has_steady_steps and k.out_dtype.bytes == 2
  local may_widen = is_bare and k.consumers == 3 and (variant.tile_n or not variant.tile_m)
  k.overlaps = not (may_widen and k.tile_n > most_keys(k, true))
  check_tile(k)
  k.sums_in_product = k.fast and not (k.overlaps or k.split)
  k.passes_turns = k.has_steady_steps and (k.split or k.consumers == 3 and not k.skips_tiles)
  -- A short first tile shortens the sequence as the tile sees it, which any pattern but a cap may notice.
  local may_shorten = #k.all_features == 0 or k.keeps_queries and k.consumers == 3
  k.short_tile_first = k.tile_m % k.tile_n ~= 0 and may_shorten and not (k.skips_tiles or k.split)
  k.aligns_rows = k.q_dtype == k.dtype
    and k.dtype.bytes == 2
    and k.v_parts == 1
    and k.v_dim < 256 -- there it would cost 1% on short rows, and serve only rare head dims
    and not (k.split or k.is_quantized)
  for _, choice in ipairs(LAYOUTS) do
    local suits = k.split or not choice.is_for_split
    if suits and lay_out(k, choice.stages, choice.q_stages, choice.stage_output) <= variant.arch.shared_limit then
      break
    end
  end
end

return wgmma

--- A mutant of each operation's kernels. It holds every fault, and `planted` picks one at run time.
--- Faults are planted by the names of wrappers and by the hardware's constants, which outlast a kernel's own names.
--- One that no longer finds its place changes nothing, and so fails its test.
local bundle = require("gen.bundle.sources")
local manifest = require("gen.manifest.reader")
local variants = require("gen.manifest.variants")

--- The faults that need a change of text; mutant.h plants the others around single wrappers.
local EDITS = {
  { "ptx_copy_wait_%d%(%)", "UNLESS(DROPPED_LOAD_WAIT, %0)" },
  { "ptx_wgmma_wait_%d%(%)", "UNLESS(DROPPED_PRODUCT_WAIT, %0)" },
  { "ptx_bulk_wait_read_%d%(%)", "UNLESS(DROPPED_STORE_WAIT, %0)" },
  { "(ptx_tcgen05_ld_[%w_]+%([^,]+,)", "%1 (planted == WRONG_LANE_QUARTER ? 32 << 16 : 0) +" },
  { "%->window_right", "%0 + (planted == MASK_OFF_BY_ONE)" },
  { "0x40000040", "(planted == WRONG_SWIZZLE ? 0x80000040 : planted == WRONG_STRIDE ? 0x40000020 : %0)" },
  { "1 << 46", "(planted != NO_DESCRIPTOR_VERSION) << 46" },
}

--- Numbers the calls to any function that does nothing but wait for another block, so that each can be dropped alone.
local function number_block_waits(text)
  local count = 0
  for name in text:gmatch("void ([%w_]+)%b() {%s*while [^\n;]*ptx_load_acquire[^\n;]*{}%s*}") do
    text = text:gsub("%f[%w_](" .. name .. "%b());", function(call)
      count = count + 1
      return ("UNLESS(DROPPED_BLOCK_WAIT + %d, %s);"):format(count - 1, call)
    end)
  end
  return text, count
end

local function mutant_of(kernel)
  local source = bundle.unit_files(kernel, "mutant_")["kernels/" .. kernel.name .. ".cuh"]
  local text, block_waits = number_block_waits(source)
  for _, edit in ipairs(EDITS) do
    text = text:gsub(edit[1], edit[2])
  end
  text = text:gsub('#include "ptx.cuh"', '#include "kernels/ptx.cuh"\n#include "faults/mutant.h"')
  return text .. ("MUTANT(%s_%s_mutant, %s, %d)\n"):format(kernel.op, kernel.family, kernel.name, block_waits)
end

local files = {}
for _, kernel in ipairs(variants.kernels(variants.expand(manifest.read("tests/faults/manifest.lua")))) do
  local path = ("%s_%s_mutant.cu"):format(kernel.op, kernel.family)
  if (kernel.role or kernel.op) == kernel.op and not files[path] then
    files[path] = mutant_of(kernel)
  end
end
return files

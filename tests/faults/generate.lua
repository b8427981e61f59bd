--- A mutant of the first forward kernel of each family. It holds every fault, and `planted` picks one at run time.
local bundle = require("gen.bundle.sources")
local fault = require("gen.fault")
local manifest = require("gen.manifest.reader")
local tables = require("gen.tables")
local variants = require("gen.manifest.variants")

--- The faults that need a change of text; mutant.h plants the others around wrappers.
local EDITS = {
  { pattern = "p%->window_right", replacement = "(%0 + (planted == MASK_OFF_BY_ONE))" },
  {
    pattern = "own_row < ",
    replacement = "own_row - (planted == STORE_PAST_THE_END) < ",
    families = { "mma", "wgmma" },
  },
  {
    pattern = "(k_await%b() {%s*)(ptx_mbarrier_wait)",
    replacement = "%1if (planted != DROPPED_LOAD_WAIT) %2",
    families = { "wgmma", "tcgen05" },
  },
  {
    pattern = "0x40000040",
    replacement = "(planted == WRONG_SWIZZLE ? 0x80000040 : planted == WRONG_STRIDE ? 0x40000020 : %0)",
    families = { "wgmma", "tcgen05" },
  },
  { pattern = "1 << 46", replacement = "(planted != NO_DESCRIPTOR_VERSION) << 46", families = { "tcgen05" } },
  {
    pattern = "lanes_of%(tmem, warp%)",
    replacement = "lanes_of(tmem, warp + (planted == WRONG_LANE_QUARTER))",
    families = { "tcgen05" },
  },
  {
    pattern = "ptx_tcgen05_commit(%(smem %+ SCORES_FULL[^;]*);",
    replacement = "if (planted == ARRIVAL_FOR_COMMIT) ptx_mbarrier_arrive%1; else if (planted != DROPPED_COMMIT) %0",
    families = { "tcgen05" },
  },
}

local function mutant_of(kernel)
  local text = bundle.source_files({ prefix = "mutant_", kernels = { kernel } })["kernels/" .. kernel.name .. ".cuh"]
  for _, edit in ipairs(EDITS) do
    local count
    text, count = text:gsub(edit.pattern, edit.replacement)
    if count == 0 and (not edit.families or tables.index_of(edit.families, kernel.family)) then
      fault.raise("tests/faults/generate.lua: %s no longer holds %s", kernel.name, edit.pattern)
    end
  end
  text = text:gsub('#include "ptx.cuh"', '#include "kernels/ptx.cuh"\n#include "faults/mutant.h"')
  return text .. ("INSTALLER(%s, %s)\n"):format(kernel.family, kernel.name)
end

local files = {}
for _, kernel in ipairs(variants.kernels(variants.expand(manifest.read("tests/faults/manifest.lua")))) do
  local path = kernel.family .. "_mutant.cu"
  if (kernel.role or kernel.op) == "attention_forward" and not files[path] then
    files[path] = mutant_of(kernel)
  end
end
return files

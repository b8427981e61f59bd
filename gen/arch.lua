-- The GPUs that kernels can be generated for, and their instruction families.

local fault = require("gen.fault")
local gpu = require("host.gpu")
local tables = require("gen.tables")

---@class Arch
---@field name string
---@field cc integer Compute capability times ten.
---@field shared_limit integer The most shared memory for one block, in bytes.
---@field shared_per_sm integer
---@field families string[] The default first.
---@field gencode table<string, string[]> nvcc's flags, by family.

local arch = {}

arch.TENSOR_COLUMNS = 512

local KB = 1024
local RESERVED_PER_BLOCK = 1 * KB

---@param name string
---@param cc integer
---@param kb_per_sm integer
---@param families string[]
---@return Arch
local function entry(name, cc, kb_per_sm, families)
  -- The driver compiles the PTX of an mma kernel for any GPU that its machine code does not serve.
  local source = cc >= 90 and "compute_90" or "compute_80" -- Launches overlap only from compute_90 on.
  local gencode = {
    mma = { ("-gencode=arch=%s,code=sm_%d"):format(source, cc), "-gencode=arch=compute_80,code=compute_80" },
    wgmma = tables.index_of(families, "wgmma") and { "-gencode=arch=compute_90a,code=sm_90a" } or nil,
    tcgen05 = tables.index_of(families, "tcgen05") and { "-gencode=arch=compute_100a,code=sm_100a" } or nil,
  }
  local shared_per_sm = kb_per_sm * KB
  local shared_limit = shared_per_sm - RESERVED_PER_BLOCK
  return {
    name = name,
    cc = cc,
    shared_limit = shared_limit,
    shared_per_sm = shared_per_sm,
    families = families,
    gencode = gencode,
  }
end

local ENTRIES = {
  entry("portable", 80, 100, { "mma" }),
  entry("sm_80", 80, 164, { "mma" }),
  entry("sm_86", 86, 100, { "mma" }),
  entry("sm_87", 87, 164, { "mma" }),
  entry("sm_89", 89, 100, { "mma" }),
  entry("sm_90a", 90, 228, { "wgmma", "mma" }),
  entry("sm_100a", 100, 228, { "mma", "tcgen05" }),
  entry("sm_103a", 103, 228, { "mma" }),
  entry("sm_120", 120, 100, { "mma" }),
  entry("sm_121", 121, 100, { "mma" }),
}

local FAMILY_SPELLINGS = { mma = "mma", ["mma.sync"] = "mma", mma_sync = "mma", wgmma = "wgmma", tcgen05 = "tcgen05" }

---@return Arch[]
function arch.all()
  return ENTRIES
end

---Reads "sm_90a", "SM90", "90a", "9.0a", "compute_90", 90, 9.0 and the like.
---@param spelling any
---@return Arch?
function arch.find(spelling)
  local text = tostring(spelling):lower()
  if text == "portable" then
    return ENTRIES[1]
  end
  local number = text:gsub("^sm[_%- ]?", ""):gsub("^compute_", ""):gsub("^(%d+)%.(%d)", "%1%2")
  local cc = tonumber(number:match("^(%d+)a?$") or "")
  for _, candidate in ipairs(ENTRIES) do
    if candidate.cc == cc and candidate.name ~= "portable" then
      return candidate
    end
  end
  return nil
end

---@return Arch
local function native()
  local cc, reason = gpu.capability()
  if not cc then
    fault.raise("cannot tell the native arch (%s); name one: %s", reason, table.concat(tables.names(ENTRIES), ", "))
  elseif cc < ENTRIES[1].cc then
    fault.raise("this GPU is sm_%d; Moonkiln needs sm_%d (Ampere) or later", cc, ENTRIES[1].cc)
  end
  return arch.find(cc) or ENTRIES[1]
end

---Also reads "native": this machine's GPU, or portable if that is newer than any in the table.
---@param spelling any
---@return Arch
function arch.parse(spelling)
  if tostring(spelling):lower() == "native" then
    return native()
  end
  return arch.find(spelling) or fault.unknown("arch", spelling, tables.names(ENTRIES))
end

---@param spelling any
---@return string
function arch.parse_family(spelling)
  return FAMILY_SPELLINGS[tostring(spelling):lower()]
    or fault.unknown("family", spelling, { "mma", "wgmma", "tcgen05" })
end

return arch

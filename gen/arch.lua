-- The GPUs that kernels can be generated for, and their instruction families. The host code's tables come from here.

local fault = require("gen.fault")
local gpu = require("host.gpu")
local tables = require("gen.tables")

---@class Family
---@field name string
---@field spellings string[]? Besides its name.
---@field cc integer? The only compute capability that has these instructions; nil if every GPU has.
---@field target string? What nvcc calls that GPU.
---@field opt_in string? Why it comes only when asked for. Then it is preferred, and the default fills its gaps.

---@class Arch
---@field name string
---@field cc integer Compute capability times ten.
---@field sm_count integer What a plan assumes when it has no GPU to ask.
---@field shared_limit integer The most shared memory for one block, in bytes.
---@field shared_per_sm integer
---@field families string[] The default first.
---@field gencode table<string, string[]> nvcc's flags, by family.
---@field oldest_nvcc integer Counted as CUDA_VERSION is: 12040 is 12.4.

local arch = {}

arch.TENSOR_COLUMNS = 512
arch.OLDEST_NVCC = 12040

local KB = 1024
local RESERVED_PER_BLOCK = 1 * KB

---In the order of mk_family.
---@type Family[]
local FAMILIES = {
  { name = "mma", spellings = { "mma.sync", "mma_sync" } },
  { name = "wgmma", cc = 90, target = "90a" },
  { name = "tcgen05", cc = 100, target = "100a", opt_in = "have not run on hardware; see docs/blackwell.md" },
}

local GPUS = {
  { name = "portable", cc = 80, kb_per_sm = 100 },
  { name = "sm_80", cc = 80, kb_per_sm = 164 },
  { name = "sm_86", cc = 86, kb_per_sm = 100 },
  { name = "sm_87", cc = 87, kb_per_sm = 164 },
  { name = "sm_89", cc = 89, kb_per_sm = 100 },
  { name = "sm_90a", cc = 90, kb_per_sm = 228, sm_count = 132, families = { "wgmma", "mma" } },
  { name = "sm_100a", cc = 100, kb_per_sm = 228, sm_count = 148, families = { "mma", "tcgen05" }, oldest_nvcc = 12080 },
  { name = "sm_103a", cc = 103, kb_per_sm = 228, sm_count = 148, oldest_nvcc = 12090 },
  { name = "sm_110", cc = 110, kb_per_sm = 228, sm_count = 20, oldest_nvcc = 13000 },
  { name = "sm_120", cc = 120, kb_per_sm = 100, oldest_nvcc = 12080 },
  { name = "sm_121", cc = 121, kb_per_sm = 100, oldest_nvcc = 12090 },
}
local USUAL = { sm_count = 108, families = { "mma" }, oldest_nvcc = arch.OLDEST_NVCC }

---@return Family[]
function arch.families()
  return FAMILIES
end

---@param name string
---@return Family
function arch.family(name)
  return assert(tables.named(FAMILIES, name))
end

---@param family Family
---@param cc integer
---@return string[] flags
local function gencode_of(family, cc)
  if family.target then
    return { ("-gencode=arch=compute_%s,code=sm_%s"):format(family.target, family.target) }
  end
  -- The driver compiles the PTX for any GPU that the machine code does not serve.
  local source = cc >= 90 and "compute_90" or "compute_80" -- Launches overlap only from compute_90 on.
  return { ("-gencode=arch=%s,code=sm_%d"):format(source, cc), "-gencode=arch=compute_80,code=compute_80" }
end

---@type Arch[]
local ENTRIES = tables.map(GPUS, function(facts)
  local entry = tables.copy(facts)
  for key, value in pairs(USUAL) do
    entry[key] = entry[key] or value
  end
  entry.shared_per_sm = facts.kb_per_sm * KB
  entry.shared_limit = entry.shared_per_sm - RESERVED_PER_BLOCK
  entry.gencode = {}
  for _, name in ipairs(entry.families) do
    entry.gencode[name] = gencode_of(arch.family(name), entry.cc)
  end
  return entry
end)

local PORTABLE = ENTRIES[1]

---@return Arch[] archs Portable first.
function arch.all()
  return ENTRIES
end

---Reads "sm_90a", "SM90", "90a", "9.0a", "compute_90", 90, 9.0 and the like. nvcc's suffix f, for a whole generation,
---adds nothing: the default family's machine code runs on all of one.
---@param spelling any
---@return integer? cc
local function capability_of(spelling)
  local number = tostring(spelling):lower():gsub("^sm[_%- ]?", ""):gsub("^compute_", ""):gsub("^(%d+)%.(%d)", "%1%2")
  return tonumber(number:match("^(%d%d%d?)a?$") or number:match("^(%d%d%d)f$") or "")
end

---@param spelling any
---@return Arch?
function arch.find(spelling)
  if tostring(spelling):lower() == PORTABLE.name then
    return PORTABLE
  end
  local cc = capability_of(spelling)
  for _, candidate in ipairs(ENTRIES) do
    if candidate.cc == cc and candidate ~= PORTABLE then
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
  elseif cc < PORTABLE.cc then
    fault.raise("this GPU is sm_%d; Moonkiln needs sm_%d (Ampere) or later", cc, PORTABLE.cc)
  end
  return arch.find(cc) or PORTABLE
end

---@param spelling any
---@return Arch never
local function refuse(spelling)
  local cc, names = capability_of(spelling), tables.names(ENTRIES)
  if not cc then
    return fault.unknown("arch", spelling, names)
  end
  local reason = cc < PORTABLE.cc and "the kernels need Ampere's instructions, or later ones"
    or "no tiles are chosen for that GPU, but portable runs on it"
  return fault.raise("unknown arch %s: %s; legal values: %s", fault.show(spelling), reason, table.concat(names, ", "))
end

---Also reads "native": this machine's GPU, or portable if the table lacks that.
---@param spelling any
---@return Arch
function arch.parse(spelling)
  if tostring(spelling):lower() == "native" then
    return native()
  end
  return arch.find(spelling) or refuse(spelling)
end

---@param spelling any
---@return string
function arch.parse_family(spelling)
  local text = tostring(spelling):lower()
  for _, family in ipairs(FAMILIES) do
    if text == family.name or tables.index_of(family.spellings or {}, text) then
      return family.name
    end
  end
  return fault.unknown("family", spelling, tables.names(FAMILIES))
end

return arch

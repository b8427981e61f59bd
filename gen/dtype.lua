-- The element types, and the ways in which people spell them.

---@class Dtype
---@field name string
---@field bytes integer
---@field enum string Its name in C.
---@field spellings string[] Besides the name.

local tables = require("gen.tables")

local dtype = {}

---@type Dtype[]
local ENTRIES = {
  { name = "f32", bytes = 4, enum = "MK_F32", spellings = { "fp32", "float32", "float" } },
  { name = "f16", bytes = 2, enum = "MK_F16", spellings = { "fp16", "float16", "half" } },
  { name = "bf16", bytes = 2, enum = "MK_BF16", spellings = { "bfloat16" } },
  {
    name = "e4m3",
    bytes = 1,
    enum = "MK_E4M3",
    spellings = { "fp8", "f8", "e4m3fn", "fp8_e4m3", "f8_e4m3", "float8_e4m3", "float8_e4m3fn" },
  },
}

---@return Dtype[]
function dtype.all()
  return ENTRIES
end

---@param spelling any
---@return Dtype?
function dtype.find(spelling)
  local text = tostring(spelling):lower():gsub("^torch%.", "")
  for _, entry in ipairs(ENTRIES) do
    if entry.name == text or tables.index_of(entry.spellings, text) then
      return entry
    end
  end
  return nil
end

return dtype

--- Short kernels that use no tensor cores, so that one of each serves every GPU.
local arch = require("gen.arch")
local hopper_code = require("templates.shared.hopper_code")
local layout = require("templates.shared.layout")

local portable = {}

---@param k table with a name, a template, params, threads and blocks_per_sm; and memory, if it needs any
---@return table k
function portable.kernel(k)
  k.family, k.arch, k.extra_gencode = "mma", arch.find("portable"), hopper_code
  k.memory = k.memory or layout.new()
  k.shared_bytes = k.memory.size
  return k
end

return portable

--- The kernel that sorts tokens' choices into groups.
local layout = require("templates.shared.layout")
local portable = require("templates.shared.portable")

local route = {}

local THREADS = 512 -- MK_ROUTE_BINS

---@return table
function route.kernel()
  local memory = layout.new()
  memory:region("histograms", 4 * THREADS, THREADS // 32 + 2) -- for each warp, and for either side of the chunk
  memory:region("warp_totals", 4, THREADS // 32)
  return portable.kernel({
    name = "route_choices",
    role = "route",
    template = "grouped_gemm/route",
    params = "mk_route_params",
    threads = THREADS,
    blocks_per_sm = 2,
    memory = memory,
  })
end

return route

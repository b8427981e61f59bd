--- router: two short kernels, which take dtypes, sizes and options at run time.
local layout = require("templates.shared.layout")
local portable = require("templates.shared.portable")

local WARPS = 4
local MOST_EXPERTS = 2048 -- MK_ROUTER_MOST_EXPERTS

---@param role string
---@param template string
---@param memory Layout?
---@return table
local function kernel(role, template, memory)
  return portable.kernel({
    name = role .. "_top_k",
    role = role,
    template = "router/" .. template,
    params = "mk_router_params",
    threads = 32 * WARPS,
    blocks_per_sm = 6,
    memory = memory,
  })
end

---@return table[]
local function kernels()
  local memory = layout.new()
  memory:region("keys", 4 * MOST_EXPERTS, WARPS)
  return { kernel("router", "forward", memory), kernel("router_backward", "backward") }
end

return {
  summary = "choosing each token's experts and their weights from its logits, and the gradient of that",
  families = { "mma" },
  parameters = {},
  kernels = kernels,
}

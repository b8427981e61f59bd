-- Builds build/emulator/libcuda.so.1 alone, for programs that are not test suites.

local graph = require("tools.build.graph")
local suites = require("tools.build.suites")

return graph.build({ suites.emulator() }) and 0 or 1

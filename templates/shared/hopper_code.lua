--- The `extra_gencode` of a short portable kernel. Only code built for Hopper can overlap the gap between launches.
local arch = require("gen.arch")

return { arch.parse("sm_90a").gencode.mma[1] }

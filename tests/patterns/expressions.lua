-- Random expressions, and the manifests that hold them.
local manifest = require("gen.manifest.reader")

local expressions = {}

local INTEGER = {
  leaves = { "i", "j", "p", "3", "17", "0x1f", "Lk" },
  forms = {
    "@ + @",
    "@ - @",
    "@ * @",
    "@ / 7",
    "@ % -5",
    "(@ << 2)",
    "(@ >> 1)",
    "@ & @",
    "@ | @",
    "@ ^ @",
    "@ == @",
    "@ != @",
    "(@ < @)",
    "(@ >= @)",
    "@ && @",
    "@ || @",
    "@ ? @ : @",
    "!@",
    "~@",
    "- @",
    "(@)",
    "abs(@)",
    "min(@, @)",
  },
}

-- Each keeps its operands within its domain.
local REAL = {
  leaves = { "s", "s", "s", "0.75", "2.5e-1", "float(i) / 16" },
  forms = {
    "@ + @",
    "@ - @",
    "@ * @",
    "- @",
    "(@) / (2 + tanh(@))",
    "(@ < @ ? @ : @)",
    "abs(@)",
    "min(@, @)",
    "max(@, @)",
    "exp(tanh(@))",
    "exp2(tanh(@))",
    "log(1 + abs(@))",
    "log2(1 + abs(@))",
    "sqrt(1 + abs(@))",
    "sigmoid(@)",
    "pow(1 + sigmoid(@), tanh(@))",
    "pow(tanh(@), 3)",
    "sqrt(max(@, 0))",
    "floor(@ + .1)",
    "ceil(@ + .1)",
    "int(@)",
    "float(@)",
  },
}

local function random(kind, depth)
  local choices = depth == 0 and kind.leaves or kind.forms
  return (choices[math.random(#choices)]:gsub("@", function()
    return random(kind, math.random(0, depth - 1))
  end))
end

function expressions.integer()
  return random(INTEGER, 4)
end

function expressions.real()
  return random(REAL, 4)
end

-- The definition is on line 2.
function expressions.manifest(definition)
  local entry = '{ op = "attention_forward", arch = "sm_80", head_dim = 32, dtype = "bf16", pattern = "x" }'
  return manifest.parse(("return { patterns = {\nx = { %s } },\nkernels = { %s } }"):format(definition, entry), "m.lua")
end

-- Without the sandbox, which takes a process.
---@return any
function expressions.pattern(definition)
  return require("templates.attention.patterns.section").read("x", definition, function()
    return "m.lua:2"
  end)
end

return expressions

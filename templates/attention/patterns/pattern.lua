--- What a user's pattern is to the kernels: up to two features, and a trait.
local rewriting = require("templates.attention.patterns.rewriting")
local section = require("templates.attention.patterns.section")
local softcap = require("templates.attention.features.softcap")
local tables = require("gen.tables")
local template = require("gen.template")

local pattern = {}

--- After the built-in cap, which would turn a score's -inf into a number, and before what is only added.
local SCORE_ORDER = 1.5

---@type Parameter
pattern.PARAMETER = {
  name = "pattern",
  kind = "entry",
  section = section,
  optional = true,
  about = "serves the calls that name this pattern, and no others",
}

---@param functions table<string, Node?> by name
---@return string C
function pattern.code(functions)
  return template.render("templates/attention/patterns/code.cu.in", { functions = functions })
end

---@param of Pattern
---@param key "score"|"visible"
---@return "place"|"tensor"
local function most_read(of, key)
  for _, tensor in ipairs(of.tensors) do
    if of.reads[key][tensor.name] then
      return "tensor"
    end
  end
  return "place"
end

--- A score of a * tanh(s / b) takes the form of the built-in cap, and so its kernels. A scale must be positive, so the
--- sign of a goes inside.
---@param of Pattern
---@param cap { a: string, b: string }
---@return Feature
local function cap_feature(of, cap)
  return {
    name = "pattern",
    order = SCORE_ORDER,
    pattern = of,
    reads = "score",
    score = ("ptx_tanh(s * (scale * copysignf(1, %s) * ptx_rcp(%s)))"):format(cap.a, cap.b),
    scale = ("fabsf(%s) + 0x1p-100f"):format(cap.a),
    derivative = softcap.derivative .. (cap.a == cap.b and "" or (" * (%s * ptx_rcp(%s))"):format(cap.a, cap.b)),
    may_precede_masks = true,
  }
end

---@param of Pattern
---@return Feature
local function score_feature(of)
  local score, factor = rewriting.factored(of.score)
  local reads_place = of.score.by_key or of.reads.score.i or of.reads.score.p
  return {
    name = "pattern",
    order = SCORE_ORDER,
    pattern = of,
    reads = most_read(of, "score"),
    reads_by_key = of.score.loads_by_key and "tensor" or reads_place and "place" or "score",
    score = "score_expression(p, at, s, scale)",
    scale = factor,
    derivative = of.derivative and "score_derivative(p, at, s, scale)",
    is_arbitrary = true,
    definitions = pattern.code({
      score_expression = rewriting.cheaper(score),
      score_derivative = of.derivative and rewriting.cheaper(of.derivative),
    }),
  }
end

--- It comes last, so that it hides even a NaN.
---@param of Pattern
---@return Feature
function pattern.visible_feature(of)
  return {
    name = "visible",
    order = math.huge,
    pattern = of,
    reads = most_read(of, "visible"),
    score = "is_visible(p, at) ? s : -INFINITY",
    scale = "scale",
    has_tile_flags = true,
    definitions = pattern.code({ is_visible = of.visible }),
  }
end

---@param of Pattern
---@return Feature[]
function pattern.features(of)
  local cap = of.score and rewriting.as_cap(of.score)
  local score = cap and cap_feature(of, cap) or of.score and score_feature(of)
  return tables.join({ score }, { of.visible and pattern.visible_feature(of) })
end

--- Host code knows a pattern by a signature such as "documents doc:i32:2", which gives each parameter's rank.
---@param of Pattern
---@return { name: string, enum: string }
function pattern.trait(of)
  local parameters = tables.map(tables.join(of.tensors, of.scalars), function(parameter)
    return (" %s:%s:%d"):format(parameter.name, parameter.dtype, parameter.rank or 0)
  end)
  return { name = of.name, enum = ('"%s%s"'):format(of.name, table.concat(parameters)) }
end

return pattern

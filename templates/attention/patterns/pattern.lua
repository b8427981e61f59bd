--- What a user's pattern is to the kernels: up to two features, and a trait.
local rewriting = require("templates.attention.patterns.rewriting")
local section = require("templates.attention.patterns.section")
local tables = require("gen.tables")
local template = require("gen.template")

local pattern = {}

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

--- It comes after a cap, which would turn its -inf into a number, and before what is only added.
---@param of Pattern
---@return Feature
local function score_feature(of)
  local score, factor = rewriting.factored(of.score)
  local reads_place = of.score.by_key or of.reads.score.i or of.reads.score.p
  local is_capped = rewriting.is_capped(of.score)
  return {
    name = "pattern",
    order = 1.5,
    pattern = of,
    reads = most_read(of, "score"),
    reads_by_key = of.score.loads_by_key and "tensor" or reads_place and "place" or "score",
    score = "score_expression(p, at, s, scale)",
    scale = factor,
    derivative = of.derivative and "score_derivative(p, at, s, scale)",
    may_be_nan = not is_capped,
    is_capped = is_capped,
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
  return tables.join({ of.score and score_feature(of) }, { of.visible and pattern.visible_feature(of) })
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

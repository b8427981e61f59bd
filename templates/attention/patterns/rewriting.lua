--- Rewrites a typed score to take fewer instructions for each logit. The value changes by a rounding at most.
local operators = require("templates.attention.patterns.operators")
local tables = require("gen.tables")
local typing = require("templates.attention.patterns.typing")

local rewriting = {}

local PRODUCT, QUOTIENT = operators.operator["*"], operators.operator["/"]
local SUM, DIFFERENCE = operators.operator["+"], operators.operator["-"]
local DISTANCES = { ["at.position at.key"] = "at.distance", ["at.key at.position"] = "-at.distance" }
local LARGEST_FACTOR = 2 ^ 20

---@param node Node
---@return Node
local function uncast(node)
  return node.code == "(float)$a" and node.operands[1] or node
end

--- Kernels have p - j as a float already, and a conversion is slow.
---@param node Node an int
---@return Node?
local function as_distance(node)
  if node.operator == operators.call.abs then
    local distance = as_distance(node.operands[1])
    return distance and typing.node("float", "fabsf($a)", distance)
  end
  local code = node.operator == DIFFERENCE and DISTANCES[node.operands[1].code .. " " .. node.operands[2].code]
  return code and typing.node("float", code) or nil
end

--- A constant factor of the score joins the scale.
---@param node Node
---@return Node?
local function as_rescaled(node)
  local score, factor = node.operands[1], node.operands[2]
  if node.operator == PRODUCT and factor == typing.SCORE then
    score, factor = factor, score
  end
  local is_scaling = (node.operator == PRODUCT or node.operator == QUOTIENT) and score == typing.SCORE
  if is_scaling and typing.is_shared(factor) then
    return typing.node("float", node.operator == PRODUCT and "s * (scale * $a)" or "s * (scale * ptx_rcp($a))", factor)
  end
end

---@param root Node
---@return Node
function rewriting.cheaper(root)
  local done = {} -- a derivative shares nodes
  local function rewritten(node)
    done[node] = done[node]
      or node.code == "(float)$a" and as_distance(node.operands[1])
      or as_rescaled(node)
      or typing.node(node.type, node.code, table.unpack(tables.map(node.operands, rewritten)))
    return done[node]
  end
  return rewritten(root)
end

--- As in ALiBi, a slope times the distance is added to the score. The slope can then be divided by the scale instead.
---@param node Node
---@return Node?
local function as_unscaled(node)
  local score, term = node.operands[1], node.operands[2]
  if node.operator == SUM and term == typing.SCORE then
    score, term = term, score
  end
  local is_bias = (node.operator == SUM or node.operator == DIFFERENCE) and score == typing.SCORE
  for index, operand in ipairs(is_bias and term.operator == PRODUCT and term.operands or {}) do
    local distance, slope = operand.code == "(float)$a" and as_distance(operand.operands[1]), term.operands[3 - index]
    if distance and typing.is_shared(slope) then
      local code = ("s %s $a * ptx_rcp(scale) * $b"):format(node.operator == SUM and "+" or "-")
      return typing.node("float", code, slope, distance)
    end
  end
end

--- Splits off a positive number that multiplies the whole, as the softmax can apply that for nothing.
---@param node Node
---@return Node rest
---@return string? factor in C
function rewriting.factored(node)
  local unscaled = as_unscaled(node)
  if unscaled then
    return unscaled, "scale"
  end
  for index, operand in ipairs(node.operator == PRODUCT and node.type == "float" and node.operands or {}) do
    local literal = uncast(operand)
    local value = tonumber((literal.code:gsub("f$", "")))
    if value and value >= 1 / LARGEST_FACTOR and value <= LARGEST_FACTOR then
      return node.operands[3 - index], literal.code
    end
  end
  return node
end

---@param node Node
---@return string? float in C, if the node is a number or a scalar
local function as_number(node)
  local code = uncast(node).code
  return (code:find("^%d") or code:find("^p%->pattern%.scalars")) and "(float)" .. code or nil
end

--- Recognises a * tanh(s / b), with numbers or scalars for a and b.
---@param node Node
---@return { a: string, b: string }? numbers in C
function rewriting.as_cap(node)
  for index, operand in ipairs(node.operator == PRODUCT and node.operands or {}) do
    local inner = operand.operator == operators.call.tanh and operand.operands[1]
    if inner and inner.operator == QUOTIENT and inner.operands[1] == typing.SCORE then
      local a, b = as_number(node.operands[3 - index]), as_number(inner.operands[2])
      return a and b and { a = a, b = b } or nil
    end
  end
end

return rewriting

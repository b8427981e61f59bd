--- Differentiates a typed tree by the score, or by what it reads from a tensor. The result shares the tree's nodes, so
--- it grows only linearly.
local operators = require("templates.attention.patterns.operators")
local typing = require("templates.attention.patterns.typing")

local derivative = {}

local ZERO, ONE = typing.node("float", "0.f"), typing.node("float", "1.f")
local PRODUCT, QUOTIENT = "$a * $b", operators.operator["/"]
local STEEP_PRODUCT = "$b == 0 ? 0 : $a * $b" -- a flat inner function, as in sqrt(max(s, 0)), makes the whole flat

---@param rule string from operators.lua
---@param node Node
---@param type ValueType
---@return Node
local function applied(rule, node, type)
  local values = { a = node.operands[1], b = node.operands[2], y = node }
  local result = rule == "1" and ONE or typing.expression(rule, { values = values, tensors = {}, used = {} }, type)
  if result.operator == QUOTIENT then -- an exact division is a call, which a main loop cannot afford
    return typing.node("float", "$a * ptx_rcp($b)", table.unpack(result.operands))
  end
  return result
end

--- The chain rule. Factors that a row's logits share are gathered, so that they are multiplied once.
---@param operator Operator
---@param outer Node
---@param inner Node
---@return Node
local function chained(operator, outer, inner)
  if inner == ONE or outer == ONE then
    return inner == ONE and outer or inner
  elseif operator.is_steep then
    return typing.node("float", STEEP_PRODUCT, outer, inner)
  elseif typing.is_shared(outer) and inner.code == PRODUCT and typing.is_shared(inner.operands[2]) then
    return typing.node("float", PRODUCT, inner.operands[1], typing.node("float", PRODUCT, outer, inner.operands[2]))
  end
  return typing.node("float", PRODUCT, outer, inner)
end

--- Terms that are 0 are left out rather than multiplied, as their other factor may be infinite.
---@param node Node
---@param by Node
---@return Node
local function differentiate(node, by)
  local operands, operator = node.operands, node.operator or {}
  if node == by then
    return ONE
  elseif node.type ~= "float" then
    return ZERO
  elseif node.code == typing.CHOICE or operator.picks then
    local first, second = differentiate(operands[#operands - 1], by), differentiate(operands[#operands], by)
    local condition = operator.picks and applied(operator.picks, node, "bool") or operands[1]
    return first == second and first or typing.node("float", typing.CHOICE, condition, first, second)
  end
  local sum = ZERO
  for index, rule in ipairs(operator.partials or {}) do
    local inner = differentiate(operands[index], by)
    if inner ~= ZERO then
      local term = chained(operator, applied(rule, node, "float"), inner)
      sum = sum == ZERO and term or typing.node("float", "$a + $b", sum, term)
    end
  end
  return sum
end

---@param score Node
---@return Node? derivative nil if it is 1, as for a bias
function derivative.of(score)
  local result = differentiate(score, typing.SCORE)
  return result ~= ONE and result or nil
end

---@class ReadGradient
---@field tensor PatternParameter
---@field indices Node[] before they are clamped
---@field partial Node of the score, by the element that is read there

---@param score Node
---@return ReadGradient[] one for each read, of a tensor with a gradient, that moves the score
function derivative.by_reads(score)
  local found = {}
  local function visit(node)
    local partial = node.read and node.read.tensor.has_gradient and differentiate(score, node) or ZERO
    if partial ~= ZERO then
      found[#found + 1] = { tensor = node.read.tensor, indices = node.read.indices, partial = partial }
    end
    for _, operand in ipairs(node.type == "float" and node.operands or {}) do
      visit(operand)
    end
  end
  visit(score)
  return found
end

return derivative

--- Turns syntax into a typed tree. That holds none of the user's text: its C is made from operators.lua and numbers.
local fault = require("gen.fault")
local operators = require("templates.attention.patterns.operators")
local syntax = require("templates.attention.patterns.syntax")
local tables = require("gen.tables")

---@alias ValueType "bool"|"int"|"float"

---@class Node
---@field type ValueType
---@field code string C, in which $a, $b, ... stand for the operands
---@field operands Node[]
---@field operator Operator?
---@field varies boolean? it depends on the score
---@field by_key boolean? it depends on j
---@field loads_by_key boolean? it reads a tensor at an index that does
---@field read { tensor: PatternParameter, indices: Node[] }? if it is an element of a tensor

---@class Scope
---@field values table<string, Node>
---@field tensors table<string, PatternParameter> a tensor's first use sets its rank
---@field used table<string, boolean> gains the names that are read

local typing = {}

local MOST_AXES, LARGEST_INT, LARGEST_FLOAT = 4, 0x7fffffff, 3.4028235e38
local WIDTH = { bool = 1, int = 2, float = 3 }
local ORDERINGS = { ["<"] = true, ["<="] = true, [">"] = true, [">="] = true }

---@param type ValueType
---@param code string
---@param ... Node
---@return Node
function typing.node(type, code, ...)
  local node = { type = type, code = code, operands = { ... } }
  for _, operand in ipairs(node.operands) do
    for _, property in ipairs({ "varies", "by_key", "loads_by_key" }) do
      node[property] = node[property] or operand[property]
    end
  end
  return node
end

--- Whether all the logits of a row have the same value of it.
---@param node Node
---@return boolean
function typing.is_shared(node)
  return not (node.varies or node.by_key)
end

typing.SCORE, typing.KEY = typing.node("float", "s * scale"), typing.node("int", "at.key")
typing.SCORE.varies, typing.KEY.by_key = true, true

--- As in C, a bool widens to an int and that to a float, and an int that is not 0 is true.
---@param node Node
---@param type ValueType
---@param at { offset: integer }
---@return Node
function typing.converted(node, type, at)
  if node.type == "float" and type ~= "float" then
    local advice = type == "int" and "an integer; round it with int()" or "a condition; compare it with something"
    syntax.refuse(at, "this is a float, but must be %s", advice)
  end
  return node.type == type and node or typing.node(type, type == "bool" and "$a != 0" or ("(%s)$a"):format(type), node)
end

---@param nodes Node[]
---@return ValueType
local function widest(nodes)
  local type = "bool"
  for _, node in ipairs(nodes) do
    type = WIDTH[node.type] > WIDTH[type] and node.type or type
  end
  return type
end

typing.CHOICE = "$a ? $b : $c"

--- The functions that type each kind of syntax, given its typed operands.
---@type table<string, fun(tree: Syntax, scope: Scope, operands: Node[]): Node>
local RULES = {}

function RULES.integer(tree)
  local is_hexadecimal = tree.text:find("^0x")
  local value = assert(tonumber(tree.text .. ".0")) -- as a float, which cannot wrap
  if tree.text:find("^0%d") then
    syntax.refuse(tree, "an integer cannot start with 0")
  elseif value > (is_hexadecimal and 0xffffffff or LARGEST_INT) then
    syntax.refuse(tree, "%s does not fit in 32 bits", fault.show(tree.text))
  end
  return typing.node("int", (value > LARGEST_INT and "(int)%du" or "%d"):format(value))
end

function RULES.real(tree)
  local value = tonumber(tree.text) or math.huge
  if value > LARGEST_FLOAT then
    syntax.refuse(tree, "%s does not fit in a float; infinity is inf", fault.show(tree.text))
  end
  return typing.node("float", ("%#.9gf"):format((string.unpack("f", string.pack("f", value)))))
end

---@param tree Syntax
---@param what string
---@param known table<string, any>
---@return any never
local function refuse_unknown(tree, what, known)
  local names = next(known) and table.concat(tables.sorted_keys(known), ", ") or "none"
  return syntax.refuse(tree, "unknown %s %s; known here: %s", what, fault.show(tree.text), names)
end

function RULES.name(tree, scope)
  if scope.tensors[tree.text] then
    syntax.refuse(tree, "%s is a tensor, and needs indices, as in %s[b, i]", tree.text, tree.text)
  end
  scope.used[tree.text] = true
  return scope.values[tree.text] or refuse_unknown(tree, "name", scope.values)
end

function RULES.index(tree, scope, indices)
  local tensor = scope.tensors[tree.text] or refuse_unknown(tree, "tensor", scope.tensors)
  if #indices > MOST_AXES then
    syntax.refuse(tree, "a tensor has at most %d axes", MOST_AXES)
  elseif tensor.rank and tensor.rank ~= #indices then
    syntax.refuse(tree, "%s has %d axes here, but %d where it is first used", tree.text, #indices, tensor.rank)
  end
  tensor.rank, scope.used[tree.text] = #indices, true
  local argument, offset = ("&p->pattern.tensors[%d]"):format(tensor.slot), nil
  for axis, index in ipairs(indices) do
    local code = ("clamped_offset(%s, %d, $a)"):format(argument, axis - 1)
    index = typing.converted(index, "int", tree.operands[axis])
    indices[axis] = index
    offset = offset and typing.node("int", "$b + " .. code, index, offset) or typing.node("int", code, index)
  end
  local type = tensor.dtype:find("f") and "float" or "int"
  local node = typing.node(type, ("read_%s(%s, $a)"):format(tensor.dtype, argument), offset)
  node.read, node.loads_by_key = { tensor = tensor, indices = indices }, node.by_key or node.varies
  return node
end

function RULES.call(tree, _, operands)
  local operator = operators[tree.kind][tree.text] or refuse_unknown(tree, "function", operators.call)
  local type = operator.bool and "bool" or "int"
  if operator.float and (widest(operands) == "float" or not operator.int) then
    type = "float"
  end
  local code = operator[type] --[[@as string]]
  local count = code:find("$b", 1, true) and 2 or 1
  if #operands ~= count then
    syntax.refuse(tree, "%s takes %s, not %d", tree.text, count == 1 and "1 argument" or "2 arguments", #operands)
  end
  for index, operand in ipairs(operands) do
    operands[index] = typing.converted(operand, type, tree.operands[index])
  end
  local node = typing.node(operator.gives or type, code, table.unpack(operands))
  node.operator = operator
  if tree.text == "/" and type == "float" and node.varies then -- an exact quotient for every logit would be slow
    node.code = "$a * ptx_rcp($b)"
  end
  return node
end

function RULES.operator(tree, scope, operands)
  if tree.text == "?:" then
    local type = widest({ operands[2], operands[3] })
    for index, wanted in ipairs({ "bool", type, type }) do
      operands[index] = typing.converted(operands[index], wanted, tree.operands[index])
    end
    return typing.node(type, typing.CHOICE, table.unpack(operands))
  elseif ORDERINGS[tree.text] and ORDERINGS[tree.operands[1].text] and not tree.operands[1].is_grouped then
    syntax.refuse(tree, "comparisons do not chain; join them with &&")
  end
  return RULES.call(tree, scope, operands)
end

--- size(t, 0) is the one call whose arguments are no values.
---@param tree Syntax
---@param scope Scope
---@return Node
local function size_of_axis(tree, scope)
  local name, axis = table.unpack(tree.operands)
  local is_axis = #tree.operands == 2 and axis.kind == "integer" and axis.text:find("^[0-3]$")
  if not (is_axis and name.kind == "name") then
    syntax.refuse(tree, "size takes a tensor and an axis from 0 to 3, as in size(t, 0)")
  end
  local tensor = scope.tensors[name.text] or refuse_unknown(name, "tensor", scope.tensors)
  return typing.node("int", ("p->pattern.tensors[%d].last[%d] + 1"):format(tensor.slot, tonumber(axis.text)))
end

---@param tree Syntax
---@param scope Scope
---@return Node
local function typed(tree, scope)
  if tree.kind == "call" and tree.text == "size" then
    return size_of_axis(tree, scope)
  end
  local operands = tables.map(tree.operands or {}, function(operand)
    return typed(operand, scope)
  end)
  return RULES[tree.kind](tree, scope, operands)
end

---@param text string
---@param scope Scope
---@param type ValueType
---@return Node
function typing.expression(text, scope, type)
  return typing.converted(typed(syntax.parse(text), scope), type, { offset = 1 })
end

return typing

--- Parses an expression in C's syntax. Its faults have an offset into the text as their place.
local fault = require("gen.fault")
local lpeg = require("lpeg")

local C, Cc, Cg, Cp, Ct, P, R, S = lpeg.C, lpeg.Cc, lpeg.Cg, lpeg.Cp, lpeg.Ct, lpeg.P, lpeg.R, lpeg.S

---@class Syntax
---@field kind "integer"|"real"|"name"|"operator"|"call"|"index"|"symbol"|"end" the last two are only tokens
---@field text string
---@field offset integer
---@field operands Syntax[]
---@field is_grouped boolean? it stood in parentheses

local syntax = {}

syntax.MOST_CHARACTERS = 10000
syntax.MOST_NESTING = 32

---@param kind string
---@param pattern table
---@return table pattern that captures a token
local function token(kind, pattern)
  return Ct(Cg(Cc(kind), "kind") * Cg(Cp(), "offset") * Cg(C(pattern), "text"))
end

local TOKENS
do
  local space, digit, letter = S(" \t\r\n") ^ 0, R("09"), R("az", "AZ") + "_"
  local exponent = S("eE") * S("+-") ^ -1 * digit ^ 1
  local fraction = digit ^ 1 * "." * digit ^ 0 + "." * digit ^ 1
  local real = token("real", fraction * exponent ^ -1 + digit ^ 1 * exponent) * P("f") ^ -1
  local integer = token("integer", "0x" * R("09", "af", "AF") ^ 1 + digit ^ 1)
  local name = token("name", letter * (letter + digit) ^ 0)
  local symbol = token("symbol", P("&&") + "||" + "<<" + ">>" + "++" + "--" + S("<>=!") * "=" + 1)
  TOKENS = Ct((space * (real + integer + name + symbol)) ^ 0 * space * token("end", P(-1)))
end

---@type table<string, integer>
local PRECEDENCE = {}
for level, symbols in ipairs({ "||", "&&", "|", "^", "&", "== !=", "< <= > >=", "<< >>", "+ -", "* / %" }) do
  for symbol in symbols:gmatch("%S+") do
    PRECEDENCE[symbol] = level
  end
end
local PREFIXES = { ["-"] = "negate", ["+"] = "promote", ["!"] = "!", ["~"] = "~" }

---@param at { offset: integer }
---@param format string
---@param ... any
---@return any never
function syntax.refuse(at, format, ...)
  return fault.raise_at(tostring(at.offset), format, ...)
end

---@class Parser
---@field tokens Syntax[]
---@field next integer
---@field depth integer
local Parser = {}
Parser.__index = Parser

---@param wanted string
---@return any never
function Parser:expected(wanted)
  local found = self.tokens[self.next]
  local shown = found.kind == "end" and "the end" or fault.show(found.text)
  return syntax.refuse(found, "expected %s, but found %s", wanted, shown)
end

---@param text string? by default, any
---@return Syntax? token the next one, if it is that
function Parser:take(text)
  local found = self.tokens[self.next]
  if text and found.text ~= text then
    return nil
  end
  self.next = self.next + 1
  return found
end

---@param rule fun(self: Parser): Syntax
---@param closer string? what must follow
---@return Syntax
function Parser:nested(rule, closer)
  self.depth = self.depth + 1
  if self.depth > syntax.MOST_NESTING then
    syntax.refuse(self.tokens[self.next], "this is nested more than %d deep", syntax.MOST_NESTING)
  end
  local tree = rule(self)
  self.depth = self.depth - 1
  if closer and not self:take(closer) then
    self:expected(fault.show(closer))
  end
  return tree
end

---@param at Syntax
---@param text string
---@param ... Syntax
---@return Syntax
local function operator(at, text, ...)
  return { kind = "operator", text = text, offset = at.offset, operands = { ... } }
end

---@param name Syntax
---@param kind "call"|"index"
---@param closer string
---@return Syntax
function Parser:applied(name, kind, closer)
  local operands = {}
  repeat
    operands[#operands + 1] = self:nested(self.conditional)
  until not self:take(",")
  if not self:take(closer) then
    self:expected('"," or ' .. fault.show(closer))
  end
  return { kind = kind, text = name.text, offset = name.offset, operands = operands }
end

---@return Syntax
function Parser:operand()
  local first = self.tokens[self.next]
  if self:take("(") then
    local inner = self:nested(self.conditional, ")")
    inner.is_grouped = true
    return inner
  elseif first.kind == "end" or first.kind == "symbol" and not PREFIXES[first.text] then
    self:expected("a value")
  end
  self:take()
  if first.kind == "symbol" then
    return operator(first, PREFIXES[first.text], self:nested(self.operand))
  elseif first.kind == "name" and self:take("(") then
    return self:applied(first, "call", ")")
  elseif first.kind == "name" and self:take("[") then
    return self:applied(first, "index", "]")
  end
  return first
end

---@param above integer operators of this precedence or less are left to the caller
---@return Syntax
function Parser:binary(above)
  local tree = self:operand()
  while (PRECEDENCE[self.tokens[self.next].text] or 0) > above do
    local symbol = assert(self:take())
    tree = operator(symbol, symbol.text, tree, self:binary(PRECEDENCE[symbol.text]))
  end
  return tree
end

---@return Syntax
function Parser:conditional()
  local tree = self:binary(0)
  local mark = self:take("?")
  return mark and operator(mark, "?:", tree, self:nested(self.conditional, ":"), self:nested(self.conditional)) or tree
end

---@param text string
---@return Syntax
function syntax.parse(text)
  if #text > syntax.MOST_CHARACTERS then
    syntax.refuse({ offset = syntax.MOST_CHARACTERS + 1 }, "this is longer than %d characters", syntax.MOST_CHARACTERS)
  end
  local parser = setmetatable({ tokens = TOKENS:match(text), next = 1, depth = 0 }, Parser)
  local tree = parser:conditional()
  return parser.tokens[parser.next].kind == "end" and tree or parser:expected("an operator")
end

return syntax

--- Reads C headers. Any C is cut into its top-level chunks; those in the plain style of a public API are parsed too.
local lpeg = require("lpeg")

local C, Cc, Cg, Cp, Ct, P, R, S, V = lpeg.C, lpeg.Cc, lpeg.Cg, lpeg.Cp, lpeg.Ct, lpeg.P, lpeg.R, lpeg.S, lpeg.V

local c_syntax = {}

---@class Chunk A directive, a declaration, a function's definition, or a remark: a comment that stands alone.
---@field kind "directive"|"declaration"|"definition"|"remark"
---@field text string with the space and comments before it, and the comment after it
---@field code string without them
---@field above string[] the comments that lead up to it
---@field beside string? the comment that ends its last line

---@class Typed A field, a parameter or a function's result.
---@field name string?
---@field type string such as "mk_tensor" or "unsigned int"
---@field const boolean?
---@field pointers integer?
---@field count (string|integer)? of an array
---@field about string? its own comment
---@field note string? the comment above it, which may cover the next few too

local blank = S(" \t\r")
local space = (blank + "\n") ^ 0
local letter = R("az", "AZ") + "_"
local word_character = letter + R("09")
local identifier = letter * word_character ^ 0
local comment = "/*" * (1 - P("*/")) ^ 0 * "*/" + "//" * (1 - P("\n")) ^ 0

---@param quote string
---@return any pattern
local function quoted(quote)
  return quote * ("\\" * P(1) + (1 - S(quote .. "\n"))) ^ 0 * quote
end

local opaque = comment + quoted('"') + quoted("'")

---@param open string
---@param close string
---@return any pattern
local function balanced(open, close)
  return P({ open * (opaque + V(1) + (1 - S(open .. close))) ^ 0 * close })
end

local parentheses, braces, brackets = balanced("(", ")"), balanced("{", "}"), balanced("[", "]")
local plain = opaque + (1 - S("(){};"))
local directive = "#" * (opaque + "\\\n" + (1 - P("\n"))) ^ 0

---@param text string
---@return string words of a comment, on one line
local function prose(text)
  local words = text:gsub("^/[*/]+", ""):gsub("%*/$", ""):gsub("\n%s*%*", " "):gsub("%s+", " ")
  return words:match("^ ?(.-) ?$")
end

local remark = comment * #(blank ^ 0 * "\n" * blank ^ 0 * "\n" + space * -1)
local above = Cg(Ct((comment / prose * space) ^ 0), "above")
local beside = (blank ^ 0 * Cg(comment / prose, "beside")) ^ -1

---@param kind string
---@param pattern any
---@return any pattern
local function code(kind, pattern)
  return Cg(Cc(kind), "kind") * Cg(C(pattern), "code")
end

local linkage = "extern" * space * '"C"' * space * "{" + "}"
local definition = (plain + parentheses * -(space * "{")) ^ 1 * parentheses * space * braces
local declaration = (plain + parentheses + braces) ^ 0 * ";"
local statement = code("directive", directive + linkage)
  + code("definition", definition)
  + code("declaration", declaration + P(1) ^ 1)
local lone_remark = Cg(Ct(remark / prose), "above") * code("remark", true)
local CHUNKS = Ct(Ct(Cg(Cp(), "first") * space * (lone_remark + above * statement * beside) * Cg(Cp(), "after")) ^ 0)

---@param text string
---@return Chunk[]
function c_syntax.chunks(text)
  local chunks = CHUNKS:match(text)
  for _, chunk in ipairs(chunks) do
    chunk.text = text:sub(chunk.first, chunk.after - 1)
  end
  return chunks
end

local IDENTIFIERS = Ct((opaque + C(identifier) + word_character ^ 1 + 1) ^ 0)

---@param chunk Chunk
---@return string[] identifiers all that it mentions
function c_syntax.mentions(chunk)
  return IDENTIFIERS:match(chunk.code)
end

local value = "=" * (opaque + parentheses + braces + (1 - S(",;}"))) ^ 0
local enumerators = "enum"
  * space
  * C(identifier) ^ -1
  * space
  * "{"
  * (opaque + value + C(identifier) + (1 - P("}"))) ^ 0
local declared = C(identifier) * #(space * S("([{=,;")) + identifier
local nested = opaque + value + "(*" * C(identifier) + parentheses + braces + brackets
local DECLARED = Ct("#define" * space * C(identifier) + #P("#") + (enumerators + nested + declared + 1) ^ 0)

---@param chunk Chunk
---@return string[] identifiers those that it declares or defines
function c_syntax.names(chunk)
  return DECLARED:match(chunk.code)
end

local gap = (blank + "\n" + comment) ^ 0
local name = Cg(C(identifier), "name")

---@param text string
---@return any pattern
local function keyword(text)
  return text * -word_character * space
end

local type_word = identifier * #(space * (identifier + "*"))
local specifier = Cg(keyword("const") * Cc(true), "const") ^ -1 * Cg(C(type_word * (space * type_word) ^ 0), "type")
local stars = Cg(Ct((C("*") * space * keyword("const") ^ -1) ^ 1) / rawlen, "pointers") ^ -1
local count = ("[" * Cg(C((1 - P("]")) ^ 1), "count") * "]") ^ -1
local declarator = space * stars * name * count * space

local declarators = Cg(Ct(Ct(declarator) * ("," * Ct(declarator)) ^ 0), "declarators")
local fields = Cg(Ct(Ct(space * above * specifier * declarators * ";" * beside) ^ 0), "lines")
local number = Cg(C((1 - S(",}") - space * (comment + "}")) ^ 1), "value")
local enumerator = Ct(space * above * name * (space * "=" * space * number) ^ -1 * (space * ",") ^ -1 * beside)
local parameter = Ct(gap * specifier * declarator * gap)
local parameters = Cg(Ct(parameter * ("," * parameter) ^ 0 + "void"), "parameters")
local result = Cg(Ct(specifier * space * stars), "result")

---@param kind string
---@param pattern any
---@return any pattern
local function form(kind, pattern)
  return Ct(Cg(Cc(kind), "kind") * pattern)
end

---@param kind "struct"|"enum"
---@param body any
---@return any pattern
local function braced_type(kind, body)
  local head = keyword("typedef") * keyword(kind) * identifier ^ -1 * space
  return form(kind, head * "{" * body * gap * "}" * space * name * space * ";")
end

local replacement = Cg(C((1 - blank ^ 0 * comment) ^ 0), "text")
local FORMS = braced_type("struct", fields)
  + braced_type("enum", Cg(Ct(enumerator ^ 0), "values"))
  + form("alias", keyword("typedef") * specifier * declarator * ";")
  + form("function", keyword("MK_API") * result * name * "(" * parameters * ")")
  + form("macro", "#define" * space * name * -P("(") * blank ^ 0 * replacement * beside)

---@param comments string[]
---@return string?
local function joined(comments)
  return comments[1] and table.concat(comments, " ")
end

---@param lines table[] such as `mk_tensor q, k, v;`
---@return Typed[]
local function fields_of(lines)
  local list = {}
  for _, line in ipairs(lines) do
    for index, field in ipairs(line.declarators) do
      field.type, field.const, field.about = line.type, line.const, line.beside
      field.note = index == 1 and joined(line.above) or nil
      list[#list + 1] = field
    end
  end
  return list
end

--- Unions, bit fields, pointers to functions and the like give nil.
---@param chunk Chunk
---@return Declaration? declaration whose numbers are still text
function c_syntax.parse(chunk)
  local parsed = FORMS:match(chunk.code)
  if not parsed then
    return nil
  end
  parsed.fields, parsed.lines = parsed.lines and fields_of(parsed.lines), nil
  for _, item in ipairs(parsed.values or {}) do
    item.note, item.about, item.above, item.beside = joined(item.above), item.beside, nil, nil
  end
  parsed.about, parsed.beside = joined(chunk.above) or chunk.beside or parsed.beside, nil
  return parsed
end

return c_syntax

#!/usr/bin/env build/script
-- The description of the API agrees with a C compiler, and with the Rust example's hand-written declarations.

local api = require("gen.bundle.api")
local assets = require("gen.assets")
local disk = require("gen.disk")
local headers = require("gen.bundle.headers")
local tables = require("gen.tables")

-- A user's header, with what the built-in ones lack.
assets.add(
  "include/toy/api.h",
  [[
#include "core.h"
#define TOY_LANES (1u << 2) // four
#define TOY_OCTAL 010
#define TOY_TWICE(x) (2 * (x))
typedef enum { TOY_A, TOY_B = TOY_LANES + 1, /* then; } */ TOY_C, TOY_D = -0x10, } toy_mode;
typedef struct {
  unsigned int first, *second; /* a brace } in a comment */
  const char *const *names;
  int16_t grid[TOY_LANES * 2];
} toy_plain;
typedef struct toy_odd { void (*callback)(int); int bits : 3; } toy_odd;
static inline const char *toy_text(void) { return "}; /*"; }
MK_API void toy_visit(void (*visitor)(int));
MK_API toy_mode toy_mode_of(const toy_plain *plain);
]]
)

local declarations = tables.map(api.declarations(), function(declared)
  return declared.kind ~= "section" and declared or nil
end)

local function spelt(typed, name)
  local stars, count = ("*"):rep(typed.pointers or 0), typed.count and "[" .. typed.count .. "]" or ""
  return ("%s%s %s%s%s"):format(typed.const and "const " or "", typed.type, stars, name or typed.name, count)
end

local tests = {}

function tests.what_cannot_be_described_is_left_out_but_still_gets_the_prefix()
  for _, name in ipairs({ "toy_odd", "toy_text", "toy_visit", "TOY_TWICE" }) do
    assert(not tables.named(declarations, name), name)
  end
  assert(tables.named(declarations, "TOY_OCTAL").value == nil)
  assert(tables.named(declarations, "TOY_LANES").about == "four")
  assert(#tables.named(declarations, "toy_mode").values == 4 and #tables.named(declarations, "toy_plain").fields == 4)
  assert(tables.named(declarations, "toy_mode_of") and tables.named(api.prototypes(), "toy_visit"))
end

function tests.chunks_lose_no_text()
  for _, header in ipairs(tables.join(headers.of("api"), headers.of("params"), headers.of("host"))) do
    local joined = table.concat(tables.map(header.chunks, function(chunk)
      return chunk.text
    end))
    assert(joined == header.text:gsub("%s+$", ""), header.folder)
  end
end

---@return string[] lines of C that compile only if the header declares the same
local function assertions(declared)
  local lines = {}
  local function insist(format, ...)
    lines[#lines + 1] = ('_Static_assert(%s, "%s");'):format(format:format(...), declared.name)
  end
  for _, item in ipairs(declared.values or { declared.value and declared }) do
    insist("%s == %d", item.name, item.value)
  end
  if declared.fields then
    lines[1] = ("struct %s_copy { %s; };"):format(declared.name, table.concat(tables.map(declared.fields, spelt), "; "))
    insist("sizeof(%s) == sizeof(struct %s_copy)", declared.name, declared.name)
    for _, field in ipairs(declared.fields) do
      insist("offsetof(%s, %s) == offsetof(struct %s_copy, %s)", declared.name, field.name, declared.name, field.name)
    end
  elseif declared.parameters then
    local parameters = declared.parameters[1] and table.concat(tables.map(declared.parameters, spelt), ", ") or "void"
    lines[1] = ("%s(%s);"):format(spelt(declared.result, declared.name), parameters)
  end
  return lines
end

function tests.a_compiler_finds_the_same_values_layouts_and_signatures()
  local scratch <close> = disk.scratch_folder()
  local public = headers.join("api")
  local lines = tables.join({ public.includes, public.text }, table.unpack(tables.map(declarations, assertions)))
  disk.write(scratch.path .. "/same.c", table.concat(lines, "\n"))
  assert(os.execute(("${CC:-cc} -std=c11 -fsyntax-only '%s/same.c'"):format(scratch.path)))
end

local RUST_TYPES = { int32_t = "i32", uint32_t = "u32", int64_t = "i64", size_t = "usize", char = "c_char" }
RUST_TYPES.void, RUST_TYPES.mk_context, RUST_TYPES.mk_stream = "c_void", "c_void", "*mut c_void"

local function rust_name(name)
  return (name:gsub("^mk", ""):gsub("_(%l)", string.upper))
end

local function rust_type(typed)
  local is_enum = (tables.named(declarations, typed.type) or {}).kind == "enum"
  local text = RUST_TYPES[typed.type] or is_enum and "i32" or rust_name(typed.type)
  text = (typed.const and "*const " or "*mut "):rep(typed.pointers or 0) .. text
  return typed.count and ("[%s; %d]"):format(text, typed.count) or text
end

local function rust_list(items)
  return table.concat(tables.map(items, function(item)
    return ("%s: %s, "):format(item.name, rust_type(item))
  end))
end

function tests.the_rust_example_declares_the_same()
  local rust = disk.read("examples/rust/moonkiln.rs"):gsub("//[^\n]*", ""):gsub("pub ", ""):gsub("%s+", " ")
  local by_rust_name, constants, checked = {}, {}, 0
  local function expect(found, wanted)
    assert(found == wanted, ("examples/rust has %s, but the header has %s"):format(found, wanted))
    checked = checked + 1
  end
  for _, declared in ipairs(declarations) do
    by_rust_name[rust_name(declared.name)] = declared
    for _, item in ipairs(declared.values or {}) do
      constants[item.name] = item.value
    end
  end
  for name, value in rust:gmatch("const ([%u%d_]+): i32 = (%d+);") do
    expect(tonumber(value), constants["MK_" .. name])
  end
  for name, fields in rust:gmatch("struct (%w+) { (.-)}") do
    expect(fields, rust_list(by_rust_name[name].fields):sub(1, #fields)) -- It may stop short: structs state their size.
  end
  for name, parameters, result in rust:gmatch("fn (mk_[%w_]+)%( ?(.-),? ?%)(.-); ") do
    local declared = assert(tables.named(declarations, name), name)
    expect(parameters, rust_list(declared.parameters):sub(1, -3))
    expect(result, declared.result.type == "void" and "" or " -> " .. rust_type(declared.result))
  end
  assert(checked >= 20, "the example's declarations were not found")
end

for _, name in ipairs(tables.sorted_keys(tests)) do
  tests[name]()
end

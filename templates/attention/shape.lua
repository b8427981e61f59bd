--- What the shapes of the attention operations have in common. shape.cu.in makes their descriptor.
local features = require("templates.attention.features")
local formats = require("templates.caches.formats")
local parameters = require("templates.attention.parameters")
local tables = require("gen.tables")

local attention_shape = {}

local tried = tables.map(features.ALL, function(feature)
  return feature.trial and feature
end)

---@param name string
---@param about string
---@param default integer|string|nil a value, or the name of an earlier parameter
---@return Parameter
local function size(name, about, default)
  local function same_as(values)
    return values[default]
  end
  return {
    name = name,
    kind = "integer",
    min = 1,
    about = about,
    default = type(default) == "string" and same_as or default,
  }
end

attention_shape.flag = parameters.flag

attention_shape.PAGE_SIZE = { name = "page_size", kind = "integer", min = 1, optional = true, about = "keys in a page" }

---@param seq integer? the default count of queries; without one, keys default to as many
---@param own Parameter[]
---@return Parameter[]
function attention_shape.parameters(seq, own)
  local feature_flags = tables.map(tried, function(feature)
    return attention_shape.flag(feature.name, feature.trial.about)
  end)
  return tables.join({
    size("batch", "sequences", 1),
    size("seq", "queries in a sequence", seq),
    size("keys", "keys in a sequence", not seq and "seq" or nil),
    size("heads", "query heads"),
    size("kv_heads", "key heads", "heads"),
    size("head_dim", "of q and k"),
    size("v_head_dim", "of v", "head_dim"),
    { name = "dtype", kind = "dtype", values = { "bf16", "f16", "e4m3" }, default = "bf16", about = "of q, k and v" },
    attention_shape.flag("causal", "queries see no later keys"),
    { name = "window", kind = "integer", optional = true, about = "how many earlier keys a query sees" },
  }, feature_flags, { attention_shape.flag("packed", "sequences lie end to end") }, own)
end

---@param s table<string, any>
---@return ShapeKey
function attention_shape.key(s)
  local length = "mki_typical_length(&call->desc.%s, &call->problem.%s, call->problem.batch)"
  local k_format, v_format = formats.find(s.k_format), formats.find(s.v_format or s.k_format)
  return {
    call_type = "mki_attention",
    equal = {
      ["mki_unpacked_dtype(call)"] = s.dtype.enum,
      ["call->desc.k_format"] = k_format and k_format.enum or "MK_CACHE_PLAIN",
      ["call->desc.v_format"] = v_format and v_format.enum or "MK_CACHE_PLAIN",
      ["call->desc.q.rank"] = s.packed and 3 or 4,
      ["call->desc.fast_fp8"] = s.fast_fp8 or false,
      ["call->problem.head_dim"] = s.head_dim,
      ["call->problem.v_head_dim"] = s.v_head_dim,
      ["call->problem.window_right == 0"] = s.causal,
      ["call->problem.window_left < MK_UNBOUNDED"] = s.window ~= nil,
      ["mki_features_wanted(&call->desc) & " .. features.set(tried)] = features.set(features.of(s)),
      ["mki_present(&call->desc.page_table) ? call->problem.pages.page_size : 0"] = s.page_size or 0,
    },
    near = {
      ["(int64_t)call->problem.batch * call->problem.heads"] = s.batch * s.heads,
      [length:format("q", "queries")] = s.seq,
      [length:format("k", "keys")] = s.page_size and (s.keys + s.page_size - 1) // s.page_size * s.page_size or s.keys,
      ["call->problem.window_left + 1"] = s.window and s.window + 1,
    },
  }
end

return attention_shape

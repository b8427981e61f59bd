-- Reads a Hugging Face config.json: what the model computes, in terms that know no operation.

local dtype = require("gen.dtype")
local fault = require("gen.fault")
local json = require("gen.json")
local tables = require("gen.tables")

---@class Tower One transformer of a model, such as its text or its vision part.
---@field name string
---@field dtype string
---@field head_dim integer
---@field v_head_dim integer
---@field latent { rank: integer, rope: integer }? The compressed cache of multi-head latent attention.
---@field softcap boolean
---@field alibi boolean
---@field sinks boolean
---@field generates boolean It decodes token by token.
---@field experts { count: integer, width: integer, inner: integer }?

---@class Model
---@field towers Tower[]
---@field notes string[] What could not be told.

local model = {}

local MAX_DEPTH = 4
local WIDTH_KEYS = { "embed_dim", "hidden_size", "n_embd", "d_model", "dim" }
local HEAD_COUNT_KEYS = { "num_attention_heads", "n_head", "num_heads", "n_heads", "attention_heads" }
local EXPERT_COUNT_KEYS = { "num_local_experts", "num_experts", "n_routed_experts" }

---What a config leaves out because its model_type implies it, by a pattern for that type. The first match counts.
local FAMILIES = {
  { "^gemma2", { head_dim = 256, attn_logit_softcapping = 50 } },
  { "^gemma%d?$", { head_dim = 256 } },
  { "^gemma%d_text$", { head_dim = 256 } },
  { "^qwen3$", { head_dim = 128 } },
  { "^gpt_oss$", { head_dim = 64, sinks = true } },
  { "^bloom$", { alibi = true } },
  { "bert", { is_encoder = true } },
  { "^llama", {} },
  { "^qwen[23]", {} },
  { "^mi[sx]tral", {} },
  { "^deepseek", {} },
  { "^gpt2$", {} },
}

---@class Section One object of a config, with a transformer's sizes.
---@field name string Its path, such as "text_config"; empty for the whole file.
---@field fields table
---@field outer Section?

---@param section Section
---@param key string
---@return string
local function path_of(section, key)
  return section.name == "" and key or section.name .. "." .. key
end

---@param fields table
---@param keys string[]
---@return any value That of the first key that has one.
---@return string key
local function first_of(fields, keys)
  for _, key in ipairs(keys) do
    if fields[key] ~= nil and fields[key] ~= json.null then
      return fields[key], key
    end
  end
  return nil, keys[1]
end

---@param section Section?
---@param keys string[]
---@return any value From this section, or else the nearest one around it.
local function inherited(section, keys)
  return section and (first_of(section.fields, keys) or inherited(section.outer, keys))
end

---@param section Section
---@param keys string[]
---@param least integer? 1 unless given.
---@return integer?
local function size_of(section, keys, least)
  local value, key = first_of(section.fields, keys)
  local size = value ~= nil and math.tointeger(tonumber(value) or 0.5)
  if value ~= nil and not (size and size >= (least or 1) and size < 1 << 30) then
    fault.raise("%s is %s; it must be a positive whole number", path_of(section, key), fault.show(value))
  end
  return size or nil
end

---@param section Section
---@return boolean is_known
local function add_implied_fields(section)
  for _, family in ipairs(FAMILIES) do
    if tostring(section.fields.model_type):lower():find(family[1]) then
      section.fields = setmetatable(tables.copy(section.fields), { __index = family[2] })
      return true
    end
  end
  return false
end

---@param section Section
---@return integer head_dim
---@return integer v_head_dim
local function head_dims(section)
  local plain, rope = size_of(section, { "qk_nope_head_dim" }), size_of(section, { "qk_rope_head_dim" }, 0)
  local head_dim = plain and rope and plain + rope or size_of(section, { "head_dim", "kv_channels", "d_kv" })
  if not head_dim then
    local width, heads = size_of(section, WIDTH_KEYS), size_of(section, HEAD_COUNT_KEYS)
    if not (width and heads) then
      local missing = path_of(section, width and "num_attention_heads" or "hidden_size")
      return fault.raise("cannot tell the head dim: there is neither %s nor %s", path_of(section, "head_dim"), missing),
        0
    elseif width % heads ~= 0 then
      fault.raise("cannot tell %s: %d heads do not divide a width of %d", path_of(section, "head_dim"), heads, width)
    end
    head_dim = width // heads
  end
  return head_dim, size_of(section, { "v_head_dim" }) or head_dim
end

---@param section Section
---@return boolean
local function caps_logits(section)
  local cap, key = first_of(section.fields, { "attn_logit_softcapping" })
  if not tonumber(cap or 0) then
    fault.raise("%s is %s; it must be a number or null", path_of(section, key), fault.show(cap))
  end
  return tonumber(cap or 0) > 0
end

---@param section Section
---@param notes string[]
---@return string
local function dtype_of(section, notes)
  local given = inherited(section, { "dtype", "torch_dtype" })
  local found = given and dtype.find(given)
  if found and found.bytes == 2 then
    return found.name
  end
  local cause = given and ("no kernel computes in the config's dtype, %s"):format(fault.show(given))
  notes[#notes + 1] = (cause or "the config names no dtype") .. "; using bf16, unless --dtype names another"
  return "bf16"
end

---@param section Section
---@param notes string[]
---@return table?
local function experts_of(section, notes)
  local count = size_of(section, EXPERT_COUNT_KEYS, 0)
  if not count or count < 2 then
    return nil
  end
  local width, inner = size_of(section, WIDTH_KEYS), size_of(section, { "moe_intermediate_size", "intermediate_size" })
  if not (width and inner) then
    notes[#notes + 1] = "cannot tell the experts' sizes without hidden_size and intermediate_size; they get no kernels"
  end
  return width and inner and { count = count, width = width, inner = inner }
end

---@param section Section
---@param chosen_dtype string?
---@param notes string[]
---@return Tower
local function tower_of(section, chosen_dtype, notes)
  local is_known, is_perception = add_implied_fields(section), section.name:find("vis") or section.name:find("audio")
  local fields, head_dim, v_head_dim = section.fields, head_dims(section)
  if not (is_known or is_perception) then
    local kind = fault.show(first_of(fields, { "model_type" }) or "absent")
    notes[#notes + 1] = ("%s is %s, not a known family; it is read as a plain decoder"):format(
      path_of(section, "model_type"),
      kind
    )
  end
  local rank, rope = size_of(section, { "kv_lora_rank" }), size_of(section, { "qk_rope_head_dim" }, 0)
  return {
    name = section.name,
    dtype = chosen_dtype or dtype_of(section, notes),
    head_dim = head_dim,
    v_head_dim = v_head_dim,
    latent = rank and rope and { rank = rank, rope = rope },
    softcap = caps_logits(section),
    alibi = fields.alibi == true or fields.position_embedding_type == "alibi",
    sinks = fields.sinks == true,
    generates = fields.is_decoder == true or not (fields.is_encoder or is_perception),
    experts = experts_of(section, notes),
  }
end

---@param section Section
---@param depth integer
---@return Section[] sections The objects that describe a transformer: a nested text_config replaces the one around it.
local function find_sections(section, depth)
  local fields, nested = section.fields, {}
  for _, key in ipairs(depth < MAX_DEPTH and tables.sorted_keys(fields) or {}) do
    if json.is_object(fields[key]) and tostring(key):match("^[%w_]+_config$") then
      local inner = { name = path_of(section, key), fields = fields[key], outer = section }
      nested = tables.join(nested, find_sections(inner, depth + 1))
    end
  end
  local is_named = section.name:match("text_config$") or section.name:match("vision_config$")
  local has_sizes = first_of(fields, tables.join(HEAD_COUNT_KEYS, { "head_dim" })) ~= nil
  local is_transformer = (has_sizes or is_named or (depth == 1 and #nested == 0))
    and not json.is_object(fields.text_config)
  return tables.join(is_transformer and { section } or {}, nested)
end

---@param path string A config.json.
---@param chosen_dtype string? In place of the config's.
---@return Model
function model.read(path, chosen_dtype)
  local root, towers, notes, problems = { name = "", fields = json.read(path) }, {}, {}, {}
  for _, section in ipairs(find_sections(root, 1)) do
    local problem, tower = fault.catch(tower_of, section, chosen_dtype, notes)
    towers[#towers + 1], problems[#problems + 1] = tower, problem and problem.message
    notes[#notes + 1] = problem and problem.message .. "; that part gets no kernels"
  end
  if #towers == 0 then
    fault.raise_at(path, "%s", problems[1] or "describes no transformer")
  end
  local quantization = root.fields.quantization_config
  if json.is_object(quantization) then
    local method = fault.show(first_of(quantization, { "quant_method" }) or "unnamed")
    notes[#notes + 1] = ("weights quantized as %s are not served; the kernels take them in 16 bits"):format(method)
  end
  return { towers = towers, notes = notes }
end

return model

-- What a config leaves unsaid because its model_type, or a Diffusers _class_name, implies it.

local keys = require("templates.models.keys")

---@class ModelFamily
---@field types string Patterns for the whole name, in lower case and with _ for -.
---@field implies table<string, any>? By quantity, its value where the config has none of its keys.
---@field nested table<string, any>? The same for a part inside another model, which is saved without its defaults.
---@field spells table<string, string>? By quantity, its keys, where they differ from the usual ones.
---@field note string?

---Every row that matches counts, and an earlier one prevails.
---@type ModelFamily[]
local FAMILIES = {
  { types = "gemma2 t5_gemma_module vaultgemma", implies = { head_dim = 256, logit_cap = 50 } },
  {
    types = "gemma4_text gemma4_unified_text diffusion_gemma_text",
    implies = { head_dim = 256, global_head_dim = 512 },
  },
  { types = "gemma gemma%dn?_text t5gemma2_text t5gemma2_decoder", implies = { head_dim = 256 } },
  { types = "qwen3_next qwen3_5_text qwen3_5_moe_text qwen4_exp_text", implies = { head_dim = 256, delta_dim = 128 } },
  { types = "kimi_linear glm5_next_text", implies = { kda_dim = 128 } },
  {
    types = [[afmoe cohere2_moe cwm ernie4_5 glm glm4 helium hy_v3 inkling_text jetmoe laguna llama4_text mellum
      minimax_m2 minimax_m3_vl_text ministral3 nemotron_h paddleocr_vl_text qwen3 qwen3_vl_text seed_oss solar_open
      step3p5 zaya]],
    implies = { head_dim = 128 },
  },
  { types = "gpt_oss gemma4_vision openai_privacy_filter", implies = { head_dim = 64 } },
  { types = "mimo_v2_flash", implies = { head_dim = 192, v_head_dim = 128 } },
  { types = "deepseek_v4", implies = { head_dim = 512 } },
  { types = "llama mistral", nested = { width = 4096, heads = 32 } },
  { types = "clip_vision_model siglip2?_vision_model", nested = { width = 768, heads = 12 } },

  { types = "glm4_moe_lite glm_moe_dsa hy_v4", implies = { plain_dim = 192, v_head_dim = 256 } },
  { types = "mistral4", implies = { plain_dim = 64, latent_rank = 256 } },
  { types = "minicpm3", implies = { plain_dim = 64, rotary_dim = 32, latent_rank = 256, v_head_dim = 64 } },
  {
    types = "deepseek_v[23] deepseek_v32 glm4_moe_lite glm_moe_dsa hy_v4 kimi_k2 kimi_linear longcat_flash mistral4",
    implies = { plain_dim = 128, rotary_dim = 64, latent_rank = 512, v_head_dim = 128 },
  },

  {
    types = "deepseek_v32 deepseek_v4 glm_moe_dsa glm5_next_text hy_v4 minimax_m3_vl_text",
    implies = { sparse = true },
  },
  { types = "minimax_m3_vl_text", spells = { index_heads = "" } }, -- Its indexer scores each head apart, unlike ours.
  { types = "gpt_oss deepseek_v4 granite_swa granitemoe_swa hy_v4 mimo_v2_flash", implies = { sinks = true } },
  { types = "bloom mpt", implies = { alibi = true } },
  { types = "baichuan", note = "Baichuan's 13B models use ALiBi without saying so: add alibi = true for those" },
  { types = "t5 u?mt5 longt5 pop2piano switch_transformers udop", implies = { head_dim = 64, position_bias = true } },
  { types = "cpmant inkling_text mpnet speecht5 wavlm xlnet .*swin.*", implies = { position_bias = true } },
  { types = "nemotron_h", implies = { ungated = true, activation = "relu2" } },
  { types = "nllb_moe switch_transformers", implies = { ungated = true } },
  { types = "gpt_oss openai_privacy_filter llama4_text", implies = { transposed_experts = true } },
  { types = "gpt_oss openai_privacy_filter minimax_m3_vl_text", implies = { expert_activation = "oss_swiglu" } },
  { types = "deepseek_v4 glm5_next_text hy_v4", implies = { expert_activation = "clamped_swiglu" } },
  { types = "step3p5", implies = { expert_activation = "capped_swiglu" } },
  { types = "gemma4_text", implies = { activation = "gelu_pytorch_tanh" } },
  { types = "jetmoe", note = "the experts inside JetMoE's attention take the grouped GEMM of any size" },

  { types = ".*swin.* dinat hiera", implies = { widens = true }, spells = { width = "embed_dim" } },
  {
    types = "unet.* controlnetmodel", -- There attention_head_dim is the count of heads.
    spells = { width = "block_out_channels", heads = "num_attention_heads attention_head_dim", head_dim = "" },
  },
  { types = ".*mamba.* rwkv.* xlstm", spells = { heads = "", head_dim = "" } },

  { types = ".*decoder bert_generation", implies = { encoder = false } },
  {
    types = ".*bert.* .*clip.* siglip.* .*encoder electra ernie esm layoutlm.* longformer mpnet wav2vec2.* wavlm",
    implies = { encoder = true },
  },
}

---@param target table
---@param values table?
local function overlay(target, values)
  for quantity, value in pairs(values or {}) do
    target[quantity] = value
  end
end

---@param name string
---@return { implies: table, nested: table, spells: table<string, string>, note: string? } known
return function(name)
  local known, plain_name = { implies = {}, nested = {}, spells = {} }, name:lower():gsub("%-", "_")
  for index = #FAMILIES, 1, -1 do
    local family = FAMILIES[index]
    if keys.matches(plain_name, keys.words((family.types:gsub("%S+", "^%0$")))) then
      known.note = family.note or known.note
      overlay(known.implies, family.implies)
      overlay(known.nested, family.nested)
      overlay(known.spells, family.spells)
    end
  end
  return known
end

-- The vocabulary of configs: how each quantity is spelt, and which other keys deserve a remark.

local keys = {}

---@param text string
---@return string[]
function keys.words(text)
  local words = {}
  for word in text:gmatch("%S+") do
    words[#words + 1] = word
  end
  return words
end

---@param text string
---@param patterns string[]
---@return boolean
function keys.matches(text, patterns)
  for _, pattern in ipairs(patterns) do
    if text:find(pattern) then
      return true
    end
  end
  return false
end

local words = keys.words

local WIDTHS = "embed_dim hidden_size n_embd d_model dim model_dim emb_dim hidden_sizes embed_dims width"

---By quantity, its keys. The first that has a value counts, and KEY=VALUE counts only with that value.
---@type table<string, string[]>
keys.SPELLINGS = {
  family = words("model_type _class_name"),
  dtype = words("dtype torch_dtype"),

  width = words("attention_hidden_size true_hidden_size " .. WIDTHS .. " hidden_dim"),
  heads = words([[num_attention_heads n_head num_heads n_heads attention_heads heads self_attention_heads
    num_query_heads num_decoder_attention_heads]]),
  head_dim = words("head_dim attention_head_dim kv_channels d_kv d_head dim_head attention_head_size qk_head_dim"),
  v_head_dim = words("v_head_dim"),
  plain_dim = words("qk_nope_head_dim"),
  rotary_dim = words("qk_rope_head_dim"),
  latent_rank = words("kv_lora_rank"),

  has_experts = words("enable_moe_block is_moe use_moe"),
  experts = words("num_local_experts num_experts n_routed_experts moe_num_experts moe_num_primary_experts n_experts"),
  expert_width = words("routed_expert_hidden_size moe_latent_size " .. WIDTHS),
  expert_inner = words([[moe_intermediate_size expert_ffn_hidden_size expert_intermediate_size moe_ffn_hidden_size
    expert_hidden_dim intermediate_size ffn_hidden_size hidden_dim d_ff ffn_dim encoder_ffn_dim]]),
  activation = words("mlp_hidden_act hidden_act hidden_activation"),
  ungated = words("mlp_hidden_act=relu2 feed_forward_proj=relu"),

  delta_dim = words("linear_key_head_dim"),
  kda_dim = words("linear_head_dim"),
  kda = words("linear_attn_config"),

  decoder = words("is_decoder is_encoder_decoder"),
  vocabulary = words("vocab_size"),
  continuous_input = words("image_size patch_size num_mel_bins _class_name"),

  logit_cap = words("attn_logit_softcapping attention_logit_cap attn_logit_cap max_attn_value"),
  alibi = words("alibi use_alibi position_embedding_type=alibi"),
  position_bias = words([[relative_attention_num_buckets relative_attention has_relative_attention_bias use_rel_pos
    use_relative_position_bias use_shared_relative_position_bias use_relative_position_embeddings
    position_embedding_type=relative_key position_embedding_type=relative_key_query
    position_embeddings_type=relative position_embeddings_type=relative_key]]),
  sparse = words("index_topk index_topk_blocks indexer_budget sparse_attention_config"),
  index_heads = words("index_n_heads indexer_n_heads"),
  dropout = words("attention_dropout attention_probs_dropout_prob attn_pdrop attn_dropout dropout_rate"),
  sinks = words("sinks add_swa_attention_sink_bias add_full_attention_sink_bias"),
}

---@class ModelFeature What a quantity asks of attention's kernels, when it is set.
---@field quantity string
---@field parameter string In a manifest.
---@field about string
---@field note string?

---@type ModelFeature[]
keys.FEATURES = {
  { quantity = "logit_cap", parameter = "softcap", about = "cap on the logits" },
  { quantity = "alibi", parameter = "alibi", about = "ALiBi slopes" },
  { quantity = "position_bias", parameter = "mask", about = "mask, which the position bias needs" },
  {
    quantity = "sparse",
    parameter = "mask",
    about = "mask, which sparse attention needs",
    note = "attention is sparse: pass the chosen keys to sparse_attention, or as a mask",
  },
}

---Before a key, these give some layers sizes of their own. Those of an encoder never decode.
keys.PREFIXES = words("encoder_ decoder_ global_ swa_ cross_ vt_ conf_ resampler_")

---Objects whose keys count as those of the object around them.
keys.GROUPS = words("attn_config ffn_config moe moe_config")

---An object that holds, for some layers, keys in place of those around it.
keys.LAYER_OVERRIDES = "per_layer_config"

---Objects that describe nothing that kernels serve, whatever their keys look like.
keys.FOREIGN = words([[linear_attn_config ssm_cfg sparse_attention_config quantization_config id2label label2id auto_map
  rope_parameters rope_scaling task_specific_params]])

---Patterns for the path of a part that reads its whole input at once.
keys.ENCODER_PATHS = words("vis audio image encoder backbone perceiver qformer resampler vt_ conf_")

---Patterns for a key that might change which kernels a model needs.
keys.WEIGHTY = words([[head_?dim head_size d_head dim_head heads$ heads_per_ n_head$ d_kv expert moe alibi softcap
  logit_cap sink relative_att relative_bias rel_pos position_bias sparse topk lora_rank]])

---Patterns for those of them that do not: run-time arguments, routing, and layers of other kinds.
keys.HARMLESS = words([[key_value kv_heads kv_n_heads head_kv ^linear_ mamba ^index.*head ngram ^[qo]_lora_rank
  ^final_logit per_tok top_?k_?experts moe_k$ moe_top topk_method topk_group norm_topk moe_norm moe_renorm rout[ei]
  shared?_expert expert_group expert_bias zero_expert moe_gate moe_layer expert_layer _layers$ _step$ loss capacity
  dropout jitter policy selection sinkhorn _init$ max_distance bias_max sparse_pred _fp32 _implementation$]])

return keys

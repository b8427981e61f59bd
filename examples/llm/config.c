/* Reading config.json, as Transformers 4 or 5 writes it. A setting that forward.c would not honour is refused. */
#include "llm.h"

#include <math.h>

/* NULL if it is absent or null. */
static json_t *setting(const json_t *object, const char *key) {
  json_t *value = json_object_get(object, key);
  return json_is_null(value) ? NULL : value;
}

/* For a setting that has two names. */
static const char *either(const json_t *object, const char *key, const char *older_key) {
  return setting(object, older_key) && !setting(object, key) ? older_key : key;
}

/* With an `otherwise` of 0, it must be given. */
static double number(const json_t *object, const char *key, double otherwise) {
  const double value = setting(object, key) ? json_number_value(setting(object, key)) : otherwise;
  REQUIRE(value > 0, "config.json: %s must be a positive number", key);
  return value;
}

static int size(const json_t *object, const char *key, int otherwise) {
  const double value = number(object, key, otherwise);
  REQUIRE(value == floor(value) && value <= 1 << 24, "config.json: %s must be a whole number, up to 2^24", key);
  return (int)value;
}

/* Which of the values, each in JSON and followed by a space, the setting has. The first is its default. */
static int choice(const json_t *object, const char *key, const char *values) {
  if (!setting(object, key)) return 0;
  char *given = json_dumps(setting(object, key), JSON_ENCODE_ANY | JSON_COMPACT);
  const char *value = values;
  int index = 0;
  for (; strncmp(value, given, strlen(given)) != 0 || value[strlen(given)] != ' '; index++) {
    value = strchr(value, ' ') + 1;
    REQUIRE(*value, "config.json: %s is %.80s; this program knows only %s", key, given, values);
  }
  free(given);
  return index;
}

/* Llama 3 slows its long waves down, keeps its short ones, and blends those between. */
static double stretched(double frequency, const json_t *rope) {
  const double turns = number(rope, "original_max_position_embeddings", 0) * frequency / (2 * acos(-1));
  const double low = number(rope, "low_freq_factor", 0), high = number(rope, "high_freq_factor", 0);
  const double kept = fmin(fmax((turns - low) / (high - low), 0), 1);
  return frequency * (kept + (1 - kept) / number(rope, "factor", 0));
}

static double *rotary_frequencies(const json_t *root, int head_dim) {
  const json_t *rope = setting(root, either(root, "rope_parameters", "rope_scaling"));
  const bool stretches = choice(rope, either(rope, "rope_type", "type"), "\"default\" \"llama3\" ");
  const double theta = number(rope, "rope_theta", number(root, "rope_theta", 10000));
  double *frequencies = host_new((size_t)head_dim / 2, sizeof *frequencies);
  for (int pair = 0; pair < head_dim / 2; pair++) {
    const double frequency = pow(theta, -2.0 * pair / head_dim);
    frequencies[pair] = stretches ? stretched(frequency, rope) : frequency;
  }
  return frequencies;
}

model_config config_read(const char *folder) {
  enum { LLAMA, QWEN3, QWEN3_MOE };
  char path[PATH_BYTES];
  json_error_t error;
  snprintf(path, sizeof path, "%s/config.json", folder);
  const json_t *root = json_load_file(path, 0, &error);
  REQUIRE(root, "%s: %s", path, error.text);

  const int family = choice(root, "model_type", "\"llama\" \"qwen3\" \"qwen3_moe\" ");
  static const char *const fixed[][2] = {{"hidden_act", "\"silu\" "},     {"attention_bias", "false "},
                                         {"mlp_bias", "false "},          {"use_sliding_window", "false "},
                                         {"decoder_sparse_step", "1 "},   {"mlp_only_layers", "[] "},
                                         {"quantization_config", "null "}};
  for (size_t i = 0; i < sizeof fixed / sizeof *fixed; i++) choice(root, fixed[i][0], fixed[i][1]);

  model_config c = {0};
  c.dtype = choice(root, either(root, "dtype", "torch_dtype"), "\"bfloat16\" \"float16\" ") ? MK_F16 : MK_BF16;
  c.vocabulary = size(root, "vocab_size", 0);
  c.width = size(root, "hidden_size", 0);
  c.layers = size(root, "num_hidden_layers", 0);
  c.heads = size(root, "num_attention_heads", 0);
  c.kv_heads = size(root, "num_key_value_heads", c.heads);
  c.head_dim = size(root, "head_dim", family == QWEN3 ? 128 : c.width / c.heads);
  c.max_positions = size(root, "max_position_embeddings", 0);
  c.hidden = size(root, family == QWEN3_MOE ? "moe_intermediate_size" : "intermediate_size", 0);
  if (family == QWEN3_MOE) {
    c.experts = size(root, either(root, "num_local_experts", "num_experts"), 0);
    c.top_experts = size(root, "num_experts_per_tok", 0);
    c.normalizes_choices = choice(root, "norm_topk_prob", "false true ");
  }
  c.normalizes_heads = family != LLAMA;
  c.ties_embeddings = choice(root, "tie_word_embeddings", "false true ");
  c.epsilon = (float)number(root, "rms_norm_eps", 1e-6);
  c.frequencies = rotary_frequencies(root, c.head_dim);
  json_t *stop = setting(root, "eos_token_id");
  c.stop_tokens = json_is_integer(stop) ? json_pack("[O]", stop) : stop;
  return c;
}

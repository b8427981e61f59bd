/* Laying a checkpoint out on the device. Projections of one input are stacked, so that one product serves them all. */
#include "llm.h"

typedef struct loader {
  const model_config *config;
  json_t *checkpoint;
  char prefix[64]; /* of the names at hand */
} loader;

static void take(const loader *l, const char *name, mk_tensor to) {
  char whole[128];
  snprintf(whole, sizeof whole, "%s%s.weight", l->prefix, name);
  checkpoint_take(l->checkpoint, whole, to);
}

static mk_tensor new_matrices(const loader *l, int64_t groups, int64_t outputs, int64_t inputs) {
  return on_device(mk_tensor3(NULL, l->config->dtype, groups, outputs, inputs), NULL);
}

static mk_tensor load_matrix(const loader *l, const char *name, int64_t outputs, int64_t inputs) {
  const mk_tensor matrix = new_matrices(l, 1, outputs, inputs);
  take(l, name, matrix);
  return matrix;
}

static mk_tensor load_vector(const loader *l, const char *name, int length) {
  const mk_tensor vector = on_device(mk_tensor1(NULL, l->config->dtype, length), NULL);
  take(l, name, vector);
  return vector;
}

static void load_attention(const loader *l, layer_weights *w) {
  const model_config *c = l->config;
  const int64_t q = (int64_t)c->heads * c->head_dim, kv = (int64_t)c->kv_heads * c->head_dim;
  w->attention_norm = load_vector(l, "input_layernorm", c->width);
  w->qkv = new_matrices(l, 1, q + 2 * kv, c->width);
  take(l, "self_attn.q_proj", slice(w->qkv, 1, 0, q));
  take(l, "self_attn.k_proj", slice(w->qkv, 1, q, kv));
  take(l, "self_attn.v_proj", slice(w->qkv, 1, q + kv, kv));
  w->out = load_matrix(l, "self_attn.o_proj", c->width, q);
  if (!c->normalizes_heads) return;
  w->q_norm = load_vector(l, "self_attn.q_norm", c->head_dim);
  w->k_norm = load_vector(l, "self_attn.k_norm", c->head_dim);
}

/* A dense MLP is laid out as one expert. */
static void load_mlp(loader *l, int layer, layer_weights *w) {
  const model_config *c = l->config;
  const int groups = c->experts ? c->experts : 1;
  w->mlp_norm = load_vector(l, "post_attention_layernorm", c->width);
  if (c->experts) w->router = load_matrix(l, "mlp.gate", c->experts, c->width);
  w->gate_and_up = new_matrices(l, groups, 2 * (int64_t)c->hidden, c->width);
  w->down = new_matrices(l, groups, c->width, c->hidden);
  for (int group = 0; group < groups; group++) {
    const mk_tensor both = slice(w->gate_and_up, 0, group, 1);
    if (c->experts)
      snprintf(l->prefix, sizeof l->prefix, "model.layers.%d.mlp.experts.%d.", layer, group);
    else
      snprintf(l->prefix, sizeof l->prefix, "model.layers.%d.mlp.", layer);
    take(l, "gate_proj", slice(both, 1, 0, c->hidden));
    take(l, "up_proj", slice(both, 1, c->hidden, c->hidden));
    take(l, "down_proj", slice(w->down, 0, group, 1));
  }
}

model_weights weights_load(const model_config *c, json_t *checkpoint) {
  loader l = {c, checkpoint, ""};
  model_weights w = {.layers = host_new((size_t)c->layers, sizeof *w.layers)};
  w.embedding = load_matrix(&l, "model.embed_tokens", c->vocabulary, c->width);
  w.final_norm = load_vector(&l, "model.norm", c->width);
  const bool is_tied = c->ties_embeddings && !json_object_get(checkpoint, "lm_head.weight");
  w.unembedding = is_tied ? w.embedding : load_matrix(&l, "lm_head", c->vocabulary, c->width);
  for (int layer = 0; layer < c->layers; layer++) {
    snprintf(l.prefix, sizeof l.prefix, "model.layers.%d.", layer);
    load_attention(&l, &w.layers[layer]);
    load_mlp(&l, layer, &w.layers[layer]);
  }
  checkpoint_close(checkpoint);
  return w;
}

/* Text generation for Llama and Qwen3 checkpoints. Read main.c, then forward.c; the rest loads a model.
 * Any failure prints its cause and exits, and memory lasts as long as the program. */
#ifndef LLM_H
#define LLM_H

#include "../device_memory.h"

#include <jansson.h>

#define FAIL(...) (fputs("llm: ", stderr), fprintf(stderr, __VA_ARGS__), fputc('\n', stderr), exit(EXIT_FAILURE))
#define REQUIRE(condition, ...) ((condition) ? (void)0 : FAIL(__VA_ARGS__))

enum { PATH_BYTES = 4096, PAGE_SIZE = 64 };

static inline void *host_new(size_t count, size_t bytes) {
  void *memory = calloc(count + 1, bytes);
  REQUIRE(memory, "there is no memory for %zu entries of %zu bytes", count, bytes);
  return memory;
}

/* Of a contiguous tensor. */
static inline size_t bytes_of(mk_tensor t) { return (size_t)(t.shape[0] * t.stride[0]) * mk_dtype_bytes(t.dtype); }

/* Gives device memory to a contiguous tensor, and copies `host` in unless that is NULL. */
static inline mk_tensor on_device(mk_tensor t, const void *host) {
  t.data = device_new(host, bytes_of(t));
  return t;
}

/* `count` entries of an axis, from `first` on. */
static inline mk_tensor slice(mk_tensor t, int axis, int64_t first, int64_t count) {
  t.data = (char *)t.data + first * t.stride[axis] * (int64_t)mk_dtype_bytes(t.dtype);
  t.shape[axis] = count;
  return t;
}

/* config.c: what config.json says. */

typedef struct model_config {
  mk_dtype dtype;
  int vocabulary, width, layers, heads, kv_heads, head_dim, max_positions;
  int hidden;               /* units in the MLP, or in each expert */
  int experts, top_experts; /* 0 in a dense model */
  bool normalizes_choices, normalizes_heads, ties_embeddings;
  float epsilon;
  double *frequencies; /* in radians a token, for each rotary pair */
  json_t *stop_tokens; /* a list */
} model_config;

model_config config_read(const char *folder);

/* checkpoint.c: the tensors in a folder's safetensors files, by name. */

json_t *checkpoint_open(const char *folder);
/* Copies a tensor to the device, and takes it off the list. It has the shape of `to`, or of its one matrix. */
void checkpoint_take(json_t *checkpoint, const char *name, mk_tensor to);
/* No weights may be left. */
void checkpoint_close(json_t *checkpoint);

/* weights.c: the model on the device. A matrix is [groups, outputs, inputs], with a group for each expert or one. */

typedef struct layer_weights {
  mk_tensor attention_norm, qkv, q_norm, k_norm, out;
  mk_tensor mlp_norm, router, gate_and_up, down;
} layer_weights;

typedef struct model_weights {
  mk_tensor embedding, final_norm, unembedding;
  layer_weights *layers;
} model_weights;

model_weights weights_load(const model_config *c, json_t *checkpoint);

/* batch.c: the sequences, and what the device is told about them. */

typedef struct sequence {
  int32_t *tokens;
  int prompt_length, length;
  int cached; /* how many of the tokens are in the cache */
  bool has_ended;
} sequence;

typedef struct sequence_batch {
  sequence *sequences;
  int count, prompt_tokens;
  int max_length, pages, pages_in_use;
  int32_t *page_numbers; /* the host's copy of page_table */

  /* On the device. A step takes the tokens that are not in the cache, packed end to end. */
  mk_tensor tokens, starts, last_rows;
  mk_tensor positions, lengths; /* of each sequence in the cache, before and after the step */
  mk_tensor step;               /* holds those five, so that one copy serves them */
  mk_tensor page_table;
} sequence_batch;

/* Takes a prompt from each line of token ids. */
sequence_batch batch_read(FILE *file, const model_config *c, int new_tokens);
/* Gives the number of tokens in the next step. */
int batch_prepare_step(sequence_batch *b);
/* Adds a token to each sequence that has not ended, and says how many those were. */
int batch_extend(sequence_batch *b, const model_config *c, const int32_t *tokens);

/* forward.c: one step of the model. */

typedef struct model_engine {
  mk_context *context;
  mk_stream stream;
  const model_config *config;
  const model_weights *weights;
  const sequence_batch *batch;

  mk_tensor cache;    /* [layers * 2 * pages, PAGE_SIZE, kv_heads, head_dim] */
  mk_tensor cos, sin; /* [positions, head_dim / 2] */
  void *workspace;
  size_t workspace_bytes;

  /* These have a row for each token of the largest step. */
  mk_tensor residual, normed, update, qkv, attended;
  mk_tensor gate_and_up, activated;          /* in a dense model */
  mk_tensor scores, choices, choice_weights; /* with experts */
  /* These have one for each sequence. */
  mk_tensor last, logits, next_tokens;
} model_engine;

model_engine engine_new(mk_context *context, const model_config *c, const model_weights *w, const sequence_batch *b);
/* Puts the batch's step, of this many tokens, on the stream. It ends with logits and next_tokens. */
void engine_step(model_engine *e, int tokens);

#endif

/* One step of the model. Prefill and decode are the same calls on packed tokens, but for the attention kernel. */
#include "llm.h"

#include <math.h>

static mk_tensor new_rows(mk_dtype dtype, int rows, int64_t columns) {
  return on_device(mk_tensor2(NULL, dtype, rows, columns), NULL);
}

static mk_tensor rotary_table(const model_config *c, int positions, double (*wave)(double)) {
  const int pairs = c->head_dim / 2;
  float *values = host_new((size_t)positions * (size_t)pairs, sizeof *values), *value = values;
  for (int position = 0; position < positions; position++)
    for (int pair = 0; pair < pairs; pair++) *value++ = (float)wave(position * c->frequencies[pair]);
  const mk_tensor table = on_device(mk_tensor2(NULL, MK_F32, positions, pairs), values);
  free(values);
  return table;
}

model_engine engine_new(mk_context *context, const model_config *c, const model_weights *w, const sequence_batch *b) {
  model_engine e = {.context = context, .config = c, .weights = w, .batch = b};
  const int rows = b->prompt_tokens;
  DRIVER_CALL(cuStreamCreate, (void **, unsigned), &e.stream, 0);
  const int64_t all_pages = 2 * (int64_t)c->layers * b->pages;
  e.cache = on_device(mk_tensor4(NULL, c->dtype, all_pages, PAGE_SIZE, c->kv_heads, c->head_dim), NULL);
  e.cos = rotary_table(c, b->max_length, cos);
  e.sin = rotary_table(c, b->max_length, sin);

  e.residual = new_rows(c->dtype, rows, c->width);
  e.normed = new_rows(c->dtype, rows, c->width);
  e.update = new_rows(c->dtype, rows, c->width);
  e.qkv = new_rows(c->dtype, rows, w->layers->qkv.shape[1]);
  e.attended = new_rows(c->dtype, rows, w->layers->out.shape[2]);
  if (c->experts) {
    e.scores = new_rows(c->dtype, rows, c->experts);
    e.choices = new_rows(MK_I32, rows, c->top_experts);
    e.choice_weights = new_rows(MK_F32, rows, c->top_experts);
  } else {
    e.gate_and_up = new_rows(c->dtype, rows, 2 * (int64_t)c->hidden);
    e.activated = new_rows(c->dtype, rows, c->hidden);
  }
  e.last = new_rows(c->dtype, b->count, c->width);
  /* Tuned products want rows of whole 16 bytes, whatever the vocabulary. */
  e.logits = slice(new_rows(c->dtype, b->count, (c->vocabulary + 7) & ~7), 1, 0, c->vocabulary);
  e.next_tokens = on_device(mk_tensor1(NULL, MK_I32, b->count), NULL);
  return e;
}

static void grow_workspace(model_engine *e, size_t bytes) {
  if (bytes <= e->workspace_bytes) return;
  DRIVER_CALL(cuStreamSynchronize, (void *), e->stream);
  device_free(e->workspace);
  e->workspace = device_new(NULL, bytes);
  e->workspace_bytes = bytes;
}

/* Every built-in operation is called this way. Calls on one stream may share a workspace. */
#define RUN(e, operation, desc)                                                                                        \
  do {                                                                                                                 \
    mk_plan plan = mk_plan_init();                                                                                     \
    must(operation##_plan(mk_device_of((e)->context), desc, &plan));                                                   \
    grow_workspace(e, plan.workspace_bytes);                                                                           \
    must(operation((e)->context, desc, (e)->workspace, (e)->workspace_bytes, (e)->stream));                            \
  } while (0)

/* Gives x w^T, in the first rows of `room`. A grouped GEMM with no sizes has one group. */
static mk_tensor project(model_engine *e, mk_tensor x, mk_tensor w, mk_tensor room) {
  mk_grouped_gemm_desc d = mk_grouped_gemm_desc_init();
  d.x = x, d.w = w, d.y = slice(room, 0, 0, x.shape[0]);
  RUN(e, mk_grouped_gemm, &d);
  return d.y;
}

/* Sees rows [tokens, heads * head_dim] as [tokens, heads, head_dim]. */
static mk_tensor as_heads(mk_tensor rows, int dim) {
  return mk_tensor3_strided(rows.data, rows.dtype, rows.shape[0], rows.shape[1] / dim, dim, rows.stride[0], dim, 1);
}

static mk_tensor attention(model_engine *e, int layer, mk_tensor x) {
  const model_config *c = e->config;
  const sequence_batch *b = e->batch;
  const layer_weights *w = &e->weights->layers[layer];
  const mk_tensor qkv = as_heads(project(e, x, w->qkv, e->qkv), c->head_dim);
  const mk_tensor attended = slice(e->attended, 0, 0, x.shape[0]);

  /* One launch normalises and rotates q and k, and stores k and v. Absent weights mean no norm. */
  mk_cache_append_desc append = mk_cache_append_desc_init();
  append.q = append.q_out = slice(qkv, 1, 0, c->heads);
  append.k = slice(qkv, 1, c->heads, c->kv_heads);
  append.v = slice(qkv, 1, c->heads + c->kv_heads, c->kv_heads);
  append.k_cache = slice(e->cache, 0, (int64_t)b->pages * 2 * layer, b->pages);
  append.v_cache = slice(e->cache, 0, (int64_t)b->pages * (2 * layer + 1), b->pages);
  append.cu_seqlens = b->starts, append.positions = b->positions, append.page_table = b->page_table;
  append.q_norm = w->q_norm, append.k_norm = w->k_norm, append.epsilon = c->normalizes_heads ? c->epsilon : 0;
  append.cos = e->cos, append.sin = e->sin;
  RUN(e, mk_cache_append, &append);

  mk_attention_desc a = mk_attention_desc_init();
  a.q = append.q_out, a.k = append.k_cache, a.v = append.v_cache, a.out = as_heads(attended, c->head_dim);
  a.cu_seqlens_q = b->starts, a.seqlens_k = b->lengths, a.page_table = b->page_table;
  a.causal = true;
  if (x.shape[0] > b->count) {
    RUN(e, mk_attention_forward, &a);
  } else {
    mk_attention_decode_desc decode = mk_attention_decode_desc_init();
    decode.attention = &a, decode.max_seqlen_q = 1;
    RUN(e, mk_attention_decode, &decode);
  }
  return project(e, attended, w->out, e->update);
}

static mk_tensor dense_mlp(model_engine *e, const layer_weights *w, mk_tensor x) {
  const mk_tensor activated = slice(e->activated, 0, 0, x.shape[0]);
  must(mk_swiglu(e->context, project(e, x, w->gate_and_up, e->gate_and_up), activated, e->stream));
  return project(e, activated, w->down, e->update);
}

static mk_tensor experts(model_engine *e, const layer_weights *w, mk_tensor x) {
  mk_router_desc router = mk_router_desc_init();
  router.logits = project(e, x, w->router, e->scores);
  router.experts = slice(e->choices, 0, 0, x.shape[0]), router.weights = slice(e->choice_weights, 0, 0, x.shape[0]);
  router.top = e->config->top_experts, router.normalize = e->config->normalizes_choices;
  RUN(e, mk_router, &router);

  mk_moe_desc moe = mk_moe_desc_init();
  moe.x = x, moe.experts = router.experts, moe.weights = router.weights;
  moe.w_up = w->gate_and_up, moe.w_down = w->down, moe.y = slice(e->update, 0, 0, x.shape[0]);
  RUN(e, mk_moe, &moe);
  return moe.y;
}

/* mk_gather, mk_add_and_norm, mk_swiglu and mk_argmax are this example's own, from templates/glue. */
void engine_step(model_engine *e, int tokens) {
  const model_config *c = e->config;
  const model_weights *w = e->weights;
  const mk_tensor residual = slice(e->residual, 0, 0, tokens), x = slice(e->normed, 0, 0, tokens);
  const mk_tensor embedding = mk_tensor2(w->embedding.data, c->dtype, c->vocabulary, c->width);
  mk_tensor update = {0}; /* the last block's result, which the next norm adds to the residual */

  must(mk_gather(e->context, embedding, slice(e->batch->tokens, 0, 0, tokens), residual, e->stream));
  for (int layer = 0; layer < c->layers; layer++) {
    const layer_weights *own = &w->layers[layer];
    must(mk_add_and_norm(e->context, residual, update, own->attention_norm, c->epsilon, x, e->stream));
    update = attention(e, layer, x);
    must(mk_add_and_norm(e->context, residual, update, own->mlp_norm, c->epsilon, x, e->stream));
    update = c->experts ? experts(e, own, x) : dense_mlp(e, own, x);
  }
  must(mk_add_and_norm(e->context, residual, update, w->final_norm, c->epsilon, x, e->stream));
  must(mk_gather(e->context, x, e->batch->last_rows, e->last, e->stream));
  must(mk_argmax(e->context, project(e, e->last, w->unembedding, e->logits), e->next_tokens, e->stream));
}

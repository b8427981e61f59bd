#include "attention/buffers.h"

#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include "support/gpu.h"

// One int field of the first `count` sequences, on the device.
#define SEQUENCE_FIELD(p, field, count) sequence_field(p, offsetof(attention_sequence, field), count)

static tensor sequence_field(const attention_problem *p, size_t offset, int count) {
  array values = array_new(1, 1, 1, count);
  for (int b = 0; b < count; b++) values.values[b] = *(const int *)((const char *)&p->sequences[b] + offset);
  tensor t = tensor_input(&values, MK_I32, CONTIGUOUS);
  array_free(&values);
  return t;
}

static bool has_used_lengths(const attention_side *side) {
  return side->storage == DENSE_USED || side->storage == PACKED_USED;
}

// Entries past a row's length are -1. Pages are dealt in a shuffled order, and some are left over.
static array deal_pages(const attention_problem *p, int page_size, int *page_count) {
  int64_t width = (p->k.shape[1] + page_size - 1) / page_size;
  array table = array_new(1, 1, p->k.shape[0], width ? width : 1);
  int count = *page_count = (int)array_count(&table) + 2;
  int *order = calloc(count, sizeof *order);
  rng r = rng_named("pages");
  for (int i = 0; i < count; i++) {
    int other = rng_between(&r, 0, i);
    order[i] = order[other];
    order[other] = i;
  }
  array_fill(&table, -1);
  for (const attention_sequence *s = p->sequences; s < p->sequences + p->sequence_count; s++)
    for (int64_t page = 0; page * page_size < s->k_length; page++)
      array_row(&table, 0, 0, s->k_batch)[page] = order[s->k_batch * width + page];
  free(order);
  return table;
}

static tensor paged_input(const array *cache, const array *table, int page_count, const attention_case *c, layout l) {
  array pages = array_new(page_count, c->page_size, cache->shape[2], cache->shape[3]);
  for (int64_t row = 0; row < cache->shape[0]; row++)
    for (int64_t key = 0; key < cache->shape[1]; key++) {
      int64_t page = (int64_t)array_row(table, 0, 0, row)[key / c->page_size];
      if (page < 0) continue;
      memcpy(array_row(&pages, page, key % c->page_size, 0), array_row(cache, row, key, 0),
             cache->shape[2] * cache->shape[3] * sizeof(double));
    }
  tensor t = tensor_input(&pages, c->kv_dtype, l);
  array_free(&pages);
  return t;
}

static void upload_keys(attention_buffers *b, const attention_case *c, const attention_problem *p) {
  if (c->page_size) {
    int page_count = 0;
    array table = deal_pages(p, c->page_size, &page_count);
    b->k = paged_input(&p->k, &table, page_count, c, c->k_layout);
    b->v = paged_input(&p->v, &table, page_count, c, c->v_layout);
    b->page_table = tensor_input(&table, MK_I32, c->k_layout == SLICED ? SLICED : CONTIGUOUS);
    array_free(&table);
  } else {
    b->k = tensor_input(&p->k, c->kv_dtype, c->k_layout);
    b->v = tensor_input(&p->v, c->kv_dtype, c->v_layout);
    if (is_packed(&c->k)) b->cu_seqlens_k = SEQUENCE_FIELD(p, k_start, c->batch + 1);
  }
  if (c->page_size || has_used_lengths(&c->k)) b->seqlens_k = SEQUENCE_FIELD(p, k_length, c->batch);
  if (c->leftpad) b->leftpad_k = SEQUENCE_FIELD(p, k_start, c->batch);
  if (c->remapped) b->batch_idx = SEQUENCE_FIELD(p, k_batch, c->batch);
}

// Lists are in descending order, and what follows their entries would show a hidden block.
static void upload_lists(attention_buffers *b, const array *blocks, block_kind kind) {
  const int64_t *n = blocks->shape;
  array counts = array_new(1, n[0], n[1], n[2]), indices = array_new(n[0], n[1], n[2], n[3]);
  array_fill(&indices, 0);
  for (int64_t row = 0; row < array_count(&counts); row++) {
    int count = 0;
    for (int64_t block = n[3] - 1; block >= 0; block--)
      if (blocks->values[row * n[3] + block] == kind) indices.values[row * n[3] + count++] = (double)block;
    counts.values[row] = count;
  }
  b->block_counts[kind == FULL_BLOCK] = tensor_input(&counts, MK_I32, CONTIGUOUS);
  b->block_indices[kind == FULL_BLOCK] = tensor_input(&indices, MK_I32, CONTIGUOUS);
  array_free(&counts);
  array_free(&indices);
}

static tensor seed_input(const attention_problem *p) {
  double words[] = {(int32_t)p->seed, (int32_t)(p->seed >> 32), (int32_t)p->offset, (int32_t)(p->offset >> 32)};
  return tensor_input(&(array){.values = words, .shape = {1, 1, 1, 4}}, MK_I32, CONTIGUOUS);
}

static mk_tensor describe_head_values(const tensor *t) { return tensor_describe(t, t->shape[2] == 1 ? 1 : 2); }

static mk_attention_desc describe(const attention_buffers *b, const attention_case *c) {
  int q_rank = b->cu_seqlens_q.data ? 3 : 4, k_rank = b->cu_seqlens_k.data ? 3 : 4;
  return (mk_attention_desc){
      .size = sizeof(mk_attention_desc),
      .q = tensor_describe(&b->q, q_rank),
      .k = tensor_describe(&b->k, k_rank),
      .v = tensor_describe(&b->v, k_rank),
      .out = tensor_describe(&b->out, q_rank),
      .lse = tensor_describe(&b->lse, q_rank - 1),
      .cu_seqlens_q = tensor_describe(&b->cu_seqlens_q, 1),
      .cu_seqlens_k = tensor_describe(&b->cu_seqlens_k, 1),
      .seqlens_q = tensor_describe(&b->seqlens_q, 1),
      .seqlens_k = tensor_describe(&b->seqlens_k, 1),
      .page_table = tensor_describe(&b->page_table, 2),
      .batch_idx = tensor_describe(&b->batch_idx, 1),
      .q_scale = describe_head_values(&b->q_scale),
      .k_scale = describe_head_values(&b->k_scale),
      .v_scale = describe_head_values(&b->v_scale),
      .alibi_slopes = describe_head_values(&b->slopes),
      .mask = tensor_describe(&b->mask, 4),
      .sinks = tensor_describe(&b->sinks, 1),
      .scale = c->scale,
      .softcap = c->softcap,
      .window_left = c->window_left,
      .window_right = c->window_right,
      .causal = c->causal,
      .top_left = c->top_left,
      .has_window_left = c->has_window_left,
      .has_window_right = c->has_window_right,
      .has_scale = c->has_scale,
      .kv_num_blocks = tensor_describe(&b->block_counts[0], 3),
      .kv_indices = tensor_describe(&b->block_indices[0], 4),
      .full_kv_num_blocks = tensor_describe(&b->block_counts[1], 3),
      .full_kv_indices = tensor_describe(&b->block_indices[1], 4),
      .leftpad_k = tensor_describe(&b->leftpad_k, 1),
      .dropout_seed = tensor_describe(&b->dropout_seed, 1),
      .dropout = c->dropout,
      .block_q = c->block_q,
      .block_k = c->block_k,
  };
}

// Features that the case lacks get values with which they change nothing.
static void pass_to_pattern(attention_buffers *b, bool as_sieve) {
  mk_attention_desc *d = &b->desc;
  double zero = 0;
  const array nothing = {.values = &zero, .shape = {1, 1, 1, 1}};
  if (!b->slopes.data) b->slopes = tensor_input(&nothing, MK_F32, CONTIGUOUS);
  if (b->page_table.data && d->mask.shape[3] == 0) tensor_free(&b->mask); // it may be empty only if k is
  if (!b->mask.data) b->mask = tensor_input(&nothing, MK_F32, CONTIGUOUS);
  const mk_pattern_argument arguments[] = {{.name = "mask", .tensor = tensor_describe(&b->mask, 4)},
                                           {.name = "cap", .scalar = d->softcap > 0 ? d->softcap : 0x1p60},
                                           {.name = "slopes", .tensor = tensor_describe(&b->slopes, 2)},
                                           {.name = "top_left", .scalar = d->top_left}};
  d->pattern = as_sieve ? "sieve" : "twin";
  d->pattern_arguments = b->pattern_arguments = memcpy(malloc(sizeof arguments), arguments, sizeof arguments);
  d->pattern_argument_count = as_sieve ? 1 : COUNT_OF(arguments);
  d->softcap = 0;
  d->alibi_slopes = d->mask = (mk_tensor){0};
}

attention_buffers attention_buffers_new(const attention_case *c, const attention_problem *p) {
  const int64_t *n = p->q.shape;
  attention_buffers b = {
      .q = tensor_input(&p->q, c->q_dtype, c->q_layout),
      .out = tensor_output(&(array){.shape = {n[0], n[1], n[2], c->v_head_dim}}, c->out_dtype, c->out_layout),
      .q_scale = tensor_input(&p->q_scale, MK_F32, CONTIGUOUS),
      .k_scale = tensor_input(&p->k_scale, MK_F32, CONTIGUOUS),
      .v_scale = tensor_input(&p->v_scale, MK_F32, CONTIGUOUS),
      .slopes = tensor_input(&p->slopes, MK_F32, CONTIGUOUS),
      .mask = tensor_input(&p->mask, c->mask_dtype, CONTIGUOUS),
      .sinks = tensor_input(&p->sinks, MK_F32, CONTIGUOUS),
  };
  if (!c->no_lse) b.lse = tensor_output(&(array){.shape = {1, n[0], n[2], n[1]}}, MK_F32, c->lse_layout);
  if (is_packed(&c->q)) b.cu_seqlens_q = SEQUENCE_FIELD(p, q_start, c->batch + 1);
  if (has_used_lengths(&c->q)) b.seqlens_q = SEQUENCE_FIELD(p, q_length, c->batch);
  upload_keys(&b, c, p);
  for (block_kind kind = PARTIAL_BLOCK; p->blocks.values && kind <= FULL_BLOCK; kind++)
    upload_lists(&b, &p->blocks, kind);
  if (c->dropout > 0) b.dropout_seed = seed_input(p);
  b.desc = describe(&b, c);
  if (c->as_pattern || c->as_sieve) pass_to_pattern(&b, c->as_sieve);
  return b;
}

void attention_buffers_free(attention_buffers *b) {
  free(b->pattern_arguments);
  tensor *tensors[] = {&b->q,
                       &b->k,
                       &b->v,
                       &b->out,
                       &b->lse,
                       &b->cu_seqlens_q,
                       &b->cu_seqlens_k,
                       &b->seqlens_q,
                       &b->seqlens_k,
                       &b->page_table,
                       &b->batch_idx,
                       &b->q_scale,
                       &b->k_scale,
                       &b->v_scale,
                       &b->slopes,
                       &b->mask,
                       &b->sinks,
                       &b->leftpad_k,
                       &b->dropout_seed,
                       &b->block_counts[0],
                       &b->block_counts[1],
                       &b->block_indices[0],
                       &b->block_indices[1]};
  for (int i = 0; i < COUNT_OF(tensors); i++) tensor_free(tensors[i]);
}

void attention_buffers_use(const attention_buffers *b, const attention_problem *p, int queries, int keys) {
  attention_sequence *sequence = (attention_sequence *)p->sequences;
  sequence->q_length = queries;
  sequence->k_length = keys;
  gpu_upload(b->seqlens_q.data, &queries, sizeof queries);
  gpu_upload(b->seqlens_k.data, &keys, sizeof keys);
}

bool attention_buffers_check(const attention_buffers *b, const attention_problem *p) {
  array out = tensor_download("out", &b->out), lse = tensor_download("lse", &b->lse);
  attention_result wanted = attention_reference(p);
  bool right = expect_attention(p, &wanted, &out, &lse);
  attention_result_free(&wanted);
  array_free(&out);
  array_free(&lse);
  return right;
}

#include "attention/inputs.h"

#include <math.h>
#include <stdlib.h>

static int longest(const attention_side *side, int batch) {
  int most = 0;
  for (int b = 0; b < batch && b < MAX_LENGTHS; b++)
    if (attention_length(side, b) > most) most = attention_length(side, b);
  return most;
}

// Remapped sequences run backwards and leave row 0 unused; where their lengths allow, pairs share a row.
static int cache_row(const attention_case *c, int sequence) {
  if (!c->remapped) return sequence;
  return 1 + (c->batch - 1 - sequence) / (c->k.storage == DENSE ? 2 : 1);
}

// Places the sequences, and gives the batch and token axes of q and k.
static attention_sequence *place_sequences(const attention_case *c, int q_axes[2], int k_axes[2]) {
  attention_sequence *sequences = calloc(c->batch + 1, sizeof *sequences);
  bool q_packed = is_packed(&c->q), k_packed = is_packed(&c->k) && !c->page_size;
  int q_rows = 0, k_rows = 0;
  for (int b = 0; b < c->batch; b++) {
    attention_sequence *s = &sequences[b];
    *s = (attention_sequence){
        q_packed ? 0 : b,          q_rows, attention_length(&c->q, b), k_packed ? 0 : cache_row(c, b), k_rows,
        attention_length(&c->k, b)};
    s->k_start += b * c->leftpad;
    if (q_packed) q_rows += s->q_length + (c->q.storage == PACKED_USED ? c->q.spare : 0);
    if (k_packed) k_rows += s->k_length + (c->k.storage == PACKED_USED ? c->k.spare : 0);
  }
  sequences[c->batch] = (attention_sequence){.q_start = q_rows, .k_start = k_rows}; // closes cu_seqlens
  q_axes[0] = q_packed ? 1 : c->batch;
  k_axes[0] = k_packed ? 1 : c->batch + c->remapped;
  q_axes[1] = (q_packed ? q_rows : longest(&c->q, c->batch)) + c->q.spare;
  k_axes[1] = (k_packed ? k_rows : longest(&c->k, c->batch)) + c->k.spare + (c->batch - 1) * c->leftpad;
  return sequences;
}

// The rows of one sequence, as an array that shares their values.
static array rows_of(const array *a, int batch, int start, int length) {
  int64_t offset = ((int64_t)batch * a->shape[1] + start) * a->shape[2] * a->shape[3];
  return (array){{1, length, a->shape[2], a->shape[3]}, a->values + offset};
}

static void fill_one_hot(array *v) {
  array_fill(v, 0);
  for (int64_t key = 0; key < v->shape[1]; key++)
    for (int64_t head = 0; head < v->shape[2]; head++) array_row(v, 0, key, head)[(key + head) % v->shape[3]] = 64;
}

// The keys' first column is a ramp, and the queries' first column says how steeply each row climbs it.
static void add_drift(array *q, array *k, mk_dtype kv_dtype) {
  static const double steepness[] = {2, -2, 4, -4, 8, -8, 16, -16};
  for (int64_t row = 0; row < q->shape[1] * q->shape[2]; row++)
    q->values[row * q->shape[3]] = steepness[row % COUNT_OF(steepness)];
  for (int64_t key = 0; key < k->shape[1]; key++)
    for (int64_t head = 0; head < k->shape[2]; head++)
      array_row(k, 0, key, head)[0] = dtype_round(kv_dtype, 16.0 * (double)key / (double)k->shape[1] - 8);
}

static void fill_sequence(const attention_case *c, attention_problem *p, const attention_sequence *s, rng *r) {
  array q = rows_of(&p->q, s->q_batch, s->q_start, s->q_length);
  array k = rows_of(&p->k, s->k_batch, s->k_start, s->k_length);
  array v = rows_of(&p->v, s->k_batch, s->k_start, s->k_length);
  array_fill_normal(&k, c->kv_dtype, r);
  if (c->count_keys) {
    array_fill(&q, 0);
    fill_one_hot(&v);
  } else {
    // An f32 q is narrowed by the kernel, so it holds values that lose nothing that way.
    array_fill_normal(&q, c->q_dtype == MK_F32 ? p->dtype : c->q_dtype, r);
    array_fill_normal(&v, c->kv_dtype, r);
  }
  array *inputs[] = {&q, &k, &v};
  for (int i = 0; i < COUNT_OF(inputs) && c->deviation; i++) array_scale(inputs[i], c->deviation);
  if (c->drifting) add_drift(&q, &k, c->kv_dtype);
}

static array head_values(granularity how, int batch, int heads, double low, double high, rng *r) {
  if (how == NO_VALUES) return (array){0};
  array values = array_new(1, 1, how == PER_SEQUENCE_AND_HEAD ? batch : 1, how == PER_TENSOR ? 1 : heads);
  for (int64_t i = 0; i < array_count(&values); i++)
    values.values[i] = dtype_round(MK_F32, low + (high - low) * rng_uniform(r));
  return values;
}

// Hides scattered keys, some whole rows, and whole blocks, which a kernel may skip.
static array mask_values(const attention_case *c, rng *r) {
  enum { BLOCK = 128 };
  int axes = c->mask_axes;
  array mask = array_new(axes & MASK_BATCH ? c->batch : 1, axes & MASK_HEADS ? c->heads : 1,
                         axes & MASK_QUERIES ? longest(&c->q, c->batch) + c->q.spare : 1,
                         axes & MASK_KEYS ? longest(&c->k, c->batch) + c->k.spare : 1);
  array_fill_normal(&mask, c->mask_dtype, r);
  if (c->as_sieve) array_fill(&mask, 0);
  int phase = rng_between(r, 0, 2);
  for (int64_t i = 0; i < array_count(&mask); i++) {
    int64_t key = i % mask.shape[3], query = i / mask.shape[3] % mask.shape[2];
    bool block_hidden = mask.shape[3] > BLOCK && (key / BLOCK + query / BLOCK) % 3 == phase;
    if (c->as_sieve && (key / BLOCK + query / BLOCK + 1) % 3 == phase) continue; // a block that is shown whole
    if (block_hidden || query % 29 == 7 || (i > 0 && rng_one_in(r, 5))) mask.values[i] = -INFINITY;
  }
  return mask;
}

static array block_kinds(const attention_case *c, rng *r) {
  array blocks = array_new(c->list_axes & MASK_BATCH ? c->batch : 1, c->list_axes & MASK_HEADS ? c->heads : 1,
                           (longest(&c->q, c->batch) + c->q.spare) / c->block_q + 1,
                           (longest(&c->k, c->batch) + c->k.spare) / c->block_k + 1);
  for (int64_t i = 0; i < array_count(&blocks); i++) blocks.values[i] = rng_between(r, HIDDEN_BLOCK, FULL_BLOCK);
  return blocks;
}

static int64_t window_bound(int bound, bool is_set) { return bound == 0 && !is_set ? -1 : bound; }

// The 16-bit type in which the products are made, or else that of the output.
static mk_dtype working_dtype(const attention_case *c) {
  if (c->out_dtype == MK_BF16 || c->q_dtype == MK_BF16 || c->kv_dtype == MK_BF16) return MK_BF16;
  return c->out_dtype == MK_F16 || c->q_dtype == MK_F16 || c->kv_dtype == MK_F16 ? MK_F16 : MK_BF16;
}

attention_problem attention_inputs(const attention_case *c) {
  rng r = rng_named(attention_case_text(c));
  int q_axes[2], k_axes[2];
  attention_problem p = {
      .sequences = place_sequences(c, q_axes, k_axes),
      .sequence_count = c->batch,
      .dtype = working_dtype(c),
      .weight_dtype = c->q_dtype == MK_E4M3 ? MK_E4M3 : MK_NONE,
      .scale = c->has_scale || c->scale != 0 ? c->scale : 1 / sqrt(c->head_dim),
      .top_left = c->top_left,
      .window_left = window_bound(c->window_left, c->has_window_left),
      .window_right = c->causal ? 0 : window_bound(c->window_right, c->has_window_right),
      .softcap = c->softcap,
      .block_q = c->block_q,
      .block_k = c->block_k,
      .mask_is_visible = c->as_sieve,
      .dropout = c->dropout,
      .seed = 0xfedcba9876543210,
      .offset = 0x123456789 + c->heads,
  };
  p.q = array_new(q_axes[0], q_axes[1], c->heads, c->head_dim);
  p.k = array_new(k_axes[0], k_axes[1], c->kv_heads, c->head_dim);
  p.v = array_new(k_axes[0], k_axes[1], c->kv_heads, c->v_head_dim);
  for (int b = 0; b < c->batch; b++) fill_sequence(c, &p, &p.sequences[b], &r);
  p.q_scale = head_values(c->q_dtype == MK_E4M3 ? c->descales : NO_VALUES, c->batch, c->kv_heads, 0.25, 1.5, &r);
  p.k_scale = head_values(c->descales, c->batch, c->kv_heads, 0.25, 1.5, &r);
  p.v_scale = head_values(c->descales, c->batch, c->kv_heads, 0.25, 1.5, &r);
  p.slopes = head_values(c->alibi, c->batch, c->heads, 0.002, 0.1, &r);
  p.sinks = head_values(c->sinks ? PER_HEAD : NO_VALUES, c->batch, c->heads, -2, 6, &r);
  if (c->mask_dtype) p.mask = mask_values(c, &r);
  if (c->block_q) p.blocks = block_kinds(c, &r);
  return p;
}

// Every element is a small multiple of one power of two, so that f32 holds a product of two rows exactly.
void attention_inputs_make_one_hot(attention_case *c, attention_problem *p, double winning_logit) {
  const double most_deviation = c->kv_dtype == MK_E4M3 ? 64 : INFINITY;
  const double deviation = fmin(sqrt(winning_logit / (p->scale * c->head_dim)), most_deviation);
  const double unit = exp2(ceil(log2(deviation)) - 4);
  p->products_share_sign = true;
  p->scale = c->scale =
      (float)(deviation < most_deviation ? p->scale : winning_logit / pow(deviation, 2) / c->head_dim);
  for (int64_t i = 0; i < array_count(&p->k); i++)
    p->q.values[i] = p->k.values[i] = dtype_round(c->kv_dtype, unit * round(p->k.values[i] * deviation / unit));
}

void attention_inputs_free(attention_problem *p) {
  array *arrays[] = {&p->q,       &p->k,      &p->v,     &p->q_scale, &p->k_scale,
                     &p->v_scale, &p->slopes, &p->sinks, &p->mask,    &p->blocks};
  for (int i = 0; i < COUNT_OF(arrays); i++) array_free(arrays[i]);
  free((void *)p->sequences);
}

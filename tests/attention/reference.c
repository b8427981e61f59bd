#include "attention/reference.h"

#include <math.h>
#include <stdlib.h>

#include "attention/vector.h"

// The relative terms are a few roundings in f32, and the precision to which tensor cores sum e4m3 products. They
// truncate, so the errors add up where all have one sign: 128 such came out up to 1.1e-3 low on an H100.
static const double LSE_ABSOLUTE = 1e-2, LSE_RELATIVE = 0x1p-21;
static const double LSE_RELATIVE_E4M3 = 0x1p-11, LSE_RELATIVE_E4M3_ONE_SIGN = 0x1p-9;

// The key that the query lines up with.
static int64_t diagonal(const attention_problem *p, int sequence, int query) {
  const attention_sequence *s = &p->sequences[sequence];
  return query + (p->top_left ? 0 : s->k_length - s->q_length);
}

static int clamp(int64_t value, int low, int high) { return value < low ? low : value > high ? high : (int)value; }

static int kv_head_of(const attention_problem *p, int head) { return head / (int)(p->q.shape[2] / p->k.shape[2]); }

static double multiplier(const array *scales, int sequence, int kv_head) {
  return scales->values ? array_row(scales, 0, 0, sequence)[scales->shape[3] > 1 ? kv_head : 0] : 1;
}

attention_row attention_row_at(const attention_problem *p, int sequence, int head, int query) {
  int keys = p->sequences[sequence].k_length;
  int64_t position = diagonal(p, sequence, query);
  int first = p->window_left < 0 ? 0 : clamp(position - p->window_left, 0, keys);
  int end = p->window_right < 0 ? keys : clamp(position + p->window_right + 1, first, keys);
  int kv_head = kv_head_of(p, head);
  double scale = p->scale * multiplier(&p->q_scale, sequence, kv_head) * multiplier(&p->k_scale, sequence, kv_head);
  return (attention_row){sequence, head, kv_head, query, first, end, scale, multiplier(&p->v_scale, sequence, kv_head)};
}

const double *attention_query(const attention_problem *p, attention_row row) {
  const attention_sequence *s = &p->sequences[row.sequence];
  return array_row(&p->q, s->q_batch, s->q_start + row.query, row.head);
}

static const double *cache_row(const attention_problem *p, const array *cache, attention_row row, int key) {
  const attention_sequence *s = &p->sequences[row.sequence];
  return array_row(cache, s->k_batch, s->k_start + key, row.kv_head);
}

const double *attention_key(const attention_problem *p, attention_row row, int key) {
  return cache_row(p, &p->k, row, key);
}

const double *attention_value(const attention_problem *p, attention_row row, int key) {
  return cache_row(p, &p->v, row, key);
}

double attention_logit(const attention_problem *p, attention_row row, int key, double dot) {
  double logit = row.scale * dot;
  if (p->softcap > 0) logit = p->softcap * tanh(logit / p->softcap);
  if (p->slopes.values) {
    int64_t distance = llabs(diagonal(p, row.sequence, row.query) - key);
    logit -= array_row(&p->slopes, 0, 0, row.sequence)[row.head] * (double)distance;
  }
  block_kind block = PARTIAL_BLOCK;
  if (p->blocks.values)
    block = (block_kind)array_row(&p->blocks, row.sequence, row.head, row.query / p->block_q)[key / p->block_k];
  if (block == HIDDEN_BLOCK) return -INFINITY;
  if (p->mask.values && !(p->mask_is_visible && block == FULL_BLOCK)) {
    double bias = array_row(&p->mask, row.sequence, row.head, row.query)[p->mask.shape[3] > 1 ? key : 0];
    logit = bias == -INFINITY ? -INFINITY : logit + bias;
  }
  return logit;
}

static uint64_t split_mix(uint64_t x) {
  x += 0x9e3779b97f4a7c15;
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return x ^ x >> 31;
}

static uint32_t fold(uint64_t product) { return (uint32_t)(product ^ product >> 32); }

double attention_dropout_factor(const attention_problem *p, attention_row row, int key) {
  if (p->dropout == 0) return 1;
  const uint64_t stream =
      split_mix(split_mix(split_mix(p->seed) ^ p->offset) ^ ((uint64_t)row.sequence << 32 | row.head));
  const uint32_t i = row.query, j = key, counter = (uint32_t)stream + (i & ~8u) * 0xc13fa9a9 + (j & ~8u) * 0x91e10da5;
  uint32_t bits = fold((fold(counter * 0xd2511f53ull) ^ stream >> 32) * 0xcd9e8d57ull);
  if (i & 8) bits *= 0x2c9277b5;
  if (j & 8) bits *= 0x915f77f5;
  return bits >= floor(p->dropout * 0x1p32) ? 1 / (1 - p->dropout) : 0;
}

// Turns logits into probabilities in place, and returns the log of their sum, the sink's included.
static double softmax(double *logits, int count, double sink) {
  double largest = sink;
  for (int j = 0; j < count; j++)
    if (logits[j] > largest) largest = logits[j];
  double shift = largest == -INFINITY ? 0 : largest, sum = exp(sink - shift);
  for (int j = 0; j < count; j++) sum += logits[j] = exp(logits[j] - shift);
  for (int j = 0; j < count && sum != 0; j++) logits[j] /= sum;
  return shift + log(sum);
}

static void attend(const attention_problem *p, attention_row row, const array *scratch, attention_result *result) {
  double *weights = array_row(scratch, 0, 0, 0), *twin_weights = array_row(scratch, 0, 0, 1);
  const double *query = attention_query(p, row);
  int keys = row.end_key - row.first_key;
  for (int j = 0; j < keys; j++) {
    int key = row.first_key + j;
    weights[j] = attention_logit(p, row, key, vector_dot(query, attention_key(p, row, key), p->q.shape[3]));
    twin_weights[j] = dtype_round(p->dtype, weights[j]);
  }

  const attention_sequence *s = &p->sequences[row.sequence];
  int token = s->q_start + row.query;
  double sink = p->sinks.values ? p->sinks.values[row.head] : -INFINITY;
  array_row(&result->lse, 0, s->q_batch, row.head)[token] = softmax(weights, keys, sink);
  softmax(twin_weights, keys, sink);

  int64_t dim = p->v.shape[3];
  double *exact = array_row(&result->out.exact, s->q_batch, token, row.head);
  double *twin = array_row(&result->out.twin, s->q_batch, token, row.head);
  double *magnitude = array_row(&result->out.magnitude, s->q_batch, token, row.head);
  for (int64_t d = 0; d < dim; d++) exact[d] = twin[d] = magnitude[d] = 0;
  for (int j = 0; j < keys; j++) {
    if (weights[j] == 0) continue;
    double factor = row.v_scale * attention_dropout_factor(p, row, row.first_key + j);
    double weight = weights[j] * factor, twin_weight = dtype_round(p->dtype, twin_weights[j]) * factor;
    vector_add_term(exact, twin, magnitude, weight, twin_weight, fabs(weight),
                    attention_value(p, row, row.first_key + j), dim);
  }
  for (int64_t d = 0; d < dim; d++) twin[d] = dtype_round(p->dtype, twin[d]);
}

attention_result attention_reference(const attention_problem *p) {
  int64_t batch = p->q.shape[0], tokens = p->q.shape[1], heads = p->q.shape[2];
  array out_shape = {{batch, tokens, heads, p->v.shape[3]}, NULL};
  attention_result result = {expected_like(&out_shape), array_new(1, batch, heads, tokens)};
  array scratch = array_new(1, 1, 2, p->k.shape[1]);
  for (int sequence = 0; sequence < p->sequence_count; sequence++)
    for (int head = 0; head < heads; head++)
      for (int query = 0; query < p->sequences[sequence].q_length; query++)
        attend(p, attention_row_at(p, sequence, head, query), &scratch, &result);
  array_free(&scratch);
  return result;
}

void attention_result_free(attention_result *result) {
  expected_free(&result->out);
  array_free(&result->lse);
}

bool expect_attention(const attention_problem *p, const attention_result *wanted, const array *out, const array *lse) {
  // LSE first: if it is right, the fault lies after the softmax.
  const double of_e4m3 = p->products_share_sign ? LSE_RELATIVE_E4M3_ONE_SIGN : LSE_RELATIVE_E4M3;
  double relative = p->weight_dtype == MK_E4M3 ? of_e4m3 : LSE_RELATIVE;
  bool lse_right = !lse || !lse->values || expect_close("lse", lse, &wanted->lse, LSE_ABSOLUTE, relative);
  double epsilon = (dtype_epsilon(p->dtype) + dtype_epsilon(p->weight_dtype ? p->weight_dtype : p->dtype)) / 2;
  return expect_within_bound("out", out, &wanted->out, epsilon) && lse_right;
}

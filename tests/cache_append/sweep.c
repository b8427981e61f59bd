// Seeded appends to plain caches, with every option and with wild indices, against a reference in fp64.
#include <limits.h>
#include <math.h>

#include "support/expected.h"
#include "support/gpu.h"
#include "support/kernels.h"
#include "support/tensor.h"

enum { MOST_SEQUENCES = 5, MOST_TOKENS = 6, SLOTS = MOST_SEQUENCES + 1, CAPACITY = 12, ANGLES = 24, MOST_INPUTS = 20 };

// The new tokens of q, or of k and v.
typedef struct {
  bool packed;
  int starts[MOST_SEQUENCES + 1], lengths[MOST_SEQUENCES], rows;
} tokens;

typedef struct {
  rng r;
  mk_cache_append_desc desc;
  int batch, page_size; // 0 for a dense cache
  bool is_wild;         // some index breaks its promise
  int positions[MOST_SEQUENCES], angles[MOST_SEQUENCES], slots[MOST_SEQUENCES], table[SLOTS * CAPACITY];
  array cos, sin;
  tensor inputs[MOST_INPUTS];
  int input_count;
} append;

// One of q, k and v.
typedef struct {
  const char *name;
  const tokens *tokens;
  array from, norm, scale, wanted;
  tensor to;
} part;

static mk_tensor keep(append *a, tensor t, int rank) {
  a->inputs[a->input_count++] = t;
  return tensor_describe(&t, rank);
}

static mk_tensor indices(append *a, const int *values, int count) { return keep(a, tensor_indices(values, count), 1); }

static mk_tensor normal(append *a, array *values, mk_dtype dtype, int rank) {
  array_fill_normal(values, dtype, &a->r);
  return keep(a, tensor_input(values, dtype, rank > 1 && rng_one_in(&a->r, 2) ? SLICED : CONTIGUOUS), rank);
}

static mk_dtype any_float(rng *r) { return RNG_PICK(r, ((mk_dtype[]){MK_BF16, MK_F16, MK_F32})); }

static tokens draw_tokens(append *a, bool packed) {
  tokens t = {.packed = packed, .rows = rng_between(&a->r, 1, MOST_TOKENS), .starts = {rng_between(&a->r, 0, 1)}};
  for (int b = 0; b < a->batch; b++) {
    t.lengths[b] = packed ? rng_between(&a->r, 0, MOST_TOKENS) : t.rows;
    t.starts[b + 1] = t.starts[b] + t.lengths[b];
  }
  if (packed) t.rows = t.starts[a->batch] + rng_between(&a->r, 1, 2);
  return t;
}

static void draw_places(append *a) {
  static const int wild[] = {-1, INT_MIN, INT_MAX, SLOTS * CAPACITY};
  rng *r = &a->r;
  const bool remapped = rng_one_in(r, 2);
  const int columns = a->page_size ? CAPACITY / a->page_size : 0, slots = remapped ? SLOTS : a->batch;
  for (int i = 0; i < slots * columns; i++)
    a->table[i] = a->is_wild && rng_one_in(r, 4) ? RNG_PICK(r, wild) : slots * columns - 1 - i;
  for (int b = 0; b < a->batch; b++) {
    a->positions[b] = rng_one_in(r, 8) ? -1 : rng_between(r, 0, a->is_wild ? CAPACITY : CAPACITY - MOST_TOKENS);
    if (a->is_wild && rng_one_in(r, 6)) a->positions[b] = RNG_PICK(r, wild);
    a->slots[b] = !remapped ? b : a->is_wild && rng_one_in(r, 4) ? RNG_PICK(r, wild) : SLOTS - 1 - b;
    a->angles[b] = a->positions[b];
  }
  a->desc.positions = indices(a, a->positions, a->batch);
  if (remapped) a->desc.batch_idx = indices(a, a->slots, a->batch);
  if (columns) a->desc.page_table = mk_tensor2(indices(a, a->table, slots * columns).data, MK_I32, slots, columns);
}

static void draw_rotary(append *a, int dim) {
  rng *r = &a->r;
  const int pairs = 8 * (rng_one_in(r, 2) ? dim / 16 : rng_between(r, 1, dim / 16));
  const mk_dtype dtype = any_float(r);
  a->cos = array_new(1, 1, ANGLES, pairs), a->sin = array_like(&a->cos);
  a->desc.cos = normal(a, &a->cos, dtype, 2), a->desc.sin = normal(a, &a->sin, dtype, 2);
  a->desc.interleaved = rng_one_in(r, 2);
  a->desc.rotary_offset = rng_one_in(r, 2) ? dim - 2 * pairs : 0;
  if (rng_one_in(r, 2)) return;
  for (int b = 0; b < a->batch; b++) a->angles[b] = rng_between(r, 0, a->is_wild ? 2 * ANGLES : ANGLES - MOST_TOKENS);
  a->desc.rotary_positions = indices(a, a->angles, a->batch);
}

static part draw_part(append *a, const char *name, const tokens *t, int heads, int dim, mk_tensor *from,
                      mk_tensor *norm) {
  part p = {name, t, array_new(t->packed ? 1 : a->batch, t->rows, heads, dim)};
  *from = normal(a, &p.from, rng_one_in(&a->r, 2) ? MK_BF16 : MK_F16, t->packed ? 3 : 4);
  if (!norm || rng_one_in(&a->r, 2)) return p;
  p.norm = array_new(1, 1, 1, a->desc.rotary_offset && rng_one_in(&a->r, 2) ? a->desc.rotary_offset : dim);
  *norm = normal(a, &p.norm, any_float(&a->r), 1);
  a->desc.epsilon = 0.25f;
  return p;
}

static void draw_cache(append *a, part *p, mk_tensor *cache, mk_tensor *scale) {
  const int64_t heads = p->from.shape[2], dim = p->from.shape[3], slots = a->desc.batch_idx.data ? SLOTS : a->batch;
  const int rows = a->page_size ? a->page_size : CAPACITY;
  const mk_dtype dtype = RNG_PICK(&a->r, ((mk_dtype[]){MK_BF16, MK_F16, dim % 16 ? MK_BF16 : MK_E4M3}));
  p->wanted = array_new(slots * CAPACITY / rows, rows, heads, dim);
  p->to = tensor_output(&p->wanted, dtype, (layout)rng_between(&a->r, CONTIGUOUS, SLICED));
  *cache = tensor_describe(&p->to, 4);
  if (dtype != MK_E4M3 || rng_one_in(&a->r, 4)) return;
  p->scale = array_new(1, 1, a->batch, heads);
  for (int i = 0; i < a->batch * heads; i++) p->scale.values[i] = rng_between(&a->r, 1, 40) / 1024.0;
  *scale = keep(a, tensor_input(&p->scale, MK_F32, CONTIGUOUS), 2);
}

static void transform(const append *a, const part *p, double *x, int64_t angle) {
  double squares = 0;
  for (int i = 0; i < p->norm.shape[3]; i++) squares += x[i] * x[i] / (double)p->norm.shape[3];
  for (int i = 0; i < p->norm.shape[3]; i++) x[i] *= p->norm.values[i] / sqrt(squares + a->desc.epsilon);
  const int64_t pairs = *p->name == 'v' ? 0 : a->cos.shape[3];
  for (int64_t m = 0; m < pairs; m++) {
    const int64_t at = (angle < ANGLES ? angle : ANGLES - 1) * pairs + m;
    double *first = x + a->desc.rotary_offset + (a->desc.interleaved ? 2 * m : m);
    double *second = first + (a->desc.interleaved ? 1 : pairs), old = *first;
    *first = old * a->cos.values[at] - *second * a->sin.values[at];
    *second = old * a->sin.values[at] + *second * a->cos.values[at];
  }
}

// NULL if the token is dropped.
static double *cache_row(const append *a, const part *p, int b, int token, int head) {
  const int64_t row = (int64_t)a->positions[b] + token, slot = a->slots[b];
  if (row >= CAPACITY || slot < 0 || slot >= SLOTS) return NULL;
  if (!a->page_size) return array_row(&p->wanted, slot, row, head);
  const int page = a->table[(slot * CAPACITY + row) / a->page_size];
  return page >= 0 && page < p->wanted.shape[0] ? array_row(&p->wanted, page, row % a->page_size, head) : NULL;
}

static void expect_part(const append *a, part *p) {
  const tokens *t = p->tokens;
  const bool is_query = *p->name == 'q';
  for (int b = 0; b < a->batch; b++)
    for (int token = 0; token < t->lengths[b] && a->positions[b] >= 0; token++)
      for (int head = 0; head < p->from.shape[2]; head++) {
        const int row = token + (t->packed ? t->starts[b] : 0);
        double *x = is_query ? array_row(&p->wanted, b, row, head) : cache_row(a, p, b, token, head);
        if (!x) continue;
        memcpy(x, array_row(&p->from, b, row, head), p->from.shape[3] * sizeof *x);
        transform(a, p, x, (int64_t)a->angles[b] + (is_query && a->desc.one_query_position ? 0 : token));
        for (int i = 0; p->scale.values && i < p->from.shape[3]; i++)
          x[i] = fmax(-448, fmin(x[i] / array_row(&p->scale, 0, 0, b)[head], 448));
      }
  // One rounding. The absolute part is for subnormal e4m3, and for what f32 loses where a rotation cancels.
  array got = tensor_download(p->name, &p->to);
  expect_close(p->name, &got, &p->wanted, p->to.dtype == MK_E4M3 ? 2e-3 : 1e-5, 0.501 * dtype_epsilon(p->to.dtype));
  array *arrays[] = {&got, &p->from, &p->norm, &p->scale, &p->wanted};
  for (int i = 0; i < COUNT_OF(arrays); i++) array_free(arrays[i]);
  tensor_free(&p->to);
}

static void run_case(const test_kernel *kernel, int dim, bool is_wild) {
  append a = {rng_named(case_label()), mk_cache_append_desc_init(), .is_wild = is_wild};
  mk_cache_append_desc *d = &a.desc;
  rng *r = &a.r;
  a.batch = rng_between(r, 1, MOST_SEQUENCES), a.page_size = RNG_PICK(r, ((int[]){0, 0, 1, 3, 4}));
  draw_places(&a);
  if (dim >= 16 && !rng_one_in(r, 4)) draw_rotary(&a, dim);

  tokens keys = draw_tokens(&a, rng_one_in(r, 2)), queries = keys;
  if (keys.packed) d->cu_seqlens = indices(&a, keys.starts, a.batch + 1);
  if (rng_one_in(r, 3)) {
    for (int b = 0; b < a.batch; b++) keys.lengths[b] = rng_between(r, 0, keys.lengths[b]);
    d->seqlens = indices(&a, keys.lengths, a.batch);
  }
  part parts[3];
  int count = 1, kv_heads = rng_between(r, 1, 3);
  parts[0] = draw_part(&a, "k", &keys, kv_heads, dim, &d->k, &d->k_norm);
  draw_cache(&a, &parts[0], &d->k_cache, &d->k_scale);
  if (!rng_one_in(r, 4)) {
    parts[count] = draw_part(&a, "v", &keys, kv_heads, rng_one_in(r, 2) ? dim : 48, &d->v, NULL);
    draw_cache(&a, &parts[count++], &d->v_cache, &d->v_scale);
  }
  if (!rng_one_in(r, 4)) {
    if (rng_one_in(r, 2)) {
      queries = draw_tokens(&a, rng_one_in(r, 2));
      if (queries.packed) d->cu_seqlens_q = indices(&a, queries.starts, a.batch + 1);
    }
    part *q = &parts[count++];
    const int crowd = 12 * mk_device_of(kernel->context)->sm_count; // a call that fills the GPU shares heads otherwise
    const int heads = dim <= 256 && rng_one_in(r, 3) ? crowd : rng_between(r, 1, 5);
    *q = draw_part(&a, "q", &queries, heads, dim, &d->q, &d->q_norm);
    q->wanted = array_like(&q->from);
    array_fill(&q->wanted, 0);
    q->to = tensor_output(&q->from, d->q.dtype, SLICED);
    d->q_out = tensor_describe(&q->to, d->q.rank);
    d->one_query_position = d->cos.data && rng_one_in(r, 3);
    if (rng_one_in(r, 2)) tensor_upload(&q->to, &q->from), d->q = d->q_out;
  }

  if (!is_wild) EXPECT_OK(mk_cache_append_check(kernel->context, d, NULL));
  EXPECT_OK(mk_cache_append(kernel->context, d, NULL, 0, NULL));
  for (int i = 0; i < count; i++) expect_part(&a, &parts[i]);
  for (int i = 0; i < a.input_count; i++) tensor_free(&a.inputs[i]);
  array_free(&a.cos), array_free(&a.sin);
}

KERNEL_TEST(cache_append, sweep, "cache_append") {
  static const int dims[] = {128, 8, 64, 72, 80, 192, 256, 512, 576, 1024};
  if (kernel_trait(kernel->info, "quantized", 0)) return; // dispatch gives plain caches to the other kernel
  for (int i = 0; i < (tests_are_quick() ? 40 : 200); i++)
    if (case_begin("case %d", i)) run_case(kernel, dims[i % COUNT_OF(dims)], i % 3 == 2);
}

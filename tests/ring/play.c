// The example's ranks, played in turn on one device, against the fp64 reference of unsplit attention.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "../../examples/ring/rank.c" // NOLINT(bugprone-suspicious-include): a suite builds only its own folder
#include "attention/gradients.h"
#include "attention/inputs.h"
#include "support/gpu.h"

enum { MOST_RANKS = 8, MOST_TENSORS = 32 * MOST_RANKS };

typedef struct {
  int ranks;
  attention_case spec;
  attention_problem problem; // its sequences are padded, and the padding is NaN
  attention_sequence sequences[MAX_LENGTHS];
  int starts[MAX_LENGTHS + 1], tokens;
  array dout;
  ring_rank rank[MOST_RANKS];
  tensor out[MOST_RANKS], lse[MOST_RANKS], dq[MOST_RANKS], dkv[MOST_RANKS];
} play;

static tensor kept[MOST_TENSORS];
static int kept_count;

static tensor keep(tensor t) { return kept[kept_count++] = t; }
static void *allocate_poisoned(size_t bytes) { return keep(tensor_workspace(bytes)).data; }

// The row of the batch that a rank's row holds.
static int batch_row(const play *p, int rank, int row) {
  int b = 0;
  while (p->starts[b + 1] / p->ranks <= row) b++;
  int chunk = (p->starts[b + 1] - p->starts[b]) / (2 * p->ranks), u = row - p->starts[b] / p->ranks;
  return p->starts[b] + u + chunk * (u < chunk ? rank : 2 * p->ranks - 2 - rank);
}

static array padded_normal(const play *p, int heads, rng *r) {
  array a = array_new(1, p->tokens, heads, p->spec.head_dim);
  for (int b = 0; b < p->spec.batch; b++) {
    array rows = {{1, p->sequences[b].q_length, heads, a.shape[3]},
                  a.values + (int64_t)p->starts[b] * heads * a.shape[3]};
    array_fill_normal(&rows, p->spec.q_dtype, r);
  }
  return a;
}

static void draw_problem(play *p) {
  const attention_case *c = &p->spec;
  rng r = rng_named(case_label());
  for (int b = 0; b < c->batch; b++) {
    int length = c->q.lengths[b], multiple = 2 * p->ranks;
    p->sequences[b] = (attention_sequence){0, p->starts[b], length, 0, p->starts[b], length};
    p->tokens = p->starts[b + 1] = p->starts[b] + (length + multiple - 1) / multiple * multiple;
  }
  p->problem = (attention_problem){.sequences = p->sequences,
                                   .sequence_count = c->batch,
                                   .dtype = c->q_dtype,
                                   .scale = 1 / sqrt(c->head_dim),
                                   .window_left = -1,
                                   .window_right = c->causal ? 0 : -1};
  p->problem.q = padded_normal(p, c->heads, &r);
  p->problem.k = padded_normal(p, c->kv_heads, &r);
  p->problem.v = padded_normal(p, c->kv_heads, &r);
  p->dout = padded_normal(p, c->heads, &r);
  if (!c->sinks) return;
  p->problem.sinks = array_new(1, 1, 1, c->heads);
  array_fill_normal(&p->problem.sinks, MK_F32, &r);
}

// A rank's rows of one array, or of two stacked.
static tensor shard(const play *p, int rank, const array *first, const array *second) {
  array own = array_new(second ? 2 : 1, p->tokens / p->ranks, first->shape[2], first->shape[3]);
  for (int x = 0; x < own.shape[0]; x++)
    for (int row = 0; row < own.shape[1]; row++)
      memcpy(array_row(&own, x, row, 0), array_row(x ? second : first, 0, batch_row(p, rank, row), 0),
             own.shape[2] * own.shape[3] * sizeof(double));
  tensor t = keep(tensor_input(&own, p->spec.q_dtype, CONTIGUOUS));
  array_free(&own);
  return t;
}

static tensor output(int n0, int n1, int n2, int n3, mk_dtype dtype) {
  return keep(tensor_output(&(array){.shape = {n0, n1, n2, n3}}, dtype, CONTIGUOUS));
}

static mk_tensor make_spans(const play *p) {
  tensor starts = keep(tensor_indices(p->starts, p->spec.batch + 1));
  tensor lengths = keep(tensor_indices(p->spec.q.lengths, p->spec.batch));
  tensor spans = output(p->ranks, 3, 2, p->spec.batch + 1, MK_I32);
  mk_thd_desc d = {sizeof d,
                   MK_THD_RING_SPANS,
                   tensor_describe(&spans, 4),
                   .cu_seqlens = tensor_describe(&starts, 1),
                   .seqlens = tensor_describe(&lengths, 1),
                   .ranks = p->ranks};
  case_assert(mk_thd(test_context(), &d, NULL, 0, NULL) == MK_OK, "%s", mk_last_error());
  return d.out;
}

static void make_rank(play *p, int rank, mk_tensor spans) {
  const attention_case *c = &p->spec;
  int rows = p->tokens / p->ranks;
  tensor q = shard(p, rank, &p->problem.q, NULL), dout = shard(p, rank, &p->dout, NULL);
  tensor kv = shard(p, rank, &p->problem.k, &p->problem.v),
         sinks = keep(tensor_input(&p->problem.sinks, MK_F32, CONTIGUOUS));
  p->out[rank] = output(1, rows, c->heads, c->head_dim, c->q_dtype);
  p->dq[rank] = output(1, rows, c->heads, c->head_dim, c->q_dtype);
  p->dkv[rank] = output(2, rows, c->kv_heads, c->head_dim, c->q_dtype);
  p->lse[rank] = output(1, 1, c->heads, rows, MK_F32);
  p->rank[rank] = (ring_rank){.context = test_context(),
                              .ring = {sizeof(mk_ring_desc), p->ranks, rank, c->causal, .spans = spans},
                              .q = tensor_describe(&q, 3),
                              .out = tensor_describe(&p->out[rank], 3),
                              .dout = tensor_describe(&dout, 3),
                              .dq = tensor_describe(&p->dq[rank], 3),
                              .kv = tensor_describe(&kv, 4),
                              .dkv = tensor_describe(&p->dkv[rank], 4),
                              .lse = tensor_describe(&p->lse[rank], 2),
                              .sinks = tensor_describe(&sinks, 1)};
  case_assert(ring_prepare(&p->rank[rank], allocate_poisoned) == MK_OK, "%s", mk_last_error());
}

// Each receive is matched with the same entry in its sender's list.
static void exchange(const play *p, ring_pass pass, int index) {
  ring_transfer transfers[MOST_RANKS][2];
  int count = 0;
  for (int rank = 0; rank < p->ranks; rank++)
    EXPECT_OK(ring_transfers(&p->rank[rank], pass, index, transfers[rank], &count));
  gpu_finish();
  for (int rank = 0; rank < p->ranks; rank++)
    for (int i = 0; i < count; i++) {
      const ring_transfer *ours = &transfers[rank][i], *theirs = &transfers[ours->from][i];
      void *staging = malloc(ours->bytes);
      case_expect(theirs->to == rank, "rank %d waits for rank %d in vain", rank, ours->from);
      gpu_download(staging, theirs->send, theirs->bytes);
      gpu_upload(ours->receive, staging, ours->bytes);
      free(staging);
    }
}

// Transfers overlap with attention, so they may land before or after it. The steps alternate.
static void run_pass(const play *p, ring_pass pass) {
  for (int index = 0; index < p->ranks; index++) {
    bool lands_early = (index + p->spec.causal) % 2;
    if (lands_early) exchange(p, pass, index);
    for (int rank = 0; rank < p->ranks; rank++) EXPECT_OK(ring_attend(&p->rank[rank], pass, index, NULL));
    if (!lands_early) exchange(p, pass, index);
    for (int rank = 0; rank < p->ranks; rank++) EXPECT_OK(ring_combine(&p->rank[rank], pass, index, NULL));
  }
}

// The ranks' results in the batch's order. Padding must hold `padding`, and becomes NaN as in the reference.
static array gather(const play *p, const char *name, const tensor *shards, int x, double padding) {
  bool is_lse = shards == p->lse;
  int heads = (int)shards->shape[2], dim = is_lse ? 1 : (int)shards->shape[3], wrong = 0;
  array whole = is_lse ? array_new(1, 1, heads, p->tokens) : array_new(1, p->tokens, heads, dim);
  for (int rank = 0; rank < p->ranks; rank++) {
    array own = tensor_download(name, &shards[rank]);
    for (int row = 0; row < p->tokens / p->ranks; row++)
      for (int i = 0, token = batch_row(p, rank, row); i < heads * dim; i++) {
        double value = is_lse ? array_row(&own, 0, 0, i)[row] : array_row(&own, x, row, 0)[i];
        if (isnan(*array_row(&p->dout, 0, token, 0)))
          wrong += value != padding;
        else
          whole.values[is_lse ? i * p->tokens + token : token * heads * dim + i] = value;
      }
    array_free(&own);
  }
  case_expect(wrong == 0, "%d elements of %s's padding are not %g", wrong, name, padding);
  return whole;
}

static void expect_gradient(const play *p, const char *name, const tensor *shards, int x, const expected *wanted) {
  array got = gather(p, name, shards, x, 0);
  expect_within_bound(name, &got, wanted, dtype_epsilon(p->spec.q_dtype));
  array_free(&got);
}

// As in any backward call, the gradients take the forward pass's out and LSE as given.
static void verify(const play *p) {
  gpu_finish();
  attention_given given = {gather(p, "out", p->out, 0, 0), gather(p, "lse", p->lse, 0, -INFINITY), p->dout};
  attention_result forward = attention_reference(&p->problem);
  attention_gradients gradients = attention_gradients_reference(&p->problem, &given);
  expect_attention(&p->problem, &forward, &given.out, &given.lse);
  expect_gradient(p, "dq", p->dq, 0, &gradients.dq);
  expect_gradient(p, "dk", p->dkv, 0, &gradients.dk);
  expect_gradient(p, "dv", p->dkv, 1, &gradients.dv);
  attention_gradients_free(&gradients);
  attention_result_free(&forward);
  array_free(&given.out);
  array_free(&given.lse);
}

static void check_ring(int ranks, attention_case c) {
  play p = {.ranks = ranks, .spec = c};
  if (!case_begin("%d ranks, %s, %s%s", ranks, c.name, mk_dtype_name(c.q_dtype), c.causal ? ", causal" : "")) return;
  draw_problem(&p);
  mk_tensor spans = make_spans(&p);
  for (int rank = 0; rank < ranks; rank++) make_rank(&p, rank, spans);
  run_pass(&p, RING_FORWARD);
  run_pass(&p, RING_BACKWARD);
  verify(&p);
  while (kept_count) {
    tensor_check_guards("a rank's buffer", &kept[--kept_count]);
    tensor_free(&kept[kept_count]);
  }
  array *arrays[] = {&p.problem.q, &p.problem.k, &p.problem.v, &p.problem.sinks, &p.dout};
  for (int i = 0; i < COUNT_OF(arrays); i++) array_free(arrays[i]);
}

static attention_case grouped(const char *name, int batch, attention_side lengths, bool causal) {
  return (attention_case){name,         batch,           .heads = 4, .kv_heads = 2, .head_dim = 64, .q_dtype = MK_BF16,
                          .q = lengths, .causal = causal};
}

Test(ring, matches_unsplit_attention) {
  static const int ranks[] = {2, 3, 4, 8, 1};
  test_context();
  for (int i = 0; i < (tests_are_quick() ? 4 : 2 * COUNT_OF(ranks)); i++) {
    int longest = gpu_is_emulated() || tests_are_quick() ? 299 : 1531;
    attention_case c =
        grouped("empty and padded sequences", 5, (attention_side){.lengths = {1, 0, longest, 48, 0}}, i % 2 == 0);
    if (gpu_is_emulated() && ranks[i / 2] > 3) c.heads = 2, c.kv_heads = 1;
    check_ring(ranks[i / 2], c);
  }
}

Test(ring, edge_cases) {
  test_context();
  for (int causal = 0; causal < 2; causal++) {
    check_ring(2, grouped("a chunk that is all padding", 6, (attention_side){.lengths = {9, 8, 8, 12, 8, 12}}, causal));
    attention_case c = grouped("sinks", 3, (attention_side){.lengths = {70, 2, 31}}, causal);
    c.q_dtype = MK_F16;
    c.sinks = true;
    check_ring(3, c);
  }
}

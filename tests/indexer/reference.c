// The scores in fp64, and the lists by sorting.
#include <math.h>
#include <stdlib.h>

#include "call.h"
#include "support/expected.h"
#include "support/gpu.h"

typedef struct {
  double exact, magnitude;
} score;

static score score_of(const indexer_call *call, int query, int key) {
  const indexer_case *c = &call->spec;
  const key_range range = range_of(call, query);
  if (key < range.start || key >= range.end) return (score){-INFINITY, 0};
  const int64_t row = row_of(call, query / c->queries, key);
  const double scale = c->no_scales ? 1 : call->inputs[K_SCALE].values[row];
  score sum = {0, 0};
  for (int64_t head = (int64_t)query * c->heads; head < (query + 1L) * c->heads; head++) {
    double dot = 0, sizes = 0;
    for (int i = 0; i < c->columns; i++) {
      const double term = call->inputs[Q].values[head * c->columns + i] * call->inputs[K].values[row * c->columns + i];
      dot += term;
      sizes += fabs(term);
    }
    sum.exact += call->inputs[WEIGHTS].values[head] * fmax(dot, 0);
    sum.magnitude += fabs(call->inputs[WEIGHTS].values[head]) * sizes;
  }
  return (score){scale * sum.exact, fabs(scale) * sum.magnitude};
}

// Hopper's tensor cores sum e4m3 products in about 13 bits.
static void verify_scores(const indexer_call *call, const array *scores) {
  const bool has_short_sums = call->spec.dtype == MK_E4M3 && call->kernel->info->family == MK_FAMILY_WGMMA;
  const double epsilon = call->spec.integers ? 0 : has_short_sums ? 0x1p-12 : 0x1p-20;
  for (int64_t i = 0; i < array_count(scores); i++) {
    const int query = (int)(i / scores->shape[3]), key = (int)(i % scores->shape[3]);
    const score wanted = score_of(call, query, key);
    const double got = scores->values[i];
    if (got == wanted.exact || (isnan(got) && isnan(wanted.exact))) continue;
    if (isfinite(wanted.exact) && fabs(got - wanted.exact) <= epsilon * wanted.magnitude) continue;
    case_fail("the score of query %d and key %d is %g, not %g", query, key, got, wanted.exact);
    return;
  }
}

typedef struct {
  double score;
  int key;
} candidate;

static int by_key(const void *a, const void *b) { return ((const candidate *)a)->key - ((const candidate *)b)->key; }

static int best_first(const void *a, const void *b) {
  const double x = ((const candidate *)a)->score, y = ((const candidate *)b)->score;
  if (!isnan(x) != !isnan(y)) return isnan(x) ? 1 : -1;
  return x > y ? -1 : x < y ? 1 : by_key(a, b);
}

static void sort_list(const indexer_call *call, int query, const double *scores, double *list) {
  const indexer_case *c = &call->spec;
  const key_range range = range_of(call, query);
  candidate *all = calloc((size_t)c->keys + 1, sizeof *all);
  int count = 0;
  for (int key = range.start; key < range.end; key++) all[count++] = (candidate){scores[key], key};
  qsort(all, (size_t)count, sizeof *all, best_first);
  count = count < c->top ? count : c->top;
  qsort(all, (size_t)count, sizeof *all, by_key);
  for (int i = 0; i < c->top; i++)
    list[i] = i >= count ? -1 : c->physical ? row_of(call, query / c->queries, all[i].key) : all[i].key;
  free(all);
}

void indexer_verify(const indexer_call *call) {
  gpu_finish();
  tensor_check_guards("the workspace", &call->device.workspace);
  array scores = tensor_download("scores", &call->device.scores);
  verify_scores(call, &scores);
  if (call->device.indices.data) {
    array lists = tensor_download("indices", &call->device.indices), wanted = array_like(&lists);
    for (int query = 0; query < call->spec.sequences * call->spec.queries; query++)
      sort_list(call, query, scores.values + query * scores.shape[3], wanted.values + query * wanted.shape[3]);
    expect_equal("indices", &lists, &wanted);
    array_free(&lists);
    array_free(&wanted);
  }
  array_free(&scores);
}

#include "call.h"

#include <math.h>

#include "support/gpu.h"

indexer_case indexer_case_for(const test_kernel *kernel, const char *name, int queries, int keys, int top) {
  return (indexer_case){.name = name,
                        .sequences = 1,
                        .queries = queries,
                        .keys = keys,
                        .top = top,
                        .heads = kernel_trait(kernel->info, "heads", 0),
                        .columns = 128,
                        .dtype = kernel_dtype(kernel->info, "dtype", MK_NONE)};
}

static int bound_of(const indexer_call *call, int input, int query, int otherwise) {
  const double *values = call->inputs[input].values;
  return values ? (int)fmin(fmax(values[query], 0), call->spec.keys) : otherwise;
}

key_range range_of(const indexer_call *call, int query) {
  return (key_range){bound_of(call, START, query, 0), bound_of(call, END, query, call->spec.keys)};
}

int row_of(const indexer_call *call, int sequence, int key) {
  const indexer_case *c = &call->spec;
  if (c->keeping != PAGED) return sequence * c->keys + key;
  return (int)array_row(&call->inputs[PAGE_TABLE], 0, 0, sequence)[key / c->page_size] * c->page_size +
         key % c->page_size;
}

static void fill(array *a, mk_dtype dtype, bool integers, rng *r) {
  array_fill_normal(a, dtype, r);
  for (int64_t i = 0; integers && i < array_count(a); i++) a->values[i] = rng_between(r, -1, 1);
}

static void draw_ranges(indexer_call *call, rng *r) {
  const indexer_case *c = &call->spec;
  call->inputs[START] = array_new(1, 1, c->sequences, c->queries);
  call->inputs[END] = array_like(&call->inputs[START]);
  for (int query = 0; query < c->sequences * c->queries; query++) {
    call->inputs[START].values[query] = rng_between(r, -3, c->keys / 2);
    call->inputs[END].values[query] =
        rng_one_in(r, 8) ? rng_between(r, -3, 3) : rng_between(r, c->keys / 3, c->keys + 3);
  }
}

static void shuffle_pages(indexer_call *call, rng *r) {
  array *table = &call->inputs[PAGE_TABLE];
  *table = array_new(1, 1, call->spec.sequences, call->spec.keys / call->spec.page_size);
  for (int i = 0; i < array_count(table); i++) {
    const int other = rng_between(r, 0, i);
    table->values[i] = table->values[other];
    table->values[other] = i;
  }
}

bool indexer_begin(indexer_call *call, const test_kernel *kernel, const indexer_case *c) {
  if (!case_begin("%s: keeping=%d B=%d S=%d N=%d top=%d H=%d D=%d P=%d spare=%d slab=%d ranges=%d integers=%d "
                  "no_scales=%d physical=%d %s",
                  c->name, c->keeping, c->sequences, c->queries, c->keys, c->top, c->heads, c->columns, c->page_size,
                  c->spare_scores, c->slab_queries, c->has_ranges, c->integers, c->no_scales, c->physical,
                  layout_name(c->layout)))
    return false;
  rng r = rng_named(case_label());
  const int page_size = c->keeping == PAGED ? c->page_size : c->keys;
  const int pages = c->sequences * (c->keeping == PAGED ? c->keys / page_size : 1);
  *call = (indexer_call){.kernel = kernel, .spec = *c};
  call->inputs[Q] = array_new(c->sequences, c->queries, c->heads, c->columns);
  call->inputs[WEIGHTS] = array_new(1, c->sequences, c->queries, c->heads);
  call->inputs[K] = array_new(1, pages, page_size, c->columns);
  if (!c->no_scales) call->inputs[K_SCALE] = array_new(1, 1, pages, page_size);
  for (int i = Q; i <= K_SCALE; i++)
    if (call->inputs[i].values) fill(&call->inputs[i], i == Q || i == K ? c->dtype : MK_F32, c->integers, &r);
  if (c->has_ranges) draw_ranges(call, &r);
  if (c->keeping == PAGED) shuffle_pages(call, &r);
  return true;
}

void indexer_upload(indexer_call *call) {
  const indexer_case *c = &call->spec;
  const int axes = c->keeping == SHARED_KEYS ? 1 : 2;
  mk_indexer_desc *d = &call->desc;
  *d = mk_indexer_desc_init();
  mk_tensor *fields[INPUTS] = {&d->q, &d->weights, &d->k, &d->k_scale, &d->page_table, &d->start, &d->end};
  const int ranks[INPUTS] = {axes + 2, axes + 1, axes + 1, axes, 2, axes, axes};
  for (int i = 0; i < INPUTS; i++) {
    const mk_dtype dtype = i == Q || i == K ? c->dtype : i < PAGE_TABLE ? MK_F32 : MK_I32;
    call->device.inputs[i] = tensor_input(&call->inputs[i], dtype, c->layout);
    *fields[i] = tensor_describe(&call->device.inputs[i], ranks[i]);
  }
  const array scores = {{1, c->sequences, c->queries, c->keys + c->spare_scores}, NULL};
  const array lists = {{1, c->sequences, c->queries, c->top}, NULL};
  call->device.scores = tensor_output(&scores, MK_F32, c->layout);
  d->scores = tensor_describe(&call->device.scores, axes + 1);
  if (c->spare_scores >= 0) {
    call->device.indices = tensor_output(&lists, MK_I32, c->layout);
    d->indices = tensor_describe(&call->device.indices, axes + 1);
    d->slab_bytes = 4L * c->slab_queries * c->keys;
    d->physical = c->physical;
  }
  d->kernel = call->kernel->info->name;

  mk_plan plan = mk_plan_init();
  EXPECT_OK(mk_indexer_plan(mk_device_of(call->kernel->context), d, &plan));
  call->workspace_bytes = plan.workspace_bytes;
  call->device.workspace = tensor_workspace(plan.workspace_bytes);
  if (call->device.indices.data) { // its poison would be -1, which a list may hold
    array wrong = array_like(&lists);
    array_fill(&wrong, -2);
    tensor_upload(&call->device.indices, &wrong);
    array_free(&wrong);
  }
  gpu_finish();
}

mk_status indexer_launch(const void *call, mk_context *context, mk_stream stream) {
  const indexer_call *c = call;
  return mk_indexer(context, &c->desc, c->device.workspace.data, c->workspace_bytes, stream);
}

void indexer_end(indexer_call *call) {
  for (int i = 0; i < INPUTS; i++) {
    array_free(&call->inputs[i]);
    tensor_free(&call->device.inputs[i]);
  }
  tensor_free(&call->device.scores);
  tensor_free(&call->device.indices);
  tensor_free(&call->device.workspace);
}

void indexer_finish(indexer_call *call) {
  indexer_upload(call);
  if (EXPECT_OK(indexer_launch(call, call->kernel->context, NULL))) indexer_verify(call);
  indexer_end(call);
}

void indexer_check(const test_kernel *kernel, const indexer_case *c) {
  indexer_call call;
  if (indexer_begin(&call, kernel, c)) indexer_finish(&call);
}

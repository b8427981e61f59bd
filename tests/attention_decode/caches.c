// Paged and e4m3 caches.
#include <math.h>

#include "decode.h"

static void page_edges(const test_kernel *kernel) {
  static const int page_length_spare[][3] = {{4, 13, 0}, {16, 17, 0}, {16, 17, 400}, {1, 70, 0}};
  for (int i = 0; i < COUNT_OF(page_length_spare); i++) {
    attention_case c =
        decode_case(kernel, "NaN after the last key, -1 after the last page", 2, page_length_spare[i][1]);
    c.page_size = page_length_spare[i][0];
    c.k.spare = page_length_spare[i][2];
    forward_check(kernel, &c);
  }
}

// K and V take turns in one pool, and the only page in use starts 2^31 elements into it.
static void far_page(const test_kernel *kernel) {
  enum { PAGE = 65536, PAGE_SIZE = 16, KV_HEADS = 8, DIM = 128, HALF = PAGE_SIZE * KV_HEADS * DIM };
  attention_case c = decode_case(kernel, "page 65,536", 1, PAGE_SIZE);
  c.heads = c.kv_heads = KV_HEADS;
  c.page_size = PAGE_SIZE;
  forward f;
  if (c.head_dim != DIM || !kernel->thorough || !forward_begin(&f, kernel, &c)) return;
  array_fill(&f.problem.q, 0);
  array_fill(&f.problem.v, 0.75);
  forward_upload(&f);
  const size_t element = mk_dtype_bytes(c.kv_dtype), page_bytes = element * 2 * HALF;
  const int page = PAGE;
  char *pool = gpu_alloc((PAGE + 1) * page_bytes);
  static char contents[2 * HALF * 2];
  for (int i = 0; i < 2 * HALF; i++)
    dtype_store(c.kv_dtype, contents + i * element, i < HALF ? f.problem.k.values[i] : f.problem.v.values[i - HALF]);
  gpu_upload(pool + PAGE * page_bytes, contents, page_bytes);
  gpu_upload(f.buffers.page_table.data, &page, sizeof page);
  mk_attention_desc *d = &f.buffers.desc;
  d->k = d->v = mk_tensor4(pool, c.kv_dtype, PAGE + 1, PAGE_SIZE, KV_HEADS, DIM);
  d->k.stride[0] = d->v.stride[0] = (int64_t)2 * HALF;
  d->v.data = pool + page_bytes / 2;
  if (EXPECT_OK(forward_launch(&f, kernel->context, NULL))) forward_verify(&f);
  expect_rows(&f, 0, 1, 0.75, log(PAGE_SIZE));
  gpu_free(pool);
  forward_end(&f);
}

// Each replay has other lengths, and the two sequences swap their rows of the page table.
static void pages_change_under_a_graph(const test_kernel *kernel) {
  const int capacity = kernel->emulated ? 400 : 5000, lengths[][2] = {{16, 16}, {capacity, 3}, {0, 0}, {129, capacity}};
  attention_case c = decode_case(kernel, "graph replay", 1, capacity);
  c.batch = 2;
  c.k.lengths[1] = capacity;
  c.page_size = 16;
  forward f;
  if (!forward_begin(&f, kernel, &c)) return;
  forward_upload(&f);
  attention_sequence *sequences = (attention_sequence *)f.problem.sequences;
  array table = tensor_download("page_table", &f.buffers.page_table);
  void *stream = gpu_stream_create();
  gpu_capture_begin(stream);
  EXPECT_OK(forward_launch(&f, kernel->context, stream));
  void *graph = gpu_capture_end(stream);
  for (int i = 0; i < COUNT_OF(lengths); i++) {
    for (int64_t column = 0; column < table.shape[3]; column++) {
      double *first = array_row(&table, 0, 0, 0) + column, *second = first + table.shape[3], page = *first;
      *first = *second;
      *second = page;
    }
    for (int b = 0; b < 2; b++) {
      sequences[b].k_batch = !sequences[b].k_batch;
      sequences[b].k_length = lengths[i][b];
    }
    tensor_upload(&f.buffers.page_table, &table);
    gpu_upload(f.buffers.seqlens_k.data, lengths[i], sizeof lengths[i]);
    tensor_poison(&f.buffers.out);
    gpu_finish();
    gpu_graph_launch(graph, stream);
    forward_verify(&f);
  }
  gpu_graph_destroy(graph);
  gpu_stream_destroy(stream);
  array_free(&table);
  forward_end(&f);
}

static void scales_count_once(const test_kernel *kernel) {
  for (int page_size = 0; page_size <= 16; page_size += 16) {
    attention_case c = decode_case(kernel, "descales", 1, 300);
    c.descales = PER_TENSOR;
    c.page_size = page_size;
    forward f;
    if (!forward_begin(&f, kernel, &c)) continue;
    array_fill(&f.problem.k_scale, 0.25);
    array_fill(&f.problem.v_scale, 0.5);
    forward_run(&f);
    forward_end(&f);
  }
}

// With one key, out is V: so every finite e4m3 value, subnormals too, must come through exactly.
static void every_e4m3_value(const test_kernel *kernel) {
  attention_case c = decode_case(kernel, "every e4m3 value", 1, 1);
  c.kv_heads = c.heads;
  forward f;
  if (!forward_begin(&f, kernel, &c)) return;
  array_fill(&f.problem.q, 0);
  for (int64_t i = 0; i < array_count(&f.problem.v); i++) {
    uint8_t byte = i % 128 == 127 ? 0 : (uint8_t)i;
    f.problem.v.values[i] = dtype_load(MK_E4M3, &byte);
  }
  forward_run(&f);
  array out = tensor_download("out", &f.buffers.out);
  expect_close("out", &out, &f.problem.v, 0, 0);
  array_free(&out);
  forward_end(&f);
}

// On a GPU, decode starts and looks at its indices while the kernel before it runs. Here that is a slow merge, which
// copies them over garbage: a state of weight 1 keeps its bits.
static void indices_come_from_the_previous_kernel(const test_kernel *kernel) {
  enum { STATES = 2000, ROW = 64, PAGES = 20, TABLE_AT = 4 };
  static const unsigned char garbage[] = {0x7f, 0x80, 0xff, 0x01};
  attention_case c = decode_case(kernel, "indices from the previous kernel", 1, 16 * PAGES);
  c.page_size = 16;
  forward f;
  if (!forward_begin(&f, kernel, &c)) return;
  forward_upload(&f);
  int32_t indices[ROW] = {16 * PAGES};
  float lses[STATES] = {0};
  for (int i = 1; i < STATES; i++) lses[i] = -INFINITY;
  gpu_download(indices + TABLE_AT, f.buffers.page_table.data, PAGES * sizeof *indices);
  int32_t *source = gpu_alloc(sizeof indices), *copy = gpu_alloc(sizeof indices);
  float *weights = gpu_alloc(sizeof lses);
  gpu_upload(source, indices, sizeof indices);
  gpu_upload(weights, lses, sizeof lses);
  const mk_tensor outs = mk_tensor4_strided(source, MK_F32, STATES, 1, 1, ROW, 0, ROW, ROW, 1);
  const mk_tensor states = mk_tensor3(weights, MK_F32, STATES, 1, 1);
  mk_attention_merge_desc merge = mk_attention_merge_desc_init();
  merge.count = 1, merge.stacked = true, merge.outs = &outs, merge.lses = &states;
  merge.out = mk_tensor3(copy, MK_F32, 1, 1, ROW);
  f.buffers.desc.seqlens_k = mk_tensor1(copy, MK_I32, 1);
  f.buffers.desc.page_table = mk_tensor2(copy + TABLE_AT, MK_I32, 1, PAGES);
  for (int i = 0; i < (kernel->emulated ? 1 : COUNT_OF(garbage)); i++) {
    gpu_fill(copy, garbage[i], sizeof indices);
    tensor_poison(&f.buffers.out);
    EXPECT_OK(mk_attention_merge(kernel->context, &merge, NULL, 0, NULL));
    if (EXPECT_OK(forward_launch(&f, kernel->context, NULL))) forward_verify(&f);
  }
  gpu_free(source), gpu_free(copy), gpu_free(weights);
  forward_end(&f);
}

DECODE_TEST(caches) {
  page_edges(kernel);
  far_page(kernel);
  pages_change_under_a_graph(kernel);
  indices_come_from_the_previous_kernel(kernel);
  if (kernel_dtype(kernel->info, "kv_dtype", MK_NONE) != MK_E4M3) return;
  scales_count_once(kernel);
  every_e4m3_value(kernel);
}

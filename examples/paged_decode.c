/* Token-by-token decoding from a paged cache. One CUDA graph is captured once and replayed as the sequences grow.
 *
 *   moonkiln generate --op attention_decode --head-dim 128 --dtype bf16 --arch portable --embed -o bundle
 *   cc -Ibundle paged_decode.c -ldl -lm && ./a.out
 */
#define MOONKILN_IMPLEMENTATION
#include "moonkiln.h"

#include "device_memory.h"

#include <math.h>

enum { BATCH = 3, HEADS = 8, KV_HEADS = 2, DIM = 128, PAGE_SIZE = 16, PAGES = 40, TABLE_WIDTH = 24, STEPS = 4 };

static uint16_t q[BATCH][HEADS][DIM], out[BATCH][HEADS][DIM];
static uint16_t k[PAGES][PAGE_SIZE][KV_HEADS][DIM], v[PAGES][PAGE_SIZE][KV_HEADS][DIM];
static int32_t page_table[BATCH][TABLE_WIDTH], lengths[BATCH];

/* An engine would also write the new token's key and value. Here the pages hold random numbers already. */
static void append_token(int sequence) {
  static int32_t pages_in_use;
  if (lengths[sequence] % PAGE_SIZE == 0) page_table[sequence][lengths[sequence] / PAGE_SIZE] = pages_in_use++;
  lengths[sequence]++;
}

/* How many of one row's elements are further from the exact answer than rounding to bf16 explains. */
static int wrong_in_row(int sequence, int head) {
  const int kv_head = head / (HEADS / KV_HEADS);
  double weighted[DIM] = {0}, total = 0;
  int wrong = 0;
  for (int key = 0; key < lengths[sequence]; key++) {
    const int page = page_table[sequence][key / PAGE_SIZE], row = key % PAGE_SIZE;
    double dot = 0;
    for (int d = 0; d < DIM; d++) dot += bf16_to_float(q[sequence][head][d]) * bf16_to_float(k[page][row][kv_head][d]);
    const double weight = exp(dot / sqrt((double)DIM));
    for (int d = 0; d < DIM; d++) weighted[d] += weight * bf16_to_float(v[page][row][kv_head][d]);
    total += weight;
  }
  for (int d = 0; d < DIM; d++) wrong += !(fabs(bf16_to_float(out[sequence][head][d]) - weighted[d] / total) < 0.016);
  return wrong;
}

static void *captured(mk_context *context, const mk_attention_decode_desc *desc, void *workspace, size_t bytes) {
  void *stream = NULL, *graph = NULL, *executable = NULL;
  DRIVER_CALL(cuStreamCreate, (void **, unsigned), &stream, 0);
  DRIVER_CALL(cuStreamBeginCapture_v2, (void *, int), stream, 0);
  must(mk_attention_decode(context, desc, workspace, bytes, stream));
  DRIVER_CALL(cuStreamEndCapture, (void *, void **), stream, &graph);
  DRIVER_CALL(cuGraphInstantiateWithFlags, (void **, void *, unsigned long long), &executable, graph, 0);
  DRIVER_CALL(cuGraphDestroy, (void *), graph);
  DRIVER_CALL(cuStreamDestroy_v2, (void *), stream);
  return executable;
}

int main(void) {
  static const int prompts[BATCH] = {300, 0, 46};
  mk_context *context = NULL;
  must(mk_create(&context, 0));
  device_open();
  bf16_fill_random((uint16_t *)k, sizeof k / sizeof(uint16_t), 1);
  bf16_fill_random((uint16_t *)v, sizeof v / sizeof(uint16_t), 2);
  for (int sequence = 0; sequence < BATCH; sequence++)
    while (lengths[sequence] < prompts[sequence]) append_token(sequence);

  mk_attention_desc a = mk_attention_desc_init();
  a.q = mk_tensor4(device_new(NULL, sizeof q), MK_BF16, BATCH, 1, HEADS, DIM);
  a.out = mk_tensor4(device_new(NULL, sizeof out), MK_BF16, BATCH, 1, HEADS, DIM);
  a.k = mk_tensor4(device_new(k, sizeof k), MK_BF16, PAGES, PAGE_SIZE, KV_HEADS, DIM);
  a.v = mk_tensor4(device_new(v, sizeof v), MK_BF16, PAGES, PAGE_SIZE, KV_HEADS, DIM);
  a.page_table = mk_tensor2(device_new(NULL, sizeof page_table), MK_I32, BATCH, TABLE_WIDTH);
  a.seqlens_k = mk_tensor1(device_new(NULL, sizeof lengths), MK_I32, BATCH);
  mk_attention_decode_desc desc = mk_attention_decode_desc_init();
  desc.attention = &a;

  mk_plan plan = mk_plan_init();
  must(mk_attention_decode_plan(mk_device_of(context), &desc, &plan));
  printf("plan: %s, with %zu bytes of workspace\n", plan.kernel, plan.workspace_bytes);
  void *workspace = device_new(NULL, plan.workspace_bytes);
  void *graph = captured(context, &desc, workspace, plan.workspace_bytes);

  int wrong = 0;
  for (int step = 0; step < STEPS; step++) {
    for (int sequence = 0; sequence < BATCH; sequence++) append_token(sequence);
    bf16_fill_random((uint16_t *)q, sizeof q / sizeof(uint16_t), 3 + (uint32_t)step);
    device_write(a.q.data, q, sizeof q);
    device_write(a.page_table.data, page_table, sizeof page_table);
    device_write(a.seqlens_k.data, lengths, sizeof lengths);
    DRIVER_CALL(cuGraphLaunch, (void *, void *), graph, NULL);
    device_read(out, a.out.data, sizeof out);
    for (int row = 0; row < BATCH * HEADS; row++) wrong += wrong_in_row(row / HEADS, row % HEADS);
  }
  printf("checked %d values: %d wrong\n", STEPS * BATCH * HEADS * DIM, wrong);

  void *buffers[] = {a.q.data, a.out.data, a.k.data, a.v.data, a.page_table.data, a.seqlens_k.data, workspace};
  for (size_t i = 0; i < sizeof buffers / sizeof *buffers; i++) device_free(buffers[i]);
  DRIVER_CALL(cuGraphExecDestroy, (void *), graph);
  mk_destroy(context);
  return wrong ? EXIT_FAILURE : EXIT_SUCCESS;
}

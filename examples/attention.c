/* Causal attention with grouped heads, checked against a plain loop.
 *
 *   moonkiln generate --op attention_forward --head-dim 128 --dtype bf16 --arch portable,sm_90a --embed -o bundle
 *   cc -Ibundle attention.c -ldl -lm && ./a.out
 */
#ifndef IMPLEMENTED_ELSEWHERE /* as by the library that a bundle's CMake and Ninja fragments build */
#define MOONKILN_IMPLEMENTATION
#endif
#include "moonkiln.h"

#include "device_memory.h"

#include <math.h>

#ifndef HEAD_DIM
#define HEAD_DIM 128
#endif

enum { TOKENS = 300, HEADS = 4, KV_HEADS = 2 };

static uint16_t q[TOKENS][HEADS][HEAD_DIM], out[TOKENS][HEADS][HEAD_DIM];
static uint16_t k[TOKENS][KV_HEADS][HEAD_DIM], v[TOKENS][KV_HEADS][HEAD_DIM];

/* How many of one row's elements are further from the exact answer than rounding to bf16 explains. */
static int wrong_in_row(int token, int head) {
  const int kv_head = head / (HEADS / KV_HEADS);
  double weighted[HEAD_DIM] = {0}, total = 0;
  int wrong = 0;
  for (int key = 0; key <= token; key++) {
    double dot = 0;
    for (int d = 0; d < HEAD_DIM; d++) dot += bf16_to_float(q[token][head][d]) * bf16_to_float(k[key][kv_head][d]);
    const double weight = exp(dot / sqrt(HEAD_DIM));
    for (int d = 0; d < HEAD_DIM; d++) weighted[d] += weight * bf16_to_float(v[key][kv_head][d]);
    total += weight;
  }
  for (int d = 0; d < HEAD_DIM; d++) wrong += !(fabs(bf16_to_float(out[token][head][d]) - weighted[d] / total) < 0.016);
  return wrong;
}

int main(void) {
  /* Describe the call. Planning needs shapes, but neither data nor a GPU. */
  mk_attention_desc desc = mk_attention_desc_init();
  desc.q = desc.out = mk_tensor4(NULL, MK_BF16, 1, TOKENS, HEADS, HEAD_DIM);
  desc.k = desc.v = mk_tensor4(NULL, MK_BF16, 1, TOKENS, KV_HEADS, HEAD_DIM);
  desc.causal = true;

  mk_context *context = NULL;
  mk_plan plan = mk_plan_init();
  const mk_status opened = mk_create(&context, 0);
  if (opened == MK_ERROR_NO_DRIVER) {
    const mk_device h100 = mk_device_init(90);
    printf("stopping after the plan: %s\n", mk_last_error());
    must(mk_attention_forward_plan(&h100, &desc, &plan));
    printf("plan for an H100: %s, with %zu bytes of workspace\n", plan.kernel, plan.workspace_bytes);
    return EXIT_SUCCESS;
  }
  must(opened);
  device_open();
  must(mk_attention_forward_plan(mk_device_of(context), &desc, &plan));
  printf("plan: %s, with %zu bytes of workspace\n", plan.kernel, plan.workspace_bytes);
  if (plan.left_out) printf("the compiler's flags left out a better kernel: %s\n", plan.left_out);

  bf16_fill_random((uint16_t *)q, sizeof q / sizeof(uint16_t), 1);
  bf16_fill_random((uint16_t *)k, sizeof k / sizeof(uint16_t), 2);
  bf16_fill_random((uint16_t *)v, sizeof v / sizeof(uint16_t), 3);
  desc.q.data = device_new(q, sizeof q);
  desc.k.data = device_new(k, sizeof k);
  desc.v.data = device_new(v, sizeof v);
  desc.out.data = device_new(NULL, sizeof out);
  void *workspace = device_new(NULL, plan.workspace_bytes);

  must(mk_attention_forward(context, &desc, workspace, plan.workspace_bytes, NULL));

  int wrong = 0;
  device_read(out, desc.out.data, sizeof out);
  for (int row = 0; row < TOKENS * HEADS; row++) wrong += wrong_in_row(row / HEADS, row % HEADS);
  printf("checked %d values: %d wrong\n", TOKENS * HEADS * HEAD_DIM, wrong);

  void *buffers[] = {desc.q.data, desc.k.data, desc.v.data, desc.out.data, workspace};
  for (size_t i = 0; i < sizeof buffers / sizeof *buffers; i++) device_free(buffers[i]);
  mk_destroy(context);
  return wrong ? EXIT_FAILURE : EXIT_SUCCESS;
}

/* A mixture-of-experts layer in three launches, with no copy of the tokens and no word back to the host between them.
 *
 *   moonkiln generate --op grouped_gemm --dtype bf16 --arch portable,sm_90a --embed -o bundle
 *   cc -Ibundle moe.c -ldl -lm && ./a.out
 */
#define MOONKILN_IMPLEMENTATION
#include "moonkiln.h"

#include "device_memory.h"

#include <math.h>

enum { TOKENS = 100, EXPERTS = 8, CHOICES = 2, ROWS = TOKENS * CHOICES, WIDTH = 128, HIDDEN = 256 };

static uint16_t tokens[TOKENS][WIDTH], out[TOKENS][WIDTH];
static uint16_t w_up[EXPERTS][HIDDEN][WIDTH], w_down[EXPERTS][WIDTH][HIDDEN];
static int32_t experts[TOKENS][CHOICES];
static float weights[TOKENS][CHOICES];

/* Stands in for a router's top-k. Nobody chooses the last expert. */
static void choose_experts(void) {
  for (int token = 0; token < TOKENS; token++)
    for (int choice = 0; choice < CHOICES; choice++) {
      experts[token][choice] = (token * token + 3 * choice) % (EXPERTS - 1);
      weights[token][choice] = (choice ? 0.25f : 0.75f) / 256;
    }
}

static double dot(const uint16_t *a, const uint16_t *b, int count) {
  double sum = 0;
  for (int i = 0; i < count; i++) sum += bf16_to_float(a[i]) * bf16_to_float(b[i]);
  return sum;
}

/* How many of one token's outputs are further from a plain loop's than rounding to bf16 explains. */
static int wrong_in_token(int token) {
  uint16_t hidden[CHOICES][HIDDEN];
  int wrong = 0;
  for (int choice = 0; choice < CHOICES; choice++)
    for (int i = 0; i < HIDDEN; i++)
      hidden[choice][i] = bf16_from_float((float)dot(tokens[token], w_up[experts[token][choice]][i], WIDTH));
  for (int i = 0; i < WIDTH; i++) {
    double sum = bf16_to_float(tokens[token][i]);
    for (int choice = 0; choice < CHOICES; choice++)
      sum += weights[token][choice] * dot(hidden[choice], w_down[experts[token][choice]][i], HIDDEN);
    wrong += !(fabs(bf16_to_float(out[token][i]) - sum) < 0.06);
  }
  return wrong;
}

int main(void) {
  mk_context *context = NULL;
  must(mk_create(&context, 0));
  device_open();
  bf16_fill_random((uint16_t *)tokens, sizeof tokens / sizeof(uint16_t), 1);
  bf16_fill_random((uint16_t *)w_up, sizeof w_up / sizeof(uint16_t), 2);
  bf16_fill_random((uint16_t *)w_down, sizeof w_down / sizeof(uint16_t), 3);
  choose_experts();

  /* Sort the choices by expert: each becomes a row, which knows its token and its weight. */
  mk_route_desc route = mk_route_desc_init();
  route.groups = EXPERTS;
  route.experts = mk_tensor2(device_new(experts, sizeof experts), MK_I32, TOKENS, CHOICES);
  route.weights = mk_tensor2(device_new(weights, sizeof weights), MK_F32, TOKENS, CHOICES);
  route.offsets = mk_tensor1(device_new(NULL, EXPERTS * sizeof(int32_t)), MK_I32, EXPERTS);
  route.tokens = mk_tensor1(device_new(NULL, ROWS * sizeof(int32_t)), MK_I32, ROWS);
  route.token_weights = mk_tensor1(device_new(NULL, ROWS * sizeof(float)), MK_F32, ROWS);

  /* The first product gathers its rows from the tokens. */
  mk_grouped_gemm_desc up = mk_grouped_gemm_desc_init();
  up.x = mk_tensor2(device_new(tokens, sizeof tokens), MK_BF16, TOKENS, WIDTH);
  up.x_rows = route.tokens;
  up.w = mk_tensor3(device_new(w_up, sizeof w_up), MK_BF16, EXPERTS, HIDDEN, WIDTH);
  up.offsets = route.offsets;
  up.y = mk_tensor2(device_new(NULL, sizeof(uint16_t) * ROWS * HIDDEN), MK_BF16, ROWS, HIDDEN);

  /* The second weighs its rows and adds them to their tokens' outputs, which start as the residual. */
  mk_grouped_gemm_desc down = mk_grouped_gemm_desc_init();
  down.x = up.y;
  down.w = mk_tensor3(device_new(w_down, sizeof w_down), MK_BF16, EXPERTS, WIDTH, HIDDEN);
  down.offsets = route.offsets;
  down.token_weights = route.token_weights;
  down.y = mk_tensor2(device_new(tokens, sizeof tokens), MK_BF16, TOKENS, WIDTH);
  down.y_rows = route.tokens;
  down.add = true;

  mk_plan plans[3] = {mk_plan_init(), mk_plan_init(), mk_plan_init()};
  size_t workspace_bytes = 0;
  must(mk_route_plan(mk_device_of(context), &route, &plans[0]));
  must(mk_grouped_gemm_plan(mk_device_of(context), &up, &plans[1]));
  must(mk_grouped_gemm_plan(mk_device_of(context), &down, &plans[2]));
  for (int i = 0; i < 3; i++) {
    printf("plan: %s, with %zu bytes of workspace\n", plans[i].kernel, plans[i].workspace_bytes);
    if (plans[i].workspace_bytes > workspace_bytes) workspace_bytes = plans[i].workspace_bytes;
  }
  void *workspace = device_new(NULL, workspace_bytes);

  must(mk_route(context, &route, workspace, workspace_bytes, NULL));
  must(mk_grouped_gemm(context, &up, workspace, workspace_bytes, NULL));
  /* A model launches its activation on up.y here. Being elementwise, that needs to know nothing of the groups. */
  must(mk_grouped_gemm(context, &down, workspace, workspace_bytes, NULL));

  int wrong = 0;
  device_read(out, down.y.data, sizeof out);
  for (int token = 0; token < TOKENS; token++) wrong += wrong_in_token(token);
  printf("checked %d values: %d wrong\n", TOKENS * WIDTH, wrong);

  void *buffers[] = {
      route.experts.data, route.weights.data, route.offsets.data, route.tokens.data, route.token_weights.data,
      up.x.data,          up.w.data,          up.y.data,          down.w.data,       down.y.data,
      workspace};
  for (size_t i = 0; i < sizeof buffers / sizeof *buffers; i++) device_free(buffers[i]);
  mk_destroy(context);
  return wrong ? EXIT_FAILURE : EXIT_SUCCESS;
}

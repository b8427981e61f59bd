/* Trains a layer of causal self-attention to imitate another, and checks that the loss falls.
 * The projections run on the host, to keep the example free of a matrix library.
 *
 *   moonkiln generate training.lua --embed -o bundle
 *   cc -O2 -Ibundle training.c -ldl -lm && ./a.out
 */
#define MOONKILN_IMPLEMENTATION
#include "moonkiln.h"

#include "device_memory.h"

#include <math.h>

enum { TOKENS = 160, WIDTH = 16, HEADS = 2, HEAD_DIM = 32, STEPS = 40 };
enum { OUTPUTS = HEADS * HEAD_DIM, PROJECTED = 3 * OUTPUTS }; /* q, k and v lie side by side in one buffer */

static const float LEARNING_RATE = 0.06f;

typedef struct layer {
  float weights[WIDTH][PROJECTED];
  float mean[WIDTH][PROJECTED], variance[WIDTH][PROJECTED]; /* of their gradients, for Adam */
} layer;

typedef struct attention {
  mk_context *context;
  mk_attention_desc forward;
  mk_attention_backward_desc backward;
  void *workspace;
  size_t workspace_bytes;
} attention;

static uint16_t inputs[TOKENS][WIDTH];

/* Part 0, 1 or 2 of a buffer that holds q, k and v, or their gradients. */
static mk_tensor part_of(void *buffer, size_t part) {
  return mk_tensor4_strided((uint16_t *)buffer + part * OUTPUTS, MK_BF16, 1, TOKENS, HEADS, HEAD_DIM, 0, PROJECTED,
                            HEAD_DIM, 1);
}

static void attention_open(attention *a) {
  void *qkv = device_new(NULL, sizeof(uint16_t[TOKENS][PROJECTED]));
  a->forward = mk_attention_desc_init();
  a->forward.q = part_of(qkv, 0);
  a->forward.k = part_of(qkv, 1);
  a->forward.v = part_of(qkv, 2);
  a->forward.out = mk_tensor4(device_new(NULL, sizeof(uint16_t[TOKENS][OUTPUTS])), MK_BF16, 1, TOKENS, HEADS, HEAD_DIM);
  a->forward.lse = mk_tensor3(device_new(NULL, sizeof(float[HEADS][TOKENS])), MK_F32, 1, HEADS, TOKENS);
  a->forward.causal = true;

  void *gradients = device_new(NULL, sizeof(uint16_t[TOKENS][PROJECTED]));
  a->backward = mk_attention_backward_desc_init();
  a->backward.forward = &a->forward;
  a->backward.dout = a->forward.out;
  a->backward.dout.data = device_new(NULL, sizeof(uint16_t[TOKENS][OUTPUTS]));
  a->backward.dq = part_of(gradients, 0);
  a->backward.dk = part_of(gradients, 1);
  a->backward.dv = part_of(gradients, 2);
  a->backward.deterministic = true;

  /* Nothing in a workspace outlives its call, so one serves both. */
  mk_plan forward = mk_plan_init(), backward = mk_plan_init();
  must(mk_attention_forward_plan(mk_device_of(a->context), &a->forward, &forward));
  must(mk_attention_backward_plan(mk_device_of(a->context), &a->backward, &backward));
  printf("plan: %s and %s\n", forward.kernel, backward.kernel);
  a->workspace_bytes =
      forward.workspace_bytes > backward.workspace_bytes ? forward.workspace_bytes : backward.workspace_bytes;
  a->workspace = device_new(NULL, a->workspace_bytes);
}

static void attention_close(const attention *a) {
  void *buffers[] = {a->forward.q.data,     a->forward.out.data, a->forward.lse.data,
                     a->backward.dout.data, a->backward.dq.data, a->workspace};
  for (size_t i = 0; i < sizeof buffers / sizeof *buffers; i++) device_free(buffers[i]);
  mk_destroy(a->context);
}

static void randomise(layer *l, uint32_t seed) {
  static uint16_t numbers[WIDTH][PROJECTED];
  bf16_fill_random((uint16_t *)numbers, sizeof numbers / sizeof(uint16_t), seed);
  for (int i = 0; i < WIDTH; i++)
    for (int j = 0; j < PROJECTED; j++) l->weights[i][j] = bf16_to_float(numbers[i][j]) / sqrtf(WIDTH);
}

static void run_forward(const attention *a, const layer *l, uint16_t out[TOKENS][OUTPUTS]) {
  static uint16_t qkv[TOKENS][PROJECTED];
  for (int token = 0; token < TOKENS; token++)
    for (int j = 0; j < PROJECTED; j++) {
      float sum = 0;
      for (int i = 0; i < WIDTH; i++) sum += bf16_to_float(inputs[token][i]) * l->weights[i][j];
      qkv[token][j] = bf16_from_float(sum);
    }
  device_write(a->forward.q.data, qkv, sizeof qkv);
  must(mk_attention_forward(a->context, &a->forward, a->workspace, a->workspace_bytes, NULL));
  device_read(out, a->forward.out.data, sizeof(uint16_t[TOKENS][OUTPUTS]));
}

/* One step of Adam, from the gradient of the last forward call's output. */
static void learn(const attention *a, layer *l, uint16_t dout[TOKENS][OUTPUTS]) {
  static uint16_t dqkv[TOKENS][PROJECTED];
  device_write(a->backward.dout.data, dout, sizeof(uint16_t[TOKENS][OUTPUTS]));
  must(mk_attention_backward(a->context, &a->backward, a->workspace, a->workspace_bytes, NULL));
  device_read(dqkv, a->backward.dq.data, sizeof dqkv);
  for (int i = 0; i < WIDTH; i++)
    for (int j = 0; j < PROJECTED; j++) {
      float gradient = 0;
      for (int token = 0; token < TOKENS; token++)
        gradient += bf16_to_float(inputs[token][i]) * bf16_to_float(dqkv[token][j]);
      l->mean[i][j] += 0.2f * (gradient - l->mean[i][j]);
      l->variance[i][j] += 0.05f * (gradient * gradient - l->variance[i][j]);
      l->weights[i][j] -= LEARNING_RATE * l->mean[i][j] / (sqrtf(l->variance[i][j]) + 1e-8f);
    }
}

/* Returns the mean squared error, and leaves in `out` the gradient of half the summed one. */
static double compare(uint16_t out[TOKENS][OUTPUTS], uint16_t wanted[TOKENS][OUTPUTS]) {
  double loss = 0;
  for (int token = 0; token < TOKENS; token++)
    for (int j = 0; j < OUTPUTS; j++) {
      const float error = bf16_to_float(out[token][j]) - bf16_to_float(wanted[token][j]);
      loss += error * error / (TOKENS * OUTPUTS);
      out[token][j] = bf16_from_float(error);
    }
  return loss;
}

int main(void) {
  static layer teacher, student;
  static uint16_t wanted[TOKENS][OUTPUTS], out[TOKENS][OUTPUTS];
  attention a;
  must(mk_create(&a.context, 0));
  device_open();
  attention_open(&a);
  bf16_fill_random((uint16_t *)inputs, sizeof inputs / sizeof(uint16_t), 1);
  randomise(&teacher, 2);
  randomise(&student, 3);
  run_forward(&a, &teacher, wanted);

  double first_loss = 0, loss = 0;
  for (int step = 0; step <= STEPS; step++) {
    run_forward(&a, &student, out);
    loss = compare(out, wanted);
    if (step == 0) first_loss = loss;
    if (step % 10 == 0) printf("step %2d: loss %.4f\n", step, loss);
    if (step < STEPS) learn(&a, &student, out);
  }
  attention_close(&a);

  /* With the gradient of v alone, it would fall to about a third. */
  const bool learnt = loss < first_loss / 10;
  printf("the loss %s\n", learnt ? "fell to under a tenth" : "did not fall far enough");
  return learnt ? EXIT_SUCCESS : EXIT_FAILURE;
}

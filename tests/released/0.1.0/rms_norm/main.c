/* Runs the operation in templates/rms_norm/, and checks it against a plain loop. See docs/own_operation.md. */
#define MOONKILN_IMPLEMENTATION
#include "moonkiln.h"

#include "../device_memory.h"

#include <math.h>

enum { ROWS = 5, WIDTH = 512 };

static uint16_t x[ROWS][WIDTH], weight[WIDTH], out[ROWS][WIDTH];

static int wrong_in_row(int row, float epsilon) {
  double squares = 0;
  int wrong = 0;
  for (int i = 0; i < WIDTH; i++) squares += pow(bf16_to_float(x[row][i]), 2);
  for (int i = 0; i < WIDTH; i++) {
    const double exact = bf16_to_float(x[row][i]) * bf16_to_float(weight[i]) / sqrt(squares / WIDTH + epsilon);
    wrong += !(fabs(bf16_to_float(out[row][i]) - exact) <= fabs(exact) / 250);
  }
  return wrong;
}

int main(void) {
  mk_context *context = NULL;
  must(mk_create(&context, 0));
  device_open();
  bf16_fill_random((uint16_t *)x, sizeof x / sizeof(uint16_t), 1);
  bf16_fill_random(weight, WIDTH, 2);

  mk_rms_norm_desc desc = {.size = sizeof desc, .epsilon = 1e-6f};
  desc.x = mk_tensor2(device_new(x, sizeof x), MK_BF16, ROWS, WIDTH);
  desc.weight = mk_tensor1(device_new(weight, sizeof weight), MK_BF16, WIDTH);
  desc.out = mk_tensor2(device_new(NULL, sizeof out), MK_BF16, ROWS, WIDTH);
  mk_plan plan = mk_plan_init();
  must(mk_rms_norm_plan(mk_device_of(context), &desc, &plan));
  printf("plan: %s\n", plan.kernel);
  must(mk_rms_norm(context, &desc, NULL, 0, NULL));

  int wrong = 0;
  device_read(out, desc.out.data, sizeof out);
  for (int row = 0; row < ROWS; row++) wrong += wrong_in_row(row, desc.epsilon);
  printf("checked %d values: %d wrong\n", ROWS * WIDTH, wrong);

  device_free(desc.x.data);
  device_free(desc.weight.data);
  device_free(desc.out.data);
  mk_destroy(context);
  return wrong ? EXIT_FAILURE : EXIT_SUCCESS;
}

// A program that was compiled against the released header, linked with today's implementation. Its structs have their
// released sizes, so the sanitizer sees any access past them. With q = 0, each answer can be worked out by hand.
#include <math.h>
#include <string.h>

#include "released/0.1.0/include/moonkiln.h"
#include "support/case.h"
#include "support/gpu.h"

enum { TOKENS = 32, DIM = 64, COUNT = TOKENS * DIM };

static mk_context *context;

// As many bf16 values as any tensor here needs.
static void *filled(float value) {
  uint16_t halves[2], values[DIM * DIM];
  memcpy(halves, &value, sizeof value);
  for (int i = 0; i < DIM * DIM; i++) values[i] = halves[1];
  void *device = gpu_alloc(sizeof values);
  gpu_upload(device, values, sizeof values);
  return device;
}

static mk_tensor rows_of(float value, int tokens) { return mk_tensor4(filled(value), MK_BF16, 1, tokens, 1, DIM); }

static void expect_all(const mk_tensor *t, int count, float value) {
  uint16_t got[COUNT];
  gpu_download(got, t->data, count * sizeof *got);
  int wrong = 0;
  for (int i = 0; i < count; i++) {
    float element;
    memcpy(&element, (uint16_t[]){0, got[i]}, sizeof element);
    wrong += element != value;
  }
  cr_expect_eq(wrong, 0, "%d of %d values are not %g", wrong, count, value);
}

// Plans, and launches in the workspace that the plan asks for.
#define RUN(operation, desc)                                                                                           \
  do {                                                                                                                 \
    mk_plan plan = {.size = sizeof plan};                                                                              \
    cr_assert_eq(operation##_plan(mk_device_of(context), desc, &plan), MK_OK, "%s", mk_last_error());                  \
    void *workspace = gpu_alloc(plan.workspace_bytes);                                                                 \
    cr_assert_eq(operation(context, desc, workspace, plan.workspace_bytes, NULL), MK_OK, "%s", mk_last_error());       \
  } while (0)

static void open_context(void) {
  gpu_open();
  cr_assert_eq(mk_abi_version(), MK_ABI_VERSION);
  cr_assert_eq(mk_create(&context, 0), MK_OK, "%s", mk_last_error());
  if (mk_device_of(context)->compute_capability != 90) cr_skip_test("needs a Hopper GPU");
}

Test(abi, attention) {
  open_context();
  mk_attention_desc d = {.size = sizeof d, .q = rows_of(0, TOKENS), .k = rows_of(1, TOKENS), .v = rows_of(3, TOKENS)};
  d.out = rows_of(NAN, TOKENS);
  d.lse = mk_tensor3(filled(NAN), MK_F32, 1, 1, TOKENS);
  RUN(mk_attention_forward, &d);
  expect_all(&d.out, COUNT, 3);

  mk_attention_backward_desc backward = {.size = sizeof backward, .forward = &d, .dout = rows_of(2, TOKENS)};
  backward.dq = rows_of(NAN, TOKENS), backward.dk = rows_of(NAN, TOKENS), backward.dv = rows_of(NAN, TOKENS);
  RUN(mk_attention_backward, &backward);
  expect_all(&backward.dv, COUNT, 2);

  d.q = rows_of(0, 1), d.out = rows_of(NAN, 1), d.lse = (mk_tensor){0};
  const mk_attention_decode_desc decode = {.size = sizeof decode, .attention = &d};
  RUN(mk_attention_decode, &decode);
  expect_all(&d.out, DIM, 3);
}

Test(abi, grouped_gemm) {
  open_context();
  mk_grouped_gemm_desc d = {.size = sizeof d, .x = mk_tensor2(filled(1), MK_BF16, TOKENS, DIM)};
  d.w = mk_tensor3(filled(2), MK_BF16, 1, DIM, DIM);
  d.y = mk_tensor2(filled(NAN), MK_BF16, TOKENS, DIM);
  RUN(mk_grouped_gemm, &d);
  expect_all(&d.y, COUNT, 2 * DIM);
}

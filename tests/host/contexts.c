// Launches in a CUDA context of the caller's own: one that it made, or a green one with few SMs.
#include <stdlib.h>
#include <string.h>

#include "operations.h"
#include "support/gpu.h"

enum { RESOURCE_SMS = 1, GREEN_DEFAULT_STREAM = 1, STREAM_NON_BLOCKING = 1 };

typedef struct {
  void *context, *stream;
} place;

// Both make their context current.
static place user_made_context(void) {
  place made;
  DRIVER_CALL(cuCtxCreate_v2, (void **, unsigned, int), &made.context, 0, 0);
  made.stream = gpu_stream_create();
  return made;
}

static place smallest_green_context(void) {
  uint64_t all[32] = {0}, few[32] = {0};
  void *description, *green;
  place made;
  DRIVER_CALL(cuDeviceGetDevResource, (int, void *, int), 0, all, RESOURCE_SMS);
  DRIVER_CALL(cuDevSmResourceSplitByCount, (void *, unsigned *, void *, void *, unsigned, unsigned), few,
              &(unsigned){1}, all, NULL, 0, 1);
  DRIVER_CALL(cuDevResourceGenerateDesc, (void **, void *, unsigned), &description, few, 1);
  DRIVER_CALL(cuGreenCtxCreate, (void **, void *, int, unsigned), &green, description, 0, GREEN_DEFAULT_STREAM);
  DRIVER_CALL(cuGreenCtxStreamCreate, (void **, void *, unsigned, int), &made.stream, green, STREAM_NON_BLOCKING, 0);
  DRIVER_CALL(cuCtxFromGreenCtx, (void **, void *), &made.context, green);
  DRIVER_CALL(cuCtxPushCurrent_v2, (void *), made.context);
  return made;
}

// A training step: forward, then a backward pass whose blocks wait for one another, so as to give equal bits.
typedef struct {
  call c;
  void *inputs, *workspace, *ballast;
  size_t bytes, workspace_bytes, ballast_bytes;
} step;

static step step_new(void) {
  const bool emulated = gpu_is_emulated();
  const int tokens = emulated ? 300 : 4096, heads = emulated ? 1 : 16;
  step s = {.c = {.attention = mk_attention_desc_init(), .backward = mk_attention_backward_desc_init()}};
  mk_attention_desc *a = &s.c.attention;
  mk_attention_backward_desc *b = &s.c.backward;
  a->q = a->k = a->v = a->out = b->dout = b->dq = b->dk = b->dv = mk_tensor4(NULL, MK_BF16, 1, tokens, heads, 64);
  a->lse = mk_tensor3(NULL, MK_F32, 1, heads, tokens);
  a->seqlens_k = mk_tensor1(NULL, MK_I32, 1);
  a->causal = b->deterministic = true;
  EXPECT_OK(operations[BACKWARD].bound(mk_device_of(test_context()), &s.c, &s.workspace_bytes));
  s.workspace = gpu_alloc(s.workspace_bytes);
  s.ballast = gpu_alloc(s.ballast_bytes = emulated ? 1 : 1 << 30);
  call_allocate(&s.c);
  gpu_upload(a->seqlens_k.data, &tokens, sizeof tokens);

  rng r = rng_named("a training step");
  uint16_t *values = malloc(s.bytes = span_of(&a->q));
  for (size_t i = 0; i < s.bytes / sizeof *values; i++)
    values[i] = 0x3f00 | (rng_next(&r) & 0x80ff); // 0.5 to 2, signed
  gpu_upload(s.inputs = gpu_alloc(s.bytes), values, s.bytes);
  free(values);
  return s;
}

// The inputs arrive late on the stream, so a launch that goes anywhere else reads NaN. Returns dq.
static void *step_run(step *s, mk_context *context, void *stream) {
  void *inputs[] = {s->c.attention.q.data, s->c.attention.k.data, s->c.attention.v.data, s->c.backward.dout.data};
  void *dq = malloc(s->bytes);
  for (int i = 0; i < COUNT_OF(inputs); i++) gpu_fill(inputs[i], 0xff, s->bytes);
  gpu_fill(s->c.backward.dq.data, 0xff, s->bytes);
  gpu_finish();
  for (int i = 0; i < 16; i++)
    DRIVER_CALL(cuMemsetD8Async, (void *, unsigned char, size_t, void *), s->ballast, 0, s->ballast_bytes, stream);
  for (int i = 0; i < COUNT_OF(inputs); i++)
    DRIVER_CALL(cuMemcpyDtoDAsync_v2, (void *, void *, size_t, void *), inputs[i], s->inputs, s->bytes, stream);
  EXPECT_OK(operations[FORWARD].launch(context, &s->c, s->workspace, s->workspace_bytes, stream));
  EXPECT_OK(operations[BACKWARD].launch(context, &s->c, s->workspace, s->workspace_bytes, stream));
  EXPECT_OK(mk_attention_check(context, &s->c.attention, stream));
  gpu_stream_finish(stream);
  gpu_download(dq, s->c.backward.dq.data, s->bytes);
  return dq;
}

static void expect_step(step *s, mk_context *context, void *stream, const void *wanted, const char *label) {
  void *before, *after;
  if (!case_begin("%s, family %d", label, s->c.backward.family)) return;
  DRIVER_CALL(cuCtxGetCurrent, (void **), &before);
  void *dq = step_run(s, context, stream);
  DRIVER_CALL(cuCtxGetCurrent, (void **), &after);
  case_expect(memcmp(dq, wanted, s->bytes) == 0, "dq differs from that of the primary context");
  case_expect(before == after, "another context is current");
  free(dq);
}

static void expect_same_bits_in(place (*make)(void)) {
  mk_context *context = test_context();
  case_begin("the primary context");
  step s = step_new();
  const place own = make();
  for (mk_family family = MK_FAMILY_ANY; family <= MK_FAMILY_MMA; family++) {
    s.c.attention.family = s.c.backward.family = family;
    gpu_open();
    uint16_t *wanted = step_run(&s, context, NULL);
    cr_assert_neq(wanted[0] & 0x7f80, 0x7f80, "dq is not finite");
    expect_step(&s, context, own.stream, wanted, "its stream, from the primary context");
    DRIVER_CALL(cuCtxSetCurrent, (void *), own.context);
    expect_step(&s, context, NULL, wanted, "its NULL stream");
    expect_step(&s, context, own.stream, wanted, "its stream");
    free(wanted);
  }
}

Test(contexts, a_context_that_the_caller_made) { expect_same_bits_in(user_made_context); }

Test(contexts, a_green_context_with_fewer_sms_than_the_plan_fills) { expect_same_bits_in(smallest_green_context); }

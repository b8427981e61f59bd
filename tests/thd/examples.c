// Small examples whose results are written out, for the device and the reference alike.
#include <math.h>

#include "call.h"
#include "support/gpu.h"

#define VALUES(...) (const double[]){__VA_ARGS__}, COUNT_OF(((const double[]){__VA_ARGS__}))

static const mk_dtype FLOATS[] = {MK_F32, MK_F16, MK_BF16};
static const int HALVED[] = {0, 4, 6}, DEALT[] = {0, 8, 12};

static operand filled(array values, mk_dtype dtype, int rank, const double *each, int count) {
  for (int64_t i = 0; i < array_count(&values); i++) values.values[i] = each[i / (array_count(&values) / count)];
  return (operand){values, dtype, rank};
}

// Every element of a token has the token's value.
static operand rows(mk_dtype dtype, const double *tokens, int count) {
  return filled(array_new(1, count, 1, 8), dtype, 3, tokens, count);
}

static operand packed_lse(const double *values, int count) {
  return filled(array_new(1, 1, 1, count), MK_F32, 2, values, count);
}

static operand padded_lse(const double *values, int count) {
  return filled(array_new(1, 2, 1, count / 2), MK_F32, 3, values, count);
}

static thd_call copy_of(const thd_call *c) {
  thd_call copy = *c;
  for (operand *o = copy.operands; o < copy.operands + OPERANDS; o++)
    if (o->values.values)
      *o = filled(array_like(&o->values), o->dtype, o->rank, o->values.values, (int)array_count(&o->values));
  return copy;
}

// Results with decimals are given to four places.
static void expect_result(const char *name, thd_call c, int which, const double *values, int count) {
  test_context();
  const operand *result = &c.operands[which];
  operand wanted = filled(array_like(&result->values), result->dtype, result->rank, values, count);
  thd_call twin = copy_of(&c);
  bool whole_numbers = true;
  for (int i = 0; i < count; i++) whole_numbers = whole_numbers && values[i] == floor(values[i]);
  if (case_begin("%s in %s", name, mk_dtype_name(result->dtype))) {
    double absolute = whole_numbers ? 0 : 1e-4, relative = whole_numbers ? 0 : dtype_epsilon(result->dtype);
    thd_run(&c);
    thd_reference(&twin);
    expect_close("the result", &result->values, &wanted.values, absolute, relative);
    expect_close("the reference", &twin.operands[which].values, &wanted.values, absolute, relative);
  }
  array_free(&wanted.values);
  thd_call_free(&twin);
  thd_call_free(&c);
}

static thd_call call_of(mk_thd_desc desc, const int starts[3]) {
  return (thd_call){.desc = desc, .batch = 2, .starts = starts};
}

static void read_half(mk_dtype dtype, mk_thd_part part, const double *wanted, int count) {
  thd_call c = call_of((mk_thd_desc){.op = MK_THD_READ_HALF, .part = part}, HALVED);
  c.operands[INPUT] = rows(dtype, VALUES(0, 1, 2, 3, 4, 5));
  c.operands[OUT] = rows(dtype, VALUES(NAN, NAN, NAN));
  expect_result("read half", c, OUT, wanted, count);
}

static void correct_out(mk_dtype dtype) {
  thd_call c = call_of((mk_thd_desc){.op = MK_THD_CORRECT_OUT, .part = MK_THD_SECOND_HALF}, HALVED);
  c.operands[OUT] = rows(dtype, VALUES(1, 1, 1, 1, 1, 1));
  c.operands[INPUT] = rows(dtype, VALUES(10, 0, 30));
  c.operands[LSE] = packed_lse(VALUES(0, 1, 2 + log(2), 3, 4, log(exp(5) + exp(4))));
  c.operands[INPUT_LSE] = packed_lse(VALUES(2, -INFINITY, 4));
  thd_call empty = copy_of(&c);
  expect_result("correct out", c, OUT, VALUES(1, 1, 6, 1, 1, 9.0682));

  empty.operands[LSE].values.values[3] = -INFINITY;
  expect_result("a zero under a NaN factor", empty, OUT, VALUES(1, 1, 6, 1, 1, 9.0682));
}

static void correct_grad(mk_dtype dtype, mk_thd_update first, mk_thd_update second, const double *wanted, int count) {
  thd_call c = call_of((mk_thd_desc){.op = MK_THD_CORRECT_GRAD, .first_half = first, .second_half = second}, HALVED);
  c.operands[OUT] = rows(dtype, VALUES(1, 1, 1, 1, 1, 1));
  c.operands[INPUT] = first && second ? rows(dtype, VALUES(10, 20, 30, 40, 50, 60)) : rows(dtype, VALUES(10, 20, 30));
  expect_result("correct grad", c, OUT, wanted, count);
}

static void reorder(mk_dtype dtype, mk_thd_op op, const double *wanted, int count) {
  thd_call c = call_of((mk_thd_desc){.op = op, .ranks = 2}, DEALT);
  c.operands[INPUT] = rows(dtype, VALUES(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11));
  c.operands[OUT] = (operand){array_like(&c.operands[INPUT].values), dtype, 3};
  expect_result("reorder", c, OUT, wanted, count);
}

static void copy_valid(mk_dtype dtype) {
  thd_call c = call_of((mk_thd_desc){.op = MK_THD_COPY_VALID}, (const int[]){1, 4, 8});
  c.lengths = (const int[]){0, 2, 5};
  c.lengths_are_summed = true;
  c.operands[INPUT] = rows(dtype, VALUES(0, 1, 2, 3, 4, 5, 6, 7));
  c.operands[OUT] = rows(dtype, VALUES(-1, -1, -1, -1, -1, -1, -1, -1));
  expect_result("copy valid", c, OUT, VALUES(-1, 1, 2, -1, 4, 5, 6, -1));
}

// Equal states, an empty one on either side, two empty ones, huge LSEs, and a row that is not in use.
static void fold(mk_dtype dtype) {
  thd_call c = call_of((mk_thd_desc){.op = MK_THD_FOLD}, HALVED);
  c.lengths = (const int[]){4, 1};
  c.in_place = true;
  c.operands[OUT] = rows(MK_F32, VALUES(2, 0, 3, 0, 8, 7));
  c.operands[LSE] = packed_lse(VALUES(0, -INFINITY, 1, -INFINITY, -1e30, 2));
  c.operands[INPUT] = rows(dtype, VALUES(4, 5, 0, 0, 10, NAN));
  c.operands[INPUT_LSE] = packed_lse(VALUES(0, 6, -INFINITY, -INFINITY, -1e30, NAN));
  expect_result("fold's lse", copy_of(&c), LSE, VALUES(0.6931, 6, 1, -INFINITY, -1e30, 2));
  expect_result("fold's out", c, OUT, VALUES(3, 5, 3, 0, 9, 7));
}

Test(examples, rows) {
  for (const mk_dtype *dtype = FLOATS; dtype < FLOATS + COUNT_OF(FLOATS); dtype++) {
    read_half(*dtype, MK_THD_FIRST_HALF, VALUES(0, 1, 4));
    read_half(*dtype, MK_THD_SECOND_HALF, VALUES(2, 3, 5));
    correct_out(*dtype);
    correct_grad(*dtype, MK_THD_ADD, MK_THD_KEEP, VALUES(11, 21, 1, 1, 31, 1));
    correct_grad(*dtype, MK_THD_COPY, MK_THD_KEEP, VALUES(10, 20, 1, 1, 30, 1));
    correct_grad(*dtype, MK_THD_KEEP, MK_THD_ADD, VALUES(1, 1, 11, 21, 1, 31));
    correct_grad(*dtype, MK_THD_KEEP, MK_THD_COPY, VALUES(1, 1, 10, 20, 1, 30));
    correct_grad(*dtype, MK_THD_ADD, MK_THD_COPY, VALUES(11, 21, 30, 40, 51, 60));
    correct_grad(*dtype, MK_THD_COPY, MK_THD_ADD, VALUES(10, 20, 31, 41, 50, 61));
    reorder(*dtype, MK_THD_TO_RANK_ORDER, VALUES(0, 1, 6, 7, 8, 11, 2, 3, 4, 5, 9, 10));
    reorder(*dtype, MK_THD_TO_SEQUENCE_ORDER, VALUES(0, 1, 6, 7, 8, 9, 2, 3, 4, 10, 11, 5));
    copy_valid(*dtype);
    fold(*dtype);
  }
}

static void on_lse(const char *name, mk_thd_op op, operand lse, operand input_lse, const double *wanted, int count) {
  thd_call c = call_of((mk_thd_desc){.op = op}, HALVED);
  c.operands[LSE] = lse;
  c.operands[INPUT_LSE] = input_lse;
  expect_result(name, c, LSE, wanted, count);
}

Test(examples, lse) {
  on_lse("correct", MK_THD_CORRECT_SECOND_HALF_LSE, packed_lse(VALUES(0, 1, 2, 3, 4, 5)),
         packed_lse(VALUES(2, -INFINITY, 4)), VALUES(0, 1, 2.6931, 3, 4, 5.3133));
  on_lse("two -inf", MK_THD_CORRECT_SECOND_HALF_LSE, padded_lse(VALUES(0, 1, -INFINITY, -INFINITY, 4, 5, 9, 9)),
         padded_lse(VALUES(-INFINITY, 3, -INFINITY, NAN)), VALUES(0, 1, -INFINITY, 3, 4, 5, 9, 9));
  on_lse("read packed", MK_THD_READ_SECOND_HALF_LSE, packed_lse(VALUES(NAN, NAN, NAN, NAN)),
         packed_lse(VALUES(0, 1, 2, 3, 4, 5)), VALUES(2, 3, 5, 0));
  on_lse("read padded", MK_THD_READ_SECOND_HALF_LSE, padded_lse(VALUES(NAN, NAN, NAN, NAN)),
         padded_lse(VALUES(0, 1, 2, 3, 4, 5, 9, 9)), VALUES(2, 3, 5, 0));
}

static void partition(int rank, const double *wanted, int count) {
  thd_call c = call_of((mk_thd_desc){.op = MK_THD_PARTITION, .ranks = 2, .rank = rank}, DEALT);
  c.operands[OUT] = filled(array_new(1, 1, 1, count), MK_I32, 1, VALUES(-1));
  expect_result("partition", c, OUT, wanted, count);
}

Test(examples, indices) {
  partition(0, VALUES(0, 1, 6, 7, 8, 11));
  partition(1, VALUES(2, 3, 4, 5, 9, 10));

  // Five tokens in chunks of two: rank 0 holds (2, 0) and rank 1 holds (2, 1).
  thd_call c = {
      .desc = {.op = MK_THD_RING_SPANS, .ranks = 2}, .batch = 1, .starts = DEALT, .lengths = (const int[]){5}};
  c.operands[OUT] = filled(array_new(2, 3, 2, 2), MK_I32, 4, VALUES(-1));
  expect_result("ring spans", c, OUT, VALUES(0, 4, 2, 0, 0, 4, 2, 0, 2, 4, 0, 0, 0, 4, 3, 0, 0, 4, 2, 0, 2, 4, 1, 0));
}

// The graph holds the index tensor's address, not its values.
Test(examples, lengths_change_between_replays) {
  mk_context *context = test_context();
  if (!case_begin("a replayed graph")) return;
  thd_call c = call_of((mk_thd_desc){.op = MK_THD_READ_HALF, .part = MK_THD_SECOND_HALF}, HALVED);
  c.operands[INPUT] = rows(MK_BF16, VALUES(0, 1, 2, 3, 4, 5));
  c.operands[OUT] = rows(MK_BF16, VALUES(NAN, NAN, NAN));
  operand wanted = rows(MK_BF16, VALUES(1, 4, 5));
  thd_buffers b = thd_upload(&c);
  void *stream = gpu_stream_create();
  gpu_capture_begin(stream);
  EXPECT_OK(mk_thd(context, &b.desc, NULL, 0, stream));
  void *graph = gpu_capture_end(stream);
  gpu_upload(b.cu_seqlens.data, (const int[]){0, 2, 6}, sizeof HALVED);
  gpu_finish();
  gpu_graph_launch(graph, stream);
  thd_download(&c, &b);
  expect_equal("out", &c.operands[OUT].values, &wanted.values);
  gpu_graph_destroy(graph);
  gpu_stream_destroy(stream);
  array_free(&wanted.values);
  thd_buffers_free(&b);
  thd_call_free(&c);
}

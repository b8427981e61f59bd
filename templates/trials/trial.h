/* What an operation's shape.c.in uses to describe its call. */

enum { MOST_BUFFERS = 16 };

typedef enum content { RANDOM, SERIES, RESULT } content;

typedef struct buffer {
  mk_tensor tensor; /* contiguous */
  content holds;
  double first, step; /* of a series */
  float *expected;    /* of a result */
} buffer;

typedef struct trial {
  mk_device device;
  mk_context *context; /* NULL while planning */
  mk_stream stream;
  const char *kernel; /* for the descriptor's field of that name */
  double tolerance;   /* how far two right results may differ, relative to their size */
  mk_plan plan;
  void *workspace;
  buffer buffers[MOST_BUFFERS];
  int buffer_count;
} trial;

/* A shape asks for its tensors in the same order each time, so each gets the same memory. */
static inline mk_tensor next_buffer(trial *t, mk_tensor tensor, content holds, double first, double step) {
  if (t->buffer_count == MOST_BUFFERS) abort();
  buffer *b = &t->buffers[t->buffer_count++];
  tensor.data = b->tensor.data;
  b->tensor = tensor;
  b->holds = holds;
  b->first = first;
  b->step = step;
  return tensor;
}

static inline mk_tensor input(trial *t, mk_tensor tensor) { return next_buffer(t, tensor, RANDOM, 0, 0); }
static inline mk_tensor output(trial *t, mk_tensor tensor) { return next_buffer(t, tensor, RESULT, 0, 0); }

/* Of i32 or f32: first, first + step, and so on. */
static inline mk_tensor series(trial *t, mk_tensor tensor, double first, double step) {
  return next_buffer(t, tensor, SERIES, first, step);
}

#define PLAN_OR_LAUNCH(t, operation, desc)                                                                             \
  ((t)->context ? operation((t)->context, desc, (t)->workspace, (t)->plan.workspace_bytes, (t)->stream)                \
                : operation##_plan(&(t)->device, desc, &(t)->plan))

static inline mk_status plan_shape(trial *t, mk_status (*shape)(trial *), const char *kernel) {
  t->context = NULL;
  t->kernel = kernel;
  t->tolerance = 0.01;
  t->plan = mk_plan_init();
  t->buffer_count = 0;
  return shape(t);
}

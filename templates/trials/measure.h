/* Checks and times kernels on one shape, each against the kernel that dispatch takes untuned.
 * Usage: trials COMPUTE_CAPABILITY SHAPE_NUMBER SECONDS KERNEL...
 * It prints a line before and after each kernel, so that `moonkiln tune` can tell which one hung or crashed. */

#include <time.h>
#include <unistd.h>

enum { QUICK_ROUNDS = 5, CAREFUL_ROUNDS = 21, MOST_LAUNCHES = 100 };
static const double ROUND_SECONDS = 1e-3;

static mk_context *gpu;
static mk_status (*shape)(trial *t);

/* Launches in a graph, so that the host's time does not count. */
typedef struct batch {
  void *graph;
  int launches;
} batch;

static void launch(trial *t) {
  t->context = gpu;
  t->buffer_count = 0;
  must(shape(t));
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

/* Runs the planned kernel once, over results full of NaN. */
static bool is_right(trial *t) {
  bool right = true;
  DRIVER(MemAlloc_v2, (void **, size_t), &t->workspace, t->plan.workspace_bytes + 1);
  for (buffer *b = t->buffers; b < t->buffers + t->buffer_count; b++)
    if (b->holds == RESULT)
      DRIVER(MemsetD8Async, (void *, unsigned char, size_t, mk_stream), b->tensor.data, 0xff, bytes_of(&b->tensor),
             t->stream);
  launch(t);
  must(MKI_CUDA(cuda, StreamSynchronize, t->stream));
  for (buffer *b = t->buffers; b < t->buffers + t->buffer_count; b++)
    right = right && (b->holds != RESULT || result_agrees(b, t->tolerance));
  return right;
}

static batch capture(trial *t) {
  batch made = {NULL, 0};
  void *graph = NULL;
  const double start = now();
  launch(t);
  must(MKI_CUDA(cuda, StreamSynchronize, t->stream));
  made.launches = (int)fmin(ceil(ROUND_SECONDS / (now() - start)), MOST_LAUNCHES);
  DRIVER(StreamBeginCapture_v2, (mk_stream, int), t->stream, 0);
  for (int i = 0; i < made.launches; i++) launch(t);
  DRIVER(StreamEndCapture, (mk_stream, void **), t->stream, &graph);
  DRIVER(GraphInstantiateWithFlags, (void **, void *, unsigned long long), &made.graph, graph, 0);
  DRIVER(GraphDestroy, (void *), graph);
  return made;
}

static double microseconds(const trial *t, const batch *b) {
  const double start = now();
  DRIVER(GraphLaunch, (void *, mk_stream), b->graph, t->stream);
  must(MKI_CUDA(cuda, StreamSynchronize, t->stream));
  return 1e6 * (now() - start) / b->launches;
}

static int ascending(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* The two take turns, and turns at going first, so that a drifting clock favours neither. */
static void race(const trial *t, const batch pair[2], int rounds, double medians[2]) {
  double times[2][CAREFUL_ROUNDS];
  for (int round = 0; round < rounds; round++)
    for (int turn = round; turn < round + 2; turn++) times[turn % 2][round] = microseconds(t, &pair[turn % 2]);
  for (int side = 0; side < 2; side++) {
    qsort(times[side], (size_t)rounds, sizeof(double), ascending);
    medians[side] = times[side][rounds / 2];
  }
}

static void try_kernel(trial *t, const char *kernel, batch untuned) {
  double medians[2];
  printf("started\t%s\n", kernel);
  if (plan_shape(t, shape, kernel) != MK_OK) {
    printf("rejected\t%s\t%s\n", kernel, mk_last_error());
    return;
  }
  if (is_right(t)) {
    const batch pair[2] = {capture(t), untuned};
    race(t, pair, QUICK_ROUNDS, medians);
    /* One that seems faster is timed afresh: among many, some are lucky. */
    if (medians[0] < medians[1]) race(t, pair, CAREFUL_ROUNDS, medians);
    DRIVER(GraphExecDestroy, (void *), pair[0].graph);
    printf("timed\t%s\t%.2f\t%.2f\n", kernel, medians[0], medians[1]);
  } else {
    printf("rejected\t%s\tits result differs from the untuned kernel's\n", kernel);
  }
  DRIVER(MemFree_v2, (void *), t->workspace);
}

static void open_gpu(trial *t, long compute_capability) {
  char name[128];
  bool pushed = false;
  must(mk_create(&gpu, 0));
  must(mki_enter(gpu, &pushed));
  cuda = &gpu->driver;
  t->device = gpu->device;
  if (t->device.compute_capability != compute_capability)
    must(MKI_FAIL(MK_ERROR_INVALID, "these candidates are for sm_%ld, and this GPU is sm_%d", compute_capability,
                  t->device.compute_capability));
  DRIVER(StreamCreate, (mk_stream *, unsigned), &t->stream, 0);
  DRIVER(DeviceGetName, (char *, int, int), name, (int)sizeof name, gpu->cuda_device);
  printf("gpu\t%s\n", name);
}

int main(int argc, char **argv) {
  static trial t;
  if (argc < 4) return EXIT_FAILURE;
  const unsigned seconds = (unsigned)strtol(argv[3], NULL, 10);
  (void)setvbuf(stdout, NULL, _IOLBF, 0);
  shape = shapes[strtol(argv[2], NULL, 10) - 1];
  open_gpu(&t, strtol(argv[1], NULL, 10));

  must(plan_shape(&t, shape, NULL));
  for (int index = 0; index < t.buffer_count; index++) allocate(&t.buffers[index], (uint64_t)index + 1);
  alarm(seconds); /* ends the process, which is the only way to stop a kernel */
  if (!is_right(&t)) must(MKI_FAIL(MK_ERROR_CUDA, "%s gives results that are not finite", t.plan.kernel));
  const batch untuned = capture(&t);
  printf("untuned\t%s\n", t.plan.kernel);

  for (int index = 4; index < argc; index++) {
    alarm(seconds);
    try_kernel(&t, argv[index], untuned);
  }
  return EXIT_SUCCESS;
}

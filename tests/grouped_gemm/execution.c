// How a call is run must not matter: in a graph, beside others, or over and over.
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "gemm.h"

static void sizes_change_under_a_graph(const test_kernel *kernel) {
  const int sizes[][3] = {{16, 0, 3}, {1, 290, 9}, {0, 0, 0}, {64, 64, 64}};
  const gemm_case c = gemm_case_for(kernel, "graph replay", 64, 48, GROUPS(100, 100, 100));
  gemm g;
  if (!gemm_begin(&g, kernel, &c)) return;
  gemm_upload(&g);
  mk_context *fresh = NULL; // so that the kernel is first loaded during the capture
  case_assert(mk_create(&fresh, 0) == MK_OK, "%s", mk_last_error());
  void *stream = gpu_stream_create();
  gpu_capture_begin(stream);
  EXPECT_OK(gemm_launch(&g, fresh, stream));
  void *graph = gpu_capture_end(stream);
  for (int i = 0; i < COUNT_OF(sizes); i++) {
    memcpy(g.spec.sizes, sizes[i], sizeof sizes[i]);
    gemm_reset(&g);
    gpu_graph_launch(graph, stream);
    gemm_verify(&g);
  }
  gpu_graph_destroy(graph);
  gpu_stream_destroy(stream);
  mk_destroy(fresh);
  gemm_end(&g);
}

static void two_streams_at_once(const test_kernel *kernel) {
  const gemm_case cases[2] = {gemm_case_for(kernel, "two streams", 128, 64, GROUPS(64)),
                              gemm_case_for(kernel, "two streams", 48, 144, GROUPS(7, 0, 90))};
  gemm calls[2];
  void *streams[2];
  if (!gemm_begin(&calls[0], kernel, &cases[0])) return;
  case_assert(gemm_begin(&calls[1], kernel, &cases[1]), "the second stream's case was left out");
  for (int i = 0; i < 2; i++) {
    gemm_upload(&calls[i]);
    streams[i] = gpu_stream_create();
  }
  for (int turn = 0; turn < (kernel->emulated ? 2 : 200); turn++)
    EXPECT_OK(gemm_launch(&calls[turn % 2], kernel->context, streams[turn % 2]));
  for (int i = 0; i < 2; i++) {
    gemm_verify(&calls[i]);
    gpu_stream_destroy(streams[i]);
    gemm_end(&calls[i]);
  }
}

static void repeats_are_identical(const test_kernel *kernel, int rows) {
  const int width = kernel->emulated ? 32 : 256;
  const gemm_case c =
      gemm_case_for(kernel, "repeats", width, width, GROUPS(rows, rows, rows, rows, rows, rows, rows, rows));
  gemm g;
  if (!gemm_begin(&g, kernel, &c)) return;
  gemm_run(&g);
  const tensor *out = c.form == MK_GEMM_DX ? &g.device.x : c.form == MK_GEMM_DW ? &g.device.w : &g.device.y;
  char *first = malloc(2 * out->bytes), *again = first + out->bytes;
  gpu_download(first, out->allocation, out->bytes);
  for (int repeat = 0; repeat < (kernel->emulated ? 1 : 100); repeat++) {
    tensor_poison(out);
    EXPECT_OK(gemm_launch(&g, kernel->context, NULL));
    gpu_download(again, out->allocation, out->bytes);
    case_expect(memcmp(first, again, out->bytes) == 0, "repeat %d gave other bits", repeat);
  }
  free(first);
  gemm_end(&g);
}

GEMM_TEST(execution) {
  if (!kernel->thorough || has_fixed_sizes(kernel)) return;
  sizes_change_under_a_graph(kernel);
  two_streams_at_once(kernel);
  repeats_are_identical(kernel, 128);
  if (!kernel->emulated) repeats_are_identical(kernel, 256);
}

// Runs the kernel that dispatch picks, once the other process is ready too. Reports nothing, as a child cannot.
static bool is_right_beside_a_peer(int rows, int to_peer, int from_peer) {
  test_kernel kernel = {.context = test_context(), .emulated = gpu_is_emulated()};
  for (int i = 0; i < mk_kernel_count(); i++)
    if (strcmp(mk_kernel_at(i)->role, "grouped_gemm") == 0 && !kernel.info) kernel.info = mk_kernel_at(i);
  const gemm_case c = gemm_case_for(&kernel, "two processes", 128, 64, GROUPS(rows, 64));
  gemm g;
  char ready = 0;
  if (!gemm_begin(&g, &kernel, &c)) return true;
  gemm_upload(&g);
  g.desc.kernel = NULL;
  bool right = write(to_peer, &ready, 1) == 1 && read(from_peer, &ready, 1) == 1;
  for (int turn = 0; turn < (kernel.emulated ? 1 : 2000); turn++)
    right &= gemm_launch(&g, kernel.context, NULL) == MK_OK;
  array got = gemm_download(&g);
  expected wanted = gemm_reference(&g);
  right &= first_outside_bound(&got, &wanted, 1) < 0;
  expected_free(&wanted);
  array_free(&got);
  gemm_end(&g);
  return right;
}

Test(grouped_gemm, two_processes_at_once) {
  int down[2], up[2], status = 0;
  cr_assert(pipe(down) == 0 && pipe(up) == 0);
  const pid_t child = fork(); // before the driver starts, as it does not survive a fork
  cr_assert(child >= 0);
  close(child ? up[1] : down[1]);
  if (child == 0) _exit(!is_right_beside_a_peer(5, up[1], down[0]));
  cr_expect(is_right_beside_a_peer(130, down[1], up[0]), "this process's result is wrong");
  cr_expect(waitpid(child, &status, 0) == child && status == 0, "the other process's result is wrong");
}

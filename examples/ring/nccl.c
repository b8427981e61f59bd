/* Causal ring attention over NCCL, forward and backward, with one process for each GPU of this machine.
 * Every rank also runs the unsplit batch, and compares its own rows with that.
 *
 *   moonkiln generate manifest.lua --embed -o bundle
 *   nvcc -Ibundle nccl.c rank.c -lnccl -o ring && ./ring RANKS
 */
#define _POSIX_C_SOURCE 200809L
#define MOONKILN_IMPLEMENTATION
#include "moonkiln.h"

#include "../device_memory.h"
#include "rank.h"

#include <cuda_runtime.h>
#include <math.h>
#include <nccl.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SEQUENCES = 4, HEADS = 8, KV_HEADS = 2, HEAD_DIM = 128, MOST_RANKS = 64 };
static const int32_t LENGTHS[SEQUENCES] = {5000, 0, 37, 3011};

static void require(bool holds, const char *what, const char *why) {
  if (holds) return;
  fprintf(stderr, "%s: %s\n", what, why);
  exit(EXIT_FAILURE);
}

static void must_cuda(cudaError_t error) { require(error == cudaSuccess, "CUDA", cudaGetErrorString(error)); }
static void must_nccl(ncclResult_t result) { require(result == ncclSuccess, "NCCL", ncclGetErrorString(result)); }

typedef struct {
  ncclComm_t communicator;
  cudaStream_t transfer, compute; /* in falling priority */
  cudaEvent_t event;
} transport;

static void wait_for(const transport *t, cudaStream_t waiting, cudaStream_t awaited) {
  must_cuda(cudaEventRecord(t->event, awaited));
  must_cuda(cudaStreamWaitEvent(waiting, t->event, 0));
}

/* The host never waits. Transfers are queued first, so that NCCL's blocks get their SMs before attention fills all. */
static void run_pass(const ring_rank *r, ring_pass pass, const transport *t) {
  for (int32_t index = 0; index < r->ring.ranks; index++) {
    ring_transfer transfers[2];
    int count = 0;
    must(ring_transfers(r, pass, index, transfers, &count));
    wait_for(t, t->transfer, t->compute);
    must_nccl(ncclGroupStart());
    for (const ring_transfer *x = transfers; x < transfers + count; x++) {
      must_nccl(ncclSend(x->send, x->bytes, ncclChar, x->to, t->communicator, t->transfer));
      must_nccl(ncclRecv(x->receive, x->bytes, ncclChar, x->from, t->communicator, t->transfer));
    }
    must_nccl(ncclGroupEnd());
    must(ring_attend(r, pass, index, t->compute));
    wait_for(t, t->compute, t->transfer);
    must(ring_combine(r, pass, index, t->compute));
  }
}

/* Memory lasts as long as the process. */
static void *allocate(size_t bytes) { return device_new(NULL, bytes); }

static size_t count_of(const mk_tensor *t) { return (size_t)(t->shape[0] * t->stride[0]); }

static mk_tensor allocated(mk_tensor t) {
  t.data = allocate(count_of(&t) * mk_dtype_bytes(t.dtype));
  return t;
}

static void fill_random(const mk_tensor *t, uint32_t seed) {
  uint16_t *values = malloc(count_of(t) * sizeof *values);
  require(values, "malloc", "out of memory");
  bf16_fill_random(values, count_of(t), seed);
  must_cuda(cudaMemcpy(t->data, values, count_of(t) * sizeof *values, cudaMemcpyHostToDevice));
  free(values);
}

static ring_rank rank_new(mk_context *mk, int32_t ranks, int32_t rank, int64_t tokens, mk_tensor cu_seqlens) {
  const mk_tensor q = mk_tensor3(NULL, MK_BF16, tokens / ranks, HEADS, HEAD_DIM);
  const mk_tensor kv = mk_tensor4(NULL, MK_BF16, 2, tokens / ranks, KV_HEADS, HEAD_DIM);
  ring_rank r = {mk,
                 mk_ring_desc_init(),
                 allocated(q),
                 allocated(q),
                 allocated(q),
                 allocated(q),
                 allocated(kv),
                 allocated(kv),
                 .lse = allocated(mk_tensor2(NULL, MK_F32, HEADS, tokens / ranks))};
  r.ring.ranks = ranks;
  r.ring.rank = rank;
  r.ring.causal = true;
  r.ring.spans = allocated(mk_tensor4(NULL, MK_I32, ranks, 3, 2, SEQUENCES + 1));

  mk_thd_desc d = mk_thd_desc_init();
  d.op = MK_THD_RING_SPANS;
  d.out = r.ring.spans;
  d.cu_seqlens = cu_seqlens;
  d.seqlens = mk_tensor1(device_new(LENGTHS, sizeof LENGTHS), MK_I32, SEQUENCES);
  d.ranks = ranks;
  must(mk_thd(mk, &d, NULL, 0, NULL));
  must(ring_prepare(&r, allocate));
  return r;
}

/* Copies this rank's rows of a tensor of the whole batch to `own`. */
static void take_own_rows(const ring_rank *r, mk_tensor cu_seqlens, mk_tensor whole, mk_tensor own) {
  const size_t slices = own.rank == 4 ? 2 : 1, bytes = count_of(&own) / slices * mk_dtype_bytes(own.dtype);
  mk_thd_desc d = mk_thd_desc_init();
  d.op = MK_THD_TO_RANK_ORDER;
  d.out = allocated(whole);
  d.input = whole;
  d.cu_seqlens = cu_seqlens;
  d.ranks = r->ring.ranks;
  must(mk_thd(r->context, &d, NULL, 0, NULL));
  must_cuda(cudaMemcpy2D(own.data, bytes, (char *)d.out.data + r->ring.rank * bytes, r->ring.ranks * bytes, bytes,
                         slices, cudaMemcpyDeviceToDevice));
}

/* The norm of the difference, over that of the unsplit result. */
static double relative_error(const ring_rank *r, mk_tensor cu_seqlens, mk_tensor whole, mk_tensor own) {
  const mk_tensor wanted = allocated(own);
  const size_t count = count_of(&own);
  uint16_t *values = malloc(2 * count * sizeof *values);
  double difference = 0, norm = 0;
  require(values, "malloc", "out of memory");
  take_own_rows(r, cu_seqlens, whole, wanted);
  device_read(values, own.data, count * sizeof *values);
  device_read(values + count, wanted.data, count * sizeof *values);
  for (size_t i = 0; i < count; i++) {
    difference += pow(bf16_to_float(values[i]) - bf16_to_float(values[count + i]), 2);
    norm += pow(bf16_to_float(values[count + i]), 2);
  }
  free(values);
  return sqrt(difference / norm);
}

static bool run_rank(int32_t ranks, int32_t rank, const transport *t) {
  mk_context *mk = NULL;
  int32_t starts[SEQUENCES + 1] = {0};
  must(mk_create(&mk, rank));
  for (int b = 0; b < SEQUENCES; b++)
    starts[b + 1] = starts[b] + (LENGTHS[b] + 2 * ranks - 1) / (2 * ranks) * 2 * ranks;
  const mk_tensor cu_seqlens = mk_tensor1(device_new(starts, sizeof starts), MK_I32, SEQUENCES + 1);

  /* A ring of one is unsplit attention. */
  const ring_rank whole = rank_new(mk, 1, 0, starts[SEQUENCES], cu_seqlens);
  const ring_rank own = rank_new(mk, ranks, rank, starts[SEQUENCES], cu_seqlens);
  fill_random(&whole.q, 1);
  fill_random(&whole.kv, 2);
  fill_random(&whole.dout, 3);
  take_own_rows(&own, cu_seqlens, whole.q, own.q);
  take_own_rows(&own, cu_seqlens, whole.kv, own.kv);
  take_own_rows(&own, cu_seqlens, whole.dout, own.dout);
  must_cuda(cudaDeviceSynchronize());

  run_pass(&own, RING_FORWARD, t);
  run_pass(&own, RING_BACKWARD, t);
  run_pass(&whole, RING_FORWARD, t);
  run_pass(&whole, RING_BACKWARD, t);
  must_cuda(cudaDeviceSynchronize());

  const double out = relative_error(&own, cu_seqlens, whole.out, own.out);
  const double dq = relative_error(&own, cu_seqlens, whole.dq, own.dq);
  const double dkv = relative_error(&own, cu_seqlens, whole.dkv, own.dkv), bf16_epsilon = 1.0 / 128;
  printf("rank %d of %d differs from unsplit attention by: out %.2g, dq %.2g, dk and dv %.2g\n", rank, ranks, out, dq,
         dkv);
  mk_destroy(mk);
  return out <= bf16_epsilon && dq <= bf16_epsilon && dkv <= bf16_epsilon;
}

/* Rank 0 writes a copy of NCCL's id into the pipe for each rank. */
static int rank_main(int32_t ranks, int32_t rank, const int id_pipe[2]) {
  ncclUniqueId id;
  transport t;
  int lowest = 0, highest = 0;
  must_cuda(cudaSetDevice(rank));
  if (rank == 0) must_nccl(ncclGetUniqueId(&id));
  for (int32_t i = 0; rank == 0 && i < ranks; i++)
    require(write(id_pipe[1], &id, sizeof id) == sizeof id, "write", "failed");
  require(read(id_pipe[0], &id, sizeof id) == sizeof id, "read", "failed");
  must_nccl(ncclCommInitRank(&t.communicator, ranks, id, rank));
  must_cuda(cudaDeviceGetStreamPriorityRange(&lowest, &highest));
  must_cuda(cudaStreamCreateWithPriority(&t.compute, cudaStreamNonBlocking, lowest));
  must_cuda(cudaStreamCreateWithPriority(&t.transfer, cudaStreamNonBlocking, highest));
  must_cuda(cudaEventCreateWithFlags(&t.event, cudaEventDisableTiming));
  const bool right = run_rank(ranks, rank, &t);
  must_nccl(ncclCommDestroy(t.communicator));
  return right ? EXIT_SUCCESS : EXIT_FAILURE;
}

int main(int argc, char **argv) {
  const long ranks = argc == 2 ? strtol(argv[1], NULL, 10) : 0;
  pid_t children[MOST_RANKS];
  int id_pipe[2], status = 0;
  require(ranks >= 1 && ranks <= MOST_RANKS, "usage", "ring RANKS, from 1 to the number of GPUs");
  require(pipe(id_pipe) == 0, "pipe", "failed");
  setenv("NCCL_SOCKET_IFNAME", "lo", 0); /* all ranks are on this machine */
  for (int32_t rank = 0; rank < ranks; rank++) {
    children[rank] = fork();
    if (children[rank] == 0) return rank_main((int32_t)ranks, rank, id_pipe);
    if (children[rank] < 0) status = -1;
  }
  for (pid_t ended = 0; status == 0 && (ended = wait(&status)) > 0;)
    for (int32_t rank = 0; rank < ranks; rank++)
      if (children[rank] == ended) children[rank] = -1;
  /* After a failure, the others would wait for that rank forever. */
  for (int32_t rank = 0; rank < ranks; rank++)
    if (children[rank] > 0) kill(children[rank], SIGTERM);
  return status == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

/* Continues each line of token ids greedily: one prefill for the whole batch, and then a CUDA graph for each token. */
#include "llm.h"

#include <time.h>
#include <unistd.h>

#define USAGE "usage: llm [-n NEW_TOKENS] [-l LOGITS_FILE] MODEL_FOLDER <PROMPTS"

static double seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static mk_context *open_gpu(void) {
  mk_context *context = NULL;
  void *primary = NULL;
  must(mk_create(&context, 0));
  DRIVER_CALL(cuDevicePrimaryCtxRetain, (void **, int), &primary, 0);
  DRIVER_CALL(cuCtxSetCurrent, (void *), primary);
  return context;
}

/* Launches read their lengths on the device, so this one graph serves the batch as it grows. */
static void *capture_decode_step(model_engine *e) {
  void *graph = NULL, *executable = NULL;
  DRIVER_CALL(cuStreamBeginCapture_v2, (void *, int), e->stream, 0);
  engine_step(e, e->batch->count);
  DRIVER_CALL(cuStreamEndCapture, (void *, void **), e->stream, &graph);
  DRIVER_CALL(cuGraphInstantiateWithFlags, (void **, void *, unsigned long long), &executable, graph, 0);
  return executable;
}

/* A row for each sequence, in the model's dtype. */
static void write_logits(const model_engine *e, FILE *file) {
  const size_t count = (size_t)e->config->vocabulary;
  uint16_t *row = host_new(count, sizeof *row);
  for (int s = 0; s < e->batch->count; s++) {
    device_read(row, slice(e->logits, 0, s, 1).data, count * sizeof *row);
    REQUIRE(fwrite(row, sizeof *row, count, file) == count && fflush(file) == 0, "the logits cannot be written");
  }
  free(row);
}

/* Runs a step, from the graph if there is one, and says how many tokens it added. */
static int advance(model_engine *e, sequence_batch *b, void *graph, FILE *logits) {
  const int tokens = batch_prepare_step(b);
  if (graph)
    DRIVER_CALL(cuGraphLaunch, (void *, void *), graph, e->stream);
  else
    engine_step(e, tokens);
  int32_t *chosen = host_new((size_t)b->count, sizeof *chosen);
  device_read(chosen, e->next_tokens.data, bytes_of(e->next_tokens));
  if (logits) write_logits(e, logits);
  const int added = batch_extend(b, e->config, chosen);
  free(chosen);
  return added;
}

static bool goes_on(const sequence_batch *b) {
  for (int s = 0; s < b->count; s++)
    if (!b->sequences[s].has_ended) return true;
  return false;
}

static void generate(model_engine *e, sequence_batch *b, int new_tokens, FILE *logits) {
  double start = seconds();
  advance(e, b, NULL, logits);
  fprintf(stderr, "prefill: %d tokens in %.3f s\n", b->prompt_tokens, seconds() - start);

  /* The first decode step sizes the workspace, which a capture could not. */
  if (new_tokens > 1 && goes_on(b)) advance(e, b, NULL, logits);
  if (new_tokens <= 2 || !goes_on(b)) return;
  void *graph = capture_decode_step(e);
  long decoded = 0;
  start = seconds();
  for (int step = 2; step < new_tokens && goes_on(b); step++) decoded += advance(e, b, graph, logits);
  fprintf(stderr, "decode: %ld tokens at %.1f tokens a second\n", decoded, (double)decoded / (seconds() - start));
}

int main(int argc, char **argv) {
  long new_tokens = 64;
  const char *logits_path = NULL;
  for (int option; (option = getopt(argc, argv, "n:l:")) != -1;) {
    char *rest = "";
    if (option == 'n') new_tokens = strtol(optarg, &rest, 10);
    if (option == 'l') logits_path = optarg;
    REQUIRE(option != '?', USAGE);
    REQUIRE(!*rest && new_tokens > 0 && new_tokens < 1 << 24, "-n is %s; it must be from 1 to under 2^24", optarg);
  }
  REQUIRE(optind == argc - 1, USAGE);

  const double start = seconds();
  const model_config config = config_read(argv[optind]);
  json_t *checkpoint = checkpoint_open(argv[optind]);
  mk_context *context = open_gpu();
  sequence_batch batch = batch_read(stdin, &config, (int)new_tokens);
  const model_weights weights = weights_load(&config, checkpoint);
  model_engine engine = engine_new(context, &config, &weights, &batch);
  fprintf(stderr, "loaded: %d layers in %.1f s\n", config.layers, seconds() - start);

  FILE *logits = logits_path ? fopen(logits_path, "wb") : NULL;
  REQUIRE(logits || !logits_path, "%s cannot be written", logits_path);
  generate(&engine, &batch, (int)new_tokens, logits);
  for (const sequence *s = batch.sequences; s < batch.sequences + batch.count; s++)
    for (int t = s->prompt_length; t < s->length; t++) printf("%d%c", s->tokens[t], t + 1 < s->length ? ' ' : '\n');
  return EXIT_SUCCESS;
}

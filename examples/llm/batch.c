/* The sequences of a batch. Each takes pages of the cache as it grows. */
#include "llm.h"

#define SPACES " \t\r\n"

static int pages_for(int tokens) { return (tokens + PAGE_SIZE - 1) / PAGE_SIZE; }

static sequence parse_prompt(char *line, int number, const model_config *c, int new_tokens) {
  sequence s = {.tokens = host_new(strlen(line) + (size_t)new_tokens, sizeof *s.tokens)};
  for (char *word = strtok(line, SPACES), *rest; word; word = strtok(NULL, SPACES)) {
    const long token = strtol(word, &rest, 10);
    REQUIRE(!*rest && token >= 0 && token < c->vocabulary, "prompt %d has %.40s; token ids go from 0 to %d", number,
            word, c->vocabulary - 1);
    s.tokens[s.length++] = (int32_t)token;
  }
  REQUIRE(s.length > 0, "prompt %d is empty", number);
  REQUIRE(s.length <= c->max_positions - new_tokens, "prompt %d has %d tokens; %d more would pass the model's %d",
          number, s.length, new_tokens, c->max_positions);
  s.prompt_length = s.length;
  return s;
}

sequence_batch batch_read(FILE *file, const model_config *c, int new_tokens) {
  sequence_batch b = {0};
  char *line = NULL;
  for (size_t capacity = 0; getline(&line, &capacity, file) >= 0; b.count++) {
    const sequence s = parse_prompt(line, b.count + 1, c, new_tokens);
    sequence *grown = realloc(b.sequences, (size_t)(b.count + 1) * sizeof s);
    REQUIRE(grown, "there is no memory for prompt %d", b.count + 1);
    b.sequences = grown;
    b.sequences[b.count] = s;
    b.prompt_tokens += s.length;
    b.pages += pages_for(s.length + new_tokens);
    if (b.max_length < s.length + new_tokens) b.max_length = s.length + new_tokens;
  }
  free(line);
  REQUIRE(b.count > 0, "there is no prompt; give a line of token ids for each");

  b.step = on_device(mk_tensor1(NULL, MK_I32, 4 * b.count + 1 + b.prompt_tokens), NULL);
  b.starts = slice(b.step, 0, 0, b.count + 1);
  b.last_rows = slice(b.step, 0, b.count + 1, b.count);
  b.positions = slice(b.step, 0, 2 * b.count + 1, b.count);
  b.lengths = slice(b.step, 0, 3 * b.count + 1, b.count);
  b.tokens = slice(b.step, 0, 4 * b.count + 1, b.prompt_tokens);
  b.page_numbers = host_new((size_t)b.count * (size_t)pages_for(b.max_length), sizeof *b.page_numbers);
  b.page_table = on_device(mk_tensor2(NULL, MK_I32, b.count, pages_for(b.max_length)), b.page_numbers);
  return b;
}

/* A sequence that has ended keeps its row in the step, as a graph needs, but stores nothing and sees no key. */
int batch_prepare_step(sequence_batch *b) {
  const size_t count = (size_t)b->count;
  int32_t *starts = host_new(4 * count + 1 + (size_t)b->prompt_tokens, sizeof *starts), *last_rows = starts + count + 1;
  int32_t *positions = last_rows + count, *lengths = positions + count, *tokens = lengths + count;
  const int pages_before = b->pages_in_use;
  int rows = 0;
  for (int i = 0; i < b->count; i++) {
    sequence *s = &b->sequences[i];
    positions[i] = s->has_ended ? -1 : s->cached;
    lengths[i] = s->has_ended ? 0 : s->length;
    for (int t = s->cached; t < s->length; t++) tokens[rows++] = s->tokens[t];
    for (int page = pages_for(s->cached); page < pages_for(lengths[i]); page++)
      b->page_numbers[i * b->page_table.shape[1] + page] = b->pages_in_use++;
    last_rows[i] = rows - 1;
    starts[i + 1] = rows;
  }
  device_write(b->step.data, starts, (size_t)(tokens + rows - starts) * sizeof *starts);
  if (b->pages_in_use > pages_before) device_write(b->page_table.data, b->page_numbers, bytes_of(b->page_table));
  free(starts);
  return rows;
}

int batch_extend(sequence_batch *b, const model_config *c, const int32_t *tokens) {
  int added = 0;
  for (int i = 0; i < b->count; i++) {
    sequence *s = &b->sequences[i];
    if (s->has_ended) continue;
    s->cached = s->length;
    s->tokens[s->length++] = tokens[i];
    added++;
    for (size_t stop = 0; stop < json_array_size(c->stop_tokens); stop++)
      s->has_ended |= tokens[i] == json_integer_value(json_array_get(c->stop_tokens, stop));
  }
  return added;
}

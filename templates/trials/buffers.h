/* Device memory for a trial: filling its inputs, and comparing its results. */

/* Ends the program, and with it the context, which a failed launch leaves unusable. */
static void must(mk_status status) {
  if (status == MK_OK) return;
  printf("error\t%s\n", mk_last_error());
  exit(EXIT_FAILURE);
}

static const mki_driver *cuda;

/* Calls cu<name>, whose parameter list is `parameters`. */
#define DRIVER(name, parameters, ...)                                                                                  \
  do {                                                                                                                 \
    static int(*function) parameters;                                                                                  \
    if (!function) must(mki_find_symbol(cuda->library, "cu" #name, (void *)&function));                                \
    must(mki_cuda_status(cuda, "cu" #name, function(__VA_ARGS__)));                                                    \
  } while (0)

static void *host_memory(size_t bytes) {
  void *memory = calloc(bytes + 1, 1);
  must(memory ? MK_OK : MKI_FAIL(MK_ERROR_CUDA, "no host memory for %zu bytes", bytes));
  return memory;
}

static size_t elements_of(const mk_tensor *tensor) { return (size_t)(tensor->shape[0] * tensor->stride[0]); }
static size_t bytes_of(const mk_tensor *tensor) { return elements_of(tensor) * mk_dtype_bytes(tensor->dtype); }

/* The bits of a number of either sign, from 1/4 to 2 in size. Bytes are ones that make any packed weights finite. */
static uint32_t random_bits(mk_dtype dtype, uint64_t *seed) {
  const int exponent_bits = dtype == MK_F16 ? 5 : dtype == MK_E4M3 ? 4 : 8;
  const int fraction_bits = 8 * (int)mk_dtype_bytes(dtype) - 1 - exponent_bits;
  *seed = *seed * 6364136223846793005u + 1442695040888963407u;
  const uint32_t draw = (uint32_t)(*seed >> 32), exponent = (1u << (exponent_bits - 1)) - 1 - (draw >> 24) % 3;
  if (dtype == MK_U8) return 0xb8 | draw >> 29;
  return ((draw >> 23 & 1) << exponent_bits | exponent) << fraction_bits | (draw & ((1u << fraction_bits) - 1));
}

static uint32_t series_bits(const buffer *b, size_t index) {
  const double value = b->first + b->step * (double)index;
  const float single = (float)value;
  uint32_t bits = 0;
  memcpy(&bits, &single, sizeof bits);
  return b->tensor.dtype == MK_I32 ? (uint32_t)value : bits;
}

/* Random data repeats after a prime number of elements, which is quick and lines up with no tile. */
static void allocate(buffer *b, uint64_t seed) {
  enum { PERIOD = 1000003 };
  const size_t size = mk_dtype_bytes(b->tensor.dtype), count = elements_of(&b->tensor);
  const size_t fresh = b->holds == RANDOM && count > PERIOD ? (size_t)PERIOD : count;
  DRIVER(MemAlloc_v2, (void **, size_t), &b->tensor.data, count * size);
  if (b->holds == RESULT) return;
  char *values = (char *)host_memory(fresh * size);
  for (size_t i = 0; i < fresh; i++) {
    const uint32_t bits = b->holds == RANDOM ? random_bits(b->tensor.dtype, &seed) : series_bits(b, i);
    memcpy(values + i * size, &bits, size);
  }
  for (size_t done = 0; done < count; done += fresh)
    DRIVER(MemcpyHtoD_v2, (void *, const void *, size_t), (char *)b->tensor.data + done * size, values,
           (count - done < fresh ? count - done : fresh) * size);
  free(values);
}

/* Results are f32, bf16 or f16. */
static float result_at(const void *values, mk_dtype dtype, size_t index) {
  if (dtype == MK_F32) return ((const float *)values)[index];
  const uint32_t half = ((const uint16_t *)values)[index];
  const uint32_t bits = dtype == MK_BF16 ? half << 16 : (half & 0x8000) << 16 | (half & 0x7fff) << 13;
  float value = 0;
  memcpy(&value, &bits, sizeof value);
  return dtype == MK_BF16 ? value : (half & 0x7c00) == 0x7c00 ? NAN : value * 0x1p112f;
}

/* The first result that is read becomes the expected one. Later ones must be close overall, and nowhere far off. */
static bool result_agrees(buffer *b, double tolerance) {
  const size_t count = elements_of(&b->tensor);
  const bool is_first = !b->expected;
  void *values = host_memory(bytes_of(&b->tensor));
  double squares = 0, squared_errors = 0, largest = 0, largest_error = 0;
  DRIVER(MemcpyDtoH_v2, (void *, const void *, size_t), values, b->tensor.data, bytes_of(&b->tensor));
  if (is_first) b->expected = (float *)host_memory(count * sizeof(float));
  for (size_t i = 0; i < count; i++) {
    const float value = result_at(values, b->tensor.dtype, i);
    if (is_first) b->expected[i] = value;
    const double size = fabs(b->expected[i]), error = fabs(value - b->expected[i]);
    squares += size * size;
    squared_errors += error * error;
    largest = size > largest ? size : largest;
    largest_error = error > largest_error ? error : largest_error;
  }
  free(values);
  return squared_errors <= tolerance * tolerance * squares && largest_error <= 2 * tolerance * largest;
}

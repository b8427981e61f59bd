#include "wgmma.h"
#include "../core/fragments.h"
#include "../core/shared.h"

#include <deque>

using namespace emu;

namespace {

constexpr size_t M = 64, THREADS = 128;
constexpr size_t STRIDE = 256 + 8; // of B and D; not a power of two, for the cache's sake

// Calls visit(address, mn, k) for each 16 bytes of rows [first, end) of an operand. From element (mn, k) those bytes
// run along k in a K-major operand, and along mn otherwise.
template <class Visit>
void each_chunk(uint64_t descriptor, Source source, Format format, uint32_t first, uint32_t end, Visit visit) {
  const auto field = [&](int bit) { return static_cast<uint32_t>(descriptor >> bit & 0x3FFF) * 16; };
  const uint32_t start = field(0), leading = field(16), stride = field(32);
  const uint32_t width = descriptor >> 62 ? 256 >> (descriptor >> 62) : 16;
  if (source == Source::s) {
    const uint32_t second_half = width == 16 ? leading : 16;
    for (uint32_t mn = first; mn < end; mn++) {
      const uint32_t row = start + mn / 8 * stride + mn % 8 * width;
      visit(swizzle(row, width), mn, 0);
      visit(swizzle(row + second_half, width), mn, 16 / bytes_of(format));
    }
    return;
  }
  const uint32_t next_panel = width == 16 ? stride : leading, next_eight = width == 16 ? leading : stride;
  for (uint32_t mn = first; mn < end; mn += 8) {
    const uint32_t column = start + mn * 2 / width * next_panel + mn * 2 % width;
    for (uint32_t k = 0; k < 16; k++) visit(swizzle(column + k / 8 * next_eight + k % 8 * width, width), mn, k);
  }
}

// What all the warpgroup's threads must agree on.
struct Issue {
  WgmmaShape shape;
  uint64_t a, b;
  bool accumulate;
  int group, line;

  bool operator==(const Issue &other) const {
    return shape.n == other.shape.n && a == other.a && b == other.b && accumulate == other.accumulate &&
           group == other.group && line == other.line;
  }
};

struct Product : Issue {
  explicit Product(const Issue &issue) : Issue(issue) {}
  int lanes_issued[4] = {};
  bool reading_b = false;
  float *d[THREADS];
  uint32_t a_registers[THREADS][4];

  // A warp reads its own 16 rows of A, and all of B.
  void begin_reading(uint32_t warp) {
    Shared &shared = unit<Shared>();
    const auto begin = [&](uint32_t address, size_t, size_t) { shared.begin_read(address); };
    if (shape.a != Source::r) each_chunk(a, shape.a, shape.format, 16 * warp, 16 * warp + 16, begin);
    if (!reading_b) each_chunk(b, shape.b, shape.format, 0, shape.n, begin);
    reading_b = true;
  }

  template <class Bits> void add_to(float *sums) const {
    constexpr size_t K = DEPTH<Bits>;
    alignas(32) static float a_values[M * K], b_values[K * STRIDE];
    Shared &shared = unit<Shared>();
    const float *values = values_of(shape.format);
    if (shape.a == Source::r)
      for (size_t t = 0; t < THREADS; t++) gather_a<Bits>(&a_values[t / 32 * 16 * K], t % 32, a_registers[t], values);
    else
      each_chunk(a, shape.a, shape.format, 0, M, [&](uint32_t address, size_t m, size_t k) {
        widen<Bits, 16>(&a_values[m * K + k], shape.a == Source::s ? 1 : K, shared.end_read(address), values);
      });
    each_chunk(b, shape.b, shape.format, 0, shape.n, [&](uint32_t address, size_t n, size_t k) {
      widen<Bits, 16>(&b_values[k * STRIDE + n], shape.b == Source::s ? STRIDE : 1, shared.end_read(address), values);
    });
    multiply_add(sums, a_values, b_values, M, shape.n, K, STRIDE);
  }
};

struct Warpgroup {
  std::deque<Product> in_flight;
  size_t finished = 0;
  struct {
    size_t issued;
    int committed;
    bool fenced;
  } threads[THREADS] = {};
  int warps_waiting = 0;
  WaitList waiting;

  // The sums stay in one matrix along a chain of products on the same registers.
  void finish_groups_before(int group) {
    alignas(32) static float sums[M * STRIDE];
    const auto rows_of = [](size_t thread) { return &sums[thread / 32 * 16 * STRIDE]; };
    for (bool chained = false; !in_flight.empty() && in_flight[0].group < group; in_flight.pop_front(), finished++) {
      const Product &product = in_flight[0];
      const size_t n = product.shape.n;
      if (!product.accumulate)
        for (size_t row = 0; row < M; row++) memset(&sums[row * STRIDE], 0, n * sizeof(float));
      else if (!chained)
        for (size_t t = 0; t < THREADS; t++) gather_d(rows_of(t), STRIDE, t % 32, product.d[t], n);
      bytes_of(product.shape.format) == 2 ? product.add_to<uint16_t>(sums) : product.add_to<uint8_t>(sums);
      const Product *next = in_flight.size() > 1 ? &in_flight[1] : nullptr;
      chained = next && next->group < group && next->shape.n == n && !memcmp(next->d, product.d, sizeof product.d);
      if (!chained)
        for (size_t t = 0; t < THREADS; t++) scatter_d(rows_of(t), STRIDE, t % 32, product.d[t], n);
    }
  }
};

struct Warpgroups : Unit {
  std::vector<Warpgroup> groups{(volume(launch.block) + THREADS - 1) / THREADS};

  void block_exited() override {
    for (const Warpgroup &group : groups)
      if (!group.in_flight.empty()) fault("the wgmma at line %d was never awaited", group.in_flight[0].line);
  }
};

Warpgroup &own_warpgroup() { return unit<Warpgroups>().groups[self->id / THREADS]; }

void check_descriptor(uint64_t descriptor) {
  constexpr uint64_t MODELLED = 0xC0003FFF3FFF3FFF;
  if (descriptor & ~MODELLED)
    fault("descriptor %#llx has a base offset or reserved bits set", static_cast<unsigned long long>(descriptor));
}

// Threads do not meet here: each leaves its operands in the product that the first of them created.
Product &join(WgmmaShape shape, float *d, uint64_t a, uint64_t b, bool accumulate) {
  Warpgroup &group = own_warpgroup();
  const size_t thread = self->id % THREADS;
  auto &mine = group.threads[thread];
  if (!mine.fenced) fault("no ptx_wgmma_fence comes before the first product");
  const Issue issue{shape, a, b, accumulate, mine.committed, self->site.line};
  const size_t index = mine.issued++ - group.finished;
  if (index == group.in_flight.size()) {
    check_descriptor(a), check_descriptor(b);
    group.in_flight.emplace_back(issue);
  }
  Product &product = group.in_flight[index];
  if (!(issue == product)) fault("the warpgroup disagrees on this product, begun at line %d", product.line);
  product.d[thread] = d;
  if (++product.lanes_issued[thread / 32] == 32) product.begin_reading(thread / 32);
  return product;
}

} // namespace

void emu::ptx_wgmma(WgmmaShape shape, float *d, const uint32_t *a, uint64_t b, bool accumulate, Site site) {
  EMU_ENTER(90, 90);
  memcpy(join(shape, d, 0, b, accumulate).a_registers[self->id % THREADS], a, 4 * sizeof *a);
}

void emu::ptx_wgmma(WgmmaShape shape, float *d, uint64_t a, uint64_t b, bool accumulate, Site site) {
  EMU_ENTER(90, 90);
  join(shape, d, a, b, accumulate);
}

void ptx_wgmma_fence(Site site) {
  EMU_ENTER(90, 90);
  converge(require_whole_warp);
  own_warpgroup().threads[self->id % THREADS].fenced = true;
}

void ptx_wgmma_commit(Site site) {
  EMU_ENTER(90, 90);
  own_warpgroup().threads[self->id % THREADS].committed++;
}

void emu::ptx_wgmma_wait(int pending, Site site) {
  EMU_ENTER(90, 90);
  converge([pending] {
    require_whole_warp();
    Warpgroup &group = own_warpgroup();
    if (++group.warps_waiting < 4) return group.waiting.sleep([] { return "the rest of its warpgroup"; });
    for (const auto &thread : group.threads)
      if (thread.issued != group.threads[0].issued || thread.committed != group.threads[0].committed)
        fault("the warpgroup's threads have not all issued and committed the same products");
    group.finish_groups_before(group.threads[0].committed - pending);
    group.warps_waiting = 0;
    group.waiting.wake_all();
  });
}

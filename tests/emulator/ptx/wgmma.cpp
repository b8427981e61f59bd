#include "wgmma.h"
#include "../core/fragments.h"
#include "../core/operand.h"

#include <cstring>
#include <deque>

using namespace emu;

namespace {

constexpr size_t M = 64, LARGEST_N = 256, THREADS = 128;

SharedOperand operand_of(uint64_t descriptor, Source source, Format format) {
  const uint32_t width = descriptor >> 62 ? 256 >> (descriptor >> 62) : 16;
  return SharedOperand::from(descriptor, width, source == Source::t, format);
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
  uint32_t a_words[M * DEPTH];

  // A warp reads its own 16 rows of A, and all of B.
  void begin_reading(uint32_t warp) {
    if (shape.a != Source::r) operand_of(a, shape.a, shape.format).begin_reading(16 * warp, 16 * warp + 16);
    if (!reading_b) operand_of(b, shape.b, shape.format).begin_reading(0, shape.n);
    reading_b = true;
  }

  void add_to(float *sums) {
    alignas(32) static uint32_t b_words[DEPTH * LARGEST_N];
    if (shape.a != Source::r) operand_of(a, shape.a, shape.format).read(a_words, DEPTH, 1, M);
    operand_of(b, shape.b, shape.format).read(b_words, 1, shape.n, shape.n);
    multiply_add(sums, a_words, b_words, M, shape.n, shape.format);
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
    alignas(32) static float sums[M * LARGEST_N];
    for (bool chained = false; !in_flight.empty() && in_flight[0].group < group; in_flight.pop_front(), finished++) {
      Product &product = in_flight[0];
      const size_t n = product.shape.n;
      if (!product.accumulate)
        memset(sums, 0, M * n * sizeof(float));
      else if (!chained)
        for (size_t t = 0; t < THREADS; t++) gather_d(&sums[t / 32 * 16 * n], n, t % 32, product.d[t]);
      product.add_to(sums);
      const Product *next = in_flight.size() > 1 ? &in_flight[1] : nullptr;
      chained = next && next->group < group && next->shape.n == n && !memcmp(next->d, product.d, sizeof product.d);
      if (!chained)
        for (size_t t = 0; t < THREADS; t++) scatter_d(&sums[t / 32 * 16 * n], n, t % 32, product.d[t]);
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
  gather_a(&join(shape, d, 0, b, accumulate).a_words[self->warp->id % 4 * 16 * DEPTH], self->lane, a);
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

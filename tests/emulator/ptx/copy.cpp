#include "copy.h"
#include "../core/mbarrier.h"

#include <cstring>

using namespace emu;

namespace {

struct Copy {
  const void *source;
  uint32_t address, bytes, source_bytes; // zeros make up the difference
  int group, serial;
};

struct ThreadCopies {
  std::vector<Copy> in_flight;
  int issued = 0, committed = 0;

  template <class Predicate> void land_while(Predicate due) {
    Shared &shared = unit<Shared>();
    auto copy = in_flight.begin();
    for (; copy != in_flight.end() && due(*copy); ++copy) {
      uint8_t *to = shared.end_write(copy->address, copy->bytes, Proxy::generic);
      memset(to, 0, copy->bytes);
      if (copy->source_bytes) memcpy(to, copy->source, copy->source_bytes);
    }
    in_flight.erase(in_flight.begin(), copy);
  }
};

struct Copies : Unit {
  std::vector<ThreadCopies> threads{volume(launch.block)};
};

ThreadCopies &own_copies() { return unit<Copies>().threads[self->id]; }

void start_copy(uint32_t address, const void *source, uint32_t bytes, uint32_t source_bytes) {
  if (source_bytes > bytes) fault("a copy of %u bytes cannot read %u", bytes, source_bytes);
  if (source_bytes) check_global(source, source_bytes, bytes);
  own_shared(address).begin_write(address, bytes);
  ThreadCopies &copies = own_copies();
  copies.in_flight.push_back({source, address, bytes, source_bytes, copies.committed, copies.issued++});
}

} // namespace

void ptx_copy_async(uint32_t address, const void *source, bool present, Site site) {
  EMU_ENTER(80);
  start_copy(address, source, 16, present ? 16 : 0);
}

void ptx_copy_async_word(uint32_t address, const void *source, bool present, Site site) {
  EMU_ENTER(80);
  start_copy(address, source, 4, present ? 4 : 0);
}

void ptx_copy_async_bytes(uint32_t address, const void *source, int bytes, Site site) {
  EMU_ENTER(80);
  start_copy(address, source, 16, static_cast<uint32_t>(bytes));
}

void ptx_copy_commit() { own_copies().committed++; }

void emu::ptx_copy_wait(int pending, Site site) {
  EMU_ENTER(80);
  ThreadCopies &copies = own_copies();
  copies.land_while([&](const Copy &copy) { return copy.group < copies.committed - pending; });
}

void ptx_mbarrier_arrive_after_copies(uint32_t barrier, Site site) {
  EMU_ENTER(80);
  defer(own_mbarrier(barrier).waiting, [barrier, issued = own_copies().issued] {
    own_copies().land_while([&](const Copy &copy) { return copy.serial < issued; });
    mbarrier_at(barrier).arrive();
  });
}

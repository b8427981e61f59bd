#include "mbarrier.h"
#include "../core/mbarrier.h"

using namespace emu;

void ptx_mbarrier_init(uint32_t barrier, uint32_t arrivals, Site site) {
  EMU_ENTER(80);
  init_mbarrier(barrier, arrivals);
}

void ptx_mbarrier_init_fence(Site site) { EMU_ENTER(90); }

void ptx_mbarrier_arrive(uint32_t barrier, Site site) {
  EMU_ENTER(80);
  Mbarrier &state = own_mbarrier(barrier);
  state.relay.arrive();
  state.arrive();
}

void ptx_mbarrier_arrive_cluster(uint32_t barrier, Site site) {
  EMU_ENTER(90);
  Mbarrier &state = mbarrier_at(barrier);
  if (&cluster_block(barrier) == self->block) state.relay.arrive();
  state.arrive();
}

void ptx_mbarrier_arrive_expecting(uint32_t barrier, uint32_t bytes, Site site) {
  EMU_ENTER(90);
  Mbarrier &state = own_mbarrier(barrier);
  state.relay.arrive();
  state.expect_bytes(bytes);
  state.arrive();
}

void ptx_mbarrier_wait(uint32_t barrier, uint32_t parity, Site site) {
  EMU_ENTER(90);
  own_mbarrier(barrier).wait(parity);
}

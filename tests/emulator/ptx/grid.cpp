#include "grid.h"
#include "../core/shared.h"

using namespace emu;

uint32_t ptx_atomic_add(uint32_t *address, uint32_t value, Site site) {
  EMU_ENTER(80);
  check_global(address, 4, 4);
  note_progress();
  return (*address += value) - value;
}

// Grids never overlap here. The scheduler and check_global only see to it that those which might overlap do wait.
void ptx_wait_for_previous_grid() { launch.any_waited = self->block->waited_for_previous_grid = true; }

uint32_t ptx_cluster_rank(Site site) {
  EMU_ENTER(90);
  return self->block->rank;
}

void ptx_sync_cluster(Site site) {
  EMU_ENTER(90);
  Cluster &cluster = *self->block->cluster;
  cluster.arrived++;
  self->block->cluster_relay.arrive();
  if (!cluster.try_release())
    cluster.waiting.sleep(
        [&] { return format("the cluster (%u of %u threads)", cluster.arrived, cluster.live_threads); });
  self->block->cluster_relay.leave();
}

uint32_t ptx_cluster_address(uint32_t address, uint32_t rank, Site site) {
  EMU_ENTER(90);
  return shared_address(rank, offset_of(address));
}

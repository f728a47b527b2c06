#include "weft/distributed/launch/hosts.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "weft/jit/runtime/environment.h"

namespace weft::distributed {

Communicator ranks_of_this_host(const Communicator& world) {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  const std::vector<std::string> names = world.all_gather(std::string(name.data()), "the hosts' names");
  std::vector<int> ranks;
  for (int rank = 0; rank < world.size(); ++rank) {
    if (names[rank] == names[world.rank()]) ranks.push_back(rank);
  }
  return world.group(ranks);
}

void undo_default_binding() {
  using jit::environment;
  const std::string ranks = environment("OMPI_COMM_WORLD_SIZE");
  if (environment("OMPI_MCA_orte_bound_at_launch") != "1" || (ranks != "1" && ranks != "2")) return;
  for (const char* choice : {"hwloc_base_binding_policy", "hwloc_base_cpu_list", "hwloc_base_cpu_set",
                             "rmaps_base_mapping_policy", "rmaps_base_cpus_per_rank", "orte_rankfile"}) {
    if (!environment((std::string("OMPI_MCA_") + choice).c_str()).empty()) return;
  }
  cpu_set_t launchers;
  if (sched_getaffinity(getppid(), sizeof(launchers), &launchers) == 0)
    sched_setaffinity(0, sizeof(launchers), &launchers);
}

int share_of_processors(const Communicator& host) {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) != 0) CPU_ZERO(&allowed);
  std::vector<int64_t> own(CPU_SETSIZE);
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) own[cpu] = CPU_ISSET(cpu, &allowed) ? 1 : 0;
  const std::vector<int64_t> all = host.all_gather(own, "the ranks' processors");
  double share = 0;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    int64_t users = 0;
    for (int rank = 0; rank < host.size(); ++rank) users += all[rank * own.size() + cpu];
    if (own[cpu] == 1) share += 1.0 / static_cast<double>(users);
  }
  // Rounded down, but not for an error of rounding: the others wait for a rank whose thread has no core.
  return std::max(static_cast<int>(share + 1e-6), 1);
}

}  // namespace weft::distributed

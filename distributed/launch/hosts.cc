#include "weft/distributed/launch/hosts.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <string>
#include <vector>

#include "weft/jit/cuda/runtime/driver.h"
#include "weft/jit/runtime/environment.h"
#include "weft/jit/runtime/runtime.h"
#include "weft/jit/runtime/stream.h"

namespace weft::distributed {
namespace {

using jit::environment;

/// Open MPI 4 hands its flags on as variables, and both versions take variables in place of flags.
bool has_binding_variable() {
  for (const char* choice :
       {"hwloc_base_binding_policy", "hwloc_base_cpu_list", "hwloc_base_cpu_set", "rmaps_base_mapping_policy",
        "rmaps_base_cpus_per_rank", "orte_rankfile", "hwloc_default_binding_policy", "hwloc_default_cpu_list",
        "rmaps_default_mapping_policy"}) {
    for (const std::string prefix : {"OMPI_MCA_", "PRTE_MCA_"}) {
      if (!environment((prefix + choice).c_str()).empty()) return true;
    }
  }
  return false;
}

/// Open MPI 5's flags show only on the command line of its launcher, prterun. On other hosts the parent is a
/// daemon that does not show them.
bool is_child_of_prterun_without_binding_flags() {
  std::ifstream command_line(absl::StrCat("/proc/", getppid(), "/cmdline"));
  std::string word;
  if (!std::getline(command_line, word, '\0') || !word.ends_with("prterun")) return false;
  while (std::getline(command_line, word, '\0')) {
    const std::string flag = absl::StrReplaceAll(word, {{"-", ""}});
    for (const char* choice : {"bindto", "mapby", "cpuset", "cpulist", "cpusper", "rankfile"}) {
      if (word.starts_with('-') && flag.starts_with(choice)) return false;
    }
  }
  return true;
}

bool is_bound_by_default() {
  return !has_binding_variable() &&
         (environment("OMPI_MCA_orte_bound_at_launch") == "1" || is_child_of_prterun_without_binding_flags());
}

/// Its 16 bytes. Each instance of a partitioned GPU has its own.
std::string uuid_of(Device gpu) {
  // This makes the GPU's context the current one.
  static_cast<void>(Stream::current(gpu).native_handle());
  int handle = 0;
  jit::cuda::Entry<int*>("cuCtxGetDevice")(&handle);
  std::string uuid(16, '\0');
  jit::cuda::Entry<char*, int>("cuDeviceGetUuid_v2")(uuid.data(), handle);
  return uuid;
}

}  // namespace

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
  const std::string ranks = environment("OMPI_COMM_WORLD_SIZE");
  if ((ranks != "1" && ranks != "2") || !is_bound_by_default()) return;
  cpu_set_t launchers;
  if (sched_getaffinity(getppid(), sizeof(launchers), &launchers) == 0)
    sched_setaffinity(0, sizeof(launchers), &launchers);
}

int share_gpu(const Communicator& world, Device gpu) {
  const std::vector<std::string> all = world.all_gather(uuid_of(gpu), "the GPUs' UUIDs");
  const bool may_share = !environment("NCCL_HOSTID").empty();
  for (int rank = 0; rank < world.size() && !may_share; ++rank) {
    if (const auto first = std::ranges::find(all, all[rank]) - all.begin(); first != rank) {
      throw DeviceError(
          absl::StrCat("ranks ", first, " and ", rank, " have the same GPU, and each needs one of its own"));
    }
  }
  const auto sharers = static_cast<int>(std::ranges::count(all, all[world.rank()]));
  gpu.runtime().allocator().share_among(sharers);
  return sharers;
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

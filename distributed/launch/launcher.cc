#include "weft/distributed/launch/launcher.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include <array>

#include "weft/jit/runtime/environment.h"

namespace weft::distributed {
namespace {

bool is_set(const char* variable) { return !jit::environment(variable).empty(); }

std::optional<int> number_in(const char* variable) {
  int number = 0;
  return absl::SimpleAtoi(jit::environment(variable), &number) ? std::optional(number) : std::nullopt;
}

struct Convention {
  const char* launcher;
  /// A variable that only the launched processes have, and the one that counts them.
  const char* marker;
  const char* size;
  /// Launchers nest, as torchrun does inside srun, and the inner one's processes inherit the outer one's
  /// variables. If this one has started a single process, those are not looked at.
  bool is_innermost;
};

// SLURM_NTASKS would not do: a batch script has it too, and is one process.
constexpr std::array kConventions{
    Convention{"torchrun", "TORCHELASTIC_RUN_ID", "WORLD_SIZE", true},
    Convention{"mpirun", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", true},
    Convention{"srun", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_NUM_TASKS", false},
    Convention{"a PMI launcher", "PMI_SIZE", "PMI_SIZE", false},
    Convention{"a PyTorch launcher such as torchrun", "RANK", "WORLD_SIZE", false},
};

}  // namespace

std::string Launcher::cannot_join(const std::string& cause) const {
  return absl::StrCat(name, " has started ", ranks ? absl::StrCat(*ranks) : "several",
                      " ranks, which cannot join: ", cause,
                      ". Start them with Open MPI's mpirun or with srun --mpi=pmix, or set "
                      "WEFT_SINGLE_PROCESS=1 to run each on its own");
}

std::optional<Launcher> find_launcher() {
  if (jit::environment("WEFT_SINGLE_PROCESS") == "1") return std::nullopt;
  const bool serves_mpi = is_set("OMPI_COMM_WORLD_SIZE") || is_set("PMIX_RANK") || is_set("PMI_SIZE");
  bool is_counted = false;
  for (const Convention& convention : kConventions) {
    const std::optional<int> ranks = number_in(convention.size);
    if (!is_set(convention.marker) || !ranks) continue;
    // torchrun's workers would share the one PMIx identity that an outer launcher gave to torchrun itself.
    const bool is_torchrun = &convention == &kConventions.front();
    if (*ranks > 1) return Launcher{convention.launcher, ranks, serves_mpi && !is_torchrun};
    if (convention.is_innermost) return std::nullopt;
    is_counted = true;
  }
  // PMIx has no variable for the count, so only MPI can tell. Without a namespace there is no server to ask.
  if (number_in("PMIX_RANK") > 0 || (!is_counted && is_set("PMIX_RANK") && is_set("PMIX_NAMESPACE")))
    return Launcher{"a PMIx launcher", std::nullopt, true};
  return std::nullopt;
}

}  // namespace weft::distributed

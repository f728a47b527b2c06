#include "weft/distributed/job.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <set>
#include <utility>

#include "weft/distributed/collectives/nccl_channel.h"
#include "weft/distributed/launch/hosts.h"
#include "weft/distributed/launch/mpi_transport.h"
#include "weft/jit/runtime/environment.h"
#include "weft/jit/runtime/runtime.h"
#include "weft/jit/tune/results.h"

namespace weft::distributed {
namespace {

/// How long a rank that has failed waits for the others to fail too.
constexpr Seconds kGrace{2};

Seconds patience() {
  const std::string text = jit::environment("WEFT_COLLECTIVE_TIMEOUT");
  double seconds = 600;
  if (!text.empty() && !(absl::SimpleAtod(text, &seconds) && seconds > 0))
    throw ValueError("WEFT_COLLECTIVE_TIMEOUT is \"" + text + "\", needs a number of seconds above 0");
  return Seconds(seconds);
}

}  // namespace

struct Job::Launch {
  MpiSession session;
  /// Apart from the world, whose collectives a failure leaves half done.
  Communicator failing{session.new_transport(), kGrace};
};

Job::Job(std::function<void(const std::string&)> report) : report_(std::move(report)) {
  undo_default_binding();
  const std::optional<Launcher> launcher = find_launcher();
  if (!launcher) return;
  set_nccl_defaults();
  const Seconds limit = patience();
  launch_ = std::make_unique<Launch>(MpiSession(*launcher, report_));
  world_ = Communicator(launch_->session.new_transport(), limit);
  host_ = ranks_of_this_host(world_);
  if (world_.size() == 1) return;

  const int threads = share_of_processors(host_);
  if (jit::environment("WEFT_CPU_THREADS").empty()) set_cpu_threads(threads);
  Device::cpu().runtime().allocator().share_among(host_.size());
  // Copies that ranks compute apart stay equal only if all round alike.
  tune::adopt_results(world_.broadcast(tune::export_results(), "the tuning winners"));
}

Job::~Job() {
  if (!launch_) return;
  if (std::uncaught_exceptions() > 0)
    launch_->session.abort("an exception has ended this rank", EXIT_FAILURE);
  // The GPUs part before the hosts do.
  world_ = host_ = Communicator();
  launch_->session.finalize();
}

Device Job::gpu() const {
  const int count = cuda_device_count();
  const bool is_assigned = count == 1 && !jit::environment("CUDA_VISIBLE_DEVICES").empty();
  // NCCL lets two ranks share a GPU only if it takes them for different hosts.
  if (count > 0 && count < host_.size() && !is_assigned && jit::environment("NCCL_HOSTID").empty()) {
    throw DeviceError(absl::StrCat("this host has ", host_.size(),
                                   " ranks, which each need a GPU of their own, and it shows ", count));
  }
  return Device::cuda(host_.rank() % std::max(count, 1));
}

void Job::fail(const std::string& message, int status) const {
  std::vector<std::string> messages{message};
  try {
    if (launch_) messages = launch_->failing.all_gather(message, "the failures");
  } catch (const Error&) {
    launch_->session.abort(message, status);
  }
  const bool is_common = std::ranges::count(messages, message) == std::ssize(messages);
  std::set<std::string> shown;
  for (size_t rank = 0; rank < messages.size() && world_.rank() == 0; ++rank) {
    if (shown.insert(messages[rank]).second)
      report_(is_common ? message : absl::StrCat("rank ", rank, ": ", messages[rank]));
  }
  std::fflush(nullptr);
  if (launch_) launch_->session.finalize();
  // No destructor runs, since one might wait for a collective that another rank never joined.
  std::_Exit(status);
}

}  // namespace weft::distributed

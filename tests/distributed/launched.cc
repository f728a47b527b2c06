#include "weft/tests/distributed/launched.h"

#include <gtest/gtest.h>

#include <iostream>
#include <optional>

#include "weft/distributed/job.h"
#include "weft/distributed/launch/launcher.h"
#include "weft/jit/runtime/runtime.h"
#include "weft/tests/support/ranks.h"

namespace weft::test {
namespace {

class Launch : public testing::Environment {
 public:
  void SetUp() override {
    if (distributed::find_launcher())
      job.emplace([](const std::string& message) { std::cerr << "weft: " + message + "\n"; });
  }
  void TearDown() override { job.reset(); }

  std::optional<distributed::Job> job;
};

Launch* const launch = static_cast<Launch*>(testing::AddGlobalTestEnvironment(new Launch));

}  // namespace

void in_each_world(const std::function<void(const distributed::Communicator&, Device)>& work) {
  const std::optional<distributed::Job>& job = launch->job;
  const Device device = job && cuda_device_count() > 0 ? job->gpu() : Device::cpu();
  device.runtime().allocator().poison(true);
  if (job) {
    try {
      work(job->world(), device);
    } catch (const std::exception& error) {
      job->fail(error.what(), 1);
    }
  } else {
    for (const int count : {1, 2, 3}) on_ranks(count, [&](const auto& world) { work(world, device); });
  }
}

}  // namespace weft::test

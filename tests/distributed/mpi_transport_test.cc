#include "weft/distributed/launch/mpi_transport.h"

#include <gtest/gtest.h>

#include <array>
#include <chrono>
#include <thread>

namespace weft::test {
namespace {

// tests/distributed/launchers runs this with the mock of MPI, and reads what that prints.
TEST(MockMpi, DISABLED_IsAbortedFromAnotherThreadDuringACall) {
  const distributed::MpiSession session({.serves_mpi = true}, [](const std::string& /*message*/) {});
  const auto transport = session.new_transport();
  const std::jthread watchdog([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    transport->abort("stuck");
  });
  EXPECT_EQ(transport->start(std::array{distributed::Transport::Swap{}}, 0)->waiting_for(), 0);
}

}  // namespace
}  // namespace weft::test

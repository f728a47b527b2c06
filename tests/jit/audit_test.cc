#include "weft/jit/audit.h"

#include "weft/jit/compare.h"
#include "weft/jit/launch.h"
#include "weft/tests/support/matchers.h"
#include "weft/tests/support/tensors.h"

namespace weft::test {
namespace {

using namespace dsl;
using testing::ElementsAre;
using testing::MatchesRegex;

void scatter(In places, Out stored, Out counted, InOut rewritten) {
  for (Scalar i : tiles(places.size(0), 2)) {
    const Tile at = places.load({i}, {2});
    stored.store_at({at}, 1);
    counted.atomic_add_at({at & 3}, 1);
    for (const int value : {1, 2}) rewritten.store_at({i}, value);
  }
}

std::vector<std::string> findings_for(const std::vector<int64_t>& places) {
  const Device device = Device::interpreter();
  const auto output = [&] { return Tensor::zeros({4}, i32, device); };
  const Audit audit;
  launch(scatter, integers(places, device), output(), output(), output());
  std::vector<std::string> lines;
  for (const Audit::Finding& finding : audit.findings()) lines.push_back(to_string(finding));
  return lines;
}

TEST(Audit, NamesTheLineOfEachKindOfFault) {
  const auto line = [](const std::string& what) {
    return MatchesRegex(".*audit_test.cc:[0-9]+: scatter: " + what);
  };
  EXPECT_THAT(findings_for({0, 1, 2, 3}), testing::IsEmpty());
  EXPECT_THAT(findings_for({0, 7, -1, 3}), ElementsAre(line("2 elements lie outside the view")));
  EXPECT_THAT(findings_for({0, 1, 1, 0}),
              ElementsAre(line("2 elements are also written by another instance")));
  EXPECT_THAT(findings_for({0, 0, 2, 2}), ElementsAre(line("2 elements of an Out are written twice")));
}

constexpr uint_least32_t kAssignmentsLine = Location::current().line() + 5;
void assignments(In x, Out y) {
  for ([[maybe_unused]] Scalar instance : grid(1)) {
    Tile total = x.load({0}, {4});
    Tile wide = zeros({4});
    for ([[maybe_unused]] Scalar i : range(1000)) total += 1.0F;
    wide = total;
    wide = sum(wide, 0);
    y.store({0}, wide);
    // These are exact, or say what they mean.
    wide = 3;
    total = wide;
    total = (wide / 7).to(bf16);
    wide = sum(wide, 0).broadcast({4});
  }
}

Tensor run_assignments(const Tensor& x) {
  Tensor y = Tensor::empty({4}, f32, x.device());
  launch(assignments, x, y);
  return y;
}

TEST(Audit, NamesAssignmentsThatRoundOrBroadcast) {
  const auto at = [](uint_least32_t line, const std::string& what) {
    return testing::HasSubstr("audit_test.cc:" + std::to_string(line) + ": assignments: " + what);
  };
  const auto rounds = at(kAssignmentsLine, "2976 elements lose precision");
  const auto broadcasts = at(kAssignmentsLine + 2, "4 elements are copies");
  const Audit audit;
  testing::internal::CaptureStderr();
  check_against_interpreter(run_assignments, {Tensor::zeros({4}, bf16, Device::cpu())});
  EXPECT_THAT(testing::internal::GetCapturedStderr(), testing::AllOf(rounds, broadcasts));
  ASSERT_EQ(audit.findings().size(), 2);
  EXPECT_THAT(to_string(audit.findings()[0]), rounds);
  EXPECT_THAT(to_string(audit.findings()[1]), broadcasts);
}

TEST(CheckRepeatable, NamesTheRunThatDiffersEvenInOneTensorThatIsRewritten) {
  const Tensor x = Tensor::zeros({5000}, f32, Device::cpu());
  int run = 0;
  const auto changes_in_run_7 = [&] {
    if (++run == 7)
      x.slice(0, 4999, 5000).upload(Tensor::from_floats({-0.0F}, {1}, f32, x.device()).to_bytes());
    return std::vector{x};
  };
  EXPECT_THAT(message_of<MismatchError>([&] { check_repeatable("zeros", changes_in_run_7); }),
              "zeros: result 0 of run 7 differs from the first run's in 1 of 20000 bytes");
  EXPECT_NO_THROW(check_repeatable("zeros", changes_in_run_7, 5));
}

}  // namespace
}  // namespace weft::test

#include "weft/jit/audit.h"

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

}  // namespace
}  // namespace weft::test

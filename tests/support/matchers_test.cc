#include "weft/tests/support/matchers.h"

#include <cmath>

namespace weft::test {
namespace {

using testing::Not;

TEST(Matchers, RefuseAWrongValueShapeOrNaN) {
  const Tensor x = Array({3}, {1, 2, NAN}).to(Device::interpreter());
  EXPECT_THAT(x, IsExactly({{3}, {1, 2, NAN}}));
  EXPECT_THAT(x, IsClose({{3}, {1, 2.01, NAN}}, tolerance(bf16)));
  EXPECT_THAT(x, Not(IsClose({{3}, {1, 2.02, NAN}}, tolerance(bf16))));
  EXPECT_THAT(x, Not(IsClose({{3}, {1, 2.0001, NAN}}, tolerance(f32))));
  EXPECT_THAT(x, Not(IsClose({{3}, {1, 2, 3}}, 1)));
  EXPECT_THAT(x, Not(IsClose({{3}, {1, INFINITY, NAN}}, 1)));
  EXPECT_THAT(x, Not(IsClose({{3, 1}, {1, 2, NAN}}, 1)));
  EXPECT_THAT(Tensor(), Not(IsClose({{3}, {1, 2, NAN}}, 1)));
}

}  // namespace
}  // namespace weft::test

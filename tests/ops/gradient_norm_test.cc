#include "weft/ops/optimizer/gradient_norm.h"

#include <cmath>

#include "weft/tests/ops/common.h"

namespace weft::test {
namespace {

using testing::HasSubstr;

TEST_P(EveryBackend, GradientNormSumsAllTensorsAndClips) {
  const std::vector<Tensor> tensors{randn({300, 1000}, Seed{1}, device()), randn({0}, Seed{2}, device()),
                                    randn({37}, Seed{3}, device(), bf16, 30)};
  double squares = 0;
  for (const Tensor& tensor : tensors) squares += inner(tensor, tensor);
  const Tensor total = ops::sum_of_squares(tensors);
  EXPECT_THAT(total, IsClose({{}, {squares}}, tolerance(f32, 1000)));

  const ops::GradientClip clip = ops::gradient_clip(total, 2);
  EXPECT_THAT(clip.norm, IsClose({{}, {std::sqrt(squares)}}, tolerance(f32, 1000)));
  EXPECT_THAT(clip.factor, IsClose({{}, {2 / std::sqrt(squares)}}, tolerance(f32, 1000)));
  EXPECT_THAT(clip.skip, IsExactly({{}, {0}}));
  EXPECT_THAT(ops::gradient_clip(total, INFINITY).factor, IsExactly({{}, {1}}));

  const ops::GradientClip scaled =
      ops::gradient_clip(scalar(64, device()), 1, scalar(3, device()), /*loss_scale=*/4);
  EXPECT_THAT(scaled.norm, IsClose({{}, {2}}, tolerance(f32)));
  EXPECT_THAT(scaled.skip, IsExactly({{}, {0}}));
  EXPECT_THAT(ops::gradient_clip(total, 1, scalar(INFINITY, device())).skip, IsExactly({{}, {1}}));
}

TEST(GradientNorm, ErrorsNameTheCause) {
  EXPECT_THAT(message_of<ValueError>([] { ops::sum_of_squares({}); }), HasSubstr("no tensors"));
  EXPECT_THAT(message_of<ValueError>([] { ops::gradient_clip(blank({}), NAN); }),
              HasSubstr("max_norm is nan"));
}

}  // namespace
}  // namespace weft::test

// The differentiable functions that losses are written in.
#include "weft/nn/math.h"

#include <cmath>
#include <functional>
#include <vector>

#include "weft/nn/autograd/check_gradients.h"
#include "weft/nn/autograd/tape.h"
#include "weft/nn/functions.h"
#include "weft/tests/ops/common.h"
#include "weft/tests/ops/reference.h"

namespace weft::test {
namespace {

using nn::Variable;

TEST_P(EveryBackend, LossArithmeticMatchesTheHostAndFiniteDifferences) {
  const Tensor a = randn({3, 5}, Seed{1}, device());
  const Tensor b = randn({3, 5}, Seed{2}, device());
  const auto function = [](const Variable& x, const Variable& y) {
    return nn::subtract(nn::multiply(nn::log(nn::add(nn::exp(x), 2)), nn::sigmoid(y)), nn::log_sigmoid(x));
  };
  Array expected(a);
  const Array ys(b);
  for (size_t i = 0; i < expected.values.size(); ++i) {
    const double x = expected.values[i];
    expected.values[i] = std::log(std::exp(x) + 2) / (1 + std::exp(-ys.values[i])) + std::log1p(std::exp(-x));
  }
  EXPECT_THAT(function(Variable(a), Variable(b)).value(),
              IsClose(expected, tolerance(f32, 1, /*roundings=*/8)));
  nn::check_gradients(function, {a, b});
}

TEST_P(EveryBackend, LogSigmoidKeepsItsDigitsAtBothEndsAndHasSlopeOneHalfAtZero) {
  const std::vector<float> xs{-200, -20, 0, 4.5F, 4.7F, 20};
  nn::Tape tape;
  const Variable x = Variable::tracked(Tensor::from_floats(xs, {6}, f32, device()));
  const Variable y = nn::log_sigmoid(x);
  y.gradient().add(Array::filled({6}, 1).to(device()));
  tape.backward();
  const std::vector<float> values = y.value().to_floats();
  const std::vector<float> slopes = x.gradient().value().to_floats();
  for (size_t i = 0; i < xs.size(); ++i) {
    const double at = xs[i];
    EXPECT_NEAR(values[i] / -std::log1p(std::exp(-at)), 1, 1e-4) << at;
    EXPECT_NEAR(slopes[i] * (1 + std::exp(at)), 1, 1e-4) << at;
  }
}

TEST_P(EveryBackend, SegmentSumTakesEmptyAndLongSegments) {
  const std::vector<int64_t> boundaries{0, 0, 3, 600, 600, 601};
  const Tensor x = randn({601}, Seed{1}, device());
  const Array terms(x);
  Array expected = Array::filled({5}, 0);
  for (size_t segment = 0; segment < 5; ++segment) {
    for (int64_t i = boundaries[segment]; i < boundaries[segment + 1]; ++i)
      expected.values[segment] += terms.values[i];
  }
  EXPECT_THAT(nn::segment_sum(Variable(x), boundaries).value(), IsClose(expected, tolerance(f32, 600)));
  nn::check_gradients([&](const Variable& v) { return nn::segment_sum(v, boundaries); }, {x},
                      {.elements = 16});
  EXPECT_THROW(nn::segment_sum(Variable(x), {0, 600}), ValueError);
  EXPECT_THROW(nn::segment_sum(Variable(x), {0, 5, 4, 601}), ValueError);
}

TEST_P(EveryBackend, TokenLogProbsMatchTheWholeSoftmaxInChunks) {
  // Three chunks, the last one short.
  const std::vector<int64_t> targets{3, 100, -100, 0, 7, 7, 50, -100, 99, 1};
  const Tensor hidden = randn({10, 12}, Seed{1}, device());
  const Tensor head = randn({101, 12}, Seed{2}, device(), f32, 0.3F);
  const auto log_probs = [&](const Variable& x, const Variable& weight) {
    return nn::token_log_probs(x, weight, integers(targets, device()), {.chunk_rows = 4});
  };
  const Array p = reference::softmax(reference::matmul(Array(hidden), reference::transposed(Array(head))));
  Array expected = Array::filled({10}, 0);
  for (int64_t t = 0; t < 10; ++t) expected.values[t] = targets[t] < 0 ? 0 : std::log(p(t, targets[t]));
  EXPECT_THAT(log_probs(Variable(hidden), Variable(head)).value(),
              IsClose(expected, tolerance(f32, 101, /*roundings=*/2)));
  nn::check_gradients(log_probs, {hidden, head}, {.elements = 24});
}

TEST(TokenLogProbs, NeverHoldAllLogits) {
  constexpr int64_t kTokens = 1024;
  constexpr int64_t kVocabulary = 2048;
  const Device device = Device::cpu();
  const Variable hidden = Variable::tracked(randn({kTokens, 8}, Seed{1}, device));
  const Variable head = Variable::tracked(randn({kVocabulary, 8}, Seed{2}, device));
  const size_t before = device.memory_use().allocated;
  device.reset_peak_memory();
  nn::Tape tape;
  nn::token_log_probs(hidden, head, Tensor::zeros({kTokens}, i32, device), {.chunk_rows = 32})
      .gradient()
      .add(randn({kTokens}, Seed{3}, device));
  tape.backward();
  EXPECT_TRUE(head.gradient().value().defined());
  EXPECT_LT(device.memory_use().peak_allocated - before, kTokens * kVocabulary * sizeof(float) / 8);
}

}  // namespace
}  // namespace weft::test

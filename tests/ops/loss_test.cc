#include <cmath>

#include "weft/ops/elementwise/copy.h"
#include "weft/ops/loss/cross_entropy.h"
#include "weft/ops/loss/head_part.h"
#include "weft/tests/ops/common.h"
#include "weft/tests/ops/reference.h"

namespace weft::test {
namespace {

double cross_entropy(const Array& logits, const std::vector<int64_t>& labels, double smoothing) {
  const Array p = reference::softmax(logits);
  double total = 0;
  for (int64_t t = 0; t < p.size(0); ++t) {
    if (labels[t] == -100) continue;
    total -= (1 - smoothing) * std::log(p(t, labels[t]));
    for (int64_t v = 0; v < p.size(1); ++v)
      total -= smoothing * std::log(p(t, v)) / static_cast<double>(p.size(1));
  }
  return total;
}

Array logits_of(const Array& hidden, const Array& weight) {
  return reference::matmul(hidden, reference::transposed(weight));
}

void expect_finite_differences(float cap, Device device) {
  // Three chunks, the last one short.
  const ops::CrossEntropyOptions options{.label_smoothing = 0.25F, .chunk_rows = 4, .soft_cap = cap};
  const std::vector<int64_t> labels{3, 100, -100, 0, 7, 7, 50, -100, 99, 1};
  const Tensor hidden = randn({10, 12}, Seed{1}, device);
  const Tensor weight = randn({101, 12}, Seed{2}, device, f32, 0.3F);
  const Tensor dweight = Tensor::empty(weight.shape(), f32, device);
  const auto [loss_sum, dhidden] = ops::head_cross_entropy_with_gradients(
      hidden, weight, integers(labels, device), scalar(0.125F, device), {dweight}, options);

  const Array h(hidden);
  const Array w(weight);
  const auto loss = [&](const Array& x, const Array& head) {
    Array logits = logits_of(x, head);
    for (double& logit : logits.values) logit = cap > 0 ? cap * std::tanh(logit / cap) : logit;
    return cross_entropy(logits, labels, 0.25);
  };
  const double error = tolerance(f32, 101, /*roundings=*/2);
  EXPECT_THAT(loss_sum, IsClose({{}, {loss(h, w)}}, error));
  EXPECT_THAT(dhidden,
              IsClose(0.125 * numeric_gradient([&](const Array& x) { return loss(x, w); }, h), error));
  EXPECT_THAT(dweight,
              IsClose(0.125 * numeric_gradient([&](const Array& x) { return loss(h, x); }, w), error));
  EXPECT_THAT(ops::head_cross_entropy(hidden, weight, integers(labels, device), options),
              IsClose(loss_sum, error));
}

void expect_the_parts_to_match_the_whole(float cap, Device device) {
  // Of three parts of 60 rows, the second ends in padding and the third is all padding.
  const ops::CrossEntropyOptions options{.label_smoothing = 0.25F, .soft_cap = cap};
  const Tensor labels = integers({3, 100, -100, 0, 59, 60}, device);
  const Tensor hidden = randn({6, 12}, Seed{1}, device);
  const Tensor padded = randn({180, 12}, Seed{2}, device, f32, 0.3F);
  const Tensor scale = scalar(0.125F, device);
  const Tensor expected = Tensor::zeros(padded.shape(), f32, device);
  const ops::CrossEntropyResult whole = ops::head_cross_entropy_with_gradients(
      hidden, padded.slice(0, 0, 101), labels, scale, {expected.slice(0, 0, 101)}, options);

  const Tensor dweight = Tensor::empty(padded.shape(), f32, device);
  const Tensor gathered = Tensor::zeros({3, 6, 4}, f32, device);
  const auto run = [&](int64_t part) {
    const auto gather = [&](const Tensor& own) {
      ops::copy(own, gathered.select(0, part));
      return Tensor(gathered);
    };
    const int64_t first = 60 * part;
    return ops::head_part_cross_entropy(hidden, padded.slice(0, first, first + 60), {first, 101, gather},
                                        labels, scale, {dweight.slice(0, first, first + 60)}, options);
  };
  // The first round only fills `gathered`.
  for (const int64_t part : {0, 1, 2}) run(part);
  const double error = tolerance(f32, 101, /*roundings=*/2);
  Array dhidden = Array::filled(hidden.shape());
  for (const int64_t part : {0, 1, 2}) {
    const ops::CrossEntropyResult result = run(part);
    EXPECT_THAT(result.loss_sum, IsClose(whole.loss_sum, error));
    dhidden = dhidden + result.dhidden;
  }
  EXPECT_THAT(whole.dhidden, IsClose(dhidden, error));
  EXPECT_THAT(dweight, IsClose(expected, error));
}

TEST_P(EveryBackend, CrossEntropyGradientsMatchFiniteDifferences) {
  for (const float cap : {0.0F, 1.5F}) expect_finite_differences(cap, device());
}

TEST_P(EveryBackend, CrossEntropyInPartsMatchesTheWholeAndLeavesPaddingOut) {
  for (const float cap : {0.0F, 1.5F}) expect_the_parts_to_match_the_whole(cap, device());
}

TEST_P(EveryBackend, CrossEntropyCoversAVocabularyOfSeveralTiles) {
  const std::vector<int64_t> labels{16999, -100, 0, 8192};
  const Tensor hidden = randn({4, 16}, Seed{1}, device(), bf16);
  const Tensor weight = randn({17000, 16}, Seed{2}, device(), bf16, 0.5F);
  const Tensor dweight = Tensor::empty(weight.shape(), f32, device());
  const auto [loss_sum, dhidden] = ops::head_cross_entropy_with_gradients(
      hidden, weight, integers(labels, device()), scalar(1, device()), {dweight});

  // The logits are stored in bf16.
  const Array logits = logits_of(hidden, weight).to(device(), bf16);
  Array dlogits = reference::softmax(logits);
  for (int64_t v = 0; v < 17000; ++v) dlogits(1, v) = 0;
  for (const int64_t t : {0, 2, 3}) dlogits(t, labels[t]) -= 1;
  const double error = tolerance(bf16, 17000, /*roundings=*/2);
  EXPECT_THAT(loss_sum, IsClose({{}, {cross_entropy(logits, labels, 0)}}, tolerance(f32, 17000)));
  EXPECT_THAT(dhidden, IsClose(reference::matmul(dlogits, weight), error));
  EXPECT_THAT(dweight, IsClose(reference::matmul(reference::transposed(dlogits), hidden), error));
}

TEST_P(EveryBackend, CrossEntropySurvivesATileOfOnlyMinusInfinity) {
  Array values = Array::filled({1, 17000}, -INFINITY);
  values(0, 16998) = values(0, 16999) = 0;
  const Tensor logits = values.to(device(), bf16);
  const Tensor costs = Tensor::empty({1}, f32, device());
  ops::cross_entropy_in_place(logits, integers({16999}, device()), scalar(1, device()), costs);
  Array gradient = Array::filled(values.shape);
  gradient(0, 16998) = 0.5;
  gradient(0, 16999) = -0.5;
  EXPECT_THAT(costs, IsClose({{1}, {std::log(2)}}, tolerance(f32)));
  EXPECT_THAT(logits, IsExactly(gradient));
}

TEST_P(EveryBackend, CrossEntropyCountsOnlyTheVocabularyAndShowsABadLabel) {
  constexpr ops::CrossEntropyOptions kOptions{.label_smoothing = 0.25F};
  const Tensor hidden = randn({2, 12}, Seed{1}, device());
  const Tensor weight = Tensor::zeros({101, 12}, f32, device());
  const auto loss = [&](int64_t label) {
    return ops::head_cross_entropy(hidden, weight, integers({label, -100}, device()), kOptions);
  };
  EXPECT_THAT(loss(100), IsClose({{}, {std::log(101)}}, tolerance(f32, 101)));
  EXPECT_THAT(loss(101), IsExactly({{}, {NAN}}));
  EXPECT_THAT(loss(-1), IsExactly({{}, {NAN}}));
}

TEST_P(EveryBackend, CrossEntropyOfNoTokensIsZeroWithZeroGradients) {
  const Tensor weight = randn({101, 12}, Seed{1}, device());
  const Tensor dweight = Tensor::empty(weight.shape(), f32, device());
  const auto [loss_sum, dhidden] = ops::head_cross_entropy_with_gradients(
      Tensor::empty({0, 12}, f32, device()), weight, integers({}, device()), scalar(1, device()), {dweight});
  EXPECT_THAT(loss_sum, IsExactly({{}, {0}}));
  EXPECT_EQ(dhidden.shape(), (Shape{0, 12}));
  EXPECT_THAT(dweight, IsExactly(Array::filled(weight.shape())));
}

TEST(CrossEntropy, ErrorsNameTheCause) {
  const Tensor x = blank({3, 4});
  const Tensor labels = blank({3}, i32);
  EXPECT_EQ(message_of<ShapeError>([&] { ops::head_cross_entropy(x, blank({9, 5}), labels); }),
            "head_cross_entropy: weight has shape [9, 5], needs [any, 4]");
  EXPECT_EQ(message_of<ValueError>([&] { ops::head_cross_entropy(x, x, labels, {.label_smoothing = 2}); }),
            "head_cross_entropy: label_smoothing is 2, needs to be from 0 to 1");
}

}  // namespace
}  // namespace weft::test

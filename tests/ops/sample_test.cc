#include "weft/ops/sampling/sample.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <vector>

#include "weft/tests/ops/common.h"

namespace weft::test {
namespace {

/// A token, and the middle of its share of [0, 1).
struct TokenShare {
  int64_t id;
  double middle;
  double width;
};

/// By sorting, in double.
std::vector<TokenShare> shares_of(const Array& logits, const ops::SamplingRule& rule) {
  std::vector<int64_t> order(logits.size(0));
  std::iota(order.begin(), order.end(), 0);
  if (rule.top_p < 1) std::ranges::stable_sort(order, std::greater(), [&](int64_t id) { return logits(id); });
  const auto weight = [&](int64_t id) { return std::exp(logits(id) / rule.temperature); };
  double total = 0;
  for (const int64_t id : order) total += weight(id);
  std::vector<TokenShare> shares;
  double kept = 0;
  for (const int64_t id : order) {
    if (kept >= rule.top_p * total) break;
    shares.push_back({id, kept + weight(id) / 2, weight(id)});
    kept += weight(id);
  }
  for (TokenShare& share : shares) share = {share.id, share.middle / kept, share.width / kept};
  return shares;
}

TEST_P(EveryBackend, SamplingGivesEachTokenItsShareOfTheInterval) {
  // In bf16, many logits are equal. The vocabulary takes several steps on every back end.
  const int64_t vocabulary = GetParam() == Backend::interpreter ? 300 : 9001;
  const Tensor logits = randn({vocabulary}, Seed{1}, device(), bf16);
  for (const ops::SamplingRule rule : {ops::SamplingRule{0.7, 1}, ops::SamplingRule{1.5, 0.6}}) {
    std::vector<TokenShare> shares = shares_of(logits, rule);
    // f32 sums cannot tell narrower shares from their neighbors.
    std::erase_if(shares, [](const TokenShare& share) { return share.width < 1e-5; });
    const int64_t rows = GetParam() == Backend::interpreter ? 3 : 40;
    Array uniforms = Array::filled({rows});
    Array expected = uniforms;
    for (int64_t row = 0; row < rows; ++row) {
      const TokenShare& share = shares[row * (std::ssize(shares) - 1) / (rows - 1)];
      uniforms(row) = share.middle;
      expected(row) = static_cast<double>(share.id);
    }
    EXPECT_THAT(ops::sample(logits.broadcast({rows, vocabulary}), uniforms.to(device()), rule),
                IsExactly(expected))
        << "top_p " << rule.top_p;
  }
}

TEST_P(EveryBackend, GreedySamplingTakesTheFirstBestAllowedTokenAndFlagsBadRows) {
  const Array logits{{5, 4}, {1, 3, 3, 9,        0, 0, 0,         NAN,       NAN,       0,
                              0, 0, 0, INFINITY, 0, 0, -INFINITY, -INFINITY, -INFINITY, 0}};
  const Tensor allowed = Array({4}, {1, 1, 1, 0}).to(device(), u8);
  EXPECT_THAT(
      ops::sample(logits.to(device()), Tensor::zeros({5}, f32, device()), {.temperature = 0}, allowed),
      IsExactly({{5}, {1, 0, -1, -1, -1}}));
}

TEST(Sampling, ExtremeOptionsNeverDrawAnImpossibleToken) {
  const Device device = Device::cpu();
  const Tensor logits = Array({4}, {-INFINITY, 1, 2, -INFINITY}).to(device).broadcast({2, 4});
  const Tensor ends = Array({2}, {0, 1 - 0x1p-24}).to(device);
  EXPECT_THAT(ops::sample(logits, ends, {1e300, 1}), IsExactly({{2}, {1, 2}}));
  EXPECT_THAT(ops::sample(logits, ends, {1e-300, 1}), IsExactly({{2}, {2, 2}}));
  EXPECT_THAT(ops::sample(logits, ends, {1, 1e-300}), IsExactly({{2}, {2, 2}}));
  EXPECT_THAT(ops::sample(logits, ends, {1, 1 - 1e-12}), IsExactly({{2}, {2, 1}}));
}

}  // namespace
}  // namespace weft::test

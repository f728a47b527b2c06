#include <algorithm>
#include <cmath>
#include <numeric>

#include "weft/ops/moe/balance.h"
#include "weft/ops/moe/route.h"
#include "weft/tests/ops/common.h"
#include "weft/tests/ops/reference.h"

namespace weft::test {
namespace {

Array top_ids(const Array& logits, int64_t top_k) {
  Array ids = Array::filled({logits.size(0), top_k});
  for (int64_t t = 0; t < logits.size(0); ++t) {
    std::vector<int> order(logits.size(1));
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](int e) { return std::pair(-logits(t, e), e); });
    for (int64_t j = 0; j < top_k; ++j) ids(t, j) = order[j];
  }
  return ids;
}

Array weights_of(const Array& logits, const Array& ids, bool renormalize) {
  const Array p = reference::softmax(logits);
  Array weights = ids;
  for (int64_t t = 0; t < ids.size(0); ++t) {
    double total = 0;
    for (int64_t j = 0; j < ids.size(1); ++j) total += weights(t, j) = p(t, std::lround(ids(t, j)));
    for (int64_t j = 0; renormalize && j < ids.size(1); ++j) weights(t, j) /= total;
  }
  return weights;
}

double balance_sum(const Array& logits, const Array& ids, const std::vector<int64_t>& boundaries) {
  const Array p = reference::softmax(logits);
  double total = 0;
  for (size_t b = 0; b + 1 < boundaries.size(); ++b) {
    const Array choices = reference::rows(ids, boundaries[b], boundaries[b + 1]);
    for (int64_t e = 0; e < p.size(1) && !choices.values.empty(); ++e) {
      const double share = static_cast<double>(std::ranges::count(choices.values, e)) /
                           static_cast<double>(choices.values.size());
      for (int64_t t = boundaries[b]; t < boundaries[b + 1]; ++t) total += share * p(t, e);
    }
  }
  return static_cast<double>(p.size(1)) * total;
}

struct RouteCase {
  DType dtype;
  int64_t tokens;
  int64_t experts;
  ops::RouteOptions options;
};

TEST_P(EveryBackend, RoutingAndItsGradientMatchTheHost) {
  for (const RouteCase& c : {RouteCase{bf16, 70, 32, {8, true}}, RouteCase{f32, 300, 5, {3, false}},
                             RouteCase{f16, 9, 130, {2, true}}}) {
    SCOPED_TRACE(describe(c.dtype, {c.tokens, c.experts}));
    const Tensor logits = randn({c.tokens, c.experts}, Seed{1}, device(), c.dtype);
    const Array ids = top_ids(logits, c.options.top_k);
    const ops::Routing routing = ops::route(logits, c.options);
    ASSERT_THAT(routing.ids, IsExactly(ids));
    EXPECT_THAT(routing.weights,
                IsClose(weights_of(logits, ids, c.options.renormalize), tolerance(f32, c.experts)));

    const Tensor dweights = randn(ids.shape, Seed{2}, device());
    const auto loss = [&, g = Array(dweights)](const Array& z) {
      return inner(weights_of(z, ids, c.options.renormalize), g);
    };
    EXPECT_THAT(ops::route_backward(dweights, logits, routing.ids, c.options),
                IsClose(numeric_gradient(loss, logits), tolerance(c.dtype, c.experts)));
  }
}

TEST_P(EveryBackend, RoutingBreaksTiesDownwardsAndKeepsBrokenRowsInRange) {
  constexpr double kInf = INFINITY;
  const Array logits({6, 5}, {0,     1,     1,     0,     0,     //
                              -kInf, -kInf, -kInf, -500,  0,     // -500 underflows, and so ties
                              NAN,   NAN,   NAN,   NAN,   NAN,   //
                              0,     1,     2,     NAN,   4,     //
                              0,     1,     2,     3,     kInf,  //
                              -kInf, -kInf, -kInf, -kInf, -kInf});
  const ops::Routing routing = ops::route(logits.to(device()), {.top_k = 3});
  EXPECT_THAT(routing.ids, IsExactly({{6, 3}, {1, 2, 0, 4, 0, 1, 0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2}}));
  EXPECT_THAT(routing.weights.select(0, 1), IsClose({{3}, {1, 0, 0}}, tolerance(f32)));
  EXPECT_THAT(routing.weights.slice(0, 2, 6), IsExactly(Array::filled({4, 3}, NAN)));
}

TEST_P(EveryBackend, BalanceLossAndItsGradientMatchTheHost) {
  // Rows differ in length, one is empty, and the first and last tokens are in none.
  const std::vector<int64_t> boundaries{2, 9, 9, 10, 75};
  constexpr ops::RouteOptions kOptions{.top_k = 8, .renormalize = true};
  const Tensor logits = randn({77, 32}, Seed{1}, device(), bf16);
  const Tensor ids = ops::route(logits, kOptions).ids;
  const ops::Balance balance = ops::balance_loss(logits, ids, integers(boundaries, device()));
  EXPECT_THAT(balance.loss_sum, IsClose({{}, {balance_sum(logits, ids, boundaries)}}, tolerance(f32, 77)));

  const Tensor dweights = randn(ids.shape(), Seed{2}, device());
  const auto loss = [&, chosen = Array(ids), g = Array(dweights)](const Array& z) {
    return inner(weights_of(z, chosen, /*renormalize=*/true), g) + 3 * balance_sum(z, chosen, boundaries);
  };
  EXPECT_THAT(ops::route_backward(dweights, logits, ids, kOptions, {balance, scalar(3, device())}),
              IsClose(numeric_gradient(loss, logits), tolerance(bf16, 32)));
}

TEST_P(EveryBackend, BalanceLossCountsEachTokenOfLongRowsOnce) {
  const std::vector<int64_t> boundaries{0, 1500, 4001};
  const Tensor logits = randn({4001, 32}, Seed{1}, device(), bf16);
  const Array ids = top_ids(logits, 4);
  EXPECT_THAT(ops::balance_loss(logits, ids.to(device(), i32), integers(boundaries, device())).loss_sum,
              IsClose({{}, {balance_sum(logits, ids, boundaries)}}, tolerance(f32, 4001)));
}

TEST_P(EveryBackend, BalanceLossLeavesPaddingOut) {
  const double high = std::log(3);
  const Tensor logits = Array({4, 2}, {high, 0, 0, high, high, 0, high, 0}).to(device());
  const Tensor ids = integers({0, 1, 0, 0}, device()).reshape({4, 1});
  // A loss of 1, times two real tokens.
  EXPECT_THAT(ops::balance_loss(logits, ids, integers({0, 2}, device())).loss_sum,
              IsClose({{}, {2}}, tolerance(f32)));
  EXPECT_THAT(ops::balance_loss(logits, ids, integers({0, 0}, device())).loss_sum, IsExactly({{}, {0}}));
}

TEST_P(EveryBackend, RoutingTakesNoTokens) {
  const Tensor logits = Tensor::empty({0, 5}, f32, device());
  const ops::Routing routing = ops::route(logits, {.top_k = 3});
  EXPECT_EQ(routing.ids.shape(), (Shape{0, 3}));
  EXPECT_EQ(ops::route_backward(routing.weights, logits, routing.ids, {.top_k = 3}).shape(), logits.shape());
  EXPECT_THAT(ops::balance_loss(logits, routing.ids, integers({0}, device())).loss_sum, IsExactly({{}, {0}}));
}

TEST(Routing, ErrorsNameTheCause) {
  const Tensor logits = blank({3, 4});
  const Tensor ids = blank({3, 2}, i32);
  EXPECT_EQ(message_of<ValueError>([&] { ops::route(logits, {.top_k = 5}); }),
            "route: top_k is 5, needs to be from 1 to the 4 experts");
  EXPECT_EQ(message_of<ValueError>([&] { ops::route(logits, {.top_k = 0}); }),
            "route: top_k is 0, needs to be from 1 to the 4 experts");
  EXPECT_EQ(
      message_of<DTypeError>([&] { ops::route_backward(blank({3, 2}, bf16), logits, ids, {.top_k = 2}); }),
      "route_backward: dweights is bf16, needs f32");
  EXPECT_EQ(message_of<ShapeError>([&] { ops::balance_loss(logits, ids, blank({0}, i32)); }),
            "balance_loss: boundaries is empty, needs one more element than there are rows");
}

}  // namespace
}  // namespace weft::test

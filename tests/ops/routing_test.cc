#include <algorithm>
#include <cmath>
#include <numeric>

#include "weft/nn/autograd/tape.h"
#include "weft/nn/routing.h"
#include "weft/ops/moe/balance.h"
#include "weft/ops/moe/route.h"
#include "weft/tests/ops/common.h"
#include "weft/tests/ops/reference.h"

namespace weft::test {
namespace {

using enum ops::RouterScore;

Array scores_of(const Array& logits, ops::RouterScore score) {
  if (score == softmax) return reference::softmax(logits);
  if (score == sqrt_softplus)
    return zip(logits, logits, [](double z, double) { return std::sqrt(std::log1p(std::exp(z))); });
  return zip(logits, logits, [](double z, double) { return 1 / (1 + std::exp(-z)); });
}

/// The positions of `values`, from the largest down.
std::vector<int64_t> ranking(const std::vector<double>& values) {
  std::vector<int64_t> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int64_t i) { return std::pair(-values[i], i); });
  return order;
}

Array top_ids(const Array& logits, const ops::RouteOptions& options, const std::vector<double>& bias = {}) {
  const Array p = scores_of(logits, options.score);
  const int64_t size = p.size(1) / options.groups.count;
  Array ids = Array::filled({p.size(0), options.top_k});
  for (int64_t t = 0; t < p.size(0); ++t) {
    std::vector<double> c = reference::rows(p, t, t + 1).values;
    for (size_t e = 0; e < bias.size(); ++e) c[e] += bias[e];
    std::vector<double> groups;
    for (auto first = c.begin(); first != c.end(); first += size) {
      const std::vector<int64_t> best = ranking({first, first + size});
      groups.push_back(first[best[0]] + (options.groups.top_two ? first[best[1]] : 0));
    }
    const std::vector<int64_t> best_groups = ranking(groups);
    for (int64_t g = options.groups.selected; g < options.groups.count; ++g)
      std::fill_n(c.begin() + best_groups[g] * size, size, -INFINITY);
    std::copy_n(ranking(c).begin(), options.top_k, &ids(t, 0));
  }
  return ids;
}

Array weights_of(const Array& logits, const Array& ids, const ops::Weighting& weighting) {
  const Array p = scores_of(logits, weighting.score);
  Array weights = ids;
  for (int64_t t = 0; t < ids.size(0); ++t) {
    double total = 0;
    for (int64_t j = 0; j < ids.size(1); ++j) total += weights(t, j) = p(t, std::lround(ids(t, j)));
    for (int64_t j = 0; weighting.renormalize && j < ids.size(1); ++j) weights(t, j) /= total;
  }
  return weighting.scale * weights;
}

double balance_sum(const Array& logits, const Array& ids, const std::vector<int64_t>& boundaries,
                   ops::RouterScore score = softmax) {
  const Array p = scores_of(logits, score);
  double total = 0;
  for (size_t b = 0; b + 1 < boundaries.size(); ++b) {
    const std::vector<double> choices = reference::rows(ids, boundaries[b], boundaries[b + 1]).values;
    Array shares = Array::filled({1, p.size(1)});
    for (const double id : choices) shares(0, std::lround(id)) += 1 / static_cast<double>(choices.size());
    for (int64_t t = boundaries[b]; t < boundaries[b + 1]; ++t) {
      const Array row = reference::rows(p, t, t + 1);
      total += inner(shares, row) / std::reduce(row.values.begin(), row.values.end());
    }
  }
  return static_cast<double>(p.size(1)) * total;
}

double z_sum(const Array& logits, int64_t begin, int64_t end) {
  double total = 0;
  for (int64_t t = begin; t < end; ++t) {
    double mass = 0;
    for (int64_t e = 0; e < logits.size(1); ++e) mass += std::exp(logits(t, e));
    total += std::pow(std::log(mass), 2);
  }
  return total;
}

struct RouteCase {
  DType dtype;
  int64_t tokens;
  int64_t experts;
  ops::RouteOptions options;
  DType id_type = i32;
};

TEST_P(EveryBackend, RoutingAndItsGradientMatchTheHost) {
  for (const RouteCase& c : {RouteCase{bf16, 70, 32, {8, true}}, RouteCase{f32, 300, 5, {3, false}, u32},
                             RouteCase{f16, 9, 130, {2, true, softmax, 2}},
                             RouteCase{bf16, 40, 24, {5, true, sigmoid, 2.5F, {4, 2, true}}, i64},
                             RouteCase{f32, 20, 7, {3, true, sqrt_softplus, 1.5F}},
                             RouteCase{f32, 33, 15, {3, false, sigmoid, 1.5F, {5, 1, false}}}}) {
    SCOPED_TRACE(describe(c.dtype, {c.tokens, c.experts}));
    const Tensor logits = randn({c.tokens, c.experts}, Seed{1}, device(), c.dtype);
    // So wide that many of the biased scores are negative.
    const bool biased = c.options.score == sigmoid;
    const Tensor bias = biased ? randn({c.experts}, Seed{3}, device()) : Tensor();
    const Array ids = top_ids(logits, c.options, biased ? Array(bias).values : std::vector<double>());
    const ops::Weighting weighting = c.options.weighting();
    const Array weights = weights_of(logits, ids, weighting);

    const ops::Routing routing =
        biased ? ops::route_sigmoid_grouped(logits, bias, c.options) : ops::route(logits, c.options);
    ASSERT_THAT(routing.ids, IsExactly(ids));
    EXPECT_EQ(routing.weights.dtype(), c.dtype);
    EXPECT_THAT(routing.weights, IsClose(weights, tolerance(c.dtype, c.experts)));
    const Tensor typed_ids = Tensor::from_integers(routing.ids.to_integers(), ids.shape, c.id_type, device());
    EXPECT_THAT(ops::into_training({typed_ids}, logits, weighting).weights,
                IsClose(weights, tolerance(f32, c.experts)));

    const Tensor dweights = randn(ids.shape, Seed{2}, device());
    const auto loss = [&, g = Array(dweights)](const Array& z) {
      return inner(weights_of(z, ids, weighting), g);
    };
    EXPECT_THAT(ops::selected_router_backward(dweights, logits, typed_ids, weighting),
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

TEST_P(EveryBackend, GroupedRoutingExcludesOtherGroupsAndBreaksTiesDownwards) {
  const Array logits({3, 6}, {0, 0, 0, 0, 0, 0,   //
                              1, 0, -9, 2, 0, 0,  // The best expert is not in the best group.
                              NAN, NAN, NAN, NAN, NAN, NAN});
  // Every biased score is negative, so an expert that was zeroed rather than excluded would win.
  const ops::Routing routing = ops::route_sigmoid_grouped(
      logits.to(device()), Array::filled({6}, -2).to(device()), {.top_k = 2, .groups = {3, 1, true}});
  EXPECT_THAT(routing.ids, IsExactly({{3, 2}, {0, 1, 0, 1, 0, 1}}));
  EXPECT_THAT(routing.weights,
              IsClose({{3, 2}, {0.5, 0.5, 1 / (1 + std::exp(-1)), 0.5, NAN, NAN}}, tolerance(f32)));
}

TEST_P(EveryBackend, SelectedWeightsCountRepeatsAndSpoilOnlyRowsWithABadId) {
  constexpr ops::Weighting kWeighting{sigmoid, true, 2};
  const Tensor logits = randn({3, 4}, Seed{1}, device());
  const Tensor dweights = randn({3, 3}, Seed{2}, device());
  // The last id would name expert 1 if it were cut to 32 bits.
  const Tensor ids = Tensor::from_integers(
      std::vector<int64_t>{2, 0, 2, 0, -1, 1, 0, 2, (int64_t{1} << 32) + 1}, {3, 3}, i64, device());
  const Tensor weights = Tensor::empty({3, 3}, f32, device());
  const Tensor dlogits = Tensor::empty({3, 4}, f32, device());
  ops::selected_router_weights_into(logits, ids, kWeighting, weights);
  ops::selected_router_backward_into(dweights, logits, ids, kWeighting, dlogits);

  const auto first = [](const Tensor& x) { return x.slice(0, 0, 1); };
  const auto expected = [&](const Array& z) { return weights_of(z, {{1, 3}, {2, 0, 2}}, kWeighting); };
  const auto loss = [&](const Array& z) { return inner(expected(z), first(dweights)); };
  EXPECT_THAT(first(weights), IsClose(expected(first(logits)), tolerance(f32, 4)));
  EXPECT_THAT(first(dlogits), IsClose(numeric_gradient(loss, first(logits)), tolerance(f32, 4)));
  EXPECT_THAT(weights.slice(0, 1, 3), IsExactly(Array::filled({2, 3}, NAN)));
  EXPECT_THAT(dlogits.slice(0, 1, 3), IsExactly(Array::filled({2, 4}, NAN)));
}

TEST_P(EveryBackend, RouterLossesLoadsAndTheirGradientMatchTheHost) {
  // Rows differ in length, one is empty, and the first and last tokens are in none.
  const std::vector<int64_t> boundaries{2, 9, 9, 10, 75};
  for (const ops::RouterScore score : {softmax, sigmoid}) {
    const ops::RouteOptions options{.top_k = 8, .renormalize = true, .score = score};
    const nn::Variable logits = nn::Variable::tracked(randn({77, 32}, Seed{1}, device(), bf16));
    const Tensor dweights = randn({77, 8}, Seed{2}, device());
    const nn::RouterStatistics statistics{integers(boundaries, device()),
                                          {scalar(3, device()), scalar(0, device())},
                                          {scalar(0.25F, device()), scalar(0, device())},
                                          Tensor::zeros({2, 32}, i64, device())};
    // As for a layer that is recomputed: the first run counts, and the second gives the gradient.
    const Tensor chosen = nn::route(logits, options, statistics.of_router(1)).ids;
    nn::Tape tape;
    nn::route_to(chosen, logits, options.weighting(),
                 {statistics.rows, {statistics.balance.scale}, {statistics.z.scale}})
        .weights.gradient()
        .add(dweights);
    tape.backward();

    const Array ids = chosen;
    Array loads = Array::filled({2, 32});
    const Array counted = reference::rows(ids, 2, 75);
    for (const double id : counted.values) loads(1, std::lround(id)) += 1;
    EXPECT_THAT(statistics.loads, IsExactly(loads));
    EXPECT_THAT(statistics.balance.total,
                IsClose({{}, {balance_sum(logits.value(), ids, boundaries, score)}}, tolerance(f32, 77)));
    EXPECT_THAT(statistics.z.total, IsClose({{}, {z_sum(logits.value(), 2, 75)}}, tolerance(f32, 77)));
    const auto loss = [&, g = Array(dweights)](const Array& z) {
      return inner(weights_of(z, ids, options.weighting()), g) + 3 * balance_sum(z, ids, boundaries, score) +
             0.25 * z_sum(z, 2, 75);
    };
    EXPECT_THAT(logits.gradient().value(),
                IsClose(numeric_gradient(loss, logits.value()), tolerance(bf16, 32)));
  }
}

TEST_P(EveryBackend, TheSelectionBiasMovesTowardsIdleExperts) {
  // In f32 these loads would all equal their mean.
  constexpr int64_t kMean = int64_t{1} << 40;
  const Tensor bias = Array({3}, {1, 2, 3}).to(device());
  const Tensor loads = Tensor::from_integers(std::vector{kMean + 1, kMean, kMean - 1}, {3}, i64, device());
  for (const float skip : {0.0F, 1.0F})
    ops::update_selection_bias(bias, loads, 0.25F, scalar(skip, device()));
  EXPECT_THAT(bias, IsExactly({{3}, {0.75, 2, 3.25}}));
}

TEST_P(EveryBackend, BalanceLossCountsEachTokenOfLongRowsOnce) {
  const std::vector<int64_t> boundaries{0, 1500, 4001};
  const Tensor logits = randn({4001, 32}, Seed{1}, device(), bf16);
  const Array ids = top_ids(logits, {.top_k = 4});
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
  const Tensor rows = integers({0}, device());
  const ops::Routing routing = ops::route(logits, {.top_k = 3});
  EXPECT_EQ(routing.ids.shape(), (Shape{0, 3}));
  EXPECT_EQ(ops::selected_router_backward(routing.weights, logits, routing.ids, {}).shape(), logits.shape());
  EXPECT_THAT(ops::balance_loss(logits, routing.ids, rows).loss_sum, IsExactly({{}, {0}}));
  EXPECT_THAT(ops::router_z_loss(logits, rows), IsExactly({{}, {0}}));
}

TEST(Routing, ErrorsNameTheCause) {
  const Tensor logits = blank({3, 4});
  const Tensor ids = blank({3, 2}, i32);
  EXPECT_EQ(message_of<ValueError>([&] { ops::route(logits, {.top_k = 5}); }),
            "route: top_k is 5, needs to be from 1 to the 4 experts");
  EXPECT_EQ(message_of<ValueError>([&] { ops::route(logits, {.top_k = 0}); }),
            "route: top_k is 0, needs to be from 1 to the 4 experts");
  EXPECT_EQ(
      message_of<DTypeError>([&] { ops::selected_router_backward(blank({3, 2}, bf16), logits, ids, {}); }),
      "selected_router_backward: dweights is bf16, needs f32");
  EXPECT_EQ(message_of<DTypeError>([&] { ops::selected_router_weights(logits, blank({3, 2}, u8), {}); }),
            "selected_router_weights: ids is u8, needs i32, u32 or i64");
  EXPECT_EQ(
      message_of<ShapeError>([&] { ops::selected_router_weights(blank({3, 80}), blank({3, 65}, i32), {}); }),
      "selected_router_weights: ids has 65 choices for each token, needs from 1 to 64");
  EXPECT_EQ(message_of<ValueError>(
                [&] { ops::selected_router_weights_into(logits, ids, {}, logits.slice(1, 0, 2)); }),
            "selected_router_weights_into: out overlaps an input");
  EXPECT_EQ(message_of<ShapeError>([&] { ops::balance_loss(logits, ids, blank({0}, i32)); }),
            "balance_loss: boundaries is empty, needs one more element than there are rows");
}

TEST(Routing, GroupsThatDoNotFitAreRefused) {
  const auto refusal = [](int64_t experts, const ops::RouteOptions& options) {
    const std::string message =
        message_of<ValueError>([&] { ops::route_sigmoid_grouped(blank({1, experts}), {}, options); });
    return message.substr(message.find(' ') + 1);
  };
  EXPECT_EQ(refusal(1025, {}), "the number of experts is 1025, needs to be from 1 to 1024");
  EXPECT_EQ(refusal(256, {.groups = {256}}), "groups.count is 256, needs to be from 1 to 128");
  EXPECT_EQ(refusal(8, {.groups = {3}}), "groups.count is 3, needs to divide the 8 experts");
  EXPECT_EQ(refusal(8, {.groups = {4, 5}}), "groups.selected is 5, needs to be from 1 to 4");
  EXPECT_EQ(refusal(8, {.top_k = 5, .groups = {4, 2}}), "top_k is 5, needs to be from 1 to 4");
  EXPECT_EQ(refusal(8, {.groups = {8, 2, true}}),
            "groups.top_two is set, but each group has only one expert");
  EXPECT_EQ(refusal(8, {.scale = INFINITY}), "scale is inf, needs to be finite and positive");
}

}  // namespace
}  // namespace weft::test

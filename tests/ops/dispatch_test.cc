// The operators that move rows by index: dispatch, combine and embedding.
#include "weft/ops/moe/dispatch.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "weft/ops/embedding/embedding.h"
#include "weft/tests/ops/common.h"
#include "weft/tests/ops/reference.h"

namespace weft::test {
namespace {

void expect_stable_plan(const Tensor& ids, int64_t experts) {
  const std::vector<int64_t> keys = ids.to_integers();
  const int64_t rows = std::ssize(keys);
  std::vector<int64_t> order(rows);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int64_t choice) { return std::pair(keys[choice], choice); });
  std::vector<int64_t> token_rows(rows);
  std::vector<int64_t> row_tokens(rows);
  std::vector<int64_t> row_experts(rows);
  std::vector<int64_t> offsets(experts + 1);
  for (int64_t row = 0; row < rows; ++row) {
    token_rows[order[row]] = row;
    row_tokens[row] = order[row] / ids.size(1);
    row_experts[row] = keys[order[row]];
    ++offsets[row_experts[row] + 1];
  }
  std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());

  const ops::DispatchPlan plan = ops::plan_dispatch(ids, experts);
  EXPECT_EQ(plan.groups.offsets().to_integers(), offsets);
  EXPECT_EQ(plan.row_choices.to_integers(), order);
  EXPECT_EQ(plan.token_rows.to_integers(), token_rows);
  EXPECT_EQ(plan.row_tokens.to_integers(), row_tokens);
  EXPECT_EQ(plan.row_experts.to_integers(), row_experts);
}

TEST_P(EveryBackend, PlanSortsByExpertThenToken) {
  // The last ten experts are empty.
  expect_stable_plan(random_integers({101, 4}, 30, Seed{1}, device()), 40);
  expect_stable_plan(integers({39, 0, 39, 7}, device()).reshape({4, 1}), 40);
  // There are more experts than choices, and then just too many choices for one launch.
  expect_stable_plan(random_integers({3, 8}, 200, Seed{2}, device()), 200);
  expect_stable_plan(random_integers({129, 4}, 30, Seed{3}, device()), 40);
  expect_stable_plan(Tensor::empty({0, 4}, i32, device()), 40);
}

TEST_P(EveryBackend, PlanScansMoreBlocksThanOneTileHolds) {
  expect_stable_plan(random_integers({16500, 4}, 8, Seed{1}, device()), 8);
}

/// out[t] = Σ_j weights[t,j] · y[token_rows[t,j]]
Array combined(const Array& y, const Array& token_rows, const Array& weights) {
  Array out = Array::filled({weights.size(0), y.size(1)});
  for (int64_t t = 0; t < weights.size(0); ++t) {
    for (int64_t j = 0; j < weights.size(1); ++j) {
      for (int64_t n = 0; n < y.size(1); ++n)
        out(t, n) += weights(t, j) * y(std::lround(token_rows(t, j)), n);
    }
  }
  return out;
}

struct CombineCase {
  DType dtype;
  int64_t tokens;
  int64_t top_k;
  int64_t width;
};

TEST_P(EveryBackend, DispatchCombineAndTheirGradientsMatchTheHost) {
  for (const CombineCase& c :
       {CombineCase{bf16, 7, 8, 2056}, CombineCase{f32, 36, 3, 37}, CombineCase{f32, 0, 3, 37}}) {
    SCOPED_TRACE(describe(c.dtype, {c.tokens, c.top_k, c.width}));
    const ops::DispatchPlan plan =
        ops::plan_dispatch(random_integers({c.tokens, c.top_k}, 9, Seed{1}, device()), 40);
    const Tensor x = randn({c.tokens, c.width}, Seed{2}, device(), c.dtype);
    const Tensor y = randn({c.tokens * c.top_k, c.width}, Seed{3}, device(), c.dtype);
    const Tensor weights = randn({c.tokens, c.top_k}, Seed{4}, device());
    const Array dispatched = reference::gathered(x, plan.row_tokens);
    EXPECT_THAT(ops::dispatch(x, plan), IsExactly(dispatched));
    EXPECT_THAT(ops::dispatch_backward(y, plan),
                IsClose(combined(y, plan.token_rows, Array::filled(weights.shape(), 1)),
                        tolerance(c.dtype, c.top_k)));
    EXPECT_THAT(ops::combine(y, plan, weights),
                IsClose(combined(y, plan.token_rows, weights), tolerance(c.dtype, c.top_k)));

    // x serves as the output's gradient.
    const ops::CombineGradients gradients =
        ops::combine_backward(x, y, plan, weights, {}, ops::CombineStrategy::plane);
    const Array row_weights = reference::gathered(weights.reshape({y.size(0), 1}), plan.row_choices);
    Array dy = dispatched;
    for (size_t i = 0; i < dy.values.size(); ++i) dy.values[i] *= row_weights.values[i / c.width];
    EXPECT_THAT(gradients.y, IsClose(dy, tolerance(c.dtype)));
    const auto loss = [rows = Array(y), places = Array(plan.token_rows), dout = Array(x)](const Array& w) {
      return inner(combined(rows, places, w), dout);
    };
    EXPECT_THAT(gradients.weights, IsClose(numeric_gradient(loss, weights), tolerance(f32, c.width)));
  }
}

TEST_P(EveryBackend, CombineBackwardLeavesOutWhatIsNotWanted) {
  const ops::DispatchPlan plan = ops::plan_dispatch(random_integers({36, 3}, 9, Seed{1}, device()), 40);
  const Tensor dout = randn({36, 37}, Seed{2}, device());
  const Tensor y = randn({108, 37}, Seed{3}, device());
  const Tensor weights = randn({36, 3}, Seed{4}, device());
  const ops::CombineGradients only_y = ops::combine_backward(dout, y, plan, weights, {.weights = false});
  EXPECT_THAT(only_y.y, IsExactly(ops::combine_backward(dout, y, plan, weights).y));
  EXPECT_FALSE(only_y.weights.defined());
  EXPECT_FALSE(ops::combine_backward(dout, y, plan, weights, {.y = false, .weights = false}).y.defined());
}

Array summed_by_id(const Array& dout, const std::vector<int64_t>& ids, Array table) {
  for (size_t t = 0; t < ids.size(); ++t) {
    if (ids[t] < 0 || ids[t] >= table.size(0)) continue;
    for (int64_t n = 0; n < table.size(1); ++n) table(ids[t], n) += dout(static_cast<int64_t>(t), n);
  }
  return table;
}

TEST_P(EveryBackend, EmbeddingGradientSumsRareAndFrequentIds) {
  // Two passes of the sort, an id whose run crosses six blocks, and ids outside the table.
  constexpr int64_t kVocabulary = 1100;
  std::vector<int64_t> ids = random_integers({700}, kVocabulary, Seed{1}, device()).to_integers();
  for (size_t t = 0; t < ids.size(); ++t) ids[t] = t % 5 < 3 ? 600 : ids[t];
  ids[3] = -1;
  ids[4] = kVocabulary + 600;
  const Tensor dout = randn({700, 264}, Seed{2}, device(), bf16);
  const Tensor dtable = randn({kVocabulary, 264}, Seed{3}, device());
  const Array expected = summed_by_id(dout, ids, dtable);
  ops::embedding_backward(dout, integers(ids, device()), {.tensor = dtable, .accumulate = true});
  EXPECT_THAT(dtable, IsClose(expected, tolerance(f32, 700)));
}

TEST_P(EveryBackend, EmbeddingGradientTakesVeryManyTokens) {
  if (GetParam() == Backend::interpreter) GTEST_SKIP() << "too slow there";
  // So many keys are sorted by narrow digits, here in three passes.
  constexpr int64_t kTokens = 140000;
  constexpr int64_t kVocabulary = 5000;
  const Tensor ids = random_integers({kTokens}, kVocabulary, Seed{1}, device());
  const Tensor dout = randn({kTokens, 8}, Seed{2}, device());
  const Tensor dtable = Tensor::empty({kVocabulary, 8}, f32, device());
  ops::embedding_backward(dout, ids, {dtable});
  EXPECT_THAT(dtable, IsClose(summed_by_id(dout, ids.to_integers(), Array::filled({kVocabulary, 8})),
                              tolerance(f32, 64)));
}

TEST_P(EveryBackend, EmbeddingGradientIsZeroInUnusedRows) {
  // Runs that end exactly on the edges of blocks, and then no tokens at all.
  std::vector<int64_t> ids(256, 4);
  std::fill_n(ids.begin() + 100, 64, 1);
  for (const std::vector<int64_t>& tokens : {ids, std::vector<int64_t>{}}) {
    const Tensor dout = randn({std::ssize(tokens), 37}, Seed{2}, device());
    const Tensor dtable = Tensor::empty({6, 37}, f32, device());
    ops::embedding_backward(dout, integers(tokens, device()), {dtable});
    EXPECT_THAT(dtable, IsClose(summed_by_id(dout, tokens, Array::filled({6, 37})), tolerance(f32, 256)));
  }
}

TEST_P(EveryBackend, EmbeddingGivesZerosForAnIdOutsideTheTable) {
  const Tensor table = randn({6, 37}, Seed{1}, device());
  const Tensor out = ops::embedding(table, integers({5, 0, 6, -1}, device()));
  EXPECT_THAT(out.slice(0, 0, 2), IsExactly(reference::gathered(table, {{2}, {5, 0}})));
  EXPECT_THAT(out.slice(0, 2, 4), IsExactly(Array::filled({2, 37})));
}

TEST(Dispatch, ErrorsNameTheCause) {
  EXPECT_EQ(message_of<DTypeError>([] { ops::plan_dispatch(blank({3, 2}), 4); }),
            "plan_dispatch: ids is f32, needs i32");
  EXPECT_EQ(message_of<ValueError>([] { ops::plan_dispatch(blank({3, 2}, i32), 0); }),
            "plan_dispatch: experts is 0, needs to be positive");
  const ops::DispatchPlan plan = ops::plan_dispatch(blank({3, 2}, i32), 4);
  EXPECT_EQ(message_of<ShapeError>([&] { ops::dispatch(blank({4, 8}), plan); }),
            "dispatch: x has shape [4, 8], needs [3, any]");
  EXPECT_EQ(message_of<ShapeError>([&] { ops::combine(blank({3, 8}), plan, blank({3, 2})); }),
            "combine: y has shape [3, 8], needs [6, any]");
  EXPECT_EQ(message_of<ShapeError>(
                [] { ops::embedding_backward(blank({3, 8}), blank({3}, i32), {blank({5, 7})}); }),
            "embedding_backward: dtable has shape [5, 7], needs [any, 8]");
}

}  // namespace
}  // namespace weft::test

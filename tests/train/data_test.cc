// Packing and shuffling data, and sampling tokens.
#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <random>

#include "weft/dsl/error.h"
#include "weft/tests/support/matchers.h"
#include "weft/train/data/shuffled_batches.h"
#include "weft/train/generate.h"

namespace weft::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::UnorderedElementsAre;
using train::Batch;
using train::Corpus;
using train::kIgnored;
using train::PackedRows;

/// Documents of these lengths, in which no id comes twice.
Corpus counting(const std::vector<int>& lengths) {
  Corpus corpus;
  for (const int length : lengths) {
    std::vector<int32_t> ids(length);
    std::iota(ids.begin(), ids.end(), static_cast<int32_t>(corpus.tokens()));
    corpus.add(ids);
  }
  return corpus;
}

TEST(Packing, CutsOnlyALongDocumentAndShiftsTheLabels) {
  const PackedRows rows(counting({6, 0, 1, 2, 3}), /*seq=*/4);
  const Batch batch = train::ShuffledBatches(rows, 8, 0).next();
  EXPECT_EQ(batch.targets(), 5 + 1 + 2);
  const Batch in_order = rows.batch(std::array<int64_t, 3>{0, 1, 2});
  EXPECT_THAT(in_order.ids, ElementsAre(0, 1, 2, 3, 4, 5, 7, 8, 9, 10, 11));
  EXPECT_THAT(in_order.labels, ElementsAre(1, 2, 3, 4, 5, kIgnored, 8, kIgnored, 10, 11, kIgnored));
  EXPECT_THAT(in_order.documents, ElementsAre(0, 4, 6, 8, 11));
  EXPECT_THAT(in_order.rows, ElementsAre(0, 4, 8, 11));
}

TEST(Packing, LosesNoTargetAtAnyLength) {
  std::mt19937 random(1);
  std::vector<int> lengths(200);
  for (int& length : lengths) length = static_cast<int>(random() % 40);
  const Corpus corpus = counting(lengths);
  std::vector<int32_t> expected = corpus.ids();
  std::erase_if(expected, [starts = corpus.boundaries()](int32_t id) {
    return std::ranges::binary_search(starts, id);
  });

  for (const int64_t seq : {1, 2, 7, 16, 39, 1000}) {
    const PackedRows rows(corpus, seq);
    Batch batch = train::ShuffledBatches(rows, rows.size(), 0).next();
    for (int64_t row = 0; row < batch.row_count(); ++row)
      EXPECT_LE(batch.rows[row + 1] - batch.rows[row], seq);
    std::erase(batch.labels, kIgnored);
    std::ranges::sort(batch.labels);
    EXPECT_EQ(batch.labels, expected) << "seq " << seq;
  }
}

TEST(Shuffling, EachPassTakesEveryRowOnceInAnOrderThatTheSeedAloneGives) {
  const PackedRows rows(counting({2, 2, 2, 2, 2}), /*seq=*/2);
  const auto passes = [&](int64_t batch_rows, uint64_t seed) {
    train::ShuffledBatches batches(rows, batch_rows, seed);
    std::vector<std::vector<int32_t>> orders(4);
    for (std::vector<int32_t>& order : orders) {
      while (order.size() < 5) {
        const Batch batch = batches.next();
        for (int64_t row = 0; row < batch.row_count(); ++row) order.push_back(batch.ids[batch.rows[row]] / 2);
      }
    }
    return orders;
  };
  const auto orders = passes(2, 7);
  EXPECT_THAT(orders, testing::Each(UnorderedElementsAre(0, 1, 2, 3, 4)));
  EXPECT_NE(orders[0], orders[1]);
  EXPECT_EQ(orders, passes(3, 7));
  EXPECT_NE(orders, passes(2, 8));
}

TEST(Shuffling, SeekingGivesTheBatchOfAnyStep) {
  const PackedRows rows(counting({2, 2, 2, 2, 2}), /*seq=*/2);
  train::ShuffledBatches in_turn(rows, 2, 7);
  train::ShuffledBatches sought(rows, 2, 7);
  for (int step = 0; step < 10; ++step) {
    sought.seek(step);
    EXPECT_EQ(sought.next().ids, in_turn.next().ids) << step;
  }
}

TEST(Shuffling, EveryRowIsAsLikelyToComeFirst) {
  constexpr int kPasses = 5000;
  const PackedRows rows(counting({2, 2, 2, 2, 2}), /*seq=*/2);
  train::ShuffledBatches batches(rows, 5, 0);
  std::vector<double> shares(5);
  for (int pass = 0; pass < kPasses; ++pass) shares[batches.next().ids[0] / 2] += 1.0 / kPasses;
  // Four standard errors.
  EXPECT_THAT(shares, testing::Each(testing::DoubleNear(0.2, 4 * std::sqrt(0.2 * 0.8 / kPasses))));
}

TEST(Batch, RowsAreDealtInTurn) {
  const Batch batch = PackedRows(counting({2, 2, 4, 3}), /*seq=*/4).batch(std::array<int64_t, 3>{0, 1, 2});
  const Batch first = batch.share(0, 2);
  EXPECT_THAT(first.ids, ElementsAre(0, 1, 2, 3, 8, 9, 10));
  EXPECT_THAT(first.labels, ElementsAre(1, kIgnored, 3, kIgnored, 9, 10, kIgnored));
  EXPECT_THAT(first.documents, ElementsAre(0, 2, 4, 7));
  EXPECT_THAT(first.rows, ElementsAre(0, 4, 7));
  EXPECT_THAT(batch.share(1, 2).ids, ElementsAre(4, 5, 6, 7));
  EXPECT_EQ(batch.share(3, 4).row_count(), 0);
}

TEST(Batch, OneWhoseArraysDoNotFitIsRefused) {
  const std::vector<Batch> faulty = {
      {.ids = {1, 2}, .labels = {2}, .documents = {0, 2}, .rows = {0, 2}},
      {.ids = {1, 2}, .labels = {2, 3}, .documents = {0, 2}, .rows = {0, 3}},
      {.ids = {1, 2}, .labels = {2, 3}, .documents = {0, 2}, .rows = {0, 1, 2}},
      {.ids = {1, 2}, .labels = {2, 3}, .rows = {0, 2}}};
  for (const Batch& batch : faulty) {
    EXPECT_THAT(message_of<ShapeError>([&] { return batch.share(0, 1); }), HasSubstr("has 2 ids"));
    EXPECT_THROW(train::MicroBatch(batch, 0, 1, Device::cpu()), ShapeError);
  }
  EXPECT_THROW(train::random_batch(1, 1, /*vocabulary=*/0, 0), ValueError);
}

TEST(Sampler, DrawsByTemperatureFromTheTopOfTheMass) {
  const std::array logits{std::log(0.1F), std::log(0.6F), -INFINITY, std::log(0.3F)};
  const auto expect_shares = [&](const train::SamplingOptions& options, const std::vector<double>& expected) {
    constexpr int kDraws = 10000;
    train::Sampler sampler(options);
    std::vector<double> shares(logits.size());
    for (int draw = 0; draw < kDraws; ++draw) shares[sampler.draw(logits)] += 1.0 / kDraws;
    // Four standard errors.
    EXPECT_THAT(shares, testing::Pointwise(testing::DoubleNear(2 / std::sqrt(kDraws)), expected));
  };
  expect_shares({}, {0.1, 0.6, 0, 0.3});
  expect_shares({.temperature = 0}, {0, 1, 0, 0});
  expect_shares({.temperature = 0.5}, {1 / 46.0, 36 / 46.0, 0, 9 / 46.0});
  expect_shares({.top_p = 0.7}, {0, 2 / 3.0, 0, 1 / 3.0});
  EXPECT_THAT(message_of<ValueError>([] { train::Sampler({}).draw(std::array{1.0F, NAN}); }),
              HasSubstr("not finite"));
}

}  // namespace
}  // namespace weft::test

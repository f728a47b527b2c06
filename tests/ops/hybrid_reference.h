// The hybrid model's operators as plain loops over doubles.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "weft/ops/hybrid/entries.h"
#include "weft/ops/hybrid/hyper_connection.h"
#include "weft/tests/support/array.h"

namespace weft::test::hybrid {

using Numbers = std::vector<int64_t>;
/// For each token, numbers of entries.
using Choices = std::vector<Numbers>;

struct Text {
  Numbers boundaries;
  Numbers hidden;

  [[nodiscard]] int64_t size() const { return boundaries.back(); }
  [[nodiscard]] bool shows(int64_t token) const;
  [[nodiscard]] int64_t position(int64_t token) const;
  [[nodiscard]] Numbers positions() const;
  [[nodiscard]] ops::Tokens on(Device device) const;
};

/// Normalizes along the last axis.
Array rms(Array x, const std::optional<Array>& weight = {});
/// Turns the last `channels` of each head of x [T,...,d] by its token's position.
Array rope(Array x, const Numbers& positions, int64_t channels, double theta);

Array compress(const Array& values, const Array& gates, const Array& bias, const Text& text,
               const ops::Compression& compression);
/// Of each entry's block; 0 where there is none.
Numbers entry_positions(const Text& text, int64_t ratio);
Choices visible(const Text& text, const ops::Compression& compression);

/// [T,entries]
Array index_scores(const Array& q, const Array& keys, const Array& weights);
Choices best(const Array& scores, Choices candidates, int64_t k);

struct Attended {
  Array out;
  Array masses;  ///< [T,entries]: the probability of each, summed over the heads.
};

/// `table` has the tokens and then the entries.
Attended attend(const Array& q, const Array& table, const std::optional<Array>& sink, const Text& text,
                int64_t window, const Choices& choices);
/// [documents]
Array indexer_loss(const Array& scores, const Array& masses, const Text& text, const Choices& choices);

struct Connection {
  Array merged;
  Array post;
  Array mix;
};

Connection connect(const Array& streams, const Array& projection, const Array& bias, const Array& gains,
                   const ops::HyperOptions& options);
Array mix(const Array& streams, const Array& branch, const Connection& connection);

/// Expects `gradient` to give the slope of `function` at `point` along a random direction, with an error of
/// `tolerance` times its norm.
void expect_slope(const Array& gradient, const std::function<double(const Array&)>& function,
                  const Array& point, double tolerance);

}  // namespace weft::test::hybrid

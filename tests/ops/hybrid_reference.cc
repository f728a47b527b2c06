#include "weft/tests/ops/hybrid_reference.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "weft/tests/support/tensors.h"

namespace weft::test::hybrid {
namespace {

double dot(const double* a, const double* b, int64_t size) {
  double total = 0;
  for (int64_t i = 0; i < size; ++i) total += a[i] * b[i];
  return total;
}

std::vector<double> softmax(std::vector<double> x) {
  const double top = x.empty() ? 0 : std::ranges::max(x);
  double total = 0;
  for (double& value : x) total += value = std::exp(value - top);
  for (double& value : x) value /= total;
  return x;
}

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

/// The first tokens of the whole blocks.
Numbers block_starts(const Text& text, int64_t ratio) {
  Numbers starts;
  for (int64_t t = 0; t < text.size(); ++t) {
    if (text.position(t) % ratio == ratio - 1) starts.push_back(t + 1 - ratio);
  }
  return starts;
}

Numbers pooled_tokens(const Text& text, int64_t start, const ops::Compression& compression) {
  const bool looks_back = compression.overlap && text.position(start) > 0;
  Numbers tokens;
  for (int64_t t = looks_back ? start - compression.ratio : start; t < start + compression.ratio; ++t) {
    if (text.shows(t)) tokens.push_back(t);
  }
  return tokens;
}

Array sinkhorn(Array c, const ops::Sinkhorn& options) {
  const int64_t n = c.size(0);
  const auto divide = [&](bool columns, double epsilon) {
    for (int64_t line = 0; line < n; ++line) {
      const auto at = [&](int64_t i) -> double& { return columns ? c(i, line) : c(line, i); };
      double total = epsilon;
      for (int64_t i = 0; i < n; ++i) total += at(i);
      for (int64_t i = 0; i < n; ++i) at(i) /= total;
    }
  };
  for (double& value : c.values) value = std::exp(value);
  for (int64_t iteration = 0; iteration < options.iterations; ++iteration) {
    divide(/*columns=*/true, iteration == 0 ? 0 : options.epsilon);
    for (double& value : c.values) value += iteration == 0 ? options.epsilon : 0;
    divide(/*columns=*/false, options.epsilon);
  }
  return c;
}

}  // namespace

bool Text::shows(int64_t token) const { return std::ranges::count(hidden, token) == 0; }

int64_t Text::position(int64_t token) const {
  return token - std::ranges::upper_bound(boundaries, token)[-1];
}

Numbers Text::positions() const {
  Numbers all;
  for (int64_t t = 0; t < size(); ++t) all.push_back(position(t));
  return all;
}

ops::Tokens Text::on(Device device) const {
  Numbers valid;
  for (int64_t t = 0; t < size(); ++t) valid.push_back(shows(t) ? 1 : 0);
  return {ops::PackedLayout(boundaries, device),
          hidden.empty() ? Tensor() : Tensor::from_integers(valid, {size()}, boolean, device)};
}

Array rms(Array x, const std::optional<Array>& weight) {
  const int64_t width = x.shape.back();
  for (int64_t first = 0; first < std::ssize(x.values); first += width) {
    double* row = &x.values[first];
    const double root = std::sqrt(dot(row, row, width) / static_cast<double>(width) + 1e-6);
    for (int64_t i = 0; i < width; ++i) row[i] *= (weight ? weight->values[i] : 1) / root;
  }
  return x;
}

Array rope(Array x, const Numbers& positions, int64_t channels, double theta) {
  const int64_t width = x.shape.back();
  const int64_t rows = std::ssize(x.values) / width;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t i = 0; i < channels; i += 2) {
      const double angle = static_cast<double>(positions[row * x.size(0) / rows]) *
                           std::pow(theta, -static_cast<double>(i) / static_cast<double>(channels));
      double* pair = &x.values[(row + 1) * width - channels + i];
      const double first = pair[0];
      pair[0] = first * std::cos(angle) - pair[1] * std::sin(angle);
      pair[1] = first * std::sin(angle) + pair[1] * std::cos(angle);
    }
  }
  return x;
}

Array compress(const Array& values, const Array& gates, const Array& bias, const Text& text,
               const ops::Compression& compression) {
  const int64_t ratio = compression.ratio;
  const int64_t width = values.size(1) / compression.blocks();
  Array out = Array::filled({text.size() / ratio, width});
  for (const int64_t start : block_starts(text, ratio)) {
    const Numbers tokens = pooled_tokens(text, start, compression);
    for (int64_t c = 0; c < width; ++c) {
      const auto channel = [&](int64_t t) { return compression.overlap && t >= start ? width + c : c; };
      std::vector<double> logits;
      for (const int64_t t : tokens)
        logits.push_back(gates(t, channel(t)) + bias(text.position(t) % ratio, channel(t)));
      const std::vector<double> p = softmax(logits);
      for (size_t i = 0; i < p.size(); ++i)
        out(start / ratio, c) += p[i] * values(tokens[i], channel(tokens[i]));
    }
  }
  return out;
}

Numbers entry_positions(const Text& text, int64_t ratio) {
  Numbers positions(text.size() / ratio);
  for (const int64_t start : block_starts(text, ratio)) positions[start / ratio] = text.position(start);
  return positions;
}

Choices visible(const Text& text, const ops::Compression& compression) {
  Choices choices(text.size());
  for (const int64_t start : block_starts(text, compression.ratio)) {
    if (pooled_tokens(text, start, compression).empty()) continue;
    const int64_t end = *std::ranges::upper_bound(text.boundaries, start);
    for (int64_t t = start + compression.ratio - 1; t < end; ++t) {
      if (text.shows(t)) choices[t].push_back(start / compression.ratio);
    }
  }
  return choices;
}

Array index_scores(const Array& q, const Array& keys, const Array& weights) {
  const int64_t heads = q.size(1);
  const int64_t d = q.size(2);
  Array scores = Array::filled({q.size(0), keys.size(0)});
  for (int64_t t = 0; t < q.size(0); ++t) {
    for (int64_t s = 0; s < keys.size(0); ++s) {
      double total = 0;
      for (int64_t j = t * heads; j < (t + 1) * heads; ++j)
        total += weights.values[j] * std::max(dot(&q.values[j * d], &keys.values[s * d], d), 0.0);
      scores(t, s) = total / std::sqrt(heads * d);
    }
  }
  return scores;
}

Choices best(const Array& scores, Choices candidates, int64_t k) {
  for (int64_t t = 0; t < std::ssize(candidates); ++t) {
    Numbers& entries = candidates[t];
    std::ranges::stable_sort(entries, std::greater(), [&](int64_t s) { return scores(t, s); });
    entries.resize(std::min(k, std::ssize(entries)));
    std::ranges::sort(entries);
  }
  return candidates;
}

Attended attend(const Array& q, const Array& table, const std::optional<Array>& sink, const Text& text,
                int64_t window, const Choices& choices) {
  const int64_t tokens = text.size();
  const int64_t d = q.size(2);
  Attended result{Array::filled(q.shape), Array::filled({tokens, table.size(0) - tokens})};
  for (int64_t t = 0; t < tokens; ++t) {
    if (!text.shows(t)) continue;
    Numbers rows;
    for (int64_t s = t - std::min(window - 1, text.position(t)); s <= t; ++s) {
      if (text.shows(s)) rows.push_back(s);
    }
    for (const int64_t entry : choices[t]) rows.push_back(tokens + entry);
    for (int64_t head = 0; head < q.size(1); ++head) {
      const int64_t first = (t * q.size(1) + head) * d;
      std::vector<double> logits;
      for (const int64_t row : rows)
        logits.push_back(dot(&q.values[first], &table.values[row * d], d) / std::sqrt(d));
      if (sink) logits.push_back((*sink)(head));
      const std::vector<double> p = softmax(logits);
      double* out = &result.out.values[first];
      for (size_t i = 0; i < rows.size(); ++i) {
        const double* value = &table.values[rows[i] * d];
        const double weight = p[i];
        for (int64_t c = 0; c < d; ++c) out[c] += weight * value[c];
        if (rows[i] >= tokens) result.masses(t, rows[i] - tokens) += weight;
      }
    }
  }
  return result;
}

Array indexer_loss(const Array& scores, const Array& masses, const Text& text, const Choices& choices) {
  Array losses = Array::filled({std::ssize(text.boundaries) - 1});
  for (int64_t document = 0; document < losses.size(0); ++document) {
    double queries = 0;
    for (int64_t t = text.boundaries[document]; t < text.boundaries[document + 1]; ++t) {
      std::vector<double> logits;
      double mass = 0;
      for (const int64_t s : choices[t]) {
        logits.push_back(scores(t, s));
        mass += masses(t, s);
      }
      if (mass > 0) ++queries;
      const std::vector<double> predicted = softmax(logits);
      for (size_t i = 0; i < predicted.size(); ++i) {
        const double target = masses(t, choices[t][i]) / mass;
        losses(document) += target * std::log(target / predicted[i]);
      }
    }
    losses(document) /= std::max(queries, 1.0);
  }
  return losses;
}

Connection connect(const Array& streams, const Array& projection, const Array& bias, const Array& gains,
                   const ops::HyperOptions& options) {
  const int64_t tokens = streams.size(0);
  const int64_t n = streams.size(1);
  const int64_t width = n * streams.size(2);
  const Array normed = rms({{tokens, width}, streams.values});
  Connection result{Array::filled({tokens, streams.size(2)}), Array::filled({tokens, n}),
                    Array::filled({tokens, n, n})};
  for (int64_t t = 0; t < tokens; ++t) {
    const auto logit = [&](int part, int64_t i) {
      const int64_t row = part * n + i;
      return gains(part) * dot(&projection.values[row * width], &normed.values[t * width], width) + bias(row);
    };
    for (int64_t i = 0; i < n; ++i) {
      const double pre = sigmoid(logit(0, i)) + options.sinkhorn.epsilon;
      for (int64_t c = 0; c < streams.size(2); ++c) result.merged(t, c) += pre * streams(t, i, c);
    }
    if (gains.size(0) == 1) continue;
    Array logits = Array::filled({n, n});
    for (int64_t i = 0; i < n; ++i) {
      result.post(t, i) = 2 * sigmoid(logit(1, i));
      for (int64_t j = 0; j < n; ++j) logits(i, j) = logit(2, options.transposed ? j * n + i : i * n + j);
    }
    std::ranges::copy(sinkhorn(logits, options.sinkhorn).values, &result.mix(t, 0, 0));
  }
  return result;
}

Array mix(const Array& streams, const Array& branch, const Connection& connection) {
  Array out = streams;
  for (int64_t t = 0; t < streams.size(0); ++t) {
    for (int64_t i = 0; i < streams.size(1); ++i) {
      for (int64_t c = 0; c < streams.size(2); ++c) {
        double total = connection.post(t, i) * branch(t, c);
        for (int64_t j = 0; j < streams.size(1); ++j) total += connection.mix(t, i, j) * streams(t, j, c);
        out(t, i, c) = total;
      }
    }
  }
  return out;
}

void expect_slope(const Array& gradient, const std::function<double(const Array&)>& function,
                  const Array& point, double tolerance) {
  constexpr double kStep = 1e-7;
  ASSERT_EQ(gradient.shape, point.shape);
  const Array direction = randn(point.shape, Seed{99}, Device::interpreter());
  const double slope =
      (function(point + kStep * direction) - function(point + -kStep * direction)) / (2 * kStep);
  // Along a normal direction, an error shows as its own norm times a normal number.
  EXPECT_NEAR(inner(gradient, direction), slope, 3 * tolerance * std::sqrt(inner(gradient, gradient)) + 1e-7)
      << "the gradient of shape " << to_string(point.shape);
}

}  // namespace weft::test::hybrid

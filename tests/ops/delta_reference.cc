#include "weft/tests/ops/delta_reference.h"

#include <cmath>
#include <valarray>

namespace weft::test::reference {
namespace {

using Channels = std::valarray<double>;

double dot_channels(const Channels& a, const Channels& b) { return (a * b).sum(); }

/// One token's q or k in one head, as the recurrence sees it.
struct UnitRow {
  UnitRow(const Array& x, int64_t token, int64_t head, bool normalize)
      : offset((token * x.size(1) + head) * x.size(2)),
        value(&x.values[offset], x.size(2)),
        normalize(normalize) {
    if (normalize) factor = 1 / std::sqrt(dot_channels(value, value) + 1e-6);
    value *= factor;
  }

  void add_gradient(Channels gradient, Array& dx) const {
    if (normalize) gradient -= value * dot_channels(value, gradient);
    for (size_t i = 0; i < value.size(); ++i) dx.values[offset + i] += factor * gradient[i];
  }

  int64_t offset;
  Channels value;
  bool normalize;
  double factor = 1;
};

/// Each value channel has its own column of the state, and is a recurrence of its own.
void run_head(const DeltaArrays& in, int64_t begin, int64_t end, int64_t head,
              const ops::DeltaRuleOptions& options, const Array& dout, DeltaResults& results) {
  const int64_t key_size = in.k.size(2);
  const double scale = options.scale ? *options.scale : 1 / std::sqrt(static_cast<double>(key_size));
  const int64_t key_head = head / (in.v.size(1) / in.k.size(1));
  std::vector<UnitRow> queries;
  std::vector<UnitRow> keys;
  for (int64_t t = begin; t < end; ++t) {
    queries.emplace_back(in.q, t, key_head, options.normalize_qk);
    keys.emplace_back(in.k, t, key_head, options.normalize_qk);
  }
  DeltaArrays& gradients = results.gradients;
  for (int64_t channel = 0; channel < in.v.size(2); ++channel) {
    std::vector<Channels> decayed;
    Channels state(0.0, key_size);
    for (int64_t t = begin; t < end; ++t) {
      const Channels& key = keys[t - begin].value;
      state *= std::exp(in.log_decay(t, head));
      decayed.push_back(state);
      state += key * (in.beta(t, head) * (in.v(t, head, channel) - dot_channels(state, key)));
      results.out(t, head, channel) = scale * dot_channels(state, queries[t - begin].value);
    }
    Channels dstate(0.0, key_size);
    for (int64_t t = end - 1; t >= begin; --t) {
      const Channels& key = keys[t - begin].value;
      const Channels& before = decayed[t - begin];
      const double beta = in.beta(t, head);
      const double miss = in.v(t, head, channel) - dot_channels(before, key);
      const double dresult = scale * dout(t, head, channel);
      queries[t - begin].add_gradient((before + key * (beta * miss)) * dresult, gradients.q);
      dstate += queries[t - begin].value * dresult;
      const double dupdate = dot_channels(dstate, key);
      keys[t - begin].add_gradient(dstate * (beta * miss) - before * (beta * dupdate), gradients.k);
      gradients.v(t, head, channel) = beta * dupdate;
      gradients.beta(t, head) += miss * dupdate;
      dstate -= key * (beta * dupdate);
      gradients.log_decay(t, head) += dot_channels(dstate, before);
      dstate *= std::exp(in.log_decay(t, head));
    }
  }
}

}  // namespace

DeltaResults delta_rule(const DeltaArrays& in, const std::vector<int64_t>& boundaries,
                        const ops::DeltaRuleOptions& options, const Array& dout) {
  const auto zeros = [](const Array& like) { return Array::filled(like.shape); };
  DeltaResults results{zeros(in.v),
                       {zeros(in.q), zeros(in.k), zeros(in.v), zeros(in.log_decay), zeros(in.beta)}};
  for (size_t i = 1; i < boundaries.size(); ++i) {
    for (int64_t head = 0; head < in.v.size(1); ++head)
      run_head(in, boundaries[i - 1], boundaries[i], head, options, dout, results);
  }
  return results;
}

}  // namespace weft::test::reference

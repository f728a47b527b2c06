// One instance draws each row's token, in several passes over its logits. Top-p needs no sort: weights in [0,
// 1] are ordered as their bits are, so a bisection over those bits finds the weight at which the heavier
// tokens reach a given mass.
#include "weft/ops/sampling/sample.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <limits>
#include <numbers>
#include <optional>

#include "weft/jit/launch.h"
#include "weft/ops/check.h"

namespace weft::ops {
namespace {

using namespace dsl;

constexpr int32_t kNoToken = std::numeric_limits<int32_t>::max();

enum class Draw : uint8_t { greedy, by_id, by_probability };

/// One row's tokens. A token's weight is its probability over the most probable one's.
class Distribution {
 public:
  /// Maps a tile of weights to those that count, and the others to 0.
  using Filter = std::function<Tile(const Tile& weights)>;

  Distribution(const In& logits, const std::optional<In>& allowed, const Scalar& sharpness, int64_t extent)
      : logits_(logits), allowed_(allowed), sharpness_(sharpness), extent_(extent) {
    Tile tops = full({extent}, -kInfinity);
    for (const Scalar first : steps()) {
      const Tile x = load(first);
      tops = maximum(tops, where(is_nan(x), kInfinity, x));
    }
    top_ = max(tops);
  }

  [[nodiscard]] Scalar is_valid() const { return is_finite(top_); }

  [[nodiscard]] Scalar most_probable() const {
    Tile found = full({extent_}, kNoToken, i32);
    for (const Scalar first : steps())
      found = minimum(found, where(load(first) == top_, ids(first), kNoToken));
    return min(found);
  }

  [[nodiscard]] Scalar mass(const Filter& filter) const {
    Tile total = zeros({extent_});
    for (const Scalar first : steps()) total += filter(weights(first));
    return sum(total);
  }

  [[nodiscard]] Scalar mass_above(const Scalar& weight) const {
    return mass([&](const Tile& w) { return where(w > weight, w, 0); });
  }

  /// The largest weight such that the tokens at least as heavy have `enough` mass.
  [[nodiscard]] Scalar threshold(const std::function<Scalar(const Scalar& mass)>& enough) const {
    // 1.0F is below 2^30.
    constexpr int kBits = 30;
    Scalar bits = zeros({}, i32);
    for (const Scalar round : range(kBits)) {
      const Scalar trial = bits | (Scalar(1 << (kBits - 1)) >> round).to(i32);
      const Scalar weight = trial.bitcast(f32);
      bits = where(enough(mass([&](const Tile& w) { return where(w >= weight, w, 0); })), trial, bits);
    }
    return bits.bitcast(f32);
  }

  /// The token at which the running sum passes `target`, or the last one if rounding leaves the sum short.
  [[nodiscard]] Scalar locate(const Filter& filter, const Scalar& target) const {
    Tile found = full({extent_}, kNoToken, i32);
    Tile last = zeros({extent_}, i32);
    Scalar before = 0.0F;
    for (const Scalar first : steps()) {
      const Tile w = filter(weights(first));
      found = minimum(found, where((w > 0) & (before + cumsum(w, 0) > target), ids(first), kNoToken));
      last = where(w > 0, ids(first), last);
      before += sum(w);
    }
    return minimum(min(found), max(last));
  }

 private:
  [[nodiscard]] Range steps() const { return range(0, logits_.size(0), extent_); }
  [[nodiscard]] Tile ids(const Scalar& first) const { return (first + iota(extent_)).to(i32); }
  [[nodiscard]] Tile weights(const Scalar& first) const { return exp2((load(first) - top_) * sharpness_); }

  [[nodiscard]] Tile load(const Scalar& first) const {
    const Tile x = logits_.load({first}, {extent_}, -kInfinity).to(f32);
    return allowed_ ? where(allowed_->load({first}, {extent_}) != 0, x, -kInfinity) : x;
  }

  In logits_;
  std::optional<In> allowed_;
  Scalar sharpness_;
  int64_t extent_;
  Scalar top_ = 0.0F;
};

Scalar draw_by_id(const Distribution& tokens, const Scalar& uniform) {
  return tokens.locate(std::identity(), uniform * tokens.mass(std::identity()));
}

/// Tokens of equal weight stand in order of their ids.
Scalar draw_by_probability(const Distribution& tokens, const Scalar& uniform, const Scalar& top_p) {
  const Scalar wanted = top_p * tokens.mass(std::identity());
  const Scalar lightest = tokens.threshold([&](const Scalar& mass) { return (mass >= wanted) & (mass > 0); });
  const Scalar heavier = tokens.mass_above(lightest);
  const Scalar lightest_kept = maximum(-floor((heavier - wanted) / lightest), 1);
  const Scalar target = uniform * (heavier + lightest_kept * lightest);
  const Scalar drawn = maximum(tokens.threshold([&](const Scalar& mass) { return mass > target; }), lightest);
  return tokens.locate([&](const Tile& w) { return where(w == drawn, w, 0); },
                       target - tokens.mass_above(drawn));
}

void sample_kernel(const In& logits, const std::optional<In>& allowed, const In& uniforms, const Out& out,
                   const Scalar& sharpness, const Scalar& top_p, Draw draw, int64_t extent) {
  for (const Scalar row : grid(logits.size(0)).warps(16)) {
    const Distribution tokens(logits[row], allowed, sharpness, extent);
    const auto choose = [&] {
      if (draw == Draw::greedy) return tokens.most_probable();
      const Scalar uniform = uniforms.at({row});
      return draw == Draw::by_id ? draw_by_id(tokens, uniform) : draw_by_probability(tokens, uniform, top_p);
    };
    out.store_at({row}, where(tokens.is_valid(), choose(), -1));
  }
}

}  // namespace

Tensor sample(const Tensor& logits, const Tensor& uniforms, const SamplingRule& rule, const Tensor& allowed) {
  Check check("sample");
  check.floats("logits", logits, {Check::kAny, Check::kAny});
  check.tensor("uniforms", uniforms, {logits.size(0)}, f32);
  if (allowed.defined()) check.tensor("allowed", allowed, {logits.size(1)}, u8);
  check.within("temperature", rule.temperature, 0, std::numeric_limits<double>::max());
  check.positive("top_p", rule.top_p);
  check.within("top_p", rule.top_p, 0, 1);

  Draw draw = rule.top_p < 1 ? Draw::by_probability : Draw::by_id;
  if (rule.temperature == 0) draw = Draw::greedy;
  // It multiplies 0 and -infinity, so it must be neither 0 nor infinite in f32.
  const double sharpness = std::numbers::log2e / std::clamp(rule.temperature, 1e-30, 1e30);
  const Device device = logits.device();
  Tensor out = Tensor::empty({logits.size(0)}, i32, device);
  launch(sample_kernel, logits, allowed, uniforms, out, sharpness, rule.top_p, draw,
         int64_t{device.is_cuda() ? 4096 : 256});
  return out;
}

}  // namespace weft::ops

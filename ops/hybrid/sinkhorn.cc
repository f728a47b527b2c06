#include "weft/ops/hybrid/sinkhorn.h"

#include <functional>

namespace weft::ops {

using namespace dsl;

namespace {

constexpr int kDown = 0;
constexpr int kAcross = 1;

Tile log_softmax(const Tile& x, int axis) {
  const Tile shifted = x - max(x, axis);
  return shifted - log(sum(exp(shifted), axis));
}

/// The steps of one form, each with the gradient of its input.
class Steps {
 public:
  Steps(const Tile& logits, int64_t n, const Sinkhorn& options)
      : options_(options),
        logarithmic_(options.form == Sinkhorn::Form::logarithmic),
        rows_(iota(logits.extent(0)).reshape({logits.extent(0), 1, 1})),
        inside_((rows_ < n) & (rows_.permuted({1, 0, 2}) < n)),
        // The padding is an identity matrix beside the real one, which no step mixes with it.
        logits_(where(inside_, logits, where(rows_ == rows_.permuted({1, 0, 2}), 0.0F, -1e30F))) {}

  /// Hands `keep` the state before each iteration.
  [[nodiscard]] Tile run(const std::function<void(const Scalar& iteration, const Tile& state)>& keep) const {
    Tile x = logarithmic_ ? logits_ : softmax() + where(inside_, options_.epsilon, 0.0F);
    for (const Scalar iteration : range(options_.iterations)) {
      keep(iteration, x);
      x = normalized(column_step(x, iteration), kAcross);
    }
    return logarithmic_ ? exp(x) : x;
  }

  [[nodiscard]] Tile gradient(const Tile& dout, const InOut& trail) const {
    const int64_t elements = element_count(dout.shape());
    const Tile out = run(
        [&](const Scalar& iteration, const Tile& x) { trail[iteration].store({0}, x.reshape({elements})); });
    Tile dx = logarithmic_ ? dout * out : dout;
    for (const Scalar undone : range(options_.iterations)) {
      const Scalar iteration = options_.iterations - 1 - undone;
      const Tile x = trail[iteration].load({0}, {elements}).reshape(dout.shape());
      dx = normalized_gradient(dx, column_step(x, iteration), kAcross);
      dx = where(skips_columns(iteration), dx, normalized_gradient(dx, x, kDown));
    }
    return logarithmic_ ? dx : softmax() * (dx - sum(dx * softmax(), kDown));
  }

 private:
  [[nodiscard]] Tile softmax() const { return exp(log_softmax(logits_, kDown)); }
  [[nodiscard]] Scalar skips_columns(const Scalar& iteration) const {
    return logarithmic_ ? Scalar(false) : iteration == 0;
  }
  [[nodiscard]] Tile column_step(const Tile& x, const Scalar& iteration) const {
    return where(skips_columns(iteration), x, normalized(x, kDown));
  }
  [[nodiscard]] Tile normalized(const Tile& x, int axis) const {
    return logarithmic_ ? log_softmax(x, axis) : x / (sum(x, axis) + options_.epsilon);
  }
  [[nodiscard]] Tile normalized_gradient(const Tile& dy, const Tile& x, int axis) const {
    const Tile y = normalized(x, axis);
    if (logarithmic_) return dy - exp(y) * sum(dy, axis);
    return (dy - sum(dy * y, axis)) / (sum(x, axis) + options_.epsilon);
  }

  Sinkhorn options_;
  bool logarithmic_;
  Tile rows_;
  Tile inside_;
  Tile logits_;
};

}  // namespace

Tile sinkhorn(const Tile& logits, int64_t n, const Sinkhorn& options) {
  return Steps(logits, n, options).run([](const Scalar& /*iteration*/, const Tile& /*state*/) {});
}

Tile sinkhorn_gradient(const Tile& dout, const Tile& logits, int64_t n, const Sinkhorn& options,
                       const InOut& trail) {
  return Steps(logits, n, options).gradient(dout, trail);
}

}  // namespace weft::ops

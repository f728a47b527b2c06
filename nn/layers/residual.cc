#include "weft/nn/layers/residual.h"

#include "weft/nn/autograd/tape.h"
#include "weft/nn/elementwise.h"
#include "weft/nn/functions/activations.h"
#include "weft/ops/elementwise/arithmetic.h"

namespace weft::nn {
namespace {

class PreNormConnection : public ResidualConnection {
 public:
  PreNormConnection(const PreNormShape& shape, const ParameterFactory& factory)
      : shape_(shape), norm_(factory.norm(shape.hidden, shape.norm_weight)) {}
  void members(const Visitor& visit, const std::string& prefix) override { visit(prefix + "norm", norm_); }

  [[nodiscard]] ResidualState around(const ResidualState& state, const Branch& branch) const override {
    const Normalized x =
        rms_norm(state[0], state[1], norm_gain(norm_, shape_.norm_weight), shape_.norm_epsilon);
    return {scale(branch(x.out), shape_.branch_scale), x.sum};
  }

 private:
  PreNormShape shape_;
  Parameter norm_;
};

/// Multiplies by f32 [1], which gets no gradient.
Variable scale_by_constant(const Variable& x, const Tensor& factor) {
  const Tensor out = ops::scale(x.value(), factor);
  if (!Tape::tracks(x)) return Variable(out);
  return Tape::record(out,
                      [factor, dx = x.gradient()](const Tensor& dout) { dx.add(ops::scale(dout, factor)); });
}

class SandwichConnection : public ResidualConnection {
 public:
  SandwichConnection(const SandwichShape& shape, SublayerKind kind, const ParameterFactory& factory)
      : epsilon_(shape.norm_epsilon), output_norm_(factory.norm(shape.hidden)) {
    if (kind == SublayerKind::mixer || shape.normalizes_feed_forward_input)
      norm_ = factory.norm(shape.hidden);
    if (kind == SublayerKind::mixer) return;
    stream_scale_ = Parameter::buffer(Tensor::unbacked({1}, f32, factory.placement.device))
                        .with_spec({Role::norm, all_equal_to(1)});
  }

  void members(const Visitor& visit, const std::string& prefix) override {
    if (norm_.value().defined()) visit(prefix + "norm", norm_);
    visit(prefix + "output_norm", output_norm_);
    if (stream_scale_.value().defined()) visit("stream_scale", stream_scale_);
  }

  [[nodiscard]] ResidualState around(const ResidualState& state, const Branch& branch) const override {
    Normalized x;
    if (norm_.value().defined()) {
      x = rms_norm(state[0], state[1], norm_, epsilon_);
    } else {
      x.out = x.sum = add(state[0], state[1]);
    }
    const Variable update = rms_norm(branch(x.out), {}, output_norm_, epsilon_).out;
    if (!stream_scale_.value().defined()) return {update, x.sum};
    return {scale_by_constant(add(update, x.sum), stream_scale_.value()), {}};
  }

 private:
  float epsilon_;
  Parameter norm_;
  Parameter output_norm_;
  Parameter stream_scale_;
};

}  // namespace

std::unique_ptr<ResidualConnection> PreNorm::connection(SublayerKind /*kind*/,
                                                        const ParameterFactory& factory) const {
  return std::make_unique<PreNormConnection>(shape_, factory);
}

Variable PreNorm::finish(const ResidualState& state) const {
  return rms_norm(state[0], state[1], norm_gain(final_norm_, shape_.norm_weight), shape_.norm_epsilon).out;
}

std::unique_ptr<ResidualConnection> Sandwich::connection(SublayerKind kind,
                                                         const ParameterFactory& factory) const {
  return std::make_unique<SandwichConnection>(sandwich_, kind, factory);
}

}  // namespace weft::nn

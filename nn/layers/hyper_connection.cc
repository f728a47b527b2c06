#include "weft/nn/layers/hyper_connection.h"

#include "weft/nn/autograd/tape.h"
#include "weft/ops/elementwise/arithmetic.h"
#include "weft/ops/elementwise/copy.h"

namespace weft::nn {
namespace {

Tensor repeated(const Tensor& x, int64_t n) {
  return ops::contiguous(x.unsqueeze(1).broadcast({x.size(0), n, x.size(1)}));
}

Tensor summed(const Tensor& streams) {
  Tensor total = Tensor::empty({streams.size(0), streams.size(2)}, f32, streams.device());
  for (int64_t i = 0; i < streams.size(1); ++i) ops::add_into(streams.select(1, i), {total, i > 0});
  return total;
}

/// The gradient, or zeros if none reached it.
Tensor take_or_zeros(const Variable& x) {
  const Tensor taken = x.gradient().take();
  return taken.defined() ? taken : Tensor::zeros(x.value().shape(), x.value().dtype(), x.value().device());
}

/// n copies of x [T,D].
Variable spread_streams(const Variable& x, int64_t n) {
  const Tensor out = repeated(x.value(), n);
  if (!Tape::tracks(x)) return Variable(out);
  return Tape::record(out, [dx = x.gradient()](const Tensor& dout) { dx.add(summed(dout)); });
}

Variable mean_of_streams(const Variable& streams) {
  const int64_t n = streams.value().size(1);
  const float share = 1 / static_cast<float>(n);
  const Tensor out = ops::cast(ops::scale(summed(streams.value()), share), streams.value().dtype());
  if (!Tape::tracks(streams)) return Variable(out);
  return Tape::record(out, [n, share, dstreams = streams.gradient()](const Tensor& dout) {
    dstreams.add(repeated(ops::scale(dout, share), n));
  });
}

class NormedHyperConnection : public ResidualConnection {
 public:
  NormedHyperConnection(const HyperResidualShape& shape, const ParameterFactory& factory)
      : connection_(HyperConnection::Use::around, shape, factory),
        norm_(factory.norm(shape.hidden)),
        epsilon_(shape.options.norm_epsilon) {}

  void members(const Visitor& visit, const std::string& prefix) override {
    visit(prefix + "connection", connection_);
    visit(prefix + "norm", norm_);
  }

  [[nodiscard]] ResidualState around(const ResidualState& state, const Branch& branch) const override {
    return {connection_.around(
        state[0], [&](const Variable& x) { return branch(rms_norm(x, {}, norm_, epsilon_).out); })};
  }

 private:
  HyperConnection connection_;
  Parameter norm_;
  float epsilon_;
};

}  // namespace

HyperConnection::HyperConnection(Use use, const HyperResidualShape& shape, const ParameterFactory& factory)
    : options_(shape.options) {
  const int64_t n = shape.streams;
  const int64_t outputs = use == Use::around ? n * (2 + n) : n;
  projection = factory.declare({outputs, n * shape.hidden}, {Role::matrix, shape.projection_initializer});
  bias = factory.declare({outputs}, {Role::bias, shape.bias_initializer});
  gains = factory.declare({use == Use::around ? 3 : 1}, {Role::bias, all_equal_to(shape.initial_gain)});
}

void HyperConnection::members(const Visitor& visit) {
  visit("projection", projection);
  visit("bias", bias);
  visit("gains", gains);
}

HyperConnection::Connection HyperConnection::connect(const Variable& streams) const {
  const ops::HyperParameters parameters{projection.value(), bias.value(), gains.value()};
  const ops::HyperConnection result = ops::hyper_connect(streams.value(), parameters, options_);
  const bool tracks = Tape::tracks(streams, projection, bias, gains);
  const auto variable = [&](const Tensor& x) {
    return tracks && x.defined() ? Variable::tracked(x) : Variable(x);
  };
  Connection connection{variable(result.merged), variable(result.weights.post), variable(result.weights.mix)};
  if (!tracks) return connection;

  Tape::record([connection, streams, parameters, projected = result.projected, self = *this] {
    const ops::StreamWeights dweights{connection.post.gradient().take(), connection.mix.gradient().take()};
    if (!dweights.post.defined() && !connection.merged.gradient().value().defined()) return;
    ops::hyper_connect_backward(take_or_zeros(connection.merged), dweights, streams.value(), parameters,
                                projected, self.options_,
                                {streams.gradient().destination(), self.projection.gradient().destination(),
                                 self.bias.gradient().destination(), self.gains.gradient().destination()});
  });
  return connection;
}

Variable HyperConnection::around(const Variable& streams, const Branch& branch) const {
  const Connection connection = connect(streams);
  const Variable y = branch(connection.merged);
  const ops::StreamWeights weights{connection.post.value(), connection.mix.value()};
  const Tensor out = ops::mix_streams(streams.value(), y.value(), weights);
  if (!Tape::tracks(streams, y, connection.mix)) return Variable(out);
  return Tape::record(out, [streams, y, weights, dpost = connection.post.gradient(),
                            dmix = connection.mix.gradient()](const Tensor& dout) {
    const ops::MixGradients gradients = ops::mix_streams_backward(dout, streams.value(), y.value(), weights);
    streams.gradient().add(gradients.streams);
    y.gradient().add(gradients.branch);
    dpost.add(gradients.weights.post);
    dmix.add(gradients.weights.mix);
  });
}

HyperResidual::HyperResidual(const HyperResidualShape& shape, const ParameterFactory& factory)
    : shape_(shape), final_norm_(factory.norm(shape.hidden)) {
  if (shape.learns_merge) merge_.emplace(HyperConnection::Use::merge, shape, factory);
}

void HyperResidual::members(const Visitor& visit) {
  if (merge_) visit("merge", *merge_);
  visit("final_norm", final_norm_);
}

std::unique_ptr<ResidualConnection> HyperResidual::connection(SublayerKind /*kind*/,
                                                              const ParameterFactory& factory) const {
  return std::make_unique<NormedHyperConnection>(shape_, factory);
}

ResidualState HyperResidual::start(const Variable& embedded) const {
  return {spread_streams(embedded, shape_.streams)};
}

Variable HyperResidual::finish(const ResidualState& state) const {
  const Variable merged = merge_ ? merge_->merge(state[0]) : mean_of_streams(state[0]);
  return rms_norm(merged, {}, final_norm_, shape_.options.norm_epsilon).out;
}

}  // namespace weft::nn

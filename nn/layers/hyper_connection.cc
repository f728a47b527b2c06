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

}  // namespace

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

HyperConnection::HyperConnection(Use use, int64_t streams, int64_t hidden, const ops::HyperOptions& options,
                                 const Placement& placement)
    : projection(
          placement.declare({use == Use::around ? streams * (2 + streams) : streams, streams * hidden})),
      bias(placement.declare({projection.value().size(0)})),
      gains(placement.declare({use == Use::around ? 3 : 1})),
      options_(options) {}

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

Variable HyperConnection::around(const Variable& streams,
                                 const std::function<Variable(const Variable&)>& branch) const {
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

}  // namespace weft::nn

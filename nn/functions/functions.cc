#include "weft/nn/functions.h"

#include "weft/nn/autograd/tape.h"
#include "weft/ops/elementwise/copy.h"
#include "weft/ops/embedding/embedding.h"
#include "weft/ops/loss/log_probs.h"
#include "weft/ops/norm/rms_norm.h"

namespace weft::nn {

Variable embedding(const Variable& table, const Tensor& ids, std::optional<int64_t> padding) {
  const Tensor out = ops::embedding(table.value(), ids);
  if (!Tape::tracks(table)) return Variable(out);
  return Tape::record(out, [ids, padding, gradient = table.gradient()](const Tensor& dout) {
    const ops::Destination dtable = gradient.destination();
    if (!padding) return ops::embedding_backward(dout, ids, dtable);
    // The row keeps what it had, which a tied head may have given it.
    const Tensor row = dtable.tensor.select(0, *padding);
    const Tensor before = Tensor::zeros(row.shape(), row.dtype(), row.device());
    if (dtable.accumulate) ops::copy(row, before);
    ops::embedding_backward(dout, ids, dtable);
    ops::copy(before, row);
  });
}

Normalized rms_norm(const Variable& x, const Variable& residual, const Variable& weight, float epsilon) {
  const ops::RmsNormResult result = ops::rms_norm(x.value(), weight.value(), epsilon, residual.value());
  if (!Tape::tracks(x, residual, weight)) return {Variable(result.out), Variable(result.sum)};
  Normalized normalized{Variable::tracked(result.out), Variable::tracked(result.sum)};
  Tape::record([weight, epsilon, sum = normalized.sum, out_gradient = normalized.out.gradient(),
                dx = x.gradient(), dresidual = residual.gradient()] {
    Tensor dsum = sum.gradient().take();
    if (const Tensor dout = out_gradient.take(); dout.defined()) {
      dsum = ops::rms_norm_backward(dout, sum.value(), weight.value(), epsilon,
                                    weight.gradient().destination(), dsum);
    }
    if (!dsum.defined()) return;
    dx.add_shared(dsum);
    dresidual.add_shared(dsum);
  });
  return normalized;
}

Tensor cross_entropy(const Variable& hidden, const Variable& head, const Tensor& labels, const Tensor& scale,
                     const ops::CrossEntropyOptions& options) {
  if (!Tape::tracks(hidden, head))
    return ops::head_cross_entropy(hidden.value(), head.value(), labels, options);
  const ops::CrossEntropyResult result = ops::head_cross_entropy_with_gradients(
      hidden.value(), head.value(), labels, scale, head.gradient().destination(), options);
  hidden.gradient().add(result.dhidden);
  return result.loss_sum;
}

Variable token_log_probs(const Variable& hidden, const Variable& head, const Tensor& targets,
                         const ops::CrossEntropyOptions& options) {
  const Tensor out = ops::head_log_probs(hidden.value(), head.value(), targets, options);
  if (!Tape::tracks(hidden, head)) return Variable(out);
  return Tape::record(out, [hidden, head, targets, options](const Tensor& dout) {
    hidden.gradient().add(ops::head_log_probs_backward(dout, hidden.value(), head.value(), targets,
                                                       head.gradient().destination(), options));
  });
}

}  // namespace weft::nn

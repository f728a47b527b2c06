#include "weft/nn/functions/compressed_attention.h"

#include "weft/nn/autograd/tape.h"
#include "weft/nn/functions/heads.h"
#include "weft/ops/elementwise/copy.h"
#include "weft/ops/hybrid/compressor.h"
#include "weft/ops/hybrid/rotation.h"
#include "weft/ops/hybrid/sparse_attention.h"
#include "weft/ops/matmul/matmul.h"

namespace weft::nn {
namespace {

Tensor rotated(const Tensor& x, int64_t heads, const ops::Rotation& rotation, RopeDirection direction) {
  const auto rotate = direction == RopeDirection::forward ? ops::rotate_pairs : ops::rotate_pairs_back;
  return side_by_side(rotate(by_head(x, heads), rotation));
}

/// Fills `out`, and records how its gradient passes back.
Variable normalize_into(const Tensor& out, DType gradient_dtype, const Variable& x, int64_t heads,
                        const Variable& weight, float epsilon, const ops::Rotation& rotation) {
  const ops::HeadNorm norm{weight.value(), epsilon};
  ops::norm_rotate(by_head(x.value(), heads), norm, rotation, by_head(out, heads));
  if (!Tape::tracks(x, weight)) return Variable(out);
  return Tape::record(
      out, gradient_dtype, [x, heads, norm, rotation, dweight = weight.gradient()](const Tensor& dout) {
        const Tensor dx = ops::norm_rotate_backward(by_head(dout, heads), by_head(x.value(), heads), norm,
                                                    rotation, dweight.destination());
        x.gradient().add(side_by_side(dx));
      });
}

/// Part `number` of `count` equal ones along a dimension.
Tensor part_of(const Tensor& x, int dimension, int64_t number, int64_t count) {
  const int64_t size = x.size(dimension) / count;
  return x.slice(dimension, number * size, (number + 1) * size);
}

}  // namespace

Tensor stacked(const Tensor& upper, const Tensor& lower) {
  if (!lower.defined()) return upper;
  Tensor both = Tensor::empty({upper.size(0) + lower.size(0), upper.size(1)}, upper.dtype(), upper.device());
  ops::copy(upper, both.slice(0, 0, upper.size(0)));
  ops::copy(lower, both.slice(0, upper.size(0), both.size(0)));
  return both;
}

Variable hide_tokens(const Variable& x, const Tensor& valid) {
  if (!valid.defined()) return x;
  const Tensor out = ops::hide_tokens(x.value(), valid);
  if (!Tape::tracks(x)) return Variable(out);
  return Tape::record(
      out, [valid, dx = x.gradient()](const Tensor& dout) { dx.add(ops::hide_tokens(dout, valid)); });
}

Variable rotate_heads(const Variable& x, int64_t heads, const ops::Rotation& rotation,
                      RopeDirection direction) {
  if (!rotation.table.defined()) return x;
  const Tensor out = rotated(x.value(), heads, rotation, direction);
  if (!Tape::tracks(x)) return Variable(out);
  return Tape::record(out, [heads, rotation, direction, dx = x.gradient()](const Tensor& dout) {
    dx.add(rotated(dout, heads, rotation,
                   direction == RopeDirection::forward ? RopeDirection::inverse : RopeDirection::forward));
  });
}

Variable normalize_queries(const Variable& x, int64_t heads, float epsilon, const ops::Rotation& rotation) {
  return normalize_into(Tensor::empty_like(x.value()), x.value().dtype(), x, heads, {}, epsilon, rotation);
}

Variable normalize_keys(const Variable& x, const Variable& weight, float epsilon,
                        const ops::Rotation& rotation, DType dtype) {
  return normalize_into(Tensor::empty(x.value().shape(), dtype, x.value().device()), f32, x, 1, weight,
                        epsilon, rotation);
}

Variable compress(const Variable& values, const Variable& gates, const Variable& bias,
                  const ops::Tokens& tokens, const ops::Entries& entries) {
  const ops::CompressorInput in{values.value(), gates.value(), bias.value()};
  const ops::Pooled pooled = ops::compress(in, tokens, entries);
  if (!Tape::tracks(values, gates, bias)) return Variable(pooled.out);
  return Tape::record(pooled.out, [=](const Tensor& dout) {
    const ops::CompressorGradients gradients =
        ops::compress_backward(dout, in, pooled, tokens, entries, bias.gradient().destination());
    values.gradient().add(gradients.values);
    gates.gradient().add(gradients.gates);
  });
}

SparseAttention sparse_attention(const Variable& q, const Variable& keys, const Variable& entries,
                                 const Variable& sink, const ops::KeyChoice& choice) {
  const int64_t heads = q.value().size(1) / keys.value().size(1);
  const ops::SparseAttentionInput in{by_head(q.value(), heads), stacked(keys.value(), entries.value()),
                                     sink.value()};
  const ops::SparseAttentionResult result = ops::sparse_attention(in, choice);
  SparseAttention attention{Variable(side_by_side(result.out)), {in.q, in.keys, result.log_sum, choice}};
  if (!Tape::tracks(q, keys, entries, sink)) return attention;

  attention.out = Tape::record(
      attention.out.value(), [in, result, choice, heads, dq = q.gradient(), dkeys = keys.gradient(),
                              dentries = entries.gradient(), dsink = sink.gradient()](const Tensor& dout) {
        const ops::SparseAttentionGradients gradients =
            ops::sparse_attention_backward(by_head(dout, heads), in, result, choice, dsink.destination());
        dq.add(side_by_side(gradients.q));
        dkeys.add(gradients.keys.slice(0, 0, choice.first_entry_row()));
        dentries.add(gradients.keys.slice(0, choice.first_entry_row(), choice.table_rows()));
      });
  return attention;
}

ops::IndexerInput IndexerVariables::values() const {
  return {by_head(q.value(), weights.value().size(1)), keys.value(), weights.value()};
}

Variable indexer_loss(const IndexerVariables& in, const ops::AttentionTarget& target) {
  const ops::IndexerLoss loss = ops::indexer_loss(in.values(), target);
  if (!Tape::tracks(in.q, in.keys, in.weights)) return Variable(loss.losses);
  return Tape::record(loss.losses, [in, target, loss](const Tensor& dout) {
    const ops::IndexerInput gradients = ops::indexer_loss_backward(dout, in.values(), target, loss);
    in.q.gradient().add(side_by_side(gradients.q));
    in.keys.gradient().add(gradients.keys);
    in.weights.gradient().add(gradients.weights);
  });
}

Variable grouped_linear(const Variable& x, const Variable& weight, int64_t groups) {
  const Tensor out =
      Tensor::empty({x.value().size(0), weight.value().size(0)}, x.value().dtype(), x.value().device());
  for (int64_t g = 0; g < groups; ++g) {
    ops::matmul_into(part_of(x.value(), 1, g, groups), part_of(weight.value(), 0, g, groups).transposed(),
                     {part_of(out, 1, g, groups)});
  }
  if (!Tape::tracks(x, weight)) return Variable(out);
  const Tensor input = weight.gradient().wanted() ? x.value() : Tensor();
  return Tape::record(out, [input, weight, groups, x_gradient = x.gradient()](const Tensor& dout) {
    const ops::Destination dx = x_gradient.destination();
    const ops::Destination dweight = weight.gradient().destination();
    for (int64_t g = 0; g < groups; ++g) {
      const Tensor dpart = part_of(dout, 1, g, groups);
      if (dx.wanted()) {
        ops::matmul_into(dpart, part_of(weight.value(), 0, g, groups),
                         {part_of(dx.tensor, 1, g, groups), dx.accumulate});
      }
      if (dweight.wanted()) {
        ops::matmul_into(dpart.transposed(), part_of(input, 1, g, groups),
                         {part_of(dweight.tensor, 0, g, groups), dweight.accumulate});
      }
    }
  });
}

}  // namespace weft::nn

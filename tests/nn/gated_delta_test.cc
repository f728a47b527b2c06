// The convolution, the gates and the gated norm, through the function that joins them to the delta rule.
#include "weft/nn/functions/gated_delta.h"

#include <array>
#include <cmath>
#include <numeric>
#include <vector>

#include "weft/nn/autograd/tape.h"
#include "weft/tests/ops/common.h"
#include "weft/tests/ops/delta_reference.h"

namespace weft::test {
namespace {

/// qkvz, ba, the convolution, the log rates, the steps' biases and the norm.
using DeltaNetArrays = std::vector<Array>;

struct DeltaNetCase {
  DType dtype;
  nn::GatedDeltaOptions options;
  int64_t taps = 4;
  /// Documents shorter than the convolution, and one that spans two bands of the kernels.
  std::vector<int64_t> boundaries{0, 2, 3, 3, 140};

  [[nodiscard]] std::vector<Tensor> draw(Device device) const {
    const int64_t tokens = boundaries.back();
    const int64_t heads = options.value_heads;
    std::vector<Tensor> tensors;
    for (const Shape& shape : {Shape{tokens, options.convolved_width() + options.value_width()},
                               {tokens, 2 * heads},
                               {options.convolved_width(), 1, taps},
                               {heads},
                               {heads},
                               {options.value_size}})
      tensors.push_back(randn(shape, Seed{static_cast<uint32_t>(tensors.size())}, device, dtype));
    // Slow decays, so that the state matters.
    tensors[4] = (Array(tensors[4]) + Array::filled({heads}, -3)).to(device, dtype);
    return tensors;
  }

  /// Where a projection of kinds this wide has one channel of a kind.
  [[nodiscard]] int64_t column(const std::vector<int64_t>& widths, int64_t kind, int64_t channel) const {
    const int64_t groups = options.order == nn::DeltaOrder::by_key_head ? options.key_heads : 1;
    const int64_t each = widths[kind] / groups;
    const int64_t before = std::reduce(widths.begin(), widths.begin() + kind);
    return (channel / each * std::reduce(widths.begin(), widths.end()) + before) / groups + channel % each;
  }

  [[nodiscard]] Array expected(const DeltaNetArrays& in) const {
    const auto sigmoid = [](double x) { return 1 / (1 + std::exp(-x)); };
    const int64_t tokens = boundaries.back();
    const int64_t heads = options.value_heads;
    const std::vector widths{options.key_width(), options.key_width(), options.value_width(),
                             options.value_width()};
    const Array positions = ops::PackedLayout(boundaries, Device::cpu()).positions();
    const auto convolved = [&](int64_t kind, int64_t kind_heads) {
      Array out = Array::filled({tokens, kind_heads, widths[kind] / kind_heads});
      for (int64_t i = 0; i < std::ssize(out.values); ++i) {
        const int64_t t = i / widths[kind];
        const int64_t channel = i % widths[kind];
        double sum = 0;
        for (int64_t back = 0; back < taps && back <= static_cast<int64_t>(positions(t)); ++back)
          sum += in[0](t - back, column(widths, kind, channel)) *
                 in[2](kind * widths[0] + channel, 0, taps - 1 - back);
        out.values[i] = sum * sigmoid(sum);
      }
      return out;
    };
    reference::DeltaArrays rule{convolved(0, options.key_heads), convolved(1, options.key_heads),
                                convolved(2, heads), Array::filled({tokens, heads}),
                                Array::filled({tokens, heads})};
    for (int64_t t = 0; t < tokens; ++t) {
      for (int64_t h = 0; h < heads; ++h) {
        rule.beta(t, h) = sigmoid(in[1](t, column({heads, heads}, 0, h)));
        rule.log_decay(t, h) =
            -std::exp(in[3](h)) * std::log1p(std::exp(in[1](t, column({heads, heads}, 1, h)) + in[4](h)));
      }
    }
    const Array mixed = reference::delta_rule(rule, boundaries, {.normalize_qk = true}, rule.v).out;
    const int64_t size = options.value_size;
    Array out = Array::filled({tokens, options.value_width()});
    for (int64_t row = 0; row < tokens * heads; ++row) {
      const double* x = &mixed.values[row * size];
      const double rms = std::sqrt(std::inner_product(x, x + size, x, 0.0) / static_cast<double>(size) +
                                   options.norm_epsilon);
      for (int64_t i = 0; i < size; ++i) {
        const double gate = in[0](row / heads, column(widths, 3, row % heads * size + i));
        out.values[row * size + i] = x[i] / rms * in[5](i) * gate * sigmoid(gate);
      }
    }
    return out;
  }

  /// The delta rule's own roundings, and those of its inputs and of the norm, which also magnifies the error
  /// of a head that is small.
  [[nodiscard]] double error() const { return tolerance(dtype, options.key_size + 64, /*roundings=*/12); }
};

nn::GatedDeltaInputs as_delta_inputs(const std::vector<nn::Variable>& in) {
  return {in[0], in[1], in[2], in[3], in[4], in[5]};
}

/// Each gradient is checked along one random direction.
void expect_gated_delta(const DeltaNetCase& c, Device device) {
  const std::vector<Tensor> tensors = c.draw(device);
  const DeltaNetArrays arrays(tensors.begin(), tensors.end());
  std::vector<nn::Variable> variables;
  variables.reserve(tensors.size());
  for (const Tensor& tensor : tensors) variables.push_back(nn::Variable::tracked(tensor));
  nn::Tape tape;
  const nn::Variable out = nn::gated_delta(as_delta_inputs(variables), {c.boundaries, device}, c.options);
  EXPECT_THAT(out.value(), IsClose(c.expected(arrays), c.error()));
  const Tensor dout = randn(out.value().shape(), Seed{7}, device, c.dtype);
  out.gradient().add_shared(dout);
  tape.backward();

  for (size_t i = 0; i < arrays.size(); ++i) {
    const Array direction = randn(arrays[i].shape, Seed{8}, Device::cpu());
    const auto loss = [&](const Array& distance) {
      DeltaNetArrays moved = arrays;
      moved[i] = moved[i] + distance(0) * direction;
      return inner(c.expected(moved), dout);
    };
    const Array gradient = variables[i].gradient().value();
    EXPECT_NEAR(inner(gradient, direction), numeric_gradient(loss, Array::filled({1}), 1e-6)(0),
                2 * c.error() * std::sqrt(inner(gradient, gradient)))
        << "input " << i;
  }
}

/// A text comes in pieces that are shorter and longer than the convolution, beside another that then
/// restarts.
void expect_the_delta_cache_to_change_nothing(DeltaNetCase c, Device device) {
  c.boundaries = {0, 20};
  const std::vector<Tensor> tensors = c.draw(device);
  const Tensor expected = c.expected({tensors.begin(), tensors.end()}).to(Device::cpu());
  nn::GatedDeltaCache cache;
  const auto extend = [&](nn::GatedDeltaCache& in_cache, int64_t slot, int64_t begin, int64_t end) {
    std::vector<nn::Variable> in(tensors.begin(), tensors.end());
    for (const int i : {0, 1}) in[i] = nn::Variable(tensors[i].slice(0, begin, end));
    const ops::CachePlaces places{integers(std::vector(end - begin, slot), device),
                                  ops::PackedLayout(c.boundaries, device).positions().slice(0, begin, end)};
    EXPECT_THAT(
        in_cache.extend(as_delta_inputs(in), {{0, end - begin}, device}, c.options, places, 2).value(),
        IsClose(expected.slice(0, begin, end), c.error()))
        << "tokens " << begin << " to " << end << " in slot " << slot;
  };
  extend(cache, 0, 0, 12);
  int64_t length = 0;
  for (const int64_t more : {1, 2, 1, 9, 1}) {
    extend(cache, 1, length, length + more);
    length += more;
  }
  nn::GatedDeltaCache copy = cache;
  extend(cache, 0, 0, 2);
  extend(cache, 1, length, 20);
  extend(copy, 0, 12, 20);
}

constexpr nn::GatedDeltaOptions kSmallDeltaNet{2, 6, 5, 7, nn::DeltaOrder::by_key_head, 0.01F};

TEST_P(EveryBackend, GatedDeltaReadsProjectionsByKeyHead) {
  expect_gated_delta({f32, kSmallDeltaNet, 3}, device());
  expect_the_delta_cache_to_change_nothing({f32, kSmallDeltaNet, 3}, device());
}

TEST_P(EveryBackend, GatedDeltaReadsProjectionsByKindAtQwensHeadSize) {
  if (GetParam() == Backend::interpreter) GTEST_SKIP() << "it is slow, and runs the smaller heads";
  const DeltaNetCase c{bf16, {1, 2, 128, 128, nn::DeltaOrder::by_kind, 0.01F}, 4, {0, 2, 70}};
  expect_gated_delta(c, device());
  expect_the_delta_cache_to_change_nothing(c, device());
}

}  // namespace
}  // namespace weft::test

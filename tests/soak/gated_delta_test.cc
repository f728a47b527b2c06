// The delta rule's kernels and those around them, through the function that composes them.
#include "weft/nn/functions/gated_delta.h"

#include <vector>

#include "weft/nn/autograd/tape.h"
#include "weft/tests/soak/soak.h"

namespace weft::test {
namespace {

/// qkvz, ba, and the four weights.
std::vector<Shape> delta_net_shapes(const nn::GatedDeltaOptions& options, int64_t tokens) {
  return {{tokens, options.convolved_width() + options.value_width()},
          {tokens, 2 * options.value_heads},
          {options.convolved_width(), 1, 4},
          {options.value_heads},
          {options.value_heads},
          {options.value_size}};
}

TEST_P(Soak, GatedDelta) {
  const ops::PackedLayout layout({0, 1, 5000, 5064, 8189}, device());
  for (const nn::DeltaOrder order : {nn::DeltaOrder::by_kind, nn::DeltaOrder::by_key_head}) {
    const nn::GatedDeltaOptions options{16, 32, 128, 128, order};
    std::vector<Tensor> tensors;
    for (const Shape& shape : delta_net_shapes(options, layout.tokens())) tensors.push_back(values(shape));
    // Slow decays, so that a wrong state shows in later chunks.
    ops::fill(tensors[4], -4);
    const Tensor dout = values({layout.tokens(), options.value_width()});
    check_repeatable("gated_delta", [&] {
      nn::Tape tape;
      std::vector<nn::Variable> in;
      in.reserve(tensors.size());
      for (const Tensor& tensor : tensors) in.push_back(nn::Variable::tracked(tensor));
      const nn::Variable out = nn::gated_delta({in[0], in[1], in[2], in[3], in[4], in[5]}, layout, options);
      out.gradient().add_shared(dout);
      tape.backward();
      std::vector results{out.value()};
      for (const nn::Variable& input : in) results.push_back(input.gradient().value());
      return results;
    });
  }
}

/// Texts get a prompt, then one token, and then several more.
TEST_P(Soak, GatedDeltaWithACache) {
  constexpr int64_t kSlots = 48;
  const nn::GatedDeltaOptions options{16, 32, 128, 128};
  std::vector<Tensor> tensors;
  for (const Shape& shape : delta_net_shapes(options, kSlots * 150)) tensors.push_back(values(shape));
  ops::fill(tensors[4], -4);
  check_repeatable("GatedDeltaCache", [&] {
    nn::GatedDeltaCache cache;
    std::vector<Tensor> results;
    int64_t length = 0;
    for (const int64_t more : {150, 1, 7}) {
      std::vector<int64_t> boundaries{0};
      std::vector<int64_t> slots;
      std::vector<int64_t> positions;
      for (int64_t slot = 0; slot < kSlots; ++slot) {
        boundaries.push_back((slot + 1) * more);
        slots.insert(slots.end(), more, slot);
        for (int64_t i = 0; i < more; ++i) positions.push_back(length + i);
      }
      const Shape tokens{kSlots * more};
      const ops::CachePlaces places{Tensor::from_integers(slots, tokens, i32, device()),
                                    Tensor::from_integers(positions, tokens, i32, device())};
      std::vector<nn::Variable> in(tensors.begin(), tensors.end());
      for (const int i : {0, 1}) in[i] = nn::Variable(tensors[i].slice(0, 0, tokens[0]));
      results.push_back(cache
                            .extend({in[0], in[1], in[2], in[3], in[4], in[5]}, {boundaries, device()},
                                    options, places, kSlots)
                            .value());
      length += more;
    }
    return results;
  });
}

}  // namespace
}  // namespace weft::test

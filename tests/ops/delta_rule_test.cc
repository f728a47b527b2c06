#include "weft/ops/delta/delta_rule.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <vector>

#include "weft/ops/delta/decode.h"
#include "weft/ops/elementwise/copy.h"
#include "weft/tests/ops/common.h"
#include "weft/tests/ops/delta_reference.h"

namespace weft::test {
namespace {

using reference::DeltaArrays;

struct DeltaCase {
  DType dtype;
  int64_t key_heads, heads, key_size, value_size;
  /// A document of several chunks that starts anywhere, an empty one, and one of whole chunks.
  std::vector<int64_t> boundaries{0, 1, 4, 4, 155, 219};
  ops::DeltaRuleOptions options{.normalize_qk = true};
  /// The logarithms of the decays lie between this and 0.
  double strongest_decay = -0.1;
  /// How many terms of a result's own size cancel in its sum. Their roundings add up like a random walk.
  int cancelling_terms = 1;
  std::function<void(DeltaArrays&)> edit = [](DeltaArrays& /*unchanged*/) {};

  [[nodiscard]] ops::DeltaRuleInputs draw(Device device) const {
    const int64_t tokens = boundaries.back();
    const auto normal = [&](const Shape& shape, uint32_t seed) {
      return Array(randn(shape, Seed{seed}, Device::cpu()));
    };
    const auto up_to = [&](double end, uint32_t seed) {
      return end / 1000 * Array(random_integers({tokens, heads}, 1000, Seed{seed}, Device::cpu()));
    };
    DeltaArrays in{normal({tokens, key_heads, key_size}, 1), normal({tokens, key_heads, key_size}, 2),
                   normal({tokens, heads, value_size}, 3), up_to(strongest_decay, 4), up_to(1, 5)};
    edit(in);
    return {in.q.to(device, dtype), in.k.to(device, dtype), in.v.to(device, dtype), in.log_decay.to(device),
            in.beta.to(device)};
  }

  /// On the way to a result lie the roundings of the state, the system's right side, its inverse, the result
  /// itself, and each term's update and score.
  [[nodiscard]] double error() const {
    return tolerance(dtype, key_size + 64) * (4 + 2 * std::sqrt(cancelling_terms));
  }
};

DeltaArrays arrays_of(const ops::DeltaRuleInputs& in) { return {in.q, in.k, in.v, in.log_decay, in.beta}; }

ops::DeltaRuleInputs delta_gradients(const Tensor& dout, const ops::DeltaRuleInputs& in,
                                     const ops::PackedLayout& layout, const ops::DeltaRuleOptions& options) {
  const auto like = Tensor::empty_like;
  ops::DeltaRuleInputs gradients{like(in.q), like(in.k), like(in.v), like(in.log_decay), like(in.beta)};
  ops::gated_delta_rule_backward(dout, in, layout, gradients, options);
  return gradients;
}

void expect_the_recurrence(const DeltaCase& c, Device device) {
  SCOPED_TRACE(describe(c.dtype, {c.key_heads, c.heads, c.key_size, c.value_size}));
  const ops::DeltaRuleInputs in = c.draw(device);
  const ops::PackedLayout layout(c.boundaries, device);
  const Tensor dout = randn(in.v.shape(), Seed{6}, device, c.dtype);
  const auto [out, expected] = reference::delta_rule(arrays_of(in), c.boundaries, c.options, dout);
  EXPECT_THAT(ops::gated_delta_rule(in, layout, c.options), IsClose(out, c.error()));

  const ops::DeltaRuleInputs gradients = delta_gradients(dout, in, layout, c.options);
  const double error = 2 * c.error();  // It passes through the chunks twice.
  EXPECT_THAT(gradients.q, IsClose(expected.q, error));
  EXPECT_THAT(gradients.k, IsClose(expected.k, error));
  EXPECT_THAT(gradients.v, IsClose(expected.v, error));
  EXPECT_THAT(gradients.log_decay, IsClose(expected.log_decay, error));
  EXPECT_THAT(gradients.beta, IsClose(expected.beta, error));
}

/// With no decay, and keys that nearly repeat, a chunk's system is as far from the identity as it gets. Each
/// update then undoes the one before, so all of a chunk's terms cancel.
DeltaCase with_repeated_keys(DeltaCase c) {
  c.strongest_decay = 0;
  c.cancelling_terms = 64;
  c.edit = [width = static_cast<size_t>(c.key_heads * c.key_size)](DeltaArrays& in) {
    std::vector<double>& k = in.k.values;
    for (size_t i = width; i < k.size(); ++i) k[i] = k[i % width] + k[i] / 4;
    std::ranges::fill(in.beta.values, 1);
  };
  return c;
}

TEST(DeltaRule, TheReferencesGradientsAreItsSlopes) {
  const DeltaCase c{f32, 1, 2, 3, 2, {0, 2, 6}};
  const DeltaArrays in = arrays_of(c.draw(Device::cpu()));
  const Array dout = randn(in.v.shape, Seed{6}, Device::cpu());
  const DeltaArrays gradients = reference::delta_rule(in, c.boundaries, c.options, dout).gradients;
  for (const auto member :
       {&DeltaArrays::q, &DeltaArrays::k, &DeltaArrays::v, &DeltaArrays::log_decay, &DeltaArrays::beta}) {
    const auto loss = [&](const Array& changed) {
      DeltaArrays moved = in;
      moved.*member = changed;
      return inner(reference::delta_rule(moved, c.boundaries, c.options, dout).out, dout);
    };
    EXPECT_THAT((gradients.*member).to(Device::cpu()), IsClose(numeric_gradient(loss, in.*member), 1e-6));
  }
}

TEST_P(EveryBackend, DeltaRuleIsTheRecurrenceInF32) {
  DeltaCase c{f32, 2, 4, 10, 37};
  expect_the_recurrence(c, device());
  c.boundaries = {0};
  expect_the_recurrence(c, device());
}

TEST_P(EveryBackend, DeltaRuleIsTheRecurrenceAtQwensHeadSize) {
  if (GetParam() == Backend::interpreter) GTEST_SKIP() << "it is slow, and runs the smaller heads";
  DeltaCase c{bf16, 1, 2, 128, 128};
  expect_the_recurrence(c, device());

  c.strongest_decay = -30;
  expect_the_recurrence(c, device());

  expect_the_recurrence(with_repeated_keys(c), device());
}

TEST_P(EveryBackend, DeltaRuleTakesKeysAsTheyAreAndAScale) {
  DeltaCase c{f16, 2, 2, 32, 16, {0, 70, 135}, {.scale = 0.5F}};
  c.edit = [](DeltaArrays& in) { in.k = 0.15 * in.k; };
  expect_the_recurrence(c, device());
}

TEST_P(EveryBackend, DeltaRuleTakesTheWidestKeys) {
  if (GetParam() == Backend::interpreter) GTEST_SKIP() << "it is slow, and runs the smaller heads";
  expect_the_recurrence({bf16, 1, 1, ops::kMaxDeltaKeySize, 24, {0, 70}}, device());
}

TEST_P(EveryBackend, DeltaRuleTakesRepeatedKeysAZeroKeyAndAStateThatIsCleared) {
  DeltaCase c{f32, 2, 4, 10, 37};
  expect_the_recurrence(with_repeated_keys(c), device());
  c.edit = [](DeltaArrays& in) {
    std::fill_n(&in.k(50, 0, 0), 10, 0);
    in.log_decay(70, 1) = -std::numeric_limits<double>::infinity();
  };
  expect_the_recurrence(c, device());
}

TEST_P(EveryBackend, DeltaRuleGivesAPackedDocumentTheBitsThatItGetsAlone) {
  DeltaCase c{f32, 2, 4, 10, 37};
  c.edit = [](DeltaArrays& in) {
    in.v(3, 0, 0) = in.k(155, 0, 0) = std::numeric_limits<double>::quiet_NaN();
  };
  const ops::DeltaRuleInputs in = c.draw(device());
  const auto own = [](const Tensor& all) { return all.slice(0, 4, 155); };
  const ops::DeltaRuleInputs alone{own(in.q), own(in.k), own(in.v), own(in.log_decay), own(in.beta)};
  const ops::PackedLayout packed(c.boundaries, device());
  const ops::PackedLayout single({0, 151}, device());
  EXPECT_THAT(own(ops::gated_delta_rule(in, packed, c.options)),
              IsExactly(ops::gated_delta_rule(alone, single, c.options)));
  const Tensor dout = randn(in.v.shape(), Seed{6}, device());
  EXPECT_THAT(own(delta_gradients(dout, in, packed, c.options).k),
              IsExactly(delta_gradients(own(dout), alone, single, c.options).k));
}

/// Two texts go on in turns of several lengths, in a cache whose unused slots hold NaN.
void expect_decoding_to_continue(DeltaCase c, Device device) {
  c.boundaries = {0, 80, 160};
  const ops::DeltaRuleInputs in = c.draw(device);
  const Tensor expected =
      reference::delta_rule(arrays_of(in), c.boundaries, c.options, in.v).out.to(Device::cpu());
  const Tensor states = Tensor::empty({3, c.heads, c.value_size, c.key_size}, f32, device);
  int64_t first = 0;
  int64_t second = 0;
  for (const auto& [more_first, more_second] : {std::pair{70, 1}, {1, 1}, {1, 67}, {8, 11}}) {
    const auto both = [&, a = more_first, b = more_second](const Tensor& all) {
      Shape shape = all.shape();
      shape[0] = a + b;
      Tensor joined = Tensor::empty(shape, all.dtype(), all.device());
      ops::copy(all.slice(0, first, first + a), joined.slice(0, 0, a));
      ops::copy(all.slice(0, 80 + second, 80 + second + b), joined.slice(0, a, a + b));
      return joined;
    };
    std::vector<int64_t> slots(more_first, 2);
    slots.resize(more_first + more_second, 0);
    const Tensor positions = ops::PackedLayout(c.boundaries, device).positions();
    const Tensor out =
        ops::decode_delta_rule({both(in.q), both(in.k), both(in.v), both(in.log_decay), both(in.beta)},
                               ops::PackedLayout({0, more_first, more_first + more_second}, device), states,
                               {integers(slots, device), both(positions)}, c.options);
    EXPECT_THAT(out, IsClose(both(expected), c.error()))
        << "after " << first << " and " << second << " tokens";
    first += more_first;
    second += more_second;
  }
}

TEST_P(EveryBackend, DeltaRuleContinuesTextsFromTheirStates) {
  expect_decoding_to_continue({f32, 2, 4, 10, 37}, device());
  if (GetParam() != Backend::interpreter) expect_decoding_to_continue({bf16, 1, 2, 128, 128}, device());
}

TEST(DeltaRule, ErrorsNameTheCause) {
  const auto call = [](int64_t heads, int64_t key_size, int64_t gates, float scale = 1) {
    return [=] {
      const Tensor k = blank({3, 2, key_size});
      ops::gated_delta_rule({k, k, blank({3, heads, 8}), blank({3, gates}), blank({3, heads})},
                            ops::PackedLayout({0, 3}, Device::interpreter()), {.scale = scale});
    };
  };
  using testing::HasSubstr;
  EXPECT_THAT(message_of<ShapeError>(call(3, 8, 3)),
              HasSubstr("v has 3 heads, needs a positive multiple of k's 2"));
  EXPECT_THAT(message_of<ShapeError>(call(4, 8, 2)), HasSubstr("log_decay has shape [3, 2], needs [3, 4]"));
  EXPECT_THAT(message_of<ValueError>(call(4, 257, 4)), HasSubstr("the keys' size is 257"));
  EXPECT_THAT(message_of<ValueError>(call(4, 8, 4, 0)), HasSubstr("the scale"));
}

}  // namespace
}  // namespace weft::test

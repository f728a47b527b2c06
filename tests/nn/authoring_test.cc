// Users' operators, and the checks for them: each must catch a planted fault.
#include <cmath>

#include "weft/nn/autograd/check_gradients.h"
#include "weft/nn/autograd/differentiable.h"
#include "weft/ops/elementwise/arithmetic.h"
#include "weft/ops/elementwise/fill.h"
#include "weft/tests/support/matchers.h"
#include "weft/tests/support/tensors.h"

namespace weft::test {
namespace {

using nn::Variable;
using testing::ElementsAre;
using testing::HasSubstr;
using Tensors = std::vector<Tensor>;

Tensor floats(const std::vector<float>& values, DType dtype = f32) {
  return Tensor::from_floats(values, {std::ssize(values)}, dtype, Device::cpu());
}

/// a + b, with a backward pass of the test's choice.
auto add_with(const std::function<Tensors(const Tensor&)>& backward) {
  return nn::differentiable(ops::add,
                            [=](const Tensor& dout, const Tensor&, const Tensor&) { return backward(dout); });
}

Tensors to_both(const Tensor& dout) { return {dout, dout}; }

TEST(Differentiable, SumsGradientsWithoutWritingThoseItWasHanded) {
  const auto add = add_with(to_both);
  const Variable a = Variable::tracked(floats({1, 2}));
  const Variable b = Variable::tracked(floats({3, 4}));
  EXPECT_FALSE(add(a, b).gradient().wanted());

  nn::Tape tape;
  const Variable out = add(add(a, b), a);
  out.gradient().add(floats({1, 10}));
  tape.backward();
  EXPECT_THAT(out.value().to_floats(), ElementsAre(5, 8));
  EXPECT_THAT(a.gradient().value().to_floats(), ElementsAre(2, 20));
  EXPECT_THAT(b.gradient().value().to_floats(), ElementsAre(1, 10));
}

TEST(CheckGradients, NamesTheInputWhoseGradientIsWrong) {
  const Tensor x = randn({40, 30}, Seed{1}, Device::cpu());
  const auto verdict = [&](const std::function<Tensors(const Tensor&)>& backward) {
    return message_of<Error>([&] { nn::check_gradients(add_with(backward), {x, x}); });
  };
  EXPECT_EQ(verdict(to_both), "nothing was thrown");
  EXPECT_THAT(verdict([](const Tensor& d) { return Tensors{d, ops::scale(d, 1.02F)}; }),
              HasSubstr("gradient of input 1"));
  EXPECT_THAT(verdict([](const Tensor& d) { return Tensors{Tensor(), d}; }),
              HasSubstr("gradient of input 0"));
  EXPECT_THAT(verdict([](const Tensor& d) { return Tensors{d}; }), HasSubstr("each of 2 inputs"));
  const auto spoiling = [](int64_t row, int64_t column, float value) {
    return [=](const Tensor& dout) {
      const Tensor spoiled = ops::scale(dout, 1);
      ops::fill(spoiled.select(0, row).slice(0, column, column + 1), value);
      return Tensors{spoiled, dout};
    };
  };
  EXPECT_THAT(verdict(spoiling(39, 29, 9)), HasSubstr("element [39, 29] is 9"));
  EXPECT_THAT(verdict(spoiling(7, 3, NAN)), HasSubstr("element [7, 3] is nan"));
}

TEST(CheckGradients, RefusesWhatItCannotJudge) {
  const auto refusal = [](const Tensor& x, const nn::GradientCheckOptions& options = {}) {
    return message_of<UserError>([&] { nn::check_gradients(add_with(to_both), {x, x}, options); });
  };
  EXPECT_THAT(refusal(floats({1}, bf16)), HasSubstr("needs f32"));
  EXPECT_THAT(refusal(floats({1}, i32)), HasSubstr("no input is a float"));
  EXPECT_THAT(refusal(floats({1, INFINITY})), HasSubstr("not finite"));
  EXPECT_THAT(refusal(floats({1}), {.step = 0}), HasSubstr("step"));
  EXPECT_THAT(refusal(floats({1}), {.tolerance = NAN}), HasSubstr("tolerance"));
}

TEST(CheckClose, FollowsTheDtypeAndMatchesOnlyLikeSpecialValues) {
  const auto verdict = [](const Tensor& actual, const Tensor& expected) {
    return message_of<MismatchError>([&] { check_close("y", actual, expected); });
  };
  EXPECT_EQ(verdict(floats({1, 1.01F}), floats({1, 1})), "y: element [1] is 1.01, expected 1; 1 of 2 differ");
  EXPECT_EQ(verdict(floats({1.01F, NAN, INFINITY}, bf16), floats({1, NAN, INFINITY})), "nothing was thrown");
  EXPECT_THAT(verdict(floats({NAN, 1, 1, 2}), floats({1, NAN, INFINITY, 1})), HasSubstr("4 of 4 differ"));
  EXPECT_THAT(verdict(floats({1}), floats({1, 1})), HasSubstr("shape is [1], expected [2]"));
  EXPECT_THAT(verdict(integers({1 << 30}, Device::cpu()), integers({(1 << 30) + 1}, Device::cpu())),
              HasSubstr("1 of 1"));
}

TEST(CheckAgainstInterpreter, ComparesResultsAndWrittenArguments) {
  const Tensor x = floats({1, 2});
  const auto by_device = [](const Tensor& t) { return t.device() == Device::interpreter() ? 2.0F : 3.0F; };
  const auto returns = [&](const Tensor& t) { return Tensors{t, ops::scale(t, by_device(t))}; };
  const auto writes = [&](const Tensor& t) { ops::fill(t, by_device(t)); };
  const auto doubles = [](const Tensor& t) { ops::add_into(ops::scale(t, 2), {t}); };

  check_against_interpreter(ops::add, {x, x});
  check_against_interpreter(doubles, {floats({1, 2})});
  EXPECT_THAT(message_of<MismatchError>([&] { check_against_interpreter(returns, {x}); }),
              HasSubstr("cpu against the interpreter, result 1: element [0] is 3, expected 2"));
  EXPECT_THAT(message_of<MismatchError>([&] { check_against_interpreter(writes, {x}); }),
              HasSubstr("argument 0"));
  EXPECT_THROW(check_against_interpreter(doubles, {x.to(Device::interpreter())}), DeviceError);
}

}  // namespace
}  // namespace weft::test

#include <optional>

#include "weft/nn/autograd/tape.h"
#include "weft/nn/functions/experts.h"
#include "weft/ops/quant/codec.h"
#include "weft/tests/soak/soak.h"
#include "weft/tests/support/tensors.h"

namespace weft::test {
namespace {

TEST_P(Soak, AdaptedProjectionsAndExperts) {
  constexpr int64_t kCount = 32;
  const nn::Variable x = nn::Variable::tracked(values({16381, 1024}));
  const nn::Variable routing = nn::Variable::tracked(values({16381, 4}, f32));
  const ops::DispatchPlan plan =
      ops::plan_dispatch(random_integers(routing.value().shape(), kCount, Seed{1}, device()), kCount);
  std::vector<nn::Gradient> gradients{x.gradient(), routing.gradient()};
  // Adapters of rank 16 on `parts` equal parts of the weights' outputs.
  const auto adapters_of = [&](const Tensor& weights, int64_t parts) {
    const int64_t outputs = weights.size(-2) / parts;
    nn::Loras adapters;
    for (int64_t part = 0; part < parts; ++part) {
      const Tensor a = values(weights.slice(-2, 0, 16).shape(), bf16, 0.03F);
      const Tensor b = values(weights.slice(-2, 0, outputs).slice(-1, 0, 16).shape(), bf16, 0.1F);
      gradients.insert(gradients.end(), {nn::Gradient(a, f32), nn::Gradient(b, f32)});
      adapters.add({a, b, part * outputs}, gradients[gradients.size() - 2], gradients.back());
    }
    return adapters;
  };
  const Tensor dense = values({1024, 1024}, bf16, 0.03F);
  const Tensor gate_up = values({kCount, 1024, 1024}, bf16, 0.03F);
  const Tensor down = values({kCount, 1024, 512}, bf16, 0.03F);
  const nn::Loras of_dense = adapters_of(dense, 2);
  nn::ExpertProjection first{{gate_up}, {}, adapters_of(gate_up, 2)};
  nn::ExpertProjection second{{down}, {}, adapters_of(down, 1)};

  for (const std::optional<ops::Scheme> scheme : {std::optional<ops::Scheme>(),
                                                  {ops::Scheme::nf4},
                                                  {ops::Scheme::awq},
                                                  {ops::Scheme::fp8},
                                                  {ops::Scheme::mxfp4}}) {
    const auto encoded = [&](const Tensor& w) -> ops::ExpertMatrix {
      if (!scheme) return w;
      return ops::PackedProjection{ops::encode(w, *scheme, ops::default_block(*scheme))};
    };
    first.weights = {encoded(gate_up)};
    second.weights = {encoded(down)};
    check_repeatable("adapters", [&] {
      nn::Tape tape;
      const nn::Variable out = nn::experts(nn::adapted_linear(x, nn::Variable(dense), of_dense), plan,
                                           routing, first, second, ops::Swiglu());
      out.gradient().add_shared(x.value());
      tape.backward();
      std::vector<Tensor> results{out.value()};
      for (const nn::Gradient& gradient : gradients) results.push_back(gradient.take());
      return results;
    });
  }
}

}  // namespace
}  // namespace weft::test

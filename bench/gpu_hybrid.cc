// DeepSeek-V4's attention layers at their published sizes, forward and backward, on one document.
#include <absl/strings/str_cat.h>

#include "weft/bench/gpu_timing.h"
#include "weft/nn/autograd/tape.h"
#include "weft/nn/models/hybrid_config.h"
#include "weft/ops/elementwise/fill.h"

namespace weft::bench {
namespace {

void attention_layer(benchmark::State& state, const char* type) {
  const auto device = gpu_or_skip(state);
  if (!device) return;
  device->release_cached_memory();
  const auto config = nn::read_config(nn::Json::parse(
      absl::StrCat(R"({"model_type": "deepseek_v4", "num_hidden_layers": 1, "layer_types": [")", type,
                   R"("]})"),
      "the benchmark"));
  const nn::HybridConfig::Layer& shape = dynamic_cast<const nn::HybridConfig&>(*config).each_layer[0];
  nn::CompressedAttention layer(shape.attention, {*device, bf16});
  layer.map_parameters([&](const std::string& name, const nn::Parameter& parameter) {
    const Tensor value = random_tensor(parameter.value().shape(), bf16, *device, 0.02F);
    if (name.ends_with("norm")) ops::fill(value, 1);
    return parameter.with_value(value);
  });

  const int64_t length = state.range(0);
  const Tensor x = random_tensor({length, config->hidden}, bf16, *device);
  const Tensor dout = random_tensor(x.shape(), bf16, *device);
  const ops::Tokens tokens{ops::PackedLayout({0, length}, *device)};
  const Tensor table = shape.rope.table(length, *device);
  const auto work = [&] {
    nn::Tape tape;
    const nn::AttentionContext context{tokens, ops::find_entries(tokens, *shape.attention.compression), table,
                                       table};
    layer.forward(nn::Variable::tracked(x), context).out.gradient().add_shared(dout);
    tape.backward();
    for (const nn::Parameter& parameter : layer.trainable_parameters()) parameter.gradient().clear();
  };

  // As for the peer: the peak beyond the weights and the inputs, with the gradients in it.
  device->reset_peak_memory();
  const auto before = static_cast<double>(device->memory_use().peak_allocated);
  work();
  state.counters["peak_GiB"] =
      (static_cast<double>(device->memory_use().peak_allocated) - before) / (1 << 30);
  time_on_gpu(state, *device, work);
  print_profile(work);
}

void lengths(benchmark::internal::Benchmark* benchmark) {
  benchmark->Arg(8192)->Arg(65536)->Apply(timed_once);
}

BENCHMARK_CAPTURE(attention_layer, csa, "compressed_sparse_attention")
    ->Name("gpu_hybrid/csa")
    ->Apply(lengths);
BENCHMARK_CAPTURE(attention_layer, hca, "heavily_compressed_attention")
    ->Name("gpu_hybrid/hca")
    ->Apply(lengths);

}  // namespace
}  // namespace weft::bench

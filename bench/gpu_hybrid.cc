// DeepSeek-V4's attention layers at their published sizes, forward and backward, on one document.
#include <absl/strings/str_cat.h>

#include "weft/bench/gpu_timing.h"
#include "weft/nn/autograd/tape.h"
#include "weft/nn/models/decoder_config.h"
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
  const auto& shape = std::get<nn::CompressedAttentionShape>(
      dynamic_cast<const nn::DecoderConfig&>(*config).each_layer[0].mixer);
  nn::CompressedAttention layer(shape, {.placement = {*device, bf16}});
  layer.map_parameters([&](const std::string& /*name*/, const nn::Parameter& parameter) {
    const Tensor value = random_tensor(parameter.value().shape(), bf16, *device, 0.02F);
    if (parameter.role() == nn::Role::norm) ops::fill(value, 1);
    return parameter.with_value(value);
  });

  const int64_t length = state.range(0);
  const Tensor x = random_tensor({length, config->hidden}, bf16, *device);
  const Tensor dout = random_tensor(x.shape(), bf16, *device);
  nn::RopeTables rope_tables;
  nn::LayerContext context{
      .input = {.ids = Tensor::zeros({length}, i32, *device), .layout = {{0, length}, *device}},
      .rope_tables = &rope_tables};
  const auto work = [&] {
    nn::Tape tape;
    layer.forward(nn::Variable::tracked(x), context).gradient().add_shared(dout);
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

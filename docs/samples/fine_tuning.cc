// The samples of fine-tuning.md.
#include <memory>
#include <string>
#include <utility>

#include "weft/ops/quant/codec.h"
#include "weft/ops/quant/packed_experts.h"
#include "weft/train/model_source.h"

namespace weft::samples {

size_t count_adapter_tensors(const std::string& folder) {
  train::ModelSource source = train::ModelSource::open(folder);
  source.adapt({.experts = nn::Quantization{ops::Scheme::nf4, 64},
                .lora = nn::LoraOptions{.rank = 16, .alpha = 32},
                .targets = {"attention", "experts.down"}});
  const std::unique_ptr<nn::LanguageModel> model = source.load({Device::cuda(), bf16});
  return model->trainable_parameters().size();
}

std::pair<Tensor, Tensor> mixed_experts(const Tensor& gate, const Tensor& up, const Tensor& down,
                                        const Tensor& x, const ops::DispatchPlan& plan, const Tensor& routing,
                                        const Tensor& dout) {
  const ops::PackedExperts experts{
      .gate = {ops::encode_nf4(gate)}, .up = {{ops::encode_nf4(up)}}, .down = {ops::encode_awq(down)}};
  const auto [out, cache] = ops::packed_experts(x, experts, plan, routing);
  const Tensor dx = ops::packed_experts_backward(dout, experts, cache).x;
  return {out, dx};
}

}  // namespace weft::samples

#include "weft/train/utilization.h"

#include <array>
#include <string>
#include <utility>

namespace weft::train {

StepFlops::StepFlops(const nn::ModelConfig& config) {
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  const double one_expert_a_layer =
      3 * real(config.routers) * real(config.hidden) * real(config.expert_width);
  const double looked_up = config.tied_head ? 0 : real(config.vocabulary) * real(config.hidden);
  const double outside_experts =
      config.parameter_count() - looked_up - one_expert_a_layer * real(config.experts);
  // A weight takes 2 operations forward, 2 for its input's gradient, and 2 for its own unless it is frozen.
  const nn::Adaptation& adaptation = config.adaptation;
  for_a_token_ = (adaptation.lora ? 4 : 6) * outside_experts +
                 (adaptation.empty() ? 6 : 4) * one_expert_a_layer * real(config.top_k);
  for_a_pair_ = 12 * real(config.layers) * real(config.heads) * real(config.head_size);
}

double StepFlops::of(const Batch& batch) const {
  double pairs = 0;
  for (size_t document = 1; document < batch.documents.size(); ++document) {
    const auto length = static_cast<double>(batch.documents[document] - batch.documents[document - 1]);
    pairs += length * (length + 1) / 2;
  }
  return for_a_token_ * static_cast<double>(batch.tokens()) + for_a_pair_ * pairs;
}

std::optional<double> peak_flops(const DeviceInfo& device, std::optional<double> given_teraflops) {
  if (given_teraflops) return *given_teraflops * 1e12;
  // The first that is part of the device's name counts.
  constexpr auto kTeraflops = std::to_array<std::pair<const char*, double>>({{"H100 PCIe", 756},
                                                                             {"H100 NVL", 835},
                                                                             {"H200 NVL", 835},
                                                                             {"H100", 989},
                                                                             {"H200", 989},
                                                                             {"A100", 312}});
  for (const auto& [name, teraflops] : kTeraflops) {
    if (device.name.find(name) != std::string::npos) return teraflops * 1e12;
  }
  return std::nullopt;
}

}  // namespace weft::train

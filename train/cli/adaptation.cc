#include "weft/train/cli/adaptation.h"

#include <absl/strings/str_split.h>

#include "weft/ops/quant/codec.h"

namespace weft::train {
namespace {

nn::Adaptation adaptation_of(const AdaptationArguments& arguments) {
  nn::Adaptation adaptation;
  if (!arguments.experts.empty()) {
    const bool is_nf4 = arguments.experts == scheme_name(ops::Scheme::nf4);
    adaptation.experts = {is_nf4 ? ops::Scheme::nf4 : ops::Scheme::awq,
                          arguments.block.value_or(is_nf4 ? ops::kNf4Block : ops::kAwqGroup)};
  }
  if (const std::optional<int64_t> rank = arguments.lora_rank) {
    adaptation.lora = {*rank, arguments.lora_alpha.value_or(*rank), arguments.lora_dropout,
                       arguments.rank_stabilized};
    adaptation.targets = absl::StrSplit(arguments.lora_targets, absl::ByAnyChar(", "), absl::SkipEmpty());
  }
  return adaptation;
}

}  // namespace

ModelSource open_model(const ModelArguments& arguments, nn::Purpose purpose) {
  ModelSource source = ModelSource::open(arguments.name, purpose);
  const nn::Path adapters = arguments.adaptation.adapters;
  // Those in the model's own folder have been read.
  if (std::error_code ignored;
      !adapters.empty() && !(source.adapters && equivalent(adapters, source.folder, ignored)))
    source.load_adapters(adapters);
  source.adapt(adaptation_of(arguments.adaptation));
  return source;
}

}  // namespace weft::train

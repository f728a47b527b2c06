#include "weft/train/cli/adaptation.h"

#include <absl/strings/str_split.h>

#include "weft/dsl/error.h"
#include "weft/nn/adapt/adaptation_json.h"
#include "weft/ops/quant/codec.h"
#include "weft/train/cli/data_options.h"

namespace weft::train {
namespace {

nn::Adaptation adaptation_of(const AdaptationArguments& arguments) {
  nn::Adaptation adaptation;
  for (const ops::Scheme scheme : ops::kSchemes) {
    if (arguments.experts == scheme_name(scheme))
      adaptation.experts = {scheme, arguments.block.value_or(ops::default_block(scheme))};
  }
  if (arguments.block && !adaptation.experts)
    throw ValueError("--block-size needs --experts that are quantized");
  if (const std::optional<int64_t> rank = arguments.lora_rank) {
    adaptation.lora = {*rank, arguments.lora_alpha.value_or(*rank), arguments.lora_dropout,
                       arguments.rank_stabilized};
    adaptation.targets = absl::StrSplit(arguments.lora_targets, absl::ByAnyChar(", "), absl::SkipEmpty());
  }
  return adaptation;
}

void add_tokens(const ModelArguments& arguments, ModelSource& source) {
  const std::vector<std::string>& tokens = arguments.adaptation.added_tokens;
  if (tokens.empty()) return;
  source.added_tokens.insert(source.added_tokens.end(), tokens.begin(), tokens.end());
  // Many models have rows to spare.
  if (const int64_t needed = open_tokenizer(arguments, &source).vocabulary();
      needed > source.config->vocabulary)
    source.set_field("vocab_size", std::to_string(needed));
}

/// The adapters alone then no longer turn the first model into this one.
void note_changed_base(ModelSource& source) {
  const nn::ModelConfig& config = *source.config;
  nn::Provenance provenance = nn::read_provenance(config.source);
  provenance.is_changed = true;
  source.config =
      nn::read_config(nn::with_adaptation(config.source, config.adaptation, provenance), config.purpose);
}

}  // namespace

ModelSource open_model(const ModelArguments& arguments, nn::Purpose purpose) {
  ModelSource source = ModelSource::open(arguments.name, purpose);
  if (arguments.adaptation.experts == "float") source.decode_experts();
  const nn::Path adapters = arguments.adaptation.adapters;
  // Those in the model's own folder have been read.
  if (std::error_code ignored;
      !adapters.empty() && !(source.adapters && equivalent(adapters, source.folder, ignored)))
    source.load_adapters(adapters);
  source.adapt(adaptation_of(arguments.adaptation));
  add_tokens(arguments, source);
  const bool trains_base =
      !arguments.adaptation.unfreeze.empty() || !arguments.adaptation.added_tokens.empty();
  if (trains_base && source.config->adaptation.lora) note_changed_base(source);
  return source;
}

}  // namespace weft::train

#include "weft/train/cli/finetune_defaults.h"

#include <absl/strings/str_cat.h>

namespace weft::train {
namespace {

/// Of the rate, as `optim::muon_with_adamw` has it.
constexpr double kAdamShareUnderMuon = 0.015;

double finetune_rate(const TrainArguments& arguments, bool has_adapters) {
  const double full_rate = arguments.data.pairs() ? 1e-6 : 2e-5;
  const double rate = has_adapters ? 2e-4 : full_rate;
  // Muon's rates are on another scale. This gives its AdamW part the usual one.
  return arguments.optimizer == "muon" ? rate / kAdamShareUnderMuon : rate;
}

}  // namespace

Flags finetune_defaults() {
  return {{"--epochs", {"1"}},
          {"--long-rows", {"truncate"}},
          {"--warmup-ratio", {"0.03"}},
          {"--weight-decay", {"0"}}};
}

Flags apply_finetune_defaults(TrainArguments& arguments, bool has_adapters) {
  Flags defaults = finetune_defaults();
  defaults["--lr"] = {absl::StrCat(finetune_rate(arguments, has_adapters))};
  Flags flags = with_fallback(arguments.stated, defaults, train_flag_rules());
  const Flags stated = arguments.stated;
  const bool resume = arguments.resume;
  arguments = parse_train_flags(flags);
  arguments.resume = resume;
  std::erase_if(flags, [&](const auto& flag) { return stated.contains(flag.first); });
  return flags;
}

}  // namespace weft::train

// The command line, as plain values. One that is absent takes its default from the model.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "weft/distributed/collectives/links.h"
#include "weft/nn/io/files.h"
#include "weft/train/cli/flag_table.h"
#include "weft/train/dpo.h"
#include "weft/train/generate.h"
#include "weft/train/text/tokenizer.h"
#include "weft/train/trainer.h"

namespace weft::train {

struct AdaptationArguments {
  /// A scheme to quantize the experts by, or "float" to decode them.
  std::string experts;
  std::optional<int64_t> block;
  /// A folder that PEFT saved.
  std::string adapters;
  std::optional<int64_t> lora_rank;
  std::optional<double> lora_alpha;
  double lora_dropout = 0;
  bool rank_stabilized = false;
  /// With commas between them.
  std::string lora_targets;
  /// Roles, or globs of names.
  std::vector<std::string> freeze;
  std::vector<std::string> unfreeze;
  std::vector<std::string> added_tokens;
};

struct ModelArguments {
  std::string name;
  /// By default the model's own.
  std::string tokenizer;
  std::string device = "auto";
  /// By default bf16 on a GPU, else f32.
  std::string dtype;
  std::optional<int64_t> seq;
  uint64_t seed = 0;
  distributed::MeshShape mesh;
  AdaptationArguments adaptation;
  /// No flag sets it: a resumed run takes it from its checkpoint.
  int encoding = Tokenizer::kNewestEncoding;

  [[nodiscard]] DType dtype_on(DeviceKind kind) const {
    return (dtype.empty() ? kind == DeviceKind::cuda : dtype == "bf16") ? bf16 : f32;
  }
};

struct DataArguments {
  std::vector<nn::Path> files;
  /// "u16" or "u32" for raw ids.
  std::string token_type;
  std::optional<int64_t> micro_batch;
  /// Results are wanted for each record, so one that has nothing to predict keeps its place.
  bool per_record = false;
  std::string text_field;
  std::string long_rows = "split";
  /// One for each of `files`, or none.
  std::vector<double> weights;
  double held_out_share = 0;
  /// What the records are read for.
  std::string objective = "cross-entropy";

  /// Whether the records are preferences.
  [[nodiscard]] bool pairs() const { return objective == "dpo"; }
};

struct TrainArguments {
  ModelArguments model;
  DataArguments data;
  nn::Path out;
  bool overwrite = false;
  /// With this, flags that are needed may be missing: see `Start`.
  bool resume = false;
  std::optional<int64_t> save_every;
  int64_t keep = 2;
  bool keep_best = false;
  /// With `epochs`, it is set once the data has been read.
  int64_t steps = 300;
  std::optional<double> epochs;
  std::optional<int64_t> batch;
  std::string optimizer = "adamw";
  std::string moments = "f32";
  /// Whether to do so even where memory allows keeping the gathered weights.
  bool reshard = false;
  std::string graph = "auto";
  std::optional<double> learning_rate;
  std::string schedule = "cosine";
  int64_t warmup = 20;
  std::optional<double> warmup_ratio;
  double decay_ratio = 0.1;
  std::optional<double> least_rate;
  optim::AdamOptions adam = kUsualAdam;
  TrainerOptions trainer;
  float dpo_beta = kDefaultDpoBeta;
  std::vector<nn::Path> held_out_files;
  std::optional<int64_t> evaluate_every;
  /// Of one device, in 10^12 operations a second.
  std::optional<double> peak_teraflops;
  /// The command is `finetune`, whose defaults replace some of those above.
  bool is_finetune = false;
  /// What the command line and its --config gave, with the paths of files made absolute.
  Flags stated;
};

struct EvalArguments {
  ModelArguments model;
  DataArguments data;
};

struct GenerateArguments {
  ModelArguments model;
  std::string prompt;
  nn::Path prompts;
  bool chat = false;
  std::string system;
  GenerationOptions generation{.sampling = {.temperature = 0.8}};
};

struct TokenizeArguments {
  /// Only the name and the tokenizer count, and both may be empty.
  ModelArguments model;
  DataArguments data;
  nn::Path out;
};

struct InspectArguments {
  ModelArguments model;
  DataArguments data;
  std::optional<int64_t> batch;
  int64_t records = 3;
  bool json = false;
};

struct QuantizeArguments {
  ModelArguments model;
  nn::Path out;
};

struct ExportArguments {
  /// A run's folder, a checkpoint or a model's folder.
  std::string run;
  nn::Path out;
  bool adapters = false;
  /// The float model that the run started from.
  std::string base;
  std::string device = "auto";
  std::string dtype = "bf16";
  double shard_gigabytes = 5;
};

struct PlanArguments {
  /// Of the run that is planned. It needs no data and no folder.
  TrainArguments train;
  int ranks = 1;
  /// A rank's memory, by default that of the device.
  std::optional<double> gibibytes;
  bool measures = false;
  distributed::Links links;
  bool json = false;
};

struct DevicesArguments {};

struct TuneArguments {
  ModelArguments model;
  std::optional<int64_t> micro_batch;
  double budget_seconds = 1;
  bool json = false;
};

struct CacheArguments {
  /// list, clear, export or import.
  std::string action = "list";
  std::string file;
};

/// The answer to --help or --version.
struct Help {
  std::string text;
};

using Arguments = std::variant<Help, TrainArguments, EvalArguments, GenerateArguments, DevicesArguments,
                               TuneArguments, CacheArguments, TokenizeArguments, InspectArguments,
                               PlanArguments, QuantizeArguments, ExportArguments>;

/// `words` follow the program's name. A mistake is a ValueError of one line.
Arguments parse_arguments(std::span<const std::string> words);

/// The arguments of `weft train` with these flags.
TrainArguments parse_train_flags(const Flags& flags);
/// Of each flag of `weft train`.
const FlagRules& train_flag_rules();

}  // namespace weft::train

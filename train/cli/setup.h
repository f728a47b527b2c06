#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "weft/train/carried.h"
#include "weft/train/cli/commands.h"
#include "weft/train/data/shuffled_batches.h"
#include "weft/train/model_source.h"
#include "weft/train/text/tokenizer.h"

namespace weft::train {

struct LoadedData;

/// This rank's part of a model, which is all of it for a process alone.
struct LoadedModel {
  std::unique_ptr<nn::LanguageModel> model;
  distributed::ShardedBackbone sharded;
};

struct TrainingData {
  ShuffledBatches batches;
  /// By --eval-data or --eval-split.
  std::optional<PackedRows> held_out;
};

/// The flags that would make a step of `micro_batch` rows at once need less.
std::string memory_advice(const TrainArguments& arguments, int64_t micro_batch);

/// What every command that runs a model starts with: the model's source, its tokenizer, its mesh and its
/// device. Every rank makes the same calls.
///
/// Warnings wait until the model is loaded, which commands do after reading their files. So a mistake in
/// those is the only line that the user sees.
class Setup {
 public:
  using Preparation = std::function<void(nn::LanguageModel& model)>;

  Setup(const ModelArguments& arguments, const Console& console, nn::Purpose purpose = nn::Purpose::training);

  [[nodiscard]] const ModelSource& source() const { return source_; }
  [[nodiscard]] const Tokenizer& tokenizer() const { return tokenizer_; }
  /// With the stop tokens of the training data, once that has been read. It may be absent.
  [[nodiscard]] const nn::Json& generation_config() const { return generation_config_; }
  [[nodiscard]] int64_t seq() const { return source_.recipe.seq; }

  /// Both throw if the files have no target at all. The second streams large text.
  PackedRows read(const DataArguments& data);
  TrainingData read_for_training(const TrainArguments& arguments, int64_t batch_rows);
  std::vector<int32_t> encode(const std::string& text, const std::string& origin);

  [[nodiscard]] const distributed::Mesh& mesh() const { return mesh_; }
  [[nodiscard]] const nn::Placement& placement() const { return placement_; }
  /// The arguments' options, with the micro-batch, the resharding and the graph that fit memory in steps of
  /// `batch` rows. Rows count as full, unless the data that has been read cannot fill them. Throws an
  /// OutOfMemoryError if training cannot fit at all.
  [[nodiscard]] TrainerOptions fit_to_memory(const TrainArguments& arguments, int64_t batch);
  /// Loads the model, and then gives the warnings. `prepare` sees it before it is sharded.
  [[nodiscard]] LoadedModel load(const Preparation& prepare = {}) const;
  /// The same with weights that hold nothing, for a checkpoint to overwrite. No weight is read, drawn or
  /// quantized.
  [[nodiscard]] LoadedModel load_blank(const Preparation& prepare = {}) const;
  /// As `load`, with one more warning if the weights are random.
  [[nodiscard]] LoadedModel load_for_inference() const;

  /// Rank 0 writes the model and its tokenizer. The others may give any folder. A model with adapters takes
  /// its frozen weights from `checkpoint`, which may be empty, by hard links.
  void save(const LoadedModel& loaded, const nn::Path& folder, const nn::Path& checkpoint,
            const nn::CarriedTensors& carried) const;
  /// What `save` needs to make the model whole. A warning waits until the model is loaded.
  [[nodiscard]] nn::CarriedTensors find_carried() { return carried_by(source_, source_.warnings); }

 private:
  nn::Placement place(const ModelArguments& arguments, const distributed::Job* job);
  [[nodiscard]] LoadedModel load_with(const nn::WeightSource& weights, const Preparation& prepare = {}) const;

  /// Notes what later steps need to know of it.
  void accept(const LoadedData& data);
  /// Hosts may have different files under one name, and nothing later would notice.
  void require_same_on_all_ranks(const std::string& what, const std::string& content) const;

  std::ostream* notes_;
  uint64_t seed_;
  distributed::Mesh mesh_;
  ModelSource source_;
  Tokenizer tokenizer_;
  nn::Json generation_config_;
  bool uses_text_ = false;
  /// The data's counts and warnings.
  std::string data_notes_;
  /// Of all data that has been read, or 0.
  int64_t longest_row_ = 0;
  /// Whether padding them all to that length would add little.
  bool has_full_rows_ = true;
  std::string why_no_gpu_;
  std::string memory_warning_;
  int64_t ranks_on_the_device_ = 1;
  nn::Placement placement_;
};

}  // namespace weft::train

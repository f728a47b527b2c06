#include "weft/train/cli/setup.h"

#include <absl/strings/str_cat.h>

#include <ostream>

#include "weft/dsl/error.h"
#include "weft/nn/models/pretrained.h"
#include "weft/train/cli/data_options.h"

namespace weft::train {

Setup::Setup(const ModelArguments& arguments, const Console& console)
    : notes_(&console.notes),
      seed_(arguments.seed),
      source_(ModelSource::open(arguments.name)),
      tokenizer_(open_tokenizer(arguments, &source_)),
      placement_(place(arguments)) {
  source_.set_seq(arguments.seq.value_or(seq()));
}

nn::Placement Setup::place(const ModelArguments& arguments) {
  const auto find_device = [&] {
    if (arguments.device != "auto") return Device::parse(arguments.device);
    try {
      return Device::cuda();
    } catch (const DeviceError& error) {
      why_no_gpu_ = error.what();
      return Device::cpu();
    }
  };
  const Device device = find_device();
  const bool half = arguments.dtype.empty() ? device.is_cuda() : arguments.dtype == "bf16";
  return {device, half ? bf16 : f32};
}

PackedRows Setup::read(std::span<const nn::Path> files, const std::string& token_type) {
  CorpusReader reader(tokenizer_, reader_options(token_type, &source_));
  PackedRows rows(reader.read(files), seq());
  uses_text_ = uses_text_ || reader.has_read_text();
  if (rows.size() == 0) {
    throw FileError(
        absl::StrCat(files.front().string(), files.size() > 1 ? " and the files after it have" : " has",
                     " nothing to predict: a document needs two tokens, and a label that is not -100"));
  }
  return rows;
}

ShuffledBatches Setup::batches(const DataArguments& data, int64_t batch_rows, uint64_t seed) {
  CorpusReader reader(tokenizer_, reader_options(data.token_type, &source_));
  std::optional<CorpusStream> stream = reader.stream(data.files);
  if (!stream) return {read(data.files, data.token_type), batch_rows, seed};
  ShuffledBatches batches(*std::move(stream), seq(), batch_rows, seed);
  uses_text_ = uses_text_ || reader.has_read_text();
  *notes_
      << "The data is large, so it is encoded as the run goes; `weft tokenize` would check all of it first\n";
  return batches;
}

std::vector<int32_t> Setup::encode(const std::string& text, const std::string& origin) {
  uses_text_ = true;
  return tokenizer_.encode(text, origin);
}

std::unique_ptr<nn::LanguageModel> Setup::load() const {
  auto model = source_.load(placement_, seed_);
  const nn::ModelConfig& config = *source_.config;
  if (!why_no_gpu_.empty()) *notes_ << "Using the CPU: " << why_no_gpu_ << '\n';
  if (uses_text_ && tokenizer_.is_bytes() && config.vocabulary > 2 * Tokenizer::kByteCount) {
    *notes_ << "warning: text is read as bytes, which are only 256 of the model's " << config.vocabulary
            << " tokens\n";
  }
  if (seq() > config.max_positions) {
    *notes_ << "warning: --seq " << seq() << " is above the model's max_position_embeddings, "
            << config.max_positions << '\n';
  }
  return model;
}

std::unique_ptr<nn::LanguageModel> Setup::load_for_inference() const {
  auto model = load();
  if (source_.folder.empty())
    *notes_ << "warning: the weights are random; a trained model is a folder, such as DIR/model\n";
  return model;
}

void Setup::save(nn::LanguageModel& model, const nn::Path& folder) const {
  nn::save_pretrained(model, folder);
  tokenizer_.save(folder, uses_text_);
}

}  // namespace weft::train

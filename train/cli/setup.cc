#include "weft/train/cli/setup.h"

#include <absl/strings/str_cat.h>

#include <ostream>

#include "weft/dsl/error.h"
#include "weft/nn/models/pretrained.h"
#include "weft/train/data/reader.h"

namespace weft::train {

Setup::Setup(const ModelArguments& arguments, const Console& console)
    : notes_(&console.notes),
      seed_(arguments.seed),
      source_(ModelSource::open(arguments.name)),
      tokenizer_(source_.config->vocabulary, source_.folder),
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
  CorpusReader::Options options{.vocabulary = source_.config->vocabulary};
  if (!source_.config->end_tokens.empty()) options.end_token = source_.config->end_tokens.front();
  if (!token_type.empty()) options.raw_id_bytes = token_type == "u16" ? 2 : 4;
  CorpusReader reader(tokenizer_, options);
  PackedRows rows(reader.read(files), seq());
  uses_text_ = uses_text_ || reader.has_read_text();
  if (rows.size() == 0) {
    throw FileError(
        absl::StrCat(files.front().string(), files.size() > 1 ? " and the files after it have" : " has",
                     " nothing to predict: a document needs two tokens, and a label that is not -100"));
  }
  return rows;
}

std::vector<int32_t> Setup::encode(const std::string& text, const std::string& origin) {
  uses_text_ = true;
  return tokenizer_.encode(text, origin);
}

std::unique_ptr<nn::LanguageModel> Setup::load() const {
  auto model = source_.load(placement_, seed_);
  const nn::ModelConfig& config = *source_.config;
  if (!why_no_gpu_.empty()) *notes_ << "Using the CPU: " << why_no_gpu_ << '\n';
  if (uses_text_ && config.vocabulary > 2 * Tokenizer::kSize) {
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

#include "weft/train/cli/data_options.h"
#include "weft/train/text/tokenizer_settings.h"

namespace weft::train {
namespace {

int64_t vocabulary_of(const ModelSource* source) {
  return source == nullptr ? INT32_MAX : source->config->vocabulary;
}

Tokenizer stored_tokenizer(const ModelArguments& arguments, const ModelSource* source) {
  const nn::Path path = arguments.tokenizer;
  // The trained model is saved with this tokenizer, and transformers will then read the two together.
  const Tokenizer::Options options{arguments.encoding,
                                   source == nullptr ? "" : family_of(source->config->source)};
  if (path.empty())
    return Tokenizer(vocabulary_of(source), source == nullptr ? path : source->tokenizer, options);
  std::error_code unreadable;
  // Naming the file keeps a folder that lacks it from meaning bytes.
  const Tokenizer tokenizer(vocabulary_of(source),
                            is_directory(path, unreadable) ? path / "tokenizer.json" : path, options);
  // One that was asked for is read even if the data is all ids, since it is saved with the model.
  static_cast<void>(tokenizer.size());
  return tokenizer;
}

}  // namespace

Tokenizer open_tokenizer(const ModelArguments& arguments, const ModelSource* source) {
  const Tokenizer stored = stored_tokenizer(arguments, source);
  return source == nullptr || source->added_tokens.empty() ? stored
                                                           : stored.with_special_tokens(source->added_tokens);
}

CorpusReader::Options reader_options(const DataArguments& data, const ModelSource* source) {
  CorpusReader::Options options{
      .vocabulary = vocabulary_of(source), .text_field = data.text_field, .pairs = data.pairs()};
  options.keeps_every_record = data.per_record;
  if (source != nullptr && !source->config->end_tokens.empty())
    options.end_token = source->config->end_tokens.front();
  if (!data.token_type.empty()) options.raw_id_bytes = data.token_type == "u16" ? 2 : 4;
  return options;
}

}  // namespace weft::train

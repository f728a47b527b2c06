#include "weft/train/data/block.h"

#include <absl/strings/str_cat.h>

#include <vector>

#include "weft/dsl/error.h"
#include "weft/train/text/cuts.h"

namespace weft::train {
namespace {

/// The first token of what follows `part`. Nothing if that is faulty, which its own block reports.
std::optional<int32_t> token_after(const Tokenizer& tokenizer, const TextPart& part) {
  try {
    const std::string before = part.context + part.text;
    const std::vector<int32_t> ids = encode_after(tokenizer, context_of(before), part.following, "");
    return ids.empty() ? std::nullopt : std::optional(ids.front());
  } catch (const UserError&) {
    return std::nullopt;
  }
}

}  // namespace

Block encode_block(const DocumentEncoder& encoder, std::span<const JsonRecord> records,
                   const nn::Path& file) {
  Block block;
  int64_t faults = 0;
  for (const JsonRecord& record : records) {
    try {
      encoder.add(record, file, block.documents);
    } catch (const UserError& error) {
      if (++faults == 1) block.fault = error.what();
    }
  }
  if (faults > 1) absl::StrAppend(&block.fault, " (the first of ", faults, " faulty records near there)");
  return block;
}

Block encode_block(const DocumentEncoder& encoder, const TextPart& part, const nn::Path& file) {
  try {
    Block block{.documents = encoder.encode(part, file)};
    block.documents.running_texts = {0};
    if (const auto next = token_after(encoder.tokenizer(), part)) block.documents.ids.push_back(*next);
    return block;
  } catch (const UserError& error) {
    return {.fault = error.what()};
  }
}

}  // namespace weft::train

#include "weft/train/text/pre_tokenizer.h"

#include <absl/strings/str_replace.h>

#include <algorithm>
#include <array>
#include <utility>

#include "weft/train/text/stages.h"

namespace weft::train {
namespace {

/// GPT-2's, which the ByteLevel step has built in.
constexpr const char* kByteLevelWords =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

}  // namespace

PreTokenizer::PreTokenizer(const nn::Json& pre_tokenizer) {
  for (const nn::Json& step : stages(pre_tokenizer, "pretokenizers")) {
    if (is_byte_level_) step["type"].refuse("but Weft needs ByteLevel to be the last step");
    is_byte_level_ = step["type"].string() == "ByteLevel";
    steps_.push_back(read_step(step));
  }
}

PreTokenizer::Step PreTokenizer::read_step(const nn::Json& step) {
  const std::string type = step["type"].string();
  Step result;
  if (type == "ByteLevel") {
    result.prefixes_start = result.prefixes_others = step["add_prefix_space"].flag_or(true);
    if (step["use_regex"].flag_or(true)) result.pattern = Pattern::regex(kByteLevelWords);
  } else if (type == "Digits") {
    result.pattern = Pattern::regex(step["individual_digits"].flag_or(false) ? "\\p{N}" : "\\p{N}+");
  } else if (type == "Metaspace") {
    const nn::Json field = step["prepend_scheme"];
    const std::string scheme = field.present() ? field.string() : "always";
    if (scheme != "always" && scheme != "first" && scheme != "never")
      field.refuse("needs to be always, first or never");
    result.space = step["replacement"].string();
    result.prefixes_start = scheme != "never" && step["add_prefix_space"].flag_or(true);
    result.prefixes_others = result.prefixes_start && scheme == "always";
    if (step["split"].flag_or(true)) result.pattern = Pattern::literal(result.space);
    result.matches = Matches::merged_with_next;
  } else if (type == "Split") {
    constexpr std::array kNames = {"Removed", "Isolated", "MergedWithPrevious", "MergedWithNext",
                                   "Contiguous"};
    const auto* name = std::find(kNames.begin(), kNames.end(), step["behavior"].string());
    if (name == kNames.end()) step["behavior"].refuse("which is no behaviour of Split");
    result.pattern = Pattern::read(step["pattern"]);
    result.inverted = step["invert"].flag_or(false);
    result.matches = static_cast<Matches>(name - kNames.begin());
  } else {
    step["type"].refuse("but Weft has only ByteLevel, Split, Digits and Metaspace");
  }
  return result;
}

void PreTokenizer::split(std::span<const Step> steps, std::string_view text, Place place,
                         const Visit& visit) {
  if (text.empty()) return;
  if (steps.empty()) return visit(text);
  const Step& step = steps.front();
  std::string respelled;
  if (step.space != " ") text = respelled = absl::StrReplaceAll(std::string(text), {{" ", step.space}});
  const bool prefixes =
      place == Place::start ? step.prefixes_start : place == Place::after_token && step.prefixes_others;
  if (prefixes && !text.starts_with(step.space)) text = respelled = step.space + std::string(text);
  if (!step.pattern) return split(steps.subspan(1), text, place, visit);

  std::string_view word;
  bool matched_before = false;
  const auto end_word = [&] {
    split(steps.subspan(1), word, word.data() == text.data() ? place : Place::after_token, visit);
  };
  step.pattern->scan(text, [&](std::string_view part, bool found) {
    const bool matched = found != step.inverted;
    const bool before = std::exchange(matched_before, matched);
    const bool joins = (step.matches == Matches::merged_with_previous && matched && !before) ||
                       (step.matches == Matches::merged_with_next && before && !matched) ||
                       (step.matches == Matches::contiguous && matched == before);
    if (joins && !word.empty()) {
      word = {word.data(), word.size() + part.size()};
      return;
    }
    end_word();
    word = matched && step.matches == Matches::removed ? std::string_view() : part;
  });
  end_word();
}

}  // namespace weft::train

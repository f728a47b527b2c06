#include "weft/train/data/findings.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>
#include <tuple>

namespace weft::train {
namespace {

enum class Subject : uint8_t { file, record, left_out_record };

struct FindingWords {
  Finding finding;
  const char* name;
  Subject subject;
  /// It follows a file's name, or "in 3 records, ".
  const char* clause;
};

constexpr auto kFindingWords = std::to_array<FindingWords>({
    {Finding::held_out_file, "held_out_file", Subject::file,
     "is named like held-out data, and is read with the rest: give --data only the files that are meant"},
    {Finding::table_as_text, "table_as_text", Subject::file,
     "is named like a table, and is read as one long text: to use its rows, write them as JSON Lines"},
    {Finding::json_as_text, "json_as_text", Subject::file,
     "starts with JSON that is no record, and is read as one long text: --text-field names a record's text"},
    {Finding::no_target, "no_target", Subject::left_out_record,
     "no token is a target, so the record is left out"},
    {Finding::unwanted, "unwanted", Subject::left_out_record,
     "`label` is false or `weight` is 0, so the record is left out"},
    {Finding::text_beside_conversation, "text_beside_conversation", Subject::record,
     "all of `text` is trained on, and the conversation beside it is ignored: --text-field none takes that "
     "instead"},
    {Finding::unknown_role, "unknown_role", Subject::record,
     "a message has an unusual role, which the template gets as it is and which is not trained on"},
    {Finding::omitted_message, "omitted_message", Subject::record,
     "the chat template leaves out a message's content"},
    {Finding::omitted_tool_call, "omitted_tool_call", Subject::record,
     "the chat template leaves out a tool call, and an answer that is then empty is not trained on"},
    {Finding::omitted_tools, "omitted_tools", Subject::record,
     "the chat template leaves out the list of tools"},
    {Finding::omitted_reasoning, "omitted_reasoning", Subject::record,
     "the chat template leaves out the reasoning of the last answer"},
    {Finding::special_token_in_text, "special_token_in_text", Subject::record,
     "a message that is no answer spells a special token, which is encoded as that token"},
    {Finding::no_stop_token, "no_stop_token", Subject::record,
     "the last target is no special token, so the model does not learn to stop there"},
    {Finding::split_from_prompt, "split_from_prompt", Subject::record,
     "the text is longer than --seq, and targets are cut off from their prompt: raise --seq, or give "
     "--long-rows truncate or drop"},
    {Finding::truncated, "truncated", Subject::record,
     "the text is longer than --seq, so its end is cut off"},
    {Finding::truncated_to_nothing, "truncated_to_nothing", Subject::left_out_record,
     "the prompt alone is longer than --seq allows, so the record is left out"},
    {Finding::too_long, "too_long", Subject::left_out_record,
     "the text is longer than --seq, so the record is left out"},
});

const FindingWords& words_of(Finding finding) {
  return *std::ranges::find(kFindingWords, finding, &FindingWords::finding);
}

}  // namespace

std::string Findings::Tally::place() const { return line == 0 ? file : absl::StrCat(file, ":", line); }

void Findings::add(Finding finding, const nn::Path& file, int64_t line) {
  add(finding, Tally{1, file.string(), line});
}

void Findings::add(const Findings& other) {
  for (const auto& [finding, tally] : other.tallies_) add(finding, tally);
}

void Findings::add(Finding finding, const Tally& more) {
  Tally& tally = tallies_[finding];
  const int64_t count = tally.count + more.count;
  const bool is_earlier =
      !more.file.empty() && std::tie(more.file, more.line) < std::tie(tally.file, tally.line);
  if (tally.file.empty() || is_earlier) tally = more;
  tally.count = count;
}

int64_t Findings::count(Finding finding) const {
  return tallies_.contains(finding) ? tallies_.at(finding).count : 0;
}

int64_t Findings::left_out() const {
  int64_t records = 0;
  for (const auto& [finding, tally] : tallies_)
    records += words_of(finding).subject == Subject::left_out_record ? tally.count : 0;
  return records;
}

std::string Findings::warnings(const std::string& topic) const {
  std::string lines;
  for (const auto& [finding, tally] : tallies_)
    absl::StrAppend(&lines, "warning: ", topic, describe(finding, tally), "\n");
  return lines;
}

std::string Findings::reasons_for_nothing() const {
  std::string reasons;
  for (const auto& [finding, tally] : tallies_) {
    if (words_of(finding).subject != Subject::file) absl::StrAppend(&reasons, "; ", describe(finding, tally));
  }
  return reasons;
}

const char* name_of(Finding finding) { return words_of(finding).name; }

std::string describe(Finding finding, const Findings::Tally& tally) {
  const FindingWords& words = words_of(finding);
  if (words.subject == Subject::file) {
    const std::string others =
        tally.count > 1 ? absl::StrCat(" (like ", counted(tally.count - 1, "other file"), ")") : "";
    return absl::StrCat(tally.file, others, " ", words.clause);
  }
  const std::string place =
      tally.file.empty() ? "" : absl::StrCat(tally.count > 1 ? " (first " : " (", tally.place(), ")");
  return absl::StrCat("in ", counted(tally.count, "record"), place, ", ", words.clause);
}

std::string counted(int64_t count, const char* noun) {
  return absl::StrCat(count, " ", noun, count == 1 ? "" : "s");
}

}  // namespace weft::train

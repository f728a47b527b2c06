// `weft inspect`, which reads data as `weft train` does, and touches no weight and no device.
#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <ostream>

#include "weft/train/cli/adaptation.h"
#include "weft/train/cli/commands.h"
#include "weft/train/cli/data_options.h"
#include "weft/train/cli/loaded_data.h"

namespace weft::train {
namespace {

/// A document, or as much of it as its first row holds.
struct Sample {
  /// From 1, among the records that have targets.
  int64_t record;
  /// "chosen", "rejected" or "".
  std::string side;
  /// Before any cut.
  int64_t tokens;
  bool is_split;
  std::vector<int32_t> ids;
  /// They line up with the ids, as in a record.
  std::vector<int32_t> labels;
};

/// Tokens that follow each other, and are all targets or all not.
struct Stretch {
  std::string text;
  bool is_trained;
};

void add_samples(CorpusRecord record, const PackedRows& rows, int64_t number, std::vector<Sample>& samples) {
  const CorpusRecord whole = record;
  const CorpusRecord::Fate fate = record.fit(rows.corpus(), rows.seq(), rows.options().long_rows);
  if (!CorpusRecord::is_kept(fate) || record.tokens() < 2) return;
  for (size_t side = 0; side < record.documents().size(); ++side) {
    const int64_t begin = record.documents()[side].begin;
    const int64_t end = std::min(record.documents()[side].end, begin + rows.seq());
    samples.push_back({.record = number,
                       .side = !rows.options().pairs ? ""
                               : side == 0           ? "chosen"
                                                     : "rejected",
                       .tokens = whole.documents()[side].end - begin,
                       .is_split = fate == CorpusRecord::Fate::split,
                       .ids = rows.corpus().ids(begin, end),
                       .labels = rows.corpus().labels(begin, end)});
    // Nothing comes before the first token to predict it.
    samples.back().labels.front() = kIgnored;
  }
}

/// Of the first `count` records that are trained on.
std::vector<Sample> first_samples(const std::vector<PackedRows>& sources, int64_t count) {
  constexpr int64_t kSearchedAtOnce = 1 << 16;
  std::vector<Sample> samples;
  const auto found = [&] { return samples.empty() ? 0 : samples.back().record; };
  for (const PackedRows& rows : sources) {
    for (int64_t begin = 0; begin < rows.corpus().tokens() && found() < count; begin += kSearchedAtOnce) {
      for (const CorpusRecord& record :
           records_in(rows.corpus(), rows.options(), begin, begin + kSearchedAtOnce)) {
        if (record.begin() >= begin && found() < count) add_samples(record, rows, found() + 1, samples);
      }
    }
  }
  return samples;
}

/// An id that the tokenizer lacks is shown by its number.
std::vector<Stretch> stretches_of(const Sample& sample, const Tokenizer& tokenizer) {
  TextDecoder decoder(tokenizer);
  std::vector<Stretch> stretches;
  for (size_t at = 0; at < sample.ids.size(); ++at) {
    const bool is_trained = sample.labels[at] != kIgnored;
    if (stretches.empty() || stretches.back().is_trained != is_trained) stretches.push_back({"", is_trained});
    const int32_t id = sample.ids[at];
    stretches.back().text += tokenizer.bytes(id).empty() ? absl::StrCat("<", id, ">") : decoder.push(id);
  }
  stretches.back().text += decoder.finish();
  return stretches;
}

/// A terminal would obey the control characters of a text.
std::string printable(const std::string& text) {
  std::string shown;
  for (size_t at = 0; at < text.size(); ++at) {
    const auto byte = static_cast<uint8_t>(text[at]);
    if (byte == 0xC2 && static_cast<uint8_t>(text[at + 1]) < 0xA0) {
      absl::StrAppendFormat(&shown, "\\x%02X", static_cast<uint8_t>(text[++at]));
    } else if (absl::ascii_iscntrl(byte) && byte != '\n' && byte != '\t') {
      absl::StrAppendFormat(&shown, "\\x%02X", byte);
    } else {
      shown += text[at];
    }
  }
  return shown;
}

void print_report(const LoadedData& data, int64_t batch, const std::vector<Sample>& samples,
                  const Tokenizer& tokenizer, std::ostream& out) {
  out << data.summary(batch);
  const auto name_token = [&](std::string* line, int32_t id) {
    absl::StrAppend(line, printable(nn::Json::quote(tokenizer.bytes(id))), " (", id, ")");
  };
  if (!data.stop_tokens.empty())
    out << "Stop tokens: " << absl::StrJoin(data.stop_tokens, ", ", name_token) << '\n';
  out << data.counts.findings.warnings();
  if (!samples.empty()) out << "\nThe tokens between ⟦ and ⟧ are trained on.\n";
  for (const Sample& sample : samples) {
    out << "\n--- Record " << sample.record << (sample.side.empty() ? "" : ", " + sample.side) << ": "
        << counted(sample.tokens, "token");
    if (std::ssize(sample.ids) < sample.tokens)
      out << (sample.is_split ? ", split; these are the first " : ", truncated to ") << sample.ids.size();
    out << '\n';
    for (const auto& [text, is_trained] : stretches_of(sample, tokenizer))
      out << (is_trained ? "⟦" + printable(text) + "⟧" : printable(text));
    out << '\n';
  }
}

std::string sample_json(const Sample& sample, const Tokenizer& tokenizer) {
  const auto add_stretch = [](std::string* json, const Stretch& stretch) {
    absl::StrAppendFormat(json, R"({"text": %s, "trained": %s})", nn::Json::quote(stretch.text),
                          stretch.is_trained ? "true" : "false");
  };
  return absl::StrFormat(
      R"({"record": %d, %s"tokens": %d, "input_ids": [%s], "labels": [%s], "parts": [%s]})", sample.record,
      sample.side.empty() ? "" : absl::StrFormat(R"("side": "%s", )", sample.side), sample.tokens,
      absl::StrJoin(sample.ids, ", "), absl::StrJoin(sample.labels, ", "),
      absl::StrJoin(stretches_of(sample, tokenizer), ", ", add_stretch));
}

void print_json_report(const LoadedData& data, int64_t batch, const std::vector<Sample>& samples,
                       const Tokenizer& tokenizer, std::ostream& out) {
  const DataCounts& counts = data.counts;
  const auto add_finding = [](std::string* json, const auto& entry) {
    const auto& [finding, tally] = entry;
    absl::StrAppendFormat(json, R"({"kind": "%s", "count": %d, "first": %s, "message": %s})",
                          name_of(finding), tally.count,
                          tally.file.empty() ? "null" : nn::Json::quote(tally.place()),
                          nn::Json::quote(describe(finding, tally)));
  };
  const auto add_sample = [&](std::string* json, const Sample& sample) {
    *json += sample_json(sample, tokenizer);
  };
  out << absl::StrFormat(
             R"({"records": %d, "tokens": %d, "targets": %d, "cut": %d, "left_out": %d, "held_out": %d, )",
             counts.records(), counts.tokens(), counts.targets(), counts.cut(), counts.findings.left_out(),
             data.held_out_records)
      << absl::StrFormat(R"("rows": %d, "steps_per_epoch": %d, )", data.batches.rows(),
                         data.steps_in_an_epoch(batch))
      << absl::StrFormat(R"("lengths": {"min": %d, "p50": %d, "p90": %d, "p99": %d, "max": %d}, )",
                         counts.length_percentile(0), counts.length_percentile(50),
                         counts.length_percentile(90), counts.length_percentile(99),
                         counts.length_percentile(100))
      << absl::StrFormat(R"("stop_tokens": [%s], "warnings": [%s], "samples": [%s]})",
                         absl::StrJoin(data.stop_tokens, ", "),
                         absl::StrJoin(counts.findings.tallies(), ", ", add_finding),
                         absl::StrJoin(samples, ", ", add_sample))
      << '\n';
}

}  // namespace

void run(const InspectArguments& arguments, const Console& console) {
  ModelSource source = open_model(arguments.model, nn::Purpose::inference);
  source.set_seq(arguments.model.seq.value_or(source.recipe.seq));
  const Tokenizer tokenizer = open_tokenizer(arguments.model, &source);
  const int64_t batch = arguments.batch.value_or(source.recipe.batch);
  const LoadedData data = LoadedData::load(arguments.data, source, tokenizer,
                                           {.batch_rows = batch, .seed = arguments.model.seed});
  const std::vector<Sample> samples = first_samples(data.sources, arguments.records);
  (arguments.json ? print_json_report : print_report)(data, batch, samples, tokenizer, console.results);
}

}  // namespace weft::train

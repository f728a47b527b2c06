#include "weft/tests/fuzz/targets.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <utility>

#include "weft/distributed/checkpoint.h"
#include "weft/distributed/checkpoint/checksums.h"
#include "weft/jit/tune/results.h"
#include "weft/nn/io/safetensors_folder.h"
#include "weft/nn/models/config.h"
#include "weft/tests/jit/environment.h"
#include "weft/tests/support/bytes.h"
#include "weft/tests/support/files.h"
#include "weft/train/data/reader.h"
#include "weft/train/text/chat.h"
#include "weft/train/text/utf8.h"

namespace weft::test {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;

constexpr int64_t kVocabulary = 1000;
constexpr const char* kSample = " ab <s> abb  12\né😀e\u0301";

void require(bool holds, const char* what) {
  if (!holds) throw std::logic_error(what);
}

/// A file in a folder of this process. It is not put on disk, which would take most of the time.
fs::path put(const fs::path& name, const std::string& content) {
  static const TemporaryFolder folder;
  fs::create_directories((folder / name).parent_path());
  std::ofstream(folder / name, std::ios::binary) << content;
  return folder / name;
}

std::string stored(const fs::path& name) { return bytes_of(test_data(name)); }

const nn::Json& text_reference() {
  static const nn::Json json = nn::Json::read(test_data("text/expected.json"));
  return json;
}

/// An input that is two things has a zero byte between them. Without one, the second is `usual`.
std::pair<std::string, std::string> halves(const std::string& input, const std::string& usual) {
  const size_t zero = input.find('\0');
  return {input.substr(0, zero), zero == std::string::npos ? usual : input.substr(zero + 1)};
}

void read_json(const std::string& input) {
  const nn::Json json = nn::Json::read(put("a.json", input));
  require(nn::Json::parse(json.dump(), "the dump") == json, "a dump reads as another value");
}

void read_config(const std::string& input) {
  static_cast<void>(nn::read_config(nn::Json::parse(input, "config"))->parameter_count());
}

void read_safetensors(const std::string& input) {
  const nn::SafetensorsFile file(put("a.safetensors", input));
  for (const auto& [name, entry] : file.entries()) {
    require(entry.bytes.size() < input.size(), "a tensor is larger than its file");
    static_cast<void>(file.load(name, Device::cpu()));
  }
}

void read_index(const std::string& input) {
  static const fs::path folder = [] {
    fs::path inside = put("sharded/empty", "").parent_path();
    fs::copy(test_data("llama"), inside);
    return inside;
  }();
  put("sharded/model.safetensors.index.json", input);
  const nn::SafetensorsFolder files(folder);
  for (const auto& [name, file] : files.files())
    require(file->path().parent_path() == folder, "a tensor comes from another folder");
}

void read_tuning(const std::string& input) {
  const EmptyCache cache;
  const size_t count = tune::import_results(input);
  require(tune::import_results(tune::export_results()) <= count, "an export has more than was imported");
}

/// The input is the manifest. Its checksum is made to fit, or no reader would get to see it.
void read_checkpoint(const std::string& input) {
  const fs::path folder = put("checkpoint/checkpoint.json", input).parent_path();
  static const std::string others = [&] {
    std::string lines;
    for (const fs::path& file : fs::directory_iterator(test_data("checkpoint-v1/step-00000001"))) {
      if (file.extension() == ".safetensors")
        lines += distributed::checksum_line(put("checkpoint" / file.filename(), bytes_of(file)));
    }
    return lines;
  }();
  put("checkpoint/checksums.txt", distributed::checksum_line(folder / "checkpoint.json") + others);
  const distributed::Checkpoint checkpoint(folder);
  for (const std::string& name : checkpoint.names()) static_cast<void>(checkpoint.whole(name, Device::cpu()));
}

void read_tokenizer(const std::string& input) {
  const auto [file, sample] = halves(input, kSample);
  const train::Tokenizer tokenizer(kVocabulary, put("tokenizer/tokenizer.json", file));
  train::TextDecoder decoder(tokenizer);
  std::string text;
  for (const int32_t id : tokenizer.encode(sample, "text")) text += decoder.push(id);
  require(train::utf8::find_invalid(text + decoder.finish()) == std::string::npos,
          "decoded text is not UTF-8");
}

void read_template(const std::string& input) {
  const auto [source, row] = halves(input, text_reference()["conversation"].string());
  const train::Tokenizer tokenizer(256, put("chat/chat_template.jinja", source).parent_path());
  const auto [ids, answers, findings] = train::ChatTemplate(tokenizer).example(row, "row", 0);
  for (const auto& [begin, end] : answers)
    require(begin >= 0 && begin <= end && end <= std::ssize(ids), "an answer lies outside its row");
}

void check_batch(const train::Batch& batch) {
  const auto is_id = [](int32_t id) { return id >= 0 && id < kVocabulary; };
  require(std::ranges::all_of(batch.ids, is_id), "an id is not the model's");
  require(std::ranges::all_of(batch.labels, [&](int32_t id) { return is_id(id) || id == train::kIgnored; }),
          "a label is not the model's");
}

void read_data(const std::string& input) {
  static const train::Tokenizer tokenizer = [] {
    put("data/chat_template.jinja", text_reference()["chats"].items().front()["template"].string());
    return train::Tokenizer(kVocabulary, put("data/tokenizer.json", stored("text/characters.json")));
  }();
  train::CorpusReader reader(
      tokenizer, {.vocabulary = kVocabulary, .end_token = 2, .streamed_bytes = 0, .block_bytes = 100});
  // The name decides how some content is read.
  const std::array files = {put(input.size() % 4 == 0 ? "rows" : "rows.json", input)};
  const train::PackedRows rows(reader.read(files), 16);
  if (rows.size() == 0) return;
  const train::Batch whole = train::ShuffledBatches(rows, rows.size(), 0).next();
  check_batch(whole);
  if (auto stream = reader.stream(files, 16, INT32_MAX, 0)) {
    const train::Batch streamed = stream->next();
    check_batch(streamed);
    require(streamed.targets() == whole.targets(), "a stream has other targets than its file");
  }
}

std::vector<std::string> data_seeds() {
  const std::string rows =
      "{\"text\": \"a é\"}\r\n{\"input_ids\": [5, 6], \"labels\": [-100, 7]}\n"
      "{\"prompt\": \"a\", \"completion\": \" b\"}\n";
  std::string text = "\xEF\xBB\xBF";
  for (const nn::Json& line : text_reference()["texts"].items()) text += line.string();
  text.append(4 - text.size() % 4, '.');
  return {rows,
          "[" + rows + "]",
          text,
          text_reference()["conversation"].string(),
          stored("text/version-1.tokens"),
          "\xFF\xFE"
          "a\0\r\0\n\0"s,
          gzip(rows),
          gzip(text),
          zstd(rows)};
}

std::vector<std::string> tokenizer_seeds() {
  const nn::Json small = nn::Json::parse(R"({"added_tokens": [{"id": 5, "content": "<s>", "lstrip": true}],
      "model": {"vocab": {"a": 0, "b": 1, "ab": 2, "<0x0A>": 3, "Ġ": 4}, "merges": ["a b"], "unk_token": "a"}})",
                                         "");
  std::vector<std::string> seeds{
      small.with("decoder", nn::Json::parse(stored("text/characters.json"), "")["decoder"].dump()).dump()};
  for (const nn::Json& variant : text_reference()["tokenizers"].items()) {
    nn::Json file = small;
    for (const std::string& key : variant["parts"].keys())
      file = file.with(key, variant["parts"][key].dump());
    seeds.push_back(file.dump() + '\0' + kSample);
  }
  return seeds;
}

std::vector<std::string> template_seeds() {
  std::vector<std::string> seeds;
  for (const nn::Json& chat : text_reference()["chats"].items())
    seeds.push_back(chat["template"].string() + '\0' + text_reference()["conversation"].string());
  for (const nn::Json& snippet : text_reference()["snippets"].items())
    seeds.push_back(snippet.items().front().string());
  return seeds;
}

std::vector<std::string> config_seeds() {
  std::vector<std::string> seeds;
  for (const fs::path& folder : fs::directory_iterator(test_data("qwen3_moe").parent_path())) {
    if (fs::exists(folder / "config.json")) seeds.push_back(bytes_of(folder / "config.json"));
  }
  std::ranges::sort(seeds);
  return seeds;
}

}  // namespace

std::map<std::string, FuzzTarget> fuzz_targets() {
  return {{"checkpoint", {{stored("checkpoint-v1/step-00000001/checkpoint.json")}, read_checkpoint}},
          {"config", {config_seeds(), read_config}},
          {"data", {data_seeds(), read_data}},
          {"index", {{stored("llama/model.safetensors.index.json")}, read_index}},
          {"json", {config_seeds(), read_json}},
          {"safetensors",
           {{stored("record-v1.safetensors"), stored("checkpoint-v1/step-00000001/rank-00000.safetensors")},
            read_safetensors}},
          {"template", {template_seeds(), read_template}},
          {"tokenizer", {tokenizer_seeds(), read_tokenizer}},
          {"tuning", {{stored("results-v1.tuning")}, read_tuning}}};
}

}  // namespace weft::test

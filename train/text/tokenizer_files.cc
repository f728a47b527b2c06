#include "weft/train/text/tokenizer_files.h"

#include <array>
#include <filesystem>
#include <fstream>
#include <utility>

#include "weft/nn/io/files.h"
#include "weft/nn/io/foreign_files.h"
#include "weft/nn/io/text_filter.h"

namespace weft::train {
namespace {

constexpr std::array kOtherForms = {"tokenizer.model", "tiktoken.model", "vocab.json"};
constexpr std::array kCompanionFiles = {
    "merges.txt",         "special_tokens_map.json", "added_tokens.json",     "chat_template.jinja",
    "chat_template.json", "generation_config.json",  TokenizerFiles::kConfig, TokenizerFiles::kModelConfig};

std::string read_bytes(const nn::Path& path) {
  std::ifstream stream(path, std::ios::binary);
  std::string bytes;
  for (std::array<char, 1 << 16> block{}; stream; bytes.append(block.data(), stream.gcount()))
    stream.read(block.data(), block.size());
  if (!stream.eof()) nn::throw_file_error("read", path);
  return bytes;
}

}  // namespace

TokenizerFiles::TokenizerFiles(const nn::Path& path) {
  if (path.empty()) return;
  std::error_code unreadable;
  const bool is_folder = is_directory(path, unreadable);
  folder_ = is_folder ? path : path.has_parent_path() ? path.parent_path() : ".";
  tokenizer_ = is_folder ? path / kTokenizer : path;
  if (!is_folder || exists(tokenizer_, unreadable)) set(kTokenizer, read_bytes(tokenizer_));
  const auto take = [&](const std::string& name) {
    if (exists(folder_ / name, unreadable)) set(name, read_bytes(folder_ / name));
  };
  for (const char* name : kOtherForms) take(name);
  for (const char* name : kCompanionFiles) take(name);
  for (const auto& entry : std::filesystem::directory_iterator(folder_ / kNamedTemplates, unreadable)) {
    if (entry.path().extension() == ".jinja") take(kNamedTemplates / entry.path().filename());
  }
  // An `auto_map` names the classes with which transformers loads the folder, each as "module.Class".
  for (const auto& entry : std::filesystem::directory_iterator(folder_, unreadable)) {
    const auto names_it = [&](const char* config) {
      return has(config) &&
             files_.at(config)->find('"' + entry.path().stem().string() + '.') != std::string::npos;
    };
    if (entry.path().extension() == ".py" && (names_it(kModelConfig) || names_it(kConfig)))
      take(entry.path().filename());
  }
}

std::string TokenizerFiles::other_form() const {
  for (const char* name : kOtherForms) {
    if (has(name)) return name;
  }
  return "";
}

nn::Path TokenizerFiles::path(const std::string& name) const {
  return name == kTokenizer && !tokenizer_.empty() ? tokenizer_ : folder_ / name;
}

std::string TokenizerFiles::text(const std::string& name) const {
  const std::string& bytes = *files_.at(name);
  nn::refuse_foreign_file(bytes, path(name));
  nn::TextFilter filter(path(name));
  std::string text;
  if (!bytes.empty()) filter.push(bytes, text);
  filter.push({}, text);
  return text;
}

nn::Json TokenizerFiles::json(const std::string& name) const {
  return has(name) ? nn::Json::parse(text(name), path(name)) : nn::Json();
}

void TokenizerFiles::set(const std::string& name, std::string content) {
  files_[name] = std::make_shared<const std::string>(std::move(content));
}

void TokenizerFiles::write(const nn::Path& folder) const {
  for (const auto& [name, content] : files_) {
    if (name == kModelConfig) continue;
    if (name.starts_with(kNamedTemplates)) nn::create_folder(folder / kNamedTemplates);
    nn::write_text(folder / name, *content);
  }
  // Without a tokenizer_config.json, transformers would choose a class by the model's family, which may
  // ignore parts of the tokenizer.json.
  if (has(kTokenizer) && !has(kConfig))
    nn::write_text(folder / kConfig, "{\"tokenizer_class\": \"PreTrainedTokenizerFast\"}\n");
}

}  // namespace weft::train

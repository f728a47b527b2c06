// A model's folder with a chat template, whose tokens are bytes and a few markers.
#pragma once

#include <absl/strings/str_replace.h>

#include <array>
#include <string>
#include <vector>

#include "weft/tests/train/program.h"
#include "weft/train/text/tokenizer.h"

namespace weft::test {

class ChatFolder : public Program {
 protected:
  static constexpr int kEos = 256;
  static constexpr int kEnd = 257;
  static constexpr const char* kChatMl =
      "{% for m in messages %}<{{ m.role }}>{{ m.content }}<|end|>\n{% endfor %}"
      "{{ '<assistant>' if add_generation_prompt }}";

  ChatFolder() {
    model_ = folder_ / "config.json";
    data_ = folder_ / "data.jsonl";
    nn::create_folder(tokenizer_);
    const std::array<std::string, 5> markers = {"<|eos|>", "<|end|>", "<|user|>", "<|assistant|>",
                                                "<|tool|>"};
    train::Tokenizer(256).with_special_tokens(markers).save(tokenizer_);
    use_template(kChatMl);
    nn::write_text(model_,
                   R"({"model_type": "llama", "vocab_size": 264, "hidden_size": 16, "intermediate_size": 16,
        "num_hidden_layers": 1, "num_attention_heads": 2, "max_position_embeddings": 256, "eos_token_id": 256})");
  }

  void use_template(const std::string& source) const {
    nn::write_text(tokenizer_ / "chat_template.jinja", source);
  }

  /// Records are written with ' for ", and with ` for a quote inside a string.
  static std::string json(const std::string& text) {
    return absl::StrReplaceAll(text, {{"'", "\""}, {"`", "\\\""}});
  }

  /// Runs a command on the data, with the tokenizer.
  [[nodiscard]] Outcome on(const std::string& records, const std::string& command, Words more = {}) const {
    nn::write_text(data_, json(records));
    more.insert(more.begin(), {"--tokenizer", tokenizer_});
    if (command != "inspect" && command != "tokenize") return run(command, more);
    more.insert(more.begin(), {command, "--model", model_});
    if (std::ranges::count(more, "--data") == 0) more.insert(more.end(), {"--data", data_});
    return weft(more);
  }

  [[nodiscard]] nn::Json inspect(const std::string& records, Words more = {}) const {
    more.insert(more.begin(), {"--json", "--rows", "1000"});
    return nn::Json::parse(succeed(on(records, "inspect", more)), "the report");
  }

  /// The texts of a report's documents, with « and » around what is trained on.
  static std::vector<std::string> marked(const nn::Json& report) {
    std::vector<std::string> texts;
    for (const nn::Json& sample : report["samples"].items()) {
      std::string& text = texts.emplace_back();
      for (const nn::Json& part : sample["parts"].items())
        text += part["trained"].flag() ? "«" + part["text"].string() + "»" : part["text"].string();
    }
    return texts;
  }

  /// The same of one record.
  [[nodiscard]] std::string trained(const std::string& record, const Words& more = {}) const {
    const std::vector<std::string> texts = marked(inspect(record, more));
    EXPECT_EQ(texts.size(), 1) << record;
    return texts.at(0);
  }

  /// As in "no_target 2".
  static std::vector<std::string> warnings(const nn::Json& report) {
    std::vector<std::string> kinds;
    for (const nn::Json& warning : report["warnings"].items())
      kinds.push_back(warning["kind"].string() + " " + std::to_string(warning["count"].integer()));
    return kinds;
  }

  nn::Path tokenizer_ = folder_ / "tokenizer";
};

}  // namespace weft::test

// Tokenizers and chat templates, against what tests/data/make_text_reference.py recorded.
#include <algorithm>
#include <map>
#include <random>

#include "weft/dsl/error.h"
#include "weft/nn/io/files.h"
#include "weft/tests/support/bytes.h"
#include "weft/tests/support/files.h"
#include "weft/tests/support/matchers.h"
#include "weft/train/text/chat.h"
#include "weft/train/text/cuts.h"
#include "weft/train/text/jinja/json.h"
#include "weft/train/text/jinja/template.h"
#include "weft/train/text/tokenizer.h"

namespace weft::test {
namespace {

using nn::Json;
using testing::ElementsAre;
using testing::ElementsAreArray;
using testing::HasSubstr;
using train::ChatTemplate;
using train::Tokenizer;
using namespace std::string_literals;

const Json& expected() {
  static const Json json = Json::read(test_data("text/expected.json"));
  return json;
}

Json base(const std::string& name) { return Json::read(test_data("text/" + name + ".json")); }

Json patched(Json json, const Json& parts) {
  for (const std::string& key : parts.keys()) json = json.with(key, parts[key].dump());
  return json;
}

class Tokenizers : public testing::Test {
 protected:
  Tokenizer from_text(const std::string& file, const std::string& config = "{}") {
    nn::write_text(folder_ / "tokenizer.json", file);
    nn::write_text(folder_ / "tokenizer_config.json", config);
    Tokenizer tokenizer(1000, folder_.path());
    static_cast<void>(tokenizer.size());
    return tokenizer;
  }

  Tokenizer variant(const Json& entry) {
    const Json file = base(entry["base"].string());
    return from_text(
        patched(file, entry["parts"]).with("model", patched(file["model"], entry["model"]).dump()).dump());
  }

  Tokenizer chatting(const std::string& base_name, const std::string& source) {
    return from_text(base(base_name).dump(),
                     R"({"bos_token": "<|start|>", "eos_token": {"content": "<|end|>"}, "chat_template": )" +
                         Json::quote(source) + "}");
  }

  TemporaryFolder folder_;
};

std::string decode(const Tokenizer& tokenizer, std::span<const int32_t> ids) {
  train::TextDecoder decoder(tokenizer);
  std::string text;
  for (const int32_t id : ids) text += decoder.push(id);
  return text + decoder.finish();
}

std::string random_text(std::mt19937& random, int parts) {
  const std::vector<std::string> choices = {" ", "  ", "\n", "\t", "the",     "a",   "'s",     "12", "3",
                                            "é", "。", "你", "😀", "<|end|>", "<|e", "\u0301", "!",  "word"};
  std::string text;
  while (parts-- > 0) text += choices[random() % choices.size()];
  return text;
}

TEST_F(Tokenizers, IdsEqualThoseOfHuggingFaceTokenizers) {
  const std::vector<Json> texts = expected()["texts"].items();
  for (const Json& entry : expected()["tokenizers"].items()) {
    const Tokenizer tokenizer = variant(entry);
    const std::vector<Json> ids = entry["ids"].items();
    for (size_t i = 0; i < texts.size(); ++i) {
      EXPECT_THAT(tokenizer.encode(texts[i].string(), "text"), ElementsAreArray(ids[i].integers()))
          << entry["name"].string() << ": " << texts[i].string();
    }
  }
}

TEST_F(Tokenizers, IdsEqualThoseOfTransformersHoweverAFolderSpellsItsTokenizer) {
  const Json reference = Json::read(test_data("text/folders.json"));
  for (const Json& entry : reference["folders"].items()) {
    SCOPED_TRACE(entry["name"].string());
    const TemporaryFolder folder;
    nn::write_text(folder / "tokenizer.json", patched(base(entry["base"].string()), entry["parts"]).dump());
    nn::write_text(folder / "chat_template.jinja", reference["template"].string());
    for (const std::string& name : entry["files"].keys())
      nn::write_text(folder / name, entry["files"][name].dump());
    const Tokenizer tokenizer(1000, folder.path());
    EXPECT_THAT(tokenizer.encode(reference["text"].string()), ElementsAreArray(entry["ids"].integers()));
    EXPECT_THAT(ChatTemplate(tokenizer).prompt("the fox"), ElementsAreArray(entry["prompt"].integers()));
  }
}

TEST_F(Tokenizers, NewSpecialTokensAreSavedWithTheFilesThatWereReadAtTheStart) {
  const Tokenizer old =
      from_text(base("bytes").dump(), R"({"eos_token": "<stop>", "added_tokens_decoder": {}})");
  std::filesystem::remove(folder_ / "tokenizer.json");
  const TemporaryFolder saved;
  old.with_special_tokens(std::vector<std::string>{"<new>", "<|end|>"}).save(saved.path());
  const Tokenizer grown(1000, saved.path());
  EXPECT_THAT(grown.encode("<|end|><stop><new>"), ElementsAre(2, old.size() - 1, old.size()));
  EXPECT_TRUE(grown.is_special(old.size()));
  EXPECT_EQ(Tokenizer(256).with_special_tokens(std::vector<std::string>{"<new>"}).vocabulary(), 257);
}

TEST_F(Tokenizers, MergesAreReadInBothSpellingsHoweverTheFileWasSaved) {
  for (const std::string merges : {R"(["a b"])", R"([["a", "b"]])"}) {
    const std::string file =
        "\xEF\xBB\xBF{\"more\": 1,\r\n\r\n"
        R"("model": {"vocab": {"a": 0, "b": 1, "ab": 2.0}, "merges": )";
    EXPECT_THAT(from_text(file + merges + "}}").encode("ab", "text"), ElementsAre(2));
  }
}

TEST_F(Tokenizers, WhatATokenizerCannotDoIsRefusedByName) {
  const std::string model = R"({"model": {"vocab": {"a": 0}, "merges": [], )";
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"normalizer": {"type": "Precompiled"}})", "normalizer.type is \"Precompiled\""},
      {R"({"pre_tokenizer": {"type": "Whitespace"}})", "pre_tokenizer.type is \"Whitespace\""},
      {R"({"post_processor": {"type": "BertProcessing"}})", "post_processor.type is \"BertProcessing\""},
      {R"({"decoder": {"type": "CTC"}})", "decoder.type is \"CTC\""},
      {R"({"normalizer": {"type": "Replace", "pattern": {"Regex": "("}, "content": ""}})", "Regex is \"(\""},
      {R"({"decoder": {"type": "Sequence", "decoders": [)" + repeated(R"({"type": "Fuse"},)", 64) +
           R"({"type": "Fuse"}]}})",
       "more than 64 steps"},
      {model + R"("type": "Unigram"}})", "model.type is \"Unigram\""},
      {model + R"("dropout": 0.1}})", "model.dropout is 0.1"},
      {model + R"("end_of_word_suffix": "</w>"}})", "model.end_of_word_suffix"},
      {R"({"model": {"vocab": {"a": 0}, "merges": ["a a"]}})", "the vocabulary lacks \"aa\""}};
  for (const auto& [parts, cause] : cases) {
    const std::string file = patched(base("bytes"), Json::parse(parts, "")).dump();
    EXPECT_THAT(message_of<FileError>([&] { from_text(file); }), HasSubstr(cause));
  }
  EXPECT_THAT(message_of<FileError>([&] { from_text("version https://git-lfs.github.com/spec/v1\n"); }),
              HasSubstr("git lfs pull"));
  const Tokenizer small(100, test_data("text/bytes.json"));
  EXPECT_THAT(message_of<ValueError>([&] { static_cast<void>(small.encode("the fox", "--prompt")); }),
              HasSubstr("only 100 tokens"));
}

TEST_F(Tokenizers, DecodingGivesTheTextBack) {
  std::mt19937 random(1);
  for (const char* name : {"bytes", "characters"}) {
    const Tokenizer tokenizer = from_text(base(name).dump());
    for (int round = 0; round < 100; ++round) {
      const std::string text = "a" + random_text(random, 20);
      EXPECT_EQ(decode(tokenizer, tokenizer.encode_bare(text, "text")), text);
    }
  }
  const Tokenizer bytes(256);
  EXPECT_EQ(decode(bytes, bytes.encode("aé€😀\xFF\xE2\x82x\xED\xA0\xC3", "text")),
            "aé€😀\uFFFD\uFFFDx\uFFFD\uFFFD\uFFFD");
}

TEST_F(Tokenizers, ATextHasTheSameIdsInParts) {
  std::mt19937 random(2);
  for (const Json& entry : expected()["tokenizers"].items()) {
    const Tokenizer tokenizer = variant(entry);
    const std::string text = random_text(random, 1000);
    std::vector<int32_t> ids;
    int parts = 0;
    for (size_t begin = 0, end = 0; begin < text.size(); begin = end, ++parts) {
      end = train::find_cut(tokenizer, text, begin + 40, text.size()).value_or(text.size());
      const std::string before = text.substr(0, begin);
      std::ranges::copy(
          train::encode_after(tokenizer, train::context_of(before), text.substr(begin, end - begin), ""),
          std::back_inserter(ids));
    }
    EXPECT_GT(parts, 10) << entry["name"].string();
    EXPECT_EQ(ids, tokenizer.encode_bare(text, "text")) << entry["name"].string();
  }
}

// At this length a quadratic step would not end.
TEST_F(Tokenizers, VeryLongWordsAndRunsAreEncodedWhole) {
  const Tokenizer tokenizer = variant(expected()["tokenizers"].items().at(2));
  const auto run = [](const std::string& part) { return repeated(part, 200'000); };
  const std::string text = run("a") + run(" ") + "1";
  EXPECT_TRUE(decode(tokenizer, tokenizer.encode(text + run("\u0307\u0323"), "text")) ==
              text + run("\u0323") + run("\u0307"));
}

TEST_F(Tokenizers, APatternMayRepeatAGroupOverALongWord) {
  const Tokenizer tokenizer = from_text(R"({"model": {"vocab": {"a": 0, "b": 1, "c": 2}, "merges": []},
      "pre_tokenizer": {"type": "Split", "pattern": {"Regex": "(a|b)+"}, "behavior": "Removed"}})");
  EXPECT_THAT(tokenizer.encode(repeated("ab", 20'000) + "c"), ElementsAre(2));
}

TEST_F(Tokenizers, BytesAreSavedAsATokenizerOnlyIfThereIsNoOther) {
  const TemporaryFolder other;
  nn::write_text(other / "vocab.json", "{}");
  Tokenizer(256, other.path()).save(folder_.path());
  Tokenizer(256).copy_files(folder_.path());
  EXPECT_TRUE(exists(folder_ / "vocab.json"));
  EXPECT_FALSE(exists(folder_ / "tokenizer.json"));
  Tokenizer(256).save(folder_.path());
  EXPECT_TRUE(Tokenizer(256, folder_ / "tokenizer.json").is_bytes());
}

TEST(Jinja, RendersAsTransformersDoes) {
  const train::jinja::Value row = train::jinja::from_json(expected()["conversation"].string());
  const train::jinja::Dict variables = {{"messages", row.at("messages"s)}, {"tools", {}}};
  for (const Json& snippet : expected()["snippets"].items()) {
    const std::string source = snippet.items()[0].string();
    EXPECT_EQ(train::jinja::Template(source).render(variables).text, snippet.items()[1].string()) << source;
  }
}

TEST(Jinja, FaultsAndMissingFeaturesAreNamedWithTheirLine) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"\n{% include 'a' %}", "line 2: Weft does not support the tag `include`"},
      {"\n\n{{ 1 | wordwrap }}", "line 3: Weft does not support the filter `wordwrap`"},
      {"{{ 'a'.zfill(2) }}", "the method `zfill`"},
      {"{{ a.b }}", "`a` is undefined"},
      {"{{ 'a' + none }}", "None is not a string"},
      {"{{ raise_exception('roles must alternate') }}", "roles must alternate"},
      {"{% if 1 %}", "expected {% endif %}"},
      {"{% endfor %}", "`endfor` belongs to no block"},
      {"{{ 'a }}", "a string has no end"},
      {"{{" + std::string(1000, '(') + "}}", "nests too deeply"},
      {"{{ 'ab' * 4611686018427387904 }}", "grows beyond 256 MiB"},
      {"{% for i in range(99999) %}{% set a = 'x' * 100000000 %}{% endfor %}", "far more text"},
      {"{% set a = 'x' * 9999999 %}{% for i in range(99999) %}{{ 'y' in a }}{% endfor %}", "far more text"},
      {"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recurses too deeply"}};
  for (const auto& [source, cause] : cases) {
    EXPECT_THAT(message_of<ValueError>([&] { static_cast<void>(train::jinja::Template(source).render({})); }),
                HasSubstr(cause));
  }
}

TEST(Jinja, ALongConversationMayBeCollectedInOneGrowingText) {
  const train::jinja::List messages(1000, train::jinja::Dict{{"content", repeated("a", 300)}});
  const train::jinja::Template collecting(
      "{% set all = namespace(text='') %}{% for m in messages %}"
      "{% set all.text = all.text + messages[loop.index0].content %}{% endfor %}{{ all.text }}");
  EXPECT_EQ(collecting.render({{"messages", messages}}).text.size(), 300'000);
}

std::vector<std::string> answers(const Tokenizer& tokenizer, const ChatTemplate::Example& example) {
  std::vector<std::string> texts;
  for (const auto& [begin, end] : example.answers) {
    std::string& text = texts.emplace_back();
    for (int64_t at = begin; at < end; ++at) text += tokenizer.bytes(example.ids[at]);
    // A token may hold the space before an answer too.
    text.erase(0, text.find_first_not_of(' '));
  }
  return texts;
}

TEST_F(Tokenizers, ConversationsHaveTransformersIdsAndTrainOnTheAnswers) {
  const std::map<std::string, std::vector<std::string>> special = {
      {"headers", {"Yes<|end|>", R"(<think></think>Grüße{"z": 1, "a": 2.0}<|end|>)"}},
      {"no end", {"\nYes<|user|>", "\nGrüße<|end|>"}}};
  const std::vector<std::string> plain = {"Yes<|end|>", "Grüße<|end|>"};
  for (const Json& chat : expected()["chats"].items()) {
    const std::string name = chat["name"].string();
    SCOPED_TRACE(name + " on " + chat["base"].string());
    const Tokenizer tokenizer = chatting(chat["base"].string(), chat["template"].string());
    const ChatTemplate chat_template(tokenizer);
    EXPECT_THAT(chat_template.prompt("Why?"), ElementsAreArray(chat["prompt"].integers()));
    const ChatTemplate::Example example =
        chat_template.example(expected()["conversation"].string(), "row", tokenizer.end_token());
    std::vector<int64_t> ids = chat["ids"].integers();
    if (name == "no end") ids.push_back(tokenizer.end_token().value());
    EXPECT_THAT(example.ids, ElementsAreArray(ids));
    EXPECT_EQ(answers(tokenizer, example), special.contains(name) ? special.at(name) : plain);
  }
}

TEST_F(Tokenizers, AConversationAsPromptAndCompletionTrainsOnTheCompletion) {
  const std::string row =
      R"({"prompt": [{"role": "user", "content": "1"}, {"role": "assistant", "content": "2"},
      {"role": "user", "content": "3"}], "completion": [{"role": "assistant", "content": "4"}]})";
  for (const size_t index : {1, 4}) {
    const Tokenizer tokenizer = chatting("bytes", expected()["chats"].items()[index]["template"].string());
    EXPECT_THAT(answers(tokenizer, ChatTemplate(tokenizer).example(row, "row", {})), ElementsAre("4<|end|>"));
  }
}

TEST_F(Tokenizers, AnAnswerIsNotTakenForAPartOfItsMarkersOrLostBehindAMovedMessage) {
  const Tokenizer tokenizer = chatting("bytes", R"({% for m in messages[1:] %}{{ m.role }}:
{{ m.content }}{{ messages[0].content if loop.revindex == 2 }}{{ eos_token }}{% endfor %})");
  const std::string row = R"({"messages": [{"role": "system", "content": " Be brief"},
      {"role": "user", "content": "1"}, {"role": "assistant", "content": "n"},
      {"role": "user", "content": "2"}, {"role": "assistant", "content": "a"}]})";
  EXPECT_THAT(answers(tokenizer, ChatTemplate(tokenizer).example(row, "row", {})),
              ElementsAre("n<|end|>", "a<|end|>"));
}

TEST_F(Tokenizers, AFaultyConversationIsNamed) {
  const ChatTemplate chat(chatting("bytes", "\n{{ raise_exception('no') }}"));
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"([])", "a.jsonl:3: messages is []"},
      {R"([{"speaker": "human", "content": "a"}])", "messages[0].role is missing"},
      {R"([{"role": "user", "content": null}])", "messages[0].content is null"},
      {R"([{"role": "user", "content": "a"}])", "tokenizer_config.json, line 2: no"}};
  for (const auto& [messages, cause] : cases) {
    const std::string row = "{\"messages\": " + messages + "}";
    EXPECT_THAT(message_of<FileError>([&] { static_cast<void>(chat.example(row, "a.jsonl:3", {})); }),
                HasSubstr(cause));
  }
  EXPECT_THAT(message_of<FileError>([] { return ChatTemplate(Tokenizer(256)); }),
              HasSubstr("chat_template.jinja"));
}

}  // namespace
}  // namespace weft::test

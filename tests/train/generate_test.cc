#include "weft/train/generate.h"

#include <array>
#include <cstdint>
#include <span>
#include <sstream>
#include <string>
#include <vector>

#include "weft/dsl/error.h"
#include "weft/tests/support/backends.h"
#include "weft/tests/train/program.h"
#include "weft/train/data/batch.h"
#include "weft/train/model_source.h"

namespace weft::test {
namespace {

using testing::HasSubstr;

/// Prompts of uneven lengths share three slots. Texts end at different times, and some outgrow the context.
void expect_batch_as_alone(const std::string& family, Device device) {
  const auto model = train::ModelSource::open(test_data(family)).load({device, f32});
  const std::vector<train::Prompt> prompts{
      {{9, 40, 17, 23, 8, 5, 61, 2, 33, 4}}, {{7}}, {{3, 3, 50, 12}}, {{7}, 99}, {{21, 22}}};
  train::GenerationOptions options{.max_tokens = 5, .context = 8, .sampling = {.seed = 4}, .batch = 3};
  const auto alone = [&](const train::Prompt& prompt) {
    train::GenerationOptions own = options;
    own.sampling.seed = prompt.seed.value_or(own.sampling.seed);
    std::vector<int32_t> tokens;
    train::generate(*model, prompt.tokens, own, [&](int32_t id) { tokens.push_back(id); });
    return tokens;
  };
  options.end_tokens = {alone(prompts[2]).at(1)};

  std::vector<train::Completion> completions;
  train::generate_batch(*model, prompts, options, [&](size_t number, const train::Completion& completion) {
    EXPECT_EQ(number, completions.size());
    completions.push_back(completion);
  });
  ASSERT_EQ(completions.size(), prompts.size());
  for (size_t i = 0; i < prompts.size(); ++i) {
    EXPECT_EQ(completions[i].tokens, alone(prompts[i])) << "prompt " << i;
    EXPECT_EQ(completions[i].has_ended, completions[i].tokens.size() < 5) << "prompt " << i;
  }
  EXPECT_TRUE(completions[2].has_ended);
  EXPECT_NE(completions[1].tokens, completions[3].tokens) << "their seeds differ";
}

TEST_P(EveryBackend, ABatchGivesEachPromptWhatItWouldGetAlone) {
  if (GetParam() != Backend::cpu && !is_gpu(GetParam())) GTEST_SKIP() << "the operators' tests cover it";
  expect_batch_as_alone("qwen3_moe", device());
}

TEST(Batches, AModelWhoseMixersTakeOneTextRunsThemInTurn) {
  expect_batch_as_alone("deepseek_v4", Device::cpu());
}

TEST(Batches, LogitsAreThoseOfAWholePassOverEachText) {
  const auto model = train::ModelSource::open(test_data("qwen3_moe")).load({Device::cpu(), f32});
  const std::array text{9, 40, 17, 23, 8, 5};
  const auto part = [&](int64_t slot, int64_t begin, int64_t end) {
    return nn::LanguageModel::Addition{slot, begin, std::span(text).subspan(begin, end - begin)};
  };
  const auto batch = model->start_batch(3);
  batch(std::array{part(2, 0, 3), part(0, 0, 1), part(1, 0, 4)});
  const Tensor logits = batch(std::array{part(0, 1, 2), part(1, 0, 3), part(2, 3, 6)});
  for (int64_t row = 0; const size_t length : {2, 3, 6}) {
    const Tensor whole = model->LanguageModel::start_text()(std::span(text).first(length));
    EXPECT_THAT(logits.select(0, row++), IsClose(whole.select(0, 0), 1e-4)) << length;
  }
  EXPECT_THAT(message_of<ValueError>([&] { batch(std::array{part(0, 1, 2)}); }), HasSubstr("its text's 2"));
  EXPECT_THAT(message_of<ValueError>([&] { batch(std::array{part(3, 0, 2)}); }), HasSubstr("slot 3"));
}

// The texts pass a power of two, a new one grows the caches between two replays, and a copy goes on apart.
TEST_P(EveryBackend, ReplayedTokensEqualAWholePass) {
  if (GetParam() != Backend::cpu && GetParam() != Backend::cuda)
    GTEST_SKIP() << "the operators' tests cover it";
  const std::vector<int32_t> text = train::random_batch(1, 300, 32, 1).ids;
  const auto part = [&](int64_t slot, int64_t begin, int64_t end) {
    return nn::LanguageModel::Addition{slot, begin, std::span(text).subspan(begin, end - begin)};
  };
  for (const char* family : {"qwen3_moe", "deepseek_v3", "qwen3_next"}) {
    const auto model = train::ModelSource::open(test_data(family)).load({device(), f32});
    auto batch = model->start_batch(3);
    batch(std::array{part(0, 0, 124), part(1, 0, 5)});
    std::vector<Tensor> logits;
    for (int64_t i = 0; i < 15; ++i) {
      if (i == 8) batch(std::array{part(2, 0, 300)});
      if (i == 12) batch = nn::LanguageModel::BatchContinuation(batch);
      logits.push_back(batch(std::array{part(1, 5 + i, 6 + i), part(0, 124 + i, 125 + i)}));
    }
    for (const size_t i : {2, 3, 7, 11, 14}) {
      for (int64_t row = 0; const size_t length : {6 + i, 125 + i}) {
        const Tensor whole = model->LanguageModel::start_text()(std::span(text).first(length));
        EXPECT_THAT(logits[i].select(0, row++), IsClose(whole.select(0, 0), 1e-4)) << family << " " << length;
      }
    }
  }
}

class Prompts : public Program {
 protected:
  [[nodiscard]] Outcome generate(const Words& more) const {
    Words words{"--model", byte_model(), "--max-tokens", "6"};
    words.insert(words.end(), more.begin(), more.end());
    return run("generate", words);
  }

  [[nodiscard]] std::vector<nn::Json> answers(const std::string& records, Words more = {}) const {
    more.insert(more.end(), {"--prompts", file("prompts.jsonl", records)});
    std::istringstream lines(succeed(generate(more)));
    std::vector<nn::Json> found;
    for (std::string line; std::getline(lines, line);) found.push_back(nn::Json::parse(line, "output"));
    return found;
  }
};

TEST_F(Prompts, EachLineGetsTheCompletionOfItsPromptAlone) {
  const std::vector<nn::Json> found =
      answers("\xEF\xBB\xBF{\"prompt\": \"Warp\"}\r\n\r\n{\"prompt\": \"a\\n\"}\r\n{\"input_ids\": [97, 10]}",
              {"--batch", "2"});
  ASSERT_EQ(found.size(), 3U);
  EXPECT_EQ(found[1]["line"].integer(), 3);
  EXPECT_EQ(found[0]["finish_reason"].string(), "length");
  EXPECT_EQ(found[0]["completion_ids"].items().size(), 6U);
  EXPECT_EQ("Warp" + found[0]["completion"].string() + "\n", succeed(generate({"--prompt", "Warp"})));
  EXPECT_EQ(found[1]["completion_ids"], found[2]["completion_ids"]);
}

TEST_F(Prompts, ConversationsGoThroughTheChatTemplateWithTheSystemMessage) {
  // With large weights, what the model says depends on all of its prompt.
  const std::string config =
      file("large.json", nn::Json::read(byte_model()).with("initializer_range", "1").dump());
  succeed(run("train", {"--model", config, "--data", file("text.txt", "Warp and weft"), "--steps", "1"}));
  nn::write_text(out_ / "model/chat_template.jinja", "{% for m in messages %}{{ m.content }}/{% endfor %}");
  const Words greedy{"--model", out_ / "model", "--temperature", "0"};
  Words with_system = greedy;
  with_system.insert(with_system.end(), {"--system", "S\""});
  const std::vector<nn::Json> chats = answers(R"({"prompt": "Hi", "system": null}
{"messages": [{"role": "user", "content": "Hi"}], "system": "own"})",
                                              with_system);
  const std::vector<nn::Json> plain = answers(R"({"prompt": "S\"/Hi/"}
{"prompt": "own/Hi/"})",
                                              greedy);
  EXPECT_EQ(chats, plain);
  EXPECT_NE(plain.at(0)["completion_ids"], plain.at(1)["completion_ids"]);
}

TEST_F(Prompts, AMistakeNamesItsLineBeforeAnythingIsPrinted) {
  const auto with = [&](const std::string& second) {
    return generate({"--prompts", file("prompts.jsonl", "{\"prompt\": \"a\"}\n" + second)});
  };
  expect_mistake(with("plain text"), "prompts.jsonl:2");
  expect_mistake(with(R"({"text": "a"})"), "prompts.jsonl:2: prompt");
  expect_mistake(with(R"({"prompt": ""})"), "prompts.jsonl:2: the prompt is empty");
  expect_mistake(with(R"({"input_ids": [256]})"), "prompts.jsonl:2: input_ids");
  expect_mistake(generate({"--prompts", file("none.jsonl", "\n")}), "has no prompts");
  expect_mistake(generate({}), "--prompt");
}

}  // namespace
}  // namespace weft::test

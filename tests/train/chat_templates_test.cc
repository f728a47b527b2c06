// The ways in which chat templates write a conversation, and the tokens that a model then learns to stop at.
#include "weft/tests/train/chat_folder.h"
#include "weft/train/text/chat.h"

namespace weft::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

class ChatTemplates : public ChatFolder {
 protected:
  /// A question, and then these messages.
  static std::string chat(const std::string& messages, const std::string& more = "") {
    return "{'messages': [{'role': 'user', 'content': 'Q'}, " + messages + "]" + more + "}";
  }

  static std::string calling(const std::string& arguments = "{'port': 'Oban'}") {
    return "{'role': 'assistant', 'content': null, 'tool_calls': [{'function': {'name': 'tide', "
           "'arguments': " +
           arguments + "}}]}";
  }

  /// A template that writes `body` for each message `m`.
  void use_turns(const std::string& body) const {
    use_template("{% for m in messages %}<{{ m.role }}>" + body +
                 "<|end|>{% endfor %}{{ '<assistant>' if add_generation_prompt }}");
  }

  std::vector<int64_t> saved_stop_tokens(const nn::Path& model) const {
    return nn::Json::read(model / "generation_config.json")["eos_token_id"].integers();
  }

  std::string answer_ = "{'role': 'assistant', 'content': 'A'}";
  std::string reply_ = "{'role': 'tool', 'content': 'noon'}";
  std::string two_answers_ = chat(answer_ + ", {'role': 'user', 'content': 'A?'}, " + answer_);
  /// Only the next turn's marker ends a turn.
  std::string unended_ =
      "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}{% for c in m.tool_calls %}{{ c.function.name }}"
      "{% endfor %}{% endfor %}{{ '<|assistant|>' if add_generation_prompt }}";
};

TEST_F(ChatTemplates, AnAnswerIsTrainedThroughItsEndTokenWhereverItIsWritten) {
  const std::string turn = "{% macro turn(m) %}<{{ m.role }}>{{ m.content }}.<|end|>{% endmacro %}";
  for (const char* body : {"{% for m in messages[:-1] %}{{ turn(m) }}{% endfor %}{{ turn(messages[-1]) }}",
                           "{% for i in range(messages | length) %}{{ turn(messages[i]) }}{% endfor %}",
                           "{% set all = namespace(text='') %}{% for m in messages %}"
                           "{% set all.text = all.text + turn(m) %}{% endfor %}{{ all.text }}"}) {
    use_template(turn + body + "{{ '<assistant>' if add_generation_prompt }}");
    EXPECT_EQ(trained(two_answers_),
              "<user>Q.<|end|><assistant>«A.<|end|>»<user>A?.<|end|><assistant>«A.<|end|>»")
        << body;
  }
}

TEST_F(ChatTemplates, TextPartsAreJoinedUnlessTheTemplateTakesThem) {
  const std::string record = chat(
      "{'role': 'assistant', 'content': [{'type': 'text', 'text': 'A', 'image': null}, {'type': 'text', "
      "'text': 'B'}]}");
  for (const char* body :
       {"{{ m.content if m.content is string }}", "{{ m.content | trim }}", "{{ m.content + '' }}"}) {
    use_turns(body);
    EXPECT_EQ(trained(record), "<user>Q<|end|><assistant>«AB<|end|>»") << body;
  }
  use_turns("{{ m.content if m.content is string else m.content | join('+', attribute='text') }}");
  EXPECT_EQ(trained(record), "<user>Q<|end|><assistant>«A+B<|end|>»");
}

TEST_F(ChatTemplates, ANullCountsAsAbsent) {
  for (const std::string content : {"m.content", "m.content + ''"}) {
    use_turns("{{ " + content +
              " }}{% if 'tool_calls' in m %}{{ m.tool_calls[0].function.name }}{% endif %}");
    EXPECT_EQ(trained(chat("{'role': 'assistant', 'content': 'A', 'tool_calls': null}")),
              "<user>Q<|end|><assistant>«A<|end|>»");
    EXPECT_EQ(trained(chat(calling())), "<user>Q<|end|><assistant>«tide<|end|>»");
  }
}

TEST_F(ChatTemplates, ArgumentsInAStringAreParsedUnlessTheTemplatePrintsTheString) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"{% for k, v in c.function.arguments.items() %}{{ k }}={{ v }}{% endfor %}", "port=Oban"},
      {"{{ c.function.arguments | tojson }}", R"({"port": "Oban"})"},
      {"{{ '' + c.function.arguments }}", R"({"port":"Oban"})"}};
  for (const auto& [body, written] : cases) {
    use_turns("{{ m.content }}{% for c in m.tool_calls %}" + body + "{% endfor %}");
    EXPECT_EQ(trained(chat(calling("'{`port`:`Oban`}'"))),
              "<user>Q<|end|><assistant>«" + written + "<|end|>»");
  }
}

TEST_F(ChatTemplates, ReasoningIsKnownByEachOfItsNames) {
  for (const std::string read : {"thinking", "reasoning_content"}) {
    use_turns("{{ m." + read + " }}{{ m.content }}");
    EXPECT_EQ(trained(chat("{'role': 'assistant', 'content': 'A', 'reasoning': 'R'}")),
              "<user>Q<|end|><assistant>«RA<|end|>»");
  }
}

TEST_F(ChatTemplates, WhatATemplateLeavesOutIsReportedAndItsEmptyAnswerIsNotTrainedOn) {
  use_turns("{{ m.content if m.role != 'tool' }}");
  const nn::Json report =
      inspect(chat(calling() + ", " + reply_ + ", {'role': 'assistant', 'content': 'A', 'thinking': 'R'}",
                   ", 'tools': [{'name': 'tide'}]"));
  EXPECT_THAT(marked(report),
              ElementsAre("<user>Q<|end|><assistant><|end|><tool><|end|><assistant>«A<|end|>»"));
  EXPECT_THAT(warnings(report), ElementsAre("omitted_message 1", "omitted_tool_call 1", "omitted_tools 1",
                                            "omitted_reasoning 1"));
  expect_mistake(on(chat(calling()), "tokenize", {"--out", folder_ / "a.tokens"}), "leaves out a tool call");
  EXPECT_THAT(warnings(inspect(two_answers_)), IsEmpty());
  EXPECT_THAT(warnings(inspect("{'instruction': 'a<|end|>', 'output': 'b'}")),
              ElementsAre("special_token_in_text 1"));
}

TEST_F(ChatTemplates, ALastToolCallEndsAsOneInTheMiddleDoes) {
  use_template(unended_);
  EXPECT_EQ(trained(chat(calling() + ", " + reply_)), "<|user|>Q<|assistant|>«tide<|tool|>»noon");
  EXPECT_EQ(trained(chat(calling())), "<|user|>Q<|assistant|>«tide<|tool|>»");
  EXPECT_EQ(trained(chat(answer_)), "<|user|>Q<|assistant|>«A<|eos|>»");
}

TEST_F(ChatTemplates, AToolsReplyInsideTheTurnOfItsCallIsNotTrainedOn) {
  use_template(
      "{% for m in messages %}{% if m.role != 'tool' %}<{{ m.role }}>{{ m.content }}{% if m.tool_calls "
      "%}CALL<|tool|>"
      "{{ loop.nextitem.content if not loop.last }}{% endif %}<|end|>{% endif %}{% endfor %}"
      "{{ '<assistant>' if add_generation_prompt }}");
  EXPECT_EQ(trained(chat(calling() + ", " + reply_)), "<user>Q<|end|><assistant>«CALL<|tool|>»noon<|end|>");
}

TEST_F(ChatTemplates, AMarkerThatAsksForTheAnswerAfterAToolsReplyIsNotTrainedOn) {
  use_template(
      "{% macro ask(last) %}{{ '</tools>' if last.role == 'tool' else '<|assistant|>' }}{% endmacro %}"
      "{% for m in messages %}{{ ask(loop.previtem) if m.role == 'assistant' }}{{ m.content }}<|end|>{% "
      "endfor %}"
      "{{ ask(messages[-1]) if add_generation_prompt }}");
  EXPECT_EQ(trained(chat(answer_ + ", " + reply_ + ", " + answer_)),
            "Q<|end|><|assistant|>«A<|end|>»noon<|end|></tools>«A<|end|>»");
}

TEST_F(ChatTemplates, TheTemplateNamedToolUseTakesRecordsWithToolsAndIsSaved) {
  nn::create_folder(tokenizer_ / "additional_chat_templates");
  nn::write_text(tokenizer_ / "additional_chat_templates/tool_use.jinja",
                 std::string("{{ tools[0].name }}") + kChatMl);
  const std::string with_tools = chat(answer_, ", 'tools': [{'name': 'tide'}]");
  EXPECT_THAT(trained(chat(answer_)), testing::StartsWith("<user>"));
  EXPECT_THAT(trained(with_tools), testing::StartsWith("tide<user>"));
  succeed(on(with_tools, "train"));
  tokenizer_ = out_ / "model";
  EXPECT_THAT(trained(with_tools), testing::StartsWith("tide<user>"));
}

TEST_F(ChatTemplates, ARecordGivesAPromptWithItsSystemMessage) {
  const train::Tokenizer tokenizer(264, tokenizer_);
  EXPECT_EQ(train::ChatTemplate(tokenizer).prompt_of_record(json("{'system': 'S', 'prompt': 'Q'}"), "record"),
            tokenizer.encode("<system>S<|end|>\n<user>Q<|end|>\n<assistant>"));
}

TEST_F(ChatTemplates, TheSavedModelStopsWhereItWasTrainedToStop) {
  succeed(on(chat(answer_), "tokenize", {"--out", folder_ / "a.tokens"}));
  succeed(on("", "train", {"--data", folder_ / "a.tokens", "--steps", "60", "--lr", "3e-2", "--keep", "0"}));
  EXPECT_THAT(saved_stop_tokens(out_ / "model"), ElementsAre(kEos, kEnd));
  EXPECT_EQ(succeed(weft({"generate", "--model", out_ / "model", "--device", "cpu", "--chat", "--prompt", "Q",
                          "--temperature", "0", "--max-tokens", "8"})),
            "A\n");
}

TEST_F(ChatTemplates, AMarkerThatEndsAnEarlierAnswerIsAStopTokenOnlyIfItStartsTheNextTurn) {
  use_template(unended_);
  EXPECT_THAT(inspect(two_answers_)["stop_tokens"].integers(), ElementsAre(kEos, 258));
  use_template(
      "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}{{ '<|tool|>' if loop.last else '<|end|>' }}{% "
      "endfor %}");
  EXPECT_THAT(inspect(two_answers_)["stop_tokens"].integers(), ElementsAre(kEos, 260));
  use_template(
      "{% for m in messages %}{% generation %}{{ m.content if loop.last }}{% endgeneration %}{{ m.content "
      "}}{% endfor %}");
  EXPECT_THAT(warnings(inspect(chat(answer_))), ElementsAre("no_stop_token 1"));
}

TEST_F(ChatTemplates, AnotherTokenizerDoesNotCostAModelItsGenerationConfig) {
  succeed(on("{'text': 'ab'}", "train", {"--out", folder_ / "base", "--keep", "0"}));
  model_ = folder_ / "base/model";
  nn::write_text(model_ / "generation_config.json", R"({"eos_token_id": [256, 258], "temperature": 0.6})");
  succeed(on("{'text': 'ab'}", "train"));
  succeed(weft({"export", out_, "--device", "cpu", "--out", folder_ / "export"}));
  succeed(
      weft({"export", out_ / "checkpoints/step-00000002", "--device", "cpu", "--out", folder_ / "earlier"}));
  for (const nn::Path& saved : {out_ / "model", folder_ / "export", folder_ / "earlier"}) {
    EXPECT_THAT(saved_stop_tokens(saved), ElementsAre(256, 258)) << saved;
    EXPECT_EQ(nn::Json::read(saved / "generation_config.json")["temperature"].number(), 0.6);
  }
}

}  // namespace
}  // namespace weft::test

// The shapes of records, and what they say about the tokens to train on.
#include "weft/tests/train/chat_folder.h"

namespace weft::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

class RecordShapes : public ChatFolder {
 protected:
  static constexpr const char* kExchange = "<user>Q<|end|>\n<assistant>«A<|end|>»\n";
};

TEST_F(RecordShapes, EveryShapeOfOneExchangeGivesTheSameIds) {
  for (const char* record : {
           "{'messages': [{'role': 'user', 'content': 'Q'}, {'role': 'assistant', 'content': 'A'}]}",
           "{'messages': [{'role': ' Human', 'content': 'Q'}, {'role': 'model', 'content': 'A', 'name': "
           "null}]}",
           "{'messages': '[{`role`: `user`, `content`: `Q`}, {`role`: `assistant`, `content`: `A`}]', "
           "'tools': ''}",
           "{'conversations': [{'from': 'human', 'value': 'Q', 'weight': 0.0}, {'from': 'gpt', 'value': "
           "'A'}]}",
           "{'conversations': [{'role': 'user', 'content': 'Q'}, {'role': 'assistant', 'content': 'A'}]}",
           "{'conversation': [{'from': 'user', 'value': 'Q'}, {'from': 'assistant', 'value': 'A'}], "
           "'system': ''}",
           "{'instruction': 'Q', 'input': '', 'output': 'A', 'text': null}",
           "{'instruction': '', 'input': 'Q', 'response': 'A'}",
           "{'prompt': [{'role': 'user', 'content': 'Q'}], 'completion': 'A'}",
           "{'prompt': 'Q', 'completion': [{'role': 'assistant', 'content': 'A'}], 'label': true}",
       }) {
    EXPECT_EQ(trained(record), kExchange) << record;
    // As through a pipe, where no name says that it is JSON.
    for (const std::string& content : {json(record), "[\n" + json(record) + "]"})
      EXPECT_EQ(trained("", {"--data", file("pipe", content)}), kExchange) << content;
  }
}

TEST_F(RecordShapes, AnInstructionIsJoinedWithItsInputAndFollowsItsHistory) {
  EXPECT_EQ(trained("{'instruction': 'Add', 'input': '1 2', 'output': '3', 'history': [['Q', 'A']]}"),
            std::string(kExchange) + "<user>Add\n\n1 2<|end|>\n<assistant>«3<|end|>»\n");
}

TEST_F(RecordShapes, ASystemPromptBesideTheMessagesComesFirst) {
  for (const char* rest :
       {"'instruction': 'Q', 'output': 'A'}", "'prompt': 'Q', 'completion': 'A'}",
        "'conversations': [{'from': 'system', 'value': 'S'}, {'from': 'human', 'value': 'Q'}, "
        "{'from': 'gpt', 'value': 'A'}]}"}) {
    EXPECT_EQ(trained(std::string("{'system': 'S', ") + rest), std::string("<system>S<|end|>\n") + kExchange);
  }
}

TEST_F(RecordShapes, ShareGptsFunctionCallsBecomeToolCalls) {
  use_template(
      "{{ tools[0].function.name }}{% for m in messages %}<{{ m.role }}>{{ m.content }}{% for c in "
      "m.tool_calls %}"
      "{{ c.function.arguments.port }}{% endfor %}<|end|>{% endfor %}{{ '<assistant>' if "
      "add_generation_prompt }}");
  EXPECT_EQ(
      trained("{'tools': '[{`name`: `tide`}]', 'conversations': [{'from': 'human', 'value': 'Q'}, {'from': "
              "'function_call', 'value': '{`name`: `tide`, `arguments`: {`port`: `Oban`}}'}, "
              "{'from': 'observation', 'value': 'noon'}]}"),
      "tide<user>Q<|end|><assistant>«Oban<|end|>»<tool>noon<|end|>");
}

TEST_F(RecordShapes, TheTextFieldIsChosenByItsName) {
  const std::string both = "{'text': 'ab', 'body': 'cd', 'instruction': 'Q', 'output': 'A'}";
  EXPECT_EQ(trained(both), "a«b<|eos|>»");
  EXPECT_THAT(warnings(inspect(both)), ElementsAre("text_beside_conversation 1"));
  EXPECT_EQ(trained(both, {"--text-field", "body"}), "c«d<|eos|>»");
  EXPECT_EQ(trained(both, {"--text-field", "none"}), kExchange);
  EXPECT_EQ(trained("", {"--text-field", "body", "--data", file("pipe", json("{'body': 'cd'}"))}),
            "c«d<|eos|>»");
  expect_mistake(on(both, "inspect", {"--text-field", "code"}), "data.jsonl:1: code is missing");
}

TEST_F(RecordShapes, AnAnswerThatIsSwitchedOffIsNotTrainedOn) {
  const std::string marking =
      "{% for m in messages %}<{{ m.role }}>{% if m.role == 'assistant' %}{% generation %}{{ m.content "
      "}}<|end|>"
      "{% endgeneration %}{% else %}{{ m.content }}<|end|>{% endif %}{{ '\\n' }}{% endfor %}";
  for (const std::string& source : {std::string(kChatMl), marking}) {
    use_template(source);
    for (const std::string off : {"'weight': 0", "'train': false", "'loss': false", "'masked': true"}) {
      EXPECT_EQ(
          trained(
              "{'messages': [{'role': 'user', 'content': 'P'}, {'role': 'assistant', 'content': 'B', " + off +
              "}, {'role': 'user', 'content': 'Q'}, {'role': 'assistant', 'content': 'A', 'weight': 1}]}"),
          std::string("<user>P<|end|>\n<assistant>B<|end|>\n") + kExchange);
    }
  }
}

TEST_F(RecordShapes, AMaskBesideIdsIsApplied) {
  for (const std::string mask :
       {"'completion_mask': [0, 0, 0, 1, 1]", "'assistant_masks': [0, 0, 0, 1, 1]",
        "'loss_mask': [false, false, true, true, true], 'labels': [1, 2, -100, 100, 101]"}) {
    EXPECT_EQ(trained("{'input_ids': [97, 98, 99, 100, 101], " + mask + "}"), "abc«de»");
  }
}

TEST_F(RecordShapes, RecordsThatAreLeftOutAreCounted) {
  const std::string records =
      "{'prompt': 'Q', 'completion': 'A'}\n{'prompt': 'Q', 'completion': 'B', 'label': false}\n"
      "{'messages': [{'role': 'user', 'content': 'Q'}]}\n{'text': ''}\n";
  const nn::Json report = inspect(records);
  EXPECT_THAT(marked(report), ElementsAre("Q«A<|eos|>»"));
  EXPECT_THAT(warnings(report), ElementsAre("no_target 2", "unwanted 1"));
  EXPECT_EQ(report["left_out"].integer(), 3);
  EXPECT_THAT(on(records, "tokenize", {"--out", folder_ / "a.tokens"}).notes,
              HasSubstr("warning: in 1 record (" + data_.string() + ":2), `label` is false"));
}

TEST_F(RecordShapes, AnUnusualRoleIsPassedOnWithAWarning) {
  const nn::Json report =
      inspect("{'messages': [{'role': 'pupil', 'content': 'Q'}, {'role': 'AI', 'content': 'A'}]}");
  EXPECT_THAT(marked(report), ElementsAre("<pupil>Q<|end|>\n<assistant>«A<|end|>»\n"));
  EXPECT_THAT(warnings(report), ElementsAre("unknown_role 1"));
}

TEST_F(RecordShapes, WhatCannotBeAppliedIsRefusedByName) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"{'conversations': [{'from': 'narrator', 'value': 'a'}]}", "conversations[0].from is \"narrator\""},
      {"{'messages': [{'role': 'assistant', 'content': 'a', 'weight': 0.5}]}", "messages[0].weight is 0.5"},
      {"{'messages': [{'role': 'user', 'content': 'a', 'train': true}]}", "only on the assistant's turns"},
      {"{'messages': [{'role': 'user', 'content': [{'type': 'image'}]}]}", "content[0].type is \"image\""},
      {"{'messages': [{'role': 'user', 'content': [{'type': 'code'}]}]}", "parts that are no text"},
      {"{'messages': [{'role': 'system', 'content': 'a'}], 'system': 'b'}", "another system prompt"},
      {"{'messages': [{'role': 'user', 'content': 'a'}], 'tools': '[{'}",
       "data.jsonl:1: tools: not valid JSON"},
      {"{'conversations': [{'from': 'human'}]}", "conversations[0].value is missing"},
      {"{'instruction': 'a'}", "output is missing"},
      {"{'prompt': 'a', 'completion': 'b', 'weight': 2}", "weight is 2"},
      {"{'input_ids': [1, 2], 'completion_mask': [1]}", "one for each of the 2 input_ids"},
      {"{'prompt': 'a', 'chosen': 'b', 'rejected': 'c'}", "--objective dpo"},
      {"{'body': 'a'}", "--text-field"}};
  for (const auto& [record, cause] : cases) expect_mistake(on(record, "inspect"), cause);
}

TEST_F(RecordShapes, FilesThatWereProbablyNotMeantDrawAWarning) {
  nn::create_folder(folder_ / "set");
  for (const char* name : {"set/train.jsonl", "set/test.jsonl", "set/latest.jsonl"})
    static_cast<void>(file(name, json("{'text': 'ab'}")));
  const Words data = {"--data", folder_ / "set", file("table.csv", "a,b\n1,2\n"),
                      file("pipe", json("{'a': 1}"))};
  EXPECT_THAT(warnings(inspect("", data)),
              ElementsAre("held_out_file 1", "table_as_text 1", "json_as_text 1"));
  EXPECT_THAT(on("", "train", data).notes,
              testing::AllOf(HasSubstr("warning: " + (folder_ / "set/test.jsonl").string()),
                             HasSubstr("table.csv is named like a table")));
  EXPECT_THAT(warnings(inspect("", {"--data", folder_ / "set/test.jsonl"})), IsEmpty());
}

TEST_F(RecordShapes, TheIdsSpellTheTextWithNothingAddedTwice) {
  // It puts <|start|> and a space before a text.
  tokenizer_ = test_data("text/characters.json");
  nn::write_text(model_, nn::Json::read(model_).with("vocab_size", "416").with("eos_token_id", "2").dump());
  EXPECT_EQ(trained("{'text': '<|start|>the<|end|>'}"), "<|start|>«the<|end|>»");
  EXPECT_EQ(trained("{'prompt': '<|start|>a', 'completion': ' fox<|end|>'}"), "<|start|>a« fox<|end|>»");
  EXPECT_EQ(trained("{'prompt': 'ti', 'completion': 'mes'}"), "<|start|>ti«mes<|end|>»");
  EXPECT_EQ(trained("{'prompt': 'r', 'completion': 'eturn'}"), "<|start|>r«eturn<|end|>»");
}

}  // namespace
}  // namespace weft::test

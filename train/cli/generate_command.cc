// `weft generate`.
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <array>
#include <optional>
#include <ostream>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "weft/dsl/error.h"
#include "weft/nn/io/files.h"
#include "weft/nn/io/json.h"
#include "weft/train/cli/commands.h"
#include "weft/train/cli/setup.h"
#include "weft/train/data/text_file.h"
#include "weft/train/text/chat.h"

namespace weft::train {
namespace {

GenerationOptions options_for(const GenerateArguments& arguments, const Setup& setup) {
  GenerationOptions options = arguments.generation;
  options.context = arguments.model.seq.value_or(setup.source().longest_context());
  options.end_tokens = setup.source().end_tokens();
  if (const auto end = setup.tokenizer().end_token()) options.end_tokens.push_back(*end);
  options.id_limit = setup.tokenizer().size();
  options.sampling.seed = arguments.model.seed;
  return options;
}

bool wants_chat(const GenerateArguments& arguments) { return arguments.chat || !arguments.system.empty(); }

/// Turns JSON records into prompts. The chat template is read only if one needs it.
class PromptEncoder {
 public:
  PromptEncoder(const GenerateArguments& arguments, Setup& setup) : arguments_(&arguments), setup_(&setup) {}

  Prompt encode(const std::string& text, const std::string& origin) {
    const nn::Json record = nn::Json::parse(text, origin);
    Prompt prompt{tokens_of(record, text, origin)};
    if (prompt.tokens.empty()) throw FileError(origin + ": the prompt is empty, needs some text to continue");
    if (record["seed"].present()) prompt.seed = record["seed"].integer();
    return prompt;
  }

 private:
  std::vector<int32_t> tokens_of(const nn::Json& record, const std::string& text, const std::string& origin) {
    if (record["input_ids"].present()) {
      const std::vector<int64_t> ids =
          record["input_ids"].integers(0, setup_->source().config->vocabulary - 1);
      return {ids.begin(), ids.end()};
    }
    const auto has = [&](const char* field) { return record[field].present(); };
    const bool is_conversation =
        record["prompt"].is_array() || has("system") ||
        std::ranges::any_of(std::array{"messages", "conversations", "conversation", "instruction"}, has);
    if (!is_conversation && !wants_chat(*arguments_))
      return setup_->encode(record["prompt"].string(), origin);
    if (!template_) template_.emplace(setup_->tokenizer());
    if (arguments_->system.empty() || has("system")) return template_->prompt_of_record(text, origin);
    // An edited record is printed anew, so the field goes in as text, which keeps the order of the tools'
    // keys.
    return template_->prompt_of_record(
        absl::StrCat(text.substr(0, text.rfind('}')), record.keys().empty() ? "" : ", ",
                     "\"system\": ", nn::Json::quote(arguments_->system), "}"),
        origin);
  }

  const GenerateArguments* arguments_;
  Setup* setup_;
  std::optional<ChatTemplate> template_;
};

void warn_of_long_prompts(std::span<const Prompt> prompts, int64_t context, const Console& console) {
  size_t longest = 0;
  for (const Prompt& prompt : prompts) longest = std::max(longest, prompt.tokens.size());
  if (std::cmp_less_equal(longest, context)) return;
  console.notes << "warning: the model reads only the last " << context << " of the "
                << (prompts.size() > 1 ? "longest " : "") << "prompt's " << longest
                << " tokens; --seq sets that\n";
}

void continue_prompt(const GenerateArguments& arguments, Setup& setup, const Console& console) {
  const bool chat = wants_chat(arguments);
  const Prompt prompt =
      chat ? PromptEncoder(arguments, setup)
                 .encode("{\"prompt\": " + nn::Json::quote(arguments.prompt) + "}", "--prompt")
           : Prompt{setup.encode(arguments.prompt, "--prompt")};
  const GenerationOptions options = options_for(arguments, setup);
  const LoadedModel loaded = setup.load_for_inference();
  warn_of_long_prompts({&prompt, 1}, options.context, console);

  TextDecoder decoder(setup.tokenizer());
  const auto print = [&](int32_t id) { console.results << decoder.push(id) << std::flush; };
  if (!chat) std::ranges::for_each(setup.tokenizer().encode_bare(arguments.prompt, "--prompt"), print);
  generate(*loaded.model, prompt.tokens, options, print);
  console.results << decoder.finish() << '\n';
}

/// What the completion adds to its prompt's text.
std::string completion_text(const Tokenizer& tokenizer, const Prompt& prompt, const Completion& completion) {
  // A tokenizer may drop a space at the start of a text, so the decoder sees the prompt first.
  TextDecoder decoder(tokenizer);
  for (const int32_t id : prompt.tokens) decoder.push(id);
  std::string text;
  for (const int32_t id : completion.tokens) text += decoder.push(id);
  return text + decoder.finish();
}

void continue_file(const GenerateArguments& arguments, Setup& setup, const Console& console) {
  const std::vector<JsonRecord> records = split_lines(nn::read_text(arguments.prompts), 1);
  if (records.empty())
    throw FileError(arguments.prompts.string() + " has no prompts, needs a JSON object on each line");
  PromptEncoder encoder(arguments, setup);
  std::vector<Prompt> prompts;
  prompts.reserve(records.size());
  for (const auto& [line, text] : records)
    prompts.push_back(encoder.encode(text, absl::StrCat(arguments.prompts.string(), ":", line)));
  const GenerationOptions options = options_for(arguments, setup);
  const LoadedModel loaded = setup.load_for_inference();
  warn_of_long_prompts(prompts, options.context, console);

  generate_batch(*loaded.model, prompts, options, [&](size_t number, const Completion& completion) {
    console.results << "{\"line\": " << records[number].line << ", \"completion\": "
                    << nn::Json::quote(completion_text(setup.tokenizer(), prompts[number], completion))
                    << ", \"completion_ids\": [" << absl::StrJoin(completion.tokens, ", ")
                    << "], \"finish_reason\": \"" << (completion.has_ended ? "stop" : "length") << "\"}\n"
                    << std::flush;
  });
}

}  // namespace

void run(const GenerateArguments& arguments, const Console& console) {
  if (arguments.prompt.empty() && arguments.prompts.empty())
    throw ValueError(
        "--prompt is empty or missing: the model needs some text to continue, or a file of --prompts");
  Setup setup(arguments.model, console, nn::Purpose::inference);
  (arguments.prompts.empty() ? continue_prompt : continue_file)(arguments, setup, console);
}

}  // namespace weft::train

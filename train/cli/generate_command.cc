// `weft generate`.
#include <algorithm>
#include <ostream>

#include "weft/dsl/error.h"
#include "weft/train/cli/commands.h"
#include "weft/train/cli/setup.h"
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

}  // namespace

void run(const GenerateArguments& arguments, const Console& console) {
  Setup setup(arguments.model, console, nn::Purpose::inference);
  if (arguments.prompt.empty()) throw ValueError("--prompt is empty: the model needs some text to continue");
  const std::vector<int32_t> prompt = arguments.chat
                                          ? ChatTemplate(setup.tokenizer()).prompt(arguments.prompt)
                                          : setup.encode(arguments.prompt, "--prompt");
  const GenerationOptions options = options_for(arguments, setup);
  const LoadedModel loaded = setup.load_for_inference();
  if (std::ssize(prompt) > options.context) {
    console.notes << "warning: the model reads only the last " << options.context << " of the prompt's "
                  << prompt.size() << " tokens; --seq sets that\n";
  }

  TextDecoder decoder(setup.tokenizer());
  const auto print = [&](int32_t id) { console.results << decoder.push(id) << std::flush; };
  if (!arguments.chat)
    std::ranges::for_each(setup.tokenizer().encode_bare(arguments.prompt, "--prompt"), print);
  generate(*loaded.model, prompt, options, print);
  console.results << decoder.finish() << '\n';
}

}  // namespace weft::train

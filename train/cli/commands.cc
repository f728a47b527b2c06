#include "weft/train/cli/commands.h"

#include <absl/strings/str_replace.h>

#include <new>
#include <ostream>

#include "weft/dsl/error.h"
#include "weft/train/cli/cache_problem.h"

namespace weft::train {
namespace {

void run(const Help& help, const Console& console) { console.results << help.text; }

bool runs_on_ranks(const Arguments& arguments) {
  return std::holds_alternative<TrainArguments>(arguments) ||
         std::holds_alternative<EvalArguments>(arguments) || std::holds_alternative<Help>(arguments);
}

int fail(const Console& console, const std::string& message, int status) {
  if (console.job != nullptr && console.world.size() > 1) console.job->fail(message, status);
  console.notes << "weft: " << message << '\n';
  return status;
}

}  // namespace

bool only_informs(std::span<const std::string> words) {
  try {
    const Arguments arguments = parse_arguments(words);
    return std::holds_alternative<Help>(arguments) || std::holds_alternative<DevicesArguments>(arguments);
  } catch (const UserError&) {
    return false;
  }
}

int run_program(std::span<const std::string> words, const Console& console) {
  try {
    // Another caller's problem is not this run's.
    take_cache_problem();
    const Arguments arguments = parse_arguments(words);
    if (console.world.size() > 1 && !runs_on_ranks(arguments))
      throw ValueError("only train and eval run on several ranks: start this command without mpirun");
    std::visit([&](const auto& given) { run(given, console); }, arguments);
    if (const std::string problem = take_cache_problem(); !problem.empty()) {
      console.notes << "warning: " << problem << '\n';
    }
    return console.results.flush() ? 0 : fail(console, "cannot write to standard output", 1);
  } catch (const UserError& error) {
    return fail(console, absl::StrReplaceAll(error.what(), {{"\n", " "}}), 2);
  } catch (const std::bad_alloc&) {
    return fail(console, "out of memory on the host: the data or the model is too large for it", 2);
  } catch (const std::exception& error) {
    return fail(console, error.what(), 1);
  }
}

}  // namespace weft::train

#include "weft/train/cli/commands.h"

#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <cmath>
#include <new>
#include <ostream>

#include "weft/dsl/error.h"
#include "weft/jit/tune/results.h"
#include "weft/train/cli/setup.h"
#include "weft/train/evaluate.h"
#include "weft/train/memory.h"
#include "weft/train/metrics.h"

namespace weft::train {
namespace {

constexpr int64_t kEvalTokensAtOnce = 8192;

void run(const Help& help, const Console& console) { console.results << help.text; }

void describe(const Device& device, std::ostream& out) {
  const DeviceInfo& info = device.info();
  out << absl::StrFormat("  %-8s %s (%s), %d %s, %.1f GiB\n", info.id, info.name, info.target,
                         info.processors, device.is_cuda() ? "multiprocessors" : "threads",
                         gibibytes(static_cast<double>(info.memory_bytes)));
}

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

int run_program(std::span<const std::string> words, const Console& console) {
  try {
    // Another caller's problem is not this run's.
    tune::cache_problem();
    const Arguments arguments = parse_arguments(words);
    if (console.world.size() > 1 && !runs_on_ranks(arguments))
      throw ValueError("only train and eval run on several ranks: start this command without mpirun");
    std::visit([&](const auto& given) { run(given, console); }, arguments);
    if (const std::string problem = tune::cache_problem(); !problem.empty()) {
      console.notes << "warning: " << problem << "; WEFT_CACHE_DIR can name another folder\n";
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

void run(const EvalArguments& arguments, const Console& console) {
  Setup setup(arguments.model, console);
  const PackedRows rows = setup.read(arguments.data.files, arguments.data.token_type);
  const LoadedModel loaded = setup.load_for_inference();
  const int64_t micro_batch =
      arguments.data.micro_batch.value_or(std::max<int64_t>(kEvalTokensAtOnce / setup.seq(), 1));
  const Evaluation evaluation = evaluate(loaded.sharded, rows, micro_batch);
  if (!std::isfinite(evaluation.loss))
    throw ValueError("the loss is not finite: the weights may hold a NaN or an infinity");
  console.results << absl::StrFormat(R"({"loss": %s, "perplexity": %s, "tokens": %d})",
                                     json_number(evaluation.loss), json_number(std::exp(evaluation.loss)),
                                     evaluation.targets)
                  << '\n';
}

void run(const DevicesArguments& /*arguments*/, const Console& console) {
  std::ostream& out = console.results;
  out << "Devices\n";
  describe(Device::cpu(), out);
  // With no GPU at all, asking for the first gives the reason.
  for (int ordinal = 0; ordinal < std::max(cuda_device_count(), 1); ++ordinal) {
    try {
      describe(Device::cuda(ordinal), out);
    } catch (const DeviceError& error) {
      out << absl::StrFormat("  cuda:%-3d not usable: %s\n", ordinal, error.what());
    }
  }
  out << "Libraries\n";
  for (const LibraryStatus& library : cuda_libraries()) {
    const std::string found =
        library.path.empty() ? "not found: " + library.problem : library.version + " at " + library.path;
    out << absl::StrFormat("  %-12s %s\n  %-12s set %s to choose the file\n", library.name, found, "",
                           library.variable);
  }
}

}  // namespace weft::train

// `weft tune`.
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <array>
#include <ostream>

#include "weft/jit/runtime/kernel_report.h"
#include "weft/jit/tune/tuner.h"
#include "weft/nn/io/files.h"
#include "weft/nn/io/json.h"
#include "weft/ops/peak.h"
#include "weft/train/cli/cache_problem.h"
#include "weft/train/cli/commands.h"
#include "weft/train/cli/setup.h"
#include "weft/train/metrics.h"

namespace weft::train {
namespace {

constexpr std::array kOutcomes{"timed", "does not fit", "disagrees"};

struct Speed {
  double tflops;
  double gigabytes;
  /// Of the nearer limit, arithmetic or memory.
  double share_of_peak;
};

Speed speed_of(const tune::Report& report, const tune::Trial& trial, const ops::Peak& peak) {
  const double operations = report.operations / trial.seconds;
  const double bytes = report.bytes / trial.seconds;
  return {operations / 1e12, bytes / 1e9,
          std::max(operations / peak.operations_per_second, bytes / peak.bytes_per_second)};
}

bool spills(const tune::Trial& trial) {
  return std::ranges::any_of(trial.kernels,
                             [](const KernelInfo& kernel) { return kernel.resources.spilled_bytes > 0; });
}

void append_remark(std::string* text, const Remark& remark) {
  absl::StrAppendFormat(text, R"({"kind": "%s", "place": %s, "reason": %s})", to_string(remark.kind),
                        nn::Json::quote(remark.place), nn::Json::quote(remark.reason));
}

void append_json(std::string* text, const KernelInfo& kernel, Device device) {
  const auto& [threads, registers, spilled_bytes, shared_bytes] = kernel.resources;
  absl::StrAppendFormat(
      text, R"({"name": %s, "threads": %d, "registers": %d, "spilled_bytes": %d, "shared_bytes": %d, )",
      nn::Json::quote(kernel.name), threads, registers, spilled_bytes, shared_bytes);
  absl::StrAppendFormat(text, R"("remarks": [%s]})",
                        absl::StrJoin(remarks_on(kernel, device), ", ", append_remark));
}

void print_table(const tune::Report& report, const ops::Peak& peak, Device device, std::ostream& out) {
  out << report.key << '\n';
  for (const tune::Trial& trial : report.trials) {
    out << absl::StrFormat("  %c %-68s", &trial == &report.trials[report.winner] ? '*' : ' ',
                           trial.configuration);
    if (trial.outcome == tune::Trial::Outcome::timed) {
      const Speed speed = speed_of(report, trial, peak);
      out << absl::StrFormat("%10.1f us %8.3f TFLOP/s %7.1f GB/s %4.0f%% of peak%s\n", trial.seconds * 1e6,
                             speed.tflops, speed.gigabytes, speed.share_of_peak * 100,
                             spills(trial) ? ", spills" : "");
    } else {
      out << kOutcomes.at(static_cast<size_t>(trial.outcome)) << '\n';
    }
  }
  for (const KernelInfo& kernel : report.trials[report.winner].kernels) {
    for (const Remark& remark : remarks_on(kernel, device))
      out << "  remark on the winner's " << kernel.name << ": " << to_string(remark) << '\n';
  }
  out.flush();
}

void print_json(const tune::Report& report, const ops::Peak& peak, Device device, std::ostream& out) {
  const auto launch = [&](std::string* text, const KernelInfo& kernel) { append_json(text, kernel, device); };
  const auto candidate = [&](std::string* text, const tune::Trial& trial) {
    absl::StrAppendFormat(text, R"({"configuration": %s, "outcome": "%s")",
                          nn::Json::quote(trial.configuration),
                          kOutcomes.at(static_cast<size_t>(trial.outcome)));
    if (trial.outcome == tune::Trial::Outcome::timed) {
      const Speed speed = speed_of(report, trial, peak);
      absl::StrAppendFormat(text, R"(, "seconds": %s, "tflops": %s, "gb_per_s": %s, "share_of_peak": %s)",
                            json_number(trial.seconds), json_number(speed.tflops),
                            json_number(speed.gigabytes), json_number(speed.share_of_peak));
      absl::StrAppendFormat(text, R"(, "launches": [%s])", absl::StrJoin(trial.kernels, ", ", launch));
    }
    *text += "}";
  };
  out << absl::StrFormat(R"({"kernel": %s, "winner": %s, "candidates": [%s]})", nn::Json::quote(report.key),
                         nn::Json::quote(report.trials[report.winner].configuration),
                         absl::StrJoin(report.trials, ", ", candidate))
      << '\n'
      << std::flush;
}

}  // namespace

void run(const TuneArguments& arguments, const Console& console) {
  Setup setup(arguments.model, console);
  const nn::ModelConfig& config = *setup.source().config;
  const nn::Placement& placement = setup.placement();
  const int64_t rows = setup
                           .fit_to_memory({.data = {.micro_batch = arguments.micro_batch}},
                                          arguments.micro_batch.value_or(setup.source().recipe.batch))
                           .micro_batch;
  const LoadedModel loaded = setup.load();
  const ops::Peak peak = ops::measure_peak(placement.device, placement.dtype);
  console.notes << absl::StrFormat(
      "Tuning for %d sequences of %d tokens on %s, which peaks at %.3g TFLOP/s and %.0f GB/s\n", rows,
      setup.seq(), placement.device.info().name, peak.operations_per_second / 1e12,
      peak.bytes_per_second / 1e9);

  int tuned = 0;
  const tune::Scope scope({tune::Mode::explore, arguments.budget_seconds, [&](const tune::Report& report) {
                             (arguments.json ? print_json : print_table)(report, peak, placement.device,
                                                                         console.results);
                             ++tuned;
                           }});
  static_cast<void>(
      Trainer(loaded.sharded, {})
          .compute_gradients(random_batch(rows, setup.seq(), config.vocabulary, arguments.model.seed))
          .wait());
  require_stored();
  if (tuned == 0)
    console.notes
        << "All were tuned before: `weft cache` lists the results, and `weft cache clear` forgets them\n";
}

}  // namespace weft::train

// `weft plan`.
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <array>
#include <functional>
#include <optional>
#include <ostream>
#include <span>

#include "weft/dsl/error.h"
#include "weft/nn/adapt/model_weights.h"
#include "weft/train/cli/adaptation.h"
#include "weft/train/cli/commands.h"
#include "weft/train/cli/device_choice.h"
#include "weft/train/cli/freezing.h"
#include "weft/train/cli/optimizer_flags.h"
#include "weft/train/emulation.h"
#include "weft/train/utilization.h"

namespace weft::train {
namespace {

/// A step's tokens are laid out on this host, as they are on each rank's.
constexpr int64_t kMostTokens = int64_t{1} << 28;

/// The device that `weft train` would take here. A GPU that is asked for and absent is taken to be an H100.
DeviceInfo planned_device(const std::string& name) {
  try {
    return choose_device(name).device.info();
  } catch (const DeviceError&) {
    if (name != "cuda") throw;
    return {.kind = DeviceKind::cuda,
            .id = "cuda",
            .name = "an assumed H100",
            .target = "sm_90a",
            .processors = 132,
            .cuda_generation = 90,
            .memory_bytes = size_t{79} << 30};
  }
}

distributed::MeshShape planned_mesh(const distributed::MeshShape& asked, int ranks) {
  try {
    return asked.fitted_to(ranks);
  } catch (const ValueError&) {
    throw ValueError(absl::StrCat("--ranks is ", ranks,
                                  ", needs a multiple of --replicas x --ep x --tp, which are ",
                                  asked.replicas, " x ", asked.experts, " x ", asked.tensors));
  }
}

struct Row {
  const char* key;
  const char* label;
  size_t bytes;
};

std::string readable(size_t bytes) {
  constexpr std::array kUnits{"KiB", "MiB", "GiB", "TiB"};
  double amount = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; amount >= 1024 && unit + 1 < kUnits.size(); ++unit) amount /= 1024;
  return absl::StrFormat("%.1f %s", amount, kUnits[unit]);
}

void print(const char* title, std::span<const Row> rows, bool json, std::ostream& out) {
  if (!json) out << '\n' << title << '\n';
  for (const Row& row : rows) {
    out << (json ? absl::StrFormat(R"(, "%s_bytes": %d)", row.key, row.bytes)
                 : absl::StrFormat("  %-28s %11s\n", row.label, readable(row.bytes)));
  }
}

void print_speed(const EmulatedStep& step, const Workload& workload, std::optional<double> peak, bool json,
                 std::ostream& out) {
  const double ranks = workload.mesh.ranks();
  const double tokens = static_cast<double>(workload.batch * workload.seq) / ranks / step.seconds;
  const double exposed = std::max(step.seconds - step.seconds_with_free_links, 0.0);
  const double mfu = peak ? step.flops / step.seconds / ranks / *peak : 0;
  if (json) {
    out << absl::StrFormat(
        R"(, "emulated_seconds": %.6f, "free_link_seconds": %.6f, "tokens_per_second_per_rank": %.1f)",
        step.seconds, step.seconds_with_free_links, tokens);
    if (peak) out << absl::StrFormat(R"(, "mfu": %.4f)", mfu);
    return;
  }
  const auto line = [&](const char* label, const std::string& value) {
    out << absl::StrFormat("  %-28s %11s\n", label, value);
  };
  out << "\nSpeed, emulated on one device\n";
  line("step", absl::StrFormat("%.1f ms", 1e3 * step.seconds));
  line("step with free links", absl::StrFormat("%.1f ms", 1e3 * step.seconds_with_free_links));
  line("traffic that is not hidden", absl::StrFormat("%.1f%%", 100 * exposed / step.seconds));
  line("tokens/s for each rank", absl::StrFormat("%.0f", tokens));
  if (peak) line("MFU", absl::StrFormat("%.1f%%", 100 * mfu));
}

}  // namespace

void run(const PlanArguments& arguments, const Console& console) {
  const TrainArguments& train = arguments.train;
  const ModelSource source = open_model(train.model);
  const DeviceInfo device = arguments.measures ? choose_device(train.model.device).device.info()
                                               : planned_device(train.model.device);
  Workload workload{
      .device = device,
      .dtype = train.model.dtype_on(device.kind),
      .mesh = planned_mesh(train.model.mesh, arguments.ranks),
      .trainer = train.trainer,
      .make_rule = std::bind_front(make_rule, train),
      .batch = train.batch.value_or(source.recipe.batch),
      .seq = train.model.seq.value_or(source.recipe.seq),
      .prepare = [&](nn::LanguageModel& model) { choose_trained_weights(model, train.model.adaptation); },
      .has_reference = train.data.pairs()};
  if (const int64_t rows = std::max<int64_t>(workload.batch, arguments.ranks);
      rows * workload.seq > kMostTokens) {
    throw ValueError(absl::StrCat("a step of ", rows, " sequences of ", workload.seq,
                                  " tokens is too large to plan: the most is ", kMostTokens, " tokens"));
  }
  const size_t memory = arguments.gibibytes
                            ? static_cast<size_t>(std::min(*arguments.gibibytes, 0x1p30) * 0x1p30)
                            : device.memory_bytes;

  const DryRun dry_run(*source.config, workload);
  const int64_t micro_batch = dry_run.micro_batch(train.data.micro_batch, memory);
  const bool reshard = train.reshard || dry_run.must_reshard(micro_batch, memory);
  const Footprint need = dry_run.measure(micro_batch, reshard);
  const bool fits = need.peak <= memory;
  const size_t state = need.weights + need.gradients + need.optimizer;

  std::optional<EmulatedStep> emulated;
  if (arguments.measures) {
    if (train.data.pairs()) throw ValueError("--measure needs --objective cross-entropy");
    workload.trainer.micro_batch = micro_batch;
    workload.trainer.reshard = reshard;
    emulated = emulate_step(*source.config, workload, nn::model_weights(*source.config, {}, train.model.seed),
                            choose_device(train.model.device).device, arguments.links);
  }

  std::ostream& out = console.results;
  const double parameters = source.config->parameter_count();
  if (arguments.json) {
    out << absl::StrFormat(
        R"({"parameters": %.0f, "trained": %d, "micro_batch": %d, "reshard": %s, "fits": %s)", parameters,
        dry_run.trained_parameters(), micro_batch, reshard ? "true" : "false", fits ? "true" : "false");
  } else {
    out << absl::StrFormat("Model  %.1fM parameters in %s, of which %.1fM are trained\n", parameters / 1e6,
                           to_string(workload.dtype), static_cast<double>(dry_run.trained_parameters()) / 1e6)
        << absl::StrFormat("Mesh   %s, on %s with %s\n", to_string(workload.mesh), device.name,
                           readable(memory))
        << absl::StrFormat("Step   %d sequences of %d tokens: up to %d for a rank, %d at once%s\n",
                           workload.batch, workload.seq, dry_run.rows_of_a_rank(), micro_batch,
                           reshard ? "" : "; gathered weights are kept");
  }
  const std::array<Row, 5> held{{{"weights", "weights", need.weights},
                                 {"gradients", "gradients", need.gradients},
                                 {"optimizer", "optimizer's state", need.optimizer},
                                 {"working", "the rest, at the peak", need.peak - std::min(state, need.peak)},
                                 {"peak_memory", fits ? "peak" : "peak, WHICH DOES NOT FIT", need.peak}}};
  const std::array<Row, 4> sent{{{"all_gather", "all-gather", need.traffic.all_gather},
                                 {"reduce_scatter", "reduce-scatter", need.traffic.reduce_scatter},
                                 {"all_reduce", "all-reduce", need.traffic.all_reduce},
                                 {"all_to_all", "all-to-all", need.traffic.all_to_all}}};
  print("Memory of a rank", held, arguments.json, out);
  if (const double usable = usable_memory(device.kind, memory);
      !arguments.json && fits && static_cast<double>(need.peak) > usable) {
    out << "  That may not fit: keep the peak under " << readable(static_cast<size_t>(usable)) << '\n';
  }
  if (arguments.json || arguments.ranks > 1) print("Sent by a rank in a step", sent, arguments.json, out);
  if (emulated) {
    print_speed(*emulated, workload, peak_flops(device, train.peak_teraflops), arguments.json, out);
  }
  if (arguments.json) out << "}\n";
}

}  // namespace weft::train

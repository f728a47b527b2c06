#include "weft/train/cli/resume.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <array>
#include <ostream>
#include <tuple>

#include "weft/distributed/checkpoint/manifest.h"
#include "weft/distributed/collectives/together.h"
#include "weft/nn/adapt/adaptation_json.h"
#include "weft/train/run_folder.h"

namespace weft::train {
namespace {

using distributed::Checkpoint;
using distributed::CheckpointNotes;

constexpr const char* kRolesNote = "roles";

Flags flags_of(const Checkpoint& checkpoint) {
  // Refuses a checkpoint of another program.
  config_of(checkpoint);
  Flags flags;
  for (const auto& [key, values] : checkpoint.notes()) {
    if (key.starts_with("--")) flags[key] = read_list_note(checkpoint.notes(), key);
  }
  return flags;
}

int encoding_of(const Checkpoint& checkpoint) {
  const std::string note = read_note(checkpoint.notes(), kEncodingNote);
  int version = 1;
  if (!note.empty() && !absl::SimpleAtoi(note, &version))
    throw FileError(
        absl::StrCat(checkpoint.path().string(), " has the encoding '", note, "', which is no version"));
  return version;
}

std::vector<std::string> flags_that_are(OnResume kind) {
  std::vector<std::string> names;
  for (const auto& [name, rule] : train_flag_rules()) {
    if (rule.on_resume == kind) names.push_back(name);
  }
  return names;
}

/// Whether two spellings of a flag's values mean the same. An empty one means the default.
bool mean_the_same(const std::string& flag, std::array<std::string, 2> values) {
  const auto rule = train_flag_rules().find(flag);
  std::array<double, 2> numbers{};
  bool are_numbers = true;
  for (size_t i = 0; i < values.size(); ++i) {
    if (values[i].empty() && rule != train_flag_rules().end()) values[i] = rule->second.default_value;
    are_numbers = are_numbers && absl::SimpleAtod(values[i], &numbers[i]);
  }
  return are_numbers ? numbers[0] == numbers[1] : values[0] == values[1];
}

/// As in "--lr was 1e-3, and is now 1e-4", or "" if it is as it was.
std::string flag_change(const std::string& flag, const CheckpointNotes& before, const CheckpointNotes& now) {
  const auto shown = [&](const CheckpointNotes& notes) {
    const std::string values = absl::StrJoin(read_list_note(notes, flag), " ");
    return values.empty() ? "not given" : values;
  };
  return mean_the_same(flag, {read_note(before, flag), read_note(now, flag)})
             ? ""
             : absl::StrCat(flag, " was ", shown(before), ", and is now ", shown(now));
}

nn::Json config_in(const CheckpointNotes& notes) {
  return nn::Json::parse(notes.at(kConfigNote), kConfigNote);
}

/// Of the quantization or the adapters, or "". Other flags may spell the same ones.
std::string adaptation_change(const CheckpointNotes& before, const CheckpointNotes& now) {
  const auto adaptation = [](const CheckpointNotes& notes) {
    const nn::Adaptation all = nn::read_adaptation(config_in(notes));
    return std::tuple(all.experts, all.lora, all.targets);
  };
  if (adaptation(before) == adaptation(now)) return "";
  for (const std::string& flag : flags_that_are(OnResume::adaptation)) {
    if (std::string change = flag_change(flag, before, now); !change.empty()) return change;
  }
  return "--model has changed: it has other adapters or quantized experts";
}

}  // namespace

Start Start::find(const TrainArguments& given, const distributed::Communicator& world) {
  if (!given.resume) return {.arguments = given};
  distributed::on_first_rank(world, "waiting for the last run",
                             [&] { RunLog::wait_until_closed(given.out); });
  Start start;
  start.checkpoint = RunFolder::newest_checkpoint(given.out, world, &start.passed_over);

  Flags flags = given.stated;
  flags.erase("--resume");
  if (start.checkpoint) {
    Flags saved = flags_of(*start.checkpoint);
    const bool has_mesh = std::ranges::any_of(flags_that_are(OnResume::mesh),
                                              [&](const std::string& flag) { return flags.contains(flag); });
    if (has_mesh || start.checkpoint->mesh().ranks() != world.size()) {
      for (const std::string& flag : flags_that_are(OnResume::mesh)) saved.erase(flag);
    }
    flags = with_fallback(flags, saved, train_flag_rules());
  } else if (!flags.contains("--model") || !flags.contains("--data")) {
    throw ValueError(given.out.string() +
                     (distributed::is_checkpoint(given.out)
                          ? " is a checkpoint: --out is the run's folder, and --resume takes its newest"
                          : " has no checkpoint to resume, and a new run needs --model and --data"));
  }
  start.arguments = parse_train_flags(flags);
  start.arguments.resume = true;
  if (start.checkpoint) start.arguments.model.encoding = encoding_of(*start.checkpoint);
  return start;
}

void Start::check_same_run(const CheckpointNotes& now) const {
  if (!checkpoint) return;
  const CheckpointNotes& before = checkpoint->notes();
  const auto refuse = [&](const std::string& change) {
    throw ValueError(absl::StrCat("cannot resume ", checkpoint->path().string(), ": ", change));
  };
  for (const std::string& flag : flags_that_are(OnResume::fixed)) {
    if (const std::string change = flag_change(flag, before, now); !change.empty()) refuse(change);
  }
  if (const std::string change = adaptation_change(before, now); !change.empty()) refuse(change);
  if (const std::string field = config_change(config_in(before), config_in(now)); !field.empty()) {
    refuse(absl::StrCat("--model has changed: its config has another ", field));
  }
  if (read_note(before, kDataNote) != read_note(now, kDataNote))
    refuse("--data has changed: its files, or their tokenizer, give other tokens than before");
  if (read_note(before, kReferenceNote) != read_note(now, kReferenceNote))
    refuse(
        "the weights that the run began with, which are DPO's reference, have changed in --model or "
        "--adapters");
  if (arguments.steps < steps_done()) {
    refuse(absl::StrCat(arguments.epochs ? "--epochs ends at step " : "--steps is ", arguments.steps,
                        ", but counts from the start of the run, which has done ", steps_done()));
  }
}

void Start::announce(const CheckpointNotes& now, std::ostream& out) const {
  if (!arguments.resume) return;
  if (!checkpoint) {
    out << arguments.out.string() << " has no checkpoint, so the run starts at step 1\n";
    return;
  }
  for (const std::string& problem : passed_over)
    out << "warning: passing over a checkpoint: " << problem << '\n';
  out << "Resuming after step " << steps_done() << ", from " << checkpoint->path().string() << '\n';
  for (const auto& [key, values] : now) {
    if (!key.starts_with("--")) continue;
    if (const std::string change = flag_change(key, checkpoint->notes(), now); !change.empty())
      out << "  " << change << '\n';
  }
}

std::optional<BestStep> Start::best_so_far(const CheckpointNotes& now) const {
  // Losses on other held-out data cannot be compared.
  if (!checkpoint || !arguments.keep_best ||
      read_note(checkpoint->notes(), kHeldOutNote) != read_note(now, kHeldOutNote)) {
    return std::nullopt;
  }
  return BestStep::read(checkpoint->notes());
}

void Start::note_roles(CheckpointNotes& notes) const {
  if (!checkpoint || checkpoint->notes().contains(kRolesNote)) notes[kRolesNote] = "declared";
}

void Start::restore_roles(nn::Module& model) const {
  if (!checkpoint || checkpoint->notes().contains(kRolesNote)) return;
  model.for_each_parameter([](const std::string& /*name*/, nn::Parameter& parameter) {
    if (parameter.role() == nn::Role::bias && parameter.value().rank() > 1)
      parameter = parameter.with_role(nn::Role::matrix);
  });
}

CheckpointNotes notes_of_flags(const Flags& flags) {
  CheckpointNotes notes;
  for (const auto& [flag, values] : flags) {
    if (train_flag_rules().at(flag).on_resume != OnResume::forgotten) write_list_note(notes, flag, values);
  }
  return notes;
}

}  // namespace weft::train

#include "weft/train/cli/resume.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <array>
#include <ostream>
#include <tuple>

#include "weft/distributed/together.h"
#include "weft/nn/models/adaptation_json.h"
#include "weft/train/run_folder.h"

namespace weft::train {
namespace {

using distributed::Checkpoint;
using distributed::CheckpointNotes;

constexpr const char* kConfig = "config";
constexpr const char* kData = "data";
/// Between a flag's values. No word of a command line can hold it.
constexpr absl::string_view kSeparator("\0", 1);

constexpr std::array kOfOneStart{"--out", "--resume", "--overwrite"};
constexpr std::array kOfTheMesh{"--tp", "--ep", "--replicas"};
/// The checkpoint's state, or its place in the data, would mean something else with another of these.
constexpr std::array kFixed{"--batch", "--seq", "--seed", "--dtype", "--optimizer"};
/// Fields of a config that saving a model rewrites, and that change no result.
constexpr std::array kIncidental{"architectures", "dtype", "torch_dtype", "transformers_version"};

std::string note(const CheckpointNotes& notes, const std::string& key) {
  return notes.contains(key) ? notes.at(key) : "";
}

Flags flags_of(const Checkpoint& checkpoint) {
  if (!checkpoint.notes().contains(kConfig)) {
    throw FileError(checkpoint.path().string() + " was not written by weft train: it has no flags");
  }
  Flags flags;
  for (const auto& [key, values] : checkpoint.notes()) {
    if (key.starts_with("--")) flags[key] = absl::StrSplit(values, kSeparator);
  }
  return flags;
}

TrainArguments parse(const Flags& flags) {
  std::vector<std::string> words{"train"};
  for (const auto& [flag, values] : flags) {
    for (const std::string& value : values) words.push_back(flag + "=" + value);
  }
  return std::get<TrainArguments>(parse_arguments(words));
}

/// Of the first field in which they differ, or "".
std::string config_change(const nn::Json& before, const nn::Json& now) {
  for (const nn::Json* config : {&before, &now}) {
    for (const std::string& key : config->keys()) {
      if (before[key] != now[key] && std::ranges::count(kIncidental, key) == 0) return key;
    }
  }
  return "";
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
    const bool has_mesh =
        std::ranges::any_of(kOfTheMesh, [&](const char* flag) { return flags.contains(flag); });
    if (has_mesh || start.checkpoint->mesh().ranks() != world.size()) {
      for (const char* flag : kOfTheMesh) saved.erase(flag);
    }
    flags.merge(saved);
  } else if (!flags.contains("--model") || !flags.contains("--data")) {
    throw ValueError(given.out.string() +
                     " has no checkpoint to resume, and a new run needs --model and --data");
  }
  start.arguments = parse(flags);
  start.arguments.resume = true;
  return start;
}

void Start::check_same_run(const CheckpointNotes& now) const {
  if (!checkpoint) return;
  const CheckpointNotes& before = checkpoint->notes();
  const auto refuse = [&](const std::string& change) {
    throw ValueError(absl::StrCat("cannot resume ", checkpoint->path().string(), ": ", change));
  };
  for (const char* flag : kFixed) {
    if (note(before, flag) != note(now, flag)) {
      refuse(absl::StrCat(flag, " was ", note(before, flag), ", and is now ", note(now, flag)));
    }
  }
  const auto config = [&](const CheckpointNotes& notes) {
    return nn::with_adaptation(nn::Json::parse(notes.at(kConfig), kConfig), {});
  };
  const auto adaptation = [&](const CheckpointNotes& notes) {
    const nn::Adaptation all = nn::read_adaptation(nn::Json::parse(notes.at(kConfig), kConfig));
    return std::tuple(all.experts, all.lora, all.targets);
  };
  if (adaptation(before) != adaptation(now)) refuse("--experts or a --lora flag has changed");
  if (const std::string field = config_change(config(before), config(now)); !field.empty()) {
    refuse(absl::StrCat("--model has changed: its config has another ", field));
  }
  if (note(before, kData) != note(now, kData))
    refuse("--data has changed: the files hold other data than before");
  if (arguments.steps < steps_done()) {
    refuse(absl::StrCat("--steps is ", arguments.steps, ", and counts from the start of the run"));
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
  const auto shown = [](const std::string& values) {
    return values.empty() ? "not given" : absl::StrReplaceAll(values, {{kSeparator, " "}});
  };
  for (const auto& [flag, values] : now) {
    if (const std::string before = note(checkpoint->notes(), flag);
        flag.starts_with("--") && before != values) {
      out << "  " << flag << " was " << shown(before) << ", and is now " << shown(values) << '\n';
    }
  }
}

CheckpointNotes notes_of_run(const Flags& flags, const nn::Json& config,
                             const std::string& data_fingerprint) {
  CheckpointNotes notes{{kConfig, config.dump()}, {kData, data_fingerprint}};
  for (const auto& [flag, values] : flags) notes[flag] = absl::StrJoin(values, kSeparator);
  for (const char* flag : kOfOneStart) notes.erase(flag);
  return notes;
}

nn::Json config_of(const Checkpoint& checkpoint) {
  return nn::Json::parse(note(checkpoint.notes(), kConfig), checkpoint.path().string());
}

TrainArguments arguments_of(const Checkpoint& checkpoint) {
  Flags flags = flags_of(checkpoint);
  for (const char* flag : kOfTheMesh) flags.erase(flag);
  flags.erase("--device");
  flags["--out"] = {checkpoint.path() / "../.."};
  return parse(flags);
}

}  // namespace weft::train

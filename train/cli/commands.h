#pragma once

#include <iosfwd>
#include <span>
#include <string>

#include "weft/distributed/job.h"
#include "weft/train/cli/arguments.h"

namespace weft::train {

struct Console {
  std::ostream& results;
  /// Progress, warnings and errors.
  std::ostream& notes;
  /// Whether a line of `notes` can be redrawn.
  bool is_terminal = false;
  /// The ranks that run the command. On all but the first, the two streams lead nowhere.
  distributed::Communicator world;
  /// Of those ranks. It may be null for a process alone.
  const distributed::Job* job = nullptr;
};

/// The whole `weft` program. Gives its exit status: 2 for a user's mistake, and 1 for any other failure.
int run_program(std::span<const std::string> words, const Console& console);

/// Whether the words ask for help, the version or the devices. That is answered even if ranks cannot join.
bool only_informs(std::span<const std::string> words);

void run(const TrainArguments& arguments, const Console& console);
void run(const EvalArguments& arguments, const Console& console);
void run(const GenerateArguments& arguments, const Console& console);
void run(const TokenizeArguments& arguments, const Console& console);
void run(const InspectArguments& arguments, const Console& console);
void run(const QuantizeArguments& arguments, const Console& console);
void run(const ExportArguments& arguments, const Console& console);
void run(const PlanArguments& arguments, const Console& console);
void run(const DevicesArguments& arguments, const Console& console);
void run(const TuneArguments& arguments, const Console& console);
void run(const CacheArguments& arguments, const Console& console);

}  // namespace weft::train

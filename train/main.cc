#include <fcntl.h>
#include <unistd.h>

#include <iostream>
#include <optional>
#include <streambuf>
#include <string>
#include <vector>

#include "weft/distributed/job.h"
#include "weft/train/cli/commands.h"

namespace {

class Discard : public std::streambuf {
  int overflow(int /*character*/) override { return 0; }
};

/// In one write, so that the lines of several ranks do not mix.
void report(const std::string& message) { std::cerr << "weft: " + message + "\n"; }

/// The first file that is opened would take the number of a closed standard stream, and get what is printed.
/// Writing to such a stream still fails.
void occupy_closed_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDONLY);
  }
}

}  // namespace

int main(int argc, char** argv) {
  occupy_closed_streams();
  const std::vector<std::string> words(argv + 1, argv + argc);
  std::optional<weft::distributed::Job> job;
  try {
    job.emplace(report);
  } catch (const weft::Error& error) {
    if (weft::train::only_informs(words)) return weft::train::run_program(words, {std::cout, std::cerr});
    report(error.what());
    return dynamic_cast<const weft::UserError*>(&error) != nullptr ? 2 : 1;
  }
  Discard discard;
  std::ostream nowhere(&discard);
  const bool speaks = job->world().rank() == 0;
  return weft::train::run_program(words, {.results = speaks ? std::cout : nowhere,
                                          .notes = speaks ? std::cerr : nowhere,
                                          .is_terminal = isatty(STDERR_FILENO) == 1,
                                          .world = job->world(),
                                          .job = &*job});
}

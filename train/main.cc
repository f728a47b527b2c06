#include <unistd.h>

#include <iostream>
#include <string>
#include <vector>

#include "weft/train/cli/commands.h"

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  return weft::train::run_program(words, {std::cout, std::cerr, isatty(STDERR_FILENO) == 1});
}

#pragma once

#include <random>
#include <string>

namespace weft::test {

/// `input`, which is not empty, with one random change. Half of the changes replace a value and leave JSON
/// valid, so that they reach what lies behind the parser.
std::string damaged(std::string input, std::mt19937& random);

}  // namespace weft::test

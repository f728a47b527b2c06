#include "weft/optim/schedule.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

#include "weft/dsl/error.h"

namespace weft::optim {
namespace {

void check_steps(const char* schedule, int64_t steps, int64_t least) {
  if (steps < least)
    throw ValueError(absl::StrCat(schedule, ": steps is ", steps, ", needs at least ", least));
}

double fraction(int64_t part, int64_t whole) {
  return static_cast<double>(part) / static_cast<double>(whole);
}

}  // namespace

Schedule constant(double rate) {
  return [rate](int64_t /*step*/) { return rate; };
}

Schedule linear(double from, double to, int64_t steps) {
  check_steps("linear", steps, 1);
  return [=](int64_t step) { return std::lerp(from, to, fraction(std::min(step, steps), steps)); };
}

Schedule cosine(double from, double to, int64_t steps) {
  check_steps("cosine", steps, 1);
  return [=](int64_t step) {
    return std::lerp(to, from, (1 + std::cos(std::numbers::pi * fraction(step % (steps + 1), steps))) / 2);
  };
}

Schedule with_warmup(int64_t steps, Schedule schedule) {
  check_steps("with_warmup", steps, 0);
  if (steps == 0) return schedule;
  return [steps, schedule = std::move(schedule)](int64_t step) {
    return step < steps ? schedule(0) * fraction(step + 1, steps) : schedule(step + 1 - steps);
  };
}

}  // namespace weft::optim

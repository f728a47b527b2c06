#include "weft/optim/schedule.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

#include "weft/dsl/error.h"

namespace weft::optim {
namespace {

void check_count(const char* what, int64_t count, int64_t least) {
  if (count < least) throw ValueError(absl::StrCat(what, " is ", count, ", needs at least ", least));
}

void check_gamma(const char* schedule, double gamma) {
  if (gamma > 0 && std::isfinite(gamma)) return;
  throw ValueError(absl::StrCat(schedule, ": gamma is ", gamma, ", needs to be finite and above 0"));
}

template <class Combine>
Schedule combined(const char* name, std::vector<Schedule> schedules, double start, Combine combine) {
  if (schedules.empty()) throw ValueError(absl::StrCat(name, ": there are no schedules, needs at least one"));
  return [=, schedules = std::move(schedules)](int64_t step) {
    double rate = start;
    for (const Schedule& schedule : schedules) rate = combine(rate, schedule(step));
    return rate;
  };
}

double fraction(int64_t part, int64_t whole) {
  return static_cast<double>(part) / static_cast<double>(whole);
}

}  // namespace

Schedule constant(double rate) {
  return [rate](int64_t /*step*/) { return rate; };
}

Schedule linear(double from, double to, int64_t steps) {
  check_count("linear: steps", steps, 1);
  return [=](int64_t step) { return std::lerp(from, to, fraction(std::min(step, steps), steps)); };
}

Schedule cosine(double from, double to, int64_t steps) {
  check_count("cosine: steps", steps, 1);
  return [=](int64_t step) {
    return std::lerp(to, from, (1 + std::cos(std::numbers::pi * fraction(step % (steps + 1), steps))) / 2);
  };
}

Schedule exponential(double from, double gamma) {
  check_gamma("exponential", gamma);
  return stepped(from, gamma, 1);
}

Schedule stepped(double from, double gamma, int64_t steps) {
  check_gamma("stepped", gamma);
  check_count("stepped: steps", steps, 1);
  return [=](int64_t step) {
    const int64_t falls = step / steps;
    return from * std::pow(gamma, falls);
  };
}

Schedule noam(double factor, int64_t width, int64_t warmup) {
  check_count("noam: width", width, 1);
  check_count("noam: warmup", warmup, 1);
  return [=](int64_t step) {
    const auto s = static_cast<double>(step + 1);
    return factor / std::sqrt(width) * std::min(1 / std::sqrt(s), s * std::pow(warmup, -1.5));
  };
}

Schedule product(std::vector<Schedule> schedules) {
  return combined("product", std::move(schedules), 1, std::multiplies());
}

Schedule sum(std::vector<Schedule> schedules) {
  return combined("sum", std::move(schedules), 0, std::plus());
}

Schedule mean(std::vector<Schedule> schedules) {
  const auto count = static_cast<double>(schedules.size());
  return combined("mean", std::move(schedules), 0,
                  [count](double so_far, double rate) { return so_far + rate / count; });
}

Schedule with_plateau(int64_t steps, Schedule schedule) {
  check_count("with_plateau: steps", steps, 0);
  return [steps, schedule = std::move(schedule)](int64_t step) {
    return schedule(std::max<int64_t>(step - steps, 0));
  };
}

Schedule with_warmup(int64_t steps, Schedule schedule) {
  check_count("with_warmup: steps", steps, 0);
  if (steps == 0) return schedule;
  return [steps, schedule = std::move(schedule)](int64_t step) {
    return step < steps ? schedule(0) * fraction(step + 1, steps) : schedule(step + 1 - steps);
  };
}

}  // namespace weft::optim

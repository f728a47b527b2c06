// The kernel language, except algorithm.h and functions.h. docs/language.md is its manual.
#pragma once

#include "weft/dsl/control.h"   // IWYU pragma: export
#include "weft/dsl/debug.h"     // IWYU pragma: export
#include "weft/dsl/gradient.h"  // IWYU pragma: export
#include "weft/dsl/list.h"      // IWYU pragma: export
#include "weft/dsl/math.h"      // IWYU pragma: export
#include "weft/dsl/random.h"    // IWYU pragma: export
#include "weft/dsl/reduce.h"    // IWYU pragma: export
#include "weft/dsl/tile.h"      // IWYU pragma: export
#include "weft/dsl/view.h"      // IWYU pragma: export

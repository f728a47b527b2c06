#pragma once

#include "weft/dsl/error.h"  // IWYU pragma: export

namespace weft::distributed {

/// The transport failed, or a collective waited too long. The message names the collective.
class CollectiveError : public Error {
 public:
  using Error::Error;
};

/// The ranks disagree on what to do, or one broke a rule of the protocol.
class ProtocolError : public Error {
 public:
  using Error::Error;
};

/// An objective's callback failed. Its own exception is nested in this one.
class ObjectiveError : public Error {
 public:
  using Error::Error;
};

/// The ranks could not complete a loss. The CollectiveError or ProtocolError is nested in this one.
class LossError : public Error {
 public:
  using Error::Error;
};

}  // namespace weft::distributed

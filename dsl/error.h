#pragma once

#include <stdexcept>

namespace weft {

/// The base of everything Weft throws.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A mistake that the caller can correct: the message names the cause.
class UserError : public Error {
 public:
  using Error::Error;
};

/// An argument has the wrong rank or size.
class ShapeError : public UserError {
 public:
  using UserError::UserError;
};

/// An argument has the wrong element type.
class DTypeError : public UserError {
 public:
  using UserError::UserError;
};

/// A device is missing, or arguments live on different ones.
class DeviceError : public UserError {
 public:
  using UserError::UserError;
};

/// An option or a value is outside its range.
class ValueError : public UserError {
 public:
  using UserError::UserError;
};

/// A file is missing, unreadable, unwritable or malformed.
class FileError : public UserError {
 public:
  using UserError::UserError;
};

/// A device has no room for an allocation.
class OutOfMemoryError : public UserError {
 public:
  using UserError::UserError;
};

/// A kernel breaks a rule of the language. The message starts with the author's file and line.
class TraceError : public UserError {
 public:
  using UserError::UserError;
};

/// A kernel's tiles or schedule need more than the device has.
class ResourceError : public UserError {
 public:
  using UserError::UserError;
};

/// A `check` in a kernel failed. The message starts with the author's file and line.
class CheckError : public UserError {
 public:
  using UserError::UserError;
};

/// A driver or a library under Weft reported a failure.
class BackendError : public Error {
 public:
  using Error::Error;
};

/// A bug in Weft.
class InternalError : public Error {
 public:
  using Error::Error;
};

}  // namespace weft

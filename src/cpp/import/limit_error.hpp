#pragma once

#include <stdexcept>

namespace aco {

// A file is past a limit on input. The message continues a sentence that starts with its name.
struct LimitError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

}  // namespace aco

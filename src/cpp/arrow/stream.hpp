#pragma once

#include <memory>

#include "arrow/c_interface.hpp"
#include "arrow/columns.hpp"

namespace aco {

// Fills `out` with a stream of one batch. No column is copied: the consumer shares `table` until
// it has released every array. Text columns arrive dictionary-encoded.
void export_stream(std::shared_ptr<const ColumnTable> table, ArrowArrayStream* out);

}  // namespace aco

#pragma once

#include "import/traces/rows.hpp"

namespace aco::traces {

// An event of either form of an XLA profile, with the columns that readers/xla/events.py declares.
struct XlaEvent {
  static constexpr const char* kTable = "xla_events";
  // The event's own figures, or stats, that aco uses. The one called "name" is the column "scope".
  static constexpr const char* kIntegerStats[] = {"correlation_id", "group_id", "step_num",
                                                  "program_id", "cuda_graph_id"};
  static constexpr const char* kTextStats[] = {
      "name",    "long_name",      "hlo_op",         "hlo_module",    "tf_op",
      "level 0", "kernel_details", "memcpy_details", "memset_details"};
  static constexpr size_t kScope = 0, kLongName = 1;

  Text plane = {}, line = {}, name = {};
  int64_t tid = kNull, start_ns = kNull, end_ns = kNull;
  std::array<int64_t, std::size(kIntegerStats)> integers = {kNull, kNull, kNull, kNull, kNull};
  std::array<Text, std::size(kTextStats)> texts = {};

  template <typename Cell>
  void cells(Cell& cell) const {
    cell("plane", plane)("line", line)("name", name);
    cell("tid", tid)("start_ns", start_ns)("end_ns", end_ns);
    for (size_t at = 0; at < integers.size(); ++at) cell(kIntegerStats[at], integers[at]);
    for (size_t at = 0; at < texts.size(); ++at) {
      cell(at == kScope ? "scope" : kTextStats[at], texts[at]);
    }
  }
};

}  // namespace aco::traces

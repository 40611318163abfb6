// The part of aco._traces that `aco export` uses. Arrays come and go through the buffer protocol.

#pragma once

#include <pybind11/pybind11.h>

#include <algorithm>
#include <deque>

#include "export/lanes.hpp"
#include "export/rows.hpp"

namespace aco::python {

// Keeps Python's buffers in place for as long as it lives, and checks their sizes.
class Buffers {
 public:
  ~Buffers() {
    for (Py_buffer& view : views_) PyBuffer_Release(&view);
  }

  std::string_view bytes(pybind11::handle object, int flags = PyBUF_SIMPLE) {
    Py_buffer& view = views_.emplace_back();
    if (PyObject_GetBuffer(object.ptr(), &view, flags) != 0) throw pybind11::error_already_set();
    return {static_cast<const char*>(view.buf), static_cast<size_t>(view.len)};
  }

  // The buffer must hold exactly `count` values. It must be writable unless `Value` is const.
  template <typename Value>
  Value* array(pybind11::handle object, size_t count) {
    const auto found = bytes(object, std::is_const_v<Value> ? PyBUF_SIMPLE : PyBUF_WRITABLE);
    if (found.size() != count * sizeof(Value))
      throw std::invalid_argument("a column's size is wrong");
    return reinterpret_cast<Value*>(const_cast<char*>(found.data()));
  }

 private:
  std::deque<Py_buffer> views_;
};

inline exporting::RowTemplate template_of(pybind11::handle listed, size_t rows, Buffers& buffers) {
  using exporting::Operation;
  std::vector<exporting::Instruction> instructions;
  for (const pybind11::handle item : listed) {
    const auto fields = item.cast<pybind11::tuple>();
    exporting::Instruction& own = instructions.emplace_back();
    own.prefix = fields[0].cast<std::string>();
    own.operation = static_cast<Operation>(fields[1].cast<int>());
    if (own.operation >= Operation::kVarint && own.operation <= Operation::kJsonString) {
      own.values = buffers.array<const int64_t>(fields[2], rows);
    }
    if (own.operation == Operation::kCopy || own.operation == Operation::kJsonString) {
      own.ends = buffers.array<const int64_t>(fields[3], rows);
      own.text = buffers.bytes(fields[4]);
    } else if (own.operation == Operation::kWhen) {
      own.flags = buffers.array<const uint8_t>(fields[2], rows);
      own.skipped = fields[3].cast<size_t>();
    }
  }
  return exporting::RowTemplate(std::move(instructions));
}

inline void encode_rows(pybind11::handle tables, pybind11::handle order, pybind11::handle write,
                        pybind11::handle row_ends) {
  // Small enough to stay in the processor's cache until it is written.
  constexpr size_t kChunkBytes = 1 << 18;
  Buffers buffers;
  std::vector<exporting::RowTemplate> templates;
  std::vector<size_t> firsts{0};
  for (const pybind11::handle item : tables) {
    const auto table = item.cast<pybind11::tuple>();
    const auto rows = table[0].cast<size_t>();
    templates.push_back(template_of(table[1], rows, buffers));
    firsts.push_back(firsts.back() + rows);
  }
  const size_t count = firsts.back();
  const auto* rows = buffers.array<const uint64_t>(order, count);
  auto* ends = row_ends.is_none() ? nullptr : buffers.array<uint64_t>(row_ends, count);
  exporting::RowWriter writer;
  for (size_t index = 0, table = 0, written = 0; index < count; ++index) {
    const size_t row = rows[index];
    if (row >= count) throw std::invalid_argument("there is no such row");
    if (row < firsts[table] || row >= firsts[table + 1]) {
      table = static_cast<size_t>(std::upper_bound(firsts.begin(), firsts.end(), row) -
                                  firsts.begin()) -
              1;
    }
    writer.write(templates[table], row - firsts[table]);
    const std::string_view chunk = writer.finished();
    if (ends) ends[index] = written + chunk.size();
    if (chunk.size() >= kChunkBytes || index + 1 == count) {
      write(pybind11::bytes(chunk.data(), chunk.size()));
      written += chunk.size();
      writer.discard_finished();
    }
  }
}

template <typename Lanes>
void place_slices(Lanes& self, pybind11::handle order, pybind11::handle tracks,
                  pybind11::handle starts, pybind11::handle ends, pybind11::handle alone,
                  pybind11::handle lanes) {
  Buffers buffers;
  const size_t count = pybind11::len(order);
  const auto column = [&](pybind11::handle own) {
    return buffers.array<const int64_t>(own, count);
  };
  const int64_t *rows = column(order), *track = column(tracks);
  const int64_t *start_ns = column(starts), *end_ns = column(ends);
  const auto* is_alone = buffers.array<const uint8_t>(alone, count);
  auto* lane = buffers.array<int64_t>(lanes, count);
  for (size_t index = 0; index < count; ++index) {
    const auto row = static_cast<size_t>(rows[index]);
    if (row >= count) throw std::invalid_argument("there is no such row");
    if constexpr (std::is_same_v<Lanes, exporting::Nested>) {
      lane[row] = self.place(track[row], start_ns[row], end_ns[row], is_alone[row]);
    } else {
      lane[row] = self.place(track[row], start_ns[row], end_ns[row]);
    }
  }
}

inline void init_export(pybind11::module_& module) {
  using exporting::Nested, exporting::SideBySide;
  module.def("encode_rows", &encode_rows);
  pybind11::class_<Nested>(module, "Nested")
      .def(pybind11::init())
      .def("place", &place_slices<Nested>);
  pybind11::class_<SideBySide>(module, "SideBySide")
      .def(pybind11::init())
      .def("place", &place_slices<SideBySide>);
}

}  // namespace aco::python

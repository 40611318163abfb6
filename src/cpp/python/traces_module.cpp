// aco._traces: apart from aco._native, so that a recorded program never loads the parsers.

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "import/perfetto/reader.hpp"
#include "import/sqlite/query.hpp"
#include "import/traces/read_at.hpp"
#include "import/traces/reader.hpp"
#include "import/xplane/reader.hpp"
#include "python/export_bindings.hpp"
#include "python/tables.hpp"

namespace py = pybind11;
using aco::traces::Reader;

namespace {

template <typename Read>
py::dict read_without_gil(Read read) {
  std::vector<aco::ColumnTable> tables;
  {
    const py::gil_scoped_release released;
    tables = read();
  }
  return aco::python::to_python(std::move(tables));
}

// So that a file that cannot be read raises what it would in Python.
void raise_os_error(std::exception_ptr thrown) {
  try {
    if (thrown) std::rethrow_exception(thrown);
  } catch (const std::system_error& error) {
    errno = error.code().value();
    PyErr_SetFromErrno(PyExc_OSError);
  }
}

void init_perfetto(py::module_& module) {
  using Self = aco::perfetto::Reader;
  module.def("starts_a_perfetto_trace", aco::perfetto::starts_a_trace);
  py::class_<Self>(module, "PerfettoReader")
      .def(py::init())
      .def("feed",
           [](Self& self, std::string_view bytes, bool is_unpacked) {
             return read_without_gil(
                 [&] { return is_unpacked ? self.feed_unpacked(bytes) : self.feed(bytes); });
           })
      .def("compressed",
           [](const Self& self) {
             return py::make_tuple(self.compression(), py::bytes(self.compressed()));
           })
      .def("end_unpacked", &Self::end_unpacked)
      .def("finish", [](Self& self) { return aco::python::to_python(self.finish()); })
      .def("state", [](const Self& self) {
        return py::make_tuple(self.packet_count, self.packet_bytes, self.output.unreadable,
                              self.packets().added(), self.packets().unfinished(),
                              self.framing().problem(), self.framing().is_broken(),
                              self.output.notes, self.output.left_out);
      });
}

void init_xplane(py::module_& module) {
  using Self = aco::xplane::Reader;
  py::class_<Self>(module, "XplaneReader")
      .def(py::init([](int file, uint64_t size_bytes) {
        const auto source = [file](uint64_t offset, char* out, size_t size) {
          return aco::traces::read_at(file, offset, out, size);
        };
        return std::make_unique<Self>(source, size_bytes);
      }))
      .def("next_field",
           [](Self& self) -> py::object {
             const auto field = self.next_field();
             if (!field) return py::none();
             return py::make_tuple(field->first, py::bytes(field->second));
           })
      .def("next_events",
           [](Self& self) { return read_without_gil([&] { return self.next_events(); }); })
      .def("state", [](const Self& self) {
        return py::make_tuple(self.position(), self.field_count, self.event_count, self.is_damaged,
                              self.output.unreadable, self.output.left_out);
      });
}

void init_sqlite(py::module_& module) {
  using Self = aco::sqlite::Query;
  py::class_<Self>(module, "SqliteQuery")
      .def(py::init([](const std::string& library, const std::string& uri, const std::string& sql,
                       const py::dict& types, int value_bytes, int64_t instructions) {
        std::vector<aco::Column> columns;
        for (const auto& [name, type] : types) {
          const auto word = type.cast<std::string>();
          columns.push_back({name.cast<std::string>(), word == "int64"    ? aco::ColumnType::Integer
                                                       : word == "double" ? aco::ColumnType::Real
                                                                          : aco::ColumnType::Text});
        }
        return std::make_unique<Self>(library, uri, sql, std::move(columns),
                                      Self::Limits{value_bytes, instructions});
      }))
      .def("next",
           [](Self& self, size_t most_rows) {
             return read_without_gil([&] {
               std::vector<aco::ColumnTable> tables;
               tables.push_back(self.next(most_rows));
               return tables;
             });
           })
      .def("state", [](const Self& self) {
        return py::make_tuple(self.is_complete(), self.instructions_left());
      });
}

}  // namespace

PYBIND11_MODULE(_traces, module) {
  aco::python::init_tables(module);
  aco::python::init_export(module);
  py::register_local_exception<aco::LimitError>(module, "LimitError");
  py::register_local_exception_translator(raise_os_error);
  init_perfetto(module);
  init_xplane(module);
  init_sqlite(module);
  py::class_<Reader>(module, "Reader")
      .def(py::init<std::string_view>())
      .def("feed",
           [](Reader& self, std::string_view bytes) {
             return read_without_gil([&] { return self.feed(bytes); });
           })
      .def("feed_file",
           [](Reader& self, int file, uint64_t start, uint64_t end) {
             bool is_blank = false;
             const py::dict tables =
                 read_without_gil([&] { return self.feed_file(file, start, end, is_blank); });
             return py::make_tuple(tables, is_blank);
           })
      .def("finish", [](Reader& self) { return read_without_gil([&] { return self.finish(); }); })
      .def_property_readonly("wants_another_pass", &Reader::wants_another_pass)
      .def_property_readonly("notes", [](const Reader& self) { return self.output().notes; })
      .def_property_readonly("left_out", [](const Reader& self) { return self.output().left_out; })
      .def_property_readonly("unreadable",
                             [](const Reader& self) {
                               return self.findings().unreadable_records + self.output().unreadable;
                             })
      .def_property_readonly("repaired",
                             [](const Reader& self) { return self.findings().repaired_records; })
      .def_property_readonly("cut_off", [](const Reader& self) { return self.findings().cut_off; })
      .def_property_readonly("holds_environment",
                             [](const Reader& self) { return self.findings().holds_environment; })
      .def_property_readonly("stray_text_at", [](const Reader& self) {
        const int64_t position = self.findings().stray_text_at;
        return position == aco::kNull ? std::nullopt : std::optional(position);
      });
}

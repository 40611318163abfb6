#include "python/segment.hpp"

#include "core/spool/reader.hpp"
#include "python/tables.hpp"

namespace py = pybind11;

namespace aco::python {
namespace {

py::object read_rows(const Segment& segment, const std::string& table, const RowChoice* choice) {
  std::vector<ColumnTable> rows(1);
  {
    const py::gil_scoped_release released;
    rows[0] = segment.read(table, choice);
  }
  return to_python(std::move(rows))[py::str(table)];
}

}  // namespace

void bind_segment(py::module_& module) {
  py::class_<Segment>(module, "Segment")
      .def(py::init([](const py::bytes& data, uint64_t after_batch) {
             const std::string_view bytes = data;
             const py::gil_scoped_release released;
             return Segment(bytes, after_batch);
           }),
           py::keep_alive<1, 2>())
      .def_property_readonly("last_batch", &Segment::last_batch)
      .def("row_counts",
           [](const Segment& self) {
             py::dict counts;
             for (const auto& [table, rows] : self.row_counts()) counts[py::str(table)] = rows;
             return counts;
           })
      .def("read", [](const Segment& self,
                      const std::string& table) { return read_rows(self, table, nullptr); })
      .def("read_chosen",
           [](const Segment& self, const std::string& table, py::object id, py::object during_ns) {
             RowChoice choice;
             if (!id.is_none()) choice.id = id.cast<std::pair<std::string, int64_t>>();
             if (!during_ns.is_none()) {
               choice.during_ns = during_ns.cast<std::pair<int64_t, int64_t>>();
             }
             return read_rows(self, table, &choice);
           })
      .def("count_during", &Segment::count_during, py::call_guard<py::gil_scoped_release>());
}

}  // namespace aco::python

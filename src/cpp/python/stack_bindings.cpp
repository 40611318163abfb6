#include "python/stack_bindings.hpp"

#include <deque>

#include "collectors/stacks/sample_writer.hpp"
#include "core/recorder/notes.hpp"
#include "python/slots.hpp"

namespace py = pybind11;

namespace aco::python {
namespace {

// Writes to the recorder that was active when it was made. That recorder does not finish until
// close(), since the last samples of a window arrive after its end.
class StackWriter {
 public:
  StackWriter() {
    if (globals.active && (hold_ = globals.active->recorder->hold())) {
      recorder_ = globals.active->recorder;
    }
  }

  // `samples` are those of collect/stacks_outside.py.
  void write(int32_t pid, const py::iterable& samples) {
    if (!recorder_) return;
    stacks::SampleWriter writer(recorder_->arena(), recorder_->names());
    for (const py::handle sample : samples) {
      std::deque<StackFunctionRecord> functions;
      std::vector<stacks::Location> locations;
      for (const py::handle frame : sample.attr("frames")) {
        const auto [name, file, line] = frame.cast<std::tuple<std::string, std::string, int32_t>>();
        locations.push_back({&functions.emplace_back(stacks::describe_function(name, file)), line});
      }
      StackSampleRecord row;
      row.start_ns = sample.attr("start_ns").cast<int64_t>();
      row.end_ns = sample.attr("end_ns").cast<int64_t>();
      row.stack_id = writer.add_stack(locations, row.end_ns);
      row.pid = pid;
      if (const py::object tid = sample.attr("tid"); !tid.is_none()) row.tid = tid.cast<int32_t>();
      row.state = writer.name(sample.attr("state").cast<std::string>());
      row.role = writer.name("other");
      if (row.stack_id != kNull) writer.write(row);
    }
    writer.report_losses();
  }

  void note(std::string_view state, std::string_view reason) {
    if (!recorder_) return;
    RingWriter rings(recorder_->arena());
    note_state(recorder_->names(), rings, "stacks", state, reason);
  }

  void close() {
    hold_.reset();
    recorder_.reset();
  }

 private:
  std::shared_ptr<Recorder> recorder_;
  Recorder::Hold hold_;
};

}  // namespace

void bind_stacks(py::module_& module) {
  py::class_<StackWriter>(module, "StackWriter")
      .def(py::init())
      .def("write", &StackWriter::write)
      .def("note", &StackWriter::note)
      .def("close", &StackWriter::close);
}

}  // namespace aco::python

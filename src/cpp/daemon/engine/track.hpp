#pragma once

#include <functional>

#include "daemon/engine/flight.hpp"
#include "daemon/engine/rolling_detail.hpp"

namespace aco::engine {

// Counted since the engine started.
struct Counters {
  uint64_t records = 0, written_bytes = 0;
  std::map<std::string, uint64_t> dropped, refused;  // By cause.
};

// The records of one recorder, on their way to a flight recorder and to a rolling session.
class Track {
 public:
  // Where a track's costs go. It writes rows only while there is credit.
  struct Accounts {
    const Limits& limits;
    Counters& counters;
    double& byte_credit;
  };
  // Called just before a write, with the segment and the size that it will have, or -1 and 0.
  using Consent = std::function<bool(int segment, uint64_t segment_bytes)>;

  Track(int64_t pid, Accounts accounts) : pid_(pid), accounts_(accounts) {}
  Track(const Track&) = delete;

  // Adds the rows to the flight recorder and to the rolling session. If `consent` returns false,
  // it stores nothing and returns false.
  bool store(const RecordBuffer& rows, const wire::Omissions& omissions,
             const Consent& consent = nullptr);
  // Stores `pending` and brings the files up to date. Unless `everything` is set, the sums of the
  // present interval stay open.
  void flush(bool everything = false);
  // Records these as the open steps of the rolling session. They carry over to the next session.
  void store_open_steps(OpenSteps::ById steps);
  bool holds_open(int64_t step_id) const noexcept { return stored_open_.count(step_id); }

  std::unique_ptr<RollingWriter> new_writer(std::shared_ptr<Spool> spool) const;
  // Closes the present writer. Roll-ups that it could not write go to the new one.
  void use_writer(std::unique_ptr<RollingWriter> writer,
                  ProcessState state = ProcessState::Finished);
  // A copy of the flight recorder for an incident, with `last` added at its end.
  Frozen freeze(RecordBuffer last, ProcessState state);
  // The addresses of the GPUs that the recorder has described.
  std::vector<std::string> pci_addresses() const;

  Names names;
  Flight flight{names};
  RollingDetail detail{names};
  // Adds the attributes that open steps had before some time, which later sessions need too.
  std::function<void(RecordBuffer&, int64_t before_ns)> add_open_attributes;
  RecordBuffer pending;  // From the daemon's own samplers.

 private:
  void remember_lasting_records(const RecordBuffer& rows);
  void add_lasting_records(RecordBuffer& rows) const;
  size_t commit(size_t rows);
  void write_detail();
  void write_unkept(bool must);

  const int64_t pid_;
  Accounts accounts_;
  std::unique_ptr<RollingWriter> writer_;
  Rollups unkept_;
  OpenSteps::ById stored_open_;
  // Collectors' states and GPUs' descriptions are sent once and stay true, so they are copied into
  // every session.
  std::map<NameId, NoteRecord> states_;
  std::map<std::pair<NameId, int64_t>, DeviceRecord> devices_;
};

}  // namespace aco::engine

#include "daemon/engine/track.hpp"

namespace aco::engine {
namespace {

constexpr TableSet kRollingTables = tables_with(kRolling);
const TableSet kAll = ~TableSet();
// The flight recorder leaves out steps' beginnings. An incident needs only those of the steps that
// are still open, and they are added when it is frozen.
const TableSet kInFlight = ~set_of({Table::StepBegins});
constexpr size_t kMostStates = 16, kMostDevices = 256;
// An interval's last records can wait this long in the sampler and in the rings.
constexpr int64_t kLateRecordsNs = 2 * kSecond;

// A rolling session has no spans for them to belong to.
template <typename Record>
void leave_out_span_attributes(Batch& batch) {
  constexpr size_t kTable = index_of(Record::kTable);
  for (const RecordRun& run : std::exchange(batch.runs[kTable], {})) {
    const auto* const records = reinterpret_cast<const Record*>(run.first);
    for (uint32_t row = 0, first = 0; row <= run.count; ++row) {
      if (row < run.count && records[row].span_id == kNull) continue;
      if (row > first) {
        batch.runs[kTable].push_back({run.first + first * sizeof(Record), row - first, run.tid});
      }
      batch.rows[kTable] -= row < run.count;
      first = row + 1;
    }
  }
}

}  // namespace

size_t Track::commit(size_t rows) {
  const size_t written = writer_->commit();
  accounts_.byte_credit -= static_cast<double>(written);
  accounts_.counters.written_bytes += written;
  if (rows && !written) accounts_.counters.dropped["write_failed"] += rows;
  return written;
}

bool Track::store(const RecordBuffer& rows, const wire::Omissions& omissions,
                  const Consent& consent) {
  Batch routine = rows.batch(writer_ ? kRollingTables : TableSet());
  leave_out_span_attributes<AttributeRecord>(routine);
  leave_out_span_attributes<LongAttributeRecord>(routine);
  const bool writes = writer_ && accounts_.byte_credit > 0;
  const uint64_t segment_bytes = writes ? writer_->prepare(routine) : 0;
  if (consent && !consent(segment_bytes ? writer_->segment() : -1, segment_bytes)) {
    if (writes) writer_->abandon();
    return false;
  }
  if (writer_) {
    if (!writes || !commit(rows_in(routine))) unkept_.add(rows, names, accounts_.limits);
    if (!writes && rows_in(routine)) {
      writer_->leave_out(routine);
      accounts_.counters.dropped["size_cap"] += rows_in(routine);
    }
    wire::Omissions routine_omissions = omissions;
    for (size_t table = 0; table < kTableCount; ++table) {
      if (!kRollingTables[table]) routine_omissions.overflowed[table] = 0;
    }
    // The sums lack these.
    for (const auto& [table, sums] : {std::pair(Table::Spans, Table::SpanBuckets),
                                      {Table::StackSamples, Table::StackRollups}}) {
      routine_omissions.overflowed[index_of(sums)] = omissions.overflowed[index_of(table)];
    }
    writer_->omit(routine_omissions);
    writer_->publish(true);
  }
  detail.add(rows);
  write_detail();
  flight.add(rows.batch(kInFlight), omissions, accounts_.limits);
  remember_lasting_records(rows);
  return true;
}

void Track::write_detail() {
  const RecordBuffer rows = detail.take_rows();
  const Batch batch = rows.batch(kAll);
  if (rows_in(batch) == 0) return;
  if (writer_ && accounts_.byte_credit > 0) {
    writer_->prepare(batch);
    if (commit(rows_in(batch))) return;
    // The writer has counted the others. It expects roll-ups to be tried again.
    writer_->leave_out(rows.batch(tables_with(kRollup)));
  } else if (writer_) {
    writer_->leave_out(batch);
    accounts_.counters.dropped["size_cap"] += rows_in(batch);
  }
  detail.forget_written();
}

void Track::write_unkept(bool must) {
  // While the user is far over the byte budget, the roll-ups only add up in memory.
  const bool is_far_over = accounts_.byte_credit < -accounts_.limits.user_bytes_per_s;
  if (unkept_.empty() || (is_far_over && !must)) return;
  RecordBuffer rows;
  unkept_.write_to(rows);
  writer_->prepare(rows.batch(kAll));
  if (commit(0)) unkept_.take();
}

void Track::flush(bool everything) {
  if (rows_in(pending.batch(kAll))) store(pending, {});
  pending.clear();
  detail.close_sums(everything ? INT64_MAX : boot_ns() - kLateRecordsNs);
  write_detail();
  if (!writer_) return;
  write_unkept(false);
  writer_->publish();
}

void Track::store_open_steps(OpenSteps::ById steps) {
  if (!writer_) return;
  detail.keep_samples_of(steps);
  RecordBuffer changes;
  for (const auto& [id, step] : steps) {
    if (!stored_open_.count(id)) changes.add(step.record, step.tid);
  }
  // A beginning without a name takes back the earlier one, since the step's row may not be kept.
  for (const auto& [id, step] : stored_open_) {
    if (!steps.count(id)) changes.add(StepBeginRecord{step.record.start_ns, id, kNoName}, step.tid);
  }
  if (changes.count<StepBeginRecord>() == 0) return;
  writer_->prepare(changes.batch(kAll));
  if (commit(0)) stored_open_ = std::move(steps);
}

std::unique_ptr<RollingWriter> Track::new_writer(std::shared_ptr<Spool> spool) const {
  return std::make_unique<RollingWriter>(std::move(spool), names, pid_);
}

void Track::use_writer(std::unique_ptr<RollingWriter> writer, ProcessState state) {
  if (writer_) {
    flush(true);
    write_unkept(true);
    writer_->close(state);
  }
  writer_ = std::move(writer);
  if (!writer_) return;
  accounts_.byte_credit -= kLedgerBytes;
  detail.forget_written();
  RecordBuffer lasting;
  if (add_open_attributes) add_open_attributes(lasting, INT64_MAX);
  add_lasting_records(lasting);
  writer_->prepare(lasting.batch(kAll));
  commit(0);
  store_open_steps(std::exchange(stored_open_, {}));
}

Frozen Track::freeze(RecordBuffer last, ProcessState state) {
  flush();
  add_lasting_records(last);
  if (add_open_attributes) add_open_attributes(last, flight.since_ns());
  flight.add_early_rows(last);
  detail.stacks().define_used(flight.since_ns(), last);
  return flight.freeze(last.batch(kAll), pid_, state);
}

void Track::remember_lasting_records(const RecordBuffer& rows) {
  rows.for_each<NoteRecord>([&](const NoteRecord& note, int64_t) {
    if (names[note.kind] == "lost" || names[note.kind] == "warning") return;
    if (states_.size() < kMostStates || states_.count(note.subject)) states_[note.subject] = note;
  });
  rows.for_each<DeviceRecord>([&](const DeviceRecord& device, int64_t) {
    if (devices_.size() < kMostDevices) devices_[{device.source, device.device}] = device;
  });
}

void Track::add_lasting_records(RecordBuffer& rows) const {
  for (const auto& [subject, note] : states_) rows.add(note);
  for (const auto& [key, device] : devices_) rows.add(device);
}

std::vector<std::string> Track::pci_addresses() const {
  std::vector<std::string> addresses;
  for (const auto& [key, device] : devices_) {
    if (device.pci_address != kNoName) addresses.emplace_back(names[device.pci_address]);
  }
  return addresses;
}

}  // namespace aco::engine

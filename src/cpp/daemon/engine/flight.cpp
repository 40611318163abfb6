#include "daemon/engine/flight.hpp"

#include <fcntl.h>

#include <algorithm>

#include "core/spool/writer.hpp"

namespace aco::engine {
namespace {

// Segments expire whole, so a recorder holds at most a sixteenth more time than it was asked to.
constexpr int kSegments = 16;

int64_t earliest_in(const Batch& batch) noexcept {
  int64_t earliest = INT64_MAX;
  for (const Table table : {Table::Steps, Table::Spans, Table::SystemEvents, Table::GpuEvents}) {
    for (const RecordRun& run : batch.runs[index_of(table)]) {
      earliest = std::min(earliest, *reinterpret_cast<const int64_t*>(run.first));
    }
  }
  return earliest;
}

void write_new(const std::string& path, std::string_view bytes) {
  const Fd file = Fd::open(path, O_WRONLY | O_CREAT | O_EXCL, 0644);
  if (!file || !file.write_at(bytes, 0)) throw_errno("cannot write", path);
}

}  // namespace

void Frozen::write_to(Spool& spool) const {
  const uint64_t ordinal = spool.next_ordinal++;
  write_new(ledger_path(spool.folder, ordinal), ledger.text());
  for (size_t index = 0; index < segments.size(); ++index) {
    write_new(segment_path(spool.folder, ordinal, index), *segments[index]);
  }
}

void Flight::seal() {
  if (std::exchange(latest_is_open_, false)) segments_.back().bytes->shrink_to_fit();
}

void Flight::add(Batch batch, const wire::Omissions& omissions, const Limits& limits) {
  const int64_t now = boot_ns();
  if (latest_is_open_ && (now - segments_.back().first_ns >= limits.flight_ns / kSegments ||
                          segments_.back().size_bytes() >= limits.flight_bytes / kSegments)) {
    seal();
  }
  if (!latest_is_open_) {
    segments_.push_back({std::make_shared<std::string>(), now, now, now, {}, {}});
    encoder_.start_segment();
    latest_is_open_ = true;
  }
  Segment& segment = segments_.back();
  segment.last_ns = now;
  segment.earliest_ns = std::min(segment.earliest_ns, earliest_in(batch));
  for (size_t table = 0; table < kTableCount; ++table) {
    segment.rows[table] += batch.rows[table];
    segment.omissions.overflowed[table] += omissions.overflowed[table];
  }
  segment.omissions.invalid += omissions.invalid;
  segment.omissions.spans_skipped += omissions.spans_skipped;
  if (rows_in(batch) == 0) return;
  batch.number = ++batch_;
  const std::string_view frame = encoder_.encode(batch);
  *segment.bytes += frame;
  size_bytes_ += frame.size();
  encoder_.trim();
  for (EarlyRow& row : early_rows.add(batch, dropped_segments_ + segments_.size() - 1)) {
    segment.early_bytes += row.size_bytes();
    size_bytes_ += row.size_bytes();
    segment.early.push_back(std::move(row));
  }
  while (size_bytes_ > limits.flight_bytes) drop_oldest();
}

void Flight::expire(int64_t time_ns) {
  while (!segments_.empty() && segments_.front().last_ns < time_ns) drop_oldest();
}

bool Flight::drop_oldest() {
  if (segments_.empty()) return false;
  size_bytes_ -= segments_.front().size_bytes();
  ++dropped_segments_;
  segments_.pop_front();
  latest_is_open_ &= !segments_.empty();
  return true;
}

void Flight::add_early_rows(RecordBuffer& rows) const {
  early_rows.write_open(rows, dropped_segments_);
  for (const Segment& segment : segments_) {
    for (const EarlyRow& row : segment.early) {
      if (row.segment < dropped_segments_) row.write_to(rows);
    }
  }
}

Frozen Flight::freeze(Batch last, int64_t pid, ProcessState state) {
  Frozen frozen;
  Ledger& ledger = frozen.ledger;
  ledger.pid = pid;
  ledger.state = state;
  ledger.by_daemon = true;
  for (const Segment& segment : segments_) {
    // The open one still grows.
    const bool is_open = latest_is_open_ && &segment == &segments_.back();
    frozen.segments.push_back(is_open ? std::make_shared<std::string>(*segment.bytes)
                                      : segment.bytes);
    frozen.start_ns = std::min(frozen.start_ns, segment.earliest_ns);
    add_omissions(ledger, segment.omissions);
    for (size_t table = 0; table < kTableCount; ++table) {
      ledger.counts.consumed[table] += segment.rows[table];
    }
  }
  for (size_t table = 0; table < kTableCount; ++table) {
    ledger.counts.consumed[table] += last.rows[table];
  }
  frozen.start_ns = std::min(frozen.start_ns, earliest_in(last));
  last.number = batch_ + 1;
  frozen.segments.push_back(std::make_shared<std::string>(names_.encoder().encode(last)));
  return frozen;
}

}  // namespace aco::engine

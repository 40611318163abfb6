#include "core/spool/writer.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cinttypes>
#include <cstdio>
#include <system_error>

#include "collectors/stacks/signals.hpp"
#include "core/spool/access.hpp"
#include "core/spool/eviction.hpp"
#include "core/spool/format.hpp"

namespace aco {
namespace {

constexpr const char* kClosedName = "closed";
// Eviction looks at every segment. So in a session of very many processes, one in kFewProcesses
// evicts at its first write, and the others only once they have written this much.
constexpr uint64_t kBytesBeforeEviction = 16 << 10;

std::string segment_name(uint64_t ordinal, uint64_t batch, unsigned attempt) {
  char name[64];
  std::snprintf(name, sizeof name, "p%" PRIu64 "-%012" PRIu64 "-%u.segment", ordinal, batch,
                attempt);
  return name;
}

}  // namespace

std::string segment_path(const std::string& spool_folder, uint64_t ordinal, uint64_t batch,
                         unsigned attempt) {
  return spool_folder + "/" + segment_name(ordinal, batch, attempt);
}

void close_spool(const std::string& spool_folder, int64_t end_ns) {
  const Fd file = Fd::open(spool_folder + "/" + kClosedName, O_WRONLY | O_CREAT | O_EXCL);
  if (file) file.write_at(std::to_string(end_ns) + "\n", 0);
}

bool spool_is_closed(const std::string& spool_folder) {
  return access((spool_folder + "/" + kClosedName).c_str(), F_OK) == 0 ||
         (errno == EACCES && open_in_spool(spool_folder, kClosedName, O_RDONLY));
}

SpoolWriter::SpoolWriter(const Arena& arena, std::string folder)
    : arena_(arena),
      folder_(std::move(folder)),
      segment_limit_bytes_(segment_limit_for(arena.origin().max_spool_bytes)),
      encoder_([&arena](NameId id) { return arena.name(id); }, kNameAreaBytes / 4) {}

bool SpoolWriter::write(const Batch& batch) {
  const Fd segment = open_segment(batch.number);
  if (segment) {
    const std::string_view frame = encoder_.encode(batch);
    if (segment.write_at(frame, segment_bytes_)) {
      segment_bytes_ += frame.size();
      footer_.add(batch);
      // If it cannot be written, readers decode the segment. A further frame overwrites it.
      if (segment_bytes_ >= segment_limit_bytes_) {
        segment.write_at(footer_.bytes(arena_), segment_bytes_);
      }
      return true;
    }
  }
  if (error_.empty()) {
    error_ = "cannot write to " + folder_ + ": " + std::generic_category().message(errno);
  }
  // Take back the part that was written, and with it the frame's declarations.
  if (segment && ftruncate(segment.get(), static_cast<off_t>(segment_bytes_)) != 0) {
    segment_name_.clear();
  }
  encoder_.start_segment();
  stacks::note_new_segment();
  return false;
}

void SpoolWriter::keep_files_open() {
  keeps_files_ = true;
  kept_ledger_ = KeptFd(open_in_spool(folder_, ledger_name(arena_.origin().ordinal), O_WRONLY));
  // Not exclusively, which would have a broker evict. The ordinal is this process's alone.
  segment_name_ = segment_name(arena_.origin().ordinal, 0, 0);
  kept_segment_ = KeptFd(open_in_spool(folder_, segment_name_, O_WRONLY | O_CREAT));
}

Fd SpoolWriter::open_segment(uint64_t batch) {
  const bool is_full = segment_bytes_ >= segment_limit_bytes_;
  const uint64_t ordinal = arena_.origin().ordinal;
  const bool has_its_turn = ordinal < kFewProcesses || ordinal % kFewProcesses == 0;
  if (is_full || (!has_evicted_ && (has_its_turn || segment_bytes_ >= kBytesBeforeEviction))) {
    evict_oldest_segments(folder_, arena_.origin().max_spool_bytes);
    has_evicted_ = true;
  }
  Fd segment;
  errno = ENOENT;
  if (!segment_name_.empty() && !is_full) segment = open_in_spool(folder_, segment_name_, O_WRONLY);
  // If it is gone, another process of the session has evicted it.
  if (!segment && errno == ENOENT) segment = start_segment(batch);
  return segment || errno != EACCES ? std::move(segment) : reuse_kept_segment();
}

Fd SpoolWriter::start_segment(uint64_t batch) {
  // An earlier drainer may have started a segment with this very batch.
  for (unsigned attempt = 0;; ++attempt) {
    const std::string name = segment_name(arena_.origin().ordinal, batch, attempt);
    Fd segment = open_in_spool(folder_, name, O_WRONLY | O_CREAT | O_EXCL);
    if (!segment && errno == EEXIST) continue;
    if (!segment) return segment;
    segment_name_ = name;
    note_empty_segment();
    if (!keeps_files_) return segment;
    kept_segment_ = KeptFd(std::move(segment));
    return kept_segment_.duplicate();
  }
}

// With no other segment to be had, this one grows to the session's cap and then starts again.
Fd SpoolWriter::reuse_kept_segment() {
  Fd segment = kept_segment_.duplicate();
  struct stat status;
  if (!segment || fstat(segment.get(), &status) != 0 || status.st_nlink == 0) {
    errno = EACCES;
    return {};
  }
  if (segment_bytes_ >= arena_.origin().max_spool_bytes && ftruncate(segment.get(), 0) == 0) {
    note_empty_segment();
  }
  return segment;
}

void SpoolWriter::note_empty_segment() {
  segment_bytes_ = 0;
  footer_ = {};
  encoder_.start_segment();
  stacks::note_new_segment();
}

bool SpoolWriter::write_ledger(ProcessState state) {
  Ledger ledger = Ledger::of(arena_);
  ledger.state = state;
  ledger.error = error_;
  const Fd file = open_in_spool(folder_, ledger_name(arena_.origin().ordinal), O_WRONLY | O_CREAT);
  const Fd& target = file ? file : kept_ledger_.get();
  return target && target.write_at(ledger.text(), 0);
}

}  // namespace aco

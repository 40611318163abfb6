#pragma once

#include <string>

#include "core/spool/encoder.hpp"
#include "core/spool/footer.hpp"
#include "core/spool/ledger.hpp"

namespace aco {

constexpr uint64_t kLargestSegmentBytes = 4 << 20;

// The path of the segment that starts with `batch`.
std::string segment_path(const std::string& spool_folder, uint64_t ordinal, uint64_t batch,
                         unsigned attempt = 0);

// Tells the session's other processes to stop, and its readers where it ends.
void close_spool(const std::string& spool_folder, int64_t end_ns);
bool spool_is_closed(const std::string& spool_folder);

// Writes one process's segments and ledger. It opens them afresh for each write, since the host may
// close every descriptor. One that it keeps is only for when it can no longer open the file.
class SpoolWriter final : public BatchSink {
 public:
  SpoolWriter(const Arena& arena, std::string folder);

  // For a process that may become another user, or whose broker may end before it does.
  void keep_files_open();
  bool write(const Batch& batch) override;
  bool write_ledger(ProcessState state);
  // The first failure, or empty.
  const std::string& error() const noexcept { return error_; }

 private:
  Fd open_segment(uint64_t batch);
  Fd start_segment(uint64_t batch);
  Fd reuse_kept_segment();
  void note_empty_segment();

  const Arena& arena_;
  std::string folder_;
  uint64_t segment_limit_bytes_;
  FrameEncoder encoder_;
  SegmentFooter footer_;
  std::string segment_name_;
  uint64_t segment_bytes_ = 0;
  bool has_evicted_ = false, keeps_files_ = false;
  KeptFd kept_segment_, kept_ledger_;
  std::string error_;
};

}  // namespace aco

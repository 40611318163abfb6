#include "import/traces/reader.hpp"

#include <algorithm>

#include "import/traces/read_at.hpp"

namespace aco::traces {
namespace {

// This much stays in the processor's cache until it is parsed.
constexpr size_t kPieceBytes = 128 << 10;

std::unique_ptr<Dialect> make_dialect(std::string_view name) {
  const DialectMakers& makers = dialect_makers();
  if (const auto found = makers.find(name); found != makers.end()) return found->second();
  throw std::invalid_argument("no JSON dialect is named " + std::string(name));
}

}  // namespace

Reader::Reader(std::string_view dialect) : dialect_(make_dialect(dialect)) {
  stream_.emplace(*dialect_);
}

std::vector<ColumnTable> Reader::feed(std::string_view bytes) {
  stream_->feed(bytes);
  return dialect_->output.take(/*only_large=*/true);
}

std::vector<ColumnTable> Reader::feed_file(int file, uint64_t start, uint64_t end, bool& is_blank) {
  piece_.resize(kPieceBytes);
  is_blank = true;
  for (; start < end; start += kPieceBytes) {
    const size_t wanted = std::min<uint64_t>(kPieceBytes, end - start);
    const std::string_view bytes(piece_.data(), read_at(file, start, piece_.data(), wanted));
    is_blank = is_blank && bytes.find_first_not_of(" \t\n\v\f\r") == bytes.npos;
    stream_->feed(bytes);
  }
  return dialect_->output.take(/*only_large=*/true);
}

std::vector<ColumnTable> Reader::finish() {
  findings_ = stream_->finish();
  wants_another_pass_ = dialect_->end_pass();
  stream_.emplace(*dialect_);
  return dialect_->output.take(/*only_large=*/false);
}

}  // namespace aco::traces

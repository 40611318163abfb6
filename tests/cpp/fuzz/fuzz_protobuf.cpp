// `fuzz_protobuf SEED ROUNDS perfetto|xplane FILE...` feeds mutations of each file to that reader.
// Under the sanitizers any fault ends it. So does a result that depends on how the file is divided.

#include "base/utf8.hpp"
#include "fuzzing.hpp"
#include "import/perfetto/reader.hpp"
#include "import/xplane/reader.hpp"

namespace {

std::string varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

// Changes one field at any depth, and mends the lengths around it so that the reader gets there.
std::string with_changed_field(std::string_view message) {
  constexpr uint64_t kNumbers[] = {0, 1, 2, 3, 6, 64, INT64_MAX, uint64_t{1} << 63, UINT64_MAX};
  std::vector<std::pair<std::string_view, aco::protobuf::Field>> fields;
  aco::protobuf::Field field;
  for (std::string_view rest = message, before = rest; take_head(rest, field); before = rest) {
    if (field.has_bytes() && field.value > rest.size()) break;
    field.bytes = rest.substr(0, field.has_bytes() ? field.value : 0);
    rest.remove_prefix(field.bytes.size());
    fields.emplace_back(before.substr(0, before.size() - rest.size()), field);
  }
  if (fields.empty()) return std::string(message) + "\xFF";
  const auto& [old, chosen] = fields[below(fields.size())];
  const uint64_t number = below(8) ? chosen.tag >> 3 : 1 + below(60);
  std::string changed;
  if (below(12) == 0) {
    changed = below(2) ? std::string(old) + std::string(old) : "";
  } else if (chosen.has_bytes() && below(12)) {
    const std::string content = with_changed_field(chosen.bytes);
    changed = varint(number << 3 | 2) + varint(content.size()) + content;
  } else {
    changed = varint(number << 3) + varint(kNumbers[below(std::size(kNumbers))]);
  }
  return std::string(message).replace(static_cast<size_t>(old.data() - message.data()), old.size(),
                                      changed);
}

void mutate(std::string& bytes) {
  const size_t at = below(bytes.size() + 1);
  switch (below(16)) {
    case 0:
      bytes.resize(at);
      break;
    case 1:
      bytes.insert(at, below(12), '\xFF');
      break;
    case 2:
    case 3:
      bytes.replace(at, 1, 1, static_cast<char>(below(256)));
      break;
    default:
      bytes = with_changed_field(bytes);
  }
}

std::string read_perfetto(std::string_view rest, size_t largest_piece) {
  aco::perfetto::Reader reader;
  std::string result;
  while (!rest.empty()) {
    const std::string_view piece = rest.substr(0, 1 + below(largest_piece));
    rest.remove_prefix(piece.size());
    // The sample's compressed packet holds plain ones, since the caller is the one who unpacks.
    for (describe(reader.feed(piece), result); reader.compression();) {
      describe(reader.feed_unpacked(reader.compressed()), result);
      reader.end_unpacked(true);
      describe(reader.feed(""), result);
    }
  }
  describe(reader.finish(), result);
  describe(reader.output, result);
  const char* const problem = reader.framing().problem();
  return result + std::to_string(reader.output.unreadable) + (problem ? problem : "");
}

// The file may have become shorter than `size_bytes`.
std::string read_xplane(const std::string& bytes, size_t size_bytes) {
  const auto source = [&](uint64_t offset, char* out, size_t size) {
    return offset < bytes.size() ? bytes.copy(out, size, offset) : 0;
  };
  aco::xplane::Reader reader(source, size_bytes);
  std::string result;
  while (reader.next_field()) {
    for (auto tables = reader.next_events(); !tables.empty(); tables = reader.next_events()) {
      describe(tables, result);
    }
  }
  describe(reader.output, result);
  return result;
}

void check(const char* format, const std::string& bytes) {
  if (std::string_view(format) == "xplane") {
    CHECK(aco::is_valid_utf8(read_xplane(bytes, bytes.size())));
    read_xplane(bytes.substr(0, below(bytes.size() + 1)), bytes.size());
    return;
  }
  aco::perfetto::starts_a_trace(bytes);
  const std::string result = read_perfetto(bytes, SIZE_MAX);
  CHECK(aco::is_valid_utf8(result));
  CHECK(result == read_perfetto(bytes, size_t{1} << below(12)));
}

}  // namespace

int main(int count, char** arguments) { fuzz(count, arguments, mutate, check); }

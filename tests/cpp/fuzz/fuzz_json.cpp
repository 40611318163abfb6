// `fuzz_json SEED ROUNDS DIALECT FILE...` feeds mutations of each file to that dialect's reader.
// Under the sanitizers any fault ends it. So does a result that depends on how the text is divided.

#include <algorithm>
#include <fstream>
#include <iterator>
#include <random>

#include "../harness.hpp"
#include "base/utf8.hpp"
#include "import/traces/reader.hpp"

namespace {

std::mt19937_64 generator;

size_t below(size_t bound) { return generator() % bound; }

void mutate(std::string& text) {
  static const std::string kTokens[] = {"\"",
                                        "\\",
                                        "{",
                                        "}",
                                        "[",
                                        "]",
                                        ",",
                                        ":",
                                        " ",
                                        "-",
                                        ".",
                                        "e",
                                        "0",
                                        "0x",
                                        "\x01",
                                        "\xFF",
                                        "\xE2\x82",
                                        "\\u",
                                        "\\ud800",
                                        "null",
                                        "\"\"",
                                        "{}",
                                        "[]",
                                        "},{\"",
                                        "\"ph\":\"B\",",
                                        "\"ph\":\"E\",",
                                        "1e999",
                                        "9223372036854775807",
                                        "-9223372036854775808",
                                        "9223372036854775",
                                        std::string(1, '\0'),
                                        std::string(70, '[')};
  const size_t at = below(text.size() + 1);
  const std::string& token = kTokens[below(std::size(kTokens))];
  switch (below(8)) {
    case 0:
      text.erase(at, below(40));
      break;
    case 1:
      text.insert(at, text.substr(below(text.size() + 1), below(600)));
      break;
    case 2:
      text.replace(at, 1, 1, static_cast<char>(below(256)));
      break;
    case 3:
      text.insert(at, token);
      break;
    case 4:
      if (below(8) == 0) text.resize(at);
      break;
    default:
      // A whole value, which leaves the text sound and so reaches the dialect.
      if (const size_t colon = text.find(':', at); colon != std::string::npos) {
        text.replace(colon + 1, text.find_first_of(",}", colon) - colon - 1, token);
      }
  }
}

void describe(const std::vector<aco::ColumnTable>& tables, std::string& result) {
  for (const aco::ColumnTable& table : tables) {
    result += table.name;
    for (const aco::Column& column : table.columns) {
      CHECK(column.size() == table.rows());
      for (const int64_t value : column.values) result += std::to_string(value) + ',';
      for (const int32_t code : column.codes) {
        result += code == aco::kNullCode ? "null" : column.dictionary[code];
      }
    }
  }
}

std::string read(const char* dialect, std::string_view text, size_t largest_piece) {
  aco::traces::Reader reader(dialect);
  std::string result;
  try {
    do {
      for (std::string_view rest = text; !rest.empty();) {
        const std::string_view piece = rest.substr(0, 1 + below(largest_piece));
        describe(reader.feed(piece), result);
        rest.remove_prefix(piece.size());
      }
      describe(reader.finish(), result);
    } while (reader.wants_another_pass());
  } catch (const aco::LimitError&) {
    return "refused";
  }
  for (const auto& [key, value] : reader.output().notes) result += key + '=' + value;
  for (const auto& [kind, count] : reader.output().left_out) result += kind + std::to_string(count);
  CHECK(aco::is_valid_utf8(result));
  return result + std::to_string(reader.findings().unreadable_records + reader.output().unreadable);
}

}  // namespace

int main(int count, char** arguments) {
  CHECK(count > 4);
  generator.seed(std::stoull(arguments[1]));
  for (int index = 4; index < count; ++index) {
    std::ifstream file(arguments[index], std::ios::binary);
    const std::string original(std::istreambuf_iterator<char>(file), {});
    CHECK(!original.empty());
    for (size_t round = std::stoul(arguments[2]); round--;) {
      std::string text = original;
      for (size_t changes = 1 + below(6); changes--;) mutate(text);
      std::ofstream("last-input.json", std::ios::binary) << text;
      CHECK(read(arguments[3], text, SIZE_MAX) == read(arguments[3], text, size_t{1} << below(12)));
    }
  }
}

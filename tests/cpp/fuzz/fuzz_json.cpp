// `fuzz_json SEED ROUNDS DIALECT FILE...` feeds mutations of each file to that dialect's reader.
// Under the sanitizers any fault ends it. So does a result that depends on how the text is divided.

#include "base/utf8.hpp"
#include "fuzzing.hpp"
#include "import/traces/reader.hpp"

namespace {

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
  describe(reader.output(), result);
  CHECK(aco::is_valid_utf8(result));
  return result + std::to_string(reader.findings().unreadable_records + reader.output().unreadable);
}

void check(const char* dialect, const std::string& text) {
  CHECK(read(dialect, text, SIZE_MAX) == read(dialect, text, size_t{1} << below(12)));
}

}  // namespace

int main(int count, char** arguments) { fuzz(count, arguments, mutate, check); }

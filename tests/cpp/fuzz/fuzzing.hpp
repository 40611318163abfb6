#pragma once

#include <fstream>
#include <iterator>
#include <random>

#include "../harness.hpp"
#include "import/traces/output.hpp"

inline std::mt19937_64 generator;

inline size_t below(size_t bound) { return generator() % bound; }

inline void describe(const std::vector<aco::ColumnTable>& tables, std::string& result) {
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

inline void describe(const aco::traces::Output& output, std::string& result) {
  for (const auto& [key, value] : output.notes) result += key + '=' + value;
  for (const auto& [kind, count] : output.left_out) result += kind + std::to_string(count);
}

// For the arguments `SEED ROUNDS FORMAT FILE...`, checks that many mutations of each file.
inline void fuzz(int count, char** arguments, void (*mutate)(std::string&),
                 void (*check)(const char* format, const std::string& input)) {
  CHECK(count > 4);
  generator.seed(std::stoull(arguments[1]));
  for (int index = 4; index < count; ++index) {
    std::ifstream file(arguments[index], std::ios::binary);
    const std::string original(std::istreambuf_iterator<char>(file), {});
    CHECK(!original.empty());
    for (size_t round = std::stoul(arguments[2]); round--;) {
      std::string input = original;
      for (size_t changes = 1 + below(6); changes--;) mutate(input);
      std::ofstream("last-input", std::ios::binary) << input;
      check(arguments[3], input);
    }
  }
}

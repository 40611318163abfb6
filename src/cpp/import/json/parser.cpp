#include "import/json/parser.hpp"

#include <simdjson.h>

#include <new>

#include "import/json/strings.hpp"

namespace aco::json {

// simdjson's first stage, for this processor. It is no stable interface, so the version is pinned.
struct Parser::Index {
  std::unique_ptr<simdjson::internal::dom_parser_implementation> stage;
};

Parser::Parser() : index_(std::make_unique<Index>()) {}
Parser::~Parser() = default;

bool Parser::start(std::string_view text) {
  auto& stage = index_->stage;
  token_ = last_token_ = nullptr;
  if (!stage || stage->capacity() < text.size()) {
    const size_t capacity = std::max<size_t>(text.size() + text.size() / 4, 4096);
    if (simdjson::get_active_implementation()->create_dom_parser_implementation(capacity, 1,
                                                                                stage)) {
      stage.reset();
      throw std::bad_alloc();
    }
  }
  const auto* bytes = reinterpret_cast<const uint8_t*>(text.data());
  if (stage->stage1(bytes, text.size(), simdjson::stage1_mode::regular)) return false;
  text_ = text;
  token_ = stage->structural_indexes.get();
  last_token_ = token_ + stage->n_structural_indexes;
  next_backslash_ = text.find('\\');
  return true;
}

[[gnu::noinline]] std::string_view Parser::unescaped(std::string_view content, size_t end) {
  next_backslash_ = text_.find('\\', end);
  return unescaped_.emplace_back(unescape(content));
}

// One loop over local variables: this is where a large trace's time goes.
const Node* Parser::next() {
  const char* const text = text_.data();
  const uint32_t* const last_token = last_token_;
  const uint32_t* token = token_;
  const auto peek = [&]() __attribute__((always_inline)) {
    return token < last_token ? text[*token] : '\0';
  };
  // simdjson ends its index with the length of the text, so every token has a successor.
  const auto take_token = [&]() __attribute__((always_inline)) {
    const char* const start = text + token[0];
    const char* end = text + *++token;
    while (static_cast<unsigned char>(end[-1]) <= ' ' && end - 1 > start) --end;
    return std::string_view(start, static_cast<size_t>(end - start));
  };
  const auto take_string = [&]() __attribute__((always_inline)) {
    const std::string_view quoted = take_token();
    const std::string_view content(quoted.data() + 1, std::max<size_t>(quoted.size(), 2) - 2);
    return next_backslash_ < *token ? unescaped(content, *token) : content;
  };

  while (peek() == ',') ++token;
  if (peek() != '{') return nullptr;
  if (!unescaped_.empty()) unescaped_.clear();
  Node* nodes = nodes_.data();
  size_t count = 0, capacity = nodes_.size();
  size_t open[kMaxDepth];
  size_t depth = 0;
  char closer = ']';
  for (;;) {
    if (count == capacity) {
      nodes_.resize(capacity += capacity / 2 + 256);
      nodes = nodes_.data();
    }
    Node& node = nodes[count];
    if (closer == '}' && peek() == '"') {
      node.key = take_string();
      if (peek() != ':') return nullptr;
      ++token;
    } else if (closer == ']') {
      node.key = {};
    } else if (peek() != closer) {
      return nullptr;
    }

    node.count = 1;
    const char first = peek();
    if (first == '"') {
      node.text = take_string();
      node.kind = Kind::String;
      ++count;
    } else if (first == '{' || first == '[') {
      if (depth == kMaxDepth) return nullptr;
      open[depth++] = count++;
      node.text = {text + *token++, 1};
      node.kind = first == '{' ? Kind::Object : Kind::Array;
      closer = first == '{' ? '}' : ']';
      continue;
    } else if (first == ':' || first == '\0') {
      return nullptr;
    } else if (first != ',' && first != '}' && first != ']') {
      const std::string_view atom = take_token();
      // A quote that touches an atom opens a string, which the index then hides.
      if (atom.back() == '"') return nullptr;
      const bool is_null = first == 'n' && equals(atom, "null");
      node.text = is_null ? std::string_view() : atom;
      node.kind = is_null ? Kind::Absent : Kind::Atom;
      ++count;
    }
    // Otherwise there is no value, as after a last comma, or a key that Kineto had nothing for.

    while (peek() == closer) {
      const size_t place = open[--depth];
      Node& container = nodes[place];
      const char* const start = container.text.data();
      container.text = {start, static_cast<size_t>(text + *token++ + 1 - start)};
      container.count = static_cast<uint32_t>(count - place);
      if (depth == 0) {
        token_ = token;
        return nodes;
      }
      closer = nodes[open[depth - 1]].kind == Kind::Object ? '}' : ']';
    }
    if (peek() != ',') return nullptr;
    ++token;
  }
}

std::string_view compact(const Node& node, std::string& storage) {
  if (node.kind != Kind::Array && node.kind != Kind::Object) return {};
  const size_t needed = node.text.size() + simdjson::SIMDJSON_PADDING;
  if (storage.size() < needed) storage.resize(needed);
  size_t length = 0;
  if (simdjson::minify(node.text.data(), node.text.size(), storage.data(), length)) return {};
  return {storage.data(), length};
}

}  // namespace aco::json

#include "descriptor/token.hpp"

#include <algorithm>
#include <cstdint>
#include <optional>

#include "util/crypto.hpp"
#include "util/errors.hpp"

namespace verbline::detail {
namespace {

constexpr std::string_view prefix = "vl";
constexpr std::size_t version = 1;
// Crockford's base 32. It has no 'l', so the prefix cannot occur within a token.
constexpr std::string_view alphabet = "0123456789abcdefghjkmnpqrstvwxyz";
constexpr unsigned symbol_bits = 5;
constexpr std::size_t checksum_symbols = 16;
constexpr std::size_t npos = std::string_view::npos;

std::string to_base32(Bytes data) {
  std::string symbols;
  unsigned bits = 0;
  unsigned count = 0;
  for (const std::byte byte : data) {
    bits = (bits << 8U) | std::to_integer<unsigned>(byte);
    for (count += 8; count >= symbol_bits; count -= symbol_bits) {
      symbols += alphabet[(bits >> (count - symbol_bits)) % alphabet.size()];
    }
  }
  if (count > 0) {
    symbols += alphabet[(bits << (symbol_bits - count)) % alphabet.size()];
  }
  return symbols;
}

/// Every character of `symbols` must be in the alphabet.
std::vector<std::byte> from_base32(std::string_view symbols) {
  std::vector<std::byte> data;
  unsigned bits = 0;
  unsigned count = 0;
  for (const char symbol : symbols) {
    bits = (bits << symbol_bits) | static_cast<unsigned>(alphabet.find(symbol));
    count += symbol_bits;
    if (count >= 8) {
      count -= 8;
      data.push_back(static_cast<std::byte>(bits >> count));
    }
  }
  return data;
}

bool is_base32(std::string_view text) { return text.find_first_not_of(alphabet) == npos; }

/// Appends the checksum. It covers the text and not the payload, so that it also protects the
/// header and the padding bits.
std::string with_checksum(std::string_view text) {
  return fmt::format("{}-{}", text, to_base32(sha256(bytes_of(text))).substr(0, checksum_symbols));
}

bool is_digit(char character) { return character >= '0' && character <= '9'; }
bool is_alphanumeric(char character) {
  return is_digit(character) || (character >= 'a' && character <= 'z');
}

/// The input text in lower case, with line wrapping removed. A gap (the characters between two
/// letters, digits or hyphens) is dropped if it is blank or contains a line break. Any other gap
/// becomes one `stray` character.
class Unwrapped {
 public:
  static constexpr char stray = '?';

  /// Concatenates three decodings of `text`: as bytes, as UTF-16LE and as UTF-16BE. A token appears
  /// in only one of them, so the encoding need not be guessed.
  explicit Unwrapped(std::string_view text) {
    append(text);
    append(narrow(text, 0));
    append(narrow(text, 1));
  }

  [[nodiscard]] std::string_view text() const noexcept { return text_; }

  /// Whether the input had letters or digits directly on both sides of this position.
  [[nodiscard]] bool within_word(std::size_t at) const {
    return at > 0 && at < text_.size() && !after_gap_[at] && is_alphanumeric(text_[at - 1]) &&
           is_alphanumeric(text_[at]);
  }

  /// Whether a gap was dropped before any position from `begin` up to, but excluding, `end`.
  [[nodiscard]] bool has_gap(std::size_t begin, std::size_t end) const {
    return begin > 0 && begin < text_.size() && unbroken(begin - 1) <= end - begin;
  }

  /// The number of characters from `start` to the next dropped gap.
  [[nodiscard]] std::size_t unbroken(std::size_t start) const {
    std::size_t end = start + 1;
    while (end < text_.size() && !after_gap_[end]) {
      ++end;
    }
    return end - start;
  }

 private:
  /// Decodes UTF-16 to ASCII. `low`, 0 or 1, is the position of the low byte in each code unit.
  static std::string narrow(std::string_view text, std::size_t low) {
    std::string ascii;
    for (std::size_t unit = 0; unit + 1 < text.size(); unit += 2) {
      ascii += text[unit + 1 - low] == '\0' ? text[unit + low] : stray;
    }
    return ascii;
  }

  void append(std::string_view text) {
    std::size_t gap_start = 0;
    for (std::size_t at = 0; at < text.size(); ++at) {
      const bool upper = text[at] >= 'A' && text[at] <= 'Z';
      const char character = upper ? static_cast<char>(text[at] - 'A' + 'a') : text[at];
      if (!is_alphanumeric(character) && character != '-') {
        continue;
      }
      const std::string_view gap = text.substr(gap_start, at - gap_start);
      if (!is_wrapping(gap)) {
        push(stray, gap.size() > 1);
      }
      push(character, !gap.empty() && !text_.ends_with(stray));
      gap_start = at + 1;
    }
    push(stray, true);
  }

  /// Whether `gap` comes from line wrapping. A gap with a zero byte does not: that text is UTF-16.
  static bool is_wrapping(std::string_view gap) {
    return gap.find_first_not_of(" \t") == npos ||
           (gap.find_first_of("\r\n") != npos && gap.find('\0') == npos);
  }

  void push(char character, bool after_gap) {
    text_ += character;
    after_gap_.push_back(after_gap);
  }

  std::string text_;
  std::vector<bool> after_gap_;
};

/// Reads digits and a hyphen at `at`, and moves past them.
std::optional<std::size_t> take_number(std::string_view text, std::size_t& at) {
  constexpr std::size_t max_value = UINT32_MAX;
  std::size_t value = 0;
  std::size_t end = at;
  for (; end < text.size() && is_digit(text[end]); ++end) {
    value = std::min((value * 10) + static_cast<std::size_t>(text[end] - '0'), max_value);
  }
  if (end == at || !text.substr(end).starts_with('-')) {
    return std::nullopt;
  }
  at = end + 1;
  return value;
}

/// The prefix "vlVERSION-LENGTH-", with which a token of any version begins.
struct Header {
  std::size_t start = 0;
  std::size_t end = 0;
  std::size_t version = 0;
  /// Empty if the header stops after the version.
  std::optional<std::size_t> length{};
};

std::vector<Header> find_headers(std::string_view text) {
  std::vector<Header> headers;
  for (std::size_t start = text.find(prefix); start != npos; start = text.find(prefix, start + 1)) {
    Header header{.start = start, .end = start + prefix.size()};
    if (const auto number = take_number(text, header.end)) {
      header.version = *number;
      header.length = take_number(text, header.end);
      headers.push_back(header);
    }
  }
  return headers;
}

Error altered(std::string_view how) {
  return make_error(Errc::bad_descriptor, "the descriptor is altered: {}; copy it again", how);
}

Error cut(std::string_view how) {
  return make_error(Errc::bad_descriptor, "the descriptor is cut short: {}; copy all of it", how);
}

/// Finds the only header that has a length, or throws. A header without a length may be prose.
Header only_header(std::string_view text) {
  std::vector<Header> headers = find_headers(text);
  const bool begun = !headers.empty();
  std::erase_if(headers, [](const Header& header) { return !header.length; });
  if (headers.size() > 1) {
    throw make_error(Errc::bad_descriptor,
                     "the descriptor is doubled: there are {} tokens; keep only one",
                     headers.size());
  }
  if (!headers.empty()) {
    return headers.front();
  }
  if (begun) {
    throw cut("it breaks off before its data");
  }
  throw make_error(Errc::bad_descriptor,
                   "the descriptor is missing: there is no token that starts with '{}{}-'", prefix,
                   version);
}

/// Says what is wrong with a token that should have `size` characters. Prose after a truncated
/// token can make up that number, so the real size is judged by the position of the checksum.
Error diagnose(const Unwrapped& input, const Header& header, std::size_t size) {
  const std::string_view text = input.text();
  std::size_t found = input.unbroken(header.start);
  for (std::size_t at = text.find('-', header.end); at != npos; at = text.find('-', at + 1)) {
    const std::string_view checksum = text.substr(at + 1, checksum_symbols);
    const std::size_t end = at + 1 + checksum_symbols;
    if (checksum.size() == checksum_symbols && is_base32(checksum) && !input.within_word(end)) {
      found = end - header.start;
      break;
    }
  }
  if (found < size) {
    return cut(fmt::format("it should have {} characters", size));
  }
  // A word after a token that lacks its last few symbols looks just like a wrapped line.
  if (input.has_gap(header.start + size - checksum_symbols, header.start + size)) {
    return altered("it does not match its checksum, which may be cut short");
  }
  return altered("it does not match its checksum");
}

}  // namespace

std::string make_token(Bytes payload) {
  const std::string data = to_base32(payload);
  return with_checksum(fmt::format("{}{}-{}-{}", prefix, version, data.size(), data));
}

std::vector<std::byte> read_token(std::string_view text) {
  const Unwrapped input(text);
  const Header header = only_header(input.text());
  if (header.version > version) {
    throw make_error(Errc::version_mismatch,
                     "the descriptor is of a newer version ({}) than this Verbline reads ({})",
                     header.version, version);
  }
  const std::size_t length = header.length.value_or(0);
  const std::size_t checked = header.end - header.start + length;
  const std::size_t size = checked + 1 + checksum_symbols;
  const std::string_view token = input.text().substr(header.start, size);
  const std::string_view data = input.text().substr(header.end, length);
  if (header.version != version || token.size() != size || !is_base32(data) ||
      token != with_checksum(token.substr(0, checked))) {
    throw diagnose(input, header, size);
  }
  if (input.within_word(header.start) || input.within_word(header.start + size)) {
    // The word after a truncated token may happen to begin with the symbols that the token lacks.
    throw altered(input.has_gap(header.start + checked, header.start + size)
                      ? "other letters or digits are joined to it, or it is cut short"
                      : "other letters or digits are joined to it");
  }
  return from_base32(data);
}

bool mentions_token(std::string_view text) {
  return std::ranges::any_of(find_headers(Unwrapped(text).text()),
                             [](const Header& header) { return header.length.has_value(); });
}

}  // namespace verbline::detail

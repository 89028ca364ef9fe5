#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>
#include <verbline/verbline.hpp>

#include "support/data.hpp"

// What the files of test vectors hold. Each line is a JSON object, and one case.

namespace verbline::test {

struct GuardCase {
  std::string name;
  SignatureDomain domain;
  Buffer input;
  std::optional<std::uint64_t> value;
  /// As many bytes of the stored field as are known.
  Buffer field;
};

struct XtsCase {
  std::string name;
  Buffer key;
  Tweak tweak;
  Buffer plaintext;
  Buffer ciphertext;
};

struct TransferCase {
  struct Entry {
    std::size_t region = 0;
    std::size_t offset = 0;
    std::size_t length = 0;
    std::uint32_t skip = 0;
  };

  std::string name;
  std::vector<std::size_t> regions;
  std::byte fill{};
  std::vector<Entry> entries;
  /// Set if the layout is interleaved.
  std::optional<std::uint32_t> repeat_count;
  std::optional<Signature> signature;
  std::optional<Crypto> crypto;
  Buffer key;
  std::optional<KeyTag> own_tag;

  bool outward = true;
  std::uint64_t offset = 0;
  std::size_t length = 0;
  Buffer input;
  /// Not set if it fails, or if its source does not say.
  std::optional<Buffer> output;
  std::optional<SignatureError> error;
  /// Empty, "out_of_bounds", "crypto_length", "keytag_mismatch" or "invalid_config".
  std::string failure;
};

struct Cases {
  std::vector<GuardCase> guards;
  std::vector<XtsCase> ciphers;
  std::vector<TransferCase> transfers;
};

/// Reads every `*.jsonl` file. Throws for a line that it does not understand.
Cases read_cases(const std::filesystem::path& folder);

}  // namespace verbline::test

#include "offload/vectors/cases.hpp"

#include <algorithm>
#include <cstring>
#include <fstream>
#include <initializer_list>
#include <nlohmann/json.hpp>
#include <set>
#include <stdexcept>

namespace verbline::test {
namespace {

using nlohmann::json;

bool has(const json& object, const char* key) {
  return object.contains(key) && !object.at(key).is_null();
}

std::uint64_t number_of(const json& text) {
  return std::stoull(text.get<std::string>(), nullptr, 16);
}

Buffer bytes_from(const json& hex) {
  const auto text = hex.get<std::string>();
  Buffer bytes;
  for (std::size_t at = 0; at < text.size(); at += 2) {
    bytes.push_back(static_cast<std::byte>(std::stoul(text.substr(at, 2), nullptr, 16)));
  }
  return bytes;
}

/// Little-endian.
template <class T>
T value_from(const json& hex) {
  const Buffer bytes = bytes_from(hex);
  if (bytes.size() != sizeof(T)) {
    throw std::runtime_error(hex.dump() + " has the wrong length");
  }
  T value{};
  std::ranges::copy(bytes, mutable_bytes_of(value).begin());
  return value;
}

/// The value whose number is the name's place in `names`.
template <class T>
T choice(const json& name, std::initializer_list<const char*> names) {
  const auto* found = std::ranges::find(names, name.get<std::string>());
  if (found == names.end()) {
    throw std::runtime_error(name.dump() + " is not known");
  }
  return static_cast<T>(found - names.begin());
}

SignatureType type_of(const json& name) {
  return choice<SignatureType>(name, {"t10dif", "crc32", "crc32c", "crc64_xp10"});
}

std::optional<SignatureDomain> domain_of(const json& from) {
  if (from.is_null()) {
    return std::nullopt;
  }
  SignatureDomain domain{.type = type_of(from.at("type")),
                         .block_size = from.at("block_size"),
                         .seed = number_of(from.at("seed"))};
  if (domain.type == SignatureType::t10dif) {
    domain.guard = choice<DifGuard>(from.at("guard"), {"crc", "csum"});
    domain.app_tag = from.at("app_tag");
    domain.ref_tag = from.at("ref_tag");
    domain.ref_remap = from.at("ref_remap");
    domain.escape = from.at("app_escape") ? DifEscape::app_tag : DifEscape::none;
    domain.escape = from.at("app_ref_escape") ? DifEscape::app_and_ref_tag : domain.escape;
  }
  return domain;
}

void read_layout(const json& layout, TransferCase& into) {
  const bool is_interleaved = choice<bool>(layout.at("type"), {"list", "interleaved"});
  if (is_interleaved) {
    into.repeat_count = layout.at("repeat_count").get<std::uint32_t>();
  }
  for (const json& entry : layout.at("entries")) {
    into.entries.push_back({.region = entry.at("region"),
                            .offset = entry.at("offset"),
                            .length = entry.at(is_interleaved ? "bytes_count" : "length"),
                            .skip = entry.value("bytes_skip", 0U)});
  }
}

void read_signature(const json& from, TransferCase& into) {
  into.signature = {.memory = domain_of(from.at("mem")),
                    .wire = domain_of(from.at("wire")),
                    .check_mask = from.at("check_mask")};
  if (has(from, "copy_mask")) {
    into.signature->copy_mask = from.at("copy_mask").get<std::uint8_t>();
  }
}

void read_crypto(const json& from, TransferCase& into) {
  const auto tag = [&](const char* key) {
    return has(from, key) ? std::optional(value_from<KeyTag>(from.at(key))) : std::nullopt;
  };
  into.key = bytes_from(from.at("key"));
  into.own_tag = tag("dek_keytag");
  into.crypto = {
      .encrypt_on_tx = from.at("encrypt_on_tx"),
      .order = choice<SignatureOrder>(from.at("order"), {"sig_before_crypto", "sig_after_crypto"}),
      .data_unit_size = from.at("data_unit_size"),
      .initial_tweak = value_from<Tweak>(from.at("initial_tweak")),
      .key_tag = tag("keytag")};
}

void read_error(const json& error, TransferCase& into) {
  if (const auto type = error.at("type").get<std::string>(); !type.starts_with("bad_")) {
    choice<int>(type, {"out_of_bounds", "crypto_length", "keytag_mismatch", "invalid_config"});
    into.failure = type;
    return;
  }
  into.error = {.kind = choice<SignatureError::Kind>(error.at("type"),
                                                     {"bad_guard", "bad_apptag", "bad_reftag"}),
                .expected = number_of(error.at("expected")),
                .actual = number_of(error.at("actual")),
                .block = error.at("block"),
                .offset = error.at("offset")};
}

void read_transfer(const json& line, TransferCase& into) {
  const json& config = line.at("config");
  into.name = line.at("name");
  config.at("regions").get_to(into.regions);
  into.fill = std::byte{config.at("fill").get<std::uint8_t>()};
  read_layout(config.at("layout"), into);
  if (has(config, "signature")) {
    read_signature(config.at("signature"), into);
  }
  if (has(config, "crypto")) {
    read_crypto(config.at("crypto"), into);
  }
  into.outward = choice<bool>(line.at("direction"), {"rx", "tx"});
  into.offset = line.at("offset");
  into.length = line.at("length");
  into.input = bytes_from(line.at("input"));
  if (has(line, "output")) {
    into.output = bytes_from(line.at("output"));
  }
  if (has(line, "error")) {
    read_error(line.at("error"), into);
  }
}

void read_guard(const json& line, GuardCase& into) {
  const auto algorithm = line.at("algorithm").get<std::string>();
  into.name = line.at("name");
  if (algorithm.starts_with("t10dif")) {
    into.domain.guard = choice<DifGuard>(algorithm, {"t10dif_crc", "t10dif_csum"});
  } else {
    into.domain.type = type_of(algorithm);
  }
  into.domain.seed = number_of(line.at("seed"));
  into.input = bytes_from(line.at("input"));
  if (has(line, "value")) {
    into.value = number_of(line.at("value"));
  }
  if (has(line, "field") || !into.value) {
    into.field = bytes_from(line.at("field"));
  }
}

void read_line(const json& line, Cases& cases) {
  const int kind = choice<int>(line.value("kind", "transfer"), {"transfer", "guard", "xts"});
  if (kind == 0) {
    read_transfer(line, cases.transfers.emplace_back());
  } else if (kind == 1) {
    read_guard(line, cases.guards.emplace_back());
  } else {
    cases.ciphers.push_back({.name = line.at("name"),
                             .key = bytes_from(line.at("key")),
                             .tweak = value_from<Tweak>(line.at("tweak")),
                             .plaintext = bytes_from(line.at("input")),
                             .ciphertext = bytes_from(line.at("output"))});
  }
}

}  // namespace

Cases read_cases(const std::filesystem::path& folder) {
  Cases cases;
  const std::set<std::filesystem::path> paths(std::filesystem::directory_iterator(folder), {});
  for (const std::filesystem::path& path : paths) {
    if (path.extension() != ".jsonl") {
      continue;
    }
    std::ifstream file(path);
    std::string line;
    for (int number = 1; std::getline(file, line); ++number) {
      try {
        if (line.find_first_not_of(" \t\r") != std::string::npos) {
          read_line(json::parse(line), cases);
        }
      } catch (const std::exception& error) {
        throw std::runtime_error(path.string() + ":" + std::to_string(number) + ": " +
                                 error.what());
      }
    }
    if (!file.eof()) {
      throw std::runtime_error(path.string() + " cannot be read");
    }
  }
  return cases;
}

}  // namespace verbline::test

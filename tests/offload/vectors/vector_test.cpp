#include <algorithm>
#include <cstdlib>
#include <deque>
#include <iostream>

#include "offload/vectors/cases.hpp"
#include "qp/offloads.hpp"

// Runs the test vectors in data/, and also those in the folder that OFFLOAD_VECTORS names.

namespace verbline::test {
namespace {

/// Every transfer runs in each role that its direction allows.
class Vectors : public OffloadTest {
 protected:
  void run(const TransferCase& each) {
    regions_.clear();
    for (const std::size_t size : each.regions) {
      regions_.emplace_back(requester.domain, size);
    }
    key_ = each.crypto ? EncryptionKey(each.key, each.own_tag) : EncryptionKey();
    const MkeyOptions options{.max_entries = static_cast<std::uint32_t>(each.entries.size()),
                              .signature = each.signature.has_value(),
                              .crypto = each.crypto.has_value()};
    for (const Role role : roles(Mkey(requester.domain, options), each.outward)) {
      SCOPED_TRACE(role);
      Mkey mkey(requester.domain, options);
      const Outcome configured = configure_for(each, mkey);
      if (each.failure == "invalid_config") {
        ASSERT_EQ(configured, Errc::invalid_argument);
        continue;
      }
      ASSERT_EQ(configured, success);
      expect_transfer(each, mkey, role);
    }
  }

 private:
  Outcome configure_for(const TransferCase& each, const Mkey& mkey) {
    std::vector<LocalBuffer> list;
    std::vector<InterleavedEntry> interleaved;
    for (const auto& [region, offset, length, skip] : each.entries) {
      const LocalBuffer buffer = regions_.at(region).local(offset, length);
      each.repeat_count ? interleaved.push_back({buffer, skip}) : list.push_back(buffer);
    }
    MkeyConfig config{.access = mkey_rights,
                      .list = list,
                      .interleaved = interleaved,
                      .repeat_count = each.repeat_count.value_or(1),
                      .signature = each.signature,
                      .crypto = each.crypto};
    if (config.crypto) {
      config.crypto->key = &key_;
    }
    return configure(mkey, config);
  }

  void expect_transfer(const TransferCase& each, Mkey& mkey, Role role) {
    Bytes rest = each.input;
    for (Memory& region : regions_) {
      std::ranges::fill(region.bytes, each.fill);
      if (each.outward) {
        ASSERT_GE(rest.size(), region.bytes.size());
        std::ranges::copy(rest.first(region.bytes.size()), region.bytes.begin());
        rest = rest.subspan(region.bytes.size());
      }
    }
    Buffer wire = each.outward ? blank(each.length) : each.input;
    const Buffer memory_before = joined_regions();
    const Buffer wire_before = wire;
    const Outcome outcome = transfer(role, mkey, each.offset, wire);
    EXPECT_EQ(mkey.take_error(), each.error);
    if (each.failure.empty()) {
      EXPECT_EQ(outcome, success);
    } else {
      EXPECT_EQ(outcome, each.failure == "crypto_length" ? refusal(role, Status::local_length_error)
                                                         : refusal(role));
    }
    if (each.outward || !each.failure.empty()) {
      EXPECT_TRUE(same(joined_regions(), memory_before));
    }
    if (!each.outward || !each.failure.empty()) {
      EXPECT_TRUE(same(wire, wire_before));
    }
    if (each.output) {
      EXPECT_TRUE(same(each.outward ? wire : joined_regions(), *each.output));
    }
    if (outcome.error) {
      renew(offloading, offloading);
    }
  }

  [[nodiscard]] Buffer joined_regions() const {
    Buffer all;
    for (const Memory& region : regions_) {
      all.insert(all.end(), region.bytes.begin(), region.bytes.end());
    }
    return all;
  }

  std::deque<Memory> regions_;
  EncryptionKey key_;
};
ON_ROUTES(Vectors, back_ends());

void expect_guard(const GuardCase& each) {
  SCOPED_TRACE(each.name);
  if (each.value) {
    EXPECT_EQ(guard_of(each.domain, each.input), *each.value);
  }
  const auto field = field_of(each.domain, each.input);
  ASSERT_LE(each.field.size(), field.size());
  EXPECT_TRUE(same(Bytes(field).first(each.field.size()), each.field));
}

void expect_cipher(const XtsCase& each) {
  SCOPED_TRACE(each.name);
  const EncryptionKey key(each.key);
  Buffer bytes = blank(each.plaintext.size());
  key.encrypt(each.tweak, each.plaintext, bytes);
  EXPECT_TRUE(same(bytes, each.ciphertext));
  key.decrypt(each.tweak, bytes, bytes);
  EXPECT_TRUE(same(bytes, each.plaintext));
}

std::vector<std::filesystem::path> folders() {
  const char* further = std::getenv("OFFLOAD_VECTORS");  // NOLINT(concurrency-mt-unsafe)
  if (further == nullptr || *further == '\0') {
    return {OWN_VECTORS};
  }
  return {OWN_VECTORS, further};
}

TEST_P(Vectors, EveryCaseGivesItsAnswer) {
  for (const std::filesystem::path& folder : folders()) {
    SCOPED_TRACE(folder);
    const Cases cases = read_cases(folder);
    ASSERT_NE(cases.guards.size() + cases.ciphers.size() + cases.transfers.size(), 0U)
        << "there is no *.jsonl file with a case";
    std::ranges::for_each(cases.guards, expect_guard);
    std::ranges::for_each(cases.ciphers, expect_cipher);
    for (const TransferCase& each : cases.transfers) {
      SCOPED_TRACE(each.name);
      run(each);
    }
    std::cout << "Ran " << cases.transfers.size() << " transfers, " << cases.guards.size()
              << " guards and " << cases.ciphers.size() << " XTS units of " << folder << '\n';
  }
}

}  // namespace
}  // namespace verbline::test

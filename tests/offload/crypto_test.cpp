#include <algorithm>
#include <atomic>
#include <sstream>
#include <thread>

#include "qp/offloads.hpp"
#include "support/offload_model.hpp"
#include "support/peer.hpp"
#include "support/system.hpp"

// The life of an encryption key, and who may see what.

namespace verbline::test {
namespace {

constexpr KeyTag one_tag{std::byte{1}};
constexpr KeyTag other_tag{std::byte{2}};

class Encryption : public OffloadTest {
 protected:
  Outcome write_from(const Mkey& from) {
    Buffer wire = blank(512);
    Outcome outcome = transfer(Role::write_source, from, 0, wire);
    EXPECT_EQ(static_cast<bool>(is_blank(wire)), outcome.error.has_value());
    renew(offloading, offloading);
    return outcome;
  }

  Buffer secret = pattern(64, 77);
  EncryptionKey key{secret};
};
ON_ROUTES(Encryption, back_ends());

TEST_P(Encryption, MkeyMovesNoPlaintextBeforeItHasAKey) {
  Mkey mkey(requester.domain, encrypting);
  ASSERT_EQ(requester.run(WorkRequest::map_list(mkey.key(), mkey_rights, source.local())), success);
  EXPECT_EQ(write_from(mkey), Status::local_protection_error);
  ASSERT_EQ(configure(mkey, {.crypto = Crypto{.key = &key}}), success);
  EXPECT_TRUE(
      same(wire_of(mkey),
           model::to_wire({.crypto = Crypto(), .key = secret}, source.bytes, 0, page).bytes));
  ASSERT_EQ(requester.run(WorkRequest::local_invalidate(mkey.key())), success);
  ASSERT_EQ(requester.run(WorkRequest::map_list(mkey.key(), mkey_rights, source.local())), success);
  EXPECT_EQ(write_from(mkey), Status::local_protection_error);
}

TEST_P(Encryption, KeyWithATagNeedsTheSameInTheMkey) {
  const EncryptionKey tagged(secret, one_tag);
  const auto with = [&](const EncryptionKey& used, std::optional<KeyTag> tag) {
    return write_from(mapped(source.local(), {.crypto = Crypto{.key = &used, .key_tag = tag}}));
  };
  EXPECT_EQ(with(tagged, one_tag), success);
  EXPECT_EQ(with(key, other_tag), success);
  EXPECT_EQ(with(tagged, other_tag), Status::local_protection_error);
  EXPECT_EQ(with(tagged, std::nullopt), Status::local_protection_error);
}

TEST_P(Encryption, DestroyedKeyEndsItsMkeys) {
  const Mkey mkey = mapped(source.local(), {.crypto = Crypto{.key = &key}});
  EncryptionKey moved = std::move(key);
  EXPECT_EQ(write_from(mkey), success);
  moved = EncryptionKey();
  const Outcome outcome = write_from(mkey);
  EXPECT_EQ(outcome, Status::local_protection_error);
  EXPECT_TRUE(mentions(outcome.message(), "destroyed"));
}

TEST_P(Encryption, KeyDestroyedDuringATransferLetsNoPlaintextOut) {
  Memory near(requester.domain, large);
  std::ranges::fill(near.bytes, std::byte{0});
  for (const int moment : {0, 1, 2, 4, 200}) {
    renew(offloading, offloading);
    key = EncryptionKey(secret);
    const Mkey mkey = mapped(near.local(), {.crypto = Crypto{.key = &key}});
    const Memory far(responder.domain, large);
    auto write = requester.start(WorkRequest::write(mkey.local(0, large), far.remote()));
    step(moment);
    key = EncryptionKey();
    const Outcome outcome = write.outcome();
    EXPECT_TRUE(outcome == success || outcome == Status::local_protection_error) << moment;
    settle();
    EXPECT_TRUE(std::ranges::search_n(far.bytes, 16, std::byte{0}).empty()) << moment;
  }
}

#if !defined(VERBLINE_TEST_ASAN) && !defined(VERBLINE_TEST_TSAN)

struct Sightings {
  int in_private = 0;
  int in_shared = 0;
};

bool holds_inverse(Bytes memory, Bytes inverse) {
  const auto are_inverse = [](std::byte one, std::byte other) { return one == ~other; };
  const std::string_view text = text_of(memory);
  const auto first = static_cast<char>(~inverse[0]);
  for (std::size_t at = text.find(first); at < text.size() && text.size() - at >= inverse.size();
       at = text.find(first, at + 1)) {
    if (std::ranges::equal(memory.subspan(at, inverse.size()), inverse, are_inverse)) {
      return true;
    }
  }
  return false;
}

/// Counts the places in this process's writable memory, but for its stack, where the inverse of
/// `inverse` lies. Registers that held a key may have been saved on the stack.
Sightings look_for(Bytes inverse) {
  Sightings sightings;
  std::istringstream maps(read_file("/proc/self/maps"));
  for (std::string line; std::getline(maps, line);) {
    std::uintptr_t start = 0;
    std::uintptr_t end = 0;
    char dash = 0;
    std::string rights;
    std::istringstream(line) >> std::hex >> start >> dash >> end >> rights;
    if (!rights.starts_with("rw") || line.ends_with("[stack]")) {
      continue;
    }
    const Bytes all(reinterpret_cast<const std::byte*>(start), end - start);
    const bool found = holds_inverse(all, inverse);
    (rights.ends_with('s') ? sightings.in_shared : sightings.in_private) += found ? 1 : 0;
  }
  return sightings;
}

TEST_P(Encryption, KeyNeverLiesInSharedMemoryAndIsGoneOnceDestroyed) {
  const Buffer inverse = pattern(64, 78);
  std::ranges::transform(inverse, secret.begin(), [](std::byte byte) { return ~byte; });
  key = EncryptionKey(secret);
  std::ranges::fill(secret, std::byte{0});
  const Mkey mkey = mapped(source.local(), {.crypto = Crypto{.key = &key}});
  Buffer wire = wire_of(mkey);
  ASSERT_EQ(transfer(Role::receive_buffer, mkey, 0, wire), success);
  const std::array halves{Bytes(inverse).first(16), Bytes(inverse).subspan(32, 16)};
  for (const Bytes half : halves) {
    const Sightings before = look_for(half);
    EXPECT_GT(before.in_private, 0);
    EXPECT_EQ(before.in_shared, 0);
  }
  key = EncryptionKey();
  for (const Bytes half : halves) {
    EXPECT_EQ(look_for(half).in_private, 0);
  }
}

#else

TEST_P(Encryption, KeyNeverLiesInSharedMemoryAndIsGoneOnceDestroyed) {
  GTEST_SKIP() << "a sanitizer does not let a program read all of its memory";
}

#endif

TEST(EncryptionKeys, AgreeWithTheModelOnUnitsOfAnySize) {
  for (const std::size_t key_size : {32U, 64U}) {
    const Buffer secret = pattern(key_size);
    const EncryptionKey key(secret);
    for (std::size_t size = 16; size < 600; ++size) {
      const Tweak tweak{.low = size, .high = ~size};
      const Buffer plaintext = pattern(size, size);
      Buffer bytes = blank(size);
      key.encrypt(tweak, plaintext, bytes);
      ASSERT_TRUE(same(bytes, model::xts(secret, true, tweak, plaintext))) << size;
      key.decrypt(tweak, bytes, bytes);
      ASSERT_TRUE(same(bytes, plaintext)) << size;
    }
  }
}

TEST(EncryptionKeys, BadSizesAndEmptyHandlesAreRefused) {
  EXPECT_TRUE(says(OUTCOME(EncryptionKey(pattern(48))), Errc::invalid_argument, "32 or 64"));
  const EncryptionKey key(pattern(32));
  Buffer buffer = blank(64);
  const MutableBytes all = buffer;
  EXPECT_TRUE(says(OUTCOME(key.encrypt({}, all.first(15), all.last(15))), Errc::invalid_argument,
                   "16 bytes"));
  EXPECT_TRUE(says(OUTCOME(key.decrypt({}, all.first(16), all.last(32))), Errc::invalid_argument,
                   "one size"));
  EXPECT_TRUE(says(OUTCOME(key.encrypt({}, all.first(48), all.last(48))), Errc::invalid_argument,
                   "overlap"));
  EXPECT_TRUE(
      says(OUTCOME(EncryptionKey().encrypt({}, all, all)), Errc::invalid_argument, "empty"));
  EXPECT_TRUE(is_blank(buffer));
}

TEST(EncryptionKeys, ForkedChildCannotUseItsParentsAndMayDestroyThem) {
  EncryptionKey key(pattern(32));
  Buffer unit = pattern(512);
  PeerProcess([&](Channel& /*test*/) {
    EXPECT_TRUE(says(OUTCOME(key.encrypt({}, unit, unit)), Errc::invalid_argument, "parent"));
    key = EncryptionKey(pattern(32));
    EXPECT_EQ(OUTCOME(key.encrypt({}, unit, unit)), success);
  }).join();
  EXPECT_EQ(OUTCOME(key.encrypt({}, unit, unit)), success);
}

TEST(EncryptionKeys, MayBeDestroyedWhileOtherThreadsUseThem) {
  const Buffer secret = pattern(64);
  const Buffer plaintext = pattern(16 * kib);
  const Buffer expected =
      model::to_wire({.crypto = Crypto(), .key = secret}, plaintext, 0, plaintext.size()).bytes;
  EncryptionKey key(secret);
  const Transform transform({.crypto = Crypto{.key = &key}});
  std::atomic<int> done = 0;
  const auto use = [&] {
    const auto deadline = std::chrono::steady_clock::now() + patience();
    Outcome outcome;
    while (!outcome.error && std::chrono::steady_clock::now() < deadline) {
      Buffer wire(plaintext.size());
      outcome = OUTCOME(transform.to_wire(plaintext, wire));
      EXPECT_TRUE(outcome.error || wire == expected);
      ++done;
      done.notify_one();
    }
    EXPECT_TRUE(says(outcome, Errc::invalid_argument, "destroyed"));
  };
  const std::array<std::jthread, 3> users{std::jthread(use), std::jthread(use), std::jthread(use)};
  for (int seen = 0; seen < 100 && !HasFailure(); seen = done) {
    done.wait(seen);
  }
  key = EncryptionKey();
}

}  // namespace
}  // namespace verbline::test

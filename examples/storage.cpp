// A client writes plain 4 KiB blocks. The target stores them encrypted, each with a T10-DIF field,
// and so can tell which block is corrupted.

#include <algorithm>
#include <array>
#include <cstring>
#include <future>
#include <iostream>
#include <random>
#include <vector>
#include <verbline/verbline.hpp>

namespace vl = verbline;

namespace {

constexpr std::uint32_t block_size = 4096;
constexpr std::size_t block_count = 16;
constexpr vl::SignatureDomain dif{.block_size = block_size, .ref_remap = true};

/// The client asks this after a read, and the target answers with a bool.
constexpr vl::Tag is_intact = 1;

vl::EncryptionKey random_key() {
  std::array<unsigned, 16> words{};
  std::random_device source;
  std::ranges::generate(words, std::ref(source));
  vl::EncryptionKey key(vl::bytes_of(words));
  explicit_bzero(words.data(), sizeof words);
  return key;
}

/// Configures `mkey` to present `disk` as plain blocks.
void map_disk(vl::Worker& worker, vl::ProtectionDomain& domain, const vl::Mkey& mkey,
              const vl::MemoryRegion& disk, const vl::EncryptionKey& key) {
  const std::array layout{disk.local()};
  const vl::MkeyConfig config{
      .access = vl::MemoryAccess::remote_read | vl::MemoryAccess::remote_write,
      .list = layout,
      .signature = vl::Signature{.memory = dif},
      // Memory has the ciphertext, and a field is checked before its block is decrypted.
      .crypto = vl::Crypto{.key = &key,
                           .encrypt_on_tx = false,
                           .order = vl::SignatureOrder::before_crypto,
                           .data_unit_size = block_size}};
  // An mkey is configured by a work request. A queue pair that is connected to itself is enough.
  vl::QueuePair queue_pair(domain, {.offloads = true});
  queue_pair.connect(queue_pair.descriptor());
  worker.run(queue_pair.execute(vl::WorkRequest::configure_mkey(mkey.key(), config)));
}

vl::Task<> serve(vl::Worker& worker, vl::Mkey& mkey, vl::MutableBytes disk) {
  vl::Endpoint client = co_await worker.accept();
  for (int round = 0; round < 2; ++round) {
    co_await client.tag_recv(is_intact, vl::MutableBytes());
    const std::optional<vl::SignatureError> error = mkey.take_error();
    if (error) {
      std::cout << "Target: " << *error << '\n';
    }
    const bool intact = !error;
    if (round == 0) {
      std::cout << "Target: flipping a bit of block 11\n";
      disk[(11 * (block_size + field_size(dif.type))) + 1000] ^= std::byte{0x20};
    }
    co_await client.tag_send(is_intact, vl::bytes_of(intact));
  }
  co_await client.until_closed();
}

/// The client knows nothing of encryption keys or signature fields.
vl::Task<> use_storage(vl::Worker& worker, vl::Descriptor grant) {
  vl::Endpoint target = co_await worker.connect(grant);
  const vl::RemoteMemory volume = target.import(grant);
  std::vector<std::byte> data(volume.size());
  for (std::size_t index = 0; index < block_count; ++index) {
    const vl::MutableBytes block = vl::MutableBytes(data).subspan(index * block_size, block_size);
    std::ranges::fill(block, static_cast<std::byte>('a' + index));
    co_await target.write(volume, index * block_size, block);
  }
  for (int round = 0; round < 2; ++round) {
    std::vector<std::byte> back(data.size());
    bool intact = false;
    const vl::Result<void> read = co_await vl::as_result(target.read(volume, 0, back));
    co_await target.tag_send(is_intact, vl::Bytes());
    co_await target.tag_recv(is_intact, vl::mutable_bytes_of(intact));
    const char* const found = back == data ? "what it wrote" : "something else";
    std::cout << "Client: read " << (read ? found : "failed with " + read.error().code().message())
              << ", and the target calls it " << (intact ? "intact" : "damaged") << '\n';
  }
  co_await target.close();
}

}  // namespace

int main() try {
  const vl::Context context;
  vl::Worker target(context);
  vl::ProtectionDomain domain(target);
  std::vector<std::byte> disk(block_count * (block_size + field_size(dif.type)));
  const vl::MemoryRegion region = domain.register_memory(disk, vl::MemoryAccess::local_write);
  const vl::EncryptionKey key = random_key();
  vl::Mkey mkey(domain, {.signature = true, .crypto = true});
  map_disk(target, domain, mkey, region, key);
  const vl::Grant grant =
      target.grant(mkey, vl::Access::read | vl::Access::write, {.allow_messages = true});

  // The client could as well be on another host: the descriptor is all that it needs.
  std::future<void> client = std::async(std::launch::async, [descriptor = grant.descriptor()] {
    vl::Worker worker(vl::Context{});
    worker.run(vl::within(std::chrono::seconds(30), use_storage(worker, descriptor)));
  });
  target.run(vl::within(std::chrono::seconds(30), serve(target, mkey, disk)));
  client.get();
  const bool has_plaintext = !std::ranges::search_n(disk, 16, std::byte{'a'}).empty();
  std::cout << "The disk holds " << (has_plaintext ? "plaintext" : "no plaintext") << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

#include "qp/hw/staging.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "memory/sg_copy.hpp"
#include "qp/hw/keys.hpp"

namespace verbline::detail::hw {
namespace {

/// A domain keeps some buffers for the next request, since registering one is slow.
constexpr std::size_t max_spares = 16;
constexpr std::size_t max_spare = 256 * kib;

}  // namespace

bool Staged::is_needed(const Keys& keys, const Wqe& wqe) noexcept {
  return keys.has_emulated_mkeys() && !wqe.options.inline_data &&
         std::ranges::any_of(wqe.buffers(),
                             [&](const LocalBuffer& each) { return keys.is_emulated(each.key); });
}

Staged& Staged::attach(const std::shared_ptr<Keys>& keys, Wqe& wqe) {
  if (of(wqe) == nullptr) {
    const auto size = static_cast<std::uint32_t>(std::min(wqe.length, max_message));
    details_of(wqe).device_state = std::make_unique<Staged>(keys, size);
  }
  return *of(wqe);
}

Staged::Staged(std::shared_ptr<Keys> keys, std::uint32_t size)
    : keys_(std::move(keys)), size_(size) {
  const std::size_t room = round_up(size <= max_spare ? std::bit_ceil(size) : size, page_size());
  std::vector<StagingBuffer>& spares = keys_->spare_staging();
  spares.reserve(max_spares);
  const auto spare = std::ranges::find_if(
      spares, [&](const StagingBuffer& each) { return each.memory.size() == room; });
  if (spare != spares.end()) {
    buffer_ = std::move(*spare);
    spares.erase(spare);
    return;
  }
  buffer_.memory = Mapping::anonymous(room);
  buffer_.region = keys_->ibv().register_memory(keys_->domain(), {buffer_.memory.data(), room},
                                                IBV_ACCESS_LOCAL_WRITE);
}

Staged::~Staged() {
  std::vector<StagingBuffer>& spares = keys_->spare_staging();
  if (size_ <= max_spare && spares.size() < max_spares) {
    spares.push_back(std::move(buffer_));
  }
}

MkeyStatus Staged::transfer(const Wqe& wqe, TransformDirection direction, std::size_t length) {
  if (const MkeyStatus mkey_status = check_buffers(*keys_, wqe.buffers(), direction, length);
      mkey_status != MkeyStatus::none) {
    return mkey_status;
  }
  const KeyedCopyResult result =
      copy_buffers(*keys_, wqe.buffers(), direction, {buffer_.memory.data(), length});
  has_signature_error_ = result.has_signature_error;
  Counters::add(keys_->ibv().counters().copied_bytes, length);
  return result.status;
}

}  // namespace verbline::detail::hw

#include "backends/verbs/staging.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "backends/verbs/keys.hpp"
#include "queues/passage.hpp"

namespace verbline::detail::verbs {
namespace {

/// A domain keeps some buffers for the next request, since registering one is slow.
constexpr std::size_t most_spares = 16;
constexpr std::size_t largest_spare = 256 * kib;

}  // namespace

bool Staged::is_needed(const Keys& keys, const Work& work) noexcept {
  return keys.has_emulated_mkeys() && !work.options.inline_data &&
         std::ranges::any_of(work.buffers(),
                             [&](const LocalBuffer& each) { return keys.is_emulated(each.key); });
}

Staged& Staged::attach(const std::shared_ptr<Keys>& keys, Work& work) {
  if (of(work) == nullptr) {
    const auto size = static_cast<std::uint32_t>(std::min(work.length, longest_message));
    details_of(work).baggage = std::make_unique<Staged>(keys, size);
  }
  return *of(work);
}

Staged::Staged(std::shared_ptr<Keys> keys, std::uint32_t size)
    : keys_(std::move(keys)), size_(size) {
  const std::size_t room =
      round_up(size <= largest_spare ? std::bit_ceil(size) : size, page_size());
  std::vector<StagingBuffer>& spares = keys_->spare_staging();
  spares.reserve(most_spares);
  const auto spare = std::ranges::find_if(
      spares, [&](const StagingBuffer& each) { return each.memory.size() == room; });
  if (spare != spares.end()) {
    buffer_ = std::move(*spare);
    spares.erase(spare);
    return;
  }
  buffer_.memory = Mapping::anonymous(room);
  buffer_.region = keys_->adapter().register_memory(keys_->domain(), {buffer_.memory.data(), room},
                                                    IBV_ACCESS_LOCAL_WRITE);
}

Staged::~Staged() {
  std::vector<StagingBuffer>& spares = keys_->spare_staging();
  if (size_ <= largest_spare && spares.size() < most_spares) {
    spares.push_back(std::move(buffer_));
  }
}

Obstacle Staged::transfer(const Work& work, Way way, std::size_t length) {
  Passage passage(*keys_, work.buffers(), way, length);
  if (const Obstacle obstacle = passage.obstacle(); obstacle != Obstacle::none) {
    return obstacle;
  }
  const MutableBytes bytes(buffer_.memory.data(), length);
  const bool moved = way == Way::to_wire ? passage.read(bytes) : passage.write(bytes);
  has_signature_error_ = passage.has_signature_error();
  Counters::add(keys_->adapter().counters().copied_bytes, length);
  return moved ? Obstacle::none : passage.failure();
}

}  // namespace verbline::detail::verbs

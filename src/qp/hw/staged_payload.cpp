#include "qp/hw/staged_payload.hpp"

#include <algorithm>
#include <utility>

#include "memory/sg_copy.hpp"

namespace verbline::detail::hw {

bool StagedPayload::is_needed(const HwKeyTable& keys, const Wqe& wqe) noexcept {
  return keys.has_emulated_mkeys() && !wqe.options.inline_data &&
         std::ranges::any_of(wqe.buffers(),
                             [&](const LocalBuffer& each) { return keys.is_emulated(each.key); });
}

StagedPayload& StagedPayload::attach(const std::shared_ptr<HwKeyTable>& keys, Wqe& wqe) {
  if (of(wqe) == nullptr) {
    const auto size = static_cast<std::uint32_t>(std::min(wqe.length, max_message));
    details_of(wqe).device_state = std::make_unique<StagedPayload>(keys, size);
  }
  return *of(wqe);
}

StagedPayload::StagedPayload(std::shared_ptr<HwKeyTable> keys, std::uint32_t size)
    : keys_(std::move(keys)), size_(size), buffer_(keys_->staging_buffers().take(size)) {}

StagedPayload::~StagedPayload() { keys_->staging_buffers().give_back(std::move(buffer_)); }

MkeyStatus StagedPayload::transfer(const Wqe& wqe, TransformDirection direction,
                                   std::size_t length) {
  if (const MkeyStatus mkey_status = check_buffers(*keys_, wqe.buffers(), direction, length);
      mkey_status != MkeyStatus::none) {
    return mkey_status;
  }
  const KeyedCopyResult result =
      copy_buffers(*keys_, wqe.buffers(), direction, buffer_->bytes().first(length));
  has_signature_error_ = result.has_signature_error;
  ib::Counters::add(keys_->pd().ibv().counters().copied_bytes, length);
  return result.status;
}

}  // namespace verbline::detail::hw

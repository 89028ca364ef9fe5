#pragma once

#include <memory>

#include "memory/mkey_transfer.hpp"
#include "qp/soft/keys/key_table.hpp"
#include "qp/wqe.hpp"

namespace verbline::detail {

/// The `KeyScope` of a software QP: either the lkeys of a local WQE, or the rkey of a peer's
/// request.
struct QpKeyScope {
  using Entry = LocalBuffer;
  static constexpr auto on_bad_signature = MkeyTransfer::OnBadSignature::record;

  static QpKeyScope local(const SoftKeys& keys, const Wqe& wqe, CopyPolicy& policy) noexcept {
    return {.keys = wqe.options.inline_data ? nullptr : &keys,
            .policy = &policy,
            .wanted = carries_data(wqe.opcode) ? MemoryAccess::none : MemoryAccess::local_write};
  }

  [[nodiscard, gnu::always_inline]] PinnedSpan pin(const Entry& entry) const noexcept {
    if (keys == nullptr) {
      return {.bytes = bytes_at(entry.address, entry.length), .pin = {}};
    }
    return keys->table().pin(keys->domain(), windows, {entry.key, entry.address, entry.length},
                             wanted);
  }
  [[nodiscard]] bool needs_check(const PinnedSpan& span, CopyStep step) const noexcept {
    return span.needs_check(*policy, step);
  }
  [[nodiscard]] std::shared_ptr<MkeyState> find_mkey(const Entry& entry) const noexcept {
    return keys != nullptr ? keys->find_mkey(entry.key) : nullptr;
  }

  /// Says why a request for `entries` has failed with `status`. It names the first entry that is
  /// refused now.
  [[nodiscard, gnu::cold]] KeyFault diagnose(std::span<const Entry> entries,
                                             MkeyStatus status) const {
    if (status == MkeyStatus::memory_fault) {
      return {Refusal::memory_fault, std::string(explain(status))};
    }
    KeyFault through_mkey;
    for (const Entry& entry : entries) {
      if (pin(entry)) {
        continue;
      }
      KeyFault fault = keys->table().diagnose(keys->domain(), windows,
                                              {entry.key, entry.address, entry.length}, wanted);
      if (fault.refusal != Refusal::mkey) {
        return fault;
      }
      if (through_mkey.refusal == Refusal::unknown) {
        through_mkey = std::move(fault);
      }
    }
    if (status != MkeyStatus::refused &&
        through_mkey.text.find(explain(status)) == std::string::npos) {
      through_mkey.text = explain(status);
    }
    return through_mkey;
  }

  /// Null for inline data, which is stored in the WQE and has no key.
  const SoftKeys* keys = nullptr;
  /// The memory windows that a peer's request may use. Null for a local WQE.
  const BoundWindows* windows = nullptr;
  CopyPolicy* policy = nullptr;
  MemoryAccess wanted = MemoryAccess::none;
};

}  // namespace verbline::detail

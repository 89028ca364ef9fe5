#include <algorithm>

#include "endpoint/connection.hpp"
#include "endpoint/worker_tables.hpp"

// A sender that is stopped, or busy with something else, sends no more data of a message that a
// receive has matched. If that receive accepts any sender, it can be reassigned to another peer's
// message.

namespace verbline::detail {
namespace {

/// How many of the most recently matched messages are examined, so that an arrival costs little.
constexpr int max_scanned = 16;

}  // namespace

void MessageReceiver::note_overtaking(const TagInfo& later, InboundMessage* last_earlier) noexcept {
  InboundMessage* message = last_earlier;
  for (int scanned = 0; message != nullptr && scanned < max_scanned; ++scanned) {
    message->is_overtaken |= matches(message->receive->filter, later);
    message = bound_.before(*message);
  }
  if (message != nullptr) {
    overtaken_up_to_ = std::max(overtaken_up_to_, message->binding);
  }
}

/// The newest message whose receive can be reassigned to another peer's message. This peer's
/// messages must still be matched in order, so no later message that matches the receive may have
/// been given to another receive.
InboundMessage* MessageReceiver::find_yieldable() const {
  InboundMessage* message = bound_.last();
  for (int scanned = 0; message != nullptr && scanned < max_scanned;
       ++scanned, message = bound_.before(*message)) {
    const TagFilter& filter = message->receive->filter;
    bool is_overtaken = message->is_overtaken || message->binding <= overtaken_up_to_;
    for (const InboundMessage* later = bound_.after(*message); later != nullptr;
         later = bound_.after(*later)) {
      is_overtaken |= matches(filter, later->info);
    }
    if (filter.sender == PeerId::none && (message == &eager_ || message->cts_sent) &&
        !is_overtaken &&
        connection_->tables().tags().unexpected().find_unstalled(filter, connection_) != nullptr) {
      return message;
    }
  }
  return nullptr;
}

void MessageReceiver::yield_receives() {
  WorkerTables& tables = connection_->tables();
  while (InboundMessage* message = connection_->is_stalled() ? find_yieldable() : nullptr) {
    ReceiveRequest& receive = *message->receive;
    withdraw(*message);
    tables.tags().post(receive);
  }
  if (bound_.empty() || !connection_->is_stalled()) {
    Hook<Stalled>::unlink();
  } else if (!Hook<Stalled>::linked()) {
    tables.tags().stalled().push_back(*this);
  }
}

}  // namespace verbline::detail

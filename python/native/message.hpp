#pragma once

#include <memory>
#include <utility>
#include <verbline/active_message.hpp>
#include <verbline/tag.hpp>

#include "operation.hpp"
#include "owned.hpp"

namespace verbline::python {

/// The parts of an active message that never change are copied, so they outlive `close`.
struct PyMessage {
  PyMessage(std::shared_ptr<Driver> driver, ActiveMessage received);

  Owned<ActiveMessage> message;
  AmId id = 0;
  std::uint64_t sender = 0;
  std::uint64_t payload_size = 0;
  bool is_call = false;
  nb::bytes header;
  /// `None` while the payload is with the sender.
  nb::object payload;
};

/// The arguments of an active message that this side sends.
struct Outgoing {
  Outgoing(nb::handle queue, nb::handle head, nb::handle data)
      : id(to_unsigned<AmId>(queue, "id")),
        header(held.source(head, "header")),
        payload(held.source(data, "payload")) {}

  OperationBuffers held;
  AmId id;
  Bytes header;
  Bytes payload;
};

/// Converts the value of `am_recv` or `call`.
inline auto to_message(std::shared_ptr<Driver> driver) {
  return [driver = std::move(driver)](ActiveMessage message) {
    return nb::cast(PyMessage(driver, std::move(message)));
  };
}

nb::object to_tag_info(const TagInfo& info);

inline TagMask to_mask(nb::handle mask) {
  return mask.is_none() ? TagMask::exact : TagMask{to_unsigned(mask, "mask")};
}

/// Defines the receives that a worker and an endpoint both have. `receiver` returns the one or the
/// other, under the lock.
template <class Self, class Receiver>
void def_tag_receives(nb::class_<Self>& type, Receiver receiver) {
  const auto any = nb::arg().none();
  type.def(
      "tag_recv",
      [receiver](Self& self, nb::handle tag, nb::handle mask, nb::handle buffer,
                 nb::handle timeout) {
        OperationBuffers held;
        const auto targets = held.targets(buffer, "buffer");
        return start(
            self.driver(), std::move(held), to_timeout(timeout),
            [&, wanted = to_unsigned(tag, "tag"), bits = to_mask(mask)] {
              return targets.size() == 1 ? receiver(self).tag_recv(wanted, bits, targets.front())
                                         : receiver(self).tag_recv(wanted, bits, targets);
            },
            to_tag_info);
      },
      any, any, any, any);
  type.def(
      "tag_probe",
      [receiver](Self& self, nb::handle tag, nb::handle mask, nb::handle timeout) {
        return start(
            self.driver(), {}, to_timeout(timeout),
            [&, wanted = to_unsigned(tag, "tag"), bits = to_mask(mask)] {
              return receiver(self).tag_probe(wanted, bits);
            },
            to_tag_info);
      },
      any, any, any);
  type.def(
      "tag_discard",
      [receiver](Self& self, nb::handle tag, nb::handle mask) {
        return self.driver()->locked([&, wanted = to_unsigned(tag, "tag"), bits = to_mask(mask)] {
          return receiver(self).tag_discard(wanted, bits);
        });
      },
      any, any);
}

/// Defines `Message`.
void bind_message(nb::module_& module);

}  // namespace verbline::python

#include "message.hpp"

#include "package.hpp"

namespace verbline::python {
namespace {

PyOperation fetch(PyMessage& self, nb::handle buffer, nb::handle timeout) {
  OperationBuffers held;
  const MutableBytes target = held.target(buffer, "buffer");
  return start(self.message.driver(), std::move(held), to_timeout(timeout),
               [&] { return self.message.get().fetch(target); });
}

PyOperation fetch_bytes(PyMessage& self, nb::handle timeout) {
  // Python code cannot see this object until the fetch has filled it.
  const nb::object result = checked(PyBytes_FromStringAndSize(
      nullptr,
      static_cast<Py_ssize_t>(std::min<std::uint64_t>(self.payload_size, PY_SSIZE_T_MAX))));
  OperationBuffers held;
  const Bytes room = held.source(result, "payload");
  return start(
      self.message.driver(), std::move(held), to_timeout(timeout),
      [&] { return self.message.get().fetch({const_cast<std::byte*>(room.data()), room.size()}); },
      [result] { return nb::borrow(result); });
}

PyOperation reply(PyMessage& self, bool is_response, nb::handle id, nb::handle header,
                  nb::handle payload, nb::handle timeout) {
  Outgoing answer(id, header, payload);
  return start(self.message.driver(), std::move(answer.held), to_timeout(timeout), [&] {
    const ActiveMessage& message = self.message.get();
    return is_response ? message.respond(answer.header, answer.payload)
                       : message.reply(answer.id, answer.header, answer.payload);
  });
}

}  // namespace

PyMessage::PyMessage(std::shared_ptr<Driver> driver, ActiveMessage received)
    : message(std::move(driver), "message", std::move(received)) {
  Bytes head;
  std::optional<Bytes> data;
  message.use([&](const ActiveMessage& own) {
    id = own.id();
    sender = static_cast<std::uint64_t>(own.sender());
    payload_size = own.payload_size();
    is_call = own.is_call();
    head = own.header();
    data = own.payload();
  });
  header = to_python(head);
  payload = data ? nb::object(to_python(*data)) : nb::object(nb::none());
}

nb::object to_tag_info(const TagInfo& info) {
  return make_named_tuple(
      package().tag_info,
      nb::make_tuple(info.tag, info.length, static_cast<std::uint64_t>(info.sender)));
}

void bind_message(nb::module_& module) {
  const auto any = nb::arg().none();
  nb::class_<PyMessage>(module, "Message", nb::pooled())
      .def_ro("id", &PyMessage::id)
      .def_ro("sender", &PyMessage::sender)
      .def_ro("payload_size", &PyMessage::payload_size)
      .def_ro("is_call", &PyMessage::is_call)
      .def_ro("header", &PyMessage::header)
      .def_ro("payload", &PyMessage::payload)
      .def("fetch", fetch, any, any)
      .def("fetch_bytes", fetch_bytes, any)
      .def("reply", reply, nb::arg(), any, any, any, any)
      .def("decline", [](PyMessage& self) { self.message.use(&ActiveMessage::decline); })
      .def("close", [](PyMessage& self) { self.message.close(); });
}

}  // namespace verbline::python

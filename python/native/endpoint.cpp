#include "endpoint.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <cstring>
#include <verbline/combinators.hpp>

#include "endpoint/counter_fields.hpp"
#include "message.hpp"
#include "operation.hpp"

namespace verbline::python {
namespace {

using PyRemoteMemory = Owned<RemoteMemory>;

Task<> flush_and_destroy(Endpoint endpoint) {
  static_cast<void>(co_await as_result(endpoint.flush()));
}

/// The method for an operation that takes no arguments.
template <auto operation>
PyOperation plain(PyEndpoint& self, nb::handle timeout) {
  return start(self.driver(), {}, to_timeout(timeout), [&] { return (self.get().*operation)(); });
}

PyOperation tag_send(PyEndpoint& self, nb::handle tag, nb::handle data, bool is_sync,
                     nb::handle timeout) {
  const Tag value = to_unsigned(tag, "tag");
  OperationBuffers held;
  const std::span<const Bytes> sources = held.sources(data, "data");
  return start(self.driver(), std::move(held), to_timeout(timeout), [&] {
    const auto send = [&](auto buffers) {
      return is_sync ? self.get().tag_send_sync(value, buffers)
                     : self.get().tag_send(value, buffers);
    };
    return sources.size() == 1 ? send(sources.front()) : send(sources);
  });
}

PyOperation am_send(PyEndpoint& self, nb::handle id, nb::handle header, nb::handle payload,
                    nb::handle timeout) {
  Outgoing message(id, header, payload);
  return start(self.driver(), std::move(message.held), to_timeout(timeout),
               [&] { return self.get().am_send(message.id, message.header, message.payload); });
}

PyOperation call(PyEndpoint& self, nb::handle id, nb::handle header, nb::handle payload,
                 nb::handle timeout) {
  Outgoing message(id, header, payload);
  const CallOptions options{.timeout =
                                to_timeout(timeout).value_or(std::chrono::nanoseconds::max())};
  return start(
      self.driver(), std::move(message.held), {},
      [&] { return self.get().call(message.id, message.header, message.payload, options); },
      to_message(self.driver()));
}

PyOperation am_recv(PyEndpoint& self, nb::handle id, nb::handle timeout) {
  const auto queue = to_unsigned<AmId>(id, "id");
  return start(
      self.driver(), {}, to_timeout(timeout), [&] { return self.get().am_recv(queue); },
      to_message(self.driver()));
}

PyOperation stream_send(PyEndpoint& self, nb::handle data, nb::handle timeout) {
  OperationBuffers held;
  const Bytes source = held.source(data, "data");
  return start(self.driver(), std::move(held), to_timeout(timeout),
               [&] { return self.get().stream_send(source); });
}

template <auto operation>
PyOperation stream_recv(PyEndpoint& self, nb::handle buffer, nb::handle timeout) {
  OperationBuffers held;
  const MutableBytes target = held.target(buffer, "buffer");
  return start(self.driver(), std::move(held), to_timeout(timeout),
               [&] { return (self.get().*operation)(target); });
}

/// Starts what `make` returns for the endpoint, the remote memory and the transfer's options.
template <class Make>
PyOperation transfer(PyEndpoint& self, PyRemoteMemory& memory, OperationBuffers& held,
                     nb::handle notify, nb::handle notice_data, nb::handle timeout, Make make) {
  memory.check_worker(self.driver());
  TransferOptions options{.notice_data = held.source(notice_data, "notice_data")};
  if (!notify.is_none()) {
    options.notify = to_unsigned(notify, "notify");
  }
  return start(self.driver(), std::move(held), to_timeout(timeout),
               [&] { return make(self.get(), memory.get(), options); });
}

PyOperation access_range(PyEndpoint& self, bool is_write, PyRemoteMemory& memory, nb::handle offset,
                         nb::handle local, nb::handle notify, nb::handle notice_data,
                         nb::handle timeout) {
  const std::uint64_t at = to_unsigned(offset, "offset");
  OperationBuffers held;
  const Bytes source = is_write ? held.source(local, "data") : Bytes();
  const MutableBytes target = is_write ? MutableBytes() : held.target(local, "buffer");
  return transfer(self, memory, held, notify, notice_data, timeout,
                  [&](Endpoint& peer, const RemoteMemory& remote, TransferOptions options) {
                    return is_write ? peer.write(remote, at, source, options)
                                    : peer.read(remote, at, target, options);
                  });
}

PyOperation access_batch(PyEndpoint& self, bool is_write, PyRemoteMemory& memory,
                         nb::handle offsets, nb::handle local, nb::handle local_offsets,
                         nb::handle sizes, nb::handle notify, nb::handle notice_data,
                         nb::handle timeout) {
  const OperationBuffers::Batch batch{
      .offsets = offsets, .local = local, .local_offsets = local_offsets, .sizes = sizes};
  OperationBuffers held;
  const auto sources = is_write ? held.source_pieces(batch) : std::span<const Piece>();
  const auto targets = is_write ? std::span<const MutablePiece>() : held.target_pieces(batch);
  return transfer(self, memory, held, notify, notice_data, timeout,
                  [&](Endpoint& peer, const RemoteMemory& remote, TransferOptions options) {
                    return is_write ? peer.write(remote, sources, options)
                                    : peer.read(remote, targets, options);
                  });
}

/// With `is_swap`, it replaces `expected` by `operand`. Otherwise it adds `operand`.
PyOperation atomic(PyEndpoint& self, PyRemoteMemory& memory, nb::handle offset, nb::handle operand,
                   nb::handle expected, bool is_swap, nb::handle timeout) {
  memory.check_worker(self.driver());
  const std::uint64_t at = to_unsigned(offset, "offset");
  const std::uint64_t value = to_unsigned(operand, is_swap ? "desired" : "addend");
  const std::uint64_t old = is_swap ? to_unsigned(expected, "expected") : 0;
  return start(self.driver(), {}, to_timeout(timeout), [&] {
    return is_swap ? self.get().compare_swap(memory.get(), at, old, value)
                   : self.get().fetch_add(memory.get(), at, value);
  });
}

PyRemoteMemory leased_memory(PyEndpoint& self, nb::handle key) {
  const Buffer buffer(key, "key");
  if (buffer.bytes().size() != sizeof(LeaseKey)) {
    throw detail::make_error(Errc::invalid_argument, "the key has {} bytes, but a lease's has {}",
                             buffer.bytes().size(), sizeof(LeaseKey));
  }
  const auto lease = value_of<LeaseKey>(buffer.bytes());
  return {self.driver(), "remote memory",
          self.use([&](Endpoint& peer) { return peer.leased_memory(lease); })};
}

nb::dict counters(PyEndpoint& self) {
  const EndpointCounters values = self.use(&Endpoint::counters);
  nb::dict result;
  for (const detail::CounterField& field : detail::endpoint_counter_fields) {
    result[nb::cast(field.name)] = values.*field.member;
  }
  return result;
}

void bind_remote_memory(nb::module_& module) {
  nb::class_<PyRemoteMemory>(module, "RemoteMemory")
      .def("size", [](PyRemoteMemory& self) { return self.use(&RemoteMemory::size); })
      .def("access",
           [](PyRemoteMemory& self) { return static_cast<int>(self.use(&RemoteMemory::access)); })
      .def("path", [](PyRemoteMemory& self) { return to_string(self.use(&RemoteMemory::path)); })
      .def("close", &PyRemoteMemory::close);
}

}  // namespace

PyEndpoint::~PyEndpoint() {
  if (is_owner_ && driver() != nullptr && !driver()->is_inherited()) {
    use([this](Endpoint& endpoint) {
      if (!driver()->is_closed() && endpoint.is_open()) {
        driver()->spawn(flush_and_destroy(std::move(endpoint)));
      }
    });
  }
}

void bind_endpoint(nb::module_& module) {
  bind_remote_memory(module);
  const auto any = nb::arg().none();
  const auto arg = nb::arg();
  nb::class_<PyEndpoint> type(module, "Endpoint");
  def_tag_receives(type, [](PyEndpoint& self) -> Endpoint& { return self.get(); });
  type.def("tag_send", tag_send, any, any, arg, any)
      .def("am_send", am_send, any, any, any, any)
      .def("am_recv", am_recv, any, any)
      .def("call", call, any, any, any, any)
      .def("stream_send", stream_send, any, any)
      .def("stream_recv_some", stream_recv<&Endpoint::stream_recv_some>, any, any)
      .def("stream_recv_exactly", stream_recv<&Endpoint::stream_recv_exactly>, any, any)
      .def("stream_shutdown", plain<&Endpoint::stream_shutdown>, any)
      .def("access_range", access_range, arg, arg, any, any, any, any, any)
      .def("access_batch", access_batch, arg, arg, any, any, any, any, any, any, any)
      .def("atomic", atomic, arg, any, any, any, arg, any)
      .def("confirm_cancelled", plain<&Endpoint::confirm_cancelled>, any)
      .def("flush", plain<&Endpoint::flush>, any)
      .def("close", plain<&Endpoint::close>, any)
      .def("until_closed", plain<&Endpoint::until_closed>, any)
      .def("import_grant",
           [](PyEndpoint& self, const Descriptor& descriptor) {
             return PyRemoteMemory(self.driver(), "remote memory", self.use([&](Endpoint& peer) {
               return peer.import(descriptor);
             }));
           })
      .def("leased_memory", leased_memory, any)
      .def("abort",
           [](PyEndpoint& self) {
             if (!self.driver()->is_inherited()) {
               self.use(&Endpoint::abort);
             }
           })
      .def("is_open",
           [](PyEndpoint& self) {
             return !self.driver()->is_inherited() && self.use(&Endpoint::is_open);
           })
      .def("id",
           [](PyEndpoint& self) { return static_cast<std::uint64_t>(self.use(&Endpoint::id)); })
      .def("is_same",
           [](PyEndpoint& self, PyEndpoint& other) {
             return self.driver() == other.driver() &&
                    self.use([&](const Endpoint& own) { return own.id() == other.get().id(); });
           })
      .def("name", [](PyEndpoint& self) { return self.use(&Endpoint::name); })
      .def("transport", [](PyEndpoint& self) { return to_string(self.use(&Endpoint::transport)); })
      .def("transport_reason",
           [](PyEndpoint& self) { return self.use(&Endpoint::transport_reason); })
      .def("is_encrypted", [](PyEndpoint& self) { return self.use(&Endpoint::is_encrypted); })
      .def("private_data",
           [](PyEndpoint& self) { return to_python(self.use(&Endpoint::private_data)); })
      .def("counters", counters);
}

}  // namespace verbline::python

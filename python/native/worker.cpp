#include "worker.hpp"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <memory>
#include <sstream>
#include <string>
#include <utility>

#include "endpoint.hpp"
#include "grant.hpp"
#include "loop_driver.hpp"
#include "message.hpp"
#include "operation.hpp"
#include "peer_source.hpp"
#include "thread_driver.hpp"

namespace verbline::python {
namespace {

/// The worker's own source of peers: those that connect by descriptor.
using PyWorker = Owned<PeerSource<Endpoint>>;
using PyConnectionRequest = Owned<ConnectionRequest>;

struct Listening {
  explicit Listening(Listener made)
      : listener(std::make_unique<Listener>(std::move(made))),
        endpoints([own = listener.get()] { return own->accept(); }),
        requests([own = listener.get()] { return own->next_request(); }) {}

  std::unique_ptr<Listener> listener;
  PeerSource<Endpoint> endpoints;
  PeerSource<ConnectionRequest> requests;
};
using PyListener = Owned<Listening>;

template <class F>
auto use_worker(PyWorker& self, F function, bool is_slow = false) {
  return self.driver()->locked([&] { return std::invoke(function, self.driver()->worker()); },
                               is_slow);
}

/// Starts a wait for the next peer of the `PeerSource` that `source` returns under the lock.
template <class GetSource, class Convert>
PyOperation next_peer(const std::shared_ptr<Driver>& driver, nb::handle timeout, GetSource source,
                      Convert convert) {
  return start(
      driver, {}, to_timeout(timeout), [&] { return source().next(); }, std::move(convert),
      [&] { return source().put_back(); });
}

void make_worker(PyWorker* self, const Context& context, bool is_blocking, nb::handle budget,
                 nb::handle spin, nb::handle keep_alive, nb::handle handshake_timeout,
                 nb::handle port, const std::string& advertise) {
  using std::chrono::ceil;
  using std::chrono::milliseconds;
  WorkerOptions options{
      .unmatched_budget = to_unsigned(budget, "unmatched_budget"),
      .spin = to_duration(spin, "spin"),
      .keep_alive = ceil<milliseconds>(to_duration(keep_alive, "keep_alive")),
      .handshake_timeout = ceil<milliseconds>(to_duration(handshake_timeout, "handshake_timeout")),
      .advertise = advertise};
  if (!port.is_none()) {
    options.port = to_unsigned<std::uint16_t>(port, "port");
  }
  const std::shared_ptr<Driver> driver =
      is_blocking ? std::shared_ptr<Driver>(make_driver<ThreadDriver>(context, options))
                  : make_driver<LoopDriver>(context, options);
  new (self)
      PyWorker(driver, "worker",
               PeerSource<Endpoint>([own = driver.get()] { return own->worker().accept(); }));
}

template <class Target>
PyOperation connect(PyWorker& self, const Target& target, const std::string& transports,
                    const nb::bytes& key, nb::handle private_data, nb::handle timeout) {
  const Buffer data(private_data, "private_data");
  const ConnectOptions options{.transports = Transports::parse(transports),
                               .key = {key.c_str(), key.size()},
                               .private_data = data.bytes()};
  return start(
      self.driver(), {}, to_timeout(timeout),
      [&] { return self.driver()->worker().connect(target, options); }, to_endpoint(self.driver()));
}

PyListener listen(PyWorker& self, const std::string& address, const nb::bytes& key,
                  bool share_port) {
  const ListenOptions options{.key = {key.c_str(), key.size()}, .share_port = share_port};
  return {
      self.driver(), "listener",
      use_worker(
          self, [&](Worker& worker) { return Listening(worker.listen(address, options)); }, true)};
}

PyOperation receive_active(PyWorker& self, nb::handle id, nb::handle timeout) {
  const bool takes_any = id.is_none();
  const AmId queue = takes_any ? AmId{} : to_unsigned<AmId>(id, "id");
  return start(
      self.driver(), {}, to_timeout(timeout),
      [&] {
        Worker& worker = self.driver()->worker();
        return takes_any ? worker.am_recv() : worker.am_recv(queue);
      },
      to_message(self.driver()));
}

void bind_listener(nb::module_& module) {
  const auto any = nb::arg().none();
  nb::class_<PyConnectionRequest>(module, "ConnectionRequest")
      .def("remote_address",
           [](PyConnectionRequest& self) {
             return to_string(self.use(&ConnectionRequest::remote_address));
           })
      .def("private_data",
           [](PyConnectionRequest& self) {
             return to_python(self.use([](const ConnectionRequest& request) {
               const Bytes data = request.private_data();
               return std::vector(data.begin(), data.end());
             }));
           })
      .def(
          "accept",
          [](PyConnectionRequest& self, nb::handle private_data, nb::handle timeout) {
            const Buffer data(private_data, "private_data");
            return start(
                self.driver(), {}, to_timeout(timeout),
                [&] { return self.get().accept(data.bytes()); }, to_endpoint(self.driver()));
          },
          any, any)
      .def("reject",
           [](PyConnectionRequest& self, const std::string& reason) {
             self.use([&](ConnectionRequest& request) { request.reject(reason); });
           })
      .def("close", &PyConnectionRequest::close);

  nb::class_<PyListener>(module, "Listener")
      .def("address",
           [](PyListener& self) {
             return to_string(self.use([](Listening& own) { return own.listener->address(); }));
           })
      .def(
          "accept",
          [](PyListener& self, nb::handle timeout) {
            return next_peer(
                self.driver(), timeout, [&]() -> auto& { return self.get().endpoints; },
                to_endpoint(self.driver()));
          },
          any)
      .def(
          "next_request",
          [](PyListener& self, nb::handle timeout) {
            return next_peer(
                self.driver(), timeout, [&]() -> auto& { return self.get().requests; },
                [driver = self.driver()](ConnectionRequest request) {
                  return nb::cast(
                      PyConnectionRequest(driver, "connection request", std::move(request)));
                });
          },
          any)
      .def("close", &PyListener::close);
}

}  // namespace

void bind_worker(nb::module_& module) {
  bind_listener(module);
  const auto any = nb::arg().none();
  const auto arg = nb::arg();
  nb::class_<PyWorker> type(module, "Worker");
  def_tag_receives(type, [](PyWorker& self) -> Worker& { return self.driver()->worker(); });
  type.def("__init__", make_worker, arg, arg, any, any, any, any, any, arg)
      .def("address", [](PyWorker& self) { return use_worker(self, &Worker::address); })
      .def("listen", listen)
      .def("connect", connect<std::string>, arg, arg, arg, any, any)
      .def("connect_by_descriptor", connect<Descriptor>, arg, arg, arg, any, any)
      .def(
          "accept",
          [](PyWorker& self, nb::handle timeout) {
            return next_peer(
                self.driver(), timeout, [&]() -> auto& { return self.get(); },
                to_endpoint(self.driver()));
          },
          any)
      .def(
          "endpoint",
          [](PyWorker& self, nb::handle id) {
            const PeerId peer{to_unsigned(id, "id")};
            return PyEndpoint(self.driver(),
                              use_worker(self, [&](Worker& own) { return own.endpoint(peer); }),
                              false);
          },
          any)
      .def("am_recv", receive_active, any, any)
      .def(
          "try_tag_probe",
          [](PyWorker& self, nb::handle tag, nb::handle mask) {
            const std::optional<TagInfo> info =
                use_worker(self, [wanted = to_unsigned(tag, "tag"), bits = to_mask(mask)](
                                     Worker& own) { return own.try_tag_probe(wanted, bits); });
            return info ? to_tag_info(*info) : nb::object(nb::none());
          },
          any, any)
      .def(
          "grant",
          [](PyWorker& self, const Context& context, nb::handle buffers, nb::handle access,
             bool strict, bool allow_messages, const std::string& name) {
            return make_grant(self.driver(), context, buffers, to_access(access),
                              {.strict = strict, .allow_messages = allow_messages, .name = name});
          },
          arg, any, any, arg, arg, arg)
      .def(
          "flush",
          [](PyWorker& self, nb::handle timeout) {
            return start(self.driver(), {}, to_timeout(timeout),
                         [&] { return self.driver()->worker().flush(); });
          },
          any)
      .def(
          "close_endpoints",
          [](PyWorker& self, nb::handle timeout) {
            return start(self.driver(), {}, to_timeout(timeout),
                         [&] { return self.driver()->close_endpoints(); });
          },
          any)
      .def("abort", [](PyWorker& self) { self.driver()->close(false); })
      .def("is_open",
           [](PyWorker& self) {
             Driver& driver = *self.driver();
             return !driver.is_inherited() && driver.locked([&] { return !driver.is_closed(); });
           })
      .def("event_fd", [](PyWorker& self) { return use_worker(self, &Worker::event_fd); })
      .def("turn",
           [](PyWorker& self) {
             LoopDriver::Turn turn = dynamic_cast<LoopDriver&>(*self.driver()).turn();
             return std::pair(std::move(turn.ended), turn.is_armed);
           })
      .def("metrics",
           [](PyWorker& self) { return to_prometheus(use_worker(self, &Worker::metrics)); })
      .def("info", [](PyWorker& self) {
        std::ostringstream text;
        use_worker(self, [&](Worker& own) { own.print_info(text); }, true);
        return text.str();
      });
}

}  // namespace verbline::python

#include "grant.hpp"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/unique_ptr.h>

#include <utility>

#include "endpoint.hpp"
#include "memory.hpp"
#include "operation.hpp"
#include "package.hpp"

namespace verbline::python {
namespace {

using PyLease = Owned<Lease>;

nb::object to_notice(const Notice& notice) {
  return make_named_tuple(package().notice,
                          nb::make_tuple(notice.value, notice.length, to_python(notice.data),
                                         static_cast<std::uint64_t>(notice.sender)));
}

/// Defines what a grant and a lease both have. `owned` returns the one or the other.
template <class Self, class GetOwned>
void def_notices(nb::class_<Self>& type, GetOwned owned) {
  type.def(
      "next_notice",
      [owned](Self& self, nb::handle timeout) {
        return start(
            owned(self).driver(), {}, to_timeout(timeout),
            [&] { return owned(self).get().next_notice(); }, to_notice);
      },
      nb::arg().none());
  type.def("try_next_notice", [owned](Self& self) {
    const std::optional<Notice> notice =
        owned(self).use([](auto& source) { return source.try_next_notice(); });
    return notice ? to_notice(*notice) : nb::object(nb::none());
  });
}

PyLease make_lease(PyGrant& self, PyEndpoint& peer, nb::handle offsets, nb::handle sizes,
                   nb::handle access, nb::handle duration) {
  peer.check_worker(self.grant.driver());
  const std::vector<std::uint64_t> starts = to_integers(offsets, "offsets");
  const std::vector<std::uint64_t> lengths = to_sizes(sizes, starts.size());
  std::vector<ByteRange> ranges(starts.size());
  for (std::size_t index = 0; index < ranges.size(); ++index) {
    ranges[index] = {.offset = starts[index], .size = lengths[index]};
  }
  const Access rights = to_access(access);
  LeaseOptions options;
  if (!duration.is_none()) {
    options.deadline = Clock::now() + to_duration(duration, "duration");
  }
  return {peer.driver(), "lease", self.grant.use([&](Grant& grant) {
            return grant.lease(peer.get(), ranges, rights, options);
          })};
}

void bind_descriptor(nb::module_& module) {
  nb::class_<Descriptor>(module, "Descriptor")
      .def_static(
          "parse",
          [](const nb::bytes& text) { return Descriptor::parse({text.c_str(), text.size()}); })
      .def_static("load", Descriptor::load, nb::call_guard<WithoutGil>())
      .def("save", &Descriptor::save, nb::call_guard<WithoutGil>())
      .def("token", &Descriptor::token)
      .def("describe", &Descriptor::describe)
      .def("kind", [](const Descriptor& self) { return static_cast<int>(self.kind()); })
      .def("size", &Descriptor::size)
      .def("access", [](const Descriptor& self) { return static_cast<int>(self.access()); });
}

}  // namespace

PyGrant make_grant(const std::shared_ptr<Driver>& driver, const Context& context,
                   nb::handle buffers, Access access, GrantOptions options) {
  const std::vector<nb::object> items = items_of(buffers);
  std::vector<nb::object> memories;
  std::vector<const Region*> regions;
  for (const nb::object& item : items) {
    Buffer buffer(item, "memory");
    const Bytes bytes = allows(Access::read, access) ? buffer.bytes() : buffer.writable();
    // Peers can map an array that lies in allocated memory, so it must not be registered anew.
    Memory* known = nullptr;
    if (!nb::try_cast(item, known)) {
      known = Memory::find_allocated(bytes);
    }
    // A grant of a list covers all of each region.
    if (known != nullptr && (items.size() == 1 || known->region().size() == bytes.size())) {
      memories.push_back(nb::find(known));
      if (items.size() == 1) {
        options.offset = static_cast<std::uint64_t>(bytes.data() - known->region().data());
        options.size = bytes.size();
      }
    } else {
      memories.push_back(nb::cast(std::make_unique<Memory>(context, std::move(buffer))));
    }
    regions.push_back(&nb::cast<Memory&>(memories.back()).region());
  }
  Grant grant = driver->locked([&] {
    return regions.size() == 1 ? driver->worker().grant(*regions.front(), access, options)
                               : driver->worker().grant(regions, access, options);
  });
  return {.memories = std::move(memories), .grant = {driver, "grant", std::move(grant)}};
}

void bind_grant(nb::module_& module) {
  bind_descriptor(module);
  const auto any = nb::arg().none();

  nb::class_<PyLease> lease(module, "Lease");
  def_notices(lease, [](PyLease& self) -> PyLease& { return self; });
  lease
      .def("key",
           [](PyLease& self) {
             const LeaseKey key = self.use(&Lease::key);
             return to_python(bytes_of(key));
           })
      .def("revoke", [](PyLease& self) { self.use(&Lease::revoke); })
      .def("close", &PyLease::close);

  nb::class_<PyGrant> grant(module, "Grant", nb::is_weak_referenceable());
  def_notices(grant, [](PyGrant& self) -> Owned<Grant>& { return self.grant; });
  grant
      .def(
          "descriptor",
          [](PyGrant& self) { return self.grant.use([](Grant& own) { return own.descriptor(); }); })
      .def("revoke",
           [](PyGrant& self) {
             return start(self.grant.driver(), {}, {}, [&] { return self.grant.get().revoke(); });
           })
      .def("lease", make_lease, nb::arg(), any, any, any, any)
      .def("close", [](PyGrant& self) {
        self.grant.close();
        [[maybe_unused]] const std::vector<nb::object> released = std::move(self.memories);
      });
}

}  // namespace verbline::python

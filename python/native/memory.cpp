#include "memory.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/unique_ptr.h>

#include <array>
#include <map>
#include <memory>
#include <string>
#include <utility>

#include "arguments.hpp"
#include "package.hpp"

namespace verbline::python {
namespace {

/// By the address of the first byte. It is guarded by the GIL, and never destroyed.
std::map<const std::byte*, Memory*, std::greater<>>& allocations() {
  static auto* all = new std::map<const std::byte*, Memory*, std::greater<>>;
  return *all;
}

int export_buffer(PyObject* self, Py_buffer* view, int flags) noexcept {
  if (!nb::inst_ready(self)) {
    view->obj = nullptr;
    PyErr_SetString(PyExc_BufferError, "the memory is not initialised");
    return -1;
  }
  const Memory& memory = *nb::inst_ptr<Memory>(self);
  return PyBuffer_FillInfo(view, self, memory.region().data(),
                           static_cast<Py_ssize_t>(memory.region().size()),
                           memory.is_read_only() ? 1 : 0, flags);
}

void make_context(Context* self, const std::string& transports, const std::string& interfaces,
                  const std::string& device, std::optional<bool> direct_access,
                  std::optional<Encryption> encryption, std::optional<LogLevel> log_level) {
  const ContextOptions options{.transports = Transports::parse(transports),
                               .interfaces = interfaces,
                               .log_level = log_level,
                               .direct_access = direct_access,
                               .verbs = {.device = device},
                               .encryption = encryption};
  new (self) Context(options, write_log);
}

}  // namespace

Memory::Memory(Region region) : region_(std::move(region)) {
  if (region_.size() != 0) {
    allocations().emplace(region_.data(), this);
  }
}

Memory::Memory(const Context& context, Buffer buffer)
    : buffer_(std::move(buffer)),
      region_(buffer_->is_read_only() ? context.register_read_only(buffer_->bytes())
                                      : context.register_memory(buffer_->writable())) {}

Memory::~Memory() {
  if (!buffer_ && region_.size() != 0) {
    allocations().erase(region_.data());
  }
}

Memory* Memory::find_allocated(Bytes bytes) noexcept {
  const auto found = allocations().lower_bound(bytes.data());
  if (found == allocations().end()) {
    return nullptr;
  }
  const Region& region = found->second->region();
  return std::less_equal()(bytes.data() + bytes.size(), region.data() + region.size())
             ? found->second
             : nullptr;
}

void bind_memory(nb::module_& module) {
  nb::enum_<Encryption>(module, "Encryption")
      .value("auto", Encryption::automatic)
      .value("required", Encryption::required)
      .value("off", Encryption::off);
  nb::enum_<LogLevel>(module, "LogLevel")
      .value("error", LogLevel::error)
      .value("warning", LogLevel::warning)
      .value("info", LogLevel::info)
      .value("debug", LogLevel::debug);

  static const std::array<PyType_Slot, 2> slots{
      {{Py_bf_getbuffer, reinterpret_cast<void*>(export_buffer)}, {0, nullptr}}};
  nb::class_<Memory>(module, "Memory", nb::type_slots(slots.data()))
      .def("size", [](const Memory& self) { return self.region().size(); });

  nb::class_<Context>(module, "Context")
      .def("__init__", make_context, nb::arg(), nb::arg(), nb::arg(), nb::arg().none(),
           nb::arg().none(), nb::arg().none())
      .def(
          "allocate",
          [](const Context& self, nb::handle size) {
            return std::make_unique<Memory>(self.allocate(to_unsigned(size, "size")));
          },
          nb::arg().none())
      .def(
          "register",
          [](const Context& self, nb::handle buffer) {
            return std::make_unique<Memory>(self, Buffer(buffer, "buffer"));
          },
          nb::arg().none())
      .def("transports", [](const Context& self) { return to_string(self.transports()); })
      .def("info", [](const Context& self) { return to_string(self.info()); });
}

}  // namespace verbline::python

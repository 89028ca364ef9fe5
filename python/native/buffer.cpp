#include "buffer.hpp"

#include <nanobind/ndarray.h>

#include <cstring>
#include <string_view>
#include <type_traits>
#include <utility>

#include "package.hpp"
#include "util/errors.hpp"

namespace verbline::python {
namespace {

constexpr const char* not_contiguous =
    "is not C-contiguous; pass a contiguous array, as numpy.ascontiguousarray or "
    "Tensor.contiguous makes";

/// DLPack's DLManagedTensorVersioned.
struct VersionedTensor {
  static constexpr const char* capsule_name = "dltensor_versioned";
  static constexpr std::uint64_t read_only = 1;

  std::uint32_t major;
  std::uint32_t minor;
  void* manager;
  void (*deleter)(VersionedTensor*);
  std::uint64_t flags;
  nb::dlpack::dltensor tensor;
};

/// Whether a format of the `struct` module has a Python object. Colons enclose a field's name.
bool has_objects(std::string_view format) noexcept {
  bool is_in_name = false;
  for (const char code : format) {
    is_in_name = is_in_name != (code == ':');
    if (code == 'O' && !is_in_name) {
      return true;
    }
  }
  return false;
}

template <class Unsigned>
bool copy_integers(Bytes items, bool is_signed, std::vector<std::uint64_t>& result) {
  result.resize(items.size() / sizeof(Unsigned));
  Unsigned all_bits = 0;
  for (std::size_t index = 0; index < result.size(); ++index) {
    Unsigned item = 0;
    std::memcpy(&item, &items[index * sizeof item], sizeof item);
    all_bits |= item;
    result[index] = item;
  }
  return !is_signed || static_cast<std::make_signed_t<Unsigned>>(all_bits) >= 0;
}

}  // namespace

// It delegates, so that the destructor runs if this constructor throws.
Buffer::Buffer(nb::handle object, const char* name) : Buffer(name) {
  const auto get_buffer = [this](nb::handle exporter) {
    return call_python([&] { return PyObject_GetBuffer(exporter.ptr(), &view_, PyBUF_FULL_RO); });
  };
  if (PyObject_CheckBuffer(object.ptr()) != 0) {
    if (get_buffer(object) == 0) [[likely]] {
      check_view();
      return;
    }
    // For example, NumPy has no format for its dates. Any other cause is raised again below.
    view_.obj = nullptr;
    PyErr_Clear();
  }
  nb::object exported = checked(call_python(
      [&] { return PyObject_CallFunction(package().export_memory, "Os", object.ptr(), name); }));
  if (PyCapsule_CheckExact(exported.ptr())) {
    view_tensor(std::move(exported));
  } else if (get_buffer(exported) == 0) {
    check_view();
  } else {
    view_.obj = nullptr;
    throw nb::python_error();
  }
}

Buffer::Buffer(Buffer&& other) noexcept
    : name_(other.name_),
      view_(std::exchange(other.view_, {})),
      capsule_(std::move(other.capsule_)),
      bytes_(other.bytes_),
      item_size_(other.item_size_),
      item_(other.item_),
      is_read_only_(other.is_read_only_) {}

Buffer::~Buffer() {
  call_python([this] {
    PyBuffer_Release(&view_);
    Py_XDECREF(capsule_.release().ptr());
  });
}

void Buffer::check_view() {
  std::string_view format = view_.format != nullptr ? view_.format : "B";
  if (has_objects(format)) {
    refuse("holds Python objects, not plain data");
  }
  if (PyBuffer_IsContiguous(&view_, 'C') == 0) {
    refuse(not_contiguous);
  }
  bytes_ = {static_cast<std::byte*>(view_.buf), static_cast<std::size_t>(view_.len)};
  is_read_only_ = view_.readonly != 0;
  item_size_ = static_cast<std::size_t>(view_.itemsize);
  if (format.size() == 2 && std::strchr("@=<", format.front()) != nullptr) {
    format.remove_prefix(1);
  }
  if (format.size() == 1 && std::strchr("bhilqn", format.front()) != nullptr) {
    item_ = Item::signed_integer;
  } else if (format.size() == 1 && std::strchr("BHILQN", format.front()) != nullptr) {
    item_ = Item::unsigned_integer;
  }
}

void Buffer::view_tensor(nb::object capsule) {
  capsule_ = std::move(capsule);
  const nb::dlpack::dltensor* tensor = nullptr;
  if (PyCapsule_IsValid(capsule_.ptr(), VersionedTensor::capsule_name) != 0) {
    const auto* managed = static_cast<const VersionedTensor*>(
        PyCapsule_GetPointer(capsule_.ptr(), VersionedTensor::capsule_name));
    if (managed->major != 1) {
      refuse("uses a version of DLPack other than 1");
    }
    is_read_only_ = (managed->flags & VersionedTensor::read_only) != 0;
    tensor = &managed->tensor;
  } else if (PyCapsule_IsValid(capsule_.ptr(), "dltensor") != 0) {
    tensor =
        static_cast<const nb::dlpack::dltensor*>(PyCapsule_GetPointer(capsule_.ptr(), "dltensor"));
  } else {
    refuse("has a __dlpack__ that returns no unused DLPack capsule");
  }
  const int device = tensor->device.device_type;
  if (device != nb::device::cpu::value && device != nb::device::cuda_host::value &&
      device != nb::device::rocm_host::value) {
    refuse("is not in host memory");
  }
  const std::size_t bits = std::size_t{tensor->dtype.bits} * tensor->dtype.lanes;
  if (bits % 8 != 0) {
    refuse("has items that are not whole bytes; view them as uint8");
  }
  std::int64_t count = 1;
  bool is_contiguous = true;
  for (std::int32_t axis = tensor->ndim - 1; axis >= 0; --axis) {
    is_contiguous &=
        tensor->strides == nullptr || tensor->shape[axis] == 1 || tensor->strides[axis] == count;
    count *= tensor->shape[axis];
  }
  if (count != 0 && !is_contiguous) {
    refuse(not_contiguous);
  }
  if (count != 0 && tensor->data == nullptr) {
    refuse("has no memory");
  }
  item_size_ = bits / 8;
  bytes_ = {static_cast<std::byte*>(tensor->data) + tensor->byte_offset,
            static_cast<std::size_t>(count) * item_size_};
  const auto code = static_cast<nb::dlpack::dtype_code>(tensor->dtype.code);
  if (code == nb::dlpack::dtype_code::Int) {
    item_ = Item::signed_integer;
  } else if (code == nb::dlpack::dtype_code::UInt) {
    item_ = Item::unsigned_integer;
  }
}

void Buffer::refuse(const char* why) const {
  throw nb::buffer_error(fmt::format("{} {}", name_, why).c_str());
}

MutableBytes Buffer::writable() const {
  if (is_read_only_) {
    refuse("is read-only; pass a bytearray or a writable array");
  }
  return bytes_;
}

std::vector<std::uint64_t> Buffer::integers() const {
  std::vector<std::uint64_t> result;
  const bool is_signed = item_ == Item::signed_integer;
  bool is_valid = false;
  switch (item_ == Item::other && !bytes_.empty() ? 0 : item_size_) {
    case 1:
      is_valid = copy_integers<std::uint8_t>(bytes_, is_signed, result);
      break;
    case 2:
      is_valid = copy_integers<std::uint16_t>(bytes_, is_signed, result);
      break;
    case 4:
      is_valid = copy_integers<std::uint32_t>(bytes_, is_signed, result);
      break;
    case 8:
      is_valid = copy_integers<std::uint64_t>(bytes_, is_signed, result);
      break;
    default:
      throw nb::type_error(
          fmt::format("{} must hold integers in this machine's byte order", name_).c_str());
  }
  if (!is_valid) {
    throw detail::make_error(Errc::invalid_argument, "{} has a negative item", name_);
  }
  return result;
}

}  // namespace verbline::python

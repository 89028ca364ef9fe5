#include "arguments.hpp"

#include <algorithm>
#include <cmath>
#include <verbline/detail/adaptors.hpp>

#include "util/errors.hpp"

namespace verbline::python {
namespace {

using detail::make_error;

[[noreturn]] void raise_wrong_type(nb::handle value, const char* name, const char* wanted) {
  if (PyErr_Occurred() != nullptr && PyErr_ExceptionMatches(PyExc_TypeError) == 0) {
    throw nb::python_error();
  }
  PyErr_Clear();
  throw nb::type_error(
      fmt::format("{} must be {}, not {}", name, wanted, nb::inst_name(value).c_str()).c_str());
}

bool is_list(nb::handle object) {
  return PyList_Check(object.ptr()) || PyTuple_Check(object.ptr());
}

void check_count(const char* name, std::size_t count, std::size_t offsets) {
  if (count != offsets) {
    throw make_error(Errc::invalid_argument, "{} has {} items, but offsets has {}", name, count,
                     offsets);
  }
}

/// Pairs each remote offset with a part of `buffers`, which count as laid one after the other.
template <class AnyPiece, class Span>
std::size_t cut_pieces(const OperationBuffers::Batch& batch, std::span<const Span> buffers,
                       std::vector<AnyPiece>& pieces) {
  const std::vector<std::uint64_t> offsets = to_integers(batch.offsets, "offsets");
  const std::vector<std::uint64_t> sizes = to_sizes(batch.sizes, offsets.size());
  std::vector<std::uint64_t> local_offsets;
  if (!batch.local_offsets.is_none()) {
    local_offsets = to_integers(batch.local_offsets, "local_offsets");
    check_count("local_offsets", local_offsets.size(), offsets.size());
  }
  std::vector<std::uint64_t> starts{0};
  for (const Span& buffer : buffers) {
    starts.push_back(starts.back() + buffer.size());
  }
  std::size_t total = 0;
  pieces.reserve(offsets.size());
  for (std::size_t index = 0; index < offsets.size(); ++index) {
    const std::uint64_t start = local_offsets.empty() ? total : local_offsets[index];
    const std::uint64_t size = sizes[index];
    const auto end = std::ranges::upper_bound(starts, start);
    if (size == 0) {
      pieces.push_back({offsets[index], {}});
    } else if (end != starts.end() && size <= *end - start) {
      const auto holder = static_cast<std::size_t>(end - starts.begin() - 1);
      pieces.push_back({offsets[index], buffers[holder].subspan(start - starts[holder], size)});
    } else {
      throw make_error(Errc::invalid_argument,
                       "piece {} has {} bytes at the local offset {}, which is not within one "
                       "local buffer; they have {} bytes in all",
                       index, size, start, starts.back());
    }
    total += size;
  }
  return total;
}

}  // namespace

std::uint64_t to_unsigned(nb::handle value, const char* name, std::uint64_t max) {
  const nb::object number = nb::steal(call_python([&] { return PyNumber_Index(value.ptr()); }));
  if (!number.is_valid()) {
    raise_wrong_type(value, name, "an integer");
  }
  const std::uint64_t result = PyLong_AsUnsignedLongLong(number.ptr());
  if (result > max || PyErr_Occurred() != nullptr) {
    PyErr_Clear();
    throw make_error(Errc::invalid_argument, "{} must be from 0 to {}", name, max);
  }
  return result;
}

std::chrono::nanoseconds to_duration(nb::handle seconds, const char* name) {
  const double value = call_python([&] { return PyFloat_AsDouble(seconds.ptr()); });
  if (PyErr_Occurred() != nullptr) {
    raise_wrong_type(seconds, name, "a number of seconds");
  }
  if (std::isnan(value)) {
    throw make_error(Errc::invalid_argument, "{} is not a number", name);
  }
  return detail::clamp_span(std::chrono::duration<double>(value));
}

Access to_access(nb::handle flags) {
  constexpr auto all = static_cast<std::uint64_t>(Access::read | Access::write | Access::atomic);
  if (PyLong_Check(flags.ptr()) == 0) {
    raise_wrong_type(flags, "access", "a verbline.Access");
  }
  return static_cast<Access>(to_unsigned(flags, "access", all));
}

std::vector<std::uint64_t> to_integers(nb::handle values, const char* name) {
  if (!is_list(values) && !PyRange_Check(values.ptr())) {
    return Buffer(values, name).integers();
  }
  std::vector<std::uint64_t> result;
  for (const nb::handle value : nb::borrow<nb::tuple>(checked(PySequence_Tuple(values.ptr())))) {
    result.push_back(to_unsigned(value, name));
  }
  return result;
}

std::vector<std::uint64_t> to_sizes(nb::handle sizes, std::size_t count) {
  std::vector<std::uint64_t> result = PySequence_Check(sizes.ptr()) != 0
                                          ? to_integers(sizes, "size")
                                          : std::vector(count, to_unsigned(sizes, "size"));
  check_count("size", result.size(), count);
  return result;
}

std::vector<nb::object> items_of(nb::handle one_or_many) {
  if (!is_list(one_or_many)) {
    return {nb::borrow(one_or_many)};
  }
  std::vector<nb::object> items;
  for (const nb::handle item : one_or_many) {
    items.push_back(nb::borrow(item));
  }
  return items;
}

Bytes OperationBuffers::source(nb::handle object, const char* name) {
  // Most headers and the data of most notices are empty.
  if (PyBytes_CheckExact(object.ptr()) && PyBytes_Size(object.ptr()) == 0) {
    return {};
  }
  const Bytes bytes = buffers_.emplace_back(object, name).bytes();
  size_ += bytes.size();
  return bytes;
}

MutableBytes OperationBuffers::target(nb::handle object, const char* name) {
  const MutableBytes bytes = buffers_.emplace_back(object, name).writable();
  size_ += bytes.size();
  return bytes;
}

std::span<const Bytes> OperationBuffers::sources(nb::handle objects, const char* name) {
  for (const nb::object& object : items_of(objects)) {
    sources_.push_back(source(object, name));
  }
  return sources_;
}

std::span<const MutableBytes> OperationBuffers::targets(nb::handle objects, const char* name) {
  for (const nb::object& object : items_of(objects)) {
    targets_.push_back(target(object, name));
  }
  return targets_;
}

std::span<const Piece> OperationBuffers::source_pieces(const Batch& batch) {
  size_ = cut_pieces(batch, sources(batch.local, "data"), source_pieces_);
  return source_pieces_;
}

std::span<const MutablePiece> OperationBuffers::target_pieces(const Batch& batch) {
  size_ = cut_pieces(batch, targets(batch.local, "buffer"), target_pieces_);
  return target_pieces_;
}

}  // namespace verbline::python

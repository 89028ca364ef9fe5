#pragma once

#include <utility>
#include <verbline/detail/ref.hpp>

namespace verbline::detail {

/// The program's own share in an object. When it goes the object is told, whoever else still has
/// one.
template <class T>
class Handle {
 public:
  Handle() = default;
  explicit Handle(Ref<T> object) noexcept : object_(std::move(object)) {}
  Handle(Handle&&) noexcept = default;
  Handle& operator=(Handle other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  Handle(const Handle&) = delete;
  ~Handle() {
    if (object_) {
      object_.counted()->disown();
    }
  }

  [[nodiscard]] const Ref<T>& share() const noexcept { return object_; }

 private:
  Ref<T> object_;
};

}  // namespace verbline::detail

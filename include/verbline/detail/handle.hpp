#pragma once

#include <utility>
#include <verbline/detail/ref.hpp>

namespace verbline::detail {

/// The reference that a public handle holds. Destroying it calls `Counted::disown`, even if other
/// references to the object remain.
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

  [[nodiscard]] const Ref<T>& ref() const noexcept { return object_; }

 private:
  Ref<T> object_;
};

}  // namespace verbline::detail

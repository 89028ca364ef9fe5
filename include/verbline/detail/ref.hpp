#pragma once

#include <concepts>
#include <cstddef>
#include <utility>

namespace verbline::detail {

/// A base for classes that can be neither copied nor moved.
class NonMovable {
 public:
  NonMovable(const NonMovable&) = delete;
  NonMovable(NonMovable&&) = delete;
  NonMovable& operator=(const NonMovable&) = delete;
  NonMovable& operator=(NonMovable&&) = delete;

 protected:
  NonMovable() = default;
  ~NonMovable() = default;
};

/// The base of reference-counted objects. The count is not atomic, because all references to an
/// object belong to one worker.
class Counted : public NonMovable {
 public:
  virtual ~Counted() = default;

  void retain() noexcept { ++references_; }
  void release() noexcept {
    if (--references_ == 0) {
      destroy();
    }
  }

  /// Called when the object's `Handle` is destroyed.
  virtual void disown() noexcept {}

  /// True if the application has never held a reference to this object, so that the worker's
  /// progress thread may release references to it.
  [[nodiscard]] virtual bool is_private() const noexcept { return false; }

 protected:
  virtual void destroy() noexcept;

 private:
  std::size_t references_ = 0;
};

/// A counted reference to a `Counted` object. `T` needs to be complete only where the reference is
/// dereferenced.
template <class T>
class Ref {
 public:
  Ref() = default;
  explicit Ref(T& object) noexcept : object_(&object) { object_->retain(); }
  Ref(const Ref& other) noexcept : object_(other.object_) {
    if (object_ != nullptr) {
      object_->retain();
    }
  }
  Ref(Ref&& other) noexcept : object_(std::exchange(other.object_, nullptr)) {}
  template <std::derived_from<T> Derived>
  explicit Ref(Ref<Derived> other) noexcept : object_(std::exchange(other.object_, nullptr)) {}
  Ref& operator=(Ref other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Ref() {
    if (object_ != nullptr) {
      object_->release();
    }
  }

  explicit operator bool() const noexcept { return object_ != nullptr; }
  [[nodiscard]] T* get() const noexcept { return static_cast<T*>(object_); }
  [[nodiscard]] Counted* counted() const noexcept { return object_; }
  T* operator->() const noexcept { return get(); }
  T& operator*() const noexcept { return *get(); }

 private:
  template <class>
  friend class Ref;

  Counted* object_ = nullptr;
};

template <class T, class... Args>
Ref<T> make_ref(Args&&... args) {
  return Ref<T>(*new T(std::forward<Args>(args)...));
}

}  // namespace verbline::detail

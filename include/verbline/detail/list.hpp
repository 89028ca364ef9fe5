#pragma once

namespace verbline::detail {

/// The link of an object in one intrusive list. `Role` distinguishes the hooks of a type that is in
/// several lists. A hook unlinks itself when destroyed, and a move-constructed hook is unlinked.
template <class Role = void>
class Hook {
 public:
  Hook() = default;
  Hook(Hook&& /*other*/) noexcept {}
  Hook(const Hook&) = delete;
  Hook& operator=(const Hook&) = delete;
  Hook& operator=(Hook&&) = delete;
  ~Hook() { unlink(); }

  [[nodiscard]] bool linked() const noexcept { return next_ != nullptr; }

  void unlink() noexcept {
    if (next_ != nullptr) {
      previous_->next_ = next_;
      next_->previous_ = previous_;
      next_ = nullptr;
    }
  }

 private:
  template <class, class>
  friend class List;

  Hook* previous_ = nullptr;
  Hook* next_ = nullptr;
};

/// A doubly linked list of objects that derive from `Hook<Role>`. It owns none of them.
template <class T, class Role = void>
class List {
 public:
  List() noexcept { head_.previous_ = head_.next_ = &head_; }
  List(const List&) = delete;
  List(List&&) = delete;
  List& operator=(const List&) = delete;
  List& operator=(List&&) = delete;
  ~List() {
    while (!empty()) {
      head_.next_->unlink();
    }
  }

  [[nodiscard]] bool empty() const noexcept { return head_.next_ == &head_; }

  /// These four functions return null at the end of the list.
  [[nodiscard]] T* first() const noexcept { return item(head_.next_); }
  [[nodiscard]] T* last() const noexcept { return item(head_.previous_); }
  [[nodiscard]] T* after(const Hook<Role>& hook) const noexcept { return item(hook.next_); }
  [[nodiscard]] T* before(const Hook<Role>& hook) const noexcept { return item(hook.previous_); }

  T* pop_front() noexcept {
    Hook<Role>* hook = head_.next_;
    if (hook == &head_) {
      return nullptr;
    }
    head_.next_ = hook->next_;
    hook->next_->previous_ = &head_;
    hook->next_ = nullptr;
    return static_cast<T*>(hook);
  }

  void push_front(Hook<Role>& hook) noexcept { insert_before(*head_.next_, hook); }
  void push_back(Hook<Role>& hook) noexcept { insert_before(head_, hook); }

  static void insert_before(Hook<Role>& position, Hook<Role>& hook) noexcept {
    hook.previous_ = position.previous_;
    hook.next_ = &position;
    position.previous_->next_ = &hook;
    position.previous_ = &hook;
  }

  /// Moves all of `other` to the end of this list.
  void splice(List& other) noexcept {
    if (other.empty()) {
      return;
    }
    other.head_.next_->previous_ = head_.previous_;
    head_.previous_->next_ = other.head_.next_;
    other.head_.previous_->next_ = &head_;
    head_.previous_ = other.head_.previous_;
    other.head_.previous_ = other.head_.next_ = &other.head_;
  }

  /// Visits each item in order. `visit` may unlink or destroy the item that it is given.
  template <class Visit>
  void for_each(const Visit& visit) const {
    for (T* current = first(); current != nullptr;) {
      T* next = after(*current);
      visit(*current);
      current = next;
    }
  }

 private:
  T* item(Hook<Role>* hook) const noexcept {
    return hook == &head_ ? nullptr : static_cast<T*>(hook);
  }

  Hook<Role> head_;
};

}  // namespace verbline::detail

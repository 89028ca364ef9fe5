#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>
#include <verbline/result.hpp>
#include <verbline/task.hpp>

namespace verbline::detail {

template <class A>
using ValueOf =
    std::conditional_t<std::is_void_v<typename A::Value>, std::monostate, typename A::Value>;

template <class A>
ValueOf<A> take_value(A& awaitable) {
  if constexpr (std::is_void_v<typename A::Value>) {
    return {};
  } else {
    return Internals::operation(awaitable).take();
  }
}

template <class A>
void discard_value(A& awaitable) noexcept {
  if constexpr (OperationOf<A>::consumes) {
    Internals::operation(awaitable).discard();
  }
}

/// Runs several operations at once, and ends when all have ended.
class Group : public Operation {
 public:
  static constexpr bool starts_when_cancelled = true;

  /// `all`: a failure cancels the rest, and fails the group.
  /// `any`: an end of either kind cancels the rest, and the group fails if none succeeded.
  enum class Mode : std::uint8_t { all, any };

  explicit Group(Mode mode) noexcept : mode_(mode) {}
  Group(Group&& other) noexcept : Operation(static_cast<Operation&&>(other)), mode_(other.mode_) {}

 protected:
  struct Member final : Waiter, Hook<Group> {
    void wake() override { group->member_ended(*this); }

    Group* group = nullptr;
    Operation* operation = nullptr;
    std::size_t index = 0;
  };

  /// Call this for each member in order, and then call `all_started`.
  template <class A>
  void start_member(Member& member, A& awaitable) {
    auto& operation = Internals::operation(awaitable);
    add_member(member, operation);
    if (launch(operation, member)) {
      member_ended(member);
    }
  }
  void all_started();

  [[nodiscard]] std::size_t winner() const noexcept { return winner_.value_or(0); }

 private:
  void add_member(Member& member, Operation& operation) noexcept;
  void member_ended(Member& member);
  void finish_if_all_ended() noexcept;
  void stop(Errc why) override;

  List<Member, Group> running_;
  std::unique_ptr<Failure> first_failure_;
  std::optional<std::size_t> winner_;
  std::size_t member_count_ = 0;
  Errc stopped_ = no_error;
  Mode mode_;
  bool starting_ = true;
};

template <Group::Mode mode, class... As>
class TupleGroup final : public Group {
 public:
  using Value =
      std::conditional_t<mode == Mode::all, std::tuple<ValueOf<As>...>, AnyResult<ValueOf<As>...>>;
  static constexpr bool consumes = (OperationOf<As>::consumes || ...);

  explicit TupleGroup(As... operands) noexcept : Group(mode), operands_(std::move(operands)...) {}

  void start() {
    auto member = members_.begin();
    std::apply([&](As&... each) { (this->start_member(*member++, each), ...); }, operands_);
    all_started();
  }

  Value take() {
    if constexpr (mode == Mode::all) {
      return std::apply([](As&... each) { return Value(take_value(each)...); }, operands_);
    } else {
      return std::apply([&](As&... each) { return Value{winner(), {value_if_any(each)...}}; },
                        operands_);
    }
  }

  [[nodiscard]] bool has_first_failed() noexcept {
    return Internals::operation(std::get<0>(operands_)).failed();
  }

 private:
  void restore() override {
    std::apply([](As&... each) { (discard_value(each), ...); }, operands_);
  }

  template <class A>
  static std::optional<ValueOf<A>> value_if_any(A& operand) {
    if (Internals::operation(operand).failed()) {
      return std::nullopt;
    }
    return take_value(operand);
  }

  std::array<Member, sizeof...(As)> members_;
  std::tuple<As...> operands_;
};

template <class A>
class VectorGroup final : public Group {
 public:
  using Value =
      std::conditional_t<std::is_void_v<typename A::Value>, void, std::vector<ValueOf<A>>>;
  static constexpr bool consumes = OperationOf<A>::consumes;

  explicit VectorGroup(std::vector<A> operands)
      : Group(Mode::all), members_(operands.size()), operands_(std::move(operands)) {}

  void start() {
    for (std::size_t index = 0; index < operands_.size(); ++index) {
      start_member(members_[index], operands_[index]);
    }
    all_started();
  }

  Value take() {
    if constexpr (!std::is_void_v<Value>) {
      Value values;
      values.reserve(operands_.size());
      for (A& operand : operands_) {
        values.push_back(take_value(operand));
      }
      return values;
    }
  }

 private:
  void restore() override {
    for (A& operand : operands_) {
      discard_value(operand);
    }
  }

  std::vector<Member> members_;
  std::vector<A> operands_;
};

}  // namespace verbline::detail

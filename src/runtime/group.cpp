#include <verbline/detail/group.hpp>

namespace verbline::detail {

void Group::add_member(Member& member, Operation& operation) noexcept {
  member.group = this;
  member.operation = &operation;
  member.index = member_count_++;
  member.scheduler = &scheduler();
  member.cancelled = stopped_ != no_error ? stopped_ : waiter().cancelled;
  running_.push_back(member);
}

void Group::all_started() {
  starting_ = false;
  finish_if_all_ended();
}

void Group::member_ended(Member& member) {
  member.Hook<Group>::unlink();
  const bool failed = member.operation->failed();
  if (failed && first_failure_ == nullptr) {
    first_failure_ = std::make_unique<Failure>(member.operation->failure());
  }
  if (!failed && !winner_) {
    winner_ = member.index;
  }
  if (failed || mode_ == Mode::any) {
    stop(Errc::cancelled);
  }
  finish_if_all_ended();
}

void Group::finish_if_all_ended() noexcept {
  if (starting_ || !running_.empty()) {
    return;
  }
  if (mode_ == Mode::any && winner_) {
    first_failure_.reset();
  }
  if (first_failure_ != nullptr) {
    restore();
  }
  finish_with(std::move(first_failure_));
}

void Group::stop(Errc why) {
  if (stopped_ == no_error) {
    stopped_ = why;
    running_.for_each([why](Member& member) { member.operation->cancel(why); });
  }
}

}  // namespace verbline::detail

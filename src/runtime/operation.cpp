#include <verbline/detail/adaptors.hpp>
#include <verbline/detail/operation.hpp>
#include <verbline/detail/promise.hpp>

#include "util/errors.hpp"
#include "util/recycler.hpp"

namespace verbline::detail {

Failure::~Failure() = default;

std::unique_ptr<Failure> Failure::from_current_exception() {
  auto failure = std::make_unique<Failure>();
  failure->exception = std::current_exception();
  try {
    throw;
  } catch (const Error& error) {
    failure->error = error;
    return failure;
  } catch (...) {
    return failure;
  }
}

void Failure::raise() const {
  if (error && !exception) {
    throw Error(*error);
  }
  std::rethrow_exception(exception);
}

void Operation::fail(Error error) {
  auto failure = std::make_unique<Failure>();
  failure->error = std::move(error);
  finish_with(std::move(failure));
}

void Operation::throw_reused() {
  throw make_error(Errc::invalid_argument,
                   "this operation has already been awaited, or was moved from");
}

void Operation::discard_unclaimed() noexcept {
  set_unclaimed(false);
  discard();
}

void Operation::refuse(Errc why) { fail(stopped_error("an operation was not started", why)); }

Error stopped_error(const char* operation, Errc why) {
  return make_error(
      why, "{}: {}", operation,
      why == Errc::closed ? "the worker was stopped or destroyed" : make_error_code(why).message());
}

void* Recycled::operator new(std::size_t size) { return take_block(size); }

void Recycled::operator delete(void* memory, std::size_t size) noexcept {
  give_block(memory, size);
}

void Sleep::stop(Errc why) {
  scheduler().stop_timer(*this);
  fail(stopped_error("sleep", why));
}

void Sleep::expire(Errc why) {
  if (why == Errc::timed_out) {
    finish();
  } else {
    stop(why);
  }
}

}  // namespace verbline::detail

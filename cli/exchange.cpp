#include "exchange.hpp"

#include <verbline/combinators.hpp>

namespace cli {

vl::Task<> send_text(vl::Endpoint& peer, vl::Tag tag, std::string text) {
  co_await peer.tag_send(tag, vl::bytes_of(text));
}

vl::Task<std::string> receive_text(vl::Endpoint& peer, vl::Tag tag) {
  std::string text(16 * kibibyte, '\0');
  const vl::TagInfo message = co_await peer.tag_recv(tag, vl::mutable_bytes_of(text));
  text.resize(message.length);
  co_return text;
}

vl::Task<> close_quietly(vl::Endpoint& peer, Seconds timeout) {
  [[maybe_unused]] const auto closed = co_await vl::as_result(vl::within(timeout, peer.close()));
}

}  // namespace cli

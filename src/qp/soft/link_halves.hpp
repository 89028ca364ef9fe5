#pragma once

#include "transport/established_link.hpp"

namespace verbline::detail {

/// Two links that share one connection, so that one TCP connection carries both directions between
/// two QPs, whichever side has made it. Each half ends by itself, as a link of its own would. The
/// connection ends when both halves are destroyed. A half that is never attached costs nothing.
struct LinkHalves {
  /// The peer must split its end too, unless only one direction is ever used.
  static LinkHalves split(EstablishedLink whole);

  EstablishedLink requester;
  EstablishedLink responder;
};

}  // namespace verbline::detail

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cctype>
#include <csignal>
#include <string>
#include <thread>

#include "support/fixture.hpp"
#include "support/peer.hpp"
#include "support/system.hpp"

namespace verbline::test {
namespace {

namespace fs = std::filesystem;

class Descriptors : public testing::Test {
 protected:
  static Outcome parse(const std::string& text) { return OUTCOME(Descriptor::parse(text)); }

  [[nodiscard]] testing::AssertionResult is_found_in(const std::string& text) const {
    if (const Outcome outcome = parse(text); outcome != success) {
      return testing::AssertionFailure()
             << outcome.message() << " for " << testing::PrintToString(text);
    }
    return testing::AssertionResult(Descriptor::parse(text) == descriptor);
  }

  /// Whether `text` holds any twelve characters in a row of the token's data.
  [[nodiscard]] bool quotes_token(std::string_view text) const {
    for (std::size_t at = 8; at + 12 <= token.size(); ++at) {
      if (mentions(text, token.substr(at, 12))) {
        return true;
      }
    }
    return false;
  }

  Node node;
  Exposed exposed{node, routes().front(), 12345, Access::write};
  const Descriptor descriptor = exposed.grant.descriptor();
  const std::string token = descriptor.token();
  const ScratchFolder folder;
  const fs::path file = folder.path() / "pool.vl";
};

std::string upper(std::string text) {
  for (char& letter : text) {
    letter = static_cast<char>(std::toupper(letter));
  }
  return text;
}

std::string wrap(const std::string& text, std::size_t width, std::string_view line_break) {
  std::string lines;
  for (std::size_t at = 0; at < text.size(); at += width) {
    lines.append(text, at, width).append(line_break);
  }
  return lines;
}

std::string utf16(std::string_view ascii, bool big_endian) {
  std::string wide;
  for (const char letter : ascii) {
    wide += big_endian ? std::string{'\0', letter} : std::string{letter, '\0'};
  }
  return wide;
}

TEST_F(Descriptors, SayWhatTheyNameWithoutTheSecret) {
  EXPECT_EQ(descriptor.kind(), Descriptor::Kind::grant);
  EXPECT_EQ(descriptor.size(), 12345U);
  EXPECT_EQ(descriptor.access(), Access::write);
  for (const char* line :
       {"kind: grant\n", "size: 12345 bytes\n", "access: write\n", "127.0.0.1"}) {
    EXPECT_TRUE(mentions(descriptor.describe(), line));
  }
  EXPECT_FALSE(quotes_token(descriptor.describe()));

  const Descriptor address = Descriptor::parse(node.address().token());
  EXPECT_EQ(address.kind(), Descriptor::Kind::worker);
  EXPECT_EQ(address.size(), 0U);
  EXPECT_EQ(address.access(), Access::none);
  EXPECT_EQ(address, node.address());
  EXPECT_NE(address, descriptor);
  const Grant other = node.grant(exposed.region, Access::write);
  EXPECT_NE(other.descriptor(), descriptor);
}

TEST_F(Descriptors, TokenIsOneWordInEitherCase) {
  EXPECT_EQ(token.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-"), std::string::npos);
  EXPECT_TRUE(is_found_in(token));
  EXPECT_TRUE(is_found_in(upper(token)));
  EXPECT_TRUE(is_found_in(upper(token.substr(0, 40)) + token.substr(40)));
}

TEST_F(Descriptors, TokenIsFoundAmongWhatPeoplePaste) {
  for (const auto& [before, after] : std::vector<std::pair<std::string, std::string>>{
           {"\n\n \t", " \r\n\r\n"},
           {"\"", "\""},
           {"'", "',"},
           {"\u201c", "\u201d"},
           {"\u00a0", "\u200b"},
           {"\xef\xbb\xbf", "\r\n"},
           {"Here is the descriptor\n", "\nthanks and see you at 10"},
           {"use ", " for the vl1 pool on vl2-east."},
           {"```\n", "\n```\n"},
           {"POOL=", ";"},
           {"- ", " - from Ann"},
           {R"({"descriptor": ")", R"(\n"})"},
           {"", std::string(1, '\0')}}) {
    EXPECT_TRUE(is_found_in(std::string(before).append(token).append(after)));
  }
}

TEST_F(Descriptors, TokenMayBeWrappedAtAnyWidth) {
  for (std::size_t width = 1; width <= token.size(); ++width) {
    for (const char* line_break : {"\n", "\r\n", "\r", " ", "\n    ", "\n> ", " \\\n", "\"\n\""}) {
      ASSERT_TRUE(is_found_in("see below\n" + wrap(token, width, line_break) + "bye"));
    }
  }
}

TEST_F(Descriptors, TokenMayBeInUtf16OfEitherOrder) {
  const std::string text = "Pool:\r\n" + wrap(upper(token), 60, "\r\n");
  EXPECT_TRUE(is_found_in("\xff\xfe" + utf16(text, false)));
  EXPECT_TRUE(is_found_in("\xfe\xff" + utf16(text, true)));
  EXPECT_TRUE(is_found_in(utf16(token, false)));
  EXPECT_TRUE(is_found_in(utf16(token, true)));
}

TEST_F(Descriptors, EveryPrefixIsRefusedAsCut) {
  // Prose that does not happen to complete the token.
  const char* prose = token.ends_with("and") ? "\nyet that is all" : "\nand that is all, sorry";
  for (std::size_t size = 0; size < token.size(); ++size) {
    for (const char* after : {"", "\r\n", prose}) {
      ASSERT_TRUE(says(parse(token.substr(0, size) + after), Errc::bad_descriptor,
                       size < 4 ? "missing" : "cut"))
          << size << after;
    }
  }
}

TEST_F(Descriptors, CutTokenIsCalledSoThoughTheNextWordBeginsWithWhatItLacks) {
  for (std::size_t lost = 1; lost <= 16; ++lost) {
    EXPECT_TRUE(says(parse(std::string(token).insert(token.size() - lost, "\n") + "ish"),
                     Errc::bad_descriptor, "cut"));
  }
}

TEST_F(Descriptors, TokenThatLostALineIsRefusedAsCut) {
  EXPECT_TRUE(
      says(parse(wrap(std::string(token).erase(40, 40), 40, "\n")), Errc::bad_descriptor, "cut"));
}

TEST_F(Descriptors, EveryChangeOfOneCharacterIsRefused) {
  const std::size_t data_start = token.find('-', 4) + 1;
  for (std::size_t at = 0; at < token.size(); ++at) {
    ASSERT_NE(parse(std::string(token).erase(at, 1)), success) << at;
    ASSERT_NE(parse(std::string(token).insert(at, 1, '0')), success) << at;
    for (char letter = ' '; letter <= '~'; ++letter) {
      if (std::tolower(letter) == token[at]) {
        continue;
      }
      const Outcome outcome = parse(std::string(token).replace(at, 1, 1, letter));
      ASSERT_TRUE(is_one_of(outcome, {Errc::bad_descriptor, Errc::version_mismatch}))
          << at << letter;
      if (at >= data_start && std::isalnum(letter) != 0) {
        ASSERT_TRUE(says(outcome, Errc::bad_descriptor, "altered")) << at << letter;
      }
    }
  }
}

TEST_F(Descriptors, ErrorsSayWhatIsWrongAndQuoteNothing) {
  struct Case {
    std::string text;
    const char* words;
    Errc code = Errc::bad_descriptor;
  };
  for (const Case& each :
       {Case{"", "missing"}, Case{"no token here\n", "missing"},
        Case{std::string(text_of(pattern(64 * kib))), "missing"}, Case{token + token, "doubled"},
        Case{token + "\n" + node.address().token(), "doubled"},
        Case{token.substr(0, 50) + "\n" + token, "doubled"}, Case{token + "x", "altered"},
        Case{token + std::string(2 * mib, ' '), "too large"},
        Case{"vl2" + token.substr(3), "newer", Errc::version_mismatch},
        Case{"vl1-99999999999999999999999-" + token.substr(8), "cut"}}) {
    const Outcome outcome = parse(each.text);
    EXPECT_TRUE(says(outcome, each.code, each.words));
    EXPECT_FALSE(quotes_token(outcome.message()));
  }
}

TEST_F(Descriptors, SaveWritesOneLineThatOnlyItsOwnerCanRead) {
  write_file(file, "something old and open to all");
  fs::permissions(file, fs::perms::all);
  for (const mode_t mask : {0U, 0777U}) {
    const mode_t old = ::umask(mask);
    descriptor.save(file);
    ::umask(old);
    EXPECT_EQ(fs::status(file).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  }
  EXPECT_EQ(read_file(file), token + "\n");
  EXPECT_EQ(Descriptor::load(file), descriptor);
  EXPECT_EQ(folder.names(), std::set<std::string>{"pool.vl"});
}

TEST_F(Descriptors, ReaderNeverSeesHalfAFile) {
  const Descriptor other = node.address();
  other.save(file);
  std::atomic<bool> saving = true;
  const std::jthread saver([&] {
    for (int round = 0; round < 20; ++round) {
      (round % 2 == 0 ? descriptor : other).save(file);
    }
    saving = false;
  });
  while (saving) {
    const Descriptor seen = Descriptor::load(file);
    ASSERT_TRUE(seen == descriptor || seen == other);
  }
}

TEST_F(Descriptors, SaveThatRunsOutOfRoomKeepsTheOldFile) {
  write_file(file, "old");
  PeerProcess saver([&](Channel& test) {
    const rlimit limit{10, 10};
    ASSERT_NE(std::signal(SIGXFSZ, SIG_IGN), SIG_ERR);
    ::setrlimit(RLIMIT_FSIZE, &limit);
    test.tell(OUTCOME(descriptor.save(file)) == std::errc::file_too_large ? "refused" : "other");
  });
  EXPECT_EQ(saver.hear(), "refused");
  EXPECT_EQ(read_file(file), "old");
  EXPECT_EQ(folder.names(), std::set<std::string>{"pool.vl"});
}

TEST_F(Descriptors, SaveGoesThroughALinkAndIntoAPipe) {
  const fs::path link = folder.path() / "link";
  fs::create_symlink("pool.vl", link);
  descriptor.save(link);
  EXPECT_TRUE(fs::is_symlink(link));
  EXPECT_EQ(Descriptor::load(file), descriptor);

  std::array<int, 2> pipe{};
  checked(::pipe2(pipe.data(), O_CLOEXEC), "pipe2");
  descriptor.save("/dev/fd/" + std::to_string(pipe[1]));
  ::close(pipe[1]);
  EXPECT_EQ(Descriptor::load("/dev/fd/" + std::to_string(pipe[0])), descriptor);
  ::close(pipe[0]);
}

TEST_F(Descriptors, LoadWaitsForANonBlockingPipe) {
  std::array<int, 2> pipe{};
  checked(::pipe2(pipe.data(), O_CLOEXEC | O_NONBLOCK), "pipe2");
  checked(::write(pipe[1], token.data(), 1), "write");
  // The rest is written only once the reader has emptied the pipe.
  const std::jthread writer([&](const std::stop_token& stop) {
    while (is_readable(pipe[0]) && !stop.stop_requested()) {
      std::this_thread::yield();
    }
    checked(::write(pipe[1], token.data() + 1, token.size() - 1), "write");
    ::close(pipe[1]);
  });
  EXPECT_EQ(Descriptor::load("/dev/fd/" + std::to_string(pipe[0])), descriptor);
  ::close(pipe[0]);
}

TEST_F(Descriptors, FileErrorsNameTheFile) {
  const Outcome missing = OUTCOME(Descriptor::load(file));
  EXPECT_EQ(missing, std::errc::no_such_file_or_directory);
  EXPECT_TRUE(mentions(missing.message(), file.native()));
  EXPECT_TRUE(mentions(OUTCOME(descriptor.save(file / "below")).message(), file.native()));
  EXPECT_EQ(OUTCOME(Descriptor::load(folder.path())), std::errc::is_a_directory);
  EXPECT_EQ(OUTCOME(descriptor.save(folder.path())), std::errc::is_a_directory);
  write_file(file, token.substr(0, 30));
  EXPECT_TRUE(says(OUTCOME(Descriptor::load(file)), Errc::bad_descriptor, file.native()));
  EXPECT_TRUE(says(OUTCOME(Descriptor::load("/dev/zero")), Errc::bad_descriptor, "too large"));
}

TEST_F(Descriptors, TokenThatIsGivenAsAFileNameIsNotQuoted) {
  const Outcome outcome = OUTCOME(Descriptor::load(token));
  EXPECT_TRUE(mentions(outcome.message(), "looks like a token"));
  EXPECT_FALSE(quotes_token(outcome.message()));
}

}  // namespace
}  // namespace verbline::test

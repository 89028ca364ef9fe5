// A UCP program that knows nothing of Verbline. It plays its half of the script in script_test.cpp,
// or checks an echo server. It tells its port or its address on standard output.
//
// Usage: ucp_peer listen | connect PORT | address PEER_IN_HEX | echo PORT   [greet] [shm]

#include <arpa/inet.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucp/api/ucp.h>
#include <unistd.h>

#define MOST ((size_t)64 << 20)
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define CHECK(holds) check(holds, #holds, __LINE__)

enum { data_tag = 1, key_tag, meeting_tag };
enum { question_id = 5, answer_id = 40000 };

static const size_t tag_sizes[] = {0, 1, 100, 8192, 65536, 65537, 1 << 20, MOST};
static const size_t other_sizes[] = {0, 8, 5000, 100000, 3 << 20};

static ucp_context_h context;
static ucp_worker_h worker;
static ucp_ep_h peer;
static ucp_conn_request_h caller;
static unsigned char* sent;
static unsigned char* got;
static const ucp_request_param_t plain;

/// The last active message of one id.
struct Inbox {
  int count;
  uint64_t header;
  size_t size;
  void* to_fetch;
  ucp_ep_h sender;
};

static void check(int holds, const char* what, int line) {
  if (!holds) {
    (void)fprintf(stderr, "ucp_peer, line %d: untrue: %s\n", line, what);
    _exit(1);
  }
}

static void progress(void) {
  struct pollfd events = {.events = POLLIN};
  if (ucp_worker_progress(worker) == 0 && ucp_worker_arm(worker) == UCS_OK) {
    CHECK(ucp_worker_get_efd(worker, &events.fd) == UCS_OK);
    poll(&events, 1, 10);
  }
}

static ucs_status_t status_of(ucs_status_ptr_t request) {
  if (!UCS_PTR_IS_PTR(request)) {
    return UCS_PTR_STATUS(request);
  }
  while (ucp_request_check_status(request) == UCS_INPROGRESS) {
    progress();
  }
  const ucs_status_t status = ucp_request_check_status(request);
  ucp_request_free(request);
  return status;
}

#define FINISH(request) CHECK(status_of(request) == UCS_OK)

static unsigned char byte_of(size_t index, size_t seed) {
  return (unsigned char)((index * 7) + (index >> 12) + seed);
}

static void fill(unsigned char* bytes, size_t size, size_t seed) {
  for (size_t index = 0; index < size; ++index) {
    bytes[index] = byte_of(index, seed);
  }
}

static int holds(const unsigned char* bytes, size_t size, size_t seed) {
  size_t index = 0;
  while (index < size && bytes[index] == byte_of(index, seed)) {
    ++index;
  }
  return index == size;
}

static size_t receive_tag(ucp_tag_t tag, void* buffer) {
  ucp_tag_recv_info_t info;
  ucp_tag_message_h message = NULL;
  while ((message = ucp_tag_probe_nb(worker, tag, UINT64_MAX, 1, &info)) == NULL) {
    progress();
  }
  FINISH(ucp_tag_msg_recv_nbx(worker, buffer, info.length, message, &plain));
  return info.length;
}

/// Sends a message, and receives the peer's of the same tag.
static size_t trade(ucp_tag_t tag, const void* ours, size_t size, void* theirs) {
  ucs_status_ptr_t send = ucp_tag_send_nbx(peer, ours, size, tag, &plain);
  const size_t length = receive_tag(tag, theirs);
  FINISH(send);
  return length;
}

static void meet(void) { CHECK(trade(meeting_tag, sent, 0, got) == 0); }

static void receive_stream(void* buffer, size_t size) {
  const ucp_request_param_t all = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                   .flags = UCP_STREAM_RECV_FLAG_WAITALL};
  size_t length = 0;
  FINISH(ucp_stream_recv_nbx(peer, buffer, size, &length, &all));
}

/// Ours have the seed 1 and theirs 2, unless they are echoed.
static void trade_tags(size_t their_seed) {
  for (size_t index = 0; index < COUNT(tag_sizes); ++index) {
    const size_t size = tag_sizes[index];
    fill(sent, size, size + 1);
    CHECK(trade(data_tag, sent, size, got) == size && holds(got, size, size + their_seed));
  }
}

static void trade_streams(void) {
  for (size_t index = 1; index < COUNT(other_sizes); ++index) {
    const size_t size = other_sizes[index];
    fill(sent, size, size + 1);
    ucs_status_ptr_t send = ucp_stream_send_nbx(peer, sent, size, &plain);
    receive_stream(got, size);
    FINISH(send);
    CHECK(holds(got, size, size + 2));
  }
}

static ucs_status_t on_active(void* argument, const void* header, size_t header_size, void* data,
                              size_t size, const ucp_am_recv_param_t* about) {
  struct Inbox* inbox = argument;
  const int is_long = (about->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) != 0;
  CHECK(header_size == sizeof inbox->header);
  CHECK((about->recv_attr & UCP_AM_RECV_ATTR_FIELD_REPLY_EP) != 0);
  memcpy(&inbox->header, header, header_size);
  if (!is_long && size != 0) {
    memcpy(got, data, size);
  }
  ++inbox->count;
  inbox->size = size;
  inbox->to_fetch = is_long ? data : NULL;
  inbox->sender = about->reply_ep;
  return is_long ? UCS_INPROGRESS : UCS_OK;
}

static void take_active(struct Inbox* inbox, int count) {
  while (inbox->count < count) {
    progress();
  }
  if (inbox->to_fetch != NULL) {
    FINISH(ucp_am_recv_data_nbx(worker, inbox->to_fetch, got, inbox->size, &plain));
  }
}

/// Each side asks with a payload, and the other answers with its size plus one.
static void trade_active(struct Inbox* questions, struct Inbox* answers) {
  const ucp_request_param_t reply = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                     .flags = UCP_AM_SEND_FLAG_REPLY};
  for (int round = 1; round <= (int)COUNT(other_sizes); ++round) {
    const uint64_t size = other_sizes[round - 1];
    const uint64_t answer = size + 1;
    fill(sent, size, size + 1);
    ucs_status_ptr_t send = ucp_am_send_nbx(peer, question_id, &size, 8, sent, size, &reply);
    take_active(questions, round);
    CHECK(questions->header == size && questions->size == size && holds(got, size, size + 2));
    FINISH(ucp_am_send_nbx(questions->sender, answer_id, &answer, 8, NULL, 0, &reply));
    take_active(answers, round);
    CHECK(answers->header == answer);
    FINISH(send);
    meet();
  }
}

/// The memory of each side holds a counter, a part to read and a part to write.
static void trade_memory(uint64_t has_atomics) {
  const size_t part = 3 << 20;
  uint64_t* counter = calloc(1, 8 + (2 * part));
  unsigned char* own = (unsigned char*)(counter + 1);
  *counter = 1000;
  fill(own, part, 1);
  const ucp_mem_map_params_t range = {
      .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH,
      .address = counter,
      .length = 8 + (2 * part)};
  ucp_mem_h memory = NULL;
  void* packed = NULL;
  size_t packed_size = 0;
  CHECK(ucp_mem_map(context, &range, &memory) == UCS_OK);
  CHECK(ucp_rkey_pack(context, memory, &packed, &packed_size) == UCS_OK);
  uint64_t there = 0;
  ucp_rkey_h key = NULL;
  trade(key_tag, (const void*)&counter, 8, &there);
  trade(key_tag, packed, packed_size, got);
  CHECK(ucp_ep_rkey_unpack(peer, got, &key) == UCS_OK);
  trade(key_tag, &has_atomics, 8, got);

  FINISH(ucp_get_nbx(peer, got, part, there + 8, key, &plain));
  CHECK(holds(got, part, 2));
  FINISH(ucp_put_nbx(peer, own, part, there + 8 + part, key, &plain));
  const uint64_t addend = 11;
  uint64_t old = 0;
  const ucp_request_param_t fetching = {
      .op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER,
      .datatype = ucp_dt_make_contig(8),
      .reply_buffer = &old};
  if (has_atomics) {
    FINISH(ucp_atomic_op_nbx(peer, UCP_ATOMIC_OP_ADD, &addend, 1, there, key, &fetching));
    CHECK(old == 2000);
  }
  FINISH(ucp_ep_flush_nbx(peer, &plain));
  meet();
  CHECK(*counter == (has_atomics ? 77 : 1000) && holds(own + part, part, 2));
  ucp_rkey_destroy(key);
  ucp_rkey_buffer_release(packed);
  ucp_mem_unmap(context, memory);
  free(counter);
}

static void set_handler(unsigned id, struct Inbox* inbox) {
  const ucp_am_handler_param_t handler = {
      .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB |
                    UCP_AM_HANDLER_PARAM_FIELD_ARG | UCP_AM_HANDLER_PARAM_FIELD_FLAGS,
      .id = id,
      .flags = UCP_AM_FLAG_WHOLE_MSG,
      .cb = on_active,
      .arg = inbox};
  CHECK(ucp_worker_set_am_recv_handler(worker, &handler) == UCS_OK);
}

static void start(void) {
  const ucp_params_t features = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                                 .features = UCP_FEATURE_TAG | UCP_FEATURE_STREAM | UCP_FEATURE_AM |
                                             UCP_FEATURE_RMA | UCP_FEATURE_AMO64 |
                                             UCP_FEATURE_WAKEUP};
  const ucp_worker_params_t defaults = {.field_mask = 0};
  CHECK(ucp_init(&features, NULL, &context) == UCS_OK);
  CHECK(ucp_worker_create(context, &defaults, &worker) == UCS_OK);
}

static void on_call(ucp_conn_request_h request, void* argument) {
  (void)argument;
  caller = request;
}

static void on_error(void* argument, ucp_ep_h endpoint, ucs_status_t status) {
  (void)argument, (void)endpoint, (void)status;
}

static ucp_listener_h await_caller(const struct sockaddr_in* address) {
  const ucp_listener_params_t params = {
      .field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER,
      .sockaddr = {(const struct sockaddr*)address, sizeof *address},
      .conn_handler = {.cb = on_call}};
  ucp_listener_h listener = NULL;
  ucp_listener_attr_t facts = {.field_mask = UCP_LISTENER_ATTR_FIELD_SOCKADDR};
  CHECK(ucp_listener_create(worker, &params, &listener) == UCS_OK);
  CHECK(ucp_listener_query(listener, &facts) == UCS_OK);
  printf("%d\n", ntohs(((struct sockaddr_in*)&facts.sockaddr)->sin_port));
  (void)fflush(stdout);
  while (caller == NULL) {
    progress();
  }
  return listener;
}

/// Prints this worker's address, and puts the peer's in `got`.
static void trade_addresses(const char* hex) {
  ucp_address_t* own = NULL;
  size_t size = 0;
  CHECK(ucp_worker_get_address(worker, &own, &size) == UCS_OK);
  for (size_t index = 0; index < size; ++index) {
    printf("%02x", ((unsigned char*)own)[index]);
  }
  printf("\n");
  (void)fflush(stdout);
  ucp_worker_release_address(worker, own);
  for (size_t index = 0; hex[2 * index] != '\0'; ++index) {
    const char digits[] = {hex[2 * index], hex[(2 * index) + 1], '\0'};
    got[index] = (unsigned char)strtoul(digits, NULL, 16);
  }
}

static int has_word(char** words, const char* word) {
  while (*words != NULL && strcmp(*words, word) != 0) {
    ++words;
  }
  return *words != NULL;
}

/// Gives the listener, if that is its role.
static ucp_listener_h reach_peer(char** words) {
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  ucp_ep_params_t params = {
      .field_mask = UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER,
      .err_mode = has_word(words, "shm") ? UCP_ERR_HANDLING_MODE_NONE : UCP_ERR_HANDLING_MODE_PEER,
      .err_handler = {.cb = on_error}};
  ucp_listener_h listener = NULL;
  if (has_word(words, "listen")) {
    listener = await_caller(&address);
    params.field_mask |= UCP_EP_PARAM_FIELD_CONN_REQUEST;
    params.conn_request = caller;
  } else if (has_word(words, "address")) {
    trade_addresses(words[1]);
    params.field_mask |= UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
    params.address = (const ucp_address_t*)got;
  } else {
    address.sin_port = htons((uint16_t)strtoul(words[1], NULL, 10));
    params.field_mask |= UCP_EP_PARAM_FIELD_FLAGS | UCP_EP_PARAM_FIELD_SOCK_ADDR;
    params.flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER;
    params.sockaddr = (ucs_sock_addr_t){(const struct sockaddr*)&address, sizeof address};
  }
  CHECK(ucp_ep_create(worker, &params, &peer) == UCS_OK);
  const unsigned char greeting[] = {0, 1, 2, 3};
  if (has_word(words, "greet") && listener == NULL) {
    FINISH(ucp_stream_send_nbx(peer, greeting, sizeof greeting, &plain));
  } else if (has_word(words, "greet")) {
    receive_stream(got, sizeof greeting);
    CHECK(memcmp(got, greeting, sizeof greeting) == 0);
  }
  return listener;
}

int main(int count, char** words) {
  CHECK(count >= 3 || has_word(words, "listen"));
  // That bounds every wait.
  alarm(110);
  sent = malloc(MOST);
  got = malloc(MOST);
  CHECK(sent != NULL && got != NULL);
  static struct Inbox questions;
  static struct Inbox answers;
  start();
  set_handler(question_id, &questions);
  set_handler(answer_id, &answers);
  ucp_listener_h listener = reach_peer(words + 1);
  if (has_word(words, "echo")) {
    trade_tags(1);
  } else {
    trade_tags(2);
    trade_streams();
    trade_active(&questions, &answers);
    // Over TCP, UCX 1.22 has atomics only without its handling of a peer's failure.
    trade_memory(UCP_API_MINOR < 22 || has_word(words, "shm"));
    // The other side's send is done once this has matched it, and then it asks for nothing more.
    CHECK(receive_tag(meeting_tag, got) == 0);
  }
  status_of(ucp_ep_close_nbx(peer, &plain));
  if (listener != NULL) {
    ucp_listener_destroy(listener);
  }
  ucp_worker_destroy(worker);
  ucp_cleanup(context);
  free(sent);
  free(got);
  printf("all is well\n");
  return 0;
}

// Gathers a call's messages and result, and exports the plugin's functions. SP_HANDLER and SP_INTERCEPTOR choose which.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "internal.h"

// The layouts of the component ABI. An outcome is also a handler's result.
enum { RETRY_BACKOFF, RETRY_AFTER, RETRY_NEVER };

typedef struct {
  bool failed;
  union {
    struct { sp_message *ptr; size_t len; } messages;
    struct { sp_str reason; uint8_t retry; uint64_t after_ms; } failure;
  };
} outcome;

typedef struct {
  bool stop;
  union { sp_event event; outcome outcome; };
} verdict;

_Static_assert(sizeof(sp_event) == 64 && sizeof(sp_message) == 48 && sizeof(outcome) == 32, "not built for wasm32");

// Pointers, so that a message stays where it is while more are posted.
static struct { sp_message **ptr; size_t len, capacity; } posted;

static sp_message *keep(sp_message message) {
  if (posted.len == posted.capacity) {
    posted.capacity = 2 * posted.capacity + 4;
    sp_message **larger = sp_alloc(posted.capacity * sizeof *larger);
    if (posted.len) memcpy(larger, posted.ptr, posted.len * sizeof *larger);
    posted.ptr = larger;
  }
  sp_message *kept = posted.ptr[posted.len++] = sp_alloc(sizeof *kept);
  *kept = message;
  return kept;
}

sp_message *sp_post(const char *subject, sp_str payload) {
  return keep((sp_message){.subject = sp_copy(sp_text(subject)), .payload = sp_copy(payload)});
}

sp_message *sp_post_after(uint64_t delay_ms, const char *subject, sp_str payload) {
  sp_message *message = sp_post(subject, payload);
  message->delay_ms = (sp_optional){true, delay_ms};
  return message;
}

sp_message *sp_reply(sp_str payload) { return keep((sp_message){.reply = true, .payload = sp_copy(payload)}); }

sp_message *sp_posted(size_t index) { return index < posted.len ? posted.ptr[index] : NULL; }

void sp_discard_posted(void) { posted.len = 0; }

sp_result sp_ok(void) { return (sp_result){.status = SP_OK}; }

sp_result sp_done(void) { return (sp_result){.status = SP_DONE}; }

sp_result sp_retry(const char *format, ...) {
  SP_FORMATTED(reason, format);
  return (sp_result){SP_RETRY, reason, 0};
}

sp_result sp_retry_after(uint64_t delay_ms, const char *format, ...) {
  SP_FORMATTED(reason, format);
  return (sp_result){SP_RETRY_AFTER, reason, delay_ms};
}

sp_result sp_reject(const char *format, ...) {
  SP_FORMATTED(reason, format);
  return (sp_result){SP_REJECT, reason, 0};
}

static outcome lower(sp_result result) {
  if (result.status == SP_OK || result.status == SP_DONE) {
    sp_message *list = sp_alloc(posted.len * sizeof *list);
    for (size_t i = 0; i < posted.len; i++) list[i] = *posted.ptr[i];
    return (outcome){.messages = {list, posted.len}};
  }
  uint8_t retry = result.status == SP_RETRY ? RETRY_BACKOFF : result.status == SP_REJECT ? RETRY_NEVER : RETRY_AFTER;
  return (outcome){.failed = true, .failure = {result.reason, retry, result.after_ms}};
}

// Unseeded, every instance would give the same numbers.
__attribute__((constructor)) static void seed(void) {
  srand(arc4random());
  srandom(arc4random());
}

// Holds an export's result until the host has read it.
static verdict returned;

static void *return_outcome(sp_result result) {
  fflush(stdout);
  returned.outcome = lower(result);
  return &returned.outcome;
}

// Runs once the host has read the result.
#define AFTER(function, name)                                \
  SP_EXPORT("cabi_post_" name) void function(void *result) { \
    (void)result;                                            \
    memset(&posted, 0, sizeof posted);                       \
    sp_free_all();                                           \
  }

#define EVENT_PARAMETERS                                                                                         \
  const char *id, size_t id_len, const char *subject, size_t subject_len, const sp_header *headers,              \
      size_t header_count, const char *payload, size_t payload_len, uint64_t timestamp_ms, uint32_t has_sequence, \
      uint64_t sequence, uint32_t attempt
#define EVENT                                                                                      \
  {{id, id_len}, {subject, subject_len},        {headers, header_count}, {payload, payload_len}, \
   timestamp_ms, {has_sequence != 0, sequence}, attempt}

#ifdef SP_HANDLER
#define HANDLE "sandpost:plugin/handler@0.1.0#handle"

SP_EXPORT(HANDLE) void *sp_export_handle(EVENT_PARAMETERS) {
  sp_event event = EVENT;
  return return_outcome(sp_handle(&event));
}

AFTER(sp_after_handle, HANDLE)
#endif

#ifdef SP_INTERCEPTOR
#define ENTER "sandpost:plugin/interceptor@0.1.0#enter"
#define LEAVE "sandpost:plugin/interceptor@0.1.0#leave"

__attribute__((weak)) sp_result sp_enter(sp_event *event) {
  (void)event;
  return sp_ok();
}

__attribute__((weak)) sp_result sp_leave(const sp_event *event, sp_result result) {
  (void)event;
  return result;
}

SP_EXPORT(ENTER) verdict *sp_export_enter(EVENT_PARAMETERS) {
  sp_event event = EVENT;
  sp_result result = sp_enter(&event);
  if (result.status == SP_OK && posted.len) sp_panic("sp_enter posted a message, so it must return sp_done()");
  return_outcome(result);
  returned.stop = result.status != SP_OK;
  if (!returned.stop) returned.event = event;
  return &returned;
}

// There are too many arguments to pass one by one.
typedef struct { sp_event event; outcome outcome; } leave_arguments;

SP_EXPORT(LEAVE) void *sp_export_leave(const leave_arguments *arguments) {
  const outcome *ended = &arguments->outcome;
  sp_result result = sp_ok();
  if (ended->failed) {
    static const sp_status statuses[] = {SP_RETRY, SP_RETRY_AFTER, SP_REJECT};
    result = (sp_result){statuses[ended->failure.retry], ended->failure.reason, ended->failure.after_ms};
  } else {
    for (size_t i = 0; i < ended->messages.len; i++) keep(ended->messages.ptr[i]);
  }
  return return_outcome(sp_leave(&arguments->event, result));
}

AFTER(sp_after_enter, ENTER)
AFTER(sp_after_leave, LEAVE)
#endif

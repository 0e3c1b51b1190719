// Write Sandpost event handlers and interceptors in C.
//
// A plugin is a folder with handler.c, which defines sp_handle, or interceptor.c, which defines sp_enter and sp_leave.
//
// Free nothing that comes from here: it all lives until the call ends. Whatever you pass in is copied.

#ifndef SANDPOST_H
#define SANDPOST_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SP_PRINTF(format_at) __attribute__((format(printf, format_at, format_at + 1)))
#define SP_CHECKED __attribute__((warn_unused_result))

// Bytes, with no NUL at the end. Subjects, headers and keys must be UTF-8.
typedef struct { const char *ptr; size_t len; } sp_str;

// The two arguments of a "%.*s".
#define SP_ARGS(text) (int)(text).len, (text).ptr

void *sp_alloc(size_t size);
sp_str sp_text(const char *text);
sp_str sp_format(const char *format, ...) SP_PRINTF(1);
const char *sp_cstr(sp_str text);
bool sp_equals(sp_str text, const char *other);

// Events and messages. These structs have the layout of the component ABI.

typedef struct { sp_str name, value; } sp_header;
typedef struct { const sp_header *ptr; size_t len; } sp_headers;
typedef struct { bool some; uint64_t value; } sp_optional;

// The first value of the header with exactly this name. Its ptr is NULL if there is none.
sp_str sp_get_header(sp_headers headers, const char *name);
void sp_add_header(sp_headers *headers, const char *name, sp_str value);
// Makes this the only header of that name.
void sp_set_header(sp_headers *headers, const char *name, sp_str value);

typedef struct {
  sp_str id;  // The same on every attempt, route and step.
  sp_str subject;
  sp_headers headers;
  sp_str payload;
  uint64_t timestamp_ms;
  sp_optional sequence;  // Its place in the stream; none on a core route.
  uint32_t attempt;      // 1 on the first try.
} sp_event;

typedef struct {
  bool reply;
  sp_str subject;
  sp_headers headers;
  sp_str payload;
  sp_optional delay_ms;
} sp_message;

// Each adds a message to post if the call succeeds. Add headers to it through the pointer.
sp_message *sp_post(const char *subject, sp_str payload);
sp_message *sp_post_after(uint64_t delay_ms, const char *subject, sp_str payload);
sp_message *sp_reply(sp_str payload);

// How a call ends.

typedef enum { SP_OK, SP_DONE, SP_RETRY, SP_RETRY_AFTER, SP_REJECT } sp_status;
typedef struct { sp_status status; sp_str reason; uint64_t after_ms; } sp_result;

sp_result sp_ok(void);
// From sp_enter, succeeds with the messages posted so far, and skips the handler and any later steps.
sp_result sp_done(void);
// Tries again on the route's schedule.
sp_result sp_retry(const char *format, ...) SP_PRINTF(1);
// Tries again no sooner than this, without using up an attempt.
sp_result sp_retry_after(uint64_t delay_ms, const char *format, ...) SP_PRINTF(2);
// Sends the event straight to the failed queue.
sp_result sp_reject(const char *format, ...) SP_PRINTF(1);
// Traps, with this as the event's error. A failed assert does the same.
_Noreturn void sp_panic(const char *format, ...) SP_PRINTF(1);

// What a plugin defines.

sp_result sp_handle(const sp_event *event);
// Optional. sp_ok() passes the event on, changed or not. Anything else stops it.
sp_result sp_enter(sp_event *event);
// Optional. The handler's messages are already posted: see sp_posted. Return `result` to leave it as it is.
sp_result sp_leave(const sp_event *event, sp_result result);

// The message at that place among those posted so far, or NULL past the last.
sp_message *sp_posted(size_t index);
void sp_discard_posted(void);

// JSON. A value is a slice of the text, and its ptr is NULL if it is missing. Every function takes a missing value.

typedef struct { const char *ptr; size_t len; } sp_json;

// Missing unless the whole text is JSON, at most 256 deep.
sp_json sp_json_parse(sp_str text);
// Of a key that repeats, the last value: the one that a route's expressions saw.
sp_json sp_json_get(sp_json object, const char *key);
// Steps through an array: for (sp_json item = {0}; sp_json_next(array, &item);)
bool sp_json_next(sp_json array, sp_json *item);
// Each is false if the value is of another type, or out of range.
SP_CHECKED bool sp_json_string(sp_json value, sp_str *out);
SP_CHECKED bool sp_json_int(sp_json value, int64_t *out);
SP_CHECKED bool sp_json_double(sp_json value, double *out);
SP_CHECKED bool sp_json_bool(sp_json value, bool *out);
// The text as a JSON string, quotes and all, for a "%s" in sp_format.
const char *sp_json_quote(sp_str text);

// Capabilities.

typedef enum { SP_DEBUG, SP_INFO, SP_WARN, SP_ERROR } sp_level;

// Writes to the host's log, which adds the plugin, the route and the event's id. printf goes there too.
void sp_log(sp_level level, const char *format, ...) SP_PRINTF(2);
// The plugin's `config` table in the manifest. It lasts as long as the instance.
sp_json sp_config(void);

// A call to the outside returns NULL, or why it failed.
typedef enum { SP_DENIED, SP_INVALID, SP_UNAVAILABLE, SP_TIMEOUT } sp_error_kind;
typedef struct { sp_error_kind kind; sp_str message; } sp_error;

// Retries the event or, if the call was SP_INVALID, rejects it.
sp_result sp_fail(const sp_error *error);

// Fails the event if the call fails.
#define SP_TRY(call)                          \
  do {                                        \
    const sp_error *sp_error_ = (call);       \
    if (sp_error_) return sp_fail(sp_error_); \
  } while (0)

// The buckets that `allow.state` names. A write is not undone if the event then fails. Revision 0 means "absent".
typedef struct { sp_str value; uint64_t revision; } sp_entry;
typedef struct { const sp_str *ptr; size_t len; } sp_keys;

SP_CHECKED const sp_error *sp_state_get(const char *bucket, sp_str key, sp_entry *entry);
// `revision` may be NULL.
SP_CHECKED const sp_error *sp_state_set(const char *bucket, sp_str key, sp_str value, uint64_t *revision);
SP_CHECKED const sp_error *sp_state_delete(const char *bucket, sp_str key);
SP_CHECKED const sp_error *sp_state_list_keys(const char *bucket, sp_str prefix, sp_keys *keys);
SP_CHECKED const sp_error *sp_state_increment(const char *bucket, sp_str key, int64_t by, int64_t *sum);
// Writes only if the key is at `*revision`, which becomes the new revision, or 0 if the key was otherwise.
SP_CHECKED const sp_error *sp_state_compare_and_set(const char *bucket, sp_str key, sp_str value, uint64_t *revision);
// Makes any text one part of a key, which is letters, digits and -/_=. Different texts give different parts.
sp_str sp_escape_key(sp_str text);

// Asks a NATS service that `allow.request` grants. Its own error is a response, with a Nats-Service-Error header.
// Here and for HTTP, a timeout of 0 is five seconds.
typedef struct { sp_str subject; sp_headers headers; sp_str payload; uint64_t timeout_ms; } sp_request;
typedef struct { sp_headers headers; sp_str payload; } sp_response;

SP_CHECKED const sp_error *sp_send_request(sp_request request, sp_response *response);

// Calls an origin that `allow.http` grants. Any status is a response, whose header names are in lower case.
typedef struct { sp_str method, url; sp_headers headers; sp_str body; uint64_t timeout_ms; } sp_http_request;
typedef struct { uint16_t status; sp_headers headers; sp_str body; } sp_http_response;

SP_CHECKED const sp_error *sp_send_http(sp_http_request request, sp_http_response *response);

#endif

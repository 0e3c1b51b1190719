// The functions of capabilities.wit.

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "internal.h"

#define STR const char *, size_t
#define HEADERS const sp_header *, size_t
#define OPTIONAL uint32_t, uint64_t

SP_IMPORT("log", "log") void sp_import_log(uint32_t, STR);
SP_IMPORT("log", "explain-trap") void sp_import_explain_trap(STR);
SP_IMPORT("config", "get") void sp_import_config(void *);
SP_IMPORT("state", "get") void sp_import_get(STR, STR, void *);
SP_IMPORT("state", "set") void sp_import_set(STR, STR, STR, void *);
SP_IMPORT("state", "delete") void sp_import_delete(STR, STR, void *);
SP_IMPORT("state", "list-keys") void sp_import_list_keys(STR, STR, void *);
SP_IMPORT("state", "increment") void sp_import_increment(STR, STR, int64_t, void *);
SP_IMPORT("state", "compare-and-set") void sp_import_compare_and_set(STR, STR, STR, OPTIONAL, void *);
SP_IMPORT("request", "send") void sp_import_request(STR, HEADERS, STR, OPTIONAL, void *);
SP_IMPORT("http", "send") void sp_import_http(STR, STR, HEADERS, STR, OPTIONAL, void *);

#define SPREAD(list) (list).ptr, (list).len
#define NAMED(name) (name), strlen(name)
#define UNLESS_ZERO(number) (number) != 0, (number)

// The layout of a result<T, call-error> in the component ABI.
typedef struct { uint8_t kind; sp_str message; } refusal;
#define RESULT(type) struct { bool failed; union { type value; refusal error; }; }

static const sp_error *lift(refusal refused) {
  sp_error *error = sp_alloc(sizeof *error);
  *error = (sp_error){(sp_error_kind)refused.kind, refused.message};
  return error;
}

sp_result sp_fail(const sp_error *error) {
  return (sp_result){error->kind == SP_INVALID ? SP_REJECT : SP_RETRY, error->message, 0};
}

void sp_log(sp_level level, const char *format, ...) {
  SP_FORMATTED(message, format);
  sp_import_log(level, SPREAD(message));
}

_Noreturn void sp_panic(const char *format, ...) {
  SP_FORMATTED(reason, format);
  sp_import_explain_trap(SPREAD(reason));
  abort();
}

// Takes the place of libc's, whose words would reach only the log.
_Noreturn void __assert_fail(const char *condition, const char *file, int line, const char *function) {
  sp_panic("assertion failed in %s at %s:%d: %s", function, file, line, condition);
}

sp_json sp_config(void) {
  static sp_json table;
  if (!table.ptr) {
    sp_str text;
    sp_import_config(&text);
    table = (sp_json){strndup(SPREAD(text)), text.len};
  }
  return table;
}

const sp_error *sp_state_get(const char *bucket, sp_str key, sp_entry *entry) {
  typedef struct { bool some; sp_entry entry; } found;
  RESULT(found) result;
  sp_import_get(NAMED(bucket), SPREAD(key), &result);
  if (result.failed) return lift(result.error);
  *entry = result.value.some ? result.value.entry : (sp_entry){0};
  return NULL;
}

const sp_error *sp_state_set(const char *bucket, sp_str key, sp_str value, uint64_t *revision) {
  RESULT(uint64_t) result;
  sp_import_set(NAMED(bucket), SPREAD(key), SPREAD(value), &result);
  if (result.failed) return lift(result.error);
  if (revision) *revision = result.value;
  return NULL;
}

const sp_error *sp_state_delete(const char *bucket, sp_str key) {
  RESULT(char) result;
  sp_import_delete(NAMED(bucket), SPREAD(key), &result);
  return result.failed ? lift(result.error) : NULL;
}

const sp_error *sp_state_list_keys(const char *bucket, sp_str prefix, sp_keys *keys) {
  RESULT(sp_keys) result;
  sp_import_list_keys(NAMED(bucket), SPREAD(prefix), &result);
  if (result.failed) return lift(result.error);
  *keys = result.value;
  return NULL;
}

const sp_error *sp_state_increment(const char *bucket, sp_str key, int64_t by, int64_t *sum) {
  RESULT(int64_t) result;
  sp_import_increment(NAMED(bucket), SPREAD(key), by, &result);
  if (result.failed) return lift(result.error);
  *sum = result.value;
  return NULL;
}

const sp_error *sp_state_compare_and_set(const char *bucket, sp_str key, sp_str value, uint64_t *revision) {
  RESULT(sp_optional) result;
  sp_import_compare_and_set(NAMED(bucket), SPREAD(key), SPREAD(value), UNLESS_ZERO(*revision), &result);
  if (result.failed) return lift(result.error);
  *revision = result.value.some ? result.value.value : 0;
  return NULL;
}

sp_str sp_escape_key(sp_str text) {
  if (!text.len) return sp_text("=");
  char *part = sp_alloc(3 * text.len + 1);
  size_t length = 0;
  for (size_t i = 0; i < text.len; i++) {
    unsigned char byte = (unsigned char)text.ptr[i];
    bool plain = isalnum(byte) || byte == '-' || byte == '/' || byte == '_';
    length += (size_t)sprintf(part + length, plain ? "%c" : "=%02X", byte);
  }
  return (sp_str){part, length};
}

const sp_error *sp_send_request(sp_request request, sp_response *response) {
  RESULT(sp_response) result;
  sp_import_request(SPREAD(request.subject), SPREAD(request.headers), SPREAD(request.payload),
                    UNLESS_ZERO(request.timeout_ms), &result);
  if (result.failed) return lift(result.error);
  *response = result.value;
  return NULL;
}

const sp_error *sp_send_http(sp_http_request request, sp_http_response *response) {
  RESULT(sp_http_response) result;
  sp_import_http(SPREAD(request.method), SPREAD(request.url), SPREAD(request.headers), SPREAD(request.body),
                 UNLESS_ZERO(request.timeout_ms), &result);
  if (result.failed) return lift(result.error);
  *response = result.value;
  return NULL;
}

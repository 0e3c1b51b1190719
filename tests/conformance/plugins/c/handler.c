#include <assert.h>
#include <inttypes.h>
#include <sandpost.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define OUT(...) (sp_post("out.x", sp_format(__VA_ARGS__)), sp_ok())

static sp_result explode(void) {
  bool boom = true;
  assert(!boom);
  return sp_ok();
}

static sp_result echo(const sp_event *event) {
  sp_message *message = sp_post("out.x", event->payload);
  for (size_t i = 0; i < event->headers.len; i++) {
    const char *name = sp_cstr(event->headers.ptr[i].name);
    if (strncmp(name, "X-", 2) == 0) sp_add_header(&message->headers, name, event->headers.ptr[i].value);
  }
  return sp_ok();
}

static sp_result sum(const sp_event *event) {
  sp_json order = sp_json_parse(event->payload), amounts = sp_json_get(order, "amounts");
  sp_str name;
  if (!sp_json_string(sp_json_get(order, "name"), &name)) return sp_reject("the payload is not an order");
  int64_t total = 0, amount;
  for (sp_json item = {0}; sp_json_next(amounts, &item); total += amount) {
    if (!sp_json_int(item, &amount)) return sp_reject("an amount is not whole");
  }
  return OUT("{\"name\":%s,\"total\":%" PRId64 "}", sp_json_quote(name), total);
}

static sp_result configured(void) {
  sp_str greeting;
  double rate;
  bool on;
  assert(sp_json_double(sp_json_get(sp_config(), "rate"), &rate) && rate == -0.25);
  assert(sp_json_bool(sp_json_get(sp_config(), "on"), &on) && on);
  assert(sp_json_string(sp_json_get(sp_config(), "greeting"), &greeting));
  return OUT("%.*s", SP_ARGS(greeting));
}

static sp_result use_state(void) {
  sp_str key = sp_format("k.%s", sp_cstr(sp_escape_key(sp_text("é 1"))));
  sp_entry before, after;
  uint64_t revision, stale = 0;
  int64_t total;
  sp_keys keys, left;
  SP_TRY(sp_state_get("notes", key, &before));
  SP_TRY(sp_state_set("notes", key, sp_text("one"), &revision));
  SP_TRY(sp_state_compare_and_set("notes", key, sp_text("two"), &stale));
  SP_TRY(sp_state_compare_and_set("notes", key, sp_text("three"), &revision));
  SP_TRY(sp_state_get("notes", key, &after));
  SP_TRY(sp_state_increment("notes", sp_text("k.n"), 5000000000, &total));
  SP_TRY(sp_state_increment("notes", sp_text("k.n"), -2, &total));
  SP_TRY(sp_state_list_keys("notes", sp_text("k."), &keys));
  SP_TRY(sp_state_delete("notes", key));
  SP_TRY(sp_state_list_keys("notes", sp_text("k."), &left));
  assert(!before.revision && !stale && after.revision == revision && keys.len == 2);
  return OUT("%.*s %" PRId64 " %.*s,%.*s %.*s", SP_ARGS(after.value), total, SP_ARGS(keys.ptr[0]), SP_ARGS(keys.ptr[1]),
             SP_ARGS(left.ptr[0]));
}

static sp_result ask(const sp_event *event) {
  sp_request request = {.subject = sp_text("ask.reply"), .payload = event->payload, .timeout_ms = 60000};
  sp_add_header(&request.headers, "X-Tag", sp_text("t"));
  sp_response answer;
  SP_TRY(sp_send_request(request, &answer));
  return OUT("%s %.*s", sp_cstr(sp_get_header(answer.headers, "X-Tag")), SP_ARGS(answer.payload));
}

static sp_result call(const sp_event *event) {
  sp_http_request request = {.method = sp_text("POST"), .url = event->payload, .body = sp_text("é"), .timeout_ms = 60000};
  sp_add_header(&request.headers, "x-tag", sp_text("t"));
  sp_http_response response;
  SP_TRY(sp_send_http(request, &response));
  return OUT("%d %s %.*s", response.status, sp_cstr(sp_get_header(response.headers, "x-mock")), SP_ARGS(response.body));
}

sp_result sp_handle(const sp_event *event) {
  sp_str action = sp_text(strrchr(sp_cstr(event->subject), '.') + 1);
  if (sp_equals(action, "echo")) return echo(event);
  if (sp_equals(action, "text")) return OUT("«%.*s»", SP_ARGS(event->payload));
  if (sp_equals(action, "json")) return sum(event);
  if (sp_equals(action, "stray")) sp_post("elsewhere", sp_text(""));
  if (sp_equals(action, "retry")) return sp_retry("not yet");
  if (sp_equals(action, "later")) return event->attempt < 4 ? sp_retry_after(100, "not now") : OUT("at last");
  if (sp_equals(action, "reject")) return sp_reject("never, señor");
  if (sp_equals(action, "crash")) return explode();
  if (sp_equals(action, "hog")) return OUT("%p", sp_alloc(512 << 20));
  if (sp_equals(action, "config")) return configured();
  if (sp_equals(action, "state")) return use_state();
  if (sp_equals(action, "request")) return ask(event);
  if (sp_equals(action, "http")) return call(event);
  if (sp_equals(action, "invalid")) SP_TRY(sp_state_delete("notes", sp_text("no spaces")));
  if (sp_equals(action, "random")) return OUT("%d %d", rand(), rand());
  if (sp_equals(action, "clock")) return OUT("%lld", (long long)time(NULL) * 1000);
  while (sp_equals(action, "spin")) rand();
  if (sp_equals(action, "facts")) {
    return OUT("%.*s %.*s %" PRIu64 " %" PRIu64 " %" PRIu32, SP_ARGS(event->id), SP_ARGS(event->subject),
               event->timestamp_ms, event->sequence.value, event->attempt);
  }
  if (sp_equals(action, "several")) {
    sp_post_after(300, "out.x", sp_text("late"));
    sp_post("out.x", sp_text("first"));
    return OUT("second");
  }
  if (sp_equals(action, "reply")) {
    sp_add_header(&sp_reply(event->payload)->headers, "X-Tag", sp_get_header(event->headers, "X-Tag"));
  }
  if (sp_equals(action, "log")) {
    sp_log(SP_WARN, "logged é");
    printf("printed é\n");
    return OUT("%s", "");
  }
  if (sp_equals(action, "denied")) {
    sp_entry entry;
    const sp_error *error = sp_state_get("other", sp_text("k"), &entry);
    if (error && error->kind == SP_DENIED) return OUT("denied: %.*s", SP_ARGS(error->message));
  }
  return sp_ok();
}

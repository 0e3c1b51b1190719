#include <sandpost.h>

sp_result sp_handle(const sp_event *event) {
  sp_str name;
  if (!sp_json_string(sp_json_get(sp_json_parse(event->payload), "name"), &name)) return sp_reject("no name");
  sp_post("{{name}}.out", sp_format("{\"greeting\":%s}", sp_json_quote(sp_format("Hello, %.*s!", SP_ARGS(name)))));
  return sp_ok();
}

#include <sandpost.h>

sp_result sp_enter(sp_event *event) {
  sp_str gate = sp_get_header(event->headers, "Gate");
  if (sp_equals(gate, "reject")) return sp_reject("barred");
  if (sp_equals(gate, "crash")) sp_panic("boom");
  if (sp_equals(gate, "done")) {
    sp_post("out.x", sp_text("stopped"));
    return sp_done();
  }
  sp_set_header(&event->headers, "X-Seen", sp_text("yes"));
  event->payload = sp_format(">%.*s", SP_ARGS(event->payload));
  return sp_ok();
}

sp_result sp_leave(const sp_event *event, sp_result result) {
  if (result.status != SP_OK && sp_equals(sp_get_header(event->headers, "Gate"), "recover")) {
    sp_post("out.x", result.reason);
    return sp_ok();
  }
  for (size_t i = 0; sp_posted(i); i++) {
    sp_set_header(&sp_posted(i)->headers, "X-Left", sp_get_header(event->headers, "X-Seen"));
  }
  return result;
}

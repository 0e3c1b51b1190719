#include <sandpost.h>

sp_result sp_enter(sp_event *event) {
  return sp_get_header(event->headers, "Tenant").ptr ? sp_ok() : sp_reject("no Tenant header");
}

sp_result sp_leave(const sp_event *event, sp_result result) {
  for (size_t i = 0; sp_posted(i); i++) {
    sp_set_header(&sp_posted(i)->headers, "Tenant", sp_get_header(event->headers, "Tenant"));
  }
  return result;
}

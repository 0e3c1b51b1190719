// What the SDK's files share.

#ifndef SANDPOST_INTERNAL_H
#define SANDPOST_INTERNAL_H

#include <stdarg.h>

#include "sandpost.h"

#define SP_EXPORT(name) __attribute__((export_name(name)))
#define SP_IMPORT(interface, name) \
  __attribute__((import_module("sandpost:plugin/" interface "@0.1.0"), import_name(name)))

// Declares `name` as the text of a function's printf arguments.
#define SP_FORMATTED(name, format)           \
  va_list arguments;                         \
  va_start(arguments, format);               \
  sp_str name = sp_vformat(format, arguments); \
  va_end(arguments)

sp_str sp_vformat(const char *format, va_list arguments);
sp_str sp_copy(sp_str text);
void sp_free_all(void);

#endif

// Memory that lasts for one call, and the strings and headers that are made in it.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "internal.h"

enum { ALIGN = _Alignof(max_align_t), BLOCK_SIZE = 16 << 10 };

typedef struct block {
  struct block *older;
  _Alignas(ALIGN) char bytes[];
} block;

// Most calls need no more than this, and so never reach malloc.
static _Alignas(ALIGN) char first[BLOCK_SIZE];
static char *next = first;
static size_t room = sizeof first;
static block *newest;

void *sp_alloc(size_t size) {
  if (size > SIZE_MAX / 2) abort();
  size = (size + ALIGN - 1) / ALIGN * ALIGN;
  if (size > room) {
    room = size + BLOCK_SIZE;
    block *added = malloc(sizeof *added + room);
    if (!added) abort();
    added->older = newest;
    newest = added;
    next = added->bytes;
  }
  room -= size;
  next += size;
  return next - size;
}

void sp_free_all(void) {
  while (newest) {
    block *older = newest->older;
    free(newest);
    newest = older;
  }
  next = first;
  room = sizeof first;
}

// Where the host puts events and answers. Both sides speak UTF-8, so it never resizes.
SP_EXPORT("cabi_realloc") void *sp_room_for_host(void *old, size_t old_size, size_t align, size_t size) {
  (void)old, (void)old_size, (void)align;
  return sp_alloc(size);
}

// The WASI adapter keeps what it asks for.
SP_EXPORT("cabi_realloc_adapter") void *sp_room_for_adapter(void *old, size_t old_size, size_t align, size_t size) {
  (void)old_size, (void)align;
  return realloc(old, size);
}

sp_str sp_text(const char *text) { return (sp_str){text, strlen(text)}; }

const char *sp_cstr(sp_str text) {
  char *copy = sp_alloc(text.len + 1);
  if (text.len) memcpy(copy, text.ptr, text.len);
  copy[text.len] = '\0';
  return copy;
}

sp_str sp_copy(sp_str text) { return (sp_str){sp_cstr(text), text.len}; }

bool sp_equals(sp_str text, const char *other) {
  return text.ptr && text.len == strlen(other) && memcmp(text.ptr, other, text.len) == 0;
}

sp_str sp_vformat(const char *format, va_list arguments) {
  va_list again;
  va_copy(again, arguments);
  // Written straight into the free room, so that it is formatted twice only if it does not fit.
  char *attempt = next;
  int length = vsnprintf(attempt, room, format, arguments);
  if (length < 0) abort();
  char *text = sp_alloc((size_t)length + 1);
  if (text != attempt) vsnprintf(text, (size_t)length + 1, format, again);
  va_end(again);
  return (sp_str){text, (size_t)length};
}

sp_str sp_format(const char *format, ...) {
  SP_FORMATTED(text, format);
  return text;
}

sp_str sp_get_header(sp_headers headers, const char *name) {
  for (size_t i = 0; i < headers.len; i++) {
    if (sp_equals(headers.ptr[i].name, name)) return headers.ptr[i].value;
  }
  return (sp_str){0};
}

// Always a new list, since a message may share the headers of its event.
static void put_header(sp_headers *headers, const char *name, sp_str value, bool replace) {
  sp_header *list = sp_alloc((headers->len + 1) * sizeof *list);
  size_t count = 0;
  for (size_t i = 0; i < headers->len; i++) {
    if (!replace || !sp_equals(headers->ptr[i].name, name)) list[count++] = headers->ptr[i];
  }
  list[count++] = (sp_header){sp_copy(sp_text(name)), sp_copy(value)};
  *headers = (sp_headers){list, count};
}

void sp_add_header(sp_headers *headers, const char *name, sp_str value) { put_header(headers, name, value, false); }

void sp_set_header(sp_headers *headers, const char *name, sp_str value) { put_header(headers, name, value, true); }

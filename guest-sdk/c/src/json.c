// Reads JSON in place, and quotes strings.

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "internal.h"

enum { MAX_DEPTH = 256, REPLACEMENT = 0xFFFD };

static const char ESCAPES[] = "\"\\/bfnrt", ESCAPED[] = "\"\\/\b\f\n\r\t";
static const char BYTE_ORDER_MARK[] = "\xEF\xBB\xBF";

// Each `skip_` returns where its piece ends, or NULL if there is no such piece. Given NULL, it returns NULL.

static const char *skip_space(const char *at, const char *end) {
  while (at && at < end && (*at == ' ' || *at == '\n' || *at == '\r' || *at == '\t')) at++;
  return at;
}

static const char *skip_one_of(const char *at, const char *end, const char *choices) {
  return at && at < end && *at && strchr(choices, *at) ? at + 1 : NULL;
}

// A mark, with the space on both sides.
static const char *skip_mark(const char *at, const char *end, const char *mark) {
  return skip_space(skip_one_of(skip_space(at, end), end, mark), end);
}

static const char *skip_digits(const char *at, const char *end) {
  const char *start = at;
  while (at && at < end && isdigit((unsigned char)*at)) at++;
  return at == start ? NULL : at;
}

static const char *skip_number(const char *at, const char *end) {
  if (skip_one_of(at, end, "-")) at++;
  at = skip_one_of(at, end, "0") ? at + 1 : skip_digits(at, end);
  if (skip_one_of(at, end, ".")) at = skip_digits(at + 1, end);
  if (skip_one_of(at, end, "eE")) at = skip_digits(at + (skip_one_of(at + 1, end, "+-") ? 2 : 1), end);
  return at;
}

static const char *skip_escape(const char *at, const char *end) {
  if (!skip_one_of(at, end, "u")) return skip_one_of(at, end, ESCAPES);
  at++;
  for (int i = 0; i < 4; i++) at = skip_one_of(at, end, "0123456789abcdefABCDEF");
  return at;
}

static const char *skip_string(const char *at, const char *end) {
  at = skip_one_of(at, end, "\"");
  while (at && at < end && *at != '"' && (unsigned char)*at >= ' ') at = *at == '\\' ? skip_escape(at + 1, end) : at + 1;
  return skip_one_of(at, end, "\"");
}

static const char *skip_word(const char *at, const char *end, const char *word) {
  size_t length = strlen(word);
  return (size_t)(end - at) >= length && memcmp(at, word, length) == 0 ? at + length : NULL;
}

static const char *skip_value(const char *at, const char *end, int depth);

static const char *skip_container(const char *at, const char *end, int depth) {
  bool object = *at == '{';
  const char *close = object ? "}" : "]";
  at = skip_space(at + 1, end);
  if (skip_one_of(at, end, close)) return at + 1;
  for (;;) {
    if (object) at = skip_mark(skip_string(at, end), end, ":");
    at = skip_space(skip_value(at, end, depth + 1), end);
    if (!skip_one_of(at, end, ",")) return skip_one_of(at, end, close);
    at = skip_space(at + 1, end);
  }
}

static const char *skip_value(const char *at, const char *end, int depth) {
  if (!at || at == end) return NULL;
  switch (*at) {
    case '{':
    case '[': return depth < MAX_DEPTH ? skip_container(at, end, depth) : NULL;
    case '"': return skip_string(at, end);
    case 't': return skip_word(at, end, "true");
    case 'f': return skip_word(at, end, "false");
    case 'n': return skip_word(at, end, "null");
    default: return skip_number(at, end);
  }
}

static sp_json value_at(const char *at, const char *end) {
  const char *after = skip_value(at, end, 0);
  return after ? (sp_json){at, (size_t)(after - at)} : (sp_json){0};
}

static bool starts_with(sp_json value, const char *choices) {
  return value.ptr && skip_one_of(value.ptr, value.ptr + value.len, choices);
}

sp_json sp_json_parse(sp_str text) {
  if (!text.ptr) return (sp_json){0};
  const char *end = text.ptr + text.len;
  const char *after_mark = skip_word(text.ptr, end, BYTE_ORDER_MARK);
  sp_json value = value_at(skip_space(after_mark ? after_mark : text.ptr, end), end);
  return value.ptr && skip_space(value.ptr + value.len, end) == end ? value : (sp_json){0};
}

sp_json sp_json_get(sp_json object, const char *key) {
  if (!starts_with(object, "{")) return (sp_json){0};
  const char *end = object.ptr + object.len, *at = skip_space(object.ptr + 1, end);
  sp_str name;
  sp_json found = {0};
  for (sp_json quoted; sp_json_string(quoted = value_at(at, end), &name);) {
    sp_json value = value_at(skip_mark(quoted.ptr + quoted.len, end, ":"), end);
    if (!value.ptr) return value;
    if (sp_equals(name, key)) found = value;
    at = skip_mark(value.ptr + value.len, end, ",");
  }
  return found;
}

bool sp_json_next(sp_json array, sp_json *item) {
  if (!starts_with(array, "[")) return false;
  const char *end = array.ptr + array.len;
  *item = value_at(item->ptr ? skip_mark(item->ptr + item->len, end, ",") : skip_space(array.ptr + 1, end), end);
  return item->ptr != NULL;
}

static uint32_t hex4(const char *at) {
  return (uint32_t)strtoul((char[]){at[0], at[1], at[2], at[3], '\0'}, NULL, 16);
}

// Reads the \uXXXX at `*at`, and a second one if the two are a surrogate pair.
static uint32_t read_code_point(const char **at) {
  uint32_t high = hex4(*at + 2);
  *at += 6;
  if (high < 0xD800 || high > 0xDFFF) return high;
  uint32_t low = (*at)[0] == '\\' && (*at)[1] == 'u' ? hex4(*at + 2) : 0;
  if (high > 0xDBFF || low < 0xDC00 || low > 0xDFFF) return REPLACEMENT;
  *at += 6;
  return 0x10000 + ((high - 0xD800) << 10) + (low - 0xDC00);
}

static char *write_utf8(char *out, uint32_t point) {
  static const uint32_t leads[] = {0x00, 0xC0, 0xE0, 0xF0};
  int tails = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
  *out++ = (char)(leads[tails] | point >> 6 * tails);
  while (tails--) *out++ = (char)(0x80 | (point >> 6 * tails & 0x3F));
  return out;
}

bool sp_json_string(sp_json value, sp_str *out) {
  if (!starts_with(value, "\"")) return false;
  *out = (sp_str){value.ptr + 1, value.len - 2};
  if (!memchr(out->ptr, '\\', out->len)) return true;
  char *text = sp_alloc(out->len), *written = text;
  for (const char *at = out->ptr, *end = at + out->len; at < end;) {
    if (*at != '\\') {
      *written++ = *at++;
    } else if (at[1] == 'u') {
      written = write_utf8(written, read_code_point(&at));
    } else {
      *written++ = ESCAPED[strchr(ESCAPES, at[1]) - ESCAPES];
      at += 2;
    }
  }
  *out = (sp_str){text, (size_t)(written - text)};
  return true;
}

// A number with a NUL after it, or NULL if the value is no number.
static const char *digits_of(sp_json value) {
  return starts_with(value, "-0123456789") ? sp_cstr((sp_str){value.ptr, value.len}) : NULL;
}

bool sp_json_int(sp_json value, int64_t *out) {
  const char *digits = digits_of(value);
  if (!digits) return false;
  char *rest;
  errno = 0;
  *out = strtoll(digits, &rest, 10);
  return !errno && !*rest;
}

bool sp_json_double(sp_json value, double *out) {
  const char *digits = digits_of(value);
  if (!digits) return false;
  *out = strtod(digits, NULL);
  return isfinite(*out);
}

bool sp_json_bool(sp_json value, bool *out) {
  *out = starts_with(value, "t");
  return starts_with(value, "tf");
}

const char *sp_json_quote(sp_str text) {
  char *quoted = sp_alloc(6 * text.len + 3), *written = quoted;
  *written++ = '"';
  for (size_t i = 0; i < text.len; i++) {
    char letter = text.ptr[i];
    if ((unsigned char)letter < ' ') {
      written += sprintf(written, "\\u%04x", (unsigned)letter);
      continue;
    }
    if (letter == '"' || letter == '\\') *written++ = '\\';
    *written++ = letter;
  }
  memcpy(written, "\"", 2);
  return quoted;
}

#include "compiler/identity.h"

#include "support/number.h"

#include <link.h>
#include <stdio.h>
#include <string.h>

typedef ElfW(Phdr) Segment;
typedef ElfW(Nhdr) Note;

typedef struct {
  char *text;
  bool found;
} Identity;

static bool holds_this_code(const struct dl_phdr_info *object) {
  uintptr_t offset = (uintptr_t)compiler_identity - object->dlpi_addr;
  for (const Segment *segment = object->dlpi_phdr; segment < object->dlpi_phdr + object->dlpi_phnum;
       segment++)
    if (segment->p_type == PT_LOAD && offset - segment->p_vaddr < segment->p_memsz)
      return true;
  return false;
}

static void append_hexadecimal(char *text, const unsigned char *bytes, size_t count) {
  size_t length = strlen(text);
  for (size_t k = 0; k < count && length + 2 < IDENTITY_BYTES; k++, length += 2)
    (void)snprintf(text + length, 3, "%02x", bytes[k]);
}

static bool append_build_id(char *text, const unsigned char *notes, const Segment *segment) {
  int64_t alignment = larger((int64_t)segment->p_align, 4);
  for (int64_t at = 0; (size_t)at + sizeof(Note) <= segment->p_memsz;) {
    Note note;
    memcpy(&note, notes + at, sizeof note);
    int64_t contents = round_up(at + (int64_t)sizeof note + note.n_namesz, alignment);
    if (note.n_type == NT_GNU_BUILD_ID && note.n_namesz == 4 &&
        memcmp(notes + at + sizeof note, "GNU", 4) == 0) {
      append_hexadecimal(text, notes + contents, note.n_descsz);
      return true;
    }
    at = round_up(contents + note.n_descsz, alignment);
  }
  return false;
}

static int visit_object(struct dl_phdr_info *object, size_t size, void *state) {
  (void)size;
  Identity *identity = state;
  bool is_tessel = holds_this_code(object);
  if (!is_tessel && !strstr(object->dlpi_name, "libLLVM"))
    return 0;
  for (const Segment *segment = object->dlpi_phdr; segment < object->dlpi_phdr + object->dlpi_phnum;
       segment++)
    if (segment->p_type == PT_NOTE &&
        append_build_id(identity->text, (const unsigned char *)(object->dlpi_addr + segment->p_vaddr),
                        segment))
      identity->found |= is_tessel;
  return 0;
}

bool compiler_identity(char text[IDENTITY_BYTES]) {
  Identity identity = {.text = text};
  text[0] = '\0';
  dl_iterate_phdr(visit_object, &identity);
  return identity.found;
}

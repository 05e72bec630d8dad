#include "target/card.h"

#include "support/context.h"

#include <string.h>
#include <strings.h>

// Each is the SXM model. No A100 has been measured, so it borrows Hopper's rates.
static const Card cards[] = {
    {"h100", "sm_90a", 132, 1980, 2048, 64, 56, 3.35e6, 50e6, &hopper_rates},
    {"h200", "sm_90a", 132, 1980, 2048, 64, 56, 4.8e6, 50e6, &hopper_rates},
    {"a100", "sm_80", 108, 1410, 1024, 32, 40, 2.04e6, 40e6, &hopper_rates},
};

const Card *card_at(int number) {
  return number >= 0 && number < COUNT_OF(cards) ? &cards[number] : NULL;
}

const Card *card_for(const char *arch, const char *name) {
  const Card *found = NULL;
  for (const Card *card = cards; card < cards + COUNT_OF(cards); card++)
    if (!strcmp(card->arch, arch) && (!found || (name && !strcmp(card->name, name))))
      found = card;
  return found;
}

const Card *card_of_device(const char *device_name) {
  for (const char *word = device_name; *word; word += strspn(word, " -")) {
    size_t length = strcspn(word, " -");
    for (const Card *card = cards; card < cards + COUNT_OF(cards); card++)
      if (strlen(card->name) == length && !strncasecmp(word, card->name, length))
        return card;
    word += length;
  }
  return NULL;
}

"""Schedules near a given one, so that the model meets choices that it would not have made."""

import random
import re

# Left to the compiler again once the tiles have changed.
DERIVED = ("stages", "persistent", "group", "sweep", "overlap", "turns", "prefetch", "lazy", "evict", "defer")
SWITCHES = ("overlap", "turns", "lazy", "defer", "persistent", "evict")


def _value(line: str, name: str) -> int:
    found = re.search(rf"\b{name}=(\d+)", line.partition(" with")[2])
    return int(found[1]) if found else 1


def _set(line: str, name: str, value: int | None) -> str:
    tiles, _, settings = line.partition(" with")
    rest = re.sub(rf" {name}=\S+", "", settings)
    return f"{tiles} with{rest}" + ("" if value is None else f" {name}={max(value, 1 - (name in SWITCHES))}")


def _resize(line: str, has_dots: bool, dice: random.Random) -> str:
    """An index that was held whole and shrinks gets a loop, or whatever walk the compiler gives it."""
    tiles, _, settings = line.partition(" with")
    tiles, repack, copies = tiles.partition(" repack")
    words = tiles.split()
    sized = [at for at, word in enumerate(words) if "=" in word]
    if not sized:
        return line
    at = dice.choices(sized, [1 if words[at].endswith("=1") else 4 for at in sized])[0]
    name, size = words[at].split("=")
    choices = [int(size) * 2, max(int(size) // 2, 1)] * 2 + [int(size) * 4, max(int(size) // 4, 1)]
    if has_dots and int(size) >= 48:
        choices += [dice.randrange(48, 257, 16), dice.choice((64, 128, 192, 256))]
    new = dice.choice(choices)
    walk = next(word for word in reversed(words[:at]) if "=" not in word)
    if walk == "whole":
        words += ["loop", f"{name}={min(new, max(int(size) // 2, 1))}"]
        del words[at]
    else:
        words[at] = f"{name}={new}"
    return f"{' '.join(words)}{repack}{copies} with{settings}"


def _reshape(line: str, has_dots: bool, dice: random.Random) -> str:
    names = ["warps", "warps", *(("resident", "multicast", "swap") if has_dots else ("vector", "vector"))]
    names += [name for name in ("parts", "parts", "blocks") if _value(line, name) > 1]
    name = dice.choice(names)
    value = _value(line, name)
    if name == "swap":
        return re.sub(r"swap=\d", f"swap={1 - value}", line)
    if name in ("resident", "multicast"):
        return _set(line, name, 2 if value == 1 else 1)
    if name == "warps" and has_dots:
        return _set(line, name, dice.choice((4, 8, 8, 12, 16)))
    return _set(line, name, dice.choice((value * 2, max(value // 2, 2 if name == "parts" else 1))))


def mutated(line: str, has_dots: bool, dice: random.Random) -> str:
    if has_dots and dice.random() < 0.15:
        name = dice.choice((*SWITCHES, "stages", "stages"))
        value = _value(line, name)
        return _set(line, name, dice.randint(2, max(value, 3)) if name == "stages" else int(not value))
    for _ in range(dice.choice((1, 1, 2, 2, 3))):
        line = (_resize if dice.random() < 0.6 else _reshape)(line, has_dots, dice)
    for name in DERIVED:
        line = _set(line, name, None)
    return line

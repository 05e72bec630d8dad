"""The floor and the price are found apart, so each checks the other."""

import csv
import json
from pathlib import Path

import pytest

LINES = (Path(__file__).resolve().parents[3] / "bench" / "scoreboard.tsv").read_text().splitlines()
ROWS = list(csv.DictReader((line for line in LINES if not line.startswith("#")), delimiter="\t"))


@pytest.mark.sweep
@pytest.mark.parametrize("row", ROWS, ids=lambda row: row["name"])
def test_no_row_of_the_scoreboard_is_predicted_under_its_floor(tslc, row):
    words = [tslc.root / "examples" / row["file"], "--op", row["op"], "--arch", "sm_90a"]
    for fixed in row["fixed"].strip("-").split():
        words.append(f"--{fixed}" if fixed.startswith("precision=") else f"-D{fixed}")
    plan = json.loads(tslc("explain", *words, *tslc.each("--typical", row["sizes"]), "--json").stdout)
    assert plan["predicted_us"] >= plan["floor_us"] > 0

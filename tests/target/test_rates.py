"""The fit hands the rates to C as an array, so every list of them must have one order."""

import csv
import re


def test_the_priors_the_struct_and_the_fitted_rates_agree(tslc):
    lines = (tslc.root / "bench" / "calibrate" / "priors.tsv").read_text().splitlines()
    priors = list(csv.DictReader((line for line in lines if not line.startswith("#")), delimiter="\t"))
    fields = re.findall(r"^  double (\w+);", (tslc.root / "target" / "rates.h").read_text(), re.MULTILINE)
    fitted = re.findall(r"\.(\w+) = (.*),", (tslc.root / "target" / "hopper_rates.c").read_text())
    assert fields
    assert [prior["name"] for prior in priors] == fields == [name for name, _ in fitted]
    for prior, (name, value) in zip(priors, fitted, strict=True):
        assert float(prior["least"]) <= float(prior["guess"]) <= float(prior["most"]), name
        assert float(prior["least"]) <= float(value) <= float(prior["most"]), name

"""The op table against the product's rules, and against the lists of the runtimes and converters that it replaces."""

import re

import pytest

from harness import ROOT, doc_figures, op_table


@pytest.mark.parametrize("title", op_table.SECTIONS)
def test_the_table_has_a_row_for_each_rule(title):
    assert list(op_table.read()[title]) == op_table.supported(title)[0]


def test_the_table_starts_with_its_introduction():
    assert op_table.PAGE.read_text().startswith(op_table.INTRODUCTION)


@pytest.mark.parametrize(("title", "fewest"), [("TensorFlow", 100), ("TFLite", 100), ("StableHLO", 85)])
def test_listed_ops_pass_or_are_named(title, fewest):
    listed = doc_figures.listed_ops(title)
    passing = doc_figures.passing_ops(title)
    assert len(passing) >= 0.95 * len(listed) > fewest
    section = (ROOT / "docs" / "ops.md").read_text().split("## Coverage")[1]
    stated = re.search(rf"^\| {title} \|.*", section, re.MULTILINE)[0]
    assert set(re.findall(r"`(\w+)`", stated)) == listed - passing

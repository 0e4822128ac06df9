import re

from triton_watchdog.core.kinds import KINDS
from triton_watchdog.web import runbook


def ids_and_links(html):
    return set(re.findall(r' id="(.*?)"', html)), set(re.findall(r'href="(.*?)"', html))


def test_every_kind_has_an_anchor_and_no_link_is_dead():
    ids, links = ids_and_links(runbook.render())
    assert ids >= set(KINDS)
    assert {link.removeprefix("#") for link in links if "://" not in link} <= ids
    assert "(docs/probe.md)" in runbook.render()


def test_a_file_carries_only_the_sections_of_its_findings():
    ids, links = ids_and_links(runbook.render({"leak", "backlog"}))
    assert ids & set(KINDS) == {"leak", "backlog"}
    assert {link.removeprefix("#") for link in links if "://" not in link} <= ids

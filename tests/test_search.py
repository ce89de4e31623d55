"""The page's search box, and what it takes for planned work."""

import pytest

from raild.api import board, search
from raild.model.errors import NotFound
from tests.lab.browser import site_of
from tests.rig import Rig


@pytest.fixture(scope="module")
def site():
    return site_of(Rig().run(2))


@pytest.mark.parametrize(
    ("title", "texts"),
    [
        ("Job 42, rank 11", "42 11|42:11|42/11|42, 11|job 42 11|Job 42, rank 11|42 rank11|job=42 rank=11"),
        ("Job 42, rank 11", "rank 11 of job 42|Rank #11 in 42|rank 11, job 42|rank 11 42|[rank11]: JobId=42"),
        ("Rank 11 of each job", "rank 11|rank11|[rank11]:"),
        ("Job 42", "42|job 42|JOB #42|JobId=42"),
        ("Rail 3", "rail 3|rail3"),
        ("gpu2", "gpu2|node gpu2"),
        ("leaf1:swp2", "leaf1 swp2|switch leaf1 swp2"),
    ],
)
async def test_forms(site, title, texts):
    assert {text: (await search.find(site, text))["title"] for text in texts.split("|")} == dict.fromkeys(
        texts.split("|"), title
    )


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("rank 99 of job 42", "has ranks 0 to 15"),
        ("43 11", "not seen job 43"),
        ("nonesuch 3", "does not know nonesuch"),
    ],
)
async def test_what_is_not_found_says_which_part(site, text, error):
    with pytest.raises(NotFound, match=error):
        await search.find(site, text)


async def test_answer_leads_to_the_views_of_what_it_names(site):
    assert (await search.find(site, "42 11"))["views"] == [("job", "42"), ("node", "gpu3"), ("switch", "leaf4")]
    assert (await search.find(site, "leaf4"))["views"] == [("job", "42"), ("switch", "leaf4")]


def test_leaves_that_die_together_are_no_planned_work_though_all_but_one_are_muted():
    rig = Rig(units=2, nodes=2).run(3)
    rig.off |= {"leaf1", "leaf2", "leaf3", "leaf4"}
    assert any(finding.muted for finding in rig.run(6).report.findings)
    assert {health for health, *_ in board.draw(rig.report)[1]} & {"down", "planned"} == {"down"}

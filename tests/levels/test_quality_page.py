import pytest

from bidsapp.cli import app
from bidsapp.core.names import RunFiles
from bidsapp.core.options import Recipe
from bidsapp.derivatives.record import RunRecord, write_record
from bidsapp.levels.quality_page import write_quality_page
from tests.studies import people, write


@pytest.mark.parametrize(
    ("column", "options", "has_sites"),
    [("site", [], True), ("scanner", [], True), ("site", ["--site-column", "none"], False), ("ward", [], False)],
)
def test_the_page_finds_sites_in_the_phenotypes_as_the_group_level_does(tmp_path, column, options, has_sites):
    bids = tmp_path / "bids"
    out = tmp_path / "out"
    table = people(6).drop(columns="site").assign(**{column: ["Oslo", "Oslo", "OSLO", "Lyon", "Lyon", "Lyon"]})
    write(bids / "participants.tsv", table)
    for person in table["participant_id"]:
        write_record(RunFiles(out, f"{person}_task-rest"), RunRecord(recipe=Recipe()))
    write_quality_page(app.parse([str(bids), str(out), "group", *options]))

    page = (out / "quality.html").read_text()
    assert ("Oslo" in page) == has_sites
    assert ("The phenotypes name no site" in page) != has_sites
    assert "OSLO" not in page

import numpy as np

from hcol.report.page import Listing, Section, Table, write_page
from hcol.report.plots import draw_stack, figure

NAME = '<script>alert("$\\frac$")</script>'


def test_users_text_stays_text(tmp_path):
    stacked = figure(
        NAME, lambda axes: draw_stack(axes, np.arange(3), {NAME: np.ones(2), "b": np.ones(2)})
    )
    blocks = [NAME, Table([[NAME], [NAME]], NAME), Listing(NAME, NAME), stacked]
    write_page(tmp_path / "page.html", NAME, NAME, [Section(NAME, blocks)])
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "<script" not in page
    assert page.count("&lt;script&gt;") == 13
    assert 'src="data:image/png;base64,iVBOR' in page

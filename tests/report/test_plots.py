import numpy as np

from hcol.report.plots import draw_stack, figure


def test_any_sample_name_reaches_the_legend():
    names, drawn = ["_DY", r"$\broken$"], []

    def draw(axes):
        draw_stack(axes, np.arange(3), {name: np.ones(2) for name in names})
        drawn.append(axes)

    figure("", draw)
    shown = [text.get_text() for text in drawn[0].get_legend().get_texts()]
    assert {text.strip("\N{ZERO WIDTH SPACE}") for text in shown} == set(names)

import pytest

pytest.importorskip("pythia8mc", reason="needs the `sim` extra")

from itertools import permutations
from pathlib import Path
from uuid import UUID

import awkward as ak
import hist
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import uproot
from coffea import nanoevents, processor
from coffea.nanoevents import BaseSchema, NanoAODSchema, NanoEventsFactory

import hcol
from hcol.engine import coffea_events
from hcol.errors import InputError
from tests.engine.toys import toy_branches, toy_file, write_tree

pytestmark = pytest.mark.filterwarnings(
    "ignore::RuntimeWarning", "ignore:Found duplicate", "ignore:Skipping"
)


class Analysis(processor.ProcessorABC):
    """Uses behaviours, cross references and metadata, as analysts' processors do."""

    def process(self, events):
        pairs = ak.combinations(events.Muon, 2)
        chosen = events[ak.num(events.Jet) > 1]
        return {
            "mass": hist.Hist.new.Reg(20, 0, 200)
            .Double()
            .fill(ak.flatten((pairs["0"] + pairs["1"]).mass)),
            "parents": ak.flatten(chosen.Muon.matched_gen.parent.pdgId).tolist(),
            "metadata": [dict(events.metadata)],
        }

    def postprocess(self, accumulator):
        accumulator["finished"] = True


def test_a_coffea_processor_gives_what_coffeas_runner_gives(data):
    files = {str(data / "nanoaod/nano_dy.root"): "Events"}
    fileset = {"dy": {"files": files, "metadata": {"year": 2018}}}
    runner = processor.Runner(
        processor.IterativeExecutor(status=False), schema=NanoAODSchema, chunksize=20
    )
    theirs = runner(fileset, Analysis())
    assert hcol.run(Analysis(), fileset, chunk_size=20).output == theirs
    columnar = hcol.run(Analysis(), data / "nanoaod/nano_dy.parquet", chunk_size=13).output
    assert (columnar["mass"], columnar["parents"]) == (theirs["mass"], theirs["parents"])


def test_delphes_files_get_their_schema(data):
    result = hcol.run(lambda events: len(ak.flatten(events.Muon.pt)), data / "delphes/cms_*.root")
    assert 400 < result.output <= 600
    with pytest.raises(InputError, match=r"pp_eflow\.root does not fit coffea's DelphesSchema"):
        hcol.run(len, data / "delphes/pp_eflow.root")


def test_state_kept_on_self_counts_each_event_once(tmp_path):
    class Accumulating(processor.ProcessorABC):
        def __init__(self):
            self.output = {"events": hist.Hist.new.Reg(1, 0, 1e9).Double()}

        def process(self, events):
            if events.metadata["entrystart"]:
                self.output["events"].fill(events.event)
            return self.output

    mine = Accumulating()
    assert hcol.run(mine, toy_file(tmp_path), chunk_size=50).output["events"].sum() == 150
    assert mine.output["events"].sum() == 0


def test_columns_that_were_never_touched_outlive_the_file(tmp_path):
    path = toy_file(tmp_path)
    output = hcol.run(
        lambda events: [events.Muon_pt], path, chunk_size=50, schema=BaseSchema
    ).output
    assert ak.concatenate(output).tolist() == toy_branches(200)["Muon"].pt.tolist()


def test_a_processor_that_returns_nothing_is_told(tmp_path):
    with pytest.raises(InputError, match="returned None"):
        hcol.run(lambda events: None, toy_file(tmp_path))


def test_files_share_a_layout_until_a_type_differs_and_each_is_processed_once(
    tmp_path, monkeypatch
):
    def values(events):
        with (tmp_path / "log").open("a") as log:
            print(events.metadata["filename"], file=log)
        return events.run.tolist() + ak.flatten(events.Muon_pt).tolist()

    paths, reference = [], []
    for seed, run in enumerate([np.uint32(7), np.uint32(8), np.float32(9), np.float32(10)]):
        branches = toy_branches(5, seed) | {"run": np.full(5, run)}
        paths.append(write_tree(tmp_path / f"{seed}.root", branches))
        reference += [run] * 5 + ak.flatten(branches["Muon"].pt).tolist()
    parsed, parse = [], coffea_events._layout
    monkeypatch.setattr(
        coffea_events,
        "_layout",
        lambda file, *rest: parsed.append(file.path) or parse(file, *rest),
    )
    assert hcol.run(values, paths, schema=BaseSchema).output == reference
    assert parsed == paths[::2]
    assert (tmp_path / "log").read_text().splitlines() == paths


def test_each_file_gives_its_own_types_and_titles_even_if_they_share_a_uuid(tmp_path):
    def described(events):
        return [(events.x.layout.parameter("__doc__"), str(events.x.type), events.x.tolist())]

    paths = [f"{tmp_path}/{number}.root" for number in range(5)]
    kinds = [("i4", "x/I"), ("u4", "x/i"), ("f4", "x/F"), ("f4", "GeV"), ("f4", "GeV")]
    for number, (path, (dtype, title)) in enumerate(zip(paths, kinds, strict=True)):
        with uproot.recreate(path, compression=None, uuid_function=lambda: UUID(int=1)) as file:
            file.mktree("Events", {"x": np.array([number], dtype)})
        Path(path).write_bytes(Path(path).read_bytes().replace(b"x/F", title.encode()))
    theirs = [
        described(NanoEventsFactory.from_root({path: "Events"}, schemaclass=BaseSchema).events())[0]
        for path in paths
    ]
    assert [title for title, *_ in theirs] == [title for _, title in kinds]
    assert hcol.run(described, paths, schema=BaseSchema).output == theirs


def test_parquets_nulls_are_never_read_as_other_numbers(tmp_path):
    path = tmp_path / "a.parquet"
    columns = {"x": [1.0, None, 3.0], "y": [[1.0, None], None, []], "n": [1, None, 3]}
    pq.write_table(pa.table(columns), path)

    def floats(events):
        return repr((events.x.tolist(), events.y.tolist()))

    theirs = floats(NanoEventsFactory.from_parquet(str(path), schemaclass=BaseSchema).events())
    assert hcol.run(floats, path, schema=BaseSchema).output == theirs
    assert theirs == "([1.0, nan, 3.0], [[1.0, nan], [], []])"
    with pytest.raises(InputError, match="is sound, but its branch n cannot be used"):
        hcol.run(lambda events: events.n.tolist(), path, schema=BaseSchema, skip_bad_files=True)


@pytest.mark.parametrize(
    ("name", "tree", "schema", "step"),
    [
        ("ntuples/uproot-issue-513.root", "TrkAnaNeg/trkana", "BaseSchema", 1),
        ("ntuples/PHYSLITE_example.root", "CollectionTree", "BaseSchema", 29),
        ("edm4hep/p8_ee_WW_ecm240_edm4hep.root", "events", "BaseSchema", 5),
    ],
)
def test_nested_branches_read_as_coffea_reads_them(data, name, tree, schema, step):
    def contents(events):
        return {field: repr(events[field].tolist()) for field in events.fields[::step]}

    def second_chunk(events):
        return contents(events) if events.metadata["entrystart"] == 5 else {}

    files, schema = {str(data / name): tree}, getattr(nanoevents, schema)
    factory = NanoEventsFactory.from_root(files, schemaclass=schema, entry_start=5, entry_stop=10)
    ours = hcol.run(second_chunk, {"a": {"files": files}}, schema=schema, chunk_size=5).output
    assert ours == contents(factory.events())


def test_a_branch_keeps_the_shape_that_its_own_file_gives_it(tmp_path):
    shapes = [np.arange(3.0), ak.Array([[1.0, 2.0], [], [3.0]])]
    shapes += [np.arange(3.0 * size).reshape(3, size) for size in (2, 3)]
    written = {
        write_tree(tmp_path / f"{number}.root", {"event": np.arange(3), "x": x}): x.tolist()
        for number, x in enumerate(shapes)
    }
    for one, other in permutations(written, 2):
        found = hcol.run(lambda events: events.x.tolist(), [one, other], schema=BaseSchema).output
        assert found == written[one] + written[other]

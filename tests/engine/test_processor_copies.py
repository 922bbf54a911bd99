"""No state passes from one chunk to the next, whatever the habits of the processor's author."""

import random
import threading

import hist
import numba
import numpy as np
import pytest
import torch
from coffea import processor
from coffea.nanoevents import BaseSchema

import hcol
from hcol.engine import processor_copies
from hcol.engine.processor import Processed
from hcol.errors import InputError
from tests.engine.toys import Leading, toy_file

PRELUDE = """
import collections, dataclasses, enum, functools, types
import awkward as ak, hist, numpy as np
from coffea import analysis_tools, processor

class Era(enum.Enum):
    early, late = 2017, 2018

@dataclasses.dataclass
class Sums:
    events: int = 0
    def __add__(self, other):
        return Sums(self.events + other.events) if isinstance(other, Sums) else NotImplemented

class Largest(dict, processor.AccumulatorABC):
    def identity(self): return Largest()
    def add(self, other):
        for key, value in other.items(): self[key] = max(self.get(key, value), value)

column = processor.column_accumulator

def spectrum():
    return hist.Hist.new.StrCat([], growth=True).Reg(4, 0, 80).Weight()
"""
#: Where a value is kept: the line that makes it, the block of that line, and how it is read.
PLACES = [
    ("self.{0} = {1}", "init", "self.{0}"),
    ("self.{0} = {{'inner': [{1}]}}", "init", "self.{0}['inner'][0]"),
    ("self.{0} = types.SimpleNamespace(held={1})", "init", "self.{0}.held"),
    ("{0} = {1}", "class", "type(self).{0}"),
    ("{0} = {1}", "base", "Base.{0}"),
    ("{0} = {1}", "script", "{0}"),
    ("{0} = (lambda held: lambda: held)([{1}])", "script", "{0}()[0]"),
    ("def {0}(held=[{1}]): return held", "script", "{0}()[0]"),
    ("def {0}(): pass\n{0}.held = {1}", "script", "{0}.held"),
]
#: What is done with it: its first value, a statement, and what is returned.
HABITS = [
    ("None", "if {0} is None: {0} = year - 2000", "{0} * len(events)"),
    ("None", "if {0} is None: {0} = functools.partial(max, year)", "{0}(0)"),
    ("0", "{0} += len(events)", "{0}"),
    ("''", "{0} += name[0]", "{0}"),
    ("[]", "{0}.append(year)", "{0}"),
    ("()", "{0} += (int(events.event[0]),)", "{0}"),
    ("set()", "{0}.add(name)", "{0}"),
    ("{}", "{0}.setdefault('first', year)", "{0}"),
    ("{}", "{0}[Era(year)] = Sums(len(events))", "{0}"),
    ("np.zeros(2)", "{0}[year - 2017] += len(events)", "{0}"),
    ("np.random.default_rng(1)", "pass", "int({0}.integers(1000))"),
    ("spectrum()", "{0}.fill(name, ak.flatten(events.Muon_pt))", "{0}"),
    ("collections.Counter()", "{0}[name] += len(events)", "{0}"),
    ("collections.defaultdict(lambda: collections.defaultdict(int))", "{0}[name][1] += 1", "{0}"),
    ("processor.defaultdict_accumulator(int)", "{0}[name] += 1", "{0}"),
    ("processor.value_accumulator(int)", "{0} += len(events)", "{0}"),
    ("column(np.zeros(0))", "{0} += column(np.asarray(events.genWeight))", "{0}"),
    ("None", "{0} = column(events.Muon_pt)", "{0}"),
    ("Largest()", "{0}['event'] = int(max(events.event))", "{0}"),
    ("Sums()", "{0}.events += len(events)", "{0}"),
    ("analysis_tools.WeightStatistics()", "{0} += analysis_tools.WeightStatistics(n=year)", "{0}"),
    ("None", "events.metadata['tags'].append(1)", "len(events.metadata['tags']) > 0"),
]  # fmt: skip


def generated(seed):
    """A script's source. Together the seeds give each habit in each place."""
    rng = random.Random(seed)
    blocks = {block: ["pass"] for block in ("script", "base", "class", "init", "process")}
    returned = []
    for index, (first, statement, result) in enumerate(rng.sample(HABITS, len(HABITS))):
        place = HABITS.index((first, statement, result)) + seed
        (make, block, read), name = PLACES[place % len(PLACES)], f"kept{index}"
        blocks[block].append(make.format(name, first))
        blocks["process"] += [f"global {name}"] * (read == "{0}")
        blocks["process"].append(statement.format(read.format(name)))
        returned.append(f"{name!r}: {result.format(read.format(name))}")
    depths = {"script": 0, "base": 1, "class": 1, "init": 2, "process": 2}
    text = {name: ("\n" + "    " * depths[name]).join(lines) for name, lines in blocks.items()}
    output = "{" + ", ".join(returned) + "}"
    return f"""{PRELUDE}
{text["script"]}
class Base(processor.ProcessorABC):
    {text["base"]}
class Mine(Base):
    {text["class"]}
    def __init__(self):
        {text["init"]}
    def process(self, events):
        name, year = events.metadata["dataset"], events.metadata["year"]
        {text["process"]}
        return {rng.choice([output, "{name: " + output + "}"])}
    def postprocess(self, output):
        output["finished"] = True
        return output
"""


def script(source):
    namespace = {"__name__": "__main__"}
    exec(source, namespace)
    return namespace


def comparable(value):
    if isinstance(value, dict):
        return type(value).__name__, {str(key): comparable(item) for key, item in value.items()}
    if isinstance(value, hist.Hist):
        return {name: value[name, :].view(flow=True).tolist() for name in value.axes[0]}
    if isinstance(value, processor.column_accumulator):
        return value.value.tolist()
    return sorted(value) if isinstance(value, set) else repr(value)


@pytest.fixture(scope="module")
def fileset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("years")
    return {
        name: {
            "files": {toy_file(folder, year, 100): "Events"},
            "metadata": {"year": year, "tags": []},
        }
        for name, year in [("early", 2017), ("late", 2018)]
    }


@pytest.mark.parametrize("seed", range(len(PLACES)))
def test_any_habit_gives_what_coffeas_runner_gives(fileset, seed):
    executor = processor.IterativeExecutor(status=False)
    runner = processor.Runner(executor, schema=BaseSchema, chunksize=50)
    theirs = runner(fileset, script(generated(seed))["Mine"]())
    mine = script(generated(seed))["Mine"]()
    for _ in range(2):
        ours = hcol.run(mine, fileset, schema=BaseSchema, chunk_size=50).output
        assert comparable(ours) == comparable(theirs)


def test_a_notebooks_class_is_left_as_it_was_and_sees_later_edits(fileset):
    cell = script("""
FACTOR = 1
class Mine:
    def process(self, events):
        if not hasattr(Mine, "year"):
            Mine.year = events.metadata["year"]
        return FACTOR * Mine.year
""")
    assert hcol.run(cell["Mine"](), fileset, schema=BaseSchema).output == 2017 + 2018
    cell["FACTOR"] = 2
    assert hcol.run(cell["Mine"](), fileset, schema=BaseSchema).output == 2 * (2017 + 2018)
    assert not hasattr(cell["Mine"], "year")


def test_objects_of_a_scripts_classes_are_the_users_own_on_either_side(tmp_path):
    cell = script(f"{PRELUDE}\ndef count(events): return Sums(events.metadata['era'] == Sums(7))")
    fileset = {"a": {"files": [toy_file(tmp_path)], "metadata": {"era": cell["Sums"](7)}}}
    output = hcol.run(cell["count"], fileset, schema=BaseSchema, chunk_size=50).output
    assert output == cell["Sums"](4)


def test_a_scripts_other_classes_keep_their_identity_and_lose_their_state(fileset):
    cell = script("""
import dataclasses, enum
@dataclasses.dataclass(frozen=True, slots=True)
class Key:
    year: int
class Era(enum.Enum):
    early, late = Key(2017), Key(2018)
class Memory:
    first = None
def years(events):
    key = Era[events.metadata["dataset"]].value
    Memory.first = Memory.first or key.year
    return {key: Memory.first * (key == Key(events.metadata["year"])) * isinstance(key, Key)}
""")
    output = hcol.run(cell["years"], fileset, schema=BaseSchema).output
    assert output == {cell["Key"](year): year for year in (2017, 2018)}
    assert cell["Memory"].first is None


def test_copies_are_freed_and_an_output_holds_none(tmp_path, monkeypatch):
    cell = script("""
import collections, numpy as np, weakref, os
TABLE = np.zeros(1000)
def size(): return len(TABLE)
class Mine:
    def process(self, events):
        os.tables.append(weakref.ref(TABLE))
        alive = sum(table() is not None for table in os.tables)
        return {size(): collections.defaultdict(lambda: 0), "alive": {alive}}
""")
    monkeypatch.setattr("os.tables", [], raising=False)
    monkeypatch.setattr(processor_copies, "_BYTES_PER_COLLECTION", 20_000)
    output = hcol.run(cell["Mine"](), toy_file(tmp_path), chunk_size=20, schema=BaseSchema).output
    assert max(output["alive"]) <= 3


def test_a_column_processor_is_fresh_for_each_chunk_too(fileset, tmp_path):
    class Remembering(Leading):
        def process_branches(self, branches, *, keep_rows=False):
            self.year = getattr(self, "year", branches.origin.metadata["year"])
            return Processed(self.year)

    years = {"early": 2017, "late": 2018}
    assert hcol.run(Remembering(), fileset).output == years
    assert hcol.skim(Remembering(), fileset, tmp_path).output == years


def test_what_cannot_change_or_be_copied_is_shared(tmp_path):
    class Scoring:
        def __init__(self):
            self.scorer = hcol.Scorer(torch.nn.Linear(1, 2), outputs="logits")
            self.lock, self.table = threading.Lock(), np.zeros(3)
            self.table.flags.writeable = False

        def process(self, events):
            self.scorer(events.genWeight.to_numpy()[:, None])
            return {id(self.scorer), id(self.lock), id(self.table)}

    mine = Scoring()
    output = hcol.run(mine, toy_file(tmp_path), chunk_size=50, schema=BaseSchema).output
    assert output == set(map(id, vars(mine).values()))


@pytest.mark.parametrize("make", [lambda: (n for n in range(9)), lambda: numba.typed.List([1])])
def test_what_cannot_be_copied_and_would_carry_state_is_refused(tmp_path, make):
    numbers = make()
    with pytest.raises(InputError, match="its own copy"):
        hcol.run(lambda events: next(numbers), toy_file(tmp_path))


MODULES_HISTOGRAM = hist.Hist.new.Reg(1, 0, 1e9).Double()


def fill_the_modules(events):
    return MODULES_HISTOGRAM.fill(events.event)


def test_an_imported_modules_one_histogram_for_all_chunks_is_refused(tmp_path):
    with pytest.raises(InputError, match="same histogram"):
        hcol.run(fill_the_modules, toy_file(tmp_path), chunk_size=50, schema=BaseSchema)

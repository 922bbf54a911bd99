"""The numbers of "Hadronic decay branching ratio measurements of the Higgs boson at future
colliders using the Holistic Approach". Precisions are in percent, in the order of `MODES`."""

from hcol_holistic.training_settings import MODES

#: Of the μμ channel, with the full network and 1,000,000 events of each class.
ACCURACY = 86
EFFICIENCY = {"bb": "93.4", "cc": "90.0", "gg": "84.4", "ZZ_mumuqq": "over 99"}
#: In percent. It is stated for the Higgs alone.
MASS_RESOLUTION = {"H": "about 3"}

#: Its Table 2, and its section 3.2, which leaves out WW fusion.
_PRECISION = {
    ("mumu", "cut"): (0.36, 2.14, 1.14, 0.99, 6.31),
    ("mumu", "binned"): (0.36, 1.99, 1.08, 0.96, 5.21),
    ("mumu", "limit"): (0.35, 1.55, 0.90, 0.85, 2.33),
    ("nunu without fusion", "cut"): (0.17, 0.99, 0.48, 0.45, 3.26),
    ("nunu without fusion", "binned"): (0.17, 0.94, 0.47, 0.43, 2.76),
    # The rest of its Table 4.
    ("nunu", "binned"): (0.16, 0.86, 0.43, 0.39, 2.52),
    ("ee", "binned"): (0.40, 2.19, 1.19, 1.06, 5.73),
    ("tautau", "binned"): (0.44, 2.41, 1.31, 1.16, 6.30),
    ("qq", "binned"): (0.16, 0.86, 0.43, 0.39, 2.52),
}
_COMBINATIONS = {"combined": ("mumu", "nunu"), "all": ("mumu", "nunu", "ee", "tautau", "qq")}

#: Its Table 1, in fb.
CROSS_SECTION = {
    **dict(zip((f"mumuH_{m}" for m in MODES), (3.8, 0.19, 0.57, 0.65, 0.086), strict=True)),
    **dict(zip((f"nunuH_{m}" for m in MODES), (23, 1.2, 3.4, 3.8, 0.51), strict=True)),
    **{"ZZ_mumuqq": 51, "WW_lnuqq": 1200, "ZZ_nunuqq": 150, "qq": 54_000},
}
#: Its Table 3, in percent.
PRESELECTION_EFFICIENCY = {
    **dict(zip((f"nunuH_{m}" for m in MODES), (80.20, 89.29, 95.30, 95.08, 92.09), strict=True)),
    **{"WW_lnuqq": 14.12, "ZZ_nunuqq": 1.83, "qq": 0.14},
}


def precision(channel: str, method: str) -> dict[str, float]:
    """By mode; empty if the paper has none. Combinations are worked out from its Table 4."""
    rows = [_PRECISION.get((name, method)) for name in _COMBINATIONS.get(channel, [channel])]
    known = [row for row in rows if row]
    if len(known) < len(rows):
        return {}
    return {mode: sum(row[i] ** -2 for row in known) ** -0.5 for i, mode in enumerate(MODES)}

"""Signal patches: the changes that put one signal into a workspace of the background alone."""

import os
import pickle
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jsonpatch

from hcol.errors import HcolError, InputError
from hcol.stats.limits import CLs, Limit, cls, upper_limit
from hcol.stats.workspaces import plain, read_users_file

__all__ = ["Patch", "PatchFit", "read_patches"]


class Patch(NamedTuple):
    """One signal.

    Attributes:
        operations: Its JSON Patch (RFC 6902).
        values: What a patchset says of it, such as its masses, by their labels.
    """

    operations: list[dict[str, Any]]
    values: dict[str, Any]

    def __repr__(self) -> str:
        return f"Patch(operations=<{len(self.operations)}>, values={self.values})"

    def apply(self, workspace: Mapping[str, Any]) -> dict[str, Any]:
        """A copy of the workspace, with this signal in it."""
        # Several times as fast as the deep copy that jsonpatch would make.
        copy, operations = pickle.loads(pickle.dumps((dict(workspace), self.operations)))
        try:
            return jsonpatch.apply_patch(copy, operations, in_place=True)
        except (jsonpatch.JsonPatchException, jsonpatch.JsonPointerException, TypeError) as error:
            raise InputError(f"the patch does not fit this workspace: {error!s:.200}") from error


class PatchFit(NamedTuple):
    """What `hcol.fit_patches` found for one signal.

    Attributes:
        values: What the patchset says of the signal, such as its masses.
        cls: CLs at the μ that was tested. None if there is an `error`.
        limit: The upper limits on μ. None if there is an `error`, or if none were asked for.
        error: Why the signal could not be fitted, if it could not.
    """

    values: dict[str, Any]
    cls: CLs | None
    limit: Limit | None
    error: str | None


def read_patches(workspace: Mapping[str, Any], patches: Any) -> dict[str, Patch]:
    """Read signal patches, and check that a patchset was made for this workspace.

    Args:
        workspace: The workspace of the background alone.
        patches: A pyhf patchset, as a dict or a `pyhf.PatchSet`; a dict of JSON Patches by name;
            or one or several files that each hold a patchset or one JSON Patch. The name of the
            latter is its file's, less `.json`.

    Returns:
        Each patch, by its name.

    >>> change = {"op": "replace", "path": "/version", "value": "new"}
    >>> read_patches({"version": "old"}, {"first": [change]})["first"].apply({"version": "old"})
    {'version': 'new'}
    """
    found: dict[str, Patch] = {}
    for name, patch in _patches(workspace, patches):
        if found.setdefault(name, patch) is not patch:
            raise InputError(f"two patches are named {name!r}: fit them apart, or rename one")
    if not found:
        raise InputError("there are no patches")
    return found


def _patches(workspace: Mapping[str, Any], given: Any) -> Iterator[tuple[str, Patch]]:
    if hasattr(given, "verify") or (isinstance(given, Mapping) and "metadata" in given):
        yield from _of_patchset(workspace, given)
    elif isinstance(given, Mapping):
        for name, each in given.items():
            operations = getattr(each, "patch", each)  # a `jsonpatch.JsonPatch` holds them there
            if isinstance(each, Patch):
                yield name, each
            elif isinstance(operations, list) and all(isinstance(op, dict) for op in operations):
                yield name, Patch(operations, {})
            else:
                raise InputError(f"{name!r} is not a JSON Patch, which is a list of operations")
    else:
        for path in [given] if isinstance(given, str | os.PathLike) else given:
            if not isinstance(path, str | os.PathLike):
                raise InputError('give each JSON Patch a name, as in {"signal": patch}')
            content = read_users_file(path := Path(path))
            is_set = isinstance(content, dict) and "metadata" in content
            try:
                yield from _patches(workspace, content if is_set else {path.stem: content})
            except InputError as error:
                raise InputError(f"{path}: {error}") from error


def _of_patchset(workspace: Mapping[str, Any], given: Any) -> Iterator[tuple[str, Patch]]:
    import pyhf

    try:
        patchset = given if isinstance(given, pyhf.PatchSet) else pyhf.PatchSet(given)
        patchset.verify(plain(workspace))
    except pyhf.exceptions.PatchSetVerificationError as error:
        raise InputError(
            "the patchset was made for another workspace: their digests differ"
        ) from error
    except pyhf.exceptions.InvalidSpecification as error:
        raise InputError(f"not a pyhf patchset: {error.parent.message:.200}") from error
    except pyhf.exceptions.SchemaNotFound as error:
        raise InputError("not a pyhf patchset of version 1.0.0") from error
    except pyhf.exceptions.InvalidPatchSet as error:
        raise InputError(f"not a pyhf patchset: {error}") from error
    for each in patchset:
        yield each.name, Patch(each.patch, dict(zip(patchset.labels, each.values, strict=True)))


def fit_patch(
    workspace: Mapping[str, Any],
    blind: Callable[[Any], Any] | None,
    mu: float,
    confidence: float | None,
    patch: Patch,
) -> PatchFit:
    """Without a `confidence`, no limit is sought."""
    try:
        patched = blind(patch.apply(workspace)) if blind else patch.apply(workspace)
        found = upper_limit(patched, confidence=confidence) if confidence else None
        return PatchFit(patch.values, cls(patched, mu), found, None)
    except HcolError as error:
        return PatchFit(patch.values, None, None, str(error))

"""D4RL's layout: an HDF5 or .npz file with arrays of observations, actions and so on."""

import math
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from relive.base.errors import UsageError, import_extra
from relive.tables.files import Sheet, sheet_of
from relive.tables.reading import Reading


def array_sheet(path: Path, reading: Reading, most_cells: int) -> Sheet | None:
    """The file's arrays as columns, if it is of that kind."""
    suffix = path.suffix.lower()
    if suffix not in (".hdf5", ".h5", ".npz"):
        return None
    try:
        if suffix == ".npz":
            with zipfile.ZipFile(path) as archive:
                _require_small(sum(one.file_size for one in archive.infolist()) // 8, most_cells)
            with np.load(path, allow_pickle=False) as file:
                arrays = dict(file)
        else:
            arrays = _hdf5_arrays(path, most_cells)
    except UsageError:
        raise
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise UsageError(f"This is not a file of arrays that can be read ({error}).") from None
    count = max((len(values) for values in arrays.values() if values.ndim), default=0)
    columns = {}
    for name, values in arrays.items():
        if not values.ndim:
            continue
        if len(values) != count or values.ndim > 2:
            raise UsageError(
                f"The array '{name}' has the shape {values.shape}. Each needs a number or a row of "
                f"them for each of {count:,} steps. For images, make a Minari dataset."
            )
        if values.ndim == 1 or (values.shape[1] == 1 and "obs" not in name):
            columns[name] = values.ravel()
        else:
            columns |= {f"{name}_{at}": part for at, part in enumerate(values.T)}
    return sheet_of(list(columns), list(columns.values()), reading)


def _hdf5_arrays(path: Path, most_cells: int) -> dict[str, Any]:
    """Those at the top, and not the groups `infos` and `metadata`, nor links to other files."""
    h5py = import_extra("h5py", "offline")
    with h5py.File(path, "r") as file:
        own = [name for name in file if isinstance(file.get(name, getlink=True), h5py.HardLink)]
        found = {name: file[name] for name in own if isinstance(file[name], h5py.Dataset)}
        _require_small(sum(math.prod(one.shape or ()) for one in found.values()), most_cells)
        if any(one.external or one.is_virtual for one in found.values()):
            raise UsageError("Its arrays are stored in other files, which are not read.")
        return {name: np.asarray(one[()]) for name, one in found.items()}


def _require_small(cells: int, most: int) -> None:
    if cells > most:
        raise UsageError(f"A log holds up to {most:,} cells.")

"""File formats. A new one is a module here and an entry in `FORMATS`.

The reader of an array format is `(file: FileSettings, scratch: Path | None) -> Rows`, where `scratch` is a
folder for temporary copies. That of a table format is `(path: Path, hints: TableHints) -> TablePart`.
Readers are imported on first use, so that Arrow and Zarr are loaded only for files that need them.
"""

import pkgutil
from pathlib import Path
from typing import Any, Literal, NamedTuple

from hopstream.stages.sources.formats.compression import name_of_contents
from hopstream.storage.machine.file_system import paths_in

Kind = Literal["array", "table"]


class Format(NamedTuple):
    kind: Kind
    suffixes: tuple[str, ...]  # in lower case; one may have two parts, such as ".parquet.gzip"
    reader: str  # "module:name"
    key_lister: str | None = None  # "module:name" of `(path) -> list[str]`, if a file holds several arrays
    marker_files: tuple[str, ...] = ()  # a folder that holds one of these matches, whatever its name
    is_text: bool = False  # it may then be compressed, and its reader uses `compression.unpacked`

    def matches(self, path: Path) -> bool:
        path = paths_in(path)[0]
        marked = any((path / name).exists() for name in self.marker_files)
        name = name_of_contents(path) if self.is_text else path.name
        return marked or name.lower().endswith(self.suffixes)

    def open(self, *arguments: Any) -> Any:
        return pkgutil.resolve_name(self.reader)(*arguments)

    def array_keys(self, path: Path) -> list[str]:
        return pkgutil.resolve_name(self.key_lister)(path) if self.key_lister else []


ARRAYS, TABLES = f"{__name__}.arrays", f"{__name__}.tables"
ZARR_METADATA = ("zarr.json", ".zarray", ".zgroup")
# An array that matches no entry is read as "npy" (headerless), and such a table as "text".
FORMATS = {
    "zarr": Format("array", (".zarr",), f"{ARRAYS}.zarr_array:open_zarr", marker_files=ZARR_METADATA),
    "npy": Format("array", (".npy",), f"{ARRAYS}.npy:open_npy"),
    "npz": Format("array", (".npz",), f"{ARRAYS}.npz:open_npz", f"{ARRAYS}.npz:array_names"),
    "safetensors": Format(
        "array", (".safetensors",), f"{ARRAYS}.tensors:open_safetensors", f"{ARRAYS}.tensors:tensor_names"
    ),
    "matlab": Format("array", (".mat",), f"{ARRAYS}.matlab:open_matlab", f"{ARRAYS}.matlab:variable_names"),
    "matrix market": Format("array", (".mtx",), f"{ARRAYS}.matrix_market:open_matrix_market", is_text=True),
    "parquet": Format(
        "table", (".parquet", ".pq", ".parq", ".parquet.gzip"), f"{TABLES}.parquet:ParquetPart"
    ),
    "feather": Format(
        "table", (".feather", ".ftr", ".arrow", ".arrows", ".ipc"), f"{TABLES}.feather:FeatherPart"
    ),
    "json table": Format("table", (".json",), f"{TABLES}.json_table:open_json_table", is_text=True),
    "text": Format("table", (), f"{TABLES}.text_table:open_text_table", is_text=True),
}


def find_format(path: Path, kind: Kind) -> Format | None:
    return next((entry for entry in FORMATS.values() if entry.kind == kind and entry.matches(path)), None)

"""Files that have no reader, and what to save instead."""

import re
from pathlib import Path

from hopstream.stages.sources.formats import FORMATS
from hopstream.stages.sources.formats.compression import CODECS, is_compressed, name_of_contents, unpacked
from hopstream.storage.errors import InputError

# Registered formats are tried first, so a suffix need not leave this list when it gets a reader.
ADVICE = {
    (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".numbers"): "Save the sheet as CSV UTF-8.",
    (".pt", ".pth"): "Save its tensors with safetensors.torch.save_file or numpy.save.",
    (".pkl", ".pickle", ".joblib"): "Save a frame with to_parquet, or an array with numpy.save.",
    (".h5", ".hdf5", ".h5ad"): "Save a frame with to_parquet, or an array with numpy.save.",
    (".tar", ".tgz", ".7z", ".rar", ".lz4", ".snappy"): "Unpack it, and give the file or folder inside.",
    (".graphml", ".gml", ".gexf"): "Save its edges with networkx.to_pandas_edgelist(graph).to_csv.",
    (".jsonl", ".ndjson", ".orc", ".avro"): "Save it as CSV or Parquet.",
    (".rds", ".rdata", ".dta", ".sav"): "Save the table as CSV or Parquet.",
}
# By their first bytes, for files whose names do not say what they are.
SIGNATURES = {
    rb"SQLite format 3\0": "a SQLite database. Export the table as CSV or Parquet.",
    rb".{8}DUCK.\0": "a DuckDB database. Export the table as CSV or Parquet.",
    rb"\x89HDF": "an HDF5 file. Save a frame with to_parquet, or an array with numpy.save.",
    rb"\x80[\x02-\x05]": "a pickle. Save a frame with to_parquet, or an array with numpy.save.",
    rb"\xd0\xcf\x11\xe0": "an Excel workbook. Save the sheet as CSV UTF-8.",
    rb"PK\x03\x04": "a zip or a workbook. End its name in .zip or .npz, or save the sheet as CSV UTF-8.",
    rb"\x1f\x8b": "compressed with gzip. End its name in .gz.",
    rb"PAR1\x15": "a Parquet file. End its name in .parquet.",
    rb"ARROW1\0": "a Feather file. End its name in .feather.",
    rb"\x93NUMPY": "a NumPy array. End its name in .npy.",
}


def require_text_file(path: Path) -> None:
    """Refuses a file whose name or first bytes say that it is no delimited text."""
    suffix = Path(name_of_contents(path)).suffix.lower()
    advice = next((advice for suffixes, advice in ADVICE.items() if suffix in suffixes), None)
    binary = any(suffix in entry.suffixes and not entry.is_text for entry in FORMATS.values())
    if is_compressed(path) and (binary or suffix in CODECS):
        raise InputError(f"{path}: {suffix} files are not read inside {path.suffix}. Unpack it.")
    if binary:
        advice = "Give one such file, not a folder or glob of them."
    if advice:
        raise InputError(f"{path}: {suffix} files are not read as tables. {advice}")
    with unpacked(path) as stream:
        start = stream.read(16)
    for signature, kind in SIGNATURES.items():
        if re.match(signature, start, re.DOTALL):
            raise InputError(f"{path} is not text, but {kind}")

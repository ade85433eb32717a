"""Files that have no reader, and what to save instead."""

from pathlib import Path

from hopstream.stages.sources.formats import FORMATS
from hopstream.stages.sources.formats.compression import OPENERS, is_compressed, name_of_contents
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
    (".rds", ".rdata", ".dta", ".sav", ".sqlite", ".duckdb"): "Save the table as CSV or Parquet.",
}


def require_text_name(path: Path) -> None:
    """Refuses a file whose name says that it is no delimited text."""
    suffix = Path(name_of_contents(path)).suffix.lower()
    advice = next((advice for suffixes, advice in ADVICE.items() if suffix in suffixes), None)
    binary = any(suffix in entry.suffixes and not entry.is_text for entry in FORMATS.values())
    if is_compressed(path) and (binary or suffix in OPENERS):
        raise InputError(f"{path}: {suffix} files are not read inside {path.suffix}. Unpack it.")
    if binary:
        advice = "Give one such file, not a folder or glob of them."
    if advice:
        raise InputError(f"{path}: {suffix} files are not read as tables. {advice}")

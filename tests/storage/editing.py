"""Helpers that edit a run's files and update their checksums, so that only the schema objects."""

import json

import safetensors.torch

from gnnlit.storage.checksums import CHECKSUM_KEY, compute_file_checksum, embed_checksum


def update_checksum(path):
    """Record the current checksum of the file `path` in its run's checksums.json, if any."""
    listing_path = path.with_name("checksums.json")
    if listing_path.exists():
        checksums = json.loads(listing_path.read_text()) | {path.name: compute_file_checksum(path)}
        listing_path.write_text(json.dumps(checksums))


def edit_file_entry(path, key, transform):
    """Replace the entry `key` of a JSON or safetensors file by `transform(entry or None)`."""
    if path.suffix == ".json":
        content = json.loads(path.read_text())
        content[key] = transform(content.get(key))
        if content.pop(CHECKSUM_KEY, None):
            content = embed_checksum(content)
        path.write_text(json.dumps(content))
    else:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata()
        tensors = safetensors.torch.load(path.read_bytes())
        tensors[key] = transform(tensors.get(key)).contiguous()
        path.write_bytes(safetensors.torch.save(tensors, metadata))
    update_checksum(path)


def mark_as_trained_on_gpu(run_path):
    """Change the run's manifest to say that it was trained on a GPU, in bfloat16."""
    edit_file_entry(
        run_path / "run.json",
        "settings",
        lambda settings: settings | {"device": "cuda", "precision": "bf16"},
    )


def read_all_files(directory):
    """Return the bytes of every file under `directory`, by relative path."""
    return {
        path.relative_to(directory).as_posix(): path.read_bytes()
        for path in directory.rglob("*")
        if path.is_file()
    }

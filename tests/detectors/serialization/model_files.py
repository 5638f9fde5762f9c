"""Model files as editable JSON documents and arrays."""

import io
import json

import numpy as np


def unpack_model(content):
    """Return a model file's JSON document and its arrays by entry name."""
    arrays = dict(np.load(io.BytesIO(content)))
    return json.loads(arrays.pop("model").tobytes()), arrays


def pack_model(document, arrays):
    """Return the model file of a JSON document and its arrays."""
    file = io.BytesIO()
    np.savez(file, model=np.frombuffer(json.dumps(document).encode(), np.uint8), **arrays)
    return file.getvalue()


def walk_nodes(node, path="model"):
    """Yield the path, container and key of every value below a node."""
    if isinstance(node, list):
        children = [(f"{path}[{index}]", node, index) for index in range(len(node))]
    elif isinstance(node, dict) and "fields" in node:
        children = [(f"{path}.{name}", node["fields"], name) for name in node["fields"]]
    else:
        children = []
    for child_path, container, key in children:
        yield child_path, container, key
        yield from walk_nodes(container[key], child_path)


def read_model_files(catalogue):
    """Return the content of each current model and screen, by its detector's name or `{modality}_screen`."""
    query = """SELECT detector, content FROM runs JOIN models ON checksum = model_checksum WHERE is_current
               UNION
               SELECT modality || '_screen', content FROM runs JOIN models ON checksum = screen_checksum
               WHERE is_current"""
    return dict(catalogue.connection.execute(query, binary=True).fetchall())

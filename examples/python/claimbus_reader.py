"""Reads claimbus messages, as docs/wire-format.md describes them.

    pip install zstandard cramjam xxhash
    python claimbus_reader.py STORE_FOLDER < envelope.json

It holds a whole message in memory, and reads neither S2 nor encrypted messages.
"""

import base64
import gzip
import io
import json
import re
import sys
import uuid
from pathlib import Path

import cramjam
import xxhash
import zstandard

NAMESPACE = uuid.UUID("c1a1b005-6b65-4973-8f6e-636c61696d73")
KEY = re.compile(r"blobs/(queue|topic)\.[\w.~-]+/[\d-]+_\d+h/[\da-f-]{36}\.[\da-f]{32}(\.\w+)?", re.ASCII)
CLAIMS = b'["claimbus/1",'
MAX_SIZE = 1 << 30


def restore(envelope, fetch):
    """Returns the message: decoded if it is JSON, and as bytes otherwise.

    envelope has "id", "contentType", "headers", and "body" as bytes. fetch(key)
    returns a blob's bytes. A binary property is base64 text, as in plain JSON,
    so that it has one type wherever it travelled.
    """
    body, header = envelope["body"], envelope["headers"].get("claimbus-format")
    if header is None and body.startswith(CLAIMS):
        raise ValueError("the body has claims, but its format header is gone")
    fields = {}
    if header is not None:
        version, *rest = header.split(";")
        if version != "1":
            raise ValueError(f"unsupported message format {version!r}")
        fields = dict(field.partition("=")[::2] for field in rest)
        verify(body, fields["digest"])

    def load(claim):
        name = envelope["id"].encode()
        if len(name) == 69 and name[36:37] == b"~":
            name = name[:36]
        encoding = claim.get("encoding")
        key = f"blobs/{fields['folder']}/{uuid.uuid5(NAMESPACE, name.decode())}.{claim['part']}"
        key += f".{encoding}" if encoding else ""
        if not KEY.fullmatch(key):
            raise ValueError(f"{key!r} is not the key of a blob")
        data = decompress(encoding, fetch(key), claim["size"]) if encoding else fetch(key)
        return verify(data, claim["digest"])

    for layer in reversed(fields["layers"].split(",") if "layers" in fields else []):
        name, _, size = layer.partition(":")
        if name == "claims":
            return fill(*split_claims(body), load)
        if name == "stored":
            body = load(split_claims(body)[0][0])
        elif size:
            body = decompress(name, body, int(size))
        else:
            raise ValueError(f"unsupported layer {name!r}")
    return json.loads(body) if envelope["contentType"] in ("", "application/json") else body


def verify(data, digest):
    if xxhash.xxh3_128_hexdigest(data) != digest:
        raise ValueError("the digest is not that of what was sent")
    return data


def decompress(name, data, size):
    if not 0 <= size <= MAX_SIZE:
        raise ValueError(f"a size of {size} bytes is over the limit")
    if name == "zst":
        out = zstandard.ZstdDecompressor().stream_reader(data).read(size + 1)
    elif name == "gz":
        out = gzip.GzipFile(fileobj=io.BytesIO(data)).read(size + 1)
    elif name == "sz":
        buffer = bytearray(size)
        out = bytes(buffer[: cramjam.snappy.decompress_into(data, buffer)])
    else:
        raise ValueError(f"unsupported compression {name!r}")
    if len(out) != size:
        raise ValueError("the data does not decompress to its stated size")
    return out


def split_claims(body):
    """Returns the claims, the message, and the raw attachments that follow them."""
    text = body.decode(errors="surrogateescape")
    (_, claims, message), end = json.JSONDecoder().raw_decode(text)
    return claims, message, io.BytesIO(body[len(text[:end].encode()) :])


def fill(claims, message, attached, load):
    root = {"": message}  # so that the whole message has a parent too
    for claim in claims:
        data = load(claim) if "part" in claim else attached.read(claim["size"])
        if len(data) != claim["size"]:
            raise ValueError(f"the value of {claim['path']!r} is cut short")
        parent, node = None, root
        for token in claim["path"].split("/"):
            step = int(token) if isinstance(node, list) else token.replace("~1", "/").replace("~0", "~")
            parent, node = node, node[step]
        parent[step] = data.decode() if claim["kind"] == "text" else base64.b64encode(data).decode()
    return root[""]


def main():
    """Prints the message of an envelope in JSON whose body is base64, as in the golden files."""
    if len(sys.argv) != 2:
        sys.exit("usage: claimbus_reader.py STORE_FOLDER < envelope.json")
    envelope = json.load(sys.stdin.buffer)
    envelope["body"] = base64.b64decode(envelope["body"])
    message = restore(envelope, lambda key: (Path(sys.argv[1]) / key).read_bytes())
    sys.stdout.buffer.write(message if isinstance(message, bytes) else json.dumps(message).encode())


if __name__ == "__main__":
    main()

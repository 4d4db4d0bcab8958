import base64
import json
import random

import msgspec
import pytest

from tokentee_core.blobs import KEPT_BYTES, Blobs, in_parts


def image(chance, size):
    return "data:image/png;base64," + base64.b64encode(chance.randbytes(size)).decode()


@pytest.mark.parametrize("seed", range(20))
def test_a_text_comes_back_as_if_it_had_been_decoded_and_encoded_whole(seed):
    chance, blobs = random.Random(seed), Blobs()
    sizes = [600_000, *(chance.choice([10, 100_000, 400_000]) for _ in range(3))]
    value = {
        name: chance.choice(["", "é\\", "\n"]) + image(chance, size) for name, size in zip("zbya", sizes, strict=True)
    }
    text = json.dumps(value).encode()
    size = chance.choice([1460, 16_384, 65_536])
    short = b"".join(blobs.take_out(text[start : start + size]) for start in range(0, len(text), size))
    assert len(short) < len(text) - 400_000
    decoded = msgspec.json.decode(short)
    assert len(decoded["z"]) > KEPT_BYTES
    del decoded["y"], value["y"]
    parts = list(in_parts(blobs.put_back(msgspec.json.encode(decoded, order="sorted")), 100_000))
    assert b"".join(parts) == msgspec.json.encode(value, order="sorted")
    assert {len(part) for part in parts[:-1]} == {100_000}
